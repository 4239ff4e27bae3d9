//! Turns expressions into instructions, on vectors wherever an expression varies with the component.

use super::{Instruction, KernelBuilder, Register, Statement, VECTOR_WIDTH};
use weft_ir::{Binary, Expr, ExprKind, Index, Scalar, Substitution, Type};

pub(super) fn varies(expr: &Expr) -> bool {
    expr.uses().has_axis(0)
}

/// A condition whose boundaries all fall between vectors, as a scalar.
fn same_for_all_components(condition: &Expr) -> Option<Expr> {
    let mut rule = |part: &Expr| match part.kind() {
        ExprKind::Binary(op @ (Binary::Less | Binary::LessEqual), a, b) if varies(part) => {
            let excess = a.as_index()? - b.as_index()? - i64::from(*op == Binary::LessEqual);
            let rising = [(&excess / VECTOR_WIDTH).less(0), !((excess * -1 - 1) / VECTOR_WIDTH).less(0)];
            rising.into_iter().find(|test| !varies(test))
        }
        _ => None,
    };
    Some(Substitution::new().parts(&mut rule).expr(condition)).filter(|same| !varies(same))
}

/// An int64 as the int32 that it was widened from, if it was.
fn unwidened(expr: &Expr) -> Option<Expr> {
    match expr.kind() {
        _ if expr.ty() != Type::I64 => None,
        ExprKind::Index(index) => Some(index.expr()),
        ExprKind::Cast(inner) if inner.ty() == Type::I32 => Some(inner.clone()),
        _ => None,
    }
}

impl KernelBuilder {
    pub(super) fn constant(&mut self, value: Scalar) -> Register {
        self.pure(value.ty(), false, Instruction::Constant(value))
    }

    /// As a vector if asked, though it may not vary.
    pub(super) fn expr_as(&mut self, expr: &Expr, vector: bool) -> Register {
        let register = self.expr(expr);
        if vector && !self.kernel.type_of(register).vector {
            self.pure(expr.ty(), true, Instruction::Splat(register))
        } else {
            register
        }
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> Register {
        if let Some(register) = self.blocks.iter().find_map(|block| block.exprs.get(&expr.key())) {
            return *register;
        }
        let register = self.lower(expr);
        let depth = self.blocks.len() - 1;
        self.blocks[depth].exprs.insert(expr.key(), register);
        register
    }

    pub(super) fn by_components(&mut self, expr: &Expr) -> Register {
        let parts = std::array::from_fn(|position| self.expr(&expr.at(&[position.into()])));
        self.pure(expr.ty(), true, Instruction::Pack(parts))
    }

    /// Computes one operation a component at a time, and its operands as vectors where they can be.
    fn operation_by_components(&mut self, expr: &Expr) -> Register {
        let mut bound = |operand: &Expr| if operand.ty().is_64_bit() { operand.clone() } else { self.bind(operand) };
        let shallow = match expr.kind() {
            ExprKind::Unary(op, a) => bound(a).unary(*op),
            ExprKind::Binary(op, a, b) => bound(a).binary(*op, &bound(b)),
            ExprKind::Cast(a) => bound(a).cast(expr.ty()),
            _ => expr.clone(),
        };
        self.by_components(&shallow)
    }

    fn lower(&mut self, expr: &Expr) -> Register {
        let ty = expr.ty();
        let vector = varies(expr);
        if matches!(expr.kind(), ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Cast(_))
            && let Some(expanded) = (self.dialect.expand)(expr)
        {
            return self.expr_as(&expanded, vector);
        }
        let is_wide = |operand: &&Expr| operand.ty().is_64_bit();
        let instruction = match expr.kind() {
            ExprKind::Constant(value) => Instruction::Constant(*value),
            ExprKind::Variable(id) => return Register(*id),
            ExprKind::Load(value, at) => return self.load(expr, value, at),
            ExprKind::Index(index) if vector => return self.vector_index(index),
            ExprKind::Index(index) if ty == Type::I32 => return self.index(index),
            ExprKind::Index(index) => Instruction::Cast(self.index(index)),
            ExprKind::When(condition, a, b) if !varies(condition) => return self.lazy_choice(condition, a, b, vector),
            ExprKind::When(condition, a, b) if let Some(same) = same_for_all_components(condition) => {
                return self.expr_as(&same.when(a, b), vector);
            }
            // Besides being cheaper, this avoids a form that NVIDIA's Vulkan driver 580 can miscompile.
            ExprKind::Binary(op, a, b)
                if op.is_comparison()
                    && let Some((a, b)) = unwidened(a).zip(unwidened(b)) =>
            {
                self.binary(*op, &a, &b, vector)
            }
            ExprKind::When(..) | ExprKind::Checked { .. } if vector => return self.by_components(expr),
            ExprKind::Checked { index, limit, fault } => return self.checked(index, limit, *fault),
            _ if vector && (expr.operands().iter().any(is_wide) || !(self.dialect.has_vector_form)(expr)) => {
                return self.operation_by_components(expr);
            }
            ExprKind::Unary(op, a) => Instruction::Unary(*op, self.expr(a)),
            ExprKind::Binary(op, a, b) => self.binary(*op, a, b, vector),
            ExprKind::Cast(a) => Instruction::Cast(self.expr(a)),
            ExprKind::Bitcast(a) => Instruction::Bitcast(self.expr(a)),
            ExprKind::Select(condition, a, b) | ExprKind::When(condition, a, b) => {
                Instruction::Select(self.expr(condition), self.expr_as(a, vector), self.expr_as(b, vector))
            }
        };
        self.pure(ty, vector, instruction)
    }

    fn binary(&mut self, op: Binary, a: &Expr, b: &Expr, vector: bool) -> Instruction {
        // A bound is a size like any other, and may have to be a parameter.
        if op.is_comparison()
            && a.ty() == Type::I32
            && !vector
            && let Some((a, b)) = a.as_index().zip(b.as_index())
        {
            return Instruction::Binary(op, self.index_beside(&a, &b, 4), self.index_beside(&b, &a, 4));
        }
        if op == Binary::Add && a.ty().is_float() {
            for (product, addend) in [(b, a), (a, b)] {
                if let ExprKind::Binary(Binary::Mul, x, y) = product.kind()
                    && varies(product) == vector
                {
                    let [x, y, addend] = [x, y, addend].map(|operand| self.expr_as(operand, vector));
                    return Instruction::MultiplyAdd(x, y, addend);
                }
            }
        }
        let is_shift = matches!(op, Binary::Shl | Binary::Shr);
        Instruction::Binary(op, self.expr_as(a, vector), self.expr_as(b, vector && !is_shift))
    }

    fn lazy_choice(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr, vector: bool) -> Register {
        let is_plain = !otherwise.uses().loads && !otherwise.uses().checks;
        let result = self.variable(&if is_plain { otherwise.clone() } else { Expr::zero(then.ty()) }, vector);
        self.branch(
            condition,
            |kernel| kernel.set(result, then),
            |kernel| {
                if !is_plain {
                    kernel.set(result, otherwise);
                }
            },
        );
        let value = self.get(result);
        self.expr(&value)
    }

    fn checked(&mut self, index: &Expr, limit: &Index, fault: u32) -> Register {
        let unsigned = if index.ty() == Type::I32 { Type::U32 } else { Type::U64 };
        let index = self.bind(index);
        let inside = self.bind(&index.cast(unsigned).less(limit));
        self.kernel.may_fault = true;
        self.when(&!&inside, |kernel| kernel.emit(Statement::Fault(fault)));
        self.expr(&inside.select(index.cast(Type::I32), 0))
    }

    fn vector_index(&mut self, index: &Index) -> Register {
        let Some(stride) = index.stride(0) else { return self.by_components(&index.expr()) };
        let start = self.expr_as(&index.at(&[Index::ZERO]).expr(), true);
        let steps = self.by_components(&(super::component() * stride).expr());
        self.pure(Type::I32, true, Instruction::Binary(Binary::Add, start, steps))
    }
}
