//! Linear quantisation, and products of integers.

use tune_graph::{Graph, Result, View, ensure, with};
use tune_ir::{DType, ReduceOp, Size};

use super::Builder::{self, Many, One};
use super::{Node, Operator, layers};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("ConvInteger", One(|graph, node| convolve(graph, node, [0, 2], [1, 3])), ""),
    Operator("DequantizeLinear", One(dequantize), ""),
    Operator("DynamicQuantizeLinear", Many(quantize_dynamically), ""),
    Operator("MatMulInteger", One(|graph, node| multiply(graph, node, [0, 2], [1, 3])), ""),
    Operator("QLinearConv", One(linear_convolution), ""),
    Operator("QLinearMatMul", One(linear_matmul), ""),
    Operator("QuantizeLinear", One(quantize), "Not to 4 bits"),
];

/// A scale or zero point that broadcasts along `axis` of `x`. A missing one is zero.
pub(super) fn parameter(node: &Node, position: usize, x: &View, axis: i64) -> Result<View> {
    match node.optional(position) {
        None => Ok(View::scalar(0.0, DType::I32)),
        Some(single) if single.elements() == 1 => single.only_element(),
        Some(vector) if vector.rank() == 1 => vector.along(x.axis(axis)?, x.rank()),
        Some(tensor) => Ok(tensor.clone()),
    }
}

/// The scale and zero point of a QuantizeLinear or DequantizeLinear.
fn mapping(node: &Node) -> Result<[View; 2]> {
    let ([x, _], axis, block) = (node.operands()?, node.int("axis", 1), node.int("block_size", 0));
    let [scale, zero] = [1, 2].map(|position| match node.optional(position) {
        Some(blocks) if block != 0 => in_blocks(blocks, x.shape(), x.axis(axis)?, block),
        _ => parameter(node, position, x, axis),
    });
    Ok([scale?, zero?])
}

/// Gives each element of a tensor of `shape` the scale or the zero point of its block.
fn in_blocks(blocks: &View, shape: &[Size], axis: usize, length: i64) -> Result<View> {
    ensure!(length > 0, "a block has {length} elements");
    let (length, found) = (length.min(shape[axis].bound().max(1)), blocks.shape());
    let wanted = with(shape, axis, shape[axis].div_ceil(length));
    ensure!(
        found == wanted,
        "blocks of {length} in {shape:?} need parameters of {wanted:?}, not {found:?}"
    );
    blocks.repeat(&with(&vec![1i64; shape.len()], axis, length))?.slice(axis, 0, shape[axis], 1)
}

fn quantize(graph: &mut Graph, node: &Node) -> Result<View> {
    let dtype =
        node.dtype("output_dtype")?.or(node.optional(2).map(View::dtype)).unwrap_or(DType::U8);
    graph.quantize(node.input(0)?, mapping(node)?.each_ref(), dtype)
}

fn dequantize(graph: &mut Graph, node: &Node) -> Result<View> {
    let [scale, zero] = mapping(node)?;
    let dtype = node.dtype("output_dtype")?.unwrap_or(scale.dtype());
    graph.dequantize(node.input(0)?, [&scale, &zero], dtype)
}

fn quantize_dynamically(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let x = node.input(0)?;
    let all: Vec<usize> = (0..x.rank()).collect();
    let low = graph.reduce_axes(ReduceOp::Min, x, &all)?.only_element()?;
    let high = graph.reduce_axes(ReduceOp::Max, x, &all)?.only_element()?;
    let scale = graph.elementwise([&low, &high], |[low, high]| {
        let range = high.max(0.0) - low.min(0.0);
        range.is_above(0.0).select(range / 255.0, 1.0)
    })?;
    let zero = graph.elementwise([&low, &scale], |[low, scale]| {
        (low.min(0.0).negated() / scale).quantized(&low.like(0.0), DType::U8)
    })?;
    let y = graph.quantize(x, [&scale, &zero], DType::U8)?;
    Ok(vec![y, scale, zero])
}

/// The input at `position` less its zero point, as `I16`.
fn centred(
    graph: &mut Graph,
    node: &Node,
    [position, zero]: [usize; 2],
    axis: i64,
) -> Result<View> {
    let x = node.input(position)?;
    let zero = parameter(node, zero, x, axis)?;
    graph.elementwise([x, &zero], |[x, zero]| x.cast(DType::I16) - zero.cast(DType::I16))
}

fn multiply(graph: &mut Graph, node: &Node, left: [usize; 2], right: [usize; 2]) -> Result<View> {
    let (left, right) = (centred(graph, node, left, -2)?, centred(graph, node, right, -1)?);
    graph.matmul(&left, &right)
}

fn convolve(graph: &mut Graph, node: &Node, x: [usize; 2], weights: [usize; 2]) -> Result<View> {
    let (x, weights) = (centred(graph, node, x, 1)?, centred(graph, node, weights, 0)?);
    layers::convolve(graph, node, &x, &weights)
}

/// Scales the sums of a QLinear operator, whose operands' scales lie along these axes.
fn requantize(
    graph: &mut Graph,
    node: &Node,
    sums: &View,
    [first, second]: [i64; 2],
) -> Result<View> {
    let scales = [(1, first), (4, second), (6, first)]
        .map(|(position, axis)| parameter(node, position, sums, axis));
    let [left, right, output] = scales;
    let scale = graph
        .elementwise([&left?, &right?, &output?], |[left, right, output]| left * right / output)?;
    let (zero, dtype) = (parameter(node, 7, sums, first)?, node.input(7)?.dtype());
    graph.elementwise([sums, &scale, &zero], |[sum, scale, zero]| {
        (sum.cast(scale.dtype) * scale).quantized(&zero, dtype)
    })
}

fn linear_matmul(graph: &mut Graph, node: &Node) -> Result<View> {
    let sums = multiply(graph, node, [0, 2], [3, 5])?;
    requantize(graph, node, &sums, [-2, -1])
}

fn linear_convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    let sums = convolve(graph, node, [0, 2], [3, 5])?;
    let sums = graph.add_bias(&sums, node.optional(8), 1)?;
    requantize(graph, node, &sums, [1, 1])
}
