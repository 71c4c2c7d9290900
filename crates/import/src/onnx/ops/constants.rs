//! Operators whose results depend on shapes and attributes alone.

use tune_graph::{Graph, Limit, Result, View, ensure, invalid};
use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn};

use super::Builder::{self, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("Constant", One(constant), "Not sparse"),
    Operator("ConstantOfShape", One(constant_of_shape), ""),
    Operator("EyeLike", One(eye_like), ""),
    Operator("Range", One(range), ""),
    Operator("Shape", One(shape), ""),
    Operator("Size", One(|_, node| Ok(View::of_size(node.input(0)?.elements(), DType::I64))), ""),
];

fn constant(graph: &mut Graph, node: &Node) -> Result<View> {
    if let Some(value) = node.attribute("value_float") {
        Ok(View::scalar(value.float.into(), DType::F32))
    } else if let Some(value) = node.attribute("value_floats") {
        let values: Vec<f64> = value.floats.iter().map(|value| f64::from(*value)).collect();
        graph.floats(DType::F32, &[values.len() as i64], &values)
    } else if let Some(value) = node.attribute("value_int") {
        graph.integers(DType::I64, &[], &[value.int])
    } else if let Some(values) = node.ints("value_ints") {
        graph.integers(DType::I64, &[values.len() as i64], &values)
    } else {
        let tensor = node.attribute("value").and_then(|value| value.tensor.as_ref());
        let tensor =
            tensor.ok_or_else(|| invalid!("sparse and string constants are not supported"))?;
        graph.constant(node.storage.array(tensor)?)
    }
}

fn constant_of_shape(graph: &mut Graph, node: &Node) -> Result<View> {
    let value = match node.attribute("value") {
        Some(_) => constant(graph, node)?.only_element()?,
        None => View::scalar(0.0, DType::F32),
    };
    let shape = node.required_sizes(graph, 0, "shape", Limit::Open)?;
    value.broadcast(&graph.checked_shape(&shape)?)
}

fn eye_like(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let dtype = node.dtype("dtype")?.unwrap_or(x.dtype());
    let diagonal = node.int("k", 0).clamp(-x.elements().bound(), x.elements().bound());
    graph.map(&x.dimensions::<2>()?, |at| {
        (&at[1] - &at[0]).compare(CompareOp::Eq, diagonal).cast(dtype)
    })
}

/// A range whose ends are known only at run time.
fn varying_range(graph: &mut Graph, [start, limit, step]: [&View; 3]) -> Result<View> {
    let count = graph.elementwise([start, limit, step], |[start, limit, step]| {
        let span = limit - start;
        match span.dtype.is_float() {
            true => (span / step).call(MathFn::Ceil).max(0.0),
            false if step.expr == step.like(1.0).expr => span.max(0.0),
            false => span.negated().binary(BinaryOp::FloorDiv, step).negated().max(0.0),
        }
    })?;
    let count = graph.size_of(&count, "the length of the range", Limit::Open)?;
    let [start, step] = [start.only_element()?, step.only_element()?];
    graph.map(&[count], |at| at[0].expr().cast(start.dtype()) * step.at(&[]) + start.at(&[]))
}

fn range(graph: &mut Graph, node: &Node) -> Result<View> {
    let operands = node.operands()?;
    if !operands.iter().all(|it| graph.is_constant(it)) {
        return varying_range(graph, operands);
    }
    let (start, limit) = (node.number(graph, 0, "start")?, node.number(graph, 1, "limit")?);
    let (step, dtype) = (node.number(graph, 2, "delta")?, node.input(0)?.dtype());
    ensure!(step != 0.0, "delta is 0");
    graph.map(&[((limit - start) / step).ceil().max(0.0) as i64], |at| {
        at[0].expr().cast(dtype) * Expr::constant(step, dtype) + Expr::constant(start, dtype)
    })
}

fn shape(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let extents = graph.sizes(DType::I64, &[x.rank() as i64], x.shape())?;
    extents.python_slice(0, node.int("start", 0), node.int("end", i64::MAX), 1)
}
