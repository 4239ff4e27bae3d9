//! Map: one expression for each element.

use super::positions::{Joined, Positions};
use crate::kernel::{VECTOR_WIDTH, component};
use crate::{Dialect, Kernel};
use weft_ir::{DType, Dim, Expr, Index, Type, Value, codec, flatten, unflatten};

pub fn map(dialect: Dialect, result: &Value, body: &Expr) -> Kernel {
    let joined = Joined::new(0, result.shape(), &[body]);
    let cost = Dim::from(body.parts().len().div_ceil(8));
    if result.dtype().is_narrow() {
        return narrow(dialect, result, body, &joined, cost);
    }
    let vectors = !body.ty().is_64_bit();
    Positions { dialect, name: "map", result, shape: &joined.shape, vectors, cost }.each(&mut |k, at| {
        let at = joined.spread(at);
        k.store(result, &at, &body.at(&at));
    })
}

/// Writes whole 32-bit words, which is all that a GPU can do.
fn narrow(dialect: Dialect, result: &Value, body: &Expr, joined: &Joined, cost: Dim) -> Kernel {
    let (bits, count) = (result.dtype().bits() as usize, result.element_count());
    let (per_word, encoded) = (32 / bits, codec::encode(result.dtype(), body));
    let (words, per_item) = ([count.div_ceil(per_word)], per_word.max(VECTOR_WIDTH));
    let positions =
        |shape| Positions { dialect, name: "narrow_map", result, shape, vectors: false, cost: &cost * per_item };
    let mut items = joined.shape.clone();
    let Some(whole) = items.pop().and_then(|last| last.exact_quotient(&per_item.into())) else {
        return positions(&words).each(&mut |k, word| {
            let (packed, first) = (k.variable(&Expr::zero(Type::U32), false), &word[0] * per_word);
            k.repeat(&(&count - &first).min(per_word), |k, slot| {
                let element = k.named(&(first + &slot), &count);
                let element = encoded.at(&joined.spread(&unflatten(&element, &joined.shape)));
                k.update(packed, |held| held | element << (slot * bits));
            });
            let (packed, view) = (k.get(packed), k.view(result, DType::U32, &words));
            k.store(&view, word, &packed);
        });
    };
    items.push(whole);
    positions(&items).each(&mut |k, item| {
        let mut elements = Vec::new();
        for offset in (0..per_item).step_by(VECTOR_WIDTH) {
            let mut at = item.to_vec();
            at[item.len() - 1] = &item[item.len() - 1] * per_item + offset + component();
            elements.extend(k.components(&encoded.at(&joined.spread(&at))));
        }
        let (first, view) = (flatten(item, &items) * (per_item / per_word), k.view(result, DType::U32, &words));
        for (word, parts) in elements.chunks(per_word).enumerate() {
            let shifted = parts.iter().enumerate().map(|(slot, part)| part << Index::from(slot * bits));
            k.store(&view, &[&first + word], &shifted.fold(Expr::zero(Type::U32), |packed, part| packed | part));
        }
    })
}
