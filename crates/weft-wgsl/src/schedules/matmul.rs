//! Chooses how a matrix product or a convolution is cut into tiles. A convolution differs only in its left factor.
//!
//! A product with too few tiles for the GPU is also cut along its depth: within each group, or else across groups, whose
//! parts a second kernel adds.

use super::bytes::{self, Bytes};
use super::tiles::{Product, Tile};
use super::{FEW_ROWS, one_row};
use crate::Gpu;
use weft_compiler::kernel::VECTOR_WIDTH;
use weft_compiler::packing::pack_weights;
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{IsConstant, Kernel, Target, Tuning, schedules};
use weft_ir::{Combine, Dim, Expr, Index, MatMul, Node, Op, Reduce, Result, Symbols, Value};
use weft_ir::{axes, element_count, flatten};

/// 128×128 results. Its two stretches of factors fill the default 16 KiB of a group's memory, as the sliced tile's do.
const LARGE: Tile = Tile { side: 16, rows: 8, quads: 2, depth: 16, unroll: 1 };
const SMALL: Tile = Tile { side: 16, rows: 4, quads: 1, depth: 16, unroll: 2 };
/// 32×32 results, with four lanes on each.
const SLICED: Tile = Tile { side: 8, rows: 4, quads: 1, depth: 64, unroll: 2 };
/// Unrolled, the large tile leaves registers for only one group on a core, which then idles as a tile starts and ends.
const DEEP: Tile = Tile { unroll: 4, ..LARGE };
const DEEP_STEPS: i64 = 2048;

/// Groups that keep a large GPU busy. A small one loses little by having so many.
const BUSY_GROUPS: i64 = 256;

/// A part of a split product runs through at least this many steps.
const SHORTEST_PART: i64 = 64;

/// A second dispatch takes about as long as this many rounds of a tile.
const DISPATCH_ROUNDS: i64 = 16;

/// A tile is nearly all padding where the right factor has so few elements, or a shallow product so few results.
const TINY: i64 = 64;

#[derive(Clone, Copy)]
enum Schedule {
    Untiled,
    OneRow,
    Split,
    Sliced,
    Small,
    Large,
    Deep,
}

/// By their variants' numbers.
const SCHEDULES: [Schedule; 7] = [
    Schedule::Untiled,
    Schedule::OneRow,
    Schedule::Split,
    Schedule::Sliced,
    Schedule::Small,
    Schedule::Large,
    Schedule::Deep,
];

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

fn split_parts(groups: &Dim, steps: &Dim) -> Dim {
    Dim::from(BUSY_GROUPS).div_ceil(groups.max(1)).min(steps / SHORTEST_PART).max(1)
}

pub fn variant(gpu: &Gpu, result: &Value, op: &MatMul, symbols: &Symbols, tuning: Tuning) -> u32 {
    let (matrices, size) =
        (Matrices::new(result, op.right.uses()), |size: &Dim| size.try_evaluate(symbols).unwrap_or(1));
    let [small, large] = [SMALL, LARGE]
        .map(|tile| tile.counts(&matrices).iter().fold(1, |count: i64, extent| count.saturating_mul(size(extent))));
    let depth = size(&element_count(&op.depth));
    let steps = depth / as_bytes(gpu, result, op).map_or(1, |_| bytes::PER_WORD as i64);
    // A large tile does the work of four small ones in the time of three.
    let is_busy = tuning == Tuning::LargeTiles || large >= BUSY_GROUPS * 3 / 8;
    let is_large = is_busy && tuning != Tuning::SmallTiles && large.saturating_mul(3) <= small;
    let is_idle = tuning == Tuning::Balanced && small < BUSY_GROUPS && steps >= SLICED.depth as i64;
    let split_rounds = || steps / SMALL.depth as i64 / size(&split_parts(&small.into(), &steps.into()));
    let is_tiny = size(matrices.columns()).saturating_mul(size(&matrices.rows()).min(depth)) <= TINY && depth <= TINY;
    let schedule = match () {
        _ if is_tiny && small >= BUSY_GROUPS => Schedule::Untiled,
        _ if size(&matrices.rows()) <= FEW_ROWS && depth >= SMALL.depth as i64 => Schedule::OneRow,
        _ if is_large && steps >= DEEP_STEPS => Schedule::Deep,
        _ if is_large => Schedule::Large,
        _ if is_idle && steps / SLICED.depth as i64 <= split_rounds() + DISPATCH_ROUNDS => Schedule::Sliced,
        _ if is_idle => Schedule::Split,
        _ => Schedule::Small,
    };
    schedule as u32
}

pub fn kernels(gpu: &Gpu, result: &Value, op: &MatMul, variant: u32) -> Result<Vec<Kernel>> {
    let tile = match SCHEDULES[variant as usize] {
        Schedule::Untiled => {
            return schedules::kernels(gpu.dialect(), &Node::new(result.clone(), Op::MatMul(op.clone()), &[]), 0);
        }
        Schedule::OneRow => return Ok(vec![one_row::matmul(gpu.dialect(), result, op)]),
        Schedule::Split => return split(gpu, result, op),
        Schedule::Sliced => SLICED,
        Schedule::Small => SMALL,
        Schedule::Large => LARGE,
        Schedule::Deep => DEEP,
    };
    let product = Product::new(result, op, tile, as_bytes(gpu, result, op));
    Ok(vec![product.kernel(gpu.dialect(), result, None, &op.epilogue.with_flat_loads())])
}

fn split(gpu: &Gpu, result: &Value, op: &MatMul) -> Result<Vec<Kernel>> {
    let (product, ty) = (Product::new(result, op, SMALL, as_bytes(gpu, result, op)), op.left.ty());
    let parts = split_parts(&element_count(&SMALL.counts(&product.matrices)), &element_count(&product.depth));
    let partial = Value::new(ty.dtype(), &[std::slice::from_ref(&parts), result.shape()].concat());
    let term = partial.at(&[vec![Index::axis(result.rank(), &parts)], axes(0, result.shape())].concat());
    let sum = Reduce { combine: Combine::Sum, window: vec![parts.clone()], term, epilogue: op.epilogue.clone() };
    let mut kernels = vec![product.kernel(gpu.dialect(), &partial, Some(&parts), &Expr::variable(0, ty))];
    kernels.extend(schedules::kernels(gpu.dialect(), &Node::new(result.clone(), Op::Reduce(sum), &[]), 0)?);
    Ok(kernels)
}
