//! Loads that are issued long before their use.
//!
//! An invocation waits for a load at the first arithmetic on it. So where an operand is widened or dequantised, the
//! registers hold what memory holds, and the arithmetic is put off too.

use weft_compiler::KernelBuilder;
use weft_compiler::kernel::{Intrinsic, RegisterType, Variable};
use weft_ir::{Expr, ExprKind, Type, Value};

/// More would cost too many registers.
const MOST_LOADS: usize = 3;

struct Held {
    source: Expr,
    variable: Variable,
}

pub struct Prefetch {
    /// Set where its loads are held one by one, and not its value.
    deferred: Option<Expr>,
    held: Vec<Held>,
}

impl Prefetch {
    /// Both are the same vector, but `unguarded` has only loads that are in range whatever its conditions say.
    pub fn new(kernel: &mut KernelBuilder, guarded: Expr, unguarded: Option<Expr>) -> Prefetch {
        if let Some(source) = packed(kernel, &guarded) {
            let variable = kernel.variable(&Expr::zero(Type::U64), false);
            return Prefetch { deferred: None, held: vec![Held { source, variable }] };
        }

        let raw = unguarded.as_ref().and_then(|expr| raw_loads(kernel, expr));
        let deferred = unguarded.filter(|_| raw.is_some());
        let hold = |source: Expr| {
            let is_vector = deferred.is_none() || source.uses().has_axis(0);
            Held { variable: kernel.variable(&Expr::zero(source.ty()), is_vector), source }
        };
        let held = raw.unwrap_or_else(|| vec![guarded]).into_iter().map(hold).collect();
        Prefetch { deferred, held }
    }

    pub fn issue(&self, kernel: &mut KernelBuilder) {
        for Held { source, variable } in &self.held {
            kernel.set(*variable, source);
        }
    }

    pub fn value(&self, kernel: &mut KernelBuilder) -> Expr {
        let mut values = Vec::new();
        for held in &self.held {
            let value = kernel.get(held.variable);
            let ty = RegisterType { scalar: Type::F32, vector: true };
            values.push(if value.ty() == Type::U64 {
                kernel.intrinsic(Intrinsic::UnpackHalves, ty, &[value])
            } else {
                value
            });
        }

        let Some(expr) = &self.deferred else { return values.swap_remove(0) };
        let loads = expr.loads();
        expr.replace_loads(&mut |value, at| Some(values[loads.iter().position(|load| *load == (value, at))?].clone()))
    }
}

/// A vector of float16s, or the zeros that pad it, as a uint64.
fn packed(kernel: &mut KernelBuilder, expr: &Expr) -> Option<Expr> {
    match expr.kind() {
        ExprKind::Load(value, at) => kernel.packed_halves(value, at),
        ExprKind::When(guard, inside, padding) if !guard.uses().has_axis(0) && *padding == Expr::zero(Type::F32) => {
            Some(guard.when(packed(kernel, inside)?, 0))
        }
        _ => None,
    }
}

/// Each of an expression's loads as whole words, if they are few and plain.
fn raw_loads(kernel: &mut KernelBuilder, expr: &Expr) -> Option<Vec<Expr>> {
    let loads = expr.loads();
    let is_guarded = expr.parts().iter().any(|part| matches!(part.kind(), ExprKind::When(..)));
    let is_indirect = loads.iter().any(|(_, at)| at.iter().any(|index| index.uses().loads));
    if is_guarded || is_indirect || expr.uses().checks || loads.is_empty() || loads.len() > MOST_LOADS {
        return None;
    }
    let raw = |(value, at): (&Value, _)| match value.dtype().bits() {
        32 => Some(value.at(at)),
        _ => kernel.packed_halves(value, at),
    };
    loads.into_iter().map(raw).collect()
}
