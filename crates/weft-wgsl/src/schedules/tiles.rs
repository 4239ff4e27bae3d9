//! A product's kernel. Each group takes a tile of the result, and its factors pass through the group's memory, a stretch
//! of the depth at a time.

use super::bytes::{self, Bytes};
use super::{begin, quad, seat, unrolled};
use weft_compiler::kernel::{VECTOR_WIDTH, Variable, component};
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Dim, Expr, Index, MatMul, Value, element_count, unflatten};

const LANES: usize = 256;

/// A longer epilogue runs in a loop, which keeps the shader quick to compile.
const UNROLLED_EPILOGUE: usize = 10;

#[derive(Clone, Copy)]
pub struct Tile {
    /// Lanes stand in squares of this side. Where a group has several, each takes a slice of every stretch.
    pub side: usize,
    /// What one lane computes.
    pub rows: usize,
    pub quads: usize,
    /// The steps of a stretch.
    pub depth: usize,
    /// Quads of steps in one trip of the inner loop.
    pub unroll: usize,
}

impl Tile {
    pub fn counts(self, matrices: &Matrices) -> [Dim; 3] {
        let columns = matrices.columns().div_ceil(self.quads * self.side * VECTOR_WIDTH);
        [matrices.batches(), matrices.rows().div_ceil(self.rows * self.side), columns]
    }

    fn slices(self) -> usize {
        LANES / self.side.pow(2)
    }
}

pub struct Product<'a> {
    pub matrices: Matrices<'a>,
    pub depth: Vec<Dim>,
    tile: Tile,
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
    /// This lane's first row and quad within the tile. Its others are a side apart, so that neighbours read neighbouring
    /// words.
    seat: [Index; 2],
    slice: Index,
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
    pub fn new(result: &'a Value, op: &MatMul, tile: Tile, bytes: Option<[Bytes; 2]>) -> Product<'a> {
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

    /// With `parts`, the depth is split, and the target has a first axis for the parts.
    pub fn kernel(&self, dialect: Dialect, target: &Value, parts: Option<&Dim>, epilogue: &Expr) -> Kernel {
        let (Tile { side, rows, quads, depth, .. }, ty) = (self.tile, self.left.ty());
        let groups = [&[parts.unwrap_or(&Dim::ONE).clone()], &self.tile.counts(&self.matrices)[..]].concat();
        let name = if self.tile.slices() > 1 { "sliced_matmul" } else { "tiled_matmul" };
        let (mut k, group) = begin(dialect, name, &groups, LANES as u32, target);
        let stage = Stage {
            batch: group[1].clone(),
            first_row: &group[2] * rows * side,
            first_quad: &group[3] * quads * side,
            seat: seat(&mut k, side, side),
            slice: k.lane() / side.pow(2),
            lefts: k.array(ty, &[(rows * side) as u32, depth as u32], true),
            rights: k.array(ty, &[depth as u32, (quads * side * VECTOR_WIDTH) as u32], true),
        };
        let sums: Vec<Variable> = (0..rows * quads).map(|_| k.variable(&Expr::zero(ty), true)).collect();
        let deliveries = self.deliveries(&mut k, &stage);

        // Each round fetches the next stretch before it multiplies the last, which hides the wait for memory.
        let stretches = element_count(&self.depth).div_ceil(depth);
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
            k.when(&stage.slice.equal(0), |k| self.centre(k, &stage, &sums, zero_points, &group[0]));
        }

        let mut sums: Vec<Expr> = sums.iter().map(|&sum| k.get(sum)).collect();
        if self.tile.slices() > 1 {
            sums = vec![self.add_slices(&mut k, &stage, &sums)];
        }
        self.each_sum(&mut k, &stage, &sums, epilogue, &|k, row, column, sum| {
            let at = self.matrices.at(&stage.batch, row, column, &[]);
            k.store(target, &[&group[..usize::from(parts.is_some())], &at[..]].concat(), &epilogue.with(&at, &[sum]));
        });
        k.finish()
    }

    fn deliveries(&self, k: &mut KernelBuilder, stage: &Stage) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for array in [&stage.lefts, &stage.rights] {
            let vectors = array.element_count().as_constant().unwrap_or(0) as usize / VECTOR_WIDTH;
            for first in (0..vectors).step_by(LANES) {
                let (item, across) = (k.lane() + first, &array.shape()[1] / VECTOR_WIDTH);
                let mut zeros = || k.variable(&Expr::zero(self.left.ty()), true);
                let (held, tally) = (zeros(), self.zero_points.is_some().then(zeros));
                let place = [&item / &across, quad(item % across)];
                deliveries.push(Delivery { array: array.clone(), place, held, tally });
            }
        }
        deliveries
    }

    /// A row of the tile. Those past the end of the result repeat the last.
    fn row(&self, k: &mut KernelBuilder, stage: &Stage, number: &Index) -> Index {
        k.clamped(&(&stage.first_row + number), &self.matrices.rows())
    }

    /// Likewise, a quad of its columns.
    fn columns(&self, k: &mut KernelBuilder, stage: &Stage, number: &Index) -> Index {
        quad(k.clamped(&(&stage.first_quad + number), &self.matrices.columns().div_ceil(VECTOR_WIDTH)))
    }

    /// Steps past the end are zeros.
    fn fetch(&self, k: &mut KernelBuilder, stage: &Stage, deliveries: &[Delivery], stretch: &Index) {
        let (depth, length) = (element_count(&self.depth), self.tile.depth);
        let (first, padded) = (stretch * length, depth.div_ceil(length) * length);
        for Delivery { array, place: [down, across], held, .. } in deliveries {
            let (factor, row, column, step) = if *array == stage.lefts {
                let steps = k.named(&((&first + across) / VECTOR_WIDTH), &(&padded / VECTOR_WIDTH));
                (&self.left, self.row(k, stage, down), Index::ZERO, quad(steps))
            } else {
                let columns = self.columns(k, stage, &(across / VECTOR_WIDTH));
                (&self.right, Index::ZERO, columns, k.named(&(&first + down), &padded))
            };
            let element = factor.at(&self.matrices.at(&stage.batch, &row, &column, &unflatten(&step, &self.depth)));
            k.set(*held, &step.less(&depth).when(element, 0));
        }
    }

    fn multiply(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Variable]) {
        let baked = std::mem::replace(&mut k.largest_baked, i64::MAX);
        let quads = self.tile.depth / VECTOR_WIDTH / self.tile.slices();
        unrolled(k, &quads.into(), self.tile.unroll, &mut |k, steps| {
            self.multiply_steps(k, stage, sums, &(&stage.slice * quads + steps));
        });
        k.largest_baked = baked;
    }

    /// Adds one quad of steps to each sum.
    fn multiply_steps(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Variable], steps: &Index) {
        let Tile { side, rows, quads, .. } = self.tile;
        let left = |row: usize| k.components(&stage.lefts.at(&[&stage.seat[0] + row * side, quad(steps)]));
        let lefts: Vec<[Expr; VECTOR_WIDTH]> = (0..rows).map(left).collect();
        for step in 0..VECTOR_WIDTH {
            for (sums, left) in sums.chunks(quads).zip(&lefts) {
                for (number, &sum) in sums.iter().enumerate() {
                    let right = stage.rights.at(&[steps * VECTOR_WIDTH + step, quad(&stage.seat[1] + number * side)]);
                    let term = match self.zero_points {
                        Some(_) => bytes::dot(k, &right, &left[step]),
                        None => right * &left[step],
                    };
                    k.update(sum, |held| held + term);
                }
            }
        }
    }

    /// Takes the zero points out of the sums, once the two arrays hold the lanes' tallies.
    fn centre(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Variable], zero_points: &ZeroPoints, part: &Index) {
        let (Tile { side, quads, depth, .. }, steps) = (self.tile, part.equal(0).select(&zero_points.steps, 0));
        let total = |k: &mut KernelBuilder, count: usize, tally: &dyn Fn(Index) -> Expr| {
            let total = k.variable(&0.into(), true);
            k.repeat(&count.into(), |k, step| k.update(total, |held| held + tally(step)));
            k.get(total)
        };
        let columns = |number: usize| {
            let own = &stage.seat[1] + number * side;
            let at = self.matrices.at(&stage.batch, &Index::ZERO, &self.columns(k, stage, &own), &[]);
            (total(k, depth, &|step| stage.rights.at(&[step, quad(&own)])), zero_points.right.at(&at))
        };
        let columns: Vec<(Expr, Expr)> = (0..quads).map(columns).collect();
        for (number, sums) in sums.chunks(quads).enumerate() {
            let own = &stage.seat[0] + number * side;
            let zero =
                zero_points.left.at(&self.matrices.at(&stage.batch, &self.row(k, stage, &own), &Index::ZERO, &[]));
            let tallies = total(k, depth / VECTOR_WIDTH, &|steps| stage.lefts.at(&[own.clone(), quad(steps)]));
            let [a, b, c, d] = k.components(&tallies);
            let codes = a + b + c + d;
            for (&sum, (column_codes, column_zero)) in sums.iter().zip(&columns) {
                k.update(sum, |held| bytes::centred_sum(held, [&codes, column_codes], [&zero, column_zero], &steps));
            }
        }
    }

    /// A lane has as many sums as there are slices, and gets the total of the one that has its slice's number. They
    /// pass through the two arrays, which just hold them all.
    fn add_slices(&self, k: &mut KernelBuilder, stage: &Stage, sums: &[Expr]) -> Expr {
        let (half, seats) = (sums.len() / 2, self.tile.side.pow(2));
        let shape = [half, sums.len(), seats, VECTOR_WIDTH].map(Dim::from);
        let (arrays, seat) =
            ([&stage.lefts, &stage.rights].map(|array| k.view(array, array.dtype(), &shape)), k.lane() % seats);
        let baked = std::mem::replace(&mut k.largest_baked, i64::MAX);
        k.barrier();
        for (sums, array) in sums.chunks(half).zip(&arrays) {
            for (number, sum) in sums.iter().enumerate() {
                k.store(array, &[number.into(), stage.slice.clone(), seat.clone(), component()], sum);
            }
        }
        k.barrier();
        let [low, high] = arrays.map(|array| {
            let part = |slice: usize| array.at(&[&stage.slice % half, slice.into(), seat.clone(), component()]);
            (1..sums.len()).fold(part(0), |total, slice| total + part(slice))
        });
        let total = k.bind(&stage.slice.less(half).when(low, high));
        k.largest_baked = baked;
        total
    }

    /// Visits the sums that lie within the result, with their rows and columns.
    fn each_sum(
        &self,
        k: &mut KernelBuilder,
        stage: &Stage,
        sums: &[Expr],
        epilogue: &Expr,
        visit: &dyn Fn(&mut KernelBuilder, &Index, &Index, Expr),
    ) {
        let (Tile { side, quads, .. }, rows, columns) = (self.tile, self.matrices.rows(), self.matrices.columns());
        let unit = if columns.is_multiple_of(VECTOR_WIDTH) { VECTOR_WIDTH } else { 1 };
        let finish = |k: &mut KernelBuilder, number: &Index, part: Index, sum: Expr| {
            let row = &stage.first_row + &stage.seat[0] + (number / quads + &stage.slice) * side;
            let own_quad = &stage.first_quad + &stage.seat[1] + number % quads * side;
            let (item, items) = (own_quad * (VECTOR_WIDTH / unit) + part, columns / unit);
            // Tested as expressions, so that the text does not depend on whether the sizes divide.
            let (row_number, item_number) = (k.bind(&row.expr()), k.bind(&item.expr()));
            k.when(&(row_number.less(&rows) & item_number.less(&items)), |k| {
                let (row, item) = (k.named(&row, &rows), k.named(&item, &items));
                visit(k, &row, &if unit == 1 { item } else { quad(item) }, sum);
            });
        };
        if unit == VECTOR_WIDTH && (sums.len() == 1 || epilogue.parts().len() <= UNROLLED_EPILOGUE) {
            return (0..)
                .zip(sums)
                .for_each(|(number, sum)| finish(k, &Index::constant(number), Index::ZERO, sum.clone()));
        }
        let held = k.array(self.left.ty(), &[sums.len() as u32, VECTOR_WIDTH as u32], false);
        sums.iter().enumerate().for_each(|(number, sum)| k.store(&held, &[number.into(), component()], sum));
        k.nest(&[sums.len().into(), (VECTOR_WIDTH / unit).into()], &mut |k, at| {
            let sum = held.at(&[at[0].clone(), if unit == 1 { at[1].clone() } else { component() }]);
            finish(k, &at[0], at[1].clone(), sum);
        });
    }
}
