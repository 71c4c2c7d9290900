//! Reductions, searches and scans along axes.

use tune_graph::{Graph, Limit, Result, Scalar, View};
use tune_ir::{DType, Interval, ReduceOp};

use super::Builder::{self, Many, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("ArgMax", One(|graph, node| arg_extreme(graph, node, ReduceOp::Max)), ""),
    Operator("ArgMin", One(|graph, node| arg_extreme(graph, node, ReduceOp::Min)), ""),
    Operator("CumSum", One(cumulative_sum), ""),
    Operator("ReduceL1", One(|graph, node| sum_of(graph, node, |x| x.abs(), |sum| sum)), ""),
    Operator(
        "ReduceL2",
        One(|graph, node| sum_of(graph, node, |x| &x * &x, |sum| sum.sqrt())),
        "Floats only",
    ),
    Operator(
        "ReduceLogSum",
        One(|graph, node| sum_of(graph, node, |x| x, |sum| sum.log())),
        "Floats only",
    ),
    Operator(
        "ReduceLogSumExp",
        One(|graph, node| along_axes(graph, node, Graph::log_sum_exp)),
        "Floats only",
    ),
    Operator("ReduceMax", One(|graph, node| plain(graph, node, ReduceOp::Max)), ""),
    Operator("ReduceMean", One(|graph, node| along_axes(graph, node, Graph::mean)), ""),
    Operator("ReduceMin", One(|graph, node| plain(graph, node, ReduceOp::Min)), ""),
    Operator("ReduceProd", One(|graph, node| plain(graph, node, ReduceOp::Product)), ""),
    Operator("ReduceSum", One(|graph, node| plain(graph, node, ReduceOp::Sum)), ""),
    Operator("ReduceSumSquare", One(|graph, node| sum_of(graph, node, |x| &x * &x, |sum| sum)), ""),
    Operator("TopK", Many(top_k), ""),
];

fn finish(node: &Node, reduced: View, axes: &[usize]) -> Result<View> {
    if node.int("keepdims", 1) != 0 { Ok(reduced) } else { reduced.squeeze(axes) }
}

fn along_axes(
    graph: &mut Graph,
    node: &Node,
    reduce: impl FnOnce(&mut Graph, &View, &[usize]) -> Result<View>,
) -> Result<View> {
    let x = node.input(0)?;
    let mut axes = x.axes(&node.integers(graph, 1, "axes")?.unwrap_or_default())?;
    if !node.flag("noop_with_empty_axes") && axes.is_empty() {
        axes.extend(0..x.rank());
    }
    finish(node, reduce(graph, x, &axes)?, &axes)
}

fn plain(graph: &mut Graph, node: &Node, op: ReduceOp) -> Result<View> {
    along_axes(graph, node, |graph, x, axes| graph.reduce_axes(op, x, axes))
}

fn sum_of(
    graph: &mut Graph,
    node: &Node,
    before: fn(Scalar) -> Scalar,
    after: fn(Scalar) -> Scalar,
) -> Result<View> {
    along_axes(graph, node, |graph, x, axes| {
        let terms = graph.elementwise([x], |[x]| before(x))?;
        let sums = graph.reduce_axes(ReduceOp::Sum, &terms, axes)?;
        graph.elementwise([&sums], |[sum]| after(sum))
    })
}

fn arg_extreme(graph: &mut Graph, node: &Node, op: ReduceOp) -> Result<View> {
    let axis = node.axis(0)?;
    let tie = if node.flag("select_last_index") { ReduceOp::Max } else { ReduceOp::Min };
    let positions = graph.arg_extreme(op, node.input(0)?, axis, tie)?;
    finish(node, graph.cast(&positions, DType::I64)?, &[axis])
}

fn cumulative_sum(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let axis = x.axis(node.number(graph, 1, "axis")? as i64)?;
    graph.cumulative_sum(x, axis, node.flag("exclusive"), node.flag("reverse"))
}

fn top_k(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, axis) = (node.input(0)?, node.axis(-1)?);
    let count = match node.opset {
        ..10 => node.required("k")?.int.into(),
        _ => graph
            .size_of(
                node.input(1)?,
                "`k`",
                Limit::Checked(Interval::new(0, x.shape()[axis].bound())),
            )
            .map_err(|error| error.at("k"))?,
    };
    // Sorted results also serve a node that does not need them sorted.
    node.attribute("sorted");
    let positions = graph.top_positions(x, axis, count, node.int("largest", 1) != 0)?;
    Ok(vec![
        graph.gather_elements(x, &positions, axis as i64)?,
        graph.cast(&positions, DType::I64)?,
    ])
}
