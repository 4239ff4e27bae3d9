//! Matrix products and convolutions, in tiles that pass through the group's memory.
//!
//! A convolution differs only in its left factor's expression. A product with few tiles is split along its depth, and
//! a second kernel adds the parts.

use super::bytes::{self, Bytes};
use super::{FEW_ROWS, begin, quad, seat};
use crate::Gpu;
use weft_compiler::kernel::{VECTOR_WIDTH, Variable, component};
use weft_compiler::packing::pack_weights;
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, IsConstant, Kernel, KernelBuilder, Target, Tuning, schedules};
use weft_ir::{Combine, Dim, Expr, Index, MatMul, Node, Op, Reduce, Result, Symbols, Value};
use weft_ir::{axes, element_count, flatten, unflatten};

/// The lanes of a group stand in a square of this side.
const SIDE: usize = 16;
const LANES: usize = SIDE * SIDE;

/// The steps that are loaded at once. With the large tile, they fill the default 16 KiB of a group's memory.
const DEPTH: usize = 16;

/// Groups that keep a large GPU busy. A small one loses little by having so many.
const BUSY_GROUPS: i64 = 256;

/// A part of a split product runs through at least this many steps.
const SHORTEST_PART: usize = 4 * DEPTH;

/// A longer epilogue runs in a loop, which keeps the shader quick to compile.
const UNROLLED_EPILOGUE: usize = 10;

/// What one lane computes.
#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    quads: usize,
}

const LARGE: Tile = Tile { rows: 8, quads: 2 };
const SMALL: Tile = Tile { rows: 4, quads: 1 };

/// After the one-row schedule: a tile, and whether the depth is split.
const VARIANTS: [(Tile, bool); 3] = [(SMALL, true), (SMALL, false), (LARGE, false)];

impl Tile {
    fn counts(self, matrices: &Matrices) -> [Dim; 3] {
        let columns = matrices.columns().div_ceil(self.quads * SIDE * VECTOR_WIDTH);
        [matrices.batches(), matrices.rows().div_ceil(self.rows * SIDE), columns]
    }
}

/// Constant weights are packed unless they already are aligned rows of columns.
pub fn prepare(node: Node, is_constant: IsConstant) -> Vec<Node> {
    let Op::MatMul(op) = &node.op else { return vec![node] };
    let (last, columns) = (node.value.rank() - 1, &node.value.shape()[node.value.rank() - 1]);
    let is_aligned = op.right.as_load().is_some_and(|(value, at)| {
        let start = flatten(at, value.shape()) - Index::axis(last, columns);
        !value.dtype().is_narrow() && !start.uses().has_axis(last) && start.is_multiple_of(VECTOR_WIDTH)
    });
    let width = columns.div_ceil(VECTOR_WIDTH) * VECTOR_WIDTH;
    let packed = (!is_aligned && columns.as_constant().is_some()).then(|| pack_weights(&node, op, width, is_constant));
    packed.flatten().unwrap_or_else(|| vec![node])
}

fn as_bytes(gpu: &Gpu, result: &Value, op: &MatMul) -> Option<[Bytes; 2]> {
    gpu.has_packed_dot.then(|| Bytes::of(result, op)).flatten()
}

pub fn variant(gpu: &Gpu, result: &Value, op: &MatMul, symbols: &Symbols, tuning: Tuning) -> u32 {
    let (matrices, size) =
        (Matrices::new(result, op.right.uses()), |size: &Dim| size.try_evaluate(symbols).unwrap_or(1));
    let groups =
        |tile: Tile| tile.counts(&matrices).iter().fold(1, |count: i64, extent| count.saturating_mul(size(extent)));
    let depth = size(&element_count(&op.depth));
    let steps = depth / as_bytes(gpu, result, op).map_or(1, |_| bytes::PER_WORD as i64);
    // A large tile does the work of four small ones in the time of three.
    let is_busy = tuning == Tuning::LargeTiles || groups(LARGE) >= BUSY_GROUPS * 3 / 8;
    let is_large = is_busy && tuning != Tuning::SmallTiles && groups(LARGE).saturating_mul(3) <= groups(SMALL);
    match () {
        _ if size(&matrices.rows()) <= FEW_ROWS && depth >= DEPTH as i64 => 0,
        _ if is_large => 3,
        _ if tuning == Tuning::Balanced && groups(SMALL) < BUSY_GROUPS / 2 && steps >= 4 * SHORTEST_PART as i64 => 1,
        _ => 2,
    }
}

pub fn kernels(gpu: &Gpu, result: &Value, op: &MatMul, variant: u32) -> Result<Vec<Kernel>> {
    let (tile, is_split) = VARIANTS[variant as usize - 1];
    let (dialect, ty) = (gpu.dialect(), op.left.ty());
    let product = Product::new(result, op, tile, as_bytes(gpu, result, op));
    let wanted = Dim::from(BUSY_GROUPS).div_ceil(element_count(&tile.counts(&product.matrices)).max(1));
    let parts = wanted.min(element_count(&product.depth) / SHORTEST_PART).max(1);
    if !is_split {
        return Ok(vec![product.kernel(dialect, result, None, &op.epilogue.with_flat_loads())]);
    }
    let partial = Value::new(ty.dtype(), &[std::slice::from_ref(&parts), result.shape()].concat());
    let term = partial.at(&[vec![Index::axis(result.rank(), &parts)], axes(0, result.shape())].concat());
    let sum = Reduce { combine: Combine::Sum, window: vec![parts.clone()], term, epilogue: op.epilogue.clone() };
    let mut kernels = vec![product.kernel(dialect, &partial, Some(&parts), &Expr::variable(0, ty))];
    kernels.extend(schedules::kernels(dialect, &Node::new(result.clone(), Op::Reduce(sum), &[]), 0)?);
    Ok(kernels)
}

struct Product<'a> {
    matrices: Matrices<'a>,
    tile: Tile,
    depth: Vec<Dim>,
    left: Expr,
    right: Expr,
    /// Set where the factors are words of bytes.
    zero_points: Option<ZeroPoints>,
}

struct ZeroPoints {
    left: Expr,
    right: Expr,
    /// The depth in bytes.
    steps: Dim,
}

/// Where a group's tile lies, and the two arrays that hold a stretch of its factors.
struct Stage {
    batch: Index,
    first_row: Index,
    first_quad: Index,
    /// This lane's first row and quad within the tile.
    seat: [Index; 2],
    lefts: Value,
    rights: Value,
}

/// A vector that a lane brings from a factor to its place in the group's memory.
struct Delivery {
    array: Value,
    place: [Index; 2],
    held: Variable,
    /// Of words, the sums of all the bytes that have been at that place.
    tally: Option<Variable>,
}

impl Delivery {
    fn store(&self, k: &mut KernelBuilder, variable: Variable) {
        let vector = k.get(variable);
        k.store(&self.array, &self.place, &vector);
    }

    fn tally_bytes(&self, k: &mut KernelBuilder) {
        if let Some(tally) = self.tally {
            let sums = bytes::dot(k, &self.array.at(&self.place), &bytes::ONES.into());
            k.update(tally, |held| held + sums);
        }
    }
}

impl<'a> Product<'a> {
    fn new(result: &'a Value, op: &MatMul, tile: Tile, bytes: Option<[Bytes; 2]>) -> Product<'a> {
        let (matrices, steps) = (Matrices::new(result, op.right.uses()), element_count(&op.depth));
        let placed = |[left, right]: [Expr; 2]| (left.with_flat_loads(), matrices.overshooting(&right, VECTOR_WIDTH));
        let Some(bytes) = bytes else {
            let (left, right) = placed([op.left.clone(), op.right.clone()]);
            return Product { matrices, tile, depth: op.depth.clone(), left, right, zero_points: None };
        };
        let (depth, (left, right)) = (vec![steps.div_ceil(bytes::PER_WORD)], placed(bytes.each_ref().map(Bytes::zero)));
        let zero_points = Some(ZeroPoints { left, right, steps });
        let (left, right) = placed(bytes.map(|factor| factor.words(result, &op.depth)));
        Product { matrices, tile, depth, left, right, zero_points }
    }

    fn kernel(&self, dialect: Dialect, target: &Value, parts: Option<&Dim>, epilogue: &Expr) -> Kernel {
        let (Tile { rows, quads }, ty) = (self.tile, self.left.ty());
        let groups = [&[parts.unwrap_or(&Dim::ONE).clone()], &self.tile.counts(&self.matrices)[..]].concat();
        let (mut k, group) = begin(dialect, "tiled_matmul", &groups, LANES as u32, target);
        let stage = Stage {
            batch: group[1].clone(),
            first_row: &group[2] * rows * SIDE,
            first_quad: &group[3] * quads * SIDE,
            seat: seat(&mut k, SIDE, SIDE),
            lefts: k.array(ty, &[(rows * SIDE) as u32, DEPTH as u32], true),
            rights: k.array(ty, &[DEPTH as u32, (quads * SIDE * VECTOR_WIDTH) as u32], true),
        };
        let sums: Vec<Variable> = (0..rows * quads).map(|_| k.variable(&Expr::zero(ty), true)).collect();
        let deliveries = self.deliveries(&mut k, &stage);

        // Each round fetches the next stretch before it multiplies the last, which hides the wait for memory.
        let stretches = element_count(&self.depth).div_ceil(DEPTH);
        let each = stretches.div_ceil(&groups[0]);
        let (first, count) = (&group[0] * &each, each.min(&stretches - &group[0] * &each));
        k.repeat(&(&count + 1), |k, round| {
            k.when(&round.less(&count), |k| {
                let stretch = k.named(&(&first + &round), &stretches);
                self.fetch(k, &stage, &deliveries, &stretch);
            });
            k.when(&Index::ZERO.less(&round), |k| {
                self.multiply(k, &stage, &sums);
                deliveries.iter().for_each(|delivery| delivery.tally_bytes(k));
            });
            k.barrier();
            deliveries.iter().for_each(|delivery| delivery.store(k, delivery.held));
            k.barrier();
        });
        if let Some(zero_points) = &self.zero_points {
            for delivery in &deliveries {
                delivery.tally.into_iter().for_each(|tally| delivery.store(&mut k, tally));
            }
            k.barrier();
            self.centre(&mut k, &stage, &sums, zero_points, &group[0]);
        }

        self.each_sum(&mut k, &stage, &sums, epilogue, &|k, row, column, sum| {
            let at = self.matrices.at(&stage.batch, row, column, &[]);
            k.store(target, &[&group[..usize::from(parts.is_some())], &at[..]].concat(), &epilogue.with(&at, &[sum]));
        });
        k.finish()
    }

    fn deliveries(&self, k: &mut KernelBuilder, stage: &Stage) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for (array, count) in [(&stage.lefts, self.tile.rows / VECTOR_WIDTH), (&stage.rights, self.tile.quads)] {
            for number in 0..count {
                let (item, across) = (k.lane() + number * LANES, &array.shape()[1] / VECTOR_WIDTH);
                let mut zeros = || k.variable(&Expr::zero(self.left.ty()), true);
                let (held, tally) = (zeros(), self.zero_points.is_some().then(zeros));
                let place = [&item / &across, quad(item % across)];
                deliveries.push(Delivery { array: array.clone(), place, held, tally });
            }
        }
        deliveries
    }

    /// Rows and columns past the end repeat the last, and steps past the end are zeros.
    fn fetch(&self, k: &mut KernelBuilder, stage: &Stage, deliveries: &[Delivery], stretch: &Index) {
        let (matrices, depth) = (&self.matrices, element_count(&self.depth));
        for Delivery { array, place: [down, across], held, .. } in deliveries {
            let (factor, row, column, step) = if *array == stage.lefts {
                let steps = k.named(
                    &(stretch * (DEPTH / VECTOR_WIDTH) + across / VECTOR_WIDTH),
                    &(depth.div_ceil(DEPTH) * (DEPTH / VECTOR_WIDTH)),
                );
                (&self.left, k.clamped(&(&stage.first_row + down), &matrices.rows()), Index::ZERO, quad(steps))
            } else {
                let quads =
                    k.clamped(&(&stage.first_quad + across / VECTOR_WIDTH), &matrices.columns().div_ceil(VECTOR_WIDTH));
                (
                    &self.right,
                    Index::ZERO,
                    quad(quads),
                    k.named(&(stretch * DEPTH + down), &(depth.div_ceil(DEPTH) * DEPTH)),
                )
            };
            let element = factor.at(&matrices.at(&stage.batch, &row, &column, &unflatten(&step, &self.depth)));
            k.set(*held, &step.less(&depth).when(element, 0));
        }
    }

    /// A lane's rows and quads are `SIDE` apart, so that neighbours read neighbouring words.
    fn multiply(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Variable]) {
        let baked = std::mem::replace(&mut k.largest_baked, i64::MAX);
        k.repeat(&(DEPTH / VECTOR_WIDTH).into(), |k, steps| {
            let left = |row: usize| k.components(&stage.lefts.at(&[&stage.seat[0] + row * SIDE, quad(&steps)]));
            let lefts: Vec<[Expr; VECTOR_WIDTH]> = (0..self.tile.rows).map(left).collect();
            for step in 0..VECTOR_WIDTH {
                for (sums, left) in sums.chunks(self.tile.quads).zip(&lefts) {
                    for (number, &sum) in sums.iter().enumerate() {
                        let column = quad(&stage.seat[1] + number * SIDE);
                        let right = stage.rights.at(&[&steps * VECTOR_WIDTH + step, column]);
                        let term = match self.zero_points {
                            Some(_) => bytes::dot(k, &right, &left[step]),
                            None => right * &left[step],
                        };
                        k.update(sum, |held| held + term);
                    }
                }
            }
        });
        k.largest_baked = baked;
    }

    /// Takes the zero points out of the sums, once the two arrays hold the lanes' tallies.
    fn centre(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Variable], zero_points: &ZeroPoints, part: &Index) {
        let (matrices, steps) = (&self.matrices, part.equal(0).select(&zero_points.steps, 0));
        let total = |k: &mut KernelBuilder, count: usize, tally: &dyn Fn(Index) -> Expr| {
            let total = k.variable(&0.into(), true);
            k.repeat(&count.into(), |k, step| k.update(total, |held| held + tally(step)));
            k.get(total)
        };
        let columns = |number: usize| {
            let own = &stage.seat[1] + number * SIDE;
            let column = quad(k.clamped(&(&stage.first_quad + &own), &matrices.columns().div_ceil(VECTOR_WIDTH)));
            let zero = k.bind(&zero_points.right.at(&matrices.at(&stage.batch, &Index::ZERO, &column, &[])));
            (total(k, DEPTH, &|step| stage.rights.at(&[step, quad(&own)])), zero)
        };
        let columns: Vec<(Expr, Expr)> = (0..self.tile.quads).map(columns).collect();
        for (number, sums) in sums.chunks(self.tile.quads).enumerate() {
            let own = &stage.seat[0] + number * SIDE;
            let row = k.clamped(&(&stage.first_row + &own), &matrices.rows());
            let zero = zero_points.left.at(&matrices.at(&stage.batch, &row, &Index::ZERO, &[]));
            let tallies = total(k, DEPTH / VECTOR_WIDTH, &|steps| stage.lefts.at(&[own.clone(), quad(steps)]));
            let [a, b, c, d] = k.components(&tallies);
            let codes = a + b + c + d;
            for (&sum, (column_codes, column_zero)) in sums.iter().zip(&columns) {
                k.update(sum, |held| bytes::centred_sum(held, [&codes, column_codes], [&zero, column_zero], &steps));
            }
        }
    }

    /// Visits the sums that lie within the result, with their rows and columns.
    fn each_sum(
        &self,
        k: &mut KernelBuilder,
        stage: &Stage,
        sums: &[Variable],
        epilogue: &Expr,
        visit: &dyn Fn(&mut KernelBuilder, &Index, &Index, Expr),
    ) {
        let (rows, columns) = (self.matrices.rows(), self.matrices.columns());
        let unit = if columns.is_multiple_of(VECTOR_WIDTH) { VECTOR_WIDTH } else { 1 };
        let finish = |k: &mut KernelBuilder, number: &Index, part: Index, sum: Expr| {
            let row = &stage.first_row + &stage.seat[0] + number / self.tile.quads * SIDE;
            let quads = &stage.first_quad + &stage.seat[1] + number % self.tile.quads * SIDE;
            let (item, items) = (quads * (VECTOR_WIDTH / unit) + part, columns / unit);
            // Tested as expressions, so that the text does not depend on whether the sizes divide.
            let (row_number, item_number) = (k.bind(&row.expr()), k.bind(&item.expr()));
            k.when(&(row_number.less(&rows) & item_number.less(&items)), |k| {
                let (row, item) = (k.named(&row, &rows), k.named(&item, &items));
                visit(k, &row, &if unit == 1 { item } else { quad(item) }, sum);
            });
        };
        let values: Vec<Expr> = sums.iter().map(|&sum| k.get(sum)).collect();
        if unit == VECTOR_WIDTH && epilogue.parts().len() <= UNROLLED_EPILOGUE {
            return values
                .into_iter()
                .enumerate()
                .for_each(|(number, sum)| finish(k, &number.into(), Index::ZERO, sum));
        }
        let held = k.array(self.left.ty(), &[sums.len() as u32, VECTOR_WIDTH as u32], false);
        values.iter().enumerate().for_each(|(number, sum)| k.store(&held, &[number.into(), component()], sum));
        k.nest(&[sums.len().into(), (VECTOR_WIDTH / unit).into()], &mut |k, at| {
            finish(
                k,
                &at[0],
                at[1].clone(),
                held.at(&[at[0].clone(), if unit == 1 { at[1].clone() } else { component() }]),
            );
        });
    }
}
