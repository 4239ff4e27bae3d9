//! Stores a float16 model's activations as float16, wherever only matmuls that may multiply in that type read them.
//!
//! Those would round them anyway, so the traffic halves at no cost in accuracy. What a norm, a softmax or a residual sum
//! reads stays float32, since that is where float16 overflows, and where its errors add up.

use super::{Constants, pinned};
use crate::alias_of;
use crate::kernel::VECTOR_WIDTH;
use rustc_hash::FxHashMap;
use weft_ir::{DType, Dim, ExprKind, Graph, Index, Node, Op, Substitution, Value, ValueId, flatten};

pub fn narrow(graph: &mut Graph, constants: &Constants) {
    let mut kept_wide = pinned(graph);
    for node in graph.nodes.iter().rev() {
        let passed_on = alias_of(node).filter(|_| !kept_wide.contains(&node.value.id()));
        let may_be_narrow = passed_on.or_else(|| rounded_operand(node));
        kept_wide.extend(node.op.operands().iter().filter(|value| Some(*value) != may_be_narrow).map(Value::id));
    }

    let mut narrowed = FxHashMap::<ValueId, Value>::default();
    for node in &mut graph.nodes {
        let is_narrow_alias = alias_of(node).is_some_and(|source| narrowed.contains_key(&source.id()));
        if is_narrow_alias || rounded_operand(node).is_some() {
            let mut from_halves = |value: &Value, at: &[Index]| Some(narrowed.get(&value.id())?.at(at));
            node.op = node.op.substitute(Substitution::new().loads(&mut from_halves));
        }

        let id = node.value.id();
        if is_narrow_alias || (!kept_wide.contains(&id) && !constants.has(&node.value) && stores_vectors(node)) {
            node.value = Value::new(DType::F16, node.value.shape());
            narrowed.insert(id, node.value.clone());
        }
    }
}

fn is_in_vectors(extents: &[Dim]) -> bool {
    extents.last().is_some_and(|extent| extent.is_multiple_of(VECTOR_WIDTH))
}

/// The tensor that a matmul reads a vector at a time, perhaps with padding, and only to round it.
fn rounded_operand(node: &Node) -> Option<&Value> {
    let Op::MatMul(op) = &node.op else { return None };
    let left = &op.left.element;
    let unguarded = if let ExprKind::When(_, inside, _) = left.kind() { inside } else { left };
    let (value, at) = unguarded.as_load().filter(|_| op.allows_halves && is_in_vectors(&op.depth))?;
    let is_consecutive = flatten(at, value.shape()).stride(node.value.rank() + op.depth.len() - 1)? == 1;
    let reads = node.op.exprs().iter().flat_map(|expr| expr.loads()).filter(|(read, _)| *read == value).count();
    (is_consecutive && reads == 1 && op.left.format.is_none()).then_some(value)
}

/// A GPU stores whole words. A reduction over more than a filter may leave each result to a team, which stores it alone.
fn stores_vectors(node: &Node) -> bool {
    let has_vectors = match &node.op {
        Op::Reduce(op) => op.window.len() > 1 && op.window.iter().all(|extent| extent.is_at_most(&8.into())),
        op => matches!(op, Op::MatMul(_) | Op::Normalise { .. } | Op::Attention(_)),
    };
    has_vectors && node.value.dtype() == DType::F32 && is_in_vectors(node.value.shape())
}
