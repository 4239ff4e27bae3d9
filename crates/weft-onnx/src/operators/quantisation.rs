//! Linear quantisation, and the operators that multiply quantised integers.

use super::casts::saturated;
use super::convolution::{convolved, with_bias};
use super::prelude::*;
use super::products::product;
use weft_ir::codec;

pub const OPERATORS: &[Operator] = &[
    Operator::single("QuantizeLinear", &[Any], quantise_linear),
    Operator::single("DequantizeLinear", &[Same, AnyFloat, Same], dequantise_linear),
    // ONNX Runtime's quantiser writes these for types that the model's opset does not have yet.
    Operator::single("com.microsoft.QuantizeLinear", &[Any], quantise_linear),
    Operator::single("com.microsoft.DequantizeLinear", &[Same, AnyFloat, Same], dequantise_linear),
    Operator::several("DynamicQuantizeLinear", &[Float], |node, graph| {
        Ok(dynamically_quantised(node.input(0)?, graph)?.to_vec())
    }),
    Operator::single("MatMulInteger", &[AnyInteger], |node, graph| {
        integer_product([node.input(0)?, node.input(1)?], [node.optional(2), node.optional(3)], graph)
    }),
    Operator::single("ConvInteger", &[AnyInteger], |node, graph| integer_convolution(node, [0, 2, 1, 3], graph)),
    Operator::single("QLinearMatMul", &[Any], quantised_product),
    Operator::single("QLinearConv", &[Any], quantised_convolution),
];

/// A scale or a zero point, spread over `shape`: one for all, one for each place along `axis`, or one for each block.
pub fn spread(parameter: &Value, shape: &[Dim], axis: i64, block: i64, graph: &mut Builder) -> Result<Value> {
    if parameter.element_count() == 1 {
        let single = graph.reshape(parameter, &[])?;
        return graph.broadcast_to(&single, shape);
    }
    let axis = axis_in(axis, shape.len())?;
    if block > 0 {
        let blocks = graph.broadcast_to(parameter, &replaced(shape, axis, shape[axis].div_ceil(block)))?;
        return graph.generate(blocks.dtype(), shape, |at| blocks.at(&replaced(at, axis, &at[axis] / block)));
    }
    if parameter.rank() > 1 {
        return graph.broadcast_to(parameter, shape);
    }
    let along = graph.reshape(parameter, &replaced(&vec![Dim::ONE; shape.len()], axis, parameter.element_count()))?;
    graph.broadcast_to(&along, shape)
}

/// A scale and a zero point, each of the quantised tensor's shape.
pub struct Grid {
    scale: Value,
    zero: Option<Value>,
}

impl Grid {
    /// From the operands at `position` and after it.
    pub fn of(node: &Node, position: usize, shape: &[Dim], axis: i64, graph: &mut Builder) -> Result<Grid> {
        let block = node.int_or("block_size", 0)?.min(i32::MAX.into());
        let zero = node.optional(position + 1).map(|zero| spread(zero, shape, axis, block, graph)).transpose()?;
        Ok(Grid { scale: spread(node.input(position)?, shape, axis, block, graph)?, zero })
    }

    pub fn dtype_or(&self, default: DType) -> DType {
        self.zero.as_ref().map_or(default, Value::dtype)
    }

    pub fn dequantise(&self, x: &Value, dtype: DType, graph: &mut Builder) -> Result<Value> {
        graph.generate(dtype, x.shape(), |at| {
            (x.at(at) - element_or(self.zero.as_ref(), at, 0.0)).cast(Type::F32) * self.scale.at(at)
        })
    }

    fn steps(&self, x: &Value, at: &[Index]) -> Expr {
        x.at(at).cast(Type::F32) / self.scale.at(at)
    }

    pub fn quantise(&self, x: &Value, dtype: DType, graph: &mut Builder) -> Result<Value> {
        graph.generate(dtype, x.shape(), |at| self.nearest(&self.steps(x, at), dtype, true, at))
    }

    fn nearest(&self, steps: &Expr, dtype: DType, saturates: bool, at: &[Index]) -> Expr {
        let zero = element_or(self.zero.as_ref(), at, 0.0);
        if dtype.is_float() {
            return if saturates { saturated(&(steps + zero), dtype) } else { steps + zero };
        }
        (steps.round() + zero).clamp(dtype.integer_range().0, dtype.integer_range().1 as f64)
    }
}

fn quantise_linear(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (x, saturates) = (node.input(0)?, node.flag_or("saturate", true)?);
    let grid = Grid::of(node, 1, x.shape(), node.int_or("axis", 1)?, graph)?;
    let dtype = node.dtype_or("output_dtype", grid.dtype_or(DType::U8))?;
    let precision =
        Some(node.dtype_or("precision", grid.scale.dtype())?).filter(|dtype| dtype.is_float() && dtype.bits() == 16);
    graph.generate(dtype, x.shape(), |at| {
        grid.nearest(&codec::round_trip(precision.unwrap_or(DType::F32), &grid.steps(x, at)), dtype, saturates, at)
    })
}

fn dequantise_linear(node: &Node, graph: &mut Builder) -> Result<Value> {
    let (x, dtype) = (node.input(0)?, node.dtype_or("output_dtype", node.input(1)?.dtype())?);
    Grid::of(node, 1, x.shape(), node.int_or("axis", 1)?, graph)?.dequantise(x, dtype, graph)
}

/// The uint8 tensor, its scale and its zero point.
pub fn dynamically_quantised(x: &Value, graph: &mut Builder) -> Result<[Value; 3]> {
    // By rows first, which many groups can share.
    let last: Vec<usize> = x.rank().checked_sub(1).into_iter().collect();
    let [lows, highs] = [Combine::Min, Combine::Max]
        .map(|combine| graph.reduce_axes(DType::F32, x.shape(), &last, combine, |at| x.at(at)));
    let (lows, highs) = (lows?, highs?);
    let reaches = graph.reduce(DType::F32, &list![2], lows.shape(), Combine::Max, |side, row| {
        side[0].equal(0).select(-lows.at(row), highs.at(row))
    })?;
    let (low, high) = (-reaches.at(&list![0]).max(0), reaches.at(&list![1]).max(0));
    let step = high.equal(&low).select(1, (&high - &low) / 255.0);
    let pair = graph
        .generate(DType::F32, &list![2], |at| at[0].equal(0).select(&step, (-low / &step).clamp(0, 255).round()))?;
    let (scale, zero) = (pair.at(&list![0]), pair.at(&list![1]));
    let quantised = graph.generate(DType::U8, x.shape(), |at| ((x.at(at) / &scale).round() + &zero).clamp(0, 255))?;
    Ok([quantised, graph.scalar(DType::F32, scale)?, graph.scalar(DType::U8, zero)?])
}

/// Without its zero point. Two bytes differ by at most 9 bits.
fn centred(x: &Value, zero: Option<&Value>, axis: i64, graph: &mut Builder) -> Result<Value> {
    ensure!(x.dtype().bits() == 8, Unsupported, "Weft multiplies quantised tensors of 8 bits, not of {}", x.dtype());
    let zero = zero.map(|zero| spread(zero, x.shape(), axis, 0, graph)).transpose()?;
    let dtype = if x.dtype().is_float() { DType::F32 } else { DType::I16 };
    graph.generate(dtype, x.shape(), |at| x.at(at) - element_or(zero.as_ref(), at, 0.0))
}

/// The left operand may have a zero point for each row, and the right for each column.
pub fn integer_product([a, b]: [&Value; 2], zeros: [Option<&Value>; 2], graph: &mut Builder) -> Result<Value> {
    let (a, b) = (centred(a, zeros[0], -2, graph)?, centred(b, zeros[1], -1, graph)?);
    product(&a, &b, a.dtype().widened(), graph)
}

/// Multiplies integer sums by the scales of their factors, each of which may vary along an axis of the sums.
pub fn rescaled(sums: &Value, scales: [(&Value, i64); 2], graph: &mut Builder) -> Result<Value> {
    let [left, right] = scales.map(|(scale, axis)| spread(scale, sums.shape(), axis, 0, graph));
    graph.zip(DType::F32, &[sums, &left?, &right?], |parts| parts[0].cast(Type::F32) * (&parts[1] * &parts[2]))
}

/// Quantises onto the grid of the operands at `position` and after it.
pub fn requantised(node: &Node, position: usize, x: &Value, default: DType, graph: &mut Builder) -> Result<Value> {
    let grid = Grid::of(node, position, x.shape(), 1, graph)?;
    grid.quantise(x, grid.dtype_or(default), graph)
}

fn quantised_product(node: &Node, graph: &mut Builder) -> Result<Value> {
    let sums = integer_product([node.input(0)?, node.input(3)?], [node.optional(2), node.optional(5)], graph)?;
    let real = rescaled(&sums, [(node.input(1)?, -2), (node.input(4)?, -1)], graph)?;
    requantised(node, 6, &real, DType::U8, graph)
}

/// `positions` are those of the input, its zero point, the weights and theirs.
fn integer_convolution(node: &Node, positions: [usize; 4], graph: &mut Builder) -> Result<Value> {
    let input = centred(node.input(positions[0])?, node.optional(positions[1]), 1, graph)?;
    let weights = centred(node.input(positions[2])?, node.optional(positions[3]), 0, graph)?;
    convolved(node, &input, &weights, graph)
}

fn quantised_convolution(node: &Node, graph: &mut Builder) -> Result<Value> {
    let sums = integer_convolution(node, [0, 2, 3, 5], graph)?;
    let sums = with_bias(node, 8, &sums, sums.dtype(), graph)?;
    let real = rescaled(&sums, [(node.input(1)?, 1), (node.input(4)?, 1)], graph)?;
    requantised(node, 6, &real, DType::U8, graph)
}
