//! If, Loop and Scan. What the plan cannot hold, such as a sequence that grows or branches that differ in rank, is
//! settled while lowering: the program is specialised on whatever decides it.

use super::prelude::*;
use super::sequences::stacked;
use std::rc::Rc;
use weft_ir::{Graph, Loop, Op};

pub const OPERATORS: &[Operator] = &[
    Operator::general("If", &[Bool], branch),
    Operator::general("Loop", &[AnyInteger, Bool, AnyItem], general_loop),
    Operator::several("Scan", &[Any], scan),
];

/// Gets the iteration and the carried values. Gives the next carried values and those to stack, and whether to go on.
pub type Body<'a> = &'a mut dyn FnMut(&mut Builder, &Index, &[Value]) -> Result<(Vec<Value>, Dim)>;

/// Gives the last carried values, then the stacks. A carried extent is a symbol only if the body changes it.
pub fn repeat(graph: &mut Builder, trips: &Dim, initial: &[Value], body: Body) -> Result<Vec<Value>> {
    let mut varies: Vec<Vec<bool>> = initial.iter().map(|value| vec![false; value.rank()]).collect();
    loop {
        let iteration = graph.symbol(false);
        let mut proceed = Dim::ONE;
        let lowered = subgraph(graph, &mut |graph| {
            let mut carried = Vec::new();
            for (value, varies) in initial.iter().zip(&varies) {
                let extents = value
                    .shape()
                    .iter()
                    .zip(varies)
                    .map(|(extent, &varies)| if varies { graph.dim() } else { extent.clone() });
                let shape: Vec<Dim> = extents.collect();
                carried.push(graph.input(value.dtype(), &shape)?);
            }
            let (outputs, goes_on) = body(graph, &Index::symbol(iteration), &carried)?;
            proceed = goes_on;
            Ok(outputs)
        })?;
        ensure!(lowered.outputs.len() >= initial.len(), InvalidModel, "the body gives fewer values than it carries");
        let before = varies.clone();
        for ((old, new), varies) in lowered.inputs.iter().zip(&lowered.outputs).zip(&mut varies) {
            let is_alike = old.dtype() == new.dtype() && old.rank() == new.rank();
            ensure!(is_alike, Unsupported, "a carried value changes its type or its rank, from {old} to {new}");
            varies
                .iter_mut()
                .zip(old.shape().iter().zip(new.shape()))
                .for_each(|(varies, (old, new))| *varies |= old != new);
        }
        if varies != before {
            continue;
        }
        let count = if proceed == 1 { trips.max(0) } else { graph.dim() };
        let mut results = Vec::new();
        for (number, value) in lowered.outputs.iter().enumerate() {
            let (mut shape, like) =
                lowered.inputs.get(number).map_or((list![count], value), |carried| (Vec::new(), carried));
            for extent in like.shape() {
                shape.push(if graph.holds_symbols_from(iteration, extent) { graph.dim() } else { extent.clone() });
            }
            results.push((value.dtype(), shape));
        }
        let repeat =
            Loop { trips: trips.clone(), iteration, proceed, initial: initial.to_vec(), body: Rc::new(lowered) };
        return graph.control(Op::Loop(repeat), &results);
    }
}

fn subgraph(graph: &mut Builder, build: &mut dyn FnMut(&mut Builder) -> Result<Vec<Value>>) -> Result<Graph> {
    graph.begin_graph();
    let outputs = build(graph);
    let built = graph.end_graph(outputs.clone().unwrap_or_default());
    outputs.map(|_| built)
}

fn tensors(items: &[Item]) -> Result<Vec<Value>> {
    let is_plain = items.iter().all(|item| matches!(item, Item::Tensor(_)));
    ensure!(is_plain, Unsupported, "a sequence or an optional passes through control flow that depends on data");
    items.iter().map(|item| item.tensor().cloned()).collect()
}

fn branch(node: &Node, graph: &mut Builder) -> Result<Vec<Item>> {
    let (condition, names) = (node.dim(0, graph)?, ["then_branch", "else_branch"]);
    if let Some(known) = condition.as_constant() {
        return node.lower_subgraph(names[usize::from(known == 0)], Vec::new(), graph);
    }
    let mut both = || {
        let [then, otherwise] =
            names.map(|name| subgraph(graph, &mut |graph| tensors(&node.lower_subgraph(name, Vec::new(), graph)?)));
        let (branches, mut results) = ([Rc::new(then?), Rc::new(otherwise?)], Vec::new());
        for (one, other) in branches[0].outputs.iter().zip(&branches[1].outputs) {
            let is_alike = one.dtype() == other.dtype() && one.rank() == other.rank();
            ensure!(is_alike, Unsupported, "its branches give {one} and {other}, and data decides between them");
            let extents =
                one.shape().iter().zip(other.shape()).map(|(a, b)| if a == b { a.clone() } else { graph.dim() });
            results.push((one.dtype(), extents.collect()));
        }
        graph.control(Op::If { condition: condition.clone(), branches }, &results)
    };
    let results = both();
    // A branch may be wrong only for inputs that never take it.
    if results.is_err() && !node.is_waiting() {
        node.wants(node.input(0)?);
    }
    Ok(results?.into_iter().map(Item::Tensor).collect())
}

fn general_loop(node: &Node, graph: &mut Builder) -> Result<Vec<Item>> {
    let most = if node.optional(0).is_some() { node.dim(0, graph)?.min(i32::MAX) } else { Dim::from(i32::MAX) };
    let has_condition = node.optional(1).is_some();
    let trips = if has_condition { most * node.dim(1, graph)? } else { most };
    let initial = node.items.get(2..).unwrap_or_default();
    let iterate = |graph: &mut Builder, iteration: &Index, carried: Vec<Item>| {
        let start = [graph.scalar(DType::I64, Expr::index(iteration, Type::I64))?, graph.scalar(DType::Bool, true)?];
        let mut outputs =
            node.lower_subgraph("body", start.map(Item::Tensor).into_iter().chain(carried).collect(), graph)?;
        ensure!(outputs.len() > initial.len(), InvalidModel, "the body gives fewer values than it carries");
        let condition = graph.reshape(outputs.remove(0).tensor()?, &[])?;
        Ok((outputs, if has_condition { graph.dims(&condition)?.remove(0) } else { Dim::ONE }))
    };
    if let Ok(initial) = tensors(initial) {
        let results = repeat(graph, &trips, &initial, &mut |graph, iteration, carried| {
            let (outputs, proceed) = iterate(graph, iteration, carried.iter().cloned().map(Item::Tensor).collect())?;
            Ok((tensors(&outputs)?, proceed))
        })?;
        return Ok(results.into_iter().map(Item::Tensor).collect());
    }

    let (mut carried, mut layers) =
        (initial.to_vec(), vec![Vec::new(); node.output_count().saturating_sub(initial.len())]);
    for iteration in 0..node.fixed(&trips, graph)? {
        let (mut outputs, proceed) = iterate(graph, &iteration.into(), carried)?;
        layers.iter_mut().zip(tensors(&outputs.split_off(initial.len()))?).for_each(|(all, layer)| all.push(layer));
        carried = outputs;
        if node.fixed(&proceed, graph)? == 0 {
            break;
        }
    }
    let stacks = layers.iter().map(|layers| stacked(layers, 0, graph).map(Item::Tensor));
    carried.into_iter().map(Ok).chain(stacks).collect()
}

fn scan(node: &Node, graph: &mut Builder) -> Result<Vec<Value>> {
    let operands = tensors(&node.items[usize::from(node.opset < 9).min(node.items.len())..])?;
    if node.opset >= 9 {
        return scan_sequences(node, &operands, "scan_input_directions", graph);
    }
    // The first version has a batch axis in front of everything.
    node.refuse_inputs(0..1)?;
    let Some(batch) = operands.first().and_then(|x| x.shape().first()) else { bail!(InvalidModel, "it has no batch") };
    repeat(graph, batch, &[], &mut |graph, row, _| {
        let rows = operands.iter().map(|x| layer(x, 0, batch, row, graph)).collect::<Result<Vec<_>>>()?;
        Ok((scan_sequences(node, &rows, "directions", graph)?, Dim::ONE))
    })
}

/// One slice along an axis, which must have `length` of them.
fn layer(x: &Value, axis: i64, length: &Dim, place: &Index, graph: &mut Builder) -> Result<Value> {
    let axis = axis_in(axis, x.rank())?;
    graph.same_extent(&x.shape()[axis], length, "the scanned axes")?;
    let shape = list![..x.shape()[..axis], ..x.shape()[axis + 1..]];
    graph.generate(x.dtype(), &shape, |at| x.at(&list![..at[..axis], place, ..at[axis..]]))
}

fn scan_sequences(node: &Node, operands: &[Value], directions: &str, graph: &mut Builder) -> Result<Vec<Value>> {
    let count = operands.len().checked_sub(node.count_or("num_scan_inputs", None)? as usize);
    let (initial, sequences) = operands.split_at(count.ok_or_else(|| error!(InvalidModel, "it has too few inputs"))?);
    let entry = |name: &str, number: usize| Ok(node.ints(name)?.and_then(|all| all.get(number).copied()).unwrap_or(0));
    let length = &sequences[0].shape()[axis_in(entry("scan_input_axes", 0)?, sequences[0].rank())?];
    let turned = |place: &Index, direction: i64| if direction == 0 { place.clone() } else { length - 1 - place };
    let mut results = repeat(graph, length, initial, &mut |graph, iteration, carried| {
        let mut arguments = carried.to_vec();
        for (number, x) in sequences.iter().enumerate() {
            let place = turned(iteration, entry(directions, number)?);
            arguments.push(layer(x, entry("scan_input_axes", number)?, length, &place, graph)?);
        }
        Ok((
            tensors(&node.lower_subgraph("body", arguments.into_iter().map(Item::Tensor).collect(), graph)?)?,
            Dim::ONE,
        ))
    })?;
    for (number, stack) in results[initial.len()..].iter_mut().enumerate() {
        let (axis, direction) =
            (axis_in(entry("scan_output_axes", number)?, stack.rank())?, entry("scan_output_directions", number)?);
        let shape = list![..stack.shape()[1..=axis], length, ..stack.shape()[axis + 1..]];
        let source = |at: &[Index]| list![turned(&at[axis], direction), ..at[..axis], ..at[axis + 1..]];
        *stack = graph.generate(stack.dtype(), &shape, |at| stack.at(&source(at)))?;
    }
    Ok(results)
}
