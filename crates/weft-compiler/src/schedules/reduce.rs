//! Reduce and Normalise.

use super::positions::{Joined, Positions};
use super::rows::{self, Team};
use crate::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Dim, Expr, ExprKind, Index, Node, Reduce, Statistic, Substitution, Unary, Value};
use weft_ir::{element_count, flatten, unflatten};

/// A window up to this size, such as a 5×5 filter, is unrolled on a CPU. Shaders stay short, to compile fast.
const UNROLLED_ON_CPU: i64 = 25;
const UNROLLED_ON_GPU: i64 = 9;

/// Fewer results than this, at one a lane, leave a GPU mostly idle.
const BUSY_LANES: i64 = 8192;

/// Whether the term reads consecutive elements along the window's last axis.
fn runs_along_window(rank: usize, op: &Reduce) -> bool {
    let Some(last) = op.window.iter().rposition(|extent| *extent != 1) else { return false };
    let is_consecutive =
        |(value, at): &(&Value, &[Index])| flatten(at, value.shape()).stride(rank + last) == Some(Index::ONE);
    op.term.loads().first().is_some_and(is_consecutive)
}

pub(super) fn variant(node: &Node, op: &Reduce, results: i64, window: i64) -> u32 {
    let is_shared =
        if runs_along_window(node.value.rank(), op) { window >= 32 } else { results < BUSY_LANES && window >= 128 };
    if is_shared { rows::variant(window) } else { 0 }
}

pub fn reduce(dialect: Dialect, result: &Value, op: &Reduce, variant: u32) -> Kernel {
    let (rank, cost) = (result.rank(), element_count(&op.window));
    let outer = Joined::new(0, result.shape(), &[&op.term, &op.epilogue]);
    let window = Joined::new(rank, &op.window, &[&op.term]);
    let term = |at: &[Index], within: &[Index]| op.term.at(&[at, &window.spread(within)].concat());
    let vectors = !op.term.ty().is_64_bit();
    let is_long = window.shape.last().is_some_and(|length| length.range().1 >= 8);
    if variant > 0 || outer.shape.is_empty() || (dialect.is_serial() && is_long && runs_along_window(rank, op)) {
        let team = Team::new(variant, vectors);
        return team.each_row(dialect, "reduce_rows", result, &outer.shape, cost, &mut |k, at| {
            let at = outer.spread(at);
            let total = team.fold(k, op.combine, &op.term, &window.shape, &mut |_, within| term(&at, within));
            let member = team.member(k);
            k.when(&member.equal(0), |k| k.store(result, &at, &op.epilogue.with(&at, &[total])));
        });
    }
    let vectors = vectors && !op.epilogue.ty().is_64_bit();
    let most_unrolled = if dialect.is_serial() { UNROLLED_ON_CPU } else { UNROLLED_ON_GPU };
    let unrolled = cost.as_constant().filter(|count| *count <= most_unrolled);
    Positions { dialect, name: "reduce", result, shape: &outer.shape, vectors, cost }.each(&mut |k, at| {
        let (at, is_vector) = (outer.spread(at), at.iter().any(|index| index.uses().has_axis(0)));
        let total = k.variable(&op.combine.identity(op.term.ty()).into(), is_vector);
        let add = &mut |k: &mut KernelBuilder, within: &[Index]| {
            k.update(total, |held| held.binary(op.combine.binary(), &term(&at, within)));
        };
        match unrolled {
            Some(count) => (0..count).for_each(|flat| add(k, &unflatten(&flat.into(), &window.shape))),
            None => k.nest(&window.shape, add),
        }
        let total = k.get(total);
        k.store(result, &at, &op.epilogue.with(&at, &[total]));
    })
}

pub fn normalise(
    dialect: Dialect,
    result: &Value,
    row_axes: usize,
    statistics: &[Statistic],
    formula: &Expr,
    variant: u32,
) -> Kernel {
    let (rows, row) = result.shape().split_at(result.rank() - row_axes);
    let exprs: Vec<&Expr> = statistics.iter().map(|statistic| &statistic.term).chain([formula]).collect();
    let joined = Joined::new(rows.len(), row, &exprs);
    let team = Team::new(variant, exprs.iter().all(|expr| !expr.ty().is_64_bit()));
    // Softmax's exponentials wait in the result, so that a CPU computes them once.
    let is_exponential =
        |term: &&Expr| matches!(term.kind(), ExprKind::Unary(Unary::Exp, _)) && term.ty() == formula.ty();
    let saved = statistics.last().map(|last| &last.term).filter(is_exponential).filter(|_| dialect.is_serial());
    let reloaded = result.at(&weft_ir::axes(0, result.shape()));
    let formula = Substitution::new().parts(&mut |part| (Some(part) == saved).then(|| reloaded.clone())).expr(formula);
    let cost: Dim = element_count(row) * exprs.len();
    team.each_row(dialect, "normalise", result, rows, cost, &mut |k, place| {
        let position = |within: &[Index]| [place, &joined.spread(within)].concat();
        let mut known: Vec<Expr> = Vec::new();
        for Statistic { combine, term } in statistics {
            let total = team.fold(k, *combine, term, &joined.shape, &mut |k, within| {
                let value = term.with(&position(within), &known);
                if Some(term) != saved {
                    return value;
                }
                let value = k.bind(&value);
                k.store(result, &position(within), &value);
                value
            });
            known.push(total);
        }
        team.sweep(k, &joined.shape, &mut |k, within| {
            k.store(result, &position(within), &formula.with(&position(within), &known));
        });
    })
}
