//! Operators that pick or place elements by index.

use tune_graph::{Graph, Result, View};
use tune_ir::{BinaryOp, CompareOp, DType, Expr, ReduceOp};

use super::Builder::{self, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator(
        "Gather",
        One(|graph, node| graph.gather(node.input(0)?, node.input(1)?, node.int("axis", 0))),
        "",
    ),
    Operator("GatherElements", One(gather_elements), ""),
    Operator("GatherND", One(gather_nd), ""),
    Operator("OneHot", One(one_hot), ""),
    Operator("ScatterElements", One(scatter_elements), "No reduction by the mean"),
    Operator("ScatterND", One(scatter_nd), "No reduction by the mean"),
    Operator("Trilu", One(triangle), ""),
];

fn gather_elements(graph: &mut Graph, node: &Node) -> Result<View> {
    graph.gather_elements(node.input(0)?, node.input(1)?, node.int("axis", 0))
}

fn gather_nd(graph: &mut Graph, node: &Node) -> Result<View> {
    graph.gather_nd(node.input(0)?, node.input(1)?, node.int("batch_dims", 0) as usize)
}

fn scatter_elements(graph: &mut Graph, node: &Node) -> Result<View> {
    scatter(graph, node, |graph, x, indices| graph.gather_elements(x, indices, node.int("axis", 0)))
}

fn scatter_nd(graph: &mut Graph, node: &Node) -> Result<View> {
    scatter(graph, node, |graph, x, indices| graph.gather_nd(x, indices, 0))
}

/// Writes to the places that the matching `gather` would read.
fn scatter(
    graph: &mut Graph,
    node: &Node,
    gather: impl FnOnce(&mut Graph, &View, &View) -> Result<View>,
) -> Result<View> {
    let joins = [
        ("none", None),
        ("add", Some(ReduceOp::Sum)),
        ("mul", Some(ReduceOp::Product)),
        ("max", Some(ReduceOp::Max)),
        ("min", Some(ReduceOp::Min)),
    ];
    let ([x, indices, updates], op) = (node.operands()?, node.choice("reduction", &joins)?);
    let positions = graph.positions(x.shape())?;
    let targets = gather(graph, &positions, indices)?;
    graph.scatter(x, &targets, updates, op)
}

fn one_hot(graph: &mut Graph, node: &Node) -> Result<View> {
    let depth = node.number(graph, 1, "depth")?;
    let mut indices = node.input(0)?.clone();
    // Narrowing must not wrap an index that is out of range back into it.
    if matches!(indices.dtype(), DType::I64 | DType::U32 | DType::U64) {
        graph.mark_revised();
        let lowest = if indices.dtype().is_signed_integer() { -depth - 1.0 } else { 0.0 };
        indices = graph.elementwise([&indices], |[index]| index.clamp(lowest, depth))?;
    }
    let indices = graph.cast(&indices, DType::I32)?.unsqueeze(&[node.int("axis", -1)])?;
    let classes = graph.map(&[depth as i64], |at| at[0].expr())?;
    let classes = classes.along(indices.axis(node.int("axis", -1))?, indices.rank())?;
    let values = node.input(2)?.reshape(&[2])?;
    let operands = [&indices, &classes, &values.pick(0, 0)?, &values.pick(0, 1)?];
    graph.elementwise(operands, |[index, class, off, on]| {
        let from_end = index.compare(CompareOp::Eq, &class - depth);
        index.compare(CompareOp::Eq, class).binary(BinaryOp::Or, from_end).select(on, off)
    })
}

fn triangle(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let diagonal =
        node.optional(1).map_or(Ok(View::scalar(0.0, DType::I64)), |k| k.only_element())?;
    let keeps = if node.int("upper", 1) != 0 { CompareOp::Ge } else { CompareOp::Le };
    let row = x.axis(-2)?;
    graph.map(x.shape(), |at| {
        let offset = (&at[row + 1] - &at[row]).expr().cast(diagonal.dtype());
        offset.compare(keeps, diagonal.at(&[])).select(x.at(at), Expr::constant(0.0, x.dtype()))
    })
}
