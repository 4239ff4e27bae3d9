//! Gives every product the form that tiled schedules expect: its result's last axis is all of its columns.

use super::{Constants, reshaped};
use weft_ir::{
    Atom, Combine, Expr, Index, MatMul, Node, Op, Reduce, Substitution, Value, axes, element_count, flatten, unflatten,
};

pub fn put_last(node: Node, constants: &Constants) -> Vec<Node> {
    let node = in_blocks(&node).unwrap_or(node);
    let Op::MatMul(op) = &node.op else { return vec![node] };
    let shape = node.value.shape();
    let first_column =
        |left: &Expr| (0..shape.len()).rfind(|&axis| left.uses().has_axis(axis)).map_or(0, |axis| axis + 1);
    let has_columns = |left: &Expr| element_count(&shape[first_column(left)..]) != 1;
    // A matrix times one vector is a sum along each of its rows, unless the matrix can be packed the other way.
    let is_by_vector = !(0..shape.len()).any(|axis| op.right.uses().has_axis(axis))
        && !op.left.loads().iter().all(|(value, _)| constants.has(value));
    let op = if has_columns(&op.left) || is_by_vector {
        op.clone()
    } else {
        MatMul { left: op.right.clone(), right: op.left.clone(), ..op.clone() }
    };
    if !has_columns(&op.left) || op.left.ty().is_64_bit() || op.epilogue.ty().is_64_bit() || op.depth.is_empty() {
        let reduce =
            Reduce { combine: Combine::Sum, term: op.left * op.right, window: op.depth, epilogue: op.epilogue };
        return vec![Node { op: Op::Reduce(reduce), ..node }];
    }
    let (kept, columns) = shape.split_at(first_column(&op.left));
    if columns.len() == 1 {
        return vec![Node { op: Op::MatMul(op), ..node }];
    }
    let result = Value::new(node.value.dtype(), &[kept, &[element_count(columns)]].concat());
    let column = Index::axis(kept.len(), &element_count(columns));
    let at = [axes(0, kept), unflatten(&column, columns), axes(result.rank(), &op.depth)].concat();
    let op = Op::MatMul(op).substitute(Substitution::new().axes(&at));
    vec![Node::new(result.clone(), op, &node.origins), reshaped(&result, &node)]
}

/// Makes two axes of a depth whose weights share a scale for each block, so that a schedule can see the blocks.
fn in_blocks(node: &Node) -> Option<Node> {
    let (Op::MatMul(op), rank) = (&node.op, node.value.rank()) else { return None };
    let [depth] = &op.depth[..] else { return None };
    let size = op.right.loads().into_iter().flat_map(|(_, at)| at).find_map(|index| match index.as_atom()? {
        Atom::Div(step, size) if step.as_axis() == Some(rank) && size.as_constant()? % 8 == 0 => Some(size.clone()),
        _ => None,
    })?;
    let blocks = vec![depth.exact_quotient(&size)?, size];
    let at = [axes(0, node.value.shape()), vec![flatten(&axes(rank, &blocks), &blocks)]].concat();
    Some(Node {
        op: Op::MatMul(MatMul { depth: blocks, ..op.clone() }).substitute(Substitution::new().axes(&at)),
        ..node.clone()
    })
}
