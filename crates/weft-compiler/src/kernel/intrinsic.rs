//! Operations that only some devices have.

use weft_ir::Combine;

/// A schedule uses one only where its [`crate::Hardware`] has it, and a printer refuses a kernel with any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intrinsic {
    /// For each component of two vectors of words, the sum of the products of their int16 halves.
    DotInt16,
    /// Likewise, of their signed bytes.
    DotInt8,
    /// WebAssembly's relaxed form of that, added to a third vector. [`crate::DotProduct`] says what it makes of a
    /// second operand's top bits.
    RelaxedDotAdd,
    /// Likewise, but each int16 half of the third vector gains the two products at its own place.
    RelaxedDotAddInt16,
    /// The float16 in the low half of a word.
    UnpackHalf,
    /// The four float16s of a uint64, as a vector.
    UnpackHalves,
    /// The reverse of that.
    PackHalves,
    /// Rounds a vector, or spreads a scalar, to four float16s. Their register counts as a vector of float32, but may
    /// only be moved, or given to this intrinsic and the next two.
    ToHalves,
    FromHalves,
    MultiplyAddHalves,
    /// Combines a scalar from each invocation of the subgroup.
    SubgroupReduce(Combine),
    /// True on one invocation of each subgroup.
    SubgroupElect,
    /// The subgroup's number within its workgroup.
    SubgroupId,
    SubgroupCount,
}
