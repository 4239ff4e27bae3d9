//! Spreads the positions of a shape over groups and lanes.

use crate::kernel::{VECTOR_WIDTH, component};
use crate::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Dim, Expr, ExprKind, Index, Value, element_count, flatten, unflatten};

/// Operations in one group on a CPU: enough to hide the call, and few enough to share out among threads.
const GROUP_WORK: i64 = 8192;

pub type Body<'a> = &'a mut dyn FnMut(&mut KernelBuilder, &[Index]);

/// Some consecutive axes of a primitive, with neighbours joined wherever its expressions cannot tell the difference.
pub struct Joined {
    pub shape: Vec<Dim>,
    /// For each joined axis, the last of the axes in it.
    carriers: Vec<usize>,
    rank: usize,
}

impl Joined {
    /// `extents` are those of the axes from `first` on.
    pub fn new(first: usize, extents: &[Dim], exprs: &[&Expr]) -> Joined {
        let parts = exprs.iter().flat_map(|expr| expr.parts());
        let uses: Vec<Index> = parts
            .filter_map(|part| match part.kind() {
                ExprKind::Index(index) => Some(index.clone()),
                ExprKind::Load(value, at) => Some(flatten(at, value.shape())),
                _ => None,
            })
            .collect();
        let mut joined = Joined { shape: Vec::new(), carriers: Vec::new(), rank: extents.len() };
        for (axis, extent) in extents.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            let continues = |outer: usize, index: &Index| {
                index.stride(first + axis).is_some_and(|step| index.stride(first + outer) == Some(step * extent))
            };
            match (joined.carriers.last_mut(), joined.shape.last_mut()) {
                (Some(outer), Some(whole)) if uses.iter().all(|index| continues(*outer, index)) => {
                    (*outer, *whole) = (axis, &*whole * extent);
                }
                _ => {
                    joined.carriers.push(axis);
                    joined.shape.push(extent.clone());
                }
            }
        }
        joined
    }

    /// A position for the original axes. One axis carries the whole of a joined one, and so may pass its own extent;
    /// the expressions are linear there, so the addresses come out right.
    pub fn spread(&self, at: &[Index]) -> Vec<Index> {
        let mut spread = vec![Index::ZERO; self.rank];
        for (&carrier, index) in self.carriers.iter().zip(at) {
            spread[carrier] = index.clone();
        }
        spread
    }
}

/// A kernel that does independent work at each position.
pub struct Positions<'a> {
    pub dialect: Dialect,
    pub name: &'static str,
    pub result: &'a Value,
    pub shape: &'a [Dim],
    /// Whether the body can take four positions at once, as [`component`]s.
    pub vectors: bool,
    /// Roughly how many operations one position takes.
    pub cost: Dim,
}

impl Positions<'_> {
    pub fn each(&self, body: Body) -> Kernel {
        if self.dialect.is_serial() { self.in_runs(body) } else { self.one_a_lane(body) }
    }

    fn one_a_lane(&self, body: Body) -> Kernel {
        let (lanes, count) = (self.dialect.lanes, element_count(self.shape));
        let quads = count.exact_quotient(&VECTOR_WIDTH.into()).filter(|_| self.vectors);
        let items = quads.as_ref().unwrap_or(&count);
        let mut k = KernelBuilder::new(self.dialect, self.name, &items.div_ceil(lanes), lanes, &[self.result]);
        let item = k.group() * lanes + k.lane();
        k.when(&item.less(items), |k| {
            let item = k.named(&item, items);
            body(k, &unflatten(&if quads.is_some() { item * VECTOR_WIDTH + component() } else { item }, self.shape));
        });
        k.finish()
    }

    /// A group takes a few whole rows, or a run of one long row, so that divisions stay out of the inner loop.
    fn in_runs(&self, body: Body) -> Kernel {
        let (length, outer) =
            self.shape.split_last().map_or((Index::ONE, self.shape), |(last, outer)| (last.clone(), outer));
        let (rows, unit) = (element_count(outer), if self.vectors { VECTOR_WIDTH } else { 1 });
        let run_units = (Index::constant(GROUP_WORK) / (self.cost.max(1) * unit)).max(1);
        let run = &run_units * unit;
        let (runs, rows_per_group) = (length.div_ceil(&run), (&run / length.max(1)).max(1));
        let groups = [rows.div_ceil(&rows_per_group), runs];
        let mut k = KernelBuilder::new(self.dialect, self.name, &element_count(&groups), 1, &[self.result]);
        let group = unflatten(&k.group(), &groups);
        let first_row = &group[0] * &rows_per_group;
        k.repeat(&rows_per_group.min(&rows - &first_row), |k, offset| {
            let row = k.named(&(first_row + offset), &rows);
            let place = unflatten(&row, outer);
            let mut visit =
                |k: &mut KernelBuilder, column| body(k, &[&place[..], &[column]].concat()[..self.shape.len()]);
            let (units, first_unit) = (&length / unit, &group[1] * &run_units);
            k.repeat(&run_units.min(&units - &first_unit), |k, offset| {
                let column = k.named(&(first_unit + offset), &units);
                visit(k, if self.vectors { column * unit + component() } else { column });
            });
            if !length.is_multiple_of(unit) {
                k.when(&group[1].equal(&groups[1] - 1), |k| k.stride(&(units * unit), &length, 1, visit));
            }
        });
        k.finish()
    }
}
