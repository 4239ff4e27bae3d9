//! Chooses how a matmul is divided among workgroups. A convolution is a matmul whose left operand does im2col as it is
//! read.
//!
//! One with too few tiles to fill the GPU also takes split-K: its depth is divided within each workgroup, or else among
//! several, whose partial sums a second kernel adds.

use super::bytes::{self, Bytes};
use super::tiles::{Tile, TiledMatMul};
use super::{FEW_ROWS, halves, matvec};
use weft_compiler::kernel::VECTOR_WIDTH;
use weft_compiler::packing::{Packer, WordOrder};
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Hardware, IsConstant, Kernel, schedules};
use weft_ir::{Combine, DType, Dim, Expr, Index, MatMul, Node, Op, Reduce, Result, Statistic, Symbols, Value};
use weft_ir::{axes, element_count, flatten, unflatten};

/// 128×128 results. Its two blocks of operands fill the default 16 KiB of a workgroup's memory, as the sliced tile's
/// do.
const LARGE: Tile = Tile { side: 16, rows: 8, column_vectors: 2, depth: 16, unroll: 1 };
const SMALL: Tile = Tile { side: 16, rows: 4, column_vectors: 1, depth: 16, unroll: 2 };
/// 32×32 results, with split-K among four invocations.
const SLICED: Tile = Tile { side: 8, rows: 4, column_vectors: 1, depth: 64, unroll: 2 };
/// Unrolled, the large tile leaves registers for only one workgroup on a core, which then idles as a tile starts and
/// ends.
const DEEP: Tile = Tile { unroll: 4, ..LARGE };
const DEEP_STEPS: i64 = 1024;

const SLICED_COLUMNS: i64 = (SLICED.side * VECTOR_WIDTH) as i64;

/// A large tile does the work of four small ones in the time of so many, plus that of a few steps at its start and end.
const LARGE_COST: f64 = 3.5;
const LARGE_IDLE_STEPS: f64 = 256.0;

/// A part of a split matmul runs through at least this many steps.
const SHORTEST_PART: i64 = 64;

/// A second dispatch takes about as long as this many rounds of a tile.
const DISPATCH_ROUNDS: i64 = 16;

/// A tile is nearly all padding where the right operand has so few elements, or a shallow matmul so few results.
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
    let last = node.value.rank() - 1;
    let columns = &node.value.shape()[last];
    let is_aligned = op.right.as_load().is_some_and(|(value, at)| {
        let start = flatten(at, value.shape()) - Index::axis(last, columns);
        let is_loadable = !value.dtype().is_narrow() || value.dtype() == DType::F16;
        is_loadable && !start.uses().has_axis(last) && start.is_multiple_of(VECTOR_WIDTH)
    });

    let width = columns.div_ceil(VECTOR_WIDTH) * VECTOR_WIDTH;
    let mut packer = Packer::new(&node, &op.depth, width, WordOrder::HalvesByColumn);
    let is_packable = !is_aligned && columns.as_constant().is_some();
    let packed = if is_packable { packer.weights(&op.right, is_constant) } else { None };

    // Weights are small, whereas the products of two activations may well overflow a float16.
    let allows_halves = op.allows_halves && op.right.loads().iter().all(|(value, _)| is_constant(value));
    packer.finish(MatMul { right: packed.unwrap_or_else(|| op.right.clone()), allows_halves, ..op.clone() })
}

/// How many parts split-K makes of the depth, for so many tiles.
fn split_parts(hardware: &Hardware, tiles: &Dim, steps: &Dim) -> Dim {
    Dim::from(hardware.busy_workgroups).div_ceil(tiles.max(1)).min(steps / SHORTEST_PART).max(1)
}

/// Tiles run in waves of one on each core, and the last wave takes as long however few it has.
fn prefers_large(hardware: &Hardware, large_tiles: i64, small_tiles: i64, steps: i64) -> bool {
    let cores = (hardware.busy_workgroups / 2).max(1);
    let waves = |tiles: i64| (tiles as f64 / cores as f64).ceil();
    waves(large_tiles) * (LARGE_COST + LARGE_IDLE_STEPS / steps as f64) <= waves(small_tiles)
}

pub fn variants() -> Vec<u32> {
    (0..SCHEDULES.len() as u32).collect()
}

pub fn variant(hardware: &Hardware, result: &Value, op: &MatMul, symbols: &Symbols) -> u32 {
    let size = |size: &Dim| size.try_evaluate(symbols).unwrap_or(1);
    let matrices = Matrices::new(result, op.right.uses());
    let rows = size(&matrices.rows());
    let depth = size(&element_count(&op.depth));
    let steps = depth / Bytes::of(hardware, result, op).map_or(1, |_| bytes::PER_WORD as i64);
    let [small, large] = [SMALL, LARGE]
        .map(|tile| tile.counts(&matrices).iter().fold(1, |count: i64, extent| count.saturating_mul(size(extent))));

    let busy = hardware.busy_workgroups;
    let in_halves = halves::suit(hardware, op);
    let short_sums = |tile: Tile| if in_halves { tile.rows * tile.column_vectors / 2 } else { 0 };
    let fits = |tile: Tile| tile.registers() + short_sums(tile) <= hardware.vector_registers;
    let is_large = fits(LARGE) && prefers_large(hardware, large, small, steps);
    let is_narrow = size(matrices.columns()) <= SLICED_COLUMNS && steps >= SLICED.depth as i64;
    let is_idle = small < busy && steps >= SLICED.depth as i64;
    let is_tiny = size(matrices.columns()).saturating_mul(rows.min(depth)) <= TINY && depth <= TINY;
    let split_rounds = || steps / SMALL.depth as i64 / size(&split_parts(hardware, &small.into(), &steps.into()));

    let schedule = match () {
        _ if is_tiny && small >= busy => Schedule::Untiled,
        _ if rows <= FEW_ROWS && depth >= SMALL.depth as i64 => Schedule::OneRow,
        _ if is_large && steps >= DEEP_STEPS && fits(DEEP) => Schedule::Deep,
        _ if is_large => Schedule::Large,
        _ if is_idle && steps / SLICED.depth as i64 <= split_rounds() + DISPATCH_ROUNDS => Schedule::Sliced,
        _ if is_idle => Schedule::Split,
        _ if is_narrow => Schedule::Sliced,
        _ => Schedule::Small,
    };
    schedule as u32
}

pub fn kernels(dialect: Dialect, result: &Value, op: &MatMul, variant: u32) -> Result<Vec<Kernel>> {
    let tile = match SCHEDULES[variant as usize] {
        Schedule::OneRow => return Ok(vec![matvec::kernel(dialect, result, op)]),
        _ if !op.statistics.is_empty() => return after_norm(dialect, result, op, variant),
        Schedule::Untiled => {
            return schedules::kernels(dialect, &Node::new(result.clone(), Op::MatMul(op.clone()), &[]), 0);
        }
        Schedule::Split => return split(dialect, result, op),
        Schedule::Sliced => SLICED,
        Schedule::Small => SMALL,
        Schedule::Large => LARGE,
        Schedule::Deep => DEEP,
    };
    let tiled = TiledMatMul::new(&dialect.hardware, result, op, tile);
    Ok(vec![tiled.kernel(dialect, result, None, &op.epilogue.with_flat_loads())])
}

/// Many tiles read each row, so its norm is a kernel of its own again.
fn after_norm(dialect: Dialect, result: &Value, op: &MatMul, variant: u32) -> Result<Vec<Kernel>> {
    let rows = &result.shape()[..result.rank() - 1];
    let depth = element_count(&op.depth);
    let normalised = Value::new(DType::F32, &[rows, std::slice::from_ref(&depth)].concat());
    let at = [axes(0, rows), vec![Index::ZERO], unflatten(&Index::axis(rows.len(), &depth), &op.depth)].concat();
    let placed = |expr: &Expr| expr.with_flat_loads().at(&at);

    let statistics = op.statistics.iter().map(|statistic| Statistic { term: placed(&statistic.term), ..*statistic });
    let norm = Op::Normalise { row_axes: 1, statistics: statistics.collect(), result: placed(&op.left.value()) };
    let norm = Node::new(normalised.clone(), norm, &[]);
    let mut all =
        schedules::kernels(dialect, &norm, schedules::variant(&dialect.hardware, &norm, &Symbols::default()))?;

    let left = normalised.at(&[axes(0, rows), vec![flatten(&axes(result.rank(), &op.depth), &op.depth)]].concat());
    all.extend(kernels(dialect, result, &MatMul { statistics: Vec::new(), left: left.into(), ..op.clone() }, variant)?);
    Ok(all)
}

/// Split-K across workgroups.
fn split(dialect: Dialect, result: &Value, op: &MatMul) -> Result<Vec<Kernel>> {
    let tiled = TiledMatMul::new(&dialect.hardware, result, op, SMALL);
    let ty = op.left.ty();
    let parts =
        split_parts(&dialect.hardware, &element_count(&SMALL.counts(&tiled.matrices)), &element_count(&tiled.depth));
    let partial = Value::new(ty.dtype(), &[std::slice::from_ref(&parts), result.shape()].concat());
    let term = partial.at(&[vec![Index::axis(result.rank(), &parts)], axes(0, result.shape())].concat());
    let sum = Reduce { combine: Combine::Sum, window: vec![parts.clone()], term, epilogue: op.epilogue.clone() };
    let mut kernels = vec![tiled.kernel(dialect, &partial, Some(&parts), &Expr::variable(0, ty))];
    kernels.extend(schedules::kernels(dialect, &Node::new(result.clone(), Op::Reduce(sum), &[]), 0)?);
    Ok(kernels)
}
