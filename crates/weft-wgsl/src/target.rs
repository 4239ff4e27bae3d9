//! Chooses the schedule for each node.

use crate::hardware;
use crate::print::expand;
use crate::schedules::{attention, matmul};
use weft_compiler::{Dialect, DotProduct, Hardware, IsConstant, Kernel, Target, schedules};
use weft_ir::{DType, Node, Op, Result, Symbols, Value, axes};

/// Bindings cost time on every dispatch, and beyond this many a kernel gains little from more fusion.
const MOST_USEFUL_BUFFERS: usize = 16;

/// A device's limits and features. The default is what every WebGPU device offers.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub storage_buffers: usize,
    pub workgroup_memory: u32,
    pub has_subgroups: bool,
    pub has_packed_dot: bool,
    pub has_halves: bool,
}

impl Default for Capabilities {
    fn default() -> Capabilities {
        Capabilities {
            storage_buffers: 8,
            workgroup_memory: 16 << 10,
            has_subgroups: false,
            has_packed_dot: false,
            has_halves: false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub hardware: Hardware,
    pub storage_buffers: usize,
}

impl Gpu {
    /// A family's description, held to what the device allows.
    pub fn new(family: Hardware, allowed: Capabilities) -> Gpu {
        let hardware = Hardware {
            dot_product: if allowed.has_packed_dot { family.dot_product } else { DotProduct::None },
            has_subgroups: family.has_subgroups && allowed.has_subgroups,
            has_half_arithmetic: family.has_half_arithmetic && allowed.has_halves,
            workgroup_memory: family.workgroup_memory.min(allowed.workgroup_memory).max(1),
            ..family
        };
        Gpu { hardware, storage_buffers: allowed.storage_buffers }
    }
}

impl Default for Gpu {
    fn default() -> Gpu {
        Gpu::new(hardware::NVIDIA, Capabilities::default())
    }
}

impl Target for Gpu {
    fn dialect(&self) -> Dialect {
        // The result and the fault word take a binding each.
        let most_operands = self.storage_buffers.clamp(4, MOST_USEFUL_BUFFERS) - 2;
        Dialect {
            hardware: self.hardware,
            byte_addresses: false,
            most_operands,
            largest_baked: i64::MAX,
            expand,
            has_vector_form: |_| true,
        }
    }

    fn prepare(&self, node: Node, is_constant: IsConstant) -> Vec<Node> {
        matmul::prepare(node, is_constant)
    }

    fn variants(&self, node: &Node) -> Vec<u32> {
        match &node.op {
            Op::MatMul(_) => matmul::variants(),
            Op::Attention(op) => attention::variants(&self.hardware, &node.value, op),
            _ => schedules::variants(&self.hardware, node),
        }
    }

    fn best_variant(&self, hardware: &Hardware, node: &Node, symbols: &Symbols) -> u32 {
        match &node.op {
            Op::MatMul(op) => matmul::variant(hardware, &node.value, op, symbols),
            Op::Attention(op) => attention::variant(hardware, &node.value, op, symbols),
            _ => schedules::variant(hardware, node, symbols),
        }
    }

    fn kernels(&self, node: &Node, variant: u32) -> Result<Vec<Kernel>> {
        let dialect = self.dialect();
        let mut kernels = match &node.op {
            Op::MatMul(op) => matmul::kernels(dialect, &node.value, op, variant)?,
            Op::Attention(op) => attention::kernels(dialect, &node.value, op, variant),
            _ => schedules::kernels(dialect, node, variant)?,
        };

        // A schedule that stores single elements leaves the narrowing to a Map.
        if kernels.iter().any(|kernel| kernel.splits_words) {
            let wide = Value::new(DType::F32, node.value.shape());
            kernels = self.kernels(&Node::new(wide.clone(), node.op.clone(), &[]), variant)?;
            kernels.push(schedules::map(dialect, &node.value, &wide.at(&axes(0, wide.shape()))));
        }
        Ok(kernels)
    }

    /// With their sizes as parameters, the Maps that pack weights share a few pipelines.
    fn kernels_at_load(&self, node: &Node, variant: u32) -> Result<Vec<Kernel>> {
        match node.op {
            Op::Map(_) => schedules::kernels(Dialect { largest_baked: 1, ..self.dialect() }, node, variant),
            _ => self.kernels(node, variant),
        }
    }
}
