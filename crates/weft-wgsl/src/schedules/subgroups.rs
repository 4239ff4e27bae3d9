//! Combines a value from each of a group's lanes with subgroup operations, which take one barrier where a tree takes two.
//!
//! WGSL promises neither a subgroup's size nor which lanes it holds, and this relies on neither.

use weft_compiler::KernelBuilder;
use weft_compiler::kernel::RegisterType;
use weft_ir::{Combine, Expr, Index, Type};

pub fn share(k: &mut KernelBuilder, lanes: u32, combine: Combine, own: &Expr) -> Option<Expr> {
    if !matches!(own.ty(), Type::F32 | Type::I32 | Type::U32) {
        return None;
    }
    let name = match combine {
        Combine::Sum => "subgroupAdd",
        Combine::Product => "subgroupMul",
        Combine::Max => "subgroupMax",
        Combine::Min => "subgroupMin",
    };
    let mut call =
        |name, scalar, operands: &[Expr]| k.intrinsic(name, RegisterType { scalar, vector: false }, operands);
    let (part, is_first) = (call(name, own.ty(), std::slice::from_ref(own)), call("subgroupElect", Type::Bool, &[]));
    let [number, count] =
        ["subgroup_number", "subgroup_count"].map(|name| Index::from_expr(&call(name, Type::I32, &[])));

    let parts = k.array(own.ty(), &[lanes], true);
    k.when(&is_first, |k| k.store(&parts, &[number], &part));
    k.barrier();
    let total = k.variable(&parts.at(&[Index::ZERO]), false);
    k.stride(&Index::ONE, &count, 1, |k, other| {
        k.update(total, |held| held.binary(combine.binary(), &parts.at(&[other])))
    });
    Some(k.get(total))
}
