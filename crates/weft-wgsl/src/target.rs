//! Chooses the schedule for each node.

use crate::print::expand;
use crate::schedules::{attention, matmul, one_row, subgroups};
use weft_compiler::{Dialect, IsConstant, Kernel, Target, Tuning, schedules};
use weft_ir::{Node, Op, Result, Symbols};

/// The device's limits and features. The default is what every WebGPU device offers.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub storage_buffers: usize,
    pub shared_bytes: u32,
    pub has_subgroups: bool,
    pub has_packed_dot: bool,
}

impl Default for Gpu {
    fn default() -> Gpu {
        Gpu { storage_buffers: 8, shared_bytes: 16384, has_subgroups: false, has_packed_dot: false }
    }
}

/// Bindings cost time on every dispatch, and beyond this many a kernel gains little from more fusion.
const MOST_USEFUL_BUFFERS: usize = 16;

impl Target for Gpu {
    fn dialect(&self) -> Dialect {
        // The result and the fault word take a binding each.
        let most_operands = self.storage_buffers.clamp(4, MOST_USEFUL_BUFFERS) - 2;
        let share = if self.has_subgroups { subgroups::share } else { |_: &mut _, _, _, _: &_| None };
        Dialect { lanes: 128, byte_addresses: false, most_operands, expand, has_vector_form: |_| true, share }
    }

    fn merges_siblings(&self) -> bool {
        true
    }

    fn prepare(&self, node: Node, is_constant: IsConstant) -> Vec<Node> {
        matmul::prepare(node, is_constant)
    }

    fn variant(&self, node: &Node, symbols: &Symbols, tuning: Tuning) -> u32 {
        match &node.op {
            Op::MatMul(op) => matmul::variant(self, &node.value, op, symbols, tuning),
            Op::Attention(op) => attention::variant(&node.value, op, self.shared_bytes, symbols, tuning),
            _ => schedules::variant(self.dialect(), node, symbols),
        }
    }

    fn kernels(&self, node: &Node, variant: u32) -> Result<Vec<Kernel>> {
        let (dialect, result) = (self.dialect(), &node.value);
        match &node.op {
            Op::MatMul(op) => matmul::kernels(self, result, op, variant),
            Op::Attention(op) if variant == 0 => Ok(vec![one_row::attention(dialect, result, op)]),
            Op::Attention(op) => Ok(vec![attention::kernel(dialect, result, op, variant)]),
            _ => schedules::kernels(dialect, node, variant),
        }
    }
}
