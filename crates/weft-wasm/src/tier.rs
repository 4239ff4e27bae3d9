//! The instruction sets that code is generated for, and how to find the best that an engine has.

use crate::print::probe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    Scalar,
    Simd,
    /// Adds fused multiply-add.
    RelaxedSimd,
}

impl Tier {
    /// The fastest comes first.
    pub const ALL: [Tier; 3] = [Tier::RelaxedSimd, Tier::Simd, Tier::Scalar];

    pub fn name(self) -> &'static str {
        match self {
            Tier::Scalar => "scalar",
            Tier::Simd => "simd",
            Tier::RelaxedSimd => "relaxed-simd",
        }
    }

    pub fn from_name(name: &str) -> Option<Tier> {
        Tier::ALL.into_iter().find(|tier| tier.name() == name)
    }

    /// A module that `WebAssembly.validate` accepts only where this tier runs.
    pub fn probe(self) -> Vec<u8> {
        probe(self)
    }
}
