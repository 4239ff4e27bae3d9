//! Linear attention: a matrix of state for each head, updated token by token.

use super::attention::split_heads;
use super::loops::repeat;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[Operator::several("LinearAttention", &[AnyFloat], linear_attention)];

fn linear_attention(node: &Node, graph: &mut Builder) -> Result<Vec<Value>> {
    let value_heads = if node.int_or("v_num_heads", 0)? == 0 { "kv_num_heads" } else { "v_num_heads" };
    let query = split_heads(node, node.ranked(0, 3..=3)?, "q_num_heads", graph)?;
    let [batch, query_heads, length, depth] = [0, 1, 2, 3].map(|axis| &query.shape()[axis]);
    let [heads, key_heads] = [node.count_or(value_heads, None)?, node.count_or("kv_num_heads", None)?];
    let key =
        split_heads(node, node.shaped(1, &list![batch, length, depth * key_heads], graph)?, "kv_num_heads", graph)?;
    let hidden = &node.ranked(2, 3..=3)?.shape()[2];
    let value = split_heads(node, node.shaped(2, &list![batch, length, hidden], graph)?, value_heads, graph)?;
    let (width, outputs) = (&value.shape()[3], query_heads.max(heads));
    let are_grouped = heads % key_heads == 0 && outputs.is_multiple_of(heads) && outputs.is_multiple_of(query_heads);
    ensure!(are_grouped, InvalidModel, "the numbers of heads do not divide each other");

    let rule = node.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let mut gate = |position: usize, last: Option<&Dim>| {
        let (given, size) = (node.input(position)?, &node.ranked(position, 3..=3)?.shape()[2]);
        let split = last.map_or(list![size, 1], |_| list![heads, size / heads]);
        let split = graph.reshape(given, &list![batch, length, ..split])?;
        graph.broadcast_to(&split, &list![batch, length, heads, last.unwrap_or(&Dim::ONE)])
    };
    let decay = rule.starts_with("gated").then(|| gate(4, Some(depth))).transpose()?;
    let rate = rule.ends_with("delta").then(|| gate(5, None)).transpose()?;
    let scale = match node.float_or("scale", 0.0)? {
        0.0 => Expr::index(depth, Type::F32).sqrt().reciprocal(),
        scale => scale.into(),
    };

    let shape = list![batch, heads, depth, width];
    let past = node.optional_shaped(3, &shape, graph)?;
    let initial = graph.generate(DType::F32, &shape, |at| element_or(past, at, 0.0))?;
    let results = repeat(graph, length, &[initial], &mut |graph, time, state| {
        let key = |at: &[Index], step: &Index| key.at(&list![at[0], &at[1] / (heads / key_heads), time, step]);
        let decayed = graph.generate(DType::F32, &shape, |at| {
            state[0].at(at) * element_or(decay.as_ref(), &list![at[0], time, at[1], at[2]], 0.0).exp()
        })?;
        let recalled =
            graph.reduce_axes(DType::F32, &shape, &[2], Combine::Sum, |at| decayed.at(at) * key(at, &at[2]))?;
        let next = graph.generate(DType::F32, &shape, |at| {
            let update = rate.iter().fold(value.at(&list![at[0], at[1], time, at[3]]), |value, rate| {
                (value - recalled.broadcast_at(at, &shape)) * rate.at(&list![at[0], time, at[1], 0])
            });
            decayed.at(at) + key(at, &at[2]) * update
        })?;
        let read =
            graph.reduce(DType::F32, &list![batch, outputs, width], &list![depth], Combine::Sum, |at, step| {
                let asked = query.at(&list![at[0], &at[1] / (&outputs / query_heads), time, step[0]]) * &scale;
                next.at(&list![at[0], &at[1] / (&outputs / heads), step[0], at[2]]) * asked
            })?;
        Ok(([next.clone(), read].into_iter().chain(node.has_output(2).then_some(next)).collect(), Dim::ONE))
    })?;

    let read = &results[1];
    let read =
        super::shapes::shuffle(read, read.shape(), &[1, 0, 2, 3], &list![batch, length, outputs * width], graph)?;
    let state_type = past.map_or(query.dtype(), Value::dtype);
    let mut all = vec![converted(&read, query.dtype(), graph)?, converted(&results[0], state_type, graph)?];
    if let Some(states) = results.get(2) {
        let states = graph.transpose(states, &[1, 0, 2, 3, 4])?;
        all.push(converted(&states, state_type, graph)?);
    }
    Ok(all)
}
