//! Evaluates an expression at one position. A load out of range is an error here, which catches unsafe lowerings.

use super::Machine;
use crate::{Atom, Code, Error, Expr, ExprKind, Index, Key, Result, Scalar, Type, ensure, error};
use rustc_hash::FxHashMap;

pub(super) struct Element<'a> {
    machine: &'a Machine<'a>,
    at: &'a [i64],
    accumulators: &'a [Scalar],
    done: FxHashMap<Key, Scalar>,
}

impl<'a> Element<'a> {
    pub fn new(machine: &'a Machine, at: &'a [i64], accumulators: &'a [Scalar]) -> Self {
        Element { machine, at, accumulators, done: FxHashMap::default() }
    }

    pub fn expr(&mut self, expr: &Expr) -> Result<Scalar> {
        if let Some(done) = self.done.get(&expr.key()) {
            return Ok(*done);
        }
        let result = match expr.kind() {
            ExprKind::Constant(value) => return Ok(*value),
            ExprKind::Index(index) => Scalar::int(expr.ty(), self.index(index)?),
            ExprKind::Load(value, at) => {
                let array = self.machine.array(value)?;
                return Ok(array.elements[self.position(at, &array.shape)?]);
            }
            ExprKind::Variable(id) => {
                *self.accumulators.get(*id as usize).ok_or_else(|| error!(Internal, "no a{id}"))?
            }
            ExprKind::Unary(op, a) => self.expr(a)?.unary(*op),
            ExprKind::Binary(op, a, b) => self.expr(a)?.binary(*op, self.expr(b)?),
            ExprKind::Cast(a) => self.expr(a)?.cast(expr.ty()),
            ExprKind::Bitcast(a) => Scalar::from_bits(expr.ty(), self.expr(a)?.bits()),
            ExprKind::Select(condition, a, b) => {
                [self.expr(b)?, self.expr(a)?][usize::from(self.expr(condition)?.as_bool())]
            }
            ExprKind::When(condition, a, b) => {
                let chosen = if self.expr(condition)?.as_bool() { a } else { b };
                self.expr(chosen)?
            }
            ExprKind::Checked { index, limit, fault } => {
                let index = self.expr(index)?.as_i64();
                if !(0..self.index(limit)?).contains(&index) {
                    let message = self.machine.program.faults.get(*fault as usize).cloned().unwrap_or_default();
                    return Err(Error::new(Code::IndexOutOfRange, message));
                }
                Scalar::int(Type::I32, index)
            }
        };
        self.done.insert(expr.key(), result);
        Ok(result)
    }

    pub fn position(&mut self, at: &[Index], shape: &[usize]) -> Result<usize> {
        let mut flat = 0;
        for (index, &extent) in at.iter().zip(shape) {
            let position = self.index(index)?;
            ensure!((0..extent as i64).contains(&position), Internal, "{at:?} reaches {position}, outside {shape:?}");
            flat = flat * extent + position as usize;
        }
        Ok(flat)
    }

    fn index(&mut self, index: &Index) -> Result<i64> {
        let mut sum = index.constant_term();
        for term in index.terms() {
            let mut product = term.coefficient;
            for atom in term.atoms() {
                product = product.wrapping_mul(match atom {
                    Atom::Symbol(symbol) => Index::symbol(*symbol).evaluate(&self.machine.symbols)?,
                    Atom::Axis { id, .. } => *self.at.get(*id as usize).ok_or_else(|| error!(Internal, "no i{id}"))?,
                    Atom::Div(a, b) => self.index(a)?.div_euclid(self.index(b)?.max(1)),
                    Atom::Mod(a, b) => self.index(a)?.rem_euclid(self.index(b)?.max(1)),
                    Atom::Min(a, b) => self.index(a)?.min(self.index(b)?),
                    Atom::Max(a, b) => self.index(a)?.max(self.index(b)?),
                    Atom::Opaque(expr) => self.expr(expr)?.as_i64(),
                });
            }
            sum = sum.wrapping_add(product);
        }
        Ok(sum)
    }
}
