//! Work on rows, each of which belongs to one lane or is shared by a whole group.

use super::positions::{Body, Positions};
use crate::kernel::{VECTOR_WIDTH, Variable, component};
use crate::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Combine, Dim, Expr, Index, Value, element_count, unflatten};

/// Lanes to a row, for each variant. 256 is the most that WebGPU's default limits allow.
const TEAM_SIZES: [u32; 3] = [1, 64, 256];

/// A serial sum restarts after this many vectors, which keeps its rounding error from growing with the row.
const SUM_BLOCK: i64 = 512;

pub(super) fn variant(row_length: i64) -> u32 {
    match row_length {
        ..16 => 0,
        16..=2048 => 1,
        _ => 2,
    }
}

/// The lanes that share a row.
#[derive(Clone, Copy)]
pub struct Team {
    pub size: u32,
    pub vectors: bool,
}

impl Team {
    pub fn new(variant: u32, vectors: bool) -> Team {
        Team { size: TEAM_SIZES.get(variant as usize).copied().unwrap_or(1), vectors }
    }

    /// A kernel that runs `body` for each of `rows`, on all the lanes of its team.
    pub fn each_row(
        self,
        dialect: Dialect,
        name: &'static str,
        result: &Value,
        rows: &[Dim],
        cost: Dim,
        body: Body,
    ) -> Kernel {
        if self.size == 1 {
            return Positions { dialect, name, result, shape: rows, vectors: false, cost }.each(body);
        }
        let mut k = KernelBuilder::new(dialect, name, &element_count(rows), self.size, &[result]);
        let row = unflatten(&k.group(), rows);
        body(&mut k, &row);
        k.finish()
    }

    pub fn member(self, k: &mut KernelBuilder) -> Index {
        if self.size == 1 { Index::ZERO } else { k.lane() }
    }

    /// Visits each position of a row once.
    pub fn sweep(self, k: &mut KernelBuilder, row: &[Dim], body: Body) {
        self.sweep_in_blocks(k, row, body, None);
    }

    fn sweep_in_blocks(
        self,
        k: &mut KernelBuilder,
        row: &[Dim],
        body: Body,
        after_block: Option<&dyn Fn(&mut KernelBuilder)>,
    ) {
        if self.size > 1 {
            let count = element_count(row);
            let quads = count.exact_quotient(&VECTOR_WIDTH.into()).filter(|_| self.vectors);
            let member = k.lane();
            return k.stride(&member, quads.as_ref().unwrap_or(&count), self.size as i32, |k, item| {
                body(k, &unflatten(&if quads.is_some() { item * VECTOR_WIDTH + component() } else { item }, row));
            });
        }
        let Some((length, outer)) = row.split_last() else { return body(k, &[]) };
        let vectors = self.vectors && k.dialect.is_serial();
        let (unit, within) = if vectors { (VECTOR_WIDTH, component()) } else { (1, Index::ZERO) };
        let units = length / unit;
        let after_block = after_block.filter(|_| element_count(row).range().1 > SUM_BLOCK * unit as i64);
        k.nest(outer, &mut |k, place| {
            let mut visit = |k: &mut KernelBuilder, column| body(k, &[place, &[column]].concat());
            match after_block {
                None => k.repeat(&units, |k, column| visit(k, column * unit + &within)),
                Some(after_block) => k.stride(&Index::ZERO, &units, SUM_BLOCK as i32, |k, start| {
                    k.stride(&start, &units.min(&start + SUM_BLOCK), 1, |k, column| visit(k, column * unit + &within));
                    after_block(k);
                }),
            }
            k.stride(&(&units * unit), length, 1, visit);
        });
    }

    /// Combines a term over a row. Every lane of the team gets the result.
    pub fn fold(
        self,
        k: &mut KernelBuilder,
        combine: Combine,
        like: &Expr,
        row: &[Dim],
        term: &mut dyn FnMut(&mut KernelBuilder, &[Index]) -> Expr,
    ) -> Expr {
        let (identity, op) = (Expr::constant(combine.identity(like.ty())), combine.binary());
        let (total, running) = (k.variable(&identity, false), k.variable(&identity, self.vectors));
        let add =
            |k: &mut KernelBuilder, variable: Variable, value: &Expr| k.update(variable, |held| held.binary(op, value));
        let drain = |k: &mut KernelBuilder| {
            let held = k.get(running);
            let [a, b, c, d] = k.components(&held);
            add(k, total, &if self.vectors { a.binary(op, &b).binary(op, &c.binary(op, &d)) } else { a });
            k.set(running, &identity);
        };
        let step = &mut |k: &mut KernelBuilder, at: &[Index]| {
            let value = term(k, at);
            let is_vector = at.iter().any(|index| index.uses().has_axis(0));
            add(k, if is_vector == self.vectors { running } else { total }, &value);
        };
        let drifts = combine == Combine::Sum && like.ty().is_float();
        self.sweep_in_blocks(k, row, step, if drifts { Some(&drain) } else { None });
        drain(k);
        let own = k.get(total);
        self.share(k, combine, &own)
    }

    /// Combines one value from each lane, in two rounds through shared memory. In a loop, a barrier must follow.
    pub fn share(self, k: &mut KernelBuilder, combine: Combine, own: &Expr) -> Expr {
        if self.size == 1 {
            return own.clone();
        }
        if let Some(shared) = (k.dialect.share)(k, self.size, combine, own) {
            return shared;
        }
        let (side, lane) = (1 << (self.size.ilog2() / 2), k.lane());
        let (all, partial) = (k.array(own.ty(), &[self.size], true), k.array(own.ty(), &[side], true));
        let combined = |count: u32, element: &dyn Fn(u32) -> Expr| {
            (1..count).fold(element(0), |sum, position| sum.binary(combine.binary(), &element(position)))
        };
        k.store(&all, std::slice::from_ref(&lane), own);
        k.barrier();
        k.when(&lane.less(side), |k| {
            let sum = combined(self.size / side, &|position| all.at(&[&lane + position * side]));
            k.store(&partial, std::slice::from_ref(&lane), &sum);
        });
        k.barrier();
        k.bind(&combined(side, &|position| partial.at(&[position.into()])))
    }
}
