//! Lets an integer product subtract its own zero points, so that its schedule sees the bytes behind each factor.

use rustc_hash::FxHashMap;
use weft_ir::{Binary, DType, Expr, ExprKind, Graph, Index, Op, Type, Value, ValueId};

pub fn expose(graph: &mut Graph) {
    let mut centred = FxHashMap::<ValueId, Expr>::default();
    for node in &mut graph.nodes {
        match &mut node.op {
            Op::Map(body) if node.value.dtype() == DType::I16 && is_centred(body) => {
                centred.insert(node.value.id(), body.clone());
            }
            Op::MatMul(op) if op.left.ty() == Type::I32 => {
                let mut rule = |value: &Value, at: &[Index]| Some(centred.get(&value.id())?.at(at));
                (op.left, op.right) = (op.left.replace_loads(&mut rule), op.right.replace_loads(&mut rule));
            }
            _ => {}
        }
    }
    graph.remove_unused();
}

/// A byte, or the difference of two, which int16 holds exactly.
fn is_centred(body: &Expr) -> bool {
    let is_byte = |expr: &Expr| match expr.kind() {
        ExprKind::Load(value, _) => matches!(value.dtype(), DType::U8 | DType::I8) && !expr.uses().checks,
        ExprKind::Constant(value) => expr.ty() == Type::I32 && (-128..256).contains(&value.as_i64()),
        _ => false,
    };
    match body.kind() {
        ExprKind::Binary(Binary::Sub, code, zero) => is_byte(code) && is_byte(zero),
        _ => is_byte(body),
    }
}
