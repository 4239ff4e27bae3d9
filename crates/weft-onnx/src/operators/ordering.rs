//! Operators that sort.

use super::prelude::*;

pub const OPERATORS: &[Operator] =
    &[Operator::several("TopK", &[Number, AnyInteger], top_k), Operator::several("Unique", &[Any], unique)];

fn top_k(node: &Node, graph: &mut Builder) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = node.axis_or(-1, x.rank())?;
    let count = if node.optional(1).is_some() { node.dim(1, graph)? } else { node.int("k")?.into() };
    let rows = list![..x.shape()[..axis], ..x.shape()[axis + 1..]];
    let order = graph.sort(&rows, &x.shape()[axis], &count, node.flag_or("largest", true)?, |row, place| {
        x.at(&list![..row[..axis], place, ..row[axis..]])
    })?;
    let place = |at: &[Index]| order.at(&list![..at[..axis], ..at[axis + 1..], at[axis]]);
    let shape = replaced(x.shape(), axis, count);
    let values = graph.generate(x.dtype(), &shape, |at| x.at(&replaced(at, axis, Index::from_expr(&place(at)))))?;
    Ok(vec![values, graph.generate(DType::I64, &shape, place)?])
}

/// The element of an int32 vector of positions.
fn look_up(positions: &Value, place: &Index) -> Index {
    Index::from_expr(&positions.at(&list![place]))
}

/// For each slice along an axis, how many slices come before it in lexical order.
fn lexical_ranks(x: &Value, axis: usize, graph: &mut Builder) -> Result<Value> {
    let (length, rest) = (&x.shape()[axis], list![..x.shape()[..axis], ..x.shape()[axis + 1..]]);
    let element = |slice: &Index, within: &[Index]| x.at(&list![..within[..axis], slice, ..within[axis..]]);
    // The first difference decides, and leaves its direction in the lowest bit.
    let verdicts = graph.reduce(DType::I32, &list![length, length], &rest, Combine::Min, |at, within| {
        let (own, other) = (element(&at[0], within), element(&at[1], within));
        own.equal(&other).select(i32::MAX, (flatten(within, &rest) * 2).expr() + own.less(other))
    })?;
    graph.reduce(DType::I32, &list![length], &list![length], Combine::Sum, |at, other| {
        (verdicts.at(&list![at[0], other[0]]) & 1).equal(0)
    })
}

fn unique(node: &Node, graph: &mut Builder) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let x = if node.has("axis") { x.clone() } else { graph.reshape(x, &[x.element_count()])? };
    let axis = node.axis_or(0, x.rank())?;
    let keys = if x.rank() == 1 { x.clone() } else { lexical_ranks(&x, axis, graph)? };
    let length = &x.shape()[axis];
    let order = graph.sort(&[], length, length, false, |_, place| keys.at(&list![place]))?;
    let key = |place: &Index| keys.at(&[look_up(&order, place)]);
    let starts_run = |place: &Index| {
        let (own, before) = (key(place), key(&(place - 1).max(0)));
        place.equal(0) | !(own.equal(&before) | (own.is_nan() & before.is_nan()))
    };
    let starts = graph.compact(length, &starts_run)?;
    let (runs, count) = (starts.shape(), &starts.shape()[0]);
    let run_of = graph.scan(DType::I32, keys.shape(), 0, Combine::Sum, |at| starts_run(&at[0]))?;

    let first = |run: &Index| look_up(&order, &look_up(&starts, run));
    let listed = if node.flag_or("sorted", true)? {
        graph.generate(DType::I32, runs, |at| at[0].expr())?
    } else {
        graph.sort(&[], count, count, false, |_, run| first(run).expr())?
    };
    let places =
        graph.scatter(&listed, runs, None, |at| (true.into(), vec![look_up(&listed, &at[0])], at[0].expr()))?;
    let inverse = graph.scatter(&order, keys.shape(), None, |at| {
        (true.into(), vec![look_up(&order, &at[0])], places.at(&[look_up(&run_of, &at[0]) - 1]))
    })?;
    let chosen = |at: &[Index]| x.at(&replaced(at, axis, first(&look_up(&listed, &at[axis]))));
    Ok(vec![
        graph.generate(x.dtype(), &replaced(x.shape(), axis, count), chosen)?,
        graph.generate(DType::I64, runs, |at| first(&look_up(&listed, &at[0])).expr())?,
        converted(&inverse, DType::I64, graph)?,
        graph.generate(DType::I64, runs, |at| {
            let run = look_up(&listed, &at[0]);
            (&run + 1).less(count).when(starts.at(&[&run + 1]), length) - starts.at(&[run])
        })?,
    ])
}
