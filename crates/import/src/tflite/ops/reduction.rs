//! Reductions, softmax and normalisations.

use tune_graph::{Activation, Graph, Result, View};
use tune_ir::{DType, ReduceOp};

use super::Builder::{self, Move, Moves, Real, Stored};
use super::{Node, Operator};
use crate::tflite::fixed_point::{Destination, Multiplier};
use crate::tflite::schema::{
    CumsumOptions, LocalResponseNormalizationOptions, ReducerOptions, SoftmaxOptions,
};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("ARG_MAX", Real(|graph, node| arg_extreme(graph, node, ReduceOp::Max)), ""),
    Operator("ARG_MIN", Real(|graph, node| arg_extreme(graph, node, ReduceOp::Min)), ""),
    Operator("CUMSUM", Real(cumulative_sum), ""),
    Operator("L2_NORMALIZATION", Real(l2_norm), ""),
    Operator("LOCAL_RESPONSE_NORMALIZATION", Real(local_response_norm), ""),
    Operator(
        "LOG_SOFTMAX",
        Real(|graph, node| graph.log_softmax(node.input(0)?, &[node.input(0)?.axis(-1)?])),
        "",
    ),
    Operator("MEAN", Stored(mean), ""),
    Operator("REDUCE_ALL", Real(|graph, node| logical(graph, node, ReduceOp::Min)), ""),
    Operator("REDUCE_ANY", Real(|graph, node| logical(graph, node, ReduceOp::Max)), ""),
    Operator("REDUCE_MAX", Move(|graph, node| plain(graph, node, ReduceOp::Max)), ""),
    Operator("REDUCE_MIN", Move(|graph, node| plain(graph, node, ReduceOp::Min)), ""),
    Operator("REDUCE_PROD", Real(|graph, node| plain(graph, node, ReduceOp::Product)), ""),
    Operator("SOFTMAX", Real(softmax), ""),
    Operator("SUM", Real(|graph, node| plain(graph, node, ReduceOp::Sum)), ""),
    Operator("TOPK_V2", Moves(top_k), ""),
];

fn along_axes(
    graph: &mut Graph,
    node: &Node,
    reduce: impl FnOnce(&mut Graph, &View, &[usize]) -> Result<View>,
) -> Result<View> {
    let x = node.input(0)?;
    let mut axes = node
        .integers(graph, 1)?
        .into_iter()
        .map(|axis| x.axis(axis))
        .collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    let reduced = reduce(graph, x, &axes)?;
    if node.options.flag(ReducerOptions::KEEP_DIMS)? { Ok(reduced) } else { reduced.squeeze(&axes) }
}

fn plain(graph: &mut Graph, node: &Node, op: ReduceOp) -> Result<View> {
    along_axes(graph, node, |graph, x, axes| graph.reduce_axes(op, x, axes))
}

fn logical(graph: &mut Graph, node: &Node, op: ReduceOp) -> Result<View> {
    along_axes(graph, node, |graph, x, axes| {
        let bits = graph.cast(x, DType::U8)?;
        graph.reduce_axes(op, &bits, axes)
    })
}

fn mean(graph: &mut Graph, node: &Node) -> Result<View> {
    let (Some((scale, zero)), Some(result)) =
        (node.operand(0)?.encoding.narrow(), Destination::new(node.result(), Activation::Identity))
    else {
        return node.through_real(graph, |graph, node| along_axes(graph, node, Graph::mean));
    };
    along_axes(graph, node, |graph, x, axes| {
        let count: i64 = axes.iter().map(|axis| x.extent(*axis)).product::<Result<_>>()?;
        let multiplier = Multiplier::new(scale / result.scale).divided(count);
        let centred = graph.elementwise([x], |[x]| x.cast(DType::I32) - zero as f64)?;
        let sums = graph.reduce_axes(ReduceOp::Sum, &centred, axes)?;
        graph.elementwise([&sums], |[sum]| result.store(multiplier.apply(&sum)))
    })
}

fn softmax(graph: &mut Graph, node: &Node) -> Result<View> {
    let beta = f64::from(node.options.number::<f32>(SoftmaxOptions::BETA)?);
    let scaled = graph.elementwise([node.input(0)?], |[x]| x * beta)?;
    graph.softmax(&scaled, &[scaled.axis(-1)?])
}

fn arg_extreme(graph: &mut Graph, node: &Node, op: ReduceOp) -> Result<View> {
    let x = node.input(0)?;
    let axis = x.axis(node.integer(graph, 1)?)?;
    graph.arg_extreme(op, x, axis, ReduceOp::Min)?.squeeze(&[axis])
}

fn cumulative_sum(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let axis = x.axis(node.integer(graph, 1)?)?;
    let flag = |field| node.options.flag(field);
    graph.cumulative_sum(x, axis, flag(CumsumOptions::EXCLUSIVE)?, flag(CumsumOptions::REVERSE)?)
}

fn top_k(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, count) = (node.input(0)?, node.integer(graph, 1)?);
    let positions = graph.top_positions(x, x.axis(-1)?, count, true)?;
    Ok(vec![graph.gather_elements(x, &positions, -1)?, positions])
}

fn l2_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let squares = graph.elementwise([x], |[x]| &x * &x)?;
    let sums = graph.reduce_axes(ReduceOp::Sum, &squares, &[x.axis(-1)?])?;
    let norms = graph.elementwise([&sums], |[sum]| sum.sqrt().max(1e-6))?;
    graph.elementwise([x, &norms], |[x, norm]| x / norm)
}

fn local_response_norm(graph: &mut Graph, node: &Node) -> Result<View> {
    type Options = LocalResponseNormalizationOptions;
    let number = |field| node.options.number::<f32>(field).map(f64::from);
    let size = 2 * node.options.int(Options::RADIUS)? + 1;
    let constants = [number(Options::BIAS)?, number(Options::ALPHA)?, number(Options::BETA)?];
    graph.local_response_norm(&node.input(0)?.move_axis(-1, 1)?, size, constants)?.move_axis(1, -1)
}
