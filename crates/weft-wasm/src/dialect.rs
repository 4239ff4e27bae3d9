//! Which operations the printer has, and what the others are rewritten to.

use weft_compiler::{Dialect, approximate};
use weft_ir::{Binary, Expr, ExprKind, Type, Unary};

pub const DIALECT: Dialect =
    Dialect { lanes: 1, byte_addresses: true, most_operands: 256, expand, has_vector_form, share: |_, _, _, _| None };

/// The intrinsic that multiplies the int16 halves of two vectors of words, and adds each word's two products.
pub const DOT_PAIRS: &str = "dot_pairs";

fn expand(expr: &Expr) -> Option<Expr> {
    Some(match (expr.kind(), expr.ty()) {
        (ExprKind::Unary(Unary::Exp, x), Type::F32) => approximate::exp(x),
        (ExprKind::Unary(Unary::Log, x), Type::F32) => approximate::log(x),
        (ExprKind::Unary(Unary::Sin, x), Type::F32) => approximate::sin(x),
        (ExprKind::Unary(Unary::Cos, x), Type::F32) => approximate::cos(x),
        (ExprKind::Unary(Unary::Atan, x), Type::F32) => approximate::atan(x),
        (ExprKind::Unary(Unary::Tanh, x), Type::F32) => approximate::tanh(x),
        (ExprKind::Unary(Unary::Erf, x), Type::F32) => approximate::erf(x),
        (ExprKind::Binary(Binary::Pow, x, y), Type::F32) => approximate::pow(x, y),
        (ExprKind::Binary(Binary::Rem, x, y), Type::F32) => (x.cast(Type::F64) % y).cast(Type::F32),
        _ => return None,
    })
}

fn has_vector_form(expr: &Expr) -> bool {
    match expr.kind() {
        ExprKind::Binary(Binary::Div, ..) => expr.ty().is_float(),
        ExprKind::Binary(Binary::Rem, ..) => false,
        ExprKind::Binary(Binary::Shl | Binary::Shr, _, count) => !count.uses().has_axis(0),
        _ => true,
    }
}
