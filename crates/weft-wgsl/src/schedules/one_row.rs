//! Products and attention with very few rows, as in generating text. A whole group works on each row.

use super::{begin, quad};
use weft_compiler::kernel::{VECTOR_WIDTH, component};
use weft_compiler::schedules::rows::Team;
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Kernel, KernelBuilder};
use weft_ir::{Attention, Combine, Dim, Expr, Index, MatMul, Type, Value, element_count, unflatten};

const LANES: usize = 256;

/// Four quads of columns are half a cache line, and leave most lanes for the depth.
const QUADS: usize = 4;

/// A lane takes this many steps in a row: as many as a word of packed weights holds.
const RUN: usize = 8;

/// Lanes that stand in `slices` rows, each with a vector. Gives the first row's lanes the sums of their columns.
fn add_slices(k: &mut KernelBuilder, slices: usize, across: usize, own: &Expr) -> Expr {
    let (lane, all) = (k.lane(), k.array(own.ty(), &[LANES as u32, VECTOR_WIDTH as u32], true));
    let vector = |place: Index| all.at(&[place, component()]);
    k.store(&all, &[lane.clone(), component()], own);
    k.barrier();
    let kept = slices.isqrt();
    let gather = |every: usize, count: usize| {
        (1..count).fold(vector(lane.clone()), |sum, n| sum + vector(&lane + n * every * across))
    };
    k.when(&lane.less(kept * across), |k| k.store(&all, &[lane.clone(), component()], &gather(kept, slices / kept)));
    k.barrier();
    gather(1, kept)
}

/// Stores a vector of columns, or those of them that exist.
fn store_quad(
    k: &mut KernelBuilder,
    columns: &Dim,
    number: &Index,
    vector: &Expr,
    put: &dyn Fn(&mut KernelBuilder, &Index, Expr),
) {
    if columns.is_multiple_of(VECTOR_WIDTH) {
        return k.when(&number.less(columns / VECTOR_WIDTH), |k| put(k, &quad(number), vector.clone()));
    }
    for (part, element) in k.components(vector).into_iter().enumerate() {
        let column = number * VECTOR_WIDTH + part;
        k.when(&column.less(columns), |k| put(k, &column, element));
    }
}

pub fn matmul(dialect: Dialect, result: &Value, op: &MatMul) -> Kernel {
    let (matrices, depth) = (Matrices::new(result, op.right.uses()), element_count(&op.depth));
    let quads = matrices.columns().div_ceil(VECTOR_WIDTH);
    let groups = [matrices.batches(), quads.div_ceil(QUADS), matrices.rows()];
    let (mut k, group) = begin(dialect, "one_row_matmul", &groups, LANES as u32, result);
    let (lane, slices) = (k.lane(), LANES / QUADS);
    let own = &group[1] * QUADS + &lane % QUADS;
    let column = quad(k.clamped(&own, &quads));
    let term = matrices.overshooting(&op.right, VECTOR_WIDTH) * op.left.with_flat_loads();
    let sum = k.variable(&Expr::zero(term.ty()), true);
    let add = |k: &mut KernelBuilder, step: Index| {
        k.update(sum, |held| held + term.at(&matrices.at(&group[0], &group[2], &column, &unflatten(&step, &op.depth))));
    };
    k.stride(&(&lane / QUADS), &(&depth / RUN), slices as i32, |k, run| {
        (0..RUN).for_each(|step| add(k, &run * RUN + step))
    });
    if !depth.is_multiple_of(RUN) {
        k.stride(&(&depth / RUN * RUN + &lane / QUADS), &depth, slices as i32, add);
    }
    let own_sum = k.get(sum);
    let total = add_slices(&mut k, slices, QUADS, &own_sum);
    k.when(&lane.less(QUADS), |k| {
        store_quad(k, matrices.columns(), &own, &total, &|k, column, sum| {
            let at = matrices.at(&group[0], &group[2], column, &[]);
            k.store(result, &at, &op.epilogue.with(&at, &[sum]));
        });
    });
    k.finish()
}

/// For each block of keys, a lane scores one key; then the lanes regroup, to mix the values by channels.
pub fn attention(dialect: Dialect, result: &Value, op: &Attention) -> Kernel {
    let matrices = Matrices::new(result, op.key.uses() | op.value.uses());
    let (mut k, group) =
        begin(dialect, "one_row_attention", &[matrices.batches(), matrices.rows()], LANES as u32, result);
    k.largest_baked = i64::MAX;
    let at =
        |channel: &Index, key: &Index, step: Index| matrices.at(&group[0], &group[1], channel, &[key.clone(), step]);
    let (lane, team, quads) = (k.lane(), Team { size: LANES as u32, vectors: true }, matrices.columns() / VECTOR_WIDTH);
    let across = match quads.as_constant() {
        Some(..=4) => 4,
        Some(..=16) => 16,
        _ => 64,
    };
    let channel = quad(k.clamped(&(&lane % across), &quads));
    let weights = k.array(Type::F32, &[LANES as u32], true);
    let (peak, total, mixed) =
        (k.variable(&f32::MIN.into(), false), k.variable(&0f32.into(), false), k.variable(&0f32.into(), true));

    let query = k.array(Type::F32, &[op.depth.as_constant().unwrap_or(0) as u32], true);
    k.stride(&lane, &(&op.depth / VECTOR_WIDTH), LANES as i32, |k, steps| {
        k.store(&query, &[quad(&steps)], &op.query.at(&at(&Index::ZERO, &Index::ZERO, quad(&steps))));
    });
    k.barrier();

    k.stride(&Index::ZERO, &op.keys, LANES as i32, |k, first| {
        let (key, dot) = (k.clamped(&(&first + &lane), &op.keys), k.variable(&0f32.into(), true));
        k.repeat(&(&op.depth / VECTOR_WIDTH), |k, steps| {
            k.update(dot, |held| held + query.at(&[quad(&steps)]) * op.key.at(&at(&Index::ZERO, &key, quad(&steps))));
        });
        let dot = k.get(dot);
        let [a, b, c, d] = k.components(&dot);
        let score = op.score.with(&at(&Index::ZERO, &key, Index::ZERO), &[a + b + c + d]);
        let score = k.bind(&(&first + &lane).less(&op.keys).select(score, f32::NEG_INFINITY));
        let (old, greatest) = (k.get(peak), team.share(k, Combine::Max, &score));
        let new = k.bind(&old.max(greatest));
        let (shrink, weight) = (k.bind(&(old - &new).exp()), k.bind(&(score - &new).exp()));
        k.set(peak, &new);
        k.update(total, |total| total * &shrink + &weight);
        k.update(mixed, |mixed| mixed * shrink);
        k.store(&weights, std::slice::from_ref(&lane), &weight);
        k.barrier();
        k.stride(&(&lane / across), &(&op.keys - &first).min(LANES), (LANES / across) as i32, |k, place| {
            let value = op.value.at(&at(&channel, &(&first + &place), Index::ZERO));
            k.update(mixed, |mixed| mixed + value * weights.at(&[place]));
        });
    });

    let (own_total, own_sum) = (k.get(total), k.get(mixed));
    let (total, sum) =
        (team.share(&mut k, Combine::Sum, &own_total), add_slices(&mut k, LANES / across, across, &own_sum));
    k.when(&lane.less(quads), |k| {
        let at = matrices.at(&group[0], &group[1], &channel, &[]);
        k.store(result, &at, &op.finished(&at, &sum, &total));
    });
    k.finish()
}
