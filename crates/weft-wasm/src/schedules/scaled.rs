//! One row times quantised weights, where widening a weight would cost more than multiplying by it.
//!
//! A block's scale and zero point are applied once, to its sum. A code is masked where it lies in its word, and the
//! row's element is divided by that place's value. A step is then three instructions: mask, convert, multiply-add.

use super::tile::{Factor, Sums, walk};
use weft_compiler::KernelBuilder;
use weft_ir::{Binary, Dim, Expr, ExprKind, Index, Type};

/// A weight as `(code - zero) * scale`, of which only the code changes along the innermost axis.
pub struct Scaled {
    pub code: Expr,
    pub zero: Expr,
    pub scale: Expr,
}

fn without_casts(expr: &Expr) -> &Expr {
    match expr.kind() {
        ExprKind::Cast(inner) if inner.ty() == Type::I32 && expr.ty() == Type::F32 => inner,
        _ => expr,
    }
}

impl Scaled {
    pub fn of(weight: &Expr, axis: usize) -> Option<Scaled> {
        let ExprKind::Binary(Binary::Mul, level, scale) = weight.kind() else { return None };
        let (code, zero) = match without_casts(level).kind() {
            ExprKind::Binary(Binary::Sub, code, zero) => (code.cast(Type::F32), zero.cast(Type::F32)),
            _ => (level.clone(), Expr::zero(Type::F32)),
        };
        let is_quantised = weight.ty() == Type::F32 && without_casts(&code).ty() == Type::I32;
        let is_blocked = !(zero.uses() | scale.uses()).has_axis(axis);
        (is_quantised && is_blocked).then(|| Scaled { code, zero, scale: scale.clone() })
    }
}

/// A code times some power of two, which is cheaper to get than the code, and the inverse of that power.
fn in_place(code: &Expr) -> Option<(Expr, f32)> {
    let ExprKind::Cast(field) = without_casts(code).kind() else { return None };
    let ExprKind::Binary(Binary::And, shifted, mask) = field.kind() else { return None };
    let ExprKind::Binary(Binary::Shr, word, count) = shifted.kind() else { return None };
    let count = count.as_constant()?.as_i64();
    let mask = i32::try_from(mask.as_constant()?.as_i64() << count).ok()?;
    Some(((word.cast(Type::I32) & mask).cast(Type::F32), 1.0 / (1u32 << count) as f32))
}

/// Places an expression of the product's axes at a vector of the tile and a position in the depth.
pub type Placer<'a> = dyn Fn(&Expr, usize, &[Index]) -> Expr + 'a;

impl Scaled {
    pub fn multiply(&self, k: &mut KernelBuilder, totals: &Sums, depth: &[Dim], left: &Factor, place: &Placer) {
        let Some((length, blocks)) = depth.split_last() else { return };
        k.nest(blocks, &mut |k, block| {
            let (sums, elements) = (Sums::new(k, totals.tile, &|_, _| 0f32.into()), k.variable(&0f32.into(), true));
            walk(k, std::slice::from_ref(length), 8, &mut |k, step| {
                let step = [block, step].concat();
                let element = k.bind_vector(&left(0, &step));
                if !self.zero.is_constant(0.0) {
                    k.update(elements, |held| held + &element);
                }
                sums.update(k, &|vector, sum| {
                    let code = place(&self.code, vector, &step);
                    let (code, inverse) = in_place(&code).unwrap_or((code, 1.0));
                    sum + code * (&element * inverse)
                });
            });
            let (start, elements, sums) = ([block, &[Index::ZERO]].concat(), k.get(elements), sums.values(k));
            totals.update(k, &|vector, total| {
                let offset = if self.zero.is_constant(0.0) {
                    0f32.into()
                } else {
                    &elements * place(&self.zero, vector, &start)
                };
                total + (&sums[vector] - offset) * place(&self.scale, vector, &start)
            });
        });
    }
}
