//! Convolutions, pooling and products of matrices.

use tune_graph::{Convolution, Graph, Limit, Result, Scalar, View, Window, ensure};
use tune_ir::{BinaryOp, ReduceOp, Size};

use super::Builder::{self, Many, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("AveragePool", One(average_pool), ""),
    Operator("Conv", One(convolution), ""),
    Operator("ConvTranspose", One(transposed_convolution), ""),
    Operator(
        "Einsum",
        One(|graph, node| graph.einsum(&node.text("equation", ""), &node.all_inputs()?)),
        "",
    ),
    Operator("Gemm", One(gemm), ""),
    Operator(
        "GlobalAveragePool",
        One(|graph, node| graph.mean(node.input(0)?, &spatial_axes(node)?)),
        "",
    ),
    Operator("GlobalMaxPool", One(global_max_pool), ""),
    Operator("LpPool", One(lp_pool), ""),
    Operator("MatMul", One(|graph, node| graph.matmul(node.input(0)?, node.input(1)?)), ""),
    Operator("MaxPool", Many(max_pool), ""),
    Operator("MaxUnpool", One(max_unpool), ""),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum AutoPad {
    Explicit,
    /// An odd element of padding goes last.
    SameUpper,
    SameLower,
}

fn auto_pad(node: &Node) -> Result<AutoPad> {
    let modes = [
        ("NOTSET", AutoPad::Explicit),
        ("VALID", AutoPad::Explicit),
        ("SAME_UPPER", AutoPad::SameUpper),
        ("SAME_LOWER", AutoPad::SameLower),
    ];
    node.choice("auto_pad", &modes)
}

pub(super) fn spatial_axes(node: &Node) -> Result<Vec<usize>> {
    Ok((2..node.input(0)?.rank()).collect())
}

/// An attribute that must have `count` integers.
fn per_axis(node: &Node, name: &'static str, count: usize, default: i64) -> Result<Vec<i64>> {
    let values =
        node.ints(name).filter(|values| !values.is_empty()).unwrap_or(vec![default; count]);
    ensure!(values.len() == count, "{name} is {values:?}, but should have {count} values");
    Ok(values)
}

/// The windows with the padding that `pads` gives.
fn explicit_windows(node: &Node, weights: Option<&View>) -> Result<Vec<Window>> {
    let count = spatial_axes(node)?.len();
    let of_weights = weights.map(View::extents).transpose()?.unwrap_or_default();
    let sizes = node.ints("kernel_shape").unwrap_or(of_weights.into_iter().skip(2).collect());
    ensure!(
        sizes.len() == count,
        "a kernel of {sizes:?} does not fit {:?}",
        node.input(0)?.shape()
    );
    let (strides, dilations) =
        (per_axis(node, "strides", count, 1)?, per_axis(node, "dilations", count, 1)?);
    let pads = per_axis(node, "pads", 2 * count, 0)?;
    let window = |n: usize| {
        Window::new(sizes[n], strides[n], dilations[n])?.padded(pads[n], pads[n + count])
    };
    (0..count).map(window).collect()
}

fn windows(node: &Node, weights: Option<&View>) -> Result<Vec<Window>> {
    let (mode, mut windows) = (auto_pad(node)?, explicit_windows(node, weights)?);
    for (window, extent) in windows.iter_mut().zip(node.input(0)?.shape().iter().skip(2)) {
        let same = window.same(*extent);
        match mode {
            AutoPad::Explicit => {}
            AutoPad::SameUpper => *window = same,
            AutoPad::SameLower => *window = same.padded(same.after, same.before)?,
        }
    }
    Ok(windows)
}

/// The sums of a node with the attributes of `Conv`.
pub(super) fn convolve(graph: &mut Graph, node: &Node, x: &View, weights: &View) -> Result<View> {
    let (windows, groups) = (&windows(node, Some(weights))?, node.int("group", 1));
    graph.convolve(x, Convolution { weights, windows, groups, fill: 0.0 })
}

fn convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    let [x, weights] = node.operands()?;
    let sums = convolve(graph, node, x, weights)?;
    graph.add_bias(&sums, node.optional(2), 1)
}

fn transposed_convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    let [x, weights] = node.operands()?;
    let (mode, mut windows) = (auto_pad(node)?, explicit_windows(node, Some(weights))?);
    let extra = per_axis(node, "output_padding", windows.len(), 0)?;
    let wanted = node.ints("output_shape").unwrap_or_default();
    for (axis, window) in windows.iter_mut().enumerate() {
        let extent = x.shape()[axis + 2];
        let full = (extent - 1) * window.stride + window.span() + extra[axis];
        let given = wanted.iter().rev().nth(extra.len() - 1 - axis).map(Size::from);
        let same = (mode != AutoPad::Explicit).then_some(extent * window.stride);
        let (mut before, mut after) = (window.before, window.after);
        if let Some(count) = given.or(same) {
            let total = full - count;
            before = if mode == AutoPad::SameUpper { total / 2 } else { total - total / 2 }.max(0);
            after = total - before;
        }
        *window = window.padded(before, after - extra[axis])?;
    }
    let convolution =
        Convolution { weights, windows: &windows, groups: node.int("group", 1), fill: 0.0 };
    let sums = graph.convolve_transposed(x, convolution)?;
    graph.add_bias(&sums, node.optional(2), 1)
}

/// The windows of a pooling node, with more padding at the end if `ceil_mode` asks for it.
fn pooling_windows(node: &Node) -> Result<Vec<Window>> {
    let mut windows = windows(node, None)?;
    let rounds_up = node.flag("ceil_mode");
    for (window, extent) in windows.iter_mut().zip(node.input(0)?.shape().iter().skip(2)) {
        let longer = Window { after: window.after + window.stride - 1, ..*window };
        // The last window must start before the padding at the end.
        let margin = *extent + window.before - (longer.outputs(*extent) - 1) * window.stride;
        match margin.fixed() {
            Some(1..) if rounds_up => *window = longer,
            None if rounds_up => {
                window.after = longer.after.min(window.span() - 1).max(window.after)
            }
            _ => {}
        }
    }
    Ok(windows)
}

fn max_pool(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, windows) = (node.input(0)?, pooling_windows(node)?);
    let peaks = graph.pool(ReduceOp::Max, x, &windows)?;
    if node.output_count < 2 {
        return Ok(vec![peaks]);
    }
    let mut order: Vec<usize> = (0..x.rank()).collect();
    if node.flag("storage_order") {
        order[2..].reverse();
    }
    let positions = graph.positions(x.transpose(&order)?.shape())?.transpose(&order)?;
    Ok(vec![peaks.clone(), graph.pooled_positions([x, &peaks, &positions], &windows)?])
}

/// As in ONNX Runtime and PyTorch, the indices are positions in the result, whatever its shape.
fn max_unpool(graph: &mut Graph, node: &Node) -> Result<View> {
    let ([x, indices], windows) = (node.operands()?, explicit_windows(node, None)?);
    let spread = |(window, extent): (&Window, &Size)| {
        (*extent - 1) * window.stride + window.span() - window.before - window.after
    };
    let natural = x
        .shape()
        .iter()
        .take(2)
        .copied()
        .chain(windows.iter().zip(x.shape().iter().skip(2)).map(spread));
    let shape = node.sizes(graph, 2, "output_shape", Limit::Open)?.unwrap_or(natural.collect());
    let zeros = View::scalar(0.0, x.dtype()).broadcast(&graph.checked_shape(&shape)?)?;
    let positions = graph.positions(&[zeros.elements()])?;
    let targets = graph.gather(&positions, indices, 0)?;
    graph.scatter(&zeros, &targets, x, None)
}

fn global_max_pool(graph: &mut Graph, node: &Node) -> Result<View> {
    graph.reduce_axes(ReduceOp::Max, node.input(0)?, &spatial_axes(node)?)
}

fn average_pool(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, rounded) = (node.input(0)?, pooling_windows(node)?);
    let (mut counted, mut counting) = (x.shape().to_vec(), rounded.clone());
    if node.flag("count_include_pad") {
        // The declared padding counts, but not what rounding up adds.
        for (axis, declared) in windows(node, None)?.into_iter().enumerate() {
            counted[axis + 2] = counted[axis + 2] + declared.before + declared.after;
            counting[axis] = declared.padded(0, rounded[axis].after - declared.after)?;
        }
    }
    let counts = graph.window_counts(
        &View::scalar(1.0, x.dtype()).broadcast(&counted)?,
        &counting,
        x.dtype(),
    )?;
    graph.average_pool(x, &rounded, &counts)
}

fn lp_pool(graph: &mut Graph, node: &Node) -> Result<View> {
    let (power, raised) = (node.int("p", 2) as f64, |x: Scalar, power| x.pow(&x.like(power)));
    let powers = graph.elementwise(node.operands()?, |[x]| raised(x.abs(), power))?;
    let sums = graph.pool(ReduceOp::Sum, &powers, &pooling_windows(node)?)?;
    graph.elementwise([&sums], |[sum]| raised(sum, 1.0 / power))
}

fn gemm(graph: &mut Graph, node: &Node) -> Result<View> {
    let [left, right] = node.operands()?;
    let left =
        if node.flag("transA") && left.rank() > 1 { left.move_axis(-1, -2)? } else { left.clone() };
    let right = right.transpose(if node.flag("transB") { &[1, 0] } else { &[0, 1] })?;
    let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
    if beta == 0.0 {
        graph.mark_revised();
    }
    let products = graph.matmul(&left, &right)?;
    let mut scaled = |x: &View, factor: f64| match factor {
        1.0 => Ok(x.clone()),
        _ => graph.elementwise([x], |[x]| x * factor),
    };
    let products = scaled(&products, alpha)?;
    // With a beta of 0 the bias has no part, even where it is NaN or infinite.
    let is_safe = |bias: &&View| beta != 0.0 || bias.literal().is_some_and(f64::is_finite);
    let Some(bias) = node.optional(2).filter(is_safe) else { return Ok(products) };
    let bias = scaled(bias, beta)?.broadcast(products.shape())?;
    graph.binary(BinaryOp::Add, &products, &bias)
}
