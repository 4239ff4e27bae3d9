//! Chooses between the two schedules of attention. Neither stores the scores: both take the keys a block at a time,
//! with an online softmax.

mod decoding;
mod masks;
mod prefill;

use super::FEW_ROWS;
use weft_compiler::schedules::tiling::Matrices;
use weft_compiler::{Dialect, Hardware, Kernel};
use weft_ir::{Attention, Dim, Index, Symbols, Value};

/// The other variants are [`prefill`]'s, by the queries that an invocation takes.
const DECODING: u32 = 0;
const SPLIT_DECODING: u32 = 8;
/// A workgroup for each query, which has the least to do for each key.
const DECODING_APART: u32 = 9;

/// Up to this many keys, one workgroup is through them about as soon as a second dispatch would start.
const FEW_KEYS: i64 = 256;

/// More queries than this for each new token are no group of heads, but a sequence of fixed length.
const LARGEST_GROUP: i64 = 128;

/// An attention as batches of matrices. The rows are all the queries that share their keys: each new token's, for each
/// head of a group.
struct Problem<'a> {
    op: &'a Attention,
    result: &'a Value,
    matrices: Matrices<'a>,
    /// The widths of a key and of a value, which are known multiples of four.
    depth: usize,
    channels: usize,
}

impl<'a> Problem<'a> {
    fn new(result: &'a Value, op: &'a Attention) -> Problem<'a> {
        let matrices = Matrices::new(result, op.key.uses() | op.value.uses());
        let [depth, channels] = [&op.depth, matrices.columns()].map(|size| size.as_constant().unwrap_or(0) as usize);
        Problem { op, result, matrices, depth, channels }
    }

    /// The rows for each new token, if the number of those is a symbol.
    fn grouped_heads(&self) -> i64 {
        self.matrices.row_extents().iter().filter_map(Dim::as_constant).product()
    }

    /// Where the query is read.
    fn query_at(&self, batch: &Index, row: &Index, step: &Index) -> Vec<Index> {
        self.matrices.at(batch, row, &Index::ZERO, &[Index::ZERO, step.clone()])
    }

    fn key_at(&self, batch: &Index, key: &Index, step: &Index) -> Vec<Index> {
        self.matrices.at(batch, &Index::ZERO, &Index::ZERO, &[key.clone(), step.clone()])
    }

    fn score_at(&self, batch: &Index, row: &Index, key: &Index) -> Vec<Index> {
        self.matrices.at(batch, row, &Index::ZERO, &[key.clone(), Index::ZERO])
    }

    fn value_at(&self, batch: &Index, key: &Index, channel: &Index) -> Vec<Index> {
        self.matrices.at(batch, &Index::ZERO, channel, &[key.clone(), Index::ZERO])
    }
}

pub fn variants(hardware: &Hardware, result: &Value, op: &Attention) -> Vec<u32> {
    [prefill::variants(hardware, &Problem::new(result, op)), vec![DECODING, SPLIT_DECODING, DECODING_APART]].concat()
}

pub fn variant(hardware: &Hardware, result: &Value, op: &Attention, symbols: &Symbols) -> u32 {
    let size = |size: &Dim| size.try_evaluate(symbols).unwrap_or(1);
    let problem = Problem::new(result, op);
    let rows = size(&problem.matrices.rows());
    let has_tokens = problem.matrices.rows().as_constant().is_none();
    let group = if has_tokens { problem.grouped_heads().min(LARGEST_GROUP) } else { 2 };
    let batches = size(&problem.matrices.batches());
    let keys = size(&op.keys);

    if rows > FEW_ROWS * group
        && let Some(variant) = prefill::variant(hardware, &problem, batches, rows, keys)
    {
        return variant;
    }

    let busy = hardware.busy_workgroups;
    match () {
        _ if batches.saturating_mul(rows) <= busy && keys <= FEW_KEYS => DECODING_APART,
        _ if size(&decoding::unsplit_workgroups(&problem)) < busy && keys > FEW_KEYS => SPLIT_DECODING,
        _ => DECODING,
    }
}

pub fn kernels(dialect: Dialect, result: &Value, op: &Attention, variant: u32) -> Vec<Kernel> {
    let problem = Problem::new(result, op);
    match variant {
        DECODING => vec![decoding::whole(dialect, &problem, decoding::rows_of(&problem))],
        DECODING_APART => vec![decoding::whole(dialect, &problem, 1)],
        SPLIT_DECODING => decoding::split(dialect, &problem),
        queries => vec![prefill::kernel(dialect, &problem, queries as usize)],
    }
}
