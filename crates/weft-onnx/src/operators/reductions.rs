//! Reductions over axes, and running ones along an axis.

use super::functions::{is_infinity, log_1_plus};
use super::loops::repeat;
use super::prelude::*;
use weft_ir::{ExprKind, Op, Unary};

const REDUCE: &[super::table::Operand] = &[Any, AnyInteger];

pub const OPERATORS: &[Operator] = &[
    Operator::single("ReduceSum", REDUCE, |node, graph| reduce(node, graph, Combine::Sum, Expr::clone, plain)),
    Operator::single("ReduceProd", REDUCE, |node, graph| reduce(node, graph, Combine::Product, Expr::clone, plain)),
    Operator::single("ReduceMax", REDUCE, |node, graph| reduce(node, graph, Combine::Max, Expr::clone, plain)),
    Operator::single("ReduceMin", REDUCE, |node, graph| reduce(node, graph, Combine::Min, Expr::clone, plain)),
    Operator::single("ReduceMean", REDUCE, |node, graph| {
        reduce(node, graph, Combine::Sum, Expr::clone, |total, count| total / count)
    }),
    Operator::single("ReduceL1", REDUCE, |node, graph| reduce(node, graph, Combine::Sum, Expr::abs, plain)),
    Operator::single("ReduceL2", REDUCE, |node, graph| reduce(node, graph, Combine::Sum, square, |x, _| x.sqrt())),
    Operator::single("ReduceSumSquare", REDUCE, |node, graph| reduce(node, graph, Combine::Sum, square, plain)),
    Operator::single("ReduceLogSum", REDUCE, |node, graph| {
        reduce(node, graph, Combine::Sum, Expr::clone, |x, _| x.log())
    }),
    Operator::single("ReduceLogSumExp", REDUCE, reduce_log_sum_exp),
    Operator::single("ArgMax", &[Number], |node, graph| arg_extreme(node, graph, Combine::Max)),
    Operator::single("ArgMin", &[Number], |node, graph| arg_extreme(node, graph, Combine::Min)),
    Operator::single("CumSum", &[Number, AnyInteger], |node, graph| cumulate(node, graph, Combine::Sum)),
    Operator::single("CumProd", &[Number, AnyInteger], |node, graph| cumulate(node, graph, Combine::Product)),
    Operator::single("LogCumSumExp", &[Float], log_cum_sum_exp),
];

fn plain(total: Expr, _count: &Dim) -> Expr {
    total
}

fn square(x: &Expr) -> Expr {
    x * x
}

/// An axis that is listed twice counts once.
fn reduced_axes(node: &Node, graph: &Builder) -> Result<Vec<usize>> {
    let (rank, given) = (node.input(0)?.rank(), node.ints_from("axes", 1, graph)?.unwrap_or_default());
    let listed = given.iter().map(|&axis| axis_in(axis, rank)).collect::<Result<Vec<_>>>()?;
    let takes_all = listed.is_empty() && !node.flag_or("noop_with_empty_axes", false)?;
    Ok((0..rank).filter(|axis| takes_all || listed.contains(axis)).collect())
}

pub fn count_over(shape: &[Dim], axes: &[usize]) -> Dim {
    axes.iter().fold(Dim::ONE, |count, &axis| count * &shape[axis])
}

/// Drops the reduced axes, unless the node keeps them.
fn shaped_as_asked(node: &Node, kept: &Value, axes: &[usize], graph: &mut Builder) -> Result<Value> {
    let keeps = node.flag_or("keepdims", true)?;
    let extents = kept.shape().iter().enumerate().filter(|(axis, _)| keeps || !axes.contains(axis));
    graph.reshape(kept, &extents.map(|(_, extent)| extent.clone()).collect::<Vec<_>>())
}

fn reduce(
    node: &Node,
    graph: &mut Builder,
    combine: Combine,
    term: fn(&Expr) -> Expr,
    finish: fn(Expr, &Dim) -> Expr,
) -> Result<Value> {
    let (x, axes) = (node.input(0)?, reduced_axes(node, graph)?);
    let wide = if x.dtype() == DType::Bool { DType::Bool } else { x.dtype().widened() };
    let total = graph.reduce_axes(wide, x.shape(), &axes, combine, |at| term(&x.at(at)))?;
    let result = graph.generate(x.dtype(), total.shape(), |at| match total.at(at) {
        // The extreme of nothing is the narrow type's own.
        extreme
            if matches!(combine, Combine::Max | Combine::Min) && x.dtype().is_integer() && x.dtype().is_narrow() =>
        {
            extreme.clamp(x.dtype().integer_range().0, x.dtype().integer_range().1 as i64)
        }
        total => finish(total, &count_over(x.shape(), &axes)),
    })?;
    shaped_as_asked(node, &result, &axes, graph)
}

/// The greatest element, which keeps the exponentials in range, and the logarithm of their sum.
pub fn log_sum_exp(x: &Value, axes: &[usize], graph: &mut Builder) -> Result<[Value; 2]> {
    let wide = if x.dtype().is_float() { x.dtype().widened() } else { DType::F32 };
    let peak = graph.reduce_axes(wide, x.shape(), axes, Combine::Max, |at| x.at(at))?;
    let peak = graph.map(&peak, |peak| is_infinity(&peak.abs(), f32::INFINITY).select(0, &peak))?;
    let weight = |at: &[Index]| (x.at(at).cast(wide.compute()) - peak.broadcast_at(at, x.shape())).exp();
    let total = graph.reduce_axes(wide, x.shape(), axes, Combine::Sum, weight)?;
    Ok([peak, logarithm(&total, graph)?])
}

/// A sum of exponentials often holds an exact 1, beside which the small terms would round away. The logarithm of
/// such a sum counts the ones apart.
pub fn logarithm(x: &Value, graph: &mut Builder) -> Result<Value> {
    let Some((window, exponent)) = summed_exponent(x, graph) else { return graph.map(x, |x| x.log()) };
    let mut sum = |term: Expr| graph.reduce(x.dtype().widened(), x.shape(), &window, Combine::Sum, |_, _| term);
    let (ones, rest) = (sum(exponent.equal(0))?, sum(exponent.equal(0).select(0, exponent.exp()))?);
    graph.zip(x.dtype(), &[&ones, &rest], |x| x[0].equal(0).select(x[1].log(), log_1_plus(&(&x[0] - 1.0 + &x[1]))))
}

fn summed_exponent(x: &Value, graph: &Builder) -> Option<(Vec<Dim>, Expr)> {
    let body = |value: &Value| if let Op::Map(body) = graph.recent_definition(value)? { Some(body) } else { None };
    match graph.recent_definition(x)? {
        Op::Map(copy) => {
            let (source, at) = copy.as_load()?;
            let is_same = source.shape() == x.shape() && at == weft_ir::axes(0, x.shape());
            summed_exponent(source, graph).filter(|_| is_same && source.dtype().compute() == x.dtype().compute())
        }
        Op::Reduce(sum) if sum.combine == Combine::Sum => {
            let term = sum.term.as_load().and_then(|(value, at)| Some(body(value)?.at(at))).unwrap_or(sum.term.clone());
            let ExprKind::Unary(Unary::Exp, exponent) = term.kind() else { return None };
            Some((sum.window.clone(), exponent.clone()))
        }
        _ => None,
    }
}

fn reduce_log_sum_exp(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (x, axes) = (node.input(0)?, reduced_axes(node, graph)?);
    let [peak, rest] = log_sum_exp(x, &axes, graph)?;
    let result = graph.zip(x.dtype(), &[&peak, &rest], |parts| &parts[0] + &parts[1])?;
    shaped_as_asked(node, &result, &axes, graph)
}

/// The int32 position of an extreme along an axis, which stays as an axis of 1. As in NumPy, a NaN is the extreme.
pub fn position_of(x: &Value, axis: usize, extreme: Combine, last: bool, graph: &mut Builder) -> Result<Value> {
    let (shape, length) = (x.shape(), &x.shape()[axis]);

    let best = graph.reduce_axes(x.dtype().widened(), shape, &[axis], extreme, |at| x.at(at))?;
    let from_end = |place: &Index| if last { length - 1 - place } else { place.clone() };
    let first = graph.reduce_axes(DType::I32, shape, &[axis], Combine::Min, |at| {
        let (element, place) = (x.at(at), from_end(&at[axis]));
        element.is_nan().select(&place - length, element.equal(best.broadcast_at(at, shape)).select(&place, length - 1))
    })?;
    graph.map(&first, |first| from_end(&Index::from_expr(&first.less(0).select(&first + length, &first))).expr())
}

fn arg_extreme(node: &Node, graph: &mut Builder, extreme: Combine) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis_or(0, x.rank())?;
    graph.require(Dim::ZERO.less(&x.shape()[axis]), Code::WrongShape, "an empty axis has no extreme", &[])?;
    let position = position_of(x, axis, extreme, node.flag_or("select_last_index", false)?, graph)?;
    shaped_as_asked(node, &converted(&position, DType::I64, graph)?, &[axis], graph)
}

fn cumulate(node: &Node, graph: &mut Builder, combine: Combine) -> Result<Value> {
    let (x, is_exclusive) = (node.input(0)?, node.flag_or("exclusive", false)?);
    let axis = axis_in(node.constant(1, graph)?.as_i64(), x.rank())?;
    let is_reversed = node.flag_or("reverse", false)?;
    let turned =
        |at: &[Index]| if is_reversed { replaced(at, axis, &x.shape()[axis] - 1 - &at[axis]) } else { at.to_vec() };
    let running = graph.scan(x.dtype(), x.shape(), axis, combine, |at| {
        let place = &at[axis] - i64::from(is_exclusive);
        place.less(0).when(combine.identity(x.dtype().compute()), x.at(&turned(&replaced(at, axis, &place))))
    })?;
    graph.generate(x.dtype(), x.shape(), |at| running.at(&turned(at)))
}

/// Each round doubles the reach of every prefix.
fn log_cum_sum_exp(node: &Node, graph: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let (axis, wide) = (node.axis_or(0, x.rank())?, converted(x, x.dtype().widened(), graph)?);
    let rounds = (0..31).fold(Expr::from(0), |rounds, bit| rounds + Dim::from(1 << bit).less(&x.shape()[axis]));
    let sums = repeat(graph, &Index::from_expr(&rounds), &[wide], &mut |graph, round, sums| {
        let (sums, reach) = (&sums[0], Index::from_expr(&(Expr::from(1) << round)));
        let next = graph.generate(sums.dtype(), sums.shape(), |at| {
            let (own, place) = (sums.at(at), &at[axis] - &reach);
            let earlier = place.less(0).when(f64::NEG_INFINITY, sums.at(&replaced(at, axis, &place)));
            let peak = own.max(&earlier);
            let sum = is_infinity(&peak.abs(), f32::INFINITY)
                .select(&peak, log_1_plus(&(-(&own - &earlier).abs()).exp()) + &peak);
            earlier.is_nan().select(&earlier, sum)
        })?;
        Ok((vec![next], Dim::ONE))
    })?;
    converted(&sums[0], x.dtype(), graph)
}
