//! Softmax and the normalisations.

use tune_graph::{Graph, Result, View, ensure, sizes};
use tune_ir::{BinaryOp, CompareOp, ReduceOp};

use super::Builder::{self, Many, One};
use super::layers::spatial_axes;
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("BatchNormalization", One(batch_norm), "Not in training mode"),
    Operator("GroupNormalization", One(group_norm), ""),
    Operator("Hardmax", One(hardmax), ""),
    Operator("InstanceNormalization", One(instance_norm), ""),
    Operator("LRN", One(local_response_norm), ""),
    Operator("LayerNormalization", Many(layer_norm), ""),
    Operator(
        "LogSoftmax",
        One(|graph, node| graph.log_softmax(node.input(0)?, &softmax_axes(node)?)),
        "",
    ),
    Operator("LpNormalization", One(lp_norm), ""),
    Operator("MeanVarianceNormalization", One(mean_variance_norm), ""),
    Operator("RMSNormalization", One(rms_norm), ""),
    Operator("Softmax", One(|graph, node| graph.softmax(node.input(0)?, &softmax_axes(node)?)), ""),
];

fn epsilon(node: &Node) -> f64 {
    node.float("epsilon", 1e-5)
}

fn axes_from(node: &Node, default: i64) -> Result<Vec<usize>> {
    Ok((node.axis(default)?..node.input(0)?.rank()).collect())
}

/// Before opset 13, softmax spans all the axes from `axis` on.
fn softmax_axes(node: &Node) -> Result<Vec<usize>> {
    if node.opset < 13 { axes_from(node, 1) } else { Ok(vec![node.axis(-1)?]) }
}

fn hardmax(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, axes) = (node.input(0)?, softmax_axes(node)?);
    let (axis, end) = (axes[0], axes[0] + axes.len());
    let rows = graph.reshape(x, &[&x.shape()[..axis], &sizes![-1], &x.shape()[end..]].concat())?;
    let best = graph.arg_extreme(ReduceOp::Max, &rows, axis, ReduceOp::Min)?;
    let marks = graph.map(rows.shape(), |at| {
        best.at(at).compare(CompareOp::Eq, at[axis].expr()).cast(x.dtype())
    })?;
    graph.reshape(&marks, x.shape())
}

fn batch_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    ensure!(!node.flag("training_mode"), "training mode is not supported");
    ensure!(node.int("spatial", 1) == 1, "statistics for each position are not supported");
    let [x, scale, bias, mean, variance] = node.operands()?;
    graph.batch_norm(x, [scale, bias, mean, variance], epsilon(node))
}

fn instance_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let [x, scale, bias] = node.operands()?;
    let [standard, ..] = graph.standardize(x, &spatial_axes(node)?, epsilon(node))?;
    graph.scale_channels(&standard, scale, bias)
}

fn group_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let ([x, scale, bias], groups) = (node.operands()?, node.required("num_groups")?.int);
    let channels = x.extent(1)?;
    let rest = if x.varies() { &x.shape()[2..] } else { &[] };
    let grouped = x.reshape(&[&sizes![x.shape()[0], groups, -1], rest].concat())?;
    let [standard, ..] =
        graph.standardize(&grouped, &Vec::from_iter(2..grouped.rank()), epsilon(node))?;
    // Opset 18 has a scale for each group, and opset 21 one for each channel.
    let spread = |vector: &View| vector.repeat(&[channels / vector.count()?.max(1)]);
    graph.scale_channels(&standard.reshape(x.shape())?, &spread(scale)?, &spread(bias)?)
}

fn layer_norm(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let [mut y, mean, factor] =
        graph.standardize(node.input(0)?, &axes_from(node, -1)?, epsilon(node))?;
    y = graph.binary(BinaryOp::Mul, &y, node.input(1)?)?;
    if let Some(bias) = node.optional(2) {
        y = graph.binary(BinaryOp::Add, &y, bias)?;
    }
    Ok(vec![y, mean, factor])
}

fn rms_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let [x, scale] = node.operands()?;
    let factor = graph.inverse_root_mean_square(x, &axes_from(node, -1)?, epsilon(node))?;
    graph.elementwise([x, &factor, scale], |[x, factor, scale]| x * factor * scale)
}

fn mean_variance_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let mut axes = x.axes(&node.ints("axes").unwrap_or(vec![0, 2, 3]))?;
    if axes.is_empty() {
        graph.mark_revised();
        axes.extend(0..x.rank());
    }
    if node.attribute("epsilon").is_none() {
        let [standard, ..] = graph.standardize(x, &axes, 1e-18)?;
        return Ok(standard);
    }
    // This epsilon is added to the deviation, not to the variance.
    let ([_, mean, factor], epsilon) = (graph.standardize(x, &axes, 0.0)?, epsilon(node));
    graph.elementwise([x, &mean, &factor], |[x, mean, factor]| {
        (x - mean) / (factor.reciprocal() + epsilon)
    })
}

fn lp_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, power) = (node.input(0)?, node.int("p", 2) as f64);
    let powers = graph.elementwise([x], |[x]| x.abs().pow(&x.like(power)))?;
    let sums = graph.reduce_axes(ReduceOp::Sum, &powers, &[node.axis(-1)?])?;
    let norms = graph.elementwise([&sums], |[sum]| sum.pow(&sum.like(1.0 / power)))?;
    graph.elementwise([x, &norms], |[x, norm]| norm.is_above(0.0).select(x / &norm, 0.0))
}

fn local_response_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let size = node.required("size")?.int;
    let constants = [
        node.float("bias", 1.0),
        node.float("alpha", 1e-4) / size as f64,
        node.float("beta", 0.75),
    ];
    graph.local_response_norm(node.input(0)?, size, constants)
}
