//! Attention that never stores its scores: a group takes a tile of queries through the keys, a block at a time, and
//! rescales its sums whenever a greater score appears.

use super::{FEW_ROWS, begin, quad, seat, unrolled};
use weft_compiler::kernel::{VECTOR_WIDTH, Variable};
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Kernel, KernelBuilder, Tuning};
use weft_ir::{Attention, Binary, Dim, Expr, Index, Symbols, Type, Value};

/// Lanes that share a query. Each takes a quad of the keys, and later every eighth quad of the channels.
const ACROSS: usize = 8;
const DOWN: usize = 16;
const KEYS: usize = ACROSS * VECTOR_WIDTH;

/// Two quads of steps a trip gain nearly all that more would, and compile sooner.
const UNROLL: usize = 2;

/// Larger tiles read less for each product, but only pay while there are this many.
fn busy_groups(tuning: Tuning) -> i64 {
    match tuning {
        Tuning::LargeTiles => 128,
        Tuning::SmallTiles => 512,
        _ => 256,
    }
}

/// The shapes of the queries, the keys or values, the weights, and a figure from each lane. A row's extra quad
/// spreads its neighbours over the banks.
fn arrays(result: &Value, op: &Attention, rows: usize) -> [[u32; 2]; 4] {
    let [depth, channels] =
        [&op.depth, &result.shape()[result.rank() - 1]].map(|size| size.as_constant().unwrap_or(0) as usize);
    let shapes =
        [[rows * DOWN, depth + 4], [KEYS, depth.max(channels) + 4], [rows * DOWN, KEYS + 4], [rows * DOWN, ACROSS]];
    shapes.map(|shape| shape.map(|extent| extent as u32))
}

/// The queries of each lane, or 0 for the one-row schedule.
pub fn variant(result: &Value, op: &Attention, shared_bytes: u32, symbols: &Symbols, tuning: Tuning) -> u32 {
    let matrices = Matrices::new(result, op.key.uses() | op.value.uses());
    let [batches, queries] = [matrices.batches(), matrices.rows()].map(|size| size.try_evaluate(symbols).unwrap_or(1));
    let suits = |rows: &usize| {
        let is_busy = *rows == 1 || batches.saturating_mul(queries / (rows * DOWN) as i64) >= busy_groups(tuning);
        is_busy && arrays(result, op, *rows).iter().map(|[down, across]| down * across * 4).sum::<u32>() <= shared_bytes
    };
    [4, 2, 1].into_iter().find(suits).filter(|_| queries > FEW_ROWS).unwrap_or(0) as u32
}

struct Query {
    /// Within the tile, and within the matrix.
    slot: Index,
    row: Index,
    peak: Variable,
    /// Of this lane's keys alone.
    total: Variable,
    sums: Vec<Variable>,
}

struct Work<'a> {
    op: &'a Attention,
    matrices: Matrices<'a>,
    batch: Index,
    /// This lane's place among those that share its queries.
    across: Index,
    own: Vec<Query>,
    queries: Value,
    block: Value,
    weights: Value,
    figures: Value,
}

pub fn kernel(dialect: Dialect, result: &Value, op: &Attention, variant: u32) -> Kernel {
    let (matrices, rows) = (Matrices::new(result, op.key.uses() | op.value.uses()), variant as usize);
    let groups = [matrices.batches(), matrices.rows().div_ceil(rows * DOWN)];
    let (mut k, group) = begin(dialect, "attention", &groups, (ACROSS * DOWN) as u32, result);
    k.largest_baked = i64::MAX;
    let ([down, across], first_row) = (seat(&mut k, DOWN, ACROSS), &group[1] * rows * DOWN);
    let [queries, block, weights, figures] = arrays(result, op, rows).map(|shape| k.array(Type::F32, &shape, true));
    let quads = matrices.columns().div_ceil(KEYS).as_constant().unwrap_or(0);
    let query = |number: usize| {
        let slot = &down + number * DOWN;
        let (peak, total) = (k.variable(&f32::MIN.into(), false), k.variable(&0f32.into(), false));
        let sums = (0..quads).map(|_| k.variable(&0f32.into(), true)).collect();
        Query { row: k.clamped(&(&first_row + &slot), &matrices.rows()), slot, peak, total, sums }
    };
    let own = (0..rows).map(query).collect();
    let work = Work { op, matrices, batch: group[0].clone(), across, own, queries, block, weights, figures };

    let queries = work.fetch(&mut k, &work.queries, &op.depth, &|k, slot, step| {
        op.query.at(&work.at(&k.clamped(&(&first_row + slot), &work.matrices.rows()), &Index::ZERO, &Index::ZERO, step))
    });
    work.deliver(&mut k, &work.queries, &op.depth, &queries);
    k.repeat(&op.keys.div_ceil(KEYS), |k, number| {
        let first = number * KEYS;
        // A lane's four keys lie `ACROSS` rows apart, so that neighbouring lanes read neighbouring rows.
        let keys = work.fetch(k, &work.block, &op.depth, &|k, slot, step| {
            let key = k.clamped(&(&first + slot % ACROSS * VECTOR_WIDTH + slot / ACROSS), &op.keys);
            op.key.at(&work.at(&Index::ZERO, &Index::ZERO, &key, step))
        });
        // Asked for this early, the values arrive while the scores are computed.
        let values = work.fetch(k, &work.block, work.matrices.columns(), &|k, slot, channel| {
            op.value.at(&work.at(&Index::ZERO, channel, &k.clamped(&(&first + slot), &op.keys), &Index::ZERO))
        });
        k.barrier();
        work.deliver(k, &work.block, &op.depth, &keys);
        k.barrier();
        let scores = work.score(k, &first);
        k.barrier();
        work.weigh(k, &scores);
        work.deliver(k, &work.block, work.matrices.columns(), &values);
        k.barrier();
        work.mix(k);
    });
    k.barrier();
    work.store(&mut k, result, &first_row);
    k.finish()
}

fn across_components(k: &mut KernelBuilder, op: Binary, vector: &Expr) -> Expr {
    let [a, b, c, d] = k.components(vector);
    a.binary(op, &b).binary(op, &c.binary(op, &d))
}

impl Work<'_> {
    fn at(&self, row: &Index, channel: &Index, key: &Index, step: &Index) -> Vec<Index> {
        self.matrices.at(&self.batch, row, channel, &[key.clone(), step.clone()])
    }

    /// This lane's share of the first `width` columns of an array. Spare lanes repeat the last vector.
    fn places(&self, k: &mut KernelBuilder, array: &Value, width: &Dim) -> Vec<[Index; 2]> {
        let (quads, lane, lanes) = (width / VECTOR_WIDTH, k.lane(), ACROSS * DOWN);
        let count = &array.shape()[0] * &quads;
        let place = |round: i64| {
            let item = k.clamped(&(&lane + round * lanes as i64), &count);
            [k.named(&(&item / &quads), &array.shape()[0]), quad(item % &quads)]
        };
        (0..count.div_ceil(lanes).as_constant().unwrap_or(0)).map(place).collect()
    }

    /// Loads that share into registers, all at once.
    fn fetch(
        &self,
        k: &mut KernelBuilder,
        array: &Value,
        width: &Dim,
        element: &dyn Fn(&mut KernelBuilder, &Index, &Index) -> Expr,
    ) -> Vec<Variable> {
        let places = self.places(k, array, width);
        let load = |[row, column]: &[Index; 2]| {
            let vector = element(k, row, column);
            k.variable(&vector, true)
        };
        places.iter().map(load).collect()
    }

    fn deliver(&self, k: &mut KernelBuilder, array: &Value, width: &Dim, vectors: &[Variable]) {
        for (place, &vector) in self.places(k, array, width).iter().zip(vectors) {
            let vector = k.get(vector);
            k.store(array, place, &vector);
        }
    }

    /// Combines the figures that a query's lanes have left.
    fn combined(&self, k: &mut KernelBuilder, query: &Query, op: Binary) -> Expr {
        let parts = (0..ACROSS).map(|place| self.figures.at(&[query.slot.clone(), place.into()]));
        k.bind(&parts.reduce(|all, next| all.binary(op, &next)).unwrap_or(0.into()))
    }

    /// Gives each query's scores for this lane's keys, and leaves their greatest.
    fn score(&self, k: &mut KernelBuilder, first: &Index) -> Vec<Expr> {
        let across = &self.across;
        let dots: Vec<[Variable; VECTOR_WIDTH]> =
            self.own.iter().map(|_| [(); VECTOR_WIDTH].map(|_| k.variable(&0f32.into(), false))).collect();
        unrolled(k, &(&self.op.depth / VECTOR_WIDTH), UNROLL, &mut |k, steps| {
            for (query, dots) in self.own.iter().zip(&dots) {
                let asked = k.components(&self.queries.at(&[query.slot.clone(), quad(&steps)]));
                for (number, &dot) in dots.iter().enumerate() {
                    let key = k.components(&self.block.at(&[across + number * ACROSS, quad(&steps)]));
                    k.update(dot, |held| asked.iter().zip(key).fold(held, |sum, (asked, key)| sum + asked * key));
                }
            }
        });
        let key = first + quad(across);
        let score = |(query, dots): (&Query, &[Variable; VECTOR_WIDTH])| {
            let parts = dots.map(|dot| k.get(dot));
            let at = self.at(&query.row, &Index::ZERO, &key.min(&self.op.keys - 1), &Index::ZERO);
            let score = self.op.score.with(&at, &[k.pack(&parts)]);
            let score = k.bind_vector(&key.less(&self.op.keys).select(score, f32::NEG_INFINITY));
            let greatest = across_components(k, Binary::Max, &score);
            k.store(&self.figures, &[query.slot.clone(), across.clone()], &greatest);
            score
        };
        self.own.iter().zip(&dots).map(score).collect()
    }

    fn weigh(&self, k: &mut KernelBuilder, scores: &[Expr]) {
        for (query, score) in self.own.iter().zip(scores) {
            let (old, greatest) = (k.get(query.peak), self.combined(k, query, Binary::Max));
            let peak = k.bind(&old.max(greatest));
            let (shrink, weights) = (k.bind(&(old - &peak).exp()), k.bind(&(score - &peak).exp()));
            let added = across_components(k, Binary::Add, &weights);
            k.set(query.peak, &peak);
            k.update(query.total, |total| total * &shrink + added);
            query.sums.iter().for_each(|&sum| k.update(sum, |held| held * &shrink));
            k.store(&self.weights, &[query.slot.clone(), quad(&self.across)], &weights);
        }
    }

    fn channel_quad(&self, number: usize) -> Index {
        &self.across + number * ACROSS
    }

    fn mix(&self, k: &mut KernelBuilder) {
        let last = self.matrices.columns() / VECTOR_WIDTH - 1;
        unrolled(k, &ACROSS.into(), UNROLL, &mut |k, keys| {
            for query in &self.own {
                let weights = k.components(&self.weights.at(&[query.slot.clone(), quad(&keys)]));
                for (key, weight) in weights.iter().enumerate() {
                    for (number, &sum) in query.sums.iter().enumerate() {
                        let value =
                            self.block.at(&[&keys * VECTOR_WIDTH + key, quad(self.channel_quad(number).min(&last))]);
                        k.update(sum, |held| held + value * weight);
                    }
                }
            }
        });
    }

    fn store(&self, k: &mut KernelBuilder, result: &Value, first_row: &Index) {
        for query in &self.own {
            let total = k.get(query.total);
            k.store(&self.figures, &[query.slot.clone(), self.across.clone()], &total);
        }
        k.barrier();
        for query in &self.own {
            let (total, exists) =
                (self.combined(k, query, Binary::Add), (first_row + &query.slot).less(self.matrices.rows()));
            for (number, &sum) in query.sums.iter().enumerate() {
                k.when(&(&exists & self.channel_quad(number).less(self.matrices.columns() / VECTOR_WIDTH)), |k| {
                    let (at, sum) =
                        (self.matrices.at(&self.batch, &query.row, &quad(self.channel_quad(number)), &[]), k.get(sum));
                    k.store(result, &at, &self.op.finished(&at, &sum, &total));
                });
            }
        }
    }
}
