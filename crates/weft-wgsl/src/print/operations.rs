//! Constants, operators and conversions. Every result is a name, a call or in brackets, so it can stand anywhere.

use super::library::VECTOR_SUFFIX;
use super::{scalar_name, type_name};
use weft_compiler::approximate;
use weft_compiler::kernel::{Intrinsic, RegisterType};
use weft_ir::{Binary, Combine, Expr, ExprKind, Scalar, Type, Unary};

/// Replaces the functions that WGSL lacks, or allows to be too rough.
pub fn expand(expr: &Expr) -> Option<Expr> {
    Some(match expr.kind() {
        _ if expr.ty() != Type::F32 => return None,
        ExprKind::Unary(Unary::Log, x) => approximate::log(x),
        ExprKind::Unary(Unary::Sin, x) => approximate::sin(x),
        ExprKind::Unary(Unary::Cos, x) => approximate::cos(x),
        ExprKind::Unary(Unary::Atan, x) => approximate::atan(x),
        ExprKind::Unary(Unary::Tanh, x) => approximate::tanh(x),
        ExprKind::Unary(Unary::Erf, x) => approximate::erf(x),
        ExprKind::Binary(Binary::Pow, x, y) => approximate::pow(x, y),
        _ => return None,
    })
}

pub const ONE: &str = "1e0f";

/// `None` for a float that has no literal.
pub fn literal(value: Scalar) -> Option<String> {
    let bits = value.bits();
    let float = value.as_f64() as f32;
    let text = match value.ty() {
        Type::Bool => value.as_bool().to_string(),
        Type::I32 if value.as_i64() == i64::from(i32::MIN) => "i32(-2147483648)".to_string(),
        Type::I32 => format!("{}i", value.as_i64()),
        Type::U32 => format!("{bits}u"),
        Type::I64 | Type::U64 => format!("vec2u({}u, {}u)", bits as u32, bits >> 32),
        // The shortest decimal of the largest float lies past it, and a compiler may flush or unsign the smallest.
        _ if bits != 0 && !(f32::MIN_POSITIVE..f32::MAX).contains(&float.abs()) => return None,
        _ => format!("{}f", weft_ir::floats::decimal(float)),
    };
    Some(if text.starts_with('-') { format!("({text})") } else { text })
}

/// The workgroup count is never negative, but the shader's compiler cannot know that, and so cannot reject the value.
pub fn float_from_bits(bits: u64) -> String {
    format!("bitcast<f32>({bits}u | u32(p.p0 >> 31u))")
}

fn call(name: &str, vector: bool, arguments: &str) -> String {
    format!("{name}{}({arguments})", if vector { VECTOR_SUFFIX } else { "" })
}

/// `ty` is the operand's.
pub fn unary(op: Unary, ty: RegisterType, x: &str) -> Option<String> {
    let name = match op {
        Unary::Neg if ty.scalar.is_64_bit() => "neg_64",
        Unary::Abs if ty.scalar.is_64_bit() => "abs_64",
        Unary::Neg => return Some(format!("(-{x})")),
        Unary::Not => return Some(format!("({}{x})", if ty.scalar == Type::Bool { '!' } else { '~' })),
        Unary::IsNan => return Some(call("is_nan", ty.vector, x)),
        Unary::Abs => "abs",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round",
        Unary::Trunc => "trunc",
        Unary::Sqrt => "sqrt",
        Unary::Exp => return Some(call("exp_f32", ty.vector, x)),
        Unary::Log | Unary::Sin | Unary::Cos | Unary::Atan | Unary::Tanh | Unary::Erf => return None,
    };
    Some(call(name, false, x))
}

/// `ty` is the left operand's. A shift's count is already unsigned and in range.
pub fn binary(op: Binary, ty: RegisterType, a: &str, b: &str) -> Option<String> {
    let is_wide = ty.scalar.is_64_bit();
    let is_float = ty.scalar.is_float();
    let function = |name: &str| Some(call(name, ty.vector, &format!("{a}, {b}")));
    let typed = |name: &str| function(&format!("{name}_{}", scalar_name(ty.scalar)));
    let sign = match op {
        Binary::Pow => return None,
        // A reciprocal is as good as it can be.
        Binary::Div if a == ONE || a == format!("vec4f({ONE})") => "/",
        Binary::Div => return typed("div"),
        Binary::Rem => return typed("rem"),
        Binary::Min if is_wide || is_float => return typed("min"),
        Binary::Max if is_wide || is_float => return typed("max"),
        Binary::Min => return Some(format!("min({a}, {b})")),
        Binary::Max => return Some(format!("max({a}, {b})")),
        Binary::Add if is_wide => return function("add_64"),
        Binary::Sub if is_wide => return function("sub_64"),
        Binary::Mul if is_wide => return function("mul_64"),
        Binary::Shl if is_wide => return function("shl_64"),
        Binary::Shr if is_wide => return typed("shr"),
        Binary::Equal if is_wide => return Some(format!("all({a} == {b})")),
        Binary::Less if is_wide => return typed("less"),
        Binary::LessEqual if is_wide => return Some(format!("(!{})", binary(Binary::Less, ty, b, a)?)),
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor if ty.scalar == Type::Bool => "!=",
        Binary::Xor => "^",
        Binary::Shl => "<<",
        Binary::Shr => ">>",
        Binary::Equal => "==",
        Binary::Less => "<",
        Binary::LessEqual => "<=",
    };
    Some(format!("({a} {sign} {b})"))
}

/// The quotient or remainder of a position by a positive size. Browsers guard a divisor with a test for zero, which
/// NVIDIA's Vulkan driver 580 can get wrong for a uniform. A maximum lets the driver drop that test.
pub fn index_division(a: &str, sign: &str, b: &str) -> String {
    let is_literal = b.starts_with(|first: char| first.is_ascii_digit());
    if is_literal {
        format!("i32(u32({a}) {sign} u32({b}))")
    } else {
        format!("i32(u32({a}) {sign} max(u32({b}), 1u))")
    }
}

/// `None` for another target's.
pub fn intrinsic(intrinsic: Intrinsic, arguments: &str) -> Option<String> {
    let name = match intrinsic {
        Intrinsic::DotInt8 => return Some(call("dot_bytes", true, arguments)),
        Intrinsic::SubgroupId => return Some("i32(subgroup_number)".to_string()),
        Intrinsic::SubgroupCount => return Some("i32(subgroup_count)".to_string()),
        Intrinsic::UnpackHalf => return Some(format!("unpack2x16float({arguments}).x")),
        Intrinsic::UnpackHalves => "unpack_halves",
        Intrinsic::PackHalves => "pack_floats",
        Intrinsic::ToHalves => "vec4h",
        Intrinsic::FromHalves => "vec4f",
        Intrinsic::MultiplyAddHalves => "fma",
        Intrinsic::SubgroupElect => "subgroupElect",
        Intrinsic::SubgroupReduce(Combine::Sum) => "subgroupAdd",
        Intrinsic::SubgroupReduce(Combine::Product) => "subgroupMul",
        Intrinsic::SubgroupReduce(Combine::Max) => "subgroupMax",
        Intrinsic::SubgroupReduce(Combine::Min) => "subgroupMin",
        _ => return None,
    };
    Some(call(name, false, arguments))
}

pub fn cast(from: Type, to: RegisterType, x: &str) -> String {
    match (from, to.scalar) {
        (Type::I64 | Type::U64, Type::I64 | Type::U64) => x.to_string(),
        (Type::I64 | Type::U64, Type::Bool) => format!("any({x} != vec2u())"),
        (Type::F32, Type::I32 | Type::U32 | Type::I64 | Type::U64) | (Type::I64 | Type::U64, Type::F32) => {
            call(&format!("{}_to_{}", scalar_name(from), scalar_name(to.scalar)), to.vector, x)
        }
        (Type::I64 | Type::U64, _) => format!("{}({x}.x)", type_name(to)),
        (Type::I32, Type::I64 | Type::U64) => format!("widen_i32({x})"),
        (_, Type::I64 | Type::U64) => format!("vec2u(u32({x}), 0u)"),
        _ => format!("{}({x})", type_name(to)),
    }
}
