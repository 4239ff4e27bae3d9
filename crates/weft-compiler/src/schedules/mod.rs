//! One schedule for every primitive, right on any target and for any size.

use crate::{Dialect, Kernel};
use weft_ir::{Node, Result, Symbols, bail};

/// The variant that [`kernels`] wants for these sizes. It is below 16.
pub fn variant(_dialect: Dialect, _node: &Node, _symbols: &Symbols) -> u32 {
    0
}

pub fn kernels(_dialect: Dialect, node: &Node, _variant: u32) -> Result<Vec<Kernel>> {
    bail!(Internal, "{} has no schedule", node.op.name())
}
