//! The parts of a polynomial: atoms, and their products.

use super::{Dim, Index, Symbol};
use crate::{Expr, Key, Uses};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

#[derive(Clone, Hash)]
pub enum Atom {
    Symbol(Symbol),
    /// A position in `0..extent`. In a primitive, ids count its result's axes and then its inner ones.
    Axis {
        id: u32,
        extent: Dim,
    },
    /// Rounds down. The divisor is positive wherever the result is used.
    Div(Index, Index),
    /// The remainder of `Div`, which is never negative.
    Mod(Index, Index),
    Min(Index, Index),
    Max(Index, Index),
    /// An int32 expression, such as a position read from a tensor.
    Opaque(Expr),
}

/// Enough that a size which holds an expression gets a symbol of its own. See [`crate::Builder::brief`].
const OPAQUE_WEIGHT: u32 = 16;

impl Atom {
    fn uses(&self) -> Uses {
        match self {
            Atom::Symbol(_) => Uses { symbols: true, ..Uses::default() },
            Atom::Axis { id, extent } => Uses { axes: 1 << (*id).min(63), ..extent.uses() },
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => a.uses() | b.uses(),
            Atom::Opaque(expr) => expr.uses(),
        }
    }

    pub(super) fn weight(&self) -> u32 {
        match self {
            Atom::Symbol(_) | Atom::Axis { .. } => 1,
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                a.weight().saturating_add(b.weight()).saturating_add(1)
            }
            Atom::Opaque(_) => OPAQUE_WEIGHT,
        }
    }
}

/// A coefficient times a product of atoms.
#[derive(Clone, Hash)]
pub struct Term {
    pub coefficient: i64,
    pub(super) factors: Vec<Factor>,
}

/// An atom, with what is often asked of it worked out once.
#[derive(Clone)]
pub(super) struct Factor(Rc<(Key, Uses, Atom)>);

impl Factor {
    pub(super) fn new(atom: Atom) -> Factor {
        Factor(Rc::new((Key::of(&atom), atom.uses(), atom)))
    }

    pub(super) fn uses(&self) -> Uses {
        self.0.1
    }

    pub(super) fn key(&self) -> Key {
        self.0.0
    }

    pub(super) fn atom(&self) -> &Atom {
        &self.0.2
    }
}

impl Hash for Factor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Term {
    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.factors.iter().map(Factor::atom)
    }

    /// Each atom as a polynomial of its own.
    pub fn factors(&self) -> impl Iterator<Item = Index> {
        self.factors.iter().map(|factor| Term { coefficient: 1, factors: vec![factor.clone()] }.to_index())
    }

    pub fn uses(&self) -> Uses {
        self.factors.iter().fold(Uses::default(), |uses, factor| uses | factor.uses())
    }

    pub fn to_index(&self) -> Index {
        Index::from_terms(0, vec![self.clone()])
    }

    /// A graded order, which multiplication preserves; polynomial division needs that to end.
    pub(super) fn order(&self, other: &Term) -> std::cmp::Ordering {
        let by_keys = || self.factors.iter().map(Factor::key).cmp(other.factors.iter().map(Factor::key));
        other.factors.len().cmp(&self.factors.len()).then_with(by_keys)
    }

    pub(super) fn times(&self, other: &Term) -> Term {
        let mut factors = self.factors.clone();
        for factor in &other.factors {
            factors.insert(factors.partition_point(|held| held.key() < factor.key()), factor.clone());
        }
        Term { coefficient: self.coefficient.wrapping_mul(other.coefficient), factors }
    }
}
