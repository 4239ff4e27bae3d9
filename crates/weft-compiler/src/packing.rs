//! Copies of a product's factors, in the order in which a schedule reads them.

use crate::IsConstant;
use weft_ir::{DType, Dim, Expr, ExprKind, Index, MatMul, Node, Op, Type, Value, axes, codec, element_count};

/// Stores an expression of a node's axes as a tensor of the axes that it uses. Gives the Map, and the load that
/// stands for the expression.
pub fn stored(node: &Node, expr: &Expr, dtype: DType) -> (Node, Expr) {
    let extents = [node.value.shape(), &node.op.inner_extents()].concat();
    let used: Vec<usize> = (0..extents.len()).filter(|&axis| expr.uses().has_axis(axis)).collect();
    let copy = Value::new(dtype, &used.iter().map(|&axis| extents[axis].clone()).collect::<Vec<_>>());
    let mut at = vec![Index::ZERO; extents.len()];
    used.iter().zip(axes(0, copy.shape())).for_each(|(&axis, index)| at[axis] = index);
    let load = copy.at(&used.iter().map(|&axis| Index::axis(axis, &extents[axis])).collect::<Vec<_>>());
    (Node::new(copy, Op::Map(expr.at(&at)), &node.origins), load)
}

/// How to cut an expression into panels: `[other outer axes…, panel, inner axes…, column within the panel]`.
pub struct Panels<'a> {
    /// Of every axis that the expression may use.
    pub extents: &'a [Dim],
    pub column: usize,
    /// The axes that run within a panel.
    pub inner: &'a [usize],
    pub width: Dim,
}

impl Panels<'_> {
    /// Gives a tensor, its body, and the expression that reads it in place of `expr`. Elements of a narrow `dtype`
    /// share words along the last inner axis, so that one shift of a vector of words serves four columns.
    pub fn pack(&self, expr: &Expr, dtype: DType) -> (Value, Expr, Expr) {
        let is_used = |axis: &usize| expr.uses().has_axis(*axis) && *axis != self.column;
        let outer = (0..self.extents.len()).filter(|axis| is_used(axis) && !self.inner.contains(axis));
        let inner: Vec<usize> = self.inner.iter().copied().filter(is_used).collect();
        let order: Vec<usize> = outer.chain([self.column]).chain(inner.iter().copied()).collect();
        let in_words = inner.last().copied().filter(|_| dtype.is_narrow());
        let per_word = if in_words.is_some() { 32 / dtype.bits() } else { 1 };
        let unit = |axis: usize| match axis {
            _ if axis == self.column => self.width.clone(),
            _ if Some(axis) == in_words => per_word.into(),
            _ => Dim::ONE,
        };

        let units = order.iter().map(|&axis| self.extents[axis].div_ceil(unit(axis)));
        let shape: Vec<Dim> = units.chain([self.width.clone()]).collect();
        let (own, logical) = (axes(0, &shape), axes(0, self.extents));
        let element = |slot: u32| {
            let mut at = vec![Index::ZERO; self.extents.len()];
            for (&axis, index) in order.iter().zip(&own) {
                let within =
                    if axis == self.column { own[order.len()].clone() } else { Index::from(slot) % unit(axis) };
                at[axis] = (index * unit(axis) + within).min(&self.extents[axis] - 1);
            }
            expr.at(&at)
        };
        let at = order.iter().map(|&axis| &logical[axis] / unit(axis));
        let at: Vec<Index> = at.chain([&logical[self.column] % &self.width]).collect();
        let Some(axis) = in_words else {
            let packed = Value::new(expr.ty().dtype(), &shape);
            return (packed.clone(), element(0), packed.at(&at));
        };
        let (packed, bits) = (Value::new(DType::U32, &shape), dtype.bits());
        let slots = (0..per_word).map(|slot| codec::encode(dtype, &element(slot)) << (slot * bits));
        let read = packed.at(&at) >> (&logical[axis] % per_word * bits) & ((1u32 << bits) - 1);
        (packed, slots.fold(Expr::zero(Type::U32), |word, slot| word | slot), codec::decode(dtype, &read))
    }
}

/// A product whose right factor reads its constants from panels of this width, after the Maps that make them.
/// Narrow weights stay narrow, and the kernel widens them.
pub fn pack_weights(node: &Node, op: &MatMul, width: Dim, is_constant: IsConstant) -> Option<Vec<Node>> {
    let loads = op.right.loads();
    if !loads.iter().all(|(value, _)| is_constant(value)) || op.right.uses().symbols || op.right.uses().checks {
        return None;
    }
    let (rank, extents) = (node.value.rank(), [node.value.shape(), &op.depth].concat());
    let inner: Vec<usize> = (rank..extents.len()).collect();
    let (panels, mut nodes) = (Panels { extents: &extents, column: rank - 1, inner: &inner, width }, Vec::new());
    let mut pack = |expr: &Expr, dtype: DType| {
        let (packed, body, read) = panels.pack(expr, dtype);
        nodes.push(Node::new(packed, Op::Map(body), &node.origins));
        read
    };
    let is_guarded = op.right.parts().iter().any(|part| matches!(part.kind(), ExprKind::When(..)));
    let is_indirect = loads.iter().any(|(_, at)| at.iter().any(|index| index.uses().loads));
    let right = if is_guarded || is_indirect || loads.iter().all(|(value, _)| !value.dtype().is_narrow()) {
        pack(&op.right, op.right.ty().dtype())
    } else {
        op.right.replace_loads(&mut |value, at| {
            let load = value.at(at);
            let spanned = (0..extents.len()).filter(|&axis| load.uses().has_axis(axis));
            let count = element_count(&spanned.map(|axis| extents[axis].clone()).collect::<Vec<_>>());
            // A scale that a whole block shares would be repeated for each of its weights.
            let is_dense = count.is_at_most(&(value.element_count() * 2));
            (load.uses().has_axis(rank - 1) && is_dense).then(|| pack(&load, value.dtype()))
        })
    };
    nodes.push(Node { op: Op::MatMul(MatMul { right, ..op.clone() }), ..node.clone() });
    Some(nodes)
}
