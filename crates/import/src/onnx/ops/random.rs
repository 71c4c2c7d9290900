//! Random numbers. They have the operators' distributions, and not another runtime's values.

use tune_graph::{Graph, Result, View, ensure};
use tune_ir::{DType, Size, StableHasher};

use super::Builder::{self, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("Bernoulli", One(bernoulli), ""),
    Operator("RandomNormal", One(normal), ""),
    Operator("RandomNormalLike", One(normal), ""),
    Operator("RandomUniform", One(uniform), ""),
    Operator("RandomUniformLike", One(uniform), ""),
];

/// A node without a seed gets one from its name, so that no two give the same numbers.
fn seed(graph: &Graph, node: &Node) -> u32 {
    let of_name = || StableHasher::default().text(&graph.layer_names()[0]).finish() as u32;
    node.attribute("seed").map_or_else(of_name, |seed| seed.float.to_bits())
}

fn shape_and_type(node: &Node) -> Result<(Vec<Size>, DType)> {
    let (shape, dtype) = match node.inputs.is_empty() {
        true => (Size::list(&node.required("shape")?.ints), DType::F32),
        false => (node.input(0)?.shape().to_vec(), node.input(0)?.dtype()),
    };
    Ok((shape, node.dtype("dtype")?.unwrap_or(dtype)))
}

fn uniform(graph: &mut Graph, node: &Node) -> Result<View> {
    let ((shape, dtype), low) = (shape_and_type(node)?, node.float("low", 0.0));
    ensure!(dtype.is_float(), "random numbers must be floats, not {dtype}");
    let shares = graph.uniform(&shape, seed(graph, node))?;
    graph.elementwise([&shares], |[share]| {
        (share * (node.float("high", 1.0) - low) + low).cast(dtype)
    })
}

fn normal(graph: &mut Graph, node: &Node) -> Result<View> {
    let (shape, dtype) = shape_and_type(node)?;
    ensure!(dtype.is_float(), "random numbers must be floats, not {dtype}");
    let draws = graph.normal(&shape, seed(graph, node))?;
    graph.elementwise([&draws], |[draw]| {
        (draw * node.float("scale", 1.0) + node.float("mean", 0.0)).cast(dtype)
    })
}

fn bernoulli(graph: &mut Graph, node: &Node) -> Result<View> {
    let (shape, dtype) = shape_and_type(node)?;
    let shares = graph.uniform(&shape, seed(graph, node))?;
    graph.elementwise([&shares, node.input(0)?], |[share, chance]| {
        share.is_below(chance.cast(DType::F32)).cast(dtype)
    })
}
