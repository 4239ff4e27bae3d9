//! Sort: a heap to a row, or on a GPU a lane to a key, which counts the keys before its own.

use super::positions::Positions;
use crate::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Dim, Expr, Index, Value};

const BY_COUNTING: u32 = 1;

/// Counting takes up to `length²` steps, but a lane stops once its key is out of the running.
pub(super) fn variant(length: i64, wanted: i64) -> u32 {
    if length <= 1 << 16 || wanted <= 1024 { BY_COUNTING } else { 0 }
}

struct Row<'a> {
    result: &'a Value,
    place: &'a [Index],
    key: &'a Expr,
    descending: bool,
}

pub fn sort(dialect: Dialect, result: &Value, length: &Dim, key: &Expr, descending: bool, variant: u32) -> Kernel {
    let (rows, wanted) = result.shape().split_at(result.rank() - 1);
    let positions = |shape| Positions { dialect, name: "sort", result, shape, vectors: false, cost: length * 16 };
    if variant == BY_COUNTING {
        return positions(&[rows, std::slice::from_ref(length)].concat()).each(&mut |k, at| {
            let row = Row { result, place: &at[..rows.len()], key, descending };
            row.place_by_counting(k, &at[rows.len()].expr(), length, &wanted[0]);
        });
    }
    positions(rows).each(&mut |k, place| Row { result, place, key, descending }.select_by_heap(k, length, &wanted[0]))
}

impl Row<'_> {
    fn slot(&self, slot: &Expr) -> Vec<Index> {
        [self.place, &[Index::from_expr(slot)]].concat()
    }

    fn held(&self, k: &mut KernelBuilder, slot: &Expr) -> Expr {
        k.bind(&self.result.at(&self.slot(slot)))
    }

    /// Whether the key at position `a` sorts before the one at `b`.
    fn precedes(&self, a: &Expr, b: &Expr) -> Expr {
        let key = |position: &Expr| self.key.at(&[self.place, &[Index::ZERO, Index::from_expr(position)]].concat());
        let is_below = |x: &Expr, y: &Expr| x.less(y) | (y.is_nan() & !x.is_nan());
        let (first, second) = if self.descending { (key(b), key(a)) } else { (key(a), key(b)) };
        is_below(&first, &second) | (!is_below(&second, &first) & a.less(b))
    }

    fn place_by_counting(&self, k: &mut KernelBuilder, own: &Expr, length: &Dim, wanted: &Dim) {
        let (rank, other) = (k.variable(&0.into(), false), k.variable(&0.into(), false));
        k.forever(|k| {
            let (so_far, next) = (k.get(rank), k.get(other));
            k.leave_if(&(so_far.greater_equal(wanted) | next.greater_equal(length)));
            k.set(rank, &(so_far + self.precedes(&next, own)));
            k.set(other, &(next + 1));
        });
        let rank = k.get(rank);
        k.when(&rank.less(wanted), |k| k.store(self.result, &self.slot(&rank), own));
    }

    /// The result's row is the heap, with the last of the wanted keys on top.
    fn select_by_heap(&self, k: &mut KernelBuilder, length: &Dim, wanted: &Dim) {
        let top = Expr::from(0);
        k.repeat(wanted, |k, done| {
            let slot = (wanted - 1 - done).expr();
            self.sink(k, &slot, &slot, wanted);
        });
        k.when(&Index::ZERO.less(wanted), |k| {
            k.stride(wanted, length, 1, |k, candidate| {
                let last = self.held(k, &top);
                k.when(&self.precedes(&candidate.expr(), &last), |k| self.sink(k, &candidate.expr(), &top, wanted));
            });
        });
        k.repeat(&(wanted - 1), |k, done| {
            let end = wanted - 1 - done;
            let (last, displaced) = (self.held(k, &top), self.held(k, &end.expr()));
            k.store(self.result, &self.slot(&end.expr()), &last);
            self.sink(k, &displaced, &top, &end);
        });
    }

    /// Puts `position` into the hole at slot `start`, or as far below it as it belongs.
    fn sink(&self, k: &mut KernelBuilder, position: &Expr, start: &Expr, size: &Index) {
        let hole = k.variable(start, false);
        k.forever(|k| {
            let slot = k.get(hole);
            let left = &slot * 2 + 1;
            k.leave_if(&left.greater_equal(size));
            let right = (&left + 1).min(size - 1);
            let (left_held, right_held) = (self.held(k, &left), self.held(k, &right));
            let goes_right = k.bind(&self.precedes(&left_held, &right_held));
            let later = goes_right.select(right_held, left_held);
            k.leave_if(&self.precedes(&later, position));
            k.store(self.result, &self.slot(&slot), &later);
            k.set(hole, &goes_right.select(right, left));
        });
        let slot = k.get(hole);
        k.store(self.result, &self.slot(&slot), position);
    }
}
