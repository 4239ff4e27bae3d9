//! The tiled matmul. Each workgroup computes one tile of the result, and each of its invocations keeps a few rows by a
//! few vectors of that tile in registers.
//!
//! The depth goes by in blocks. For each, the invocations copy both operands' blocks to workgroup memory together, and
//! then multiply from there. The next block is prefetched into registers meanwhile, which hides the wait for memory.

use super::bytes::{self, Bytes};
use super::prefetch::Prefetch;
use super::{begin, grid_position, halves, unrolled, vector_at};
use weft_compiler::kernel::{VECTOR_WIDTH, Variable, component};
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Hardware, Kernel, KernelBuilder};
use weft_ir::{Dim, Expr, Index, MatMul, Value, element_count, unflatten};

const WORKGROUP_SIZE: usize = 256;

/// Along one side of a result, whose positions fit 31 bits.
const MOST_TILES: i64 = 1 << 26;

/// Arrays of float16 cannot hold the partial sums of split-K, which then need 16 KiB of their own.
const SLICED_HALF_BYTES: u32 = 24 << 10;

/// A longer epilogue runs in a loop, which keeps the shader quick to compile.
const UNROLLED_EPILOGUE: usize = 10;

#[derive(Clone, Copy)]
pub struct Tile {
    /// Invocations stand in squares of this side. Where a workgroup has several, each takes a slice of every block.
    pub side: usize,
    /// What one invocation computes.
    pub rows: usize,
    pub column_vectors: usize,
    /// The steps of a block.
    pub depth: usize,
    /// Vectors of steps in one trip of the inner loop.
    pub unroll: usize,
}

impl Tile {
    pub fn counts(self, matrices: &Matrices) -> [Dim; 3] {
        let columns = matrices.columns().div_ceil(self.column_vectors * self.side * VECTOR_WIDTH);
        [matrices.batches(), matrices.rows().div_ceil(self.rows * self.side), columns]
    }

    /// The vectors that an invocation holds at once: its sums, what it multiplies them by, and what it has prefetched.
    pub fn registers(self) -> usize {
        (self.rows + 2) * self.column_vectors + (self.rows + self.column_vectors) * self.unroll
    }

    /// Longer blocks take no more memory in float16, and are widened less often.
    fn for_halves(self) -> Tile {
        Tile { depth: self.depth.max(32), unroll: self.unroll.max(2), ..self }
    }

    /// The parts of split-K within a workgroup.
    fn slices(self) -> usize {
        WORKGROUP_SIZE / self.side.pow(2)
    }
}

pub struct TiledMatMul<'a> {
    pub matrices: Matrices<'a>,
    pub depth: Vec<Dim>,
    tile: Tile,
    left: Expr,
    right: Expr,
    /// Whether the operands are staged as float16, and each block is summed in that type.
    in_halves: bool,
    /// Set where the operands are words of bytes.
    zero_points: Option<ZeroPoints>,
}

struct ZeroPoints {
    left: Expr,
    right: Expr,
    /// The depth in bytes.
    steps: Dim,
}

/// Where a workgroup's tile lies, and the two arrays that hold a block of its operands.
struct Stage {
    batch: Index,
    first_row: Index,
    first_vector: Index,
    /// This invocation's first row and vector within the tile. Its others are a side apart, so that neighbours read
    /// neighbouring words.
    position: [Index; 2],
    slice: Index,
    lefts: Value,
    rights: Value,
}

/// Where in the workgroup's memory an invocation puts one vector of each block.
struct Slot {
    array: Value,
    place: [Index; 2],
    /// Of words, the sums of all the bytes that have been at that place.
    byte_sum: Option<Variable>,
}

impl Slot {
    fn add_up_bytes(&self, kernel: &mut KernelBuilder) {
        if let Some(byte_sum) = self.byte_sum {
            let sums = bytes::dot(kernel, &self.array.at(&self.place), &bytes::ONES.into());
            kernel.update(byte_sum, |held| held + sums);
        }
    }
}

/// A tile's row and column. They are given a wide range, so that the text does not depend on whether the sizes divide.
fn tile_position(kernel: &mut KernelBuilder, tile: &Index, across: &Dim) -> [Index; 2] {
    let across = kernel.unknown(across);
    [tile / &across, tile % &across].map(|index| kernel.named(&index, &MOST_TILES.into()))
}

impl<'a> TiledMatMul<'a> {
    pub fn new(hardware: &Hardware, result: &'a Value, op: &MatMul, tile: Tile) -> TiledMatMul<'a> {
        let matrices = Matrices::new(result, op.right.uses());
        let steps = element_count(&op.depth);
        let placed = |[left, right]: [Expr; 2]| (left.with_flat_loads(), matrices.overshooting(&right, VECTOR_WIDTH));
        let Some(bytes) = Bytes::of(hardware, result, op) else {
            let in_halves =
                halves::suit(hardware, op) && (tile.slices() == 1 || hardware.workgroup_memory >= SLICED_HALF_BYTES);
            let tile = if in_halves { tile.for_halves() } else { tile };
            let (left, right) = placed([op.left.value(), op.right.value()]);
            return TiledMatMul { matrices, tile, depth: op.depth.clone(), left, right, in_halves, zero_points: None };
        };
        let depth = vec![steps.div_ceil(bytes::PER_WORD)];
        let (left, right) = placed(bytes.each_ref().map(Bytes::zero));
        let zero_points = Some(ZeroPoints { left, right, steps });
        let (left, right) = placed(bytes.map(|operand| operand.words(result, &op.depth)));
        TiledMatMul { matrices, tile, depth, left, right, in_halves: false, zero_points }
    }

    /// With `parts`, the depth is split, and the target has a first axis for the parts.
    pub fn kernel(&self, dialect: Dialect, target: &Value, parts: Option<&Dim>, epilogue: &Expr) -> Kernel {
        let Tile { side, rows, column_vectors, depth, .. } = self.tile;
        let ty = self.left.ty();
        let [batches, row_tiles, column_tiles] = self.tile.counts(&self.matrices);
        let workgroups = [parts.unwrap_or(&Dim::ONE).clone(), batches, row_tiles * &column_tiles];
        let name = if self.tile.slices() > 1 { "sliced_matmul" } else { "tiled_matmul" };
        let (mut kernel, workgroup) = begin(dialect, name, &workgroups, WORKGROUP_SIZE as u32, target);
        let [row_tile, column_tile] = tile_position(&mut kernel, &workgroup[2], &column_tiles);
        let array = |kernel: &mut KernelBuilder, shape: [usize; 2]| {
            let shape = shape.map(|extent| extent as u32);
            if self.in_halves { kernel.shared_halves(&shape) } else { kernel.array(ty, &shape, true) }
        };
        let stage = Stage {
            batch: workgroup[1].clone(),
            first_row: row_tile * rows * side,
            first_vector: column_tile * column_vectors * side,
            position: grid_position(&mut kernel, side, side),
            slice: kernel.local_invocation() / side.pow(2),
            lefts: array(&mut kernel, [rows * side, depth]),
            rights: array(&mut kernel, [depth, column_vectors * side * VECTOR_WIDTH]),
        };
        let sums: Vec<Variable> = (0..rows * column_vectors).map(|_| kernel.variable(&Expr::zero(ty), true)).collect();
        let slots = self.slots(&mut kernel, &stage);

        // Each round fetches the next block, and then multiplies the last.
        let blocks = element_count(&self.depth).div_ceil(depth);
        let each = blocks.div_ceil(&workgroups[0]);
        let first = &workgroup[0] * &each;
        let count = each.min(&blocks - &workgroup[0] * &each);
        kernel.repeat(&(&count + 1), |kernel, round| {
            let block = kernel.named(&(&first + &round), &blocks);
            let prefetches: Vec<Prefetch> =
                slots.iter().map(|slot| self.prefetch(kernel, &stage, slot, &block)).collect();
            kernel.when(&round.less(&count), |kernel| prefetches.iter().for_each(|prefetch| prefetch.issue(kernel)));
            kernel.when(&Index::ZERO.less(&round), |kernel| {
                self.multiply(kernel, &stage, &sums);
                slots.iter().for_each(|slot| slot.add_up_bytes(kernel));
            });

            kernel.barrier();
            for (slot, prefetch) in slots.iter().zip(&prefetches) {
                let vector = prefetch.value(kernel);
                let vector = kernel.bind_vector(&vector);
                let vector = if self.in_halves { halves::narrow(kernel, &vector) } else { vector };
                kernel.store(&slot.array, &slot.place, &vector);
            }
            kernel.barrier();
        });

        if let Some(zero_points) = &self.zero_points {
            for slot in &slots {
                if let Some(byte_sum) = slot.byte_sum {
                    let sums = kernel.get(byte_sum);
                    kernel.store(&slot.array, &slot.place, &sums);
                }
            }
            kernel.barrier();
            self.centre(&mut kernel, &stage, &sums, zero_points, &workgroup[0]);
        }

        let mut sums: Vec<Expr> = sums.iter().map(|&sum| kernel.get(sum)).collect();
        if self.tile.slices() > 1 {
            sums = vec![self.add_slices(&mut kernel, &stage, &sums)];
        }
        self.each_sum(&mut kernel, &stage, &sums, epilogue, &|kernel, row, column, sum| {
            let at = self.matrices.at(&stage.batch, row, column, &[]);
            kernel.store(
                target,
                &[&workgroup[..usize::from(parts.is_some())], &at[..]].concat(),
                &epilogue.with(&at, &[sum]),
            );
        });
        kernel.finish()
    }

    fn slots(&self, kernel: &mut KernelBuilder, stage: &Stage) -> Vec<Slot> {
        let mut slots = Vec::new();
        for array in [&stage.lefts, &stage.rights] {
            let vectors = array.element_count().as_constant().unwrap_or(0) as usize / VECTOR_WIDTH;
            let across = &array.shape()[1] / VECTOR_WIDTH;
            for first in (0..vectors).step_by(WORKGROUP_SIZE) {
                let item = kernel.local_invocation() + first;
                let byte_sum = self.zero_points.is_some().then(|| kernel.variable(&0.into(), true));
                slots.push(Slot {
                    array: array.clone(),
                    place: [&item / &across, vector_at(item % &across)],
                    byte_sum,
                });
            }
        }
        slots
    }

    /// A row of the tile. Those past the end of the result repeat the last.
    fn row(&self, kernel: &mut KernelBuilder, stage: &Stage, number: &Index) -> Index {
        kernel.clamped(&(&stage.first_row + number), &self.matrices.rows())
    }

    /// Likewise, a vector of its columns.
    fn columns(&self, kernel: &mut KernelBuilder, stage: &Stage, number: &Index) -> Index {
        vector_at(kernel.clamped(&(&stage.first_vector + number), &self.matrices.columns().div_ceil(VECTOR_WIDTH)))
    }

    /// What a block has for a slot. Steps past the end are zeros.
    fn prefetch(&self, kernel: &mut KernelBuilder, stage: &Stage, slot: &Slot, block: &Index) -> Prefetch {
        let [down, across] = &slot.place;
        let depth = element_count(&self.depth);
        let first = block * self.tile.depth;
        let padded = depth.div_ceil(self.tile.depth) * self.tile.depth;

        let (operand, row, column, step, step_in_range) = if slot.array == stage.lefts {
            let vector = kernel.named(&((&first + across) / VECTOR_WIDTH), &(&padded / VECTOR_WIDTH));
            let vectors = depth.exact_quotient(&VECTOR_WIDTH.into());
            let in_range = vectors.map(|vectors| vector_at(kernel.clamped(&vector, &vectors)));
            (&self.left, self.row(kernel, stage, down), Index::ZERO, vector_at(vector), in_range)
        } else {
            let step = kernel.named(&(&first + down), &padded);
            let in_range = kernel.clamped(&step, &depth);
            (&self.right, Index::ZERO, self.columns(kernel, stage, &(across / VECTOR_WIDTH)), step, Some(in_range))
        };

        let element =
            |step: &Index| operand.at(&self.matrices.at(&stage.batch, &row, &column, &unflatten(step, &self.depth)));
        let is_plain = operand.as_load().is_some_and(|(value, _)| !value.dtype().is_narrow());
        let exists = step.at(&[Index::ZERO]).less(&depth);
        let unguarded = step_in_range.filter(|_| !is_plain).map(|step| exists.select(element(&step), 0));
        Prefetch::new(kernel, step.less(&depth).when(element(&step), 0), unguarded)
    }

    /// Adds the staged block to the sums.
    fn multiply(&self, kernel: &mut KernelBuilder, stage: &Stage, sums: &[Variable]) {
        if !self.in_halves {
            return self.multiply_block(kernel, stage, sums);
        }
        let zeros = kernel.bind_vector(&0f32.into());
        let zeros = halves::narrow(kernel, &zeros);
        let short_sums: Vec<Variable> = sums.iter().map(|_| kernel.variable(&zeros, true)).collect();
        self.multiply_block(kernel, stage, &short_sums);

        for (&sum, &short_sum) in sums.iter().zip(&short_sums) {
            let short_sum = kernel.get(short_sum);
            let widened = halves::widen(kernel, &short_sum);
            kernel.update(sum, |held| held + widened);
        }
    }

    fn multiply_block(&self, kernel: &mut KernelBuilder, stage: &Stage, sums: &[Variable]) {
        let baked = std::mem::replace(&mut kernel.largest_baked, i64::MAX);
        let vectors = self.tile.depth / VECTOR_WIDTH / self.tile.slices();
        unrolled(kernel, &vectors.into(), self.tile.unroll, &mut |kernel, steps| {
            self.multiply_steps(kernel, stage, sums, &(&stage.slice * vectors + steps));
        });
        kernel.largest_baked = baked;
    }

    /// Adds one vector of steps to each sum.
    fn multiply_steps(&self, kernel: &mut KernelBuilder, stage: &Stage, sums: &[Variable], steps: &Index) {
        let Tile { side, rows, column_vectors, .. } = self.tile;
        let left =
            |row: usize| kernel.components(&stage.lefts.at(&[&stage.position[0] + row * side, vector_at(steps)]));
        let lefts: Vec<[Expr; VECTOR_WIDTH]> = (0..rows).map(left).collect();
        for step in 0..VECTOR_WIDTH {
            for (sums, left) in sums.chunks(column_vectors).zip(&lefts) {
                for (number, &sum) in sums.iter().enumerate() {
                    let right =
                        stage.rights.at(&[steps * VECTOR_WIDTH + step, vector_at(&stage.position[1] + number * side)]);
                    let held = kernel.get(sum);
                    let next = match self.zero_points {
                        Some(_) => held + bytes::dot(kernel, &right, &left[step]),
                        None if self.in_halves => halves::multiply_add(kernel, &right, &left[step], &held),
                        None => held + right * &left[step],
                    };
                    kernel.set(sum, &next);
                }
            }
        }
    }

    /// Takes the zero points out of the sums, once the two arrays hold the invocations' sums of bytes. The
    /// correction is a sum too, of which each slice takes its own share.
    fn centre(
        &self,
        kernel: &mut KernelBuilder,
        stage: &Stage,
        sums: &[Variable],
        zero_points: &ZeroPoints,
        part: &Index,
    ) {
        let Tile { side, column_vectors, depth, .. } = self.tile;
        let steps = (part.equal(0) & stage.slice.equal(0)).select(&zero_points.steps, 0);
        let total = |kernel: &mut KernelBuilder, count: usize, byte_sum: &dyn Fn(Index) -> Expr| {
            let total = kernel.variable(&0.into(), true);
            let share = count / self.tile.slices();
            let baked = std::mem::replace(&mut kernel.largest_baked, i64::MAX);
            kernel.repeat(&share.into(), |kernel, step| {
                kernel.update(total, |held| held + byte_sum(&stage.slice * share + step));
            });
            kernel.largest_baked = baked;
            kernel.get(total)
        };
        let columns = |number: usize| {
            let own = &stage.position[1] + number * side;
            let at = self.matrices.at(&stage.batch, &Index::ZERO, &self.columns(kernel, stage, &own), &[]);
            (total(kernel, depth, &|step| stage.rights.at(&[step, vector_at(&own)])), zero_points.right.at(&at))
        };
        let columns: Vec<(Expr, Expr)> = (0..column_vectors).map(columns).collect();

        for (number, sums) in sums.chunks(column_vectors).enumerate() {
            let own = &stage.position[0] + number * side;
            let zero =
                zero_points.left.at(&self.matrices.at(&stage.batch, &self.row(kernel, stage, &own), &Index::ZERO, &[]));
            let byte_sums =
                total(kernel, depth / VECTOR_WIDTH, &|steps| stage.lefts.at(&[own.clone(), vector_at(steps)]));
            let [a, b, c, d] = kernel.components(&byte_sums);
            let codes = a + b + c + d;
            for (&sum, (column_codes, column_zero)) in sums.iter().zip(&columns) {
                kernel
                    .update(sum, |held| bytes::centred_sum(held, [&codes, column_codes], [&zero, column_zero], &steps));
            }
        }
    }

    /// Split-K within a workgroup: each invocation has summed one slice of the depth. Adds those partial sums up
    /// through the two arrays, which just hold them all. An invocation has a row for each slice, and gets the total of
    /// its own slice's.
    fn add_slices(&self, kernel: &mut KernelBuilder, stage: &Stage, sums: &[Expr]) -> Expr {
        let half = sums.len() / 2;
        let positions = self.tile.side.pow(2);
        let shape = [half, sums.len(), positions, VECTOR_WIDTH].map(Dim::from);
        let arrays = [&stage.lefts, &stage.rights].map(|array| {
            let length = array.element_count().as_constant().unwrap_or(0) as u32;
            let array = if self.in_halves { kernel.array(self.left.ty(), &[length], true) } else { array.clone() };
            kernel.view(&array, array.dtype(), &shape)
        });
        let position = kernel.local_invocation() % positions;

        let baked = std::mem::replace(&mut kernel.largest_baked, i64::MAX);
        kernel.barrier();
        for (sums, array) in sums.chunks(half).zip(&arrays) {
            for (number, sum) in sums.iter().enumerate() {
                kernel.store(array, &[number.into(), stage.slice.clone(), position.clone(), component()], sum);
            }
        }
        kernel.barrier();

        let [low, high] = arrays.map(|array| {
            let part = |slice: usize| array.at(&[&stage.slice % half, slice.into(), position.clone(), component()]);
            (1..sums.len()).fold(part(0), |total, slice| total + part(slice))
        });
        let total = kernel.bind(&stage.slice.less(half).when(low, high));
        kernel.largest_baked = baked;
        total
    }

    /// Visits the sums that lie within the result, with their rows and columns.
    fn each_sum(
        &self,
        kernel: &mut KernelBuilder,
        stage: &Stage,
        sums: &[Expr],
        epilogue: &Expr,
        visit: &dyn Fn(&mut KernelBuilder, &Index, &Index, Expr),
    ) {
        let Tile { side, column_vectors, .. } = self.tile;
        let rows = self.matrices.rows();
        let columns = self.matrices.columns();
        let unit = if columns.is_multiple_of(VECTOR_WIDTH) { VECTOR_WIDTH } else { 1 };
        let finish = |kernel: &mut KernelBuilder, number: &Index, part: Index, sum: Expr| {
            let row = &stage.first_row + &stage.position[0] + (number / column_vectors + &stage.slice) * side;
            let own_vector = &stage.first_vector + &stage.position[1] + number % column_vectors * side;
            let item = own_vector * (VECTOR_WIDTH / unit) + part;
            let items = columns / unit;
            kernel.when(&(row.less(&rows) & item.less(&items)), |kernel| {
                let row = kernel.named(&row, &rows);
                let item = kernel.named(&item, &items);
                visit(kernel, &row, &if unit == 1 { item } else { vector_at(item) }, sum);
            });
        };

        if unit == VECTOR_WIDTH && (sums.len() == 1 || epilogue.parts().len() <= UNROLLED_EPILOGUE) {
            for (number, sum) in sums.iter().enumerate() {
                finish(kernel, &number.into(), Index::ZERO, sum.clone());
            }
            return;
        }

        let held = kernel.array(self.left.ty(), &[sums.len() as u32, VECTOR_WIDTH as u32], false);
        for (number, sum) in sums.iter().enumerate() {
            kernel.store(&held, &[number.into(), component()], sum);
        }
        kernel.nest(&[sums.len().into(), (VECTOR_WIDTH / unit).into()], &mut |kernel, at| {
            let sum = held.at(&[at[0].clone(), if unit == 1 { at[1].clone() } else { component() }]);
            finish(kernel, &at[0], at[1].clone(), sum);
        });
    }
}
