//! Combines a value from each of a group's lanes with subgroup operations, which take one barrier where a tree takes two.
//!
//! WGSL promises neither a subgroup's size nor which lanes it holds. So each subgroup counts its own members, and shares
//! out among them the values of the whole group.

use weft_compiler::KernelBuilder;
use weft_compiler::kernel::RegisterType;
use weft_ir::{Combine, Expr, Index, Type};

pub fn share(k: &mut KernelBuilder, lanes: u32, combine: Combine, own: &Expr) -> Option<Expr> {
    if !matches!(own.ty(), Type::F32 | Type::I32 | Type::U32) {
        return None;
    }
    let (all, lane, identity) = (k.array(own.ty(), &[lanes], true), k.lane(), combine.identity(own.ty()));
    k.store(&all, &[lane], own);
    k.barrier();
    // Only a barrier is sure to have brought a subgroup's lanes together again.
    let mut call =
        |name, operand: Expr| k.intrinsic(name, RegisterType { scalar: operand.ty(), vector: false }, &[operand]);
    let [members, rank] = ["subgroupAdd", "subgroupExclusiveAdd"].map(|name| Index::from_expr(&call(name, 1.into())));
    let (members, rank) = (k.named(&(members - 1), &lanes.into()) + 1, k.named(&rank, &lanes.into()));

    let held = k.variable(&identity.into(), false);
    // All members go round equally often, since lanes that have parted need not meet again for the operation below.
    k.repeat(&Index::from(lanes).div_ceil(&members), |k, round| {
        let place = round * &members + rank;
        let value = all.at(&[k.clamped(&place, &lanes.into())]);
        k.update(held, |held| held.binary(combine.binary(), &place.less(lanes).select(value, identity)));
    });
    let name = match combine {
        Combine::Sum => "subgroupAdd",
        Combine::Product => "subgroupMul",
        Combine::Max => "subgroupMax",
        Combine::Min => "subgroupMin",
    };
    let held = k.get(held);
    Some(k.intrinsic(name, RegisterType { scalar: own.ty(), vector: false }, &[held]))
}
