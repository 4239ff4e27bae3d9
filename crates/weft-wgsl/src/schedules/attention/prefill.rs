//! FlashAttention. A workgroup takes a tile of queries through the keys, a block at a time, and rescales its sums
//! whenever a greater score appears.
//!
//! The queries, then a block's keys, then its values pass through workgroup memory. A head that is too wide for that
//! passes in chunks of its channels, and its queries are then fetched again for each block.

use super::Problem;
use super::masks::visible_keys;
use crate::schedules::{across_components, begin, grid_position, unrolled, vector_at};
use std::ops::Range;
use weft_compiler::kernel::{VECTOR_WIDTH, Variable};
use weft_compiler::{Dialect, Hardware, Kernel, KernelBuilder};
use weft_ir::{Binary, Expr, Index, Type, Value};

/// Invocations that share a query. Each takes a vector of the keys, and later every eighth vector of the channels.
const ACROSS: usize = 8;
const DOWN: usize = 16;
const BLOCK: usize = ACROSS * VECTOR_WIDTH;

/// The widest chunk whose arrays fit WebGPU's default 16 KiB.
const CHUNK: usize = 64;

/// Two vectors of steps a trip gain nearly all that more would, and compile sooner.
const UNROLL: usize = 2;

/// The fewest keys that are worth each query of an invocation.
const KEYS_PER_QUERY: i64 = 64;

/// The shapes of the queries, the keys or values, the weights, and a partial result from each invocation. A row's extra
/// vector spreads its neighbours over the banks.
fn arrays(problem: &Problem, queries: usize, chunk: usize) -> [[u32; 2]; 4] {
    let rows = queries * DOWN;
    let depth = problem.depth.min(chunk);
    let widest = problem.channels.min(chunk).max(depth);
    let shapes = [[rows, depth + 4], [BLOCK, widest + 4], [rows, BLOCK + 4], [rows, ACROSS]];
    shapes.map(|shape| shape.map(|extent| extent as u32))
}

fn fits(hardware: &Hardware, problem: &Problem, queries: usize, chunk: usize) -> bool {
    let floats: u32 = arrays(problem, queries, chunk).iter().map(|[down, across]| down * across).sum();
    floats * 4 <= hardware.workgroup_memory
}

/// How much of a head passes through workgroup memory at once.
fn chunk_of(hardware: &Hardware, problem: &Problem) -> usize {
    let whole = problem.depth.max(problem.channels);
    if fits(hardware, problem, 1, whole) { whole } else { CHUNK }
}

/// The queries that each invocation can take, most first.
pub fn variants(hardware: &Hardware, problem: &Problem) -> Vec<u32> {
    let chunk = chunk_of(hardware, problem);
    [4, 2, 1].into_iter().filter(|&queries| fits(hardware, problem, queries as usize, chunk)).collect()
}

/// Larger tiles read less for each product, but only pay while they fill the GPU, stay in registers, and have keys
/// enough to outweigh their start and end.
pub fn variant(hardware: &Hardware, problem: &Problem, batches: i64, rows: i64, keys: i64) -> Option<u32> {
    let registers = problem.channels.div_ceil(BLOCK) + 6;
    variants(hardware, problem).into_iter().find(|&queries| {
        let is_busy = batches.saturating_mul(rows / (i64::from(queries) * DOWN as i64)) >= hardware.busy_workgroups;
        let is_long = keys >= i64::from(queries) * KEYS_PER_QUERY;
        queries == 1 || (is_busy && is_long && queries as usize * registers <= hardware.vector_registers)
    })
}

/// One of an invocation's queries, with its online softmax.
struct Query {
    /// Within the tile, and within the matrix.
    slot: Index,
    row: Index,
    peak: Variable,
    /// Of this invocation's keys alone.
    total: Variable,
    sums: Vec<Variable>,
}

struct Tile<'a> {
    problem: &'a Problem<'a>,
    batch: Index,
    first_row: Index,
    /// This invocation's place among those that share its queries.
    across: Index,
    own: Vec<Query>,
    queries: Value,
    block: Value,
    weights: Value,
    partials: Value,
}

/// An invocation's share of an array's next contents, which waits in registers.
struct Fetched<'a> {
    array: &'a Value,
    vectors: Vec<([Index; 2], Variable)>,
}

impl Fetched<'_> {
    fn store(&self, kernel: &mut KernelBuilder) {
        for (place, vector) in &self.vectors {
            let vector = kernel.get(*vector);
            kernel.store(self.array, place, &vector);
        }
    }
}

fn chunks(width: usize, chunk: usize) -> Vec<Range<usize>> {
    (0..width).step_by(chunk).map(|start| start..width.min(start + chunk)).collect()
}

pub fn kernel(dialect: Dialect, problem: &Problem, queries: usize) -> Kernel {
    let rows = queries * DOWN;
    let workgroups = [problem.matrices.batches(), problem.matrices.rows().div_ceil(rows)];
    let (mut kernel, workgroup) = begin(dialect, "attention", &workgroups, (ACROSS * DOWN) as u32, problem.result);
    kernel.largest_baked = i64::MAX;
    let chunk = chunk_of(&dialect.hardware, problem);
    let tile = Tile::new(&mut kernel, problem, &workgroup, queries, chunk);

    if problem.depth <= chunk {
        tile.fetch_queries(&mut kernel, &(0..problem.depth)).store(&mut kernel);
    }
    let (start, end) = visible_keys(&mut kernel, problem, &tile.batch, &tile.first_row, rows);
    kernel.stride(&(start / BLOCK), &end.div_ceil(BLOCK), 1, |kernel, block| {
        tile.attend(kernel, &(block * BLOCK), chunk);
    });
    kernel.barrier();
    tile.store_results(&mut kernel);
    kernel.finish()
}

impl<'a> Tile<'a> {
    fn new(kernel: &mut KernelBuilder, problem: &'a Problem, workgroup: &[Index], count: usize, chunk: usize) -> Self {
        let [down, across] = grid_position(kernel, DOWN, ACROSS);
        let first_row = &workgroup[1] * count * DOWN;
        let [queries, block, weights, partials] =
            arrays(problem, count, chunk).map(|shape| kernel.array(Type::F32, &shape, true));
        let query = |number: usize| {
            let slot = &down + number * DOWN;
            let peak = kernel.variable(&f32::MIN.into(), false);
            let total = kernel.variable(&0f32.into(), false);
            let sums = (0..problem.channels.div_ceil(BLOCK)).map(|_| kernel.variable(&0f32.into(), true)).collect();
            Query { row: kernel.clamped(&(&first_row + &slot), &problem.matrices.rows()), slot, peak, total, sums }
        };
        let own = (0..count).map(query).collect();
        Tile { problem, batch: workgroup[0].clone(), first_row, across, own, queries, block, weights, partials }
    }

    /// Takes one block of keys into the sums.
    fn attend(&self, kernel: &mut KernelBuilder, first_key: &Index, chunk: usize) {
        let mut new_dots = |_| [(); VECTOR_WIDTH].map(|_| kernel.variable(&0f32.into(), false));
        let dots: Vec<[Variable; VECTOR_WIDTH]> = self.own.iter().map(&mut new_dots).collect();
        let channel_chunks = chunks(self.problem.channels, chunk);

        // Asked for this early, the first values arrive while the scores are computed.
        let mut values = self.fetch_values(kernel, first_key, &channel_chunks[0]);
        for steps in chunks(self.problem.depth, chunk) {
            let mut operands = vec![self.fetch_keys(kernel, first_key, &steps)];
            if self.problem.depth > chunk {
                operands.push(self.fetch_queries(kernel, &steps));
            }
            kernel.barrier();
            for operand in &operands {
                operand.store(kernel);
            }
            kernel.barrier();
            self.multiply_keys(kernel, &dots, steps.len());
        }

        let scores = self.score(kernel, first_key, &dots);
        kernel.barrier();
        self.weigh(kernel, &scores);

        for (number, channels) in channel_chunks.iter().enumerate() {
            if number > 0 {
                values = self.fetch_values(kernel, first_key, channels);
                kernel.barrier();
            }
            values.store(kernel);
            kernel.barrier();
            self.mix(kernel, channels);
        }
    }

    /// Loads this invocation's share of some columns, all at once. Spare invocations repeat the last vector.
    fn fetch<'b>(
        kernel: &mut KernelBuilder,
        array: &'b Value,
        columns: &Range<usize>,
        element: &dyn Fn(&mut KernelBuilder, &Index, &Index) -> Expr,
    ) -> Fetched<'b> {
        let across = columns.len() / VECTOR_WIDTH;
        let count = &array.shape()[0] * across;
        let mut vectors = Vec::new();
        for first in (0..count.as_constant().unwrap_or(0)).step_by(ACROSS * DOWN) {
            let item = kernel.local_invocation() + first;
            let item = kernel.clamped(&item, &count);
            let slot = kernel.named(&(&item / across), &array.shape()[0]);
            let column = vector_at(item % across);
            let vector = element(kernel, &slot, &(&column + columns.start));
            vectors.push(([slot, column], kernel.variable(&vector, true)));
        }
        Fetched { array, vectors }
    }

    fn fetch_queries(&self, kernel: &mut KernelBuilder, steps: &Range<usize>) -> Fetched<'_> {
        Tile::fetch(kernel, &self.queries, steps, &|kernel, slot, step| {
            let row = kernel.clamped(&(&self.first_row + slot), &self.problem.matrices.rows());
            self.problem.op.query.at(&self.problem.query_at(&self.batch, &row, step))
        })
    }

    /// An invocation's four keys lie `ACROSS` rows apart, so that neighbouring invocations read neighbouring rows.
    fn fetch_keys(&self, kernel: &mut KernelBuilder, first_key: &Index, steps: &Range<usize>) -> Fetched<'_> {
        let op = self.problem.op;
        Tile::fetch(kernel, &self.block, steps, &|kernel, slot, step| {
            let key = kernel.clamped(&(first_key + slot % ACROSS * VECTOR_WIDTH + slot / ACROSS), &op.keys);
            op.key.at(&self.problem.key_at(&self.batch, &key, step))
        })
    }

    fn fetch_values(&self, kernel: &mut KernelBuilder, first_key: &Index, channels: &Range<usize>) -> Fetched<'_> {
        let op = self.problem.op;
        Tile::fetch(kernel, &self.block, channels, &|kernel, slot, channel| {
            op.value.at(&self.problem.value_at(&self.batch, &kernel.clamped(&(first_key + slot), &op.keys), channel))
        })
    }

    /// Adds a chunk of the depth to the dot products of each query with this invocation's keys.
    fn multiply_keys(&self, kernel: &mut KernelBuilder, dots: &[[Variable; VECTOR_WIDTH]], width: usize) {
        unrolled(kernel, &(width / VECTOR_WIDTH).into(), UNROLL, &mut |kernel, steps| {
            for (query, dots) in self.own.iter().zip(dots) {
                let query = kernel.components(&self.queries.at(&[query.slot.clone(), vector_at(&steps)]));
                for (number, &dot) in dots.iter().enumerate() {
                    let key = kernel.components(&self.block.at(&[&self.across + number * ACROSS, vector_at(&steps)]));
                    kernel.update(dot, |held| query.iter().zip(key).fold(held, |sum, (query, key)| sum + query * key));
                }
            }
        });
    }

    /// Gives each query's scores for this invocation's keys, and leaves their greatest in the partials.
    fn score(&self, kernel: &mut KernelBuilder, first_key: &Index, dots: &[[Variable; VECTOR_WIDTH]]) -> Vec<Expr> {
        let op = self.problem.op;
        let key = first_key + vector_at(&self.across);
        let score = |(query, dots): (&Query, &[Variable; VECTOR_WIDTH])| {
            let parts = dots.map(|dot| kernel.get(dot));
            let at = self.problem.score_at(&self.batch, &query.row, &key.min(&op.keys - 1));
            let score = op.score.with(&at, &[kernel.pack(&parts)]);
            let score = kernel.bind_vector(&key.less(&op.keys).select(score, f32::NEG_INFINITY));
            let greatest = across_components(kernel, Binary::Max, &score);
            kernel.store(&self.partials, &[query.slot.clone(), self.across.clone()], &greatest);
            score
        };
        self.own.iter().zip(dots).map(score).collect()
    }

    /// Combines the partials that a query's invocations have left.
    fn combined(&self, kernel: &mut KernelBuilder, query: &Query, op: Binary) -> Expr {
        let parts = (0..ACROSS).map(|place| self.partials.at(&[query.slot.clone(), place.into()]));
        kernel.bind(&parts.reduce(|all, next| all.binary(op, &next)).unwrap_or(0.into()))
    }

    /// The online softmax: rescales what has been summed to the new peak, and leaves the block's weights.
    fn weigh(&self, kernel: &mut KernelBuilder, scores: &[Expr]) {
        for (query, score) in self.own.iter().zip(scores) {
            let old = kernel.get(query.peak);
            let greatest = self.combined(kernel, query, Binary::Max);
            let peak = kernel.bind(&old.max(greatest));
            let shrink = kernel.bind(&(old - &peak).exp());
            let weights = kernel.bind(&(score - &peak).exp());
            let added = across_components(kernel, Binary::Add, &weights);

            kernel.set(query.peak, &peak);
            kernel.update(query.total, |total| total * &shrink + added);
            for &sum in &query.sums {
                kernel.update(sum, |held| held * &shrink);
            }
            kernel.store(&self.weights, &[query.slot.clone(), vector_at(&self.across)], &weights);
        }
    }

    /// Adds a chunk of the weighted values to the sums.
    fn mix(&self, kernel: &mut KernelBuilder, channels: &Range<usize>) {
        let last = channels.len() / VECTOR_WIDTH - 1;
        unrolled(kernel, &ACROSS.into(), UNROLL, &mut |kernel, keys| {
            for query in &self.own {
                let sums = &query.sums[channels.start / BLOCK..channels.end.div_ceil(BLOCK)];
                let weights = kernel.components(&self.weights.at(&[query.slot.clone(), vector_at(&keys)]));
                for (key, weight) in weights.iter().enumerate() {
                    for (number, &sum) in sums.iter().enumerate() {
                        let columns = vector_at((&self.across + number * ACROSS).min(last));
                        let value = self.block.at(&[&keys * VECTOR_WIDTH + key, columns]);
                        kernel.update(sum, |held| held + value * weight);
                    }
                }
            }
        });
    }

    fn store_results(&self, kernel: &mut KernelBuilder) {
        let Problem { op, result, matrices, channels, .. } = self.problem;
        for query in &self.own {
            let total = kernel.get(query.total);
            kernel.store(&self.partials, &[query.slot.clone(), self.across.clone()], &total);
        }
        kernel.barrier();

        for query in &self.own {
            let total = self.combined(kernel, query, Binary::Add);
            let exists = (&self.first_row + &query.slot).less(matrices.rows());
            for (number, &sum) in query.sums.iter().enumerate() {
                let vector = &self.across + number * ACROSS;
                kernel.when(&(&exists & vector.less(channels / VECTOR_WIDTH)), |kernel| {
                    let at = matrices.at(&self.batch, &query.row, &vector_at(&vector), &[]);
                    let sum = kernel.get(sum);
                    kernel.store(result, &at, &op.finished(&at, &sum, &total));
                });
            }
        }
    }
}
