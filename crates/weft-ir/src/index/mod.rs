//! Integer polynomials, which serve both as sizes ([`Dim`]) and as positions ([`Index`]).
//!
//! They are kept in a normal form, so that equal ones compare equal, and a reshape followed by its inverse leaves no
//! division behind. The host computes them in 64 bits, and a device in 32.

mod bounds;
mod division;

use crate::{Binary, Expr, ExprKind, Key, Result, Substitution, Type, Uses, error};
use std::hash::{Hash, Hasher};
use std::ops;
use std::rc::Rc;

/// An [`Index`] that holds no axis.
pub type Dim = Index;

/// A size that is known only when the model runs. It fits 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    pub id: u32,
    /// Whether it may be negative.
    pub signed: bool,
}

impl Symbol {
    /// 1 in a run that continues its caches where they are, and otherwise 0. See [`crate::Op::Append`].
    pub const IN_PLACE: Symbol = Symbol { id: 0, signed: false };
}

/// The values of the symbols that are bound so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbols(Vec<Option<i64>>);

impl Symbols {
    pub fn get(&self, symbol: Symbol) -> Option<i64> {
        self.0.get(symbol.id as usize).copied().flatten()
    }

    pub fn set(&mut self, symbol: Symbol, value: i64) {
        let slot = symbol.id as usize;
        self.0.resize(self.0.len().max(slot + 1), None);
        self.0[slot] = Some(value);
    }

    /// Takes every binding that `other` has, and keeps the rest.
    pub fn overlay(&mut self, other: &Symbols) {
        self.0.resize(self.0.len().max(other.0.len()), None);
        self.0.iter_mut().zip(&other.0).for_each(|(own, new)| *own = new.or(*own));
    }
}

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

impl Atom {
    fn weight(&self) -> u32 {
        match self {
            Atom::Symbol(_) | Atom::Axis { .. } => 1,
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                a.weight().saturating_add(b.weight()).saturating_add(1)
            }
            Atom::Opaque(_) => OPAQUE_WEIGHT,
        }
    }
}

const OPAQUE_WEIGHT: u32 = 16;

/// A coefficient times a product of atoms.
#[derive(Clone, Hash)]
pub struct Term {
    pub coefficient: i64,
    factors: Vec<Factor>,
}

#[derive(Clone)]
struct Factor(Rc<(Key, Uses, Atom)>);

impl Factor {
    fn key(&self) -> Key {
        self.0.0
    }

    fn atom(&self) -> &Atom {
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
        self.factors.iter().fold(Uses::default(), |uses, factor| uses | factor.0.1)
    }

    pub fn to_index(&self) -> Index {
        Index::from_terms(0, vec![self.clone()])
    }

    /// A graded order, which multiplication preserves; polynomial division needs that to end.
    fn order(&self, other: &Term) -> std::cmp::Ordering {
        let by_keys = || self.factors.iter().map(Factor::key).cmp(other.factors.iter().map(Factor::key));
        other.factors.len().cmp(&self.factors.len()).then_with(by_keys)
    }

    fn times(&self, other: &Term) -> Term {
        let mut factors = self.factors.clone();
        for factor in &other.factors {
            factors.insert(factors.partition_point(|held| held.key() < factor.key()), factor.clone());
        }
        Term { coefficient: self.coefficient.wrapping_mul(other.coefficient), factors }
    }
}

#[derive(Clone)]
pub struct Index {
    constant: i64,
    variable: Option<Rc<Variable>>,
}

struct Variable {
    key: Key,
    uses: Uses,
    range: (i64, i64),
    weight: u32,
    terms: Vec<Term>,
}

impl Index {
    pub const ZERO: Index = Index::constant(0);
    pub const ONE: Index = Index::constant(1);

    pub const fn constant(constant: i64) -> Index {
        Index { constant, variable: None }
    }

    pub fn symbol(symbol: Symbol) -> Index {
        Index::from_atom(Atom::Symbol(symbol))
    }

    pub fn axis(id: usize, extent: &Dim) -> Index {
        if *extent == 1 { Index::ZERO } else { Index::from_atom(Atom::Axis { id: id as u32, extent: extent.clone() }) }
    }

    /// The value of an expression that fits 32 bits. A position that comes from data goes through
    /// [`Expr::checked`] or a clamp first.
    pub fn from_expr(expr: &Expr) -> Index {
        match expr.kind() {
            ExprKind::Constant(value) => Index::constant(value.as_i64()),
            ExprKind::Index(index) => index.clone(),
            _ if expr.ty() != Type::I32 => Index::from_expr(&expr.cast(Type::I32)),
            _ => Index::from_atom(Atom::Opaque(expr.clone())),
        }
    }

    fn from_atom(atom: Atom) -> Index {
        let uses = match &atom {
            Atom::Symbol(_) => Uses { symbols: true, ..Uses::default() },
            Atom::Axis { id, extent } => Uses { axes: 1 << (*id).min(63), ..extent.uses() },
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => a.uses() | b.uses(),
            Atom::Opaque(expr) => expr.uses(),
        };
        let factor = Factor(Rc::new((Key::of(&atom), uses, atom)));
        Index::from_terms(0, vec![Term { coefficient: 1, factors: vec![factor] }])
    }

    fn from_terms(mut constant: i64, unordered: Vec<Term>) -> Index {
        let mut terms: Vec<Term> = Vec::with_capacity(unordered.len());
        for term in unordered {
            if term.factors.is_empty() {
                constant = constant.wrapping_add(term.coefficient);
                continue;
            }
            match terms.binary_search_by(|held| held.order(&term)) {
                Ok(at) => terms[at].coefficient = terms[at].coefficient.wrapping_add(term.coefficient),
                Err(at) => terms.insert(at, term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        if terms.is_empty() {
            return Index::constant(constant);
        }
        let uses = terms.iter().fold(Uses::default(), |uses, term| uses | term.uses());
        let weight = terms.iter().flat_map(Term::atoms).map(Atom::weight).fold(0, u32::saturating_add);
        let variable = Variable { key: Key::of(&terms), uses, weight, range: bounds::range_of_sum(&terms), terms };
        Index { constant, variable: Some(Rc::new(variable)) }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.variable.is_none().then_some(self.constant)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { coefficient: 1, factors }] if self.constant == 0 && factors.len() == 1 => Some(factors[0].atom()),
            _ => None,
        }
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        if let Some(Atom::Symbol(symbol)) = self.as_atom() { Some(*symbol) } else { None }
    }

    pub fn as_axis(&self) -> Option<usize> {
        if let Some(Atom::Axis { id, .. }) = self.as_atom() { Some(*id as usize) } else { None }
    }

    /// The terms other than the constant one.
    pub fn terms(&self) -> &[Term] {
        self.variable.as_ref().map_or(&[], |variable| &variable.terms)
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    fn all_terms(&self) -> Vec<Term> {
        let mut terms = self.terms().to_vec();
        if self.constant != 0 {
            terms.push(Term { coefficient: self.constant, factors: Vec::new() });
        }
        terms
    }

    pub fn uses(&self) -> Uses {
        self.variable.as_ref().map_or_else(Uses::default, |variable| variable.uses)
    }

    /// Roughly how long it is when written out.
    pub fn weight(&self) -> u32 {
        self.variable.as_ref().map_or(0, |variable| variable.weight)
    }

    /// Whether the host can compute it from the symbols alone.
    pub fn is_closed(&self) -> bool {
        self.uses().is_closed()
    }

    /// As an int32 expression.
    pub fn expr(&self) -> Expr {
        Expr::index(self, Type::I32)
    }

    pub fn less(&self, other: impl Into<Index>) -> Expr {
        self.compare(Binary::Less, &other.into())
    }

    pub fn less_equal(&self, other: impl Into<Index>) -> Expr {
        self.compare(Binary::LessEqual, &other.into())
    }

    pub fn equal(&self, other: impl Into<Index>) -> Expr {
        self.compare(Binary::Equal, &other.into())
    }

    /// Whether it lies in `0..extent`.
    pub fn within(&self, extent: &Dim) -> Expr {
        Index::ZERO.less_equal(self) & self.less(extent)
    }

    fn compare(&self, op: Binary, other: &Index) -> Expr {
        Expr::index(self, Type::I64).binary(op, &Expr::index(other, Type::I64))
    }

    /// How far the value moves for each step along an axis, if that is the same everywhere.
    pub fn stride(&self, axis: usize) -> Option<Dim> {
        let mut steps = Vec::new();
        for term in self.terms().iter().filter(|term| term.uses().has_axis(axis)) {
            let mut step = term.clone();
            let is_axis = |atom: &Atom| matches!(atom, Atom::Axis { id, .. } if *id as usize == axis);
            step.factors.remove(term.atoms().position(is_axis)?);
            steps.push(step);
        }
        Some(Index::from_terms(0, steps)).filter(Index::is_closed)
    }

    /// The value of a closed polynomial, or `None` while one of its symbols is unbound. It saturates.
    pub fn try_evaluate(&self, symbols: &Symbols) -> Option<i64> {
        let mut sum = self.constant;
        for term in self.terms() {
            let mut product = term.coefficient;
            for atom in term.atoms() {
                product = product.saturating_mul(match atom {
                    Atom::Symbol(symbol) => symbols.get(*symbol)?,
                    Atom::Axis { .. } => return None,
                    Atom::Div(a, b) => a.try_evaluate(symbols)?.div_euclid(b.try_evaluate(symbols)?.max(1)),
                    Atom::Mod(a, b) => a.try_evaluate(symbols)?.rem_euclid(b.try_evaluate(symbols)?.max(1)),
                    Atom::Min(a, b) => a.try_evaluate(symbols)?.min(b.try_evaluate(symbols)?),
                    Atom::Max(a, b) => a.try_evaluate(symbols)?.max(b.try_evaluate(symbols)?),
                    Atom::Opaque(expr) => Substitution::new().symbols(symbols).expr(expr).as_constant()?.as_i64(),
                });
            }
            sum = sum.saturating_add(product);
        }
        Some(sum)
    }

    pub fn evaluate(&self, symbols: &Symbols) -> Result<i64> {
        self.try_evaluate(symbols).ok_or_else(|| error!(Internal, "the size {self} is used before it is known"))
    }

    fn plus(&self, other: &Index) -> Index {
        let constant = self.constant.wrapping_add(other.constant);
        match (&self.variable, &other.variable) {
            (variable, None) | (None, variable) => Index { constant, variable: variable.clone() },
            _ => Index::from_terms(constant, [self.terms(), other.terms()].concat()),
        }
    }

    fn minus(&self, other: &Index) -> Index {
        self.plus(&other.times(&Index::constant(-1)))
    }

    fn times(&self, other: &Index) -> Index {
        match (self.as_constant(), other.as_constant()) {
            // Saturating lets the limit on a tensor's size catch an absurd shape.
            (Some(a), Some(b)) => Index::constant(a.saturating_mul(b)),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => {
                let (left, right) = (self.all_terms(), other.all_terms());
                Index::from_terms(0, left.iter().flat_map(|a| right.iter().map(|b| a.times(b))).collect())
            }
        }
    }
}

/// One index for each extent, with ids counted from `first`.
pub fn axes(first: usize, extents: &[Dim]) -> Vec<Index> {
    extents.iter().enumerate().map(|(id, extent)| Index::axis(first + id, extent)).collect()
}

pub fn element_count(shape: &[Dim]) -> Dim {
    shape.iter().fold(Index::ONE, |count, extent| count * extent)
}

/// The row-major position of an element.
pub fn flatten(at: &[Index], shape: &[Dim]) -> Index {
    at.iter().zip(shape).fold(Index::ZERO, |flat, (index, extent)| (flat * extent + index).recombined())
}

/// The inverse of [`flatten`], for a position that is in range.
pub fn unflatten(flat: &Index, shape: &[Dim]) -> Vec<Index> {
    let mut at = vec![Index::ZERO; shape.len()];
    let mut rest = flat.clone();
    for (axis, extent) in shape.iter().enumerate().rev() {
        if shape[..axis].iter().all(|outer| *outer == 1) {
            at[axis] = if *extent == 1 { Index::ZERO } else { rest };
            break;
        }
        at[axis] = &rest % extent;
        rest = rest / extent;
    }
    at
}

/// The position in shape `to` of the element at `at` in shape `from`. Runs of axes with equal products are converted
/// apart, so that an axis that a reshape leaves alone needs no proof.
pub fn regroup(at: &[Index], from: &[Dim], to: &[Dim]) -> Vec<Index> {
    let (mut result, mut start) = (Vec::new(), 0);
    for end in 1..from.len() {
        let (count, done) = (element_count(&from[start..end]), result.len());
        if let Some(stop) = (done..=to.len()).find(|&stop| element_count(&to[done..stop]) == count) {
            result.extend(unflatten(&flatten(&at[start..end], &from[start..end]), &to[done..stop]));
            start = end;
        }
    }
    result.extend(unflatten(&flatten(&at[start..], &from[start..]), &to[result.len()..]));
    result
}

impl PartialEq for Index {
    fn eq(&self, other: &Index) -> bool {
        let key = |index: &Index| index.variable.as_ref().map(|variable| variable.key);
        self.constant == other.constant && key(self) == key(other)
    }
}

impl Eq for Index {}

impl PartialEq<i64> for Index {
    fn eq(&self, other: &i64) -> bool {
        self.as_constant() == Some(*other)
    }
}

impl Hash for Index {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.constant, self.variable.as_ref().map(|variable| variable.key)).hash(state);
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Index {
            fn from(value: $integer) -> Index {
                Index::constant(value as i64)
            }
        }
    )*};
}
from_integer!(i32, u32, i64, usize);

impl From<&Index> for Index {
    fn from(index: &Index) -> Index {
        index.clone()
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $implementation:ident,)*) => {$(
        impl<T: Into<Index>> ops::$operator<T> for Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                self.$implementation(&other.into())
            }
        }

        impl<T: Into<Index>> ops::$operator<T> for &Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                self.$implementation(&other.into())
            }
        }
    )*};
}
operators! { Add add plus, Sub sub minus, Mul mul times, Div div quotient, Rem rem remainder, }
