//! Recognises a product, a softmax and another product as attention.

use super::inline::fits;
use super::{fused, only_position, read_by_one};
use crate::Dialect;
use weft_ir::{Attention, Combine, Dim, Expr, Graph, Index, Node, Op, Statistic, Type, Value};

/// Beyond this a head's tiles fit neither registers nor a group's memory, and plain products are faster.
const WIDEST_HEAD: i64 = 256;

/// Says whether it found any.
pub fn recognise(graph: &mut Graph, dialect: Dialect) -> bool {
    let producers = read_by_one(graph);
    for position in 0..graph.nodes.len() {
        let producer = |value: &Value| producers.get(&value.id()).map(|&position| &graph.nodes[position]);
        if let Some(node) = attention(&graph.nodes[position], &producer).filter(|node| fits(&node.op, dialect)) {
            graph.nodes[position] = node;
        }
    }
    graph.remove_unused();
    graph.nodes.iter().any(|node| matches!(node.op, Op::Attention(_)))
}

fn attention<'a>(node: &Node, producer: &dyn Fn(&Value) -> Option<&'a Node>) -> Option<Node> {
    let Op::MatMul(mix) = &node.op else { return None };
    let ([keys], rank) = (&mix.depth[..], node.value.rank()) else { return None };
    let (weights, at) = mix.left.as_load()?;
    let (softmax, (along, row)) = (producer(weights)?, at.split_last()?);
    let (logit, zero_for_nan) = softmax_of(softmax)?;
    let channel = rank.checked_sub(1)?;
    let is_by_rows = along.as_axis() == Some(rank)
        && weights.shape().last() == Some(keys)
        && !row.iter().any(|index| index.uses().has_axis(rank) || index.uses().has_axis(channel));

    let logit = logit.at(at);
    let is_product = |node: &&Node| matches!(node.op, Op::MatMul(_));
    let scores = logit.loads().into_iter().find_map(|(value, _)| producer(value).filter(is_product))?;
    let Op::MatMul(product) = &scores.op else { return None };
    let [depth] = &product.depth[..] else { return None };
    let at = [only_position(std::slice::from_ref(&logit), &scores.value)?, vec![Index::axis(rank + 1, depth)]].concat();
    let (mut query, mut key) = (product.left.at(&at), product.right.at(&at));
    if query.uses().has_axis(rank) {
        std::mem::swap(&mut query, &mut key);
    }
    let score = logit.replace_loads(&mut |value, _| (*value == scores.value).then(|| product.epilogue.at(&at)));

    let is_head =
        |size: &Dim| size.as_constant().is_some_and(|size| size % 4 == 0 && (4..=WIDEST_HEAD).contains(&size));
    let is_suitable = [&query, &score, &mix.right].iter().all(|expr| expr.ty() == Type::F32)
        && is_head(depth)
        && is_head(&node.value.shape()[channel])
        && !query.uses().has_axis(rank);
    let (keys, depth, value, epilogue) = (keys.clone(), depth.clone(), mix.right.clone(), mix.epilogue.clone());
    let op = Op::Attention(Attention { keys, depth, query, key, score, value, zero_for_nan, epilogue });
    (is_by_rows && is_suitable).then(|| fused(&node.value, op.clone(), &fused(&node.value, op, scores, softmax), node))
}

/// What a softmax along the last axis is taken of, and whether it turns NaN into zero.
fn softmax_of(node: &Node) -> Option<(&Expr, bool)> {
    let Op::Normalise { row_axes, statistics, result } = &node.op else { return None };
    let [Statistic { combine: Combine::Max, term: logit }, Statistic { combine: Combine::Sum, term }] = &statistics[..]
    else {
        return None;
    };
    let weight = term / Expr::variable(1, term.ty());
    let is_guarded = *result == weight.is_nan().select(0, &weight);
    let is_one_axis = node.value.shape().iter().rev().take(*row_axes).skip(1).all(|extent| *extent == 1);
    let is_softmax = *term == (logit - Expr::variable(0, logit.ty())).exp() && (is_guarded || *result == weight);
    (is_softmax && is_one_axis).then_some((logit, is_guarded))
}
