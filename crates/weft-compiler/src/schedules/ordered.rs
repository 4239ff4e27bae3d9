//! The primitives in which an element depends on those before it: Scan, Scatter and Suppress.

use super::positions::Positions;
use super::rows::Team;
use crate::{Dialect, Kernel};
use weft_ir::{Combine, Dim, Expr, Index, Scatter, Value, element_count};

/// Each lane of a team takes one stretch of the line, and starts from the totals of the stretches before it.
pub fn scan(dialect: Dialect, result: &Value, axis: usize, combine: Combine, term: &Expr, variant: u32) -> Kernel {
    let (team, op, identity) = (Team::new(variant, false), combine.binary(), combine.identity(term.ty()).into());
    let mut lines = result.shape().to_vec();
    let length = std::mem::replace(&mut lines[axis], Index::ONE);
    team.each_row(dialect, "scan", result, &lines, length.clone(), &mut |k, line| {
        let at = |position: Index| [&line[..axis], &[position], &line[axis + 1..]].concat();
        let (member, stretch) = (team.member(k), length.div_ceil(team.size));
        let (start, end) = (&member * &stretch, length.min((&member + 1) * &stretch));
        let running = k.variable(&identity, false);
        if team.size > 1 {
            let totals = k.array(term.ty(), &[team.size], true);
            k.stride(&start, &end, 1, |k, position| k.update(running, |held| held.binary(op, &term.at(&at(position)))));
            let own = k.get(running);
            k.store(&totals, std::slice::from_ref(&member), &own);
            k.barrier();
            k.set(running, &identity);
            k.repeat(&member, |k, earlier| k.update(running, |held| held.binary(op, &totals.at(&[earlier]))));
        }
        k.stride(&start, &end, 1, |k, position| {
            k.update(running, |held| held.binary(op, &term.at(&at(position.clone()))));
            let so_far = k.get(running);
            k.store(result, &at(position), &so_far);
        });
    })
}

/// The updates alone. Updates that may meet stay with one lane, in order, so no atomics are needed and the result is
/// the same on every run. A GPU lets plain writes race, as the primitive allows.
pub fn scatter(dialect: Dialect, result: &Value, op: &Scatter) -> Kernel {
    let rank = result.rank();
    let races = op.combine.is_none() && !dialect.is_serial();
    let is_apart = |axis: usize| races || op.target.iter().any(|index| index.as_axis() == Some(rank + axis));
    let extents = |apart: bool| -> Vec<Dim> {
        let extent = |(axis, extent): (usize, &Dim)| if is_apart(axis) == apart { extent.clone() } else { Index::ONE };
        op.domain.iter().enumerate().map(extent).collect()
    };
    let (parallel, serial) = (extents(true), extents(false));
    let cost = element_count(&serial);
    Positions { dialect, name: "scatter", result, shape: &parallel, vectors: false, cost }.each(&mut |k, own| {
        k.nest(&serial, &mut |k, step| {
            let inner = own.iter().zip(step).map(|(own, step)| own + step);
            let at: Vec<Index> = std::iter::repeat_n(Index::ZERO, rank).chain(inner).collect();
            k.when(&op.active.at(&at), |k| {
                let (target, update): (Vec<Index>, _) =
                    (op.target.iter().map(|index| index.at(&at)).collect(), op.update.at(&at));
                let value =
                    op.combine.map_or(update.clone(), |combine| result.at(&target).binary(combine.binary(), &update));
                k.store(result, &target, &value);
            });
        });
    })
}

pub fn suppress(dialect: Dialect, result: &Value, length: &Dim, eligible: &Expr, conflicts: &Expr) -> Kernel {
    let rows = &result.shape()[..result.rank() - 1];
    Positions { dialect, name: "suppress", result, shape: rows, vectors: false, cost: length * 64 }.each(
        &mut |k, row| {
            let at = |places: &[&Index]| row.iter().chain(places.iter().copied()).cloned().collect::<Vec<_>>();
            k.repeat(length, |k, place| k.store(result, &at(&[&place]), &eligible.at(&at(&[&place]))));
            k.repeat(length, |k, winner| {
                k.when(&result.at(&at(&[&winner])), |k| {
                    k.stride(&(&winner + 1), length, 1, |k, later| {
                        let is_struck = result.at(&at(&[&later])).when(conflicts.at(&at(&[&later, &winner])), false);
                        k.when(&is_struck, |k| k.store(result, &at(&[&later]), &0.into()));
                    });
                });
            });
        },
    )
}
