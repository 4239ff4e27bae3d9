//! Operators and named methods, so that a formula reads like its definition. A literal on the right takes the type
//! of the left operand; [`Expr::like`] makes one for the left.

use super::Expr;
use crate::{Binary, Index, Scalar, Type, Unary};
use std::ops;

macro_rules! conversions {
    ($($source:ty => |$value:ident| $result:expr,)*) => {$(
        impl From<$source> for Expr {
            fn from($value: $source) -> Expr {
                $result
            }
        }
    )*};
}

conversions! {
    &Expr => |value| value.clone(),
    Scalar => |value| Expr::constant(value),
    Index => |value| value.expr(),
    &Index => |value| value.expr(),
    bool => |value| Expr::constant(Scalar::bool(value)),
    i32 => |value| Expr::int(Type::I32, value.into()),
    u32 => |value| Expr::int(Type::U32, value.into()),
    i64 => |value| Expr::int(Type::I64, value),
    f32 => |value| Expr::float(Type::F32, value.into()),
    f64 => |value| Expr::float(Type::F64, value),
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident,)*) => {$(
        impl<T: Into<Expr>> ops::$operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Binary::$op, &other.into())
            }
        }

        impl<T: Into<Expr>> ops::$operator<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Binary::$op, &other.into())
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

macro_rules! prefix_operators {
    ($($operator:ident $method:ident $target:ty,)*) => {$(
        impl ops::$operator for $target {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(Unary::$operator)
            }
        }
    )*};
}

prefix_operators! { Neg neg Expr, Neg neg &Expr, Not not Expr, Not not &Expr, }

macro_rules! methods {
    ($($unary:ident $unary_op:ident)*; $($binary:ident $binary_op:ident)*) => {
        impl Expr {
            $(pub fn $unary(&self) -> Expr {
                self.unary(Unary::$unary_op)
            })*

            $(pub fn $binary(&self, other: impl Into<Expr>) -> Expr {
                self.binary(Binary::$binary_op, &other.into())
            })*
        }
    };
}

methods! {
    abs Abs floor Floor ceil Ceil round Round trunc Trunc sqrt Sqrt exp Exp log Log sin Sin cos Cos atan Atan
    tanh Tanh erf Erf is_nan IsNan;
    min Min max Max pow Pow equal Equal less Less less_equal LessEqual
}

impl Expr {
    /// A constant of this expression's type.
    pub fn like(&self, value: f64) -> Expr {
        Expr::float(self.ty(), value)
    }

    pub fn greater(&self, other: impl Into<Expr>) -> Expr {
        other.into().cast(self.ty()).less(self)
    }

    pub fn greater_equal(&self, other: impl Into<Expr>) -> Expr {
        other.into().cast(self.ty()).less_equal(self)
    }

    pub fn clamp(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
        self.max(low).min(high)
    }

    pub fn reciprocal(&self) -> Expr {
        self.like(1.0) / self
    }

    pub fn sigmoid(&self) -> Expr {
        ((-self).exp() + 1.0).reciprocal()
    }
}
