//! Attention for a few new tokens. Its time is that of reading the cache, so a workgroup serves up to four heads of a
//! group from one reading of their keys.
//!
//! For each block of keys, four invocations share each key's dot products. They then regroup into a team for each
//! query, which divides the values by channels and by slices of the block.
//!
//! Flash-decoding also splits a long context among workgroups. A second kernel merges their partial results.

use super::Problem;
use super::masks::visible_keys;
use crate::schedules::{across_components, begin, unrolled, vector_at};
use weft_compiler::kernel::{VECTOR_WIDTH, Variable, component};
use weft_compiler::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Binary, DType, Dim, Expr, Index, Type, Value};

const WORKGROUP_SIZE: usize = 256;
const BLOCK: usize = WORKGROUP_SIZE / VECTOR_WIDTH;
const MOST_ROWS: usize = 4;

/// Bounds the work of merging.
const MOST_PARTS: i64 = 64;

/// So many loads are issued before the first is needed, which hides the wait for memory. It is a power of two.
fn loads_in_flight(kernel: &KernelBuilder) -> usize {
    (kernel.dialect.hardware.vector_registers / 8).next_power_of_two()
}

/// Attention over some of the keys, for one vector of channels. The weights are relative to `peak`.
struct Partial {
    peak: Expr,
    total: Expr,
    sum: Expr,
}

/// An online softmax: a [`Partial`] that takes in others, and is rescaled whenever a greater score appears.
struct Running {
    peak: Variable,
    total: Variable,
    sum: Variable,
}

impl Running {
    fn new(kernel: &mut KernelBuilder) -> Running {
        let peak = kernel.variable(&f32::MIN.into(), false);
        let total = kernel.variable(&0f32.into(), false);
        let sum = kernel.variable(&0f32.into(), true);
        Running { peak, total, sum }
    }

    fn get(&self, kernel: &mut KernelBuilder) -> Partial {
        Partial { peak: kernel.get(self.peak), total: kernel.get(self.total), sum: kernel.get(self.sum) }
    }

    /// `count` is a power of two.
    fn absorb(&self, kernel: &mut KernelBuilder, count: usize, part: &dyn Fn(&mut KernelBuilder, Index) -> Partial) {
        let each = count.min(loads_in_flight(kernel));
        kernel.repeat(&(count / each).into(), |kernel, trip| {
            let mut parts = vec![self.get(kernel)];
            for number in 0..each {
                let Partial { peak, total, sum } = part(kernel, &trip * each + number);
                parts.push(Partial { peak: kernel.bind(&peak), total, sum: kernel.bind(&sum) });
            }
            let peak = parts[1..].iter().fold(parts[0].peak.clone(), |peak, part| peak.max(&part.peak));
            let peak = kernel.bind(&peak);

            let mut total = Expr::from(0f32);
            let mut sum = Expr::from(0f32);
            for part in &parts {
                let weight = kernel.bind(&(&part.peak - &peak).exp());
                total = total + &part.total * &weight;
                sum = sum + &part.sum * &weight;
            }
            kernel.set(self.peak, &peak);
            kernel.set(self.total, &total);
            kernel.set(self.sum, &sum);
        });
    }
}

/// An invocation's place in the team of one query.
struct Member {
    /// The query, among the workgroup's.
    slot: Index,
    slice: Index,
    slices: usize,
    /// Invocations side by side, one for each vector of channels and perhaps some to spare.
    across: usize,
    channel_vector: Index,
}

impl Member {
    fn new(kernel: &mut KernelBuilder, problem: &Problem, rows: usize) -> Member {
        let invocation = kernel.local_invocation();
        let team = WORKGROUP_SIZE / rows;
        let across = (problem.channels / VECTOR_WIDTH).next_power_of_two().max(team / BLOCK);
        Member {
            slot: &invocation / team,
            slice: &invocation % team / across,
            slices: team / across,
            across,
            channel_vector: invocation % across,
        }
    }

    fn channels(&self, kernel: &mut KernelBuilder, problem: &Problem) -> Index {
        vector_at(kernel.clamped(&self.channel_vector, &(problem.channels / VECTOR_WIDTH).into()))
    }

    /// Merges the team's slices into the first, whose invocations then `finish` each vector of channels.
    fn merge_slices(
        &self,
        kernel: &mut KernelBuilder,
        problem: &Problem,
        running: &Running,
        finish: &dyn Fn(&mut KernelBuilder, Index, Partial),
    ) {
        let invocation = kernel.local_invocation();
        let sums = kernel.array(Type::F32, &[WORKGROUP_SIZE as u32, VECTOR_WIDTH as u32], true);
        let weights = kernel.array(Type::F32, &[2, WORKGROUP_SIZE as u32], true);
        let own = running.get(kernel);
        kernel.store(&sums, &[invocation.clone(), component()], &own.sum);
        kernel.store(&weights, &[Index::ZERO, invocation.clone()], &own.peak);
        kernel.store(&weights, &[Index::ONE, invocation.clone()], &own.total);
        kernel.barrier();

        kernel.when(&(self.slice.equal(0) & self.channel_vector.less(problem.channels / VECTOR_WIDTH)), |kernel| {
            let merged = Running::new(kernel);
            merged.absorb(kernel, self.slices, &|_, slice| {
                let other = &invocation + slice * self.across;
                Partial {
                    peak: weights.at(&[Index::ZERO, other.clone()]),
                    total: weights.at(&[Index::ONE, other.clone()]),
                    sum: sums.at(&[other, component()]),
                }
            });
            let channels = self.channels(kernel, problem);
            let merged = merged.get(kernel);
            finish(kernel, channels, merged);
        });
    }
}

/// The queries that one workgroup can serve together.
pub fn rows_of(problem: &Problem) -> usize {
    (problem.grouped_heads().clamp(1, MOST_ROWS as i64) as usize).next_power_of_two()
}

pub fn unsplit_workgroups(problem: &Problem) -> Dim {
    problem.matrices.batches() * problem.matrices.rows().div_ceil(rows_of(problem))
}

/// Where a result belongs.
struct Place {
    batch: Index,
    row: Index,
    part: Index,
    channels: Index,
}

fn store_result(kernel: &mut KernelBuilder, problem: &Problem, place: &Place, all: Partial) {
    let at = problem.matrices.at(&place.batch, &place.row, &place.channels, &[]);
    kernel.store(problem.result, &at, &problem.op.finished(&at, &all.sum, &all.total));
}

pub fn whole(dialect: Dialect, problem: &Problem, rows: usize) -> Kernel {
    attend(dialect, problem, rows, &Dim::ONE, problem.result, &|kernel, place, all| {
        store_result(kernel, problem, place, all)
    })
}

pub fn split(dialect: Dialect, problem: &Problem) -> Vec<Kernel> {
    let wanted = Dim::from(dialect.hardware.busy_workgroups * 2).div_ceil(unsplit_workgroups(problem).max(1));
    let parts = wanted.min(problem.op.keys.div_ceil(BLOCK)).clamp(1, MOST_PARTS);
    // After its sums, each part has a vector of its peak and its total.
    let width = problem.channels + VECTOR_WIDTH;
    let shape = [problem.matrices.batches(), problem.matrices.rows(), parts.clone(), width.into()];
    let partials = Value::new(DType::F32, &shape);

    let first = attend(dialect, problem, rows_of(problem), &parts, &partials, &|kernel, place, own| {
        let at = |column: Index| [place.batch.clone(), place.row.clone(), place.part.clone(), column];
        kernel.store(&partials, &at(place.channels.clone()), &own.sum);
        kernel.when(&(&place.channels / VECTOR_WIDTH).equal(0), |kernel| {
            let weights = kernel.pack(&[own.peak, own.total, 0f32.into(), 0f32.into()]);
            kernel.store(&partials, &at(component() + problem.channels), &weights);
        });
    });
    vec![first, merge_parts(dialect, problem, &partials)]
}

/// Each part takes every `parts`th block of the visible keys.
fn attend(
    dialect: Dialect,
    problem: &Problem,
    rows: usize,
    parts: &Dim,
    written: &Value,
    finish: &dyn Fn(&mut KernelBuilder, &Place, Partial),
) -> Kernel {
    let Problem { op, matrices, .. } = problem;
    let workgroups = [parts.clone(), matrices.batches(), matrices.rows().div_ceil(rows)];
    let (mut kernel, workgroup) = begin(dialect, "decoding_attention", &workgroups, WORKGROUP_SIZE as u32, written);
    kernel.largest_baked = i64::MAX;
    let part = &workgroup[0];
    let tile = Tile::new(&mut kernel, problem, &workgroup[1], &workgroup[2] * rows, rows);
    let member = Member::new(&mut kernel, problem, rows);
    let running = Running::new(&mut kernel);

    tile.stage_queries(&mut kernel);
    let (start, end) = visible_keys(&mut kernel, problem, tile.batch, &tile.first_row, rows);
    kernel.barrier();

    let blocks = (end - &start).max(0).div_ceil(BLOCK);
    kernel.repeat(&(blocks - part).max(0).div_ceil(parts), |kernel, round| {
        let first_key = &start + (round * parts + part) * BLOCK;
        tile.multiply_keys(kernel, &first_key);
        kernel.barrier();
        tile.score(kernel, &first_key);
        kernel.barrier();

        let channels = member.channels(kernel, problem);
        running.absorb(kernel, BLOCK / member.slices, &|kernel, number| {
            let place = number * member.slices + &member.slice;
            let key = kernel.clamped(&(&first_key + &place), &op.keys);
            let sum = op.value.at(&problem.value_at(tile.batch, &key, &channels));
            Partial { peak: tile.scores.at(&[member.slot.clone(), place]), total: 1f32.into(), sum }
        });
    });

    member.merge_slices(&mut kernel, problem, &running, &|kernel, channels, merged| {
        let row = &tile.first_row + &member.slot;
        kernel.when(&row.less(matrices.rows()), |kernel| {
            let row = kernel.named(&row, &matrices.rows());
            finish(kernel, &Place { batch: tile.batch.clone(), row, part: part.clone(), channels }, merged);
        });
    });
    kernel.finish()
}

/// A workgroup's queries, and the arrays through which they meet a block of keys.
struct Tile<'a> {
    problem: &'a Problem<'a>,
    batch: &'a Index,
    first_row: Index,
    rows: usize,
    queries: Value,
    /// For each query and key, the four parts of their dot product.
    dots: Value,
    scores: Value,
}

impl<'a> Tile<'a> {
    fn new(kernel: &mut KernelBuilder, problem: &'a Problem, batch: &'a Index, first_row: Index, rows: usize) -> Self {
        let queries = kernel.array(Type::F32, &[rows as u32, problem.depth as u32], true);
        let dots = kernel.array(Type::F32, &[rows as u32, WORKGROUP_SIZE as u32], true);
        let scores = kernel.array(Type::F32, &[rows as u32, BLOCK as u32], true);
        Tile { problem, batch, first_row, rows, queries, dots, scores }
    }

    /// Those past the end repeat the last.
    fn row(&self, kernel: &mut KernelBuilder, slot: &Index) -> Index {
        kernel.clamped(&(&self.first_row + slot), &self.problem.matrices.rows())
    }

    fn stage_queries(&self, kernel: &mut KernelBuilder) {
        let vectors = self.problem.depth / VECTOR_WIDTH;
        let invocation = kernel.local_invocation();
        kernel.stride(&invocation, &(self.rows * vectors).into(), WORKGROUP_SIZE as i32, |kernel, item| {
            let slot = &item / vectors;
            let steps = vector_at(item % vectors);
            let at = self.problem.query_at(self.batch, &self.row(kernel, &slot), &steps);
            kernel.store(&self.queries, &[slot, steps], &self.problem.op.query.at(&at));
        });
    }

    /// The four invocations of a key read neighbouring vectors of it.
    fn multiply_keys(&self, kernel: &mut KernelBuilder, first_key: &Index) {
        let invocation = kernel.local_invocation();
        let vectors = Dim::from(self.problem.depth / VECTOR_WIDTH);
        let key = kernel.clamped(&(first_key + &invocation / VECTOR_WIDTH), &self.problem.op.keys);
        let dots: Vec<Variable> = (0..self.rows).map(|_| kernel.variable(&0f32.into(), true)).collect();

        let each = loads_in_flight(kernel).div_ceil(2);
        unrolled(kernel, &vectors.div_ceil(VECTOR_WIDTH), each, &mut |kernel, round| {
            let vector = round * VECTOR_WIDTH + &invocation % VECTOR_WIDTH;
            let steps = vector_at(kernel.clamped(&vector, &vectors));
            let element = self.problem.op.key.at(&self.problem.key_at(self.batch, &key, &steps));
            let element = kernel.bind(&element);
            for (slot, &dot) in dots.iter().enumerate() {
                let query = self.queries.at(&[slot.into(), steps.clone()]);
                kernel.update(dot, |held| vector.less(&vectors).select(&held + &element * query, held));
            }
        });

        for (slot, &dot) in dots.iter().enumerate() {
            let dot = kernel.get(dot);
            let dot = across_components(kernel, Binary::Add, &dot);
            kernel.store(&self.dots, &[slot.into(), invocation.clone()], &dot);
        }
    }

    fn score(&self, kernel: &mut KernelBuilder, first_key: &Index) {
        let op = self.problem.op;
        let invocation = kernel.local_invocation();
        kernel.when(&invocation.less(self.rows * BLOCK), |kernel| {
            let slot = kernel.named(&(&invocation / BLOCK), &self.rows.into());
            let place = &invocation % BLOCK;
            let dot = across_components(kernel, Binary::Add, &self.dots.at(&[slot.clone(), vector_at(&place)]));

            let key = first_key + &place;
            let at = self.problem.score_at(self.batch, &self.row(kernel, &slot), &kernel.clamped(&key, &op.keys));
            let score = key.less(&op.keys).select(op.score.with(&at, &[dot]), f32::NEG_INFINITY);
            kernel.store(&self.scores, &[slot, place], &score);
        });
    }
}

/// A workgroup takes one query, and divides its parts among slices.
fn merge_parts(dialect: Dialect, problem: &Problem, partials: &Value) -> Kernel {
    let parts = &partials.shape()[2];
    let (mut kernel, workgroup) =
        begin(dialect, "merge_attention", &partials.shape()[..2], WORKGROUP_SIZE as u32, problem.result);
    kernel.largest_baked = i64::MAX;
    let member = Member::new(&mut kernel, problem, 1);
    let running = Running::new(&mut kernel);
    let channels = member.channels(&mut kernel, problem);

    running.absorb(&mut kernel, (MOST_PARTS as usize).div_ceil(member.slices), &|kernel, number| {
        let part = number * member.slices + &member.slice;
        let held = kernel.clamped(&part, parts);
        let vector = |column: Index| partials.at(&[workgroup[0].clone(), workgroup[1].clone(), held.clone(), column]);
        let [peak, total, ..] = kernel.components(&vector(component() + problem.channels));
        Partial { peak: part.less(parts).select(peak, f32::NEG_INFINITY), total, sum: vector(channels.clone()) }
    });

    member.merge_slices(&mut kernel, problem, &running, &|kernel, channels, all| {
        let place = Place { batch: workgroup[0].clone(), row: workgroup[1].clone(), part: Index::ZERO, channels };
        store_result(kernel, problem, &place, all);
    });
    kernel.finish()
}
