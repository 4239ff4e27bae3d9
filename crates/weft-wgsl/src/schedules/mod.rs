//! The schedules that are tuned for GPUs. Each has a form for the default limits and no optional feature.

pub mod attention;
mod bytes;
pub mod matmul;
pub mod one_row;
pub mod subgroups;
mod tiles;

use weft_compiler::kernel::{VECTOR_WIDTH, component};
use weft_compiler::{Dialect, KernelBuilder};
use weft_ir::{Dim, Index, Value, element_count, unflatten};

/// Up to this many rows, a tile would be mostly padding.
const FEW_ROWS: i64 = 4;

/// Tile and filter sizes are baked into a shader. Larger sizes are parameters, so that layers share pipelines.
const LARGEST_BAKED: i64 = 16;

/// A builder, and the group's position among `groups`.
fn begin(
    dialect: Dialect,
    name: &'static str,
    groups: &[Dim],
    lanes: u32,
    written: &Value,
) -> (KernelBuilder, Vec<Index>) {
    let mut k = KernelBuilder::new(dialect, name, &element_count(groups), lanes, &[written]);
    k.largest_baked = LARGEST_BAKED;
    let position = unflatten(&k.group(), groups);
    let named = position.iter().zip(groups).map(|(index, extent)| k.named(index, extent)).collect();
    (k, named)
}

/// The four positions of a vector.
fn quad(number: impl Into<Index>) -> Index {
    number.into() * VECTOR_WIDTH + component()
}

/// This lane's row and column, among lanes that stand `down` by `across`. Every four lanes form a square, so that
/// neighbours share their reads of both factors.
fn seat(k: &mut KernelBuilder, down: usize, across: usize) -> [Index; 2] {
    let (square, corner) = (k.lane() % (down * across) / 4, k.lane() % 4);
    let (row, column) = (&square / (across / 2) * 2 + &corner / 2, square % (across / 2) * 2 + corner % 2);
    [k.named(&row, &down.into()), k.named(&column, &across.into())]
}

/// A loop that does so many of its steps in each trip, where that divides their count.
fn unrolled(k: &mut KernelBuilder, count: &Dim, each: usize, body: &mut dyn FnMut(&mut KernelBuilder, Index)) {
    let each = if count.is_multiple_of(each) { each } else { 1 };
    k.repeat(&(count / each), |k, trip| (0..each).for_each(|number| body(k, &trip * each + number)));
}
