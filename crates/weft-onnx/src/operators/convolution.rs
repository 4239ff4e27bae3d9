//! Convolutions.

use super::prelude::*;
use super::slices::{joined, pieces};
use super::windows::{Window, inside, listed};
use weft_ir::Conv;

pub const OPERATORS: &[Operator] = &[
    Operator::single("Conv", &[Float], convolution),
    Operator::single("ConvTranspose", &[Float], transposed_convolution),
    Operator::several("CausalConvWithState", &[Float], causal_convolution),
    Operator::single("Col2Im", &[Any, AnyInteger], columns_to_image),
];

fn window_of(node: &Node, input: &Value, weights: &Value) -> Result<Window> {
    let is_matched = input.rank() >= 3 && input.rank() == weights.rank();
    ensure!(is_matched, WrongShape, "the input {:?} does not fit the weights {:?}", input.shape(), weights.shape());
    Window::new(node, &weights.shape()[2..])
}

fn primitive(node: &Node, input: &Value, weights: &Value, window: Window, transposed: bool) -> Result<Conv> {
    let input = input.clone();
    let weights = weights.clone();
    let groups = node.count_or("group", Some(1))?;
    Ok(Conv {
        input,
        weights,
        groups,
        strides: window.strides,
        dilations: window.dilations,
        pads: window.before,
        transposed,
    })
}

/// In the widened type, without a bias.
pub fn convolved(node: &Node, input: &Value, weights: &Value, graph: &mut Builder) -> Result<Value> {
    let mut window = window_of(node, input, weights)?;
    let places = window.slide(node, &input.shape()[2..], graph)?;
    graph.conv(input.dtype().widened(), primitive(node, input, weights, window, false)?, &places)
}

/// Adds the operand at `position`, if there is one, to each channel.
pub fn with_bias(node: &Node, position: usize, sum: &Value, dtype: DType, graph: &mut Builder) -> Result<Value> {
    let bias = node.optional_shaped(position, &sum.shape()[1..2], graph)?;
    graph.generate(dtype, sum.shape(), |at| sum.at(at) + element_or(bias, &at[1..2], 0.0))
}

pub fn convolution(node: &Node, graph: &mut Builder) -> Result<Value> {
    let sum = convolved(node, node.input(0)?, node.input(1)?, graph)?;
    with_bias(node, 2, &sum, node.input(0)?.dtype(), graph)
}

fn transposed_convolution(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (input, weights, mode) = (node.input(0)?, node.input(1)?, Window::auto_pad(node)?);
    let (mut window, mut places) = (window_of(node, input, weights)?, Vec::new());
    let (spatial, asked) = (&input.shape()[2..], node.ints("output_shape")?.unwrap_or_default());
    let asked = asked.len().checked_sub(spatial.len()).map(|skip| &asked[skip..]);
    let extra = listed(node, "output_padding", spatial.len(), 0)?;
    for (axis, extent) in spatial.iter().enumerate() {
        let full = (extent - 1) * window.strides[axis] + window.span(axis) + extra[axis];
        let wanted = match asked {
            Some(asked) => Dim::from(asked[axis].clamp(-1, i32::MAX.into())),
            None if mode.starts_with("SAME") => extent * window.strides[axis],
            None if mode == "VALID" => full.clone(),
            None => &full - &window.before[axis] - &window.after[axis],
        };
        if asked.is_some() || !matches!(mode, "NOTSET" | "") {
            window.pad_by(axis, &(full - &wanted).max(0), mode == "SAME_UPPER");
        }
        places.push(graph.brief(&wanted));
    }
    let sum = graph.conv(input.dtype().widened(), primitive(node, input, weights, window, true)?, &places)?;
    with_bias(node, 2, &sum, input.dtype(), graph)
}

fn causal_convolution(node: &Node, graph: &mut Builder) -> Result<Vec<Value>> {
    let (x, dilation) = (node.ranked(0, 3..=3)?, node.count_or("dilation", Some(1))?);
    let (shape, taps) = (x.shape(), &node.ranked(1, 3..=3)?.shape()[2]);
    let (weights, history) = (node.shaped(1, &list![shape[1], 1, taps], graph)?, (taps - 1) * dilation);
    let past = node.optional_shaped(3, &replaced(shape, 2, &history), graph)?;
    let past = graph.generate(x.dtype(), &replaced(shape, 2, &history), |at| element_or(past, at, 0.0))?;
    let all = joined(&[&past, x], 2, graph)?;
    let sum = graph.reduce(x.dtype().widened(), shape, &list![taps], Combine::Sum, |at, tap| {
        all.at(&replaced(at, 2, &at[2] + &tap[0] * dilation)) * weights.at(&list![at[1], 0, tap[0]])
    })?;
    let mut result = with_bias(node, 2, &sum, x.dtype(), graph)?;
    if node.choice("activation", &["none", "silu", "swish"])? != "none" {
        result = graph.map(&result, |x| &x * x.sigmoid())?;
    }
    Ok(vec![result, pieces(&all, 2, &list![shape[2], history], graph)?.remove(1)])
}

fn columns_to_image(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (x, image, taps) = (node.ranked(0, 3..=3)?, node.dims(1, graph)?, node.dims(2, graph)?);
    ensure!(image.len() == taps.len(), InvalidModel, "the image and the block differ in rank");
    let mut window = Window::new(node, &taps)?;
    let places = window.slide(node, &image, graph)?;
    let channels = &x.shape()[1] / element_count(&taps).max(1);
    let columns = graph.reshape(x, &list![x.shape()[0], channels, ..taps, ..places])?;
    graph.reduce(x.dtype(), &list![x.shape()[0], channels, ..image], &taps, Combine::Sum, |at, tap| {
        let (mut lands, mut place) = (Expr::from(true), Vec::new());
        for (axis, first) in window.source(&vec![Index::ZERO; tap.len()], tap).iter().enumerate() {
            lands = lands & ((&at[axis + 2] - first) % window.strides[axis]).equal(0);
            place.push((&at[axis + 2] - first) / window.strides[axis]);
        }
        (lands & inside(&place, &places)).when(columns.at(&list![..at[..2], ..tap, ..place]), 0)
    })
}
