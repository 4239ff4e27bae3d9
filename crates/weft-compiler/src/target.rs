//! What the compiler needs to know of a back end.

use crate::{Kernel, KernelBuilder};
use weft_ir::{Combine, Expr, Node, Result, Symbols, Value};

/// How a target wants its kernels spelled.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// Lanes in a group of a generic schedule: 1 on a CPU, a power of two on a GPU.
    pub lanes: u32,
    /// Whether memory is flat and addressed by bytes. See [`crate::kernel::Access`].
    pub byte_addresses: bool,
    /// The most tensors that one node may read.
    pub most_operands: usize,
    /// Rewrites a unary or binary operation that the printer lacks into ones that it has.
    pub expand: fn(&Expr) -> Option<Expr>,
    /// Whether the printer has a vector form of this operation on 32-bit or bool operands. If not, it is computed a
    /// component at a time.
    pub has_vector_form: fn(&Expr) -> bool,
    /// The target's own [`crate::schedules::rows::Team::share`] for so many lanes, if it has one for this type.
    pub share: fn(&mut KernelBuilder, u32, Combine, &Expr) -> Option<Expr>,
}

impl Dialect {
    pub fn is_serial(&self) -> bool {
        self.lanes == 1
    }
}

/// Whether a tensor is fixed when the model loads.
pub type IsConstant<'a> = &'a dyn Fn(&Value) -> bool;

/// Which tiles to prefer for products. The best choice depends on a GPU's width, which WebGPU does not tell.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tuning {
    #[default]
    Balanced,
    Unsplit,
    SmallTiles,
    LargeTiles,
}

impl Tuning {
    pub fn from_name(name: &str) -> Option<Tuning> {
        Some(match name {
            "balanced" => Tuning::Balanced,
            "unsplit" => Tuning::Unsplit,
            "small-tiles" => Tuning::SmallTiles,
            "large-tiles" => Tuning::LargeTiles,
            _ => return None,
        })
    }
}

pub trait Target {
    fn dialect(&self) -> Dialect;

    /// Whether one wide product beats several narrow ones, as it does where a dispatch is dear and groups are many.
    fn merges_siblings(&self) -> bool {
        false
    }

    /// The last pass, after fusion: replaces a node by several, of which the last defines the same value. This is
    /// where an operand is packed, by a Map of its own. A node that depends on constants alone runs once, at load.
    /// A MatMul arrives with its columns as its result's last axis.
    fn prepare(&self, node: Node, _is_constant: IsConstant) -> Vec<Node> {
        vec![node]
    }

    /// Which schedule suits the sizes of this run, such as one row or many. Called when sizes change, so keep it cheap.
    /// Each variant must be right for every size that selects it.
    fn variant(&self, _node: &Node, _symbols: &Symbols, _tuning: Tuning) -> u32 {
        0
    }

    /// The kernels that compute a [`crate::Signature`]'s node, to be run in order. Any buffer of theirs that is neither
    /// the result nor an operand is scratch, which lives for this node alone and starts with arbitrary contents.
    fn kernels(&self, node: &Node, variant: u32) -> Result<Vec<Kernel>>;
}
