//! Builds a Loop primitive, for ONNX's own loops and for the operators that take steps.

use super::prelude::*;
use std::rc::Rc;
use weft_ir::{Graph, Loop, Op, Symbol};

/// Gets the iteration and the carried values. Gives the next carried values and those to stack, and whether to go on.
pub type Body<'a> = &'a mut dyn FnMut(&mut Builder, &Index, &[Value]) -> Result<(Vec<Value>, Dim)>;

/// Gives the last carried values, then the stacks.
pub fn repeat(graph: &mut Builder, trips: &Dim, initial: &[Value], body: Body) -> Result<Vec<Value>> {
    // A carried extent becomes a symbol only once the body is seen to change it, and the body is then lowered again.
    let mut varies: Vec<Vec<bool>> = initial.iter().map(|value| vec![false; value.rank()]).collect();
    loop {
        let (iteration, mut proceed) = (graph.symbol(false), Dim::ONE);
        let lowered = subgraph(graph, &mut |graph| {
            let carried = carried_inputs(initial, &varies, graph)?;
            let (outputs, goes_on) = body(graph, &Index::symbol(iteration), &carried)?;
            proceed = goes_on;
            Ok(outputs)
        })?;
        if marks_more(&lowered, &mut varies)? {
            continue;
        }
        let count = if proceed == 1 { trips.max(0) } else { graph.dim() };
        let results = result_forms(&lowered, iteration, &count, graph);
        let (trips, initial, body) = (trips.clone(), initial.to_vec(), Rc::new(lowered));
        return graph.control(Op::Loop(Loop { trips, iteration, proceed, initial, body }), &results);
    }
}

fn carried_inputs(initial: &[Value], varies: &[Vec<bool>], graph: &mut Builder) -> Result<Vec<Value>> {
    let mut inputs = Vec::new();
    for (value, varies) in initial.iter().zip(varies) {
        let extent = |(extent, &varies): (&Dim, &bool)| if varies { graph.dim() } else { extent.clone() };
        let shape: Vec<Dim> = value.shape().iter().zip(varies).map(extent).collect();
        inputs.push(graph.input(value.dtype(), &shape)?);
    }
    Ok(inputs)
}

/// Marks the carried extents that the body changes, and says whether any of them is new.
fn marks_more(body: &Graph, varies: &mut [Vec<bool>]) -> Result<bool> {
    ensure!(body.outputs.len() >= body.inputs.len(), InvalidModel, "the body gives fewer values than it carries");
    let mut has_marked = false;
    for ((old, new), varies) in body.inputs.iter().zip(&body.outputs).zip(varies) {
        let is_alike = old.dtype() == new.dtype() && old.rank() == new.rank();
        ensure!(is_alike, Unsupported, "a carried value changes its type or its rank, from {old} to {new}");
        for (axis, varies) in varies.iter_mut().enumerate() {
            if !*varies && old.shape()[axis] != new.shape()[axis] {
                (*varies, has_marked) = (true, true);
            }
        }
    }
    Ok(has_marked)
}

/// The type and shape of each result. An extent that only the body knows gets a symbol of its own outside it.
fn result_forms(body: &Graph, iteration: Symbol, count: &Dim, graph: &mut Builder) -> Vec<(DType, Vec<Dim>)> {
    let mut forms = Vec::new();
    for (number, output) in body.outputs.iter().enumerate() {
        let (mut shape, like) = body.inputs.get(number).map_or((list![count], output), |input| (Vec::new(), input));
        for extent in like.shape() {
            shape.push(if graph.holds_symbols_from(iteration, extent) { graph.dim() } else { extent.clone() });
        }
        forms.push((output.dtype(), shape));
    }
    forms
}

pub fn subgraph(graph: &mut Builder, build: &mut dyn FnMut(&mut Builder) -> Result<Vec<Value>>) -> Result<Graph> {
    graph.begin_graph();
    let outputs = build(graph);
    let built = graph.end_graph(outputs.clone().unwrap_or_default());
    outputs.map(|_| built)
}
