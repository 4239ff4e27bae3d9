//! Puts the factors of a matrix product or a convolution in the form that its kernel reads. The right is packed in
//! panels, and the left is read where it lies: a convolution's rows are simply addresses in its padded input.

use super::product::{Product, panel_of};
use super::tile::{PANEL, SCALED_ROW};
use crate::Cpu;
use crate::dialect::DIALECT;
use weft_compiler::kernel::VECTOR_WIDTH;
use weft_compiler::packing::{Panels, pack_weights, stored};
use weft_compiler::{IsConstant, Kernel, schedules};
use weft_ir::{DType, MatMul, Node, Op, Result, Type, flatten};

/// Makes the left factor a plain load, and packs a constant right one.
pub fn prepare(mut node: Node, is_constant: IsConstant) -> Vec<Node> {
    let (Op::MatMul(mut op), mut nodes) = (node.op.clone(), Vec::new()) else { return vec![node] };
    let inner = node.value.rank()..node.value.rank() + op.depth.len();
    let is_direct = op.left.as_load().is_some_and(|(value, at)| {
        let flat = flatten(at, value.shape());
        let is_plain = !value.dtype().is_narrow() || value.dtype() == DType::I16;
        is_plain && !flat.uses().loads && inner.clone().all(|axis| flat.stride(axis).is_some())
    });
    if !is_direct {
        let (copy, load) = stored(&node, &op.left, op.left.ty().dtype());
        nodes.push(copy);
        op.left = load;
        node.op = Op::MatMul(op.clone());
    }
    let is_quantised =
        op.right.ty() == Type::F32 && op.right.loads().iter().any(|(value, _)| value.dtype().bits() <= 8);
    let panel = if is_quantised { SCALED_ROW.vectors * VECTOR_WIDTH } else { PANEL };
    nodes.extend(pack_weights(&node, &op, panel.into(), is_constant).unwrap_or_else(|| vec![node]));
    nodes
}

pub fn kernels(node: &Node, op: &MatMul, cpu: Cpu, has_few_rows: bool) -> Result<Vec<Kernel>> {
    let (result, mut op, mut kernels) = (&node.value, op.clone(), Vec::new());
    if panel_of(result, &op.right).is_none() {
        if has_few_rows {
            return schedules::kernels(DIALECT, node, 0);
        }
        let extents = [result.shape(), &op.depth].concat();
        let inner: Vec<usize> = (result.rank()..extents.len()).collect();
        let panels = Panels { extents: &extents, column: result.rank() - 1, inner: &inner, width: PANEL.into() };
        let (packed, body, read) = panels.pack(&op.right, op.right.ty().dtype());
        kernels.push(schedules::map(DIALECT, &packed, &body));
        op.right = read;
    }
    kernels.push(Product::new(result, &op, cpu, has_few_rows).kernel());
    Ok(kernels)
}
