//! Reading images between their pixels.

use super::convolution::with_bias;
use super::prelude::*;
use super::windows::{Window, inside};

pub const OPERATORS: &[Operator] = &[
    Operator::single("GridSample", &[Any, AnyFloat], grid_sample),
    Operator::single("AffineGrid", &[Float, AnyInteger], affine_grid),
    Operator::single("DeformConv", &[Float], deformable_convolution),
];

/// A pixel along one axis, and its weight.
pub type Tap = (Expr, Expr);

pub fn linear_taps(place: &Expr) -> Vec<Tap> {
    let (low, fraction) = (place.floor(), place - place.floor());
    vec![(low.clone(), -&fraction + 1.0), (low + 1.0, fraction)]
}

/// Each combination of one tap on every spatial axis, weighted. Outside the image lie zeros.
pub fn weighted_pixels(image: &Value, plane: &[Index], taps: &[Vec<Tap>]) -> Vec<Expr> {
    let mut corners: Vec<(Vec<Index>, Expr)> = vec![(Vec::new(), Expr::from(1.0))];
    for along in taps {
        let extend = |(at, all): &(Vec<Index>, Expr), (pixel, weight): &Tap| {
            (list![..at, Index::from_expr(&pixel.cast(Type::I32))], weight * all)
        };
        corners = corners.iter().flat_map(|corner| along.iter().map(|tap| extend(corner, tap))).collect();
    }
    let ty = if image.dtype().is_float() { image.dtype().compute() } else { Type::F32 };
    let pixel = |at: &[Index]| inside(at, &image.shape()[2..]).when(image.at(&list![..plane, ..at]).cast(ty), 0);
    corners.iter().map(|(at, weight)| pixel(at) * weight).collect()
}

fn grid_sample(node: &Node, graph: &mut Builder) -> Result<Value> {
    let x = node.ranked(0, 3..=5)?;
    let (grid, count) = (node.ranked(1, x.rank()..=x.rank())?, x.rank() - 2);
    let places = &grid.shape()[1..=count];
    node.shaped(1, &list![x.shape()[0], ..places, count], graph)?;
    let mode = node.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?;
    let padding = node.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let margin = if node.flag_or("align_corners", false)? { 0.0 } else { 0.5 };
    graph.generate(x.dtype(), &list![..x.shape()[..2], ..places], |at| {
        let taps = (0..count).map(|axis| {
            let unit = grid.at(&list![at[0], ..at[2..], count - 1 - axis]);
            let last = (&x.shape()[axis + 2] - 1).expr().cast(unit.ty());
            let span = &last + 2.0 * margin;
            let padded = |place: Expr| match padding {
                "border" => place.clamp(0, &last),
                "reflection" => {
                    (&span - ((place + margin).abs() % (&span * 2.0).max(1) - &span).abs() - margin).clamp(0, &last)
                }
                _ => place,
            };
            let place = (unit + 1.0) * 0.5 * &span - margin;
            match mode {
                "nearest" => vec![(padded(place).round(), last.like(1.0))],
                "linear" | "bilinear" => linear_taps(&padded(place)),
                _ => [-1, 0, 1, 2]
                    .map(|step| place.floor() + step)
                    .map(|pixel| (padded(pixel.clone()), super::resize::cubic(&(&place - pixel).abs(), -0.75)))
                    .to_vec(),
            }
        });
        sum_of_terms(weighted_pixels(x, &at[..2], &taps.collect::<Vec<_>>()))
    })
}

fn affine_grid(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (size, is_aligned) = (node.dims(1, graph)?, node.flag_or("align_corners", false)?);
    ensure!(matches!(size.len(), 4 | 5), InvalidModel, "the size needs 4 or 5 entries");
    let count = size.len() - 2;
    let theta = node.shaped(0, &list![size[0], count, count + 1], graph)?;
    graph.generate(theta.dtype(), &list![size[0], ..size[2..], count], |at| {
        let entry = |column: usize| theta.at(&list![at[0], at[count + 1], column]);
        (0..count).fold(entry(count), |sum, column| {
            let (place, extent) = (&at[count - column] * 2, &size[count + 1 - column]);
            let (top, bottom) = if is_aligned { (place, (extent - 1).max(1)) } else { (place + 1, extent.clone()) };
            let unit = Expr::index(&(top - &bottom), sum.ty()) / bottom;
            sum + entry(column) * unit
        })
    })
}

/// Samples the input under every tap, and multiplies those columns by the weights.
fn deformable_convolution(node: &Node, graph: &mut Builder) -> Result<Value> {
    let x = node.ranked(0, 3..=5)?;
    let weights = node.ranked(1, x.rank()..=x.rank())?;
    let count = x.rank() - 2;
    let wide = x.dtype().widened();
    let (groups, offset_groups) = (node.count_or("group", Some(1))?, node.count_or("offset_group", Some(1))?);
    let mut window = Window::new(node, &weights.shape()[2..])?;
    let (places, taps) = (window.slide(node, &x.shape()[2..], graph)?, element_count(&window.taps));
    let (batch, channels, outputs) = (&x.shape()[0], &x.shape()[1], &weights.shape()[0]);
    let offsets = node.shaped(2, &list![batch, &taps * offset_groups * count, ..places], graph)?;
    let mask = node.optional_shaped(4, &list![batch, &taps * offset_groups, ..places], graph)?;
    graph.same_extent(&(channels / offset_groups * offset_groups), channels, "the channels and their offset groups")?;
    let columns = graph.generate(wide, &list![batch, ..places, taps, channels], |at| {
        let (place, tap, channel) = (&at[1..=count], &at[count + 1], &at[count + 2]);
        let row = channel / (channels / offset_groups) * &taps + tap;
        let moved = window
            .source(place, &unflatten(tap, &window.taps))
            .into_iter()
            .enumerate()
            .map(|(axis, pixel)| linear_taps(&(offsets.at(&list![at[0], &row * count + axis, ..place]) + pixel)));
        sum_of_terms(weighted_pixels(x, &list![at[0], channel], &moved.collect::<Vec<_>>()))
            * element_or(mask, &list![at[0], row, ..place], 1.0)
    })?;
    let columns = graph.reshape(&columns, &list![batch, ..places, taps, groups, weights.shape()[1]])?;
    let weights = graph.reshape(weights, &list![groups, outputs / groups, weights.shape()[1], taps])?;
    let shape = list![batch, groups, outputs / groups, ..places];
    let sums = graph.matmul(wide, &shape, &list![taps, weights.shape()[2]], |at, inner| {
        [
            weights.at(&list![at[1], at[2], inner[1], inner[0]]),
            columns.at(&list![at[0], ..at[3..], inner[0], at[1], inner[1]]),
        ]
    })?;
    let sums = graph.reshape(&sums, &list![batch, outputs, ..places])?;
    with_bias(node, 3, &sums, x.dtype(), graph)
}
