//! Finds the outputs that continue an input along one axis, as a key-value cache does.
//!
//! Both are then stored with that axis first. New rows go at the end of the buffer, so a run can write them in place.

use rustc_hash::FxHashMap;
use weft_ir::{Append, Dim, Expr, Graph, Index, Node, Op, Substitution, Symbol, Symbols, Value, ValueId, axes};

pub fn recognise(graph: &mut Graph) {
    let mut readers = FxHashMap::<ValueId, usize>::default();
    for operand in graph.nodes.iter().flat_map(|node| node.op.operands()).chain(graph.outputs.iter().cloned()) {
        *readers.entry(operand.id()).or_default() += 1;
    }
    for node in std::mem::take(&mut graph.nodes) {
        let found = graph.outputs.iter().position(|output| *output == node.value).and_then(|output| {
            let Op::Map(body) = &node.op else { return None };
            let mut own = graph.inputs.iter().enumerate().filter(|(_, past)| readers.get(&past.id()) == Some(&1));
            own.find_map(|(input, past)| {
                Some((Append { input, output, axis: continued_axis(&node, body, past)? }, body))
            })
        });
        let Some((append, body)) = found else {
            graph.nodes.push(node);
            continue;
        };
        let (past, axis) = (graph.inputs[append.input].clone(), append.axis);
        let [onto, result] = [&past, &node.value].map(|value| Value::new(value.dtype(), &first(value.shape(), axis)));
        let mut at = axes(0, result.shape());
        at[..=axis].rotate_left(1);
        let body = body.replace_loads(&mut |value, at| (*value == past).then(|| onto.at(&first(at, axis)))).at(&at);
        let kept = &onto.shape()[0] * Index::symbol(Symbol::IN_PLACE);
        let view = Op::Map(result.at(&first(&axes(0, node.value.shape()), axis)));
        graph.nodes.push(Node::new(result.clone(), Op::Append { kept, body }, &node.origins));
        graph.nodes.push(Node::new(node.value.clone(), view, &node.origins));
        (graph.inputs[append.input], graph.outputs[append.output]) = (onto, result);
        graph.appends.push(append);
    }
}

fn first(all: &[Index], axis: usize) -> Vec<Index> {
    let mut moved = all.to_vec();
    moved[..=axis].rotate_right(1);
    moved
}

/// The axis along which the node provably starts with all of `past`, and has no further use for it.
fn continued_axis(node: &Node, body: &Expr, past: &Value) -> Option<usize> {
    let (shape, width) = (node.value.shape(), past.shape().last()?.as_constant()?);
    let is_alike = past.dtype() == node.value.dtype() && past.rank() == shape.len();
    let axis = (0..shape.len()).find(|&axis| is_alike && shape[axis] != past.shape()[axis])?;
    let held = &past.shape()[axis];
    let fills_words = past.dtype().bits() >= 8 && width % 4 == 0;
    if !fills_words || held.as_symbol().is_none() || shape[axis + 1..] != past.shape()[axis + 1..] {
        return None;
    }
    let mut in_place = Symbols::default();
    in_place.set(Symbol::IN_PLACE, 1);
    let body = Substitution::new().symbols(&in_place).expr(body);
    let (old, mut new) = (axes(0, past.shape()), axes(0, shape));
    new[axis] = held + Index::axis(axis, &Dim::from(i32::MAX));
    (body.at(&old) == past.at(&old) && body.at(&new).loads().iter().all(|(value, _)| *value != past)).then_some(axis)
}
