//! Chooses the schedule for each node.

use crate::dialect::DIALECT;
use crate::{Tier, frame};
use weft_compiler::{Dialect, Kernel, Target, schedules};
use weft_ir::{Node, Result, Symbols, ensure};

#[derive(Clone, Copy)]
pub struct Cpu {
    pub tier: Tier,
}

impl Cpu {
    pub fn new(tier: Tier) -> Cpu {
        Cpu { tier }
    }
}

impl Target for Cpu {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn variant(&self, node: &Node, symbols: &Symbols) -> u32 {
        schedules::variant(DIALECT, node, symbols)
    }

    fn kernels(&self, node: &Node, variant: u32) -> Result<Vec<Kernel>> {
        let kernels = schedules::kernels(DIALECT, node, variant)?;
        for kernel in &kernels {
            let bytes = frame::array_offset(kernel, kernel.arrays.len());
            ensure!(bytes <= frame::SCRATCH_BYTES.into(), Internal, "{} needs {bytes} bytes of scratch", kernel.name);
        }
        Ok(kernels)
    }
}
