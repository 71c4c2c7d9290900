//! Sequences of tensors, which exporters write for Python's lists. They exist only during the import.

use tune_graph::{Graph, Limit, Result, View, ensure, invalid};
use tune_ir::{DType, Size};

use super::Builder::{self, One, Values};
use super::{Node, Operator};
use crate::onnx::value::{Items, Value};

const KNOWN_POSITION: &str = "The position is known at build time";
/// The most parts of one tensor that are listed one by one.
const MAX_PARTS: i64 = 1 << 16;

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("ConcatFromSequence", Values(concatenate), ""),
    Operator(
        "SequenceAt",
        Values(item_at),
        "A position that depends on data needs tensors of one shape",
    ),
    Operator("SequenceConstruct", Values(construct), ""),
    Operator(
        "SequenceEmpty",
        Values(|_, node| node.dtype("dtype").map(|_| listed(Vec::new()))),
        "",
    ),
    Operator("SequenceErase", Values(erase), KNOWN_POSITION),
    Operator("SequenceInsert", Values(insert), KNOWN_POSITION),
    Operator("SequenceLength", One(length), ""),
    Operator("SplitToSequence", Values(split), ""),
];

fn listed(items: Vec<Value>) -> Vec<Value> {
    vec![Value::sequence(Items::Listed(items.into()))]
}

/// The tensors of the first input, one by one.
fn items(node: &Node) -> Result<Vec<Value>> {
    match node.value(0)?.items()? {
        Items::Listed(items) => Ok(items.to_vec()),
        Items::Stacked(all) => {
            let count = all.view.extent(0).ok().filter(|it| *it <= MAX_PARTS);
            let count = count.ok_or_else(|| {
                invalid!("the length of the sequence must be known at build time")
            })?;
            (0..count).map(|at| Ok(all.with(all.view.pick(0, at)?))).collect()
        }
        Items::Growing(_) => {
            Err(invalid!("a loop can only add to the end of a sequence that it carries"))
        }
    }
}

/// The tensors of the first input along a new first axis.
fn stacked(graph: &mut Graph, node: &Node) -> Result<Value> {
    if let Items::Stacked(all) = node.value(0)?.items()? {
        return Ok(Value::clone(all));
    }
    let items = items(node)?;
    let all = graph.stack(&items.iter().map(|it| it.view.clone()).collect::<Vec<_>>(), 0)?;
    Ok(items[0].with(all))
}

/// Counted from the end if it is negative. Without one it is the last of `places`.
fn position(
    graph: &mut Graph,
    node: &Node,
    input: usize,
    [count, places]: [usize; 2],
) -> Result<usize> {
    let given = node
        .optional(input)
        .map_or(Ok(places as f64 - 1.0), |_| node.number(graph, input, "the position"))?;
    let position =
        if given < 0.0 && node.optional(input).is_some() { given + count as f64 } else { given };
    ensure!(
        (0.0..places as f64).contains(&position),
        "a sequence of {count} has no position {given}"
    );
    Ok(position as usize)
}

fn construct(_: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    node.all_inputs()?;
    Ok(listed(node.inputs.iter().flatten().cloned().collect()))
}

fn insert(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let item = node.value(1)?.with(node.input(1)?.clone());
    if let (Items::Growing(added), None) = (node.value(0)?.items()?, node.optional(2)) {
        return Ok(vec![Value::sequence(Items::Growing([added, &[item][..]].concat().into()))]);
    }
    let mut items = items(node)?;
    graph.reserve_steps(items.len() as f64)?;
    items.insert(position(graph, node, 2, [items.len(), items.len() + 1])?, item);
    Ok(listed(items))
}

fn erase(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let mut items = items(node)?;
    graph.reserve_steps(items.len() as f64)?;
    items.remove(position(graph, node, 1, [items.len(); 2])?);
    Ok(listed(items))
}

fn item_at(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    match node.value(0)?.items()? {
        Items::Listed(items) if graph.is_constant(node.input(1)?) => {
            Ok(vec![items[position(graph, node, 1, [items.len(); 2])?].clone()])
        }
        _ => {
            let all = stacked(graph, node)?;
            Ok(vec![all.with(graph.gather(&all.view, &node.input(1)?.only_element()?, 0)?)])
        }
    }
}

fn length(_: &mut Graph, node: &Node) -> Result<View> {
    let count = match node.value(0)?.items()? {
        Items::Stacked(all) => all.view.shape()[0],
        _ => Size::from(items(node)?.len() as i64),
    };
    Ok(View::of_size(count, DType::I64))
}

fn concatenate(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let axis = node.required("axis")?.int;
    if node.flag("new_axis") {
        let all = stacked(graph, node)?;
        return Ok(vec![all.with(all.view.move_axis(0, axis)?)]);
    }
    let Items::Stacked(all) = node.value(0)?.items()? else {
        let items = items(node)?;
        let joined =
            graph.concat(&items.iter().map(|it| it.view.clone()).collect::<Vec<_>>(), axis)?;
        return Ok(vec![items[0].with(joined)]);
    };
    let mut shape = all.view.shape()[1..].to_vec();
    let axis = View::scalar(0.0, DType::F32).broadcast(&shape)?.axis(axis)?;
    shape[axis] = shape[axis] * all.view.shape()[0];
    Ok(vec![all.with(graph.reshape(&all.view.move_axis(0, axis as i64)?, &shape)?)])
}

fn split(graph: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (whole, x, axis, keeps_axis) =
        (node.value(0)?, node.input(0)?, node.axis(0)?, node.int("keepdims", 1) != 0);
    let Some(lengths) = node.optional(1) else {
        let rows = x.move_axis(axis as i64, 0)?;
        let rows = if keeps_axis { rows.unsqueeze(&[axis as i64 + 1])? } else { rows };
        return Ok(vec![Value::sequence(Items::Stacked(whole.with(rows).into()))]);
    };
    let sizes = match lengths.rank() {
        0 => {
            let (extent, each) = (x.extent(axis)?, node.number(graph, 1, "split")? as i64);
            ensure!(
                each > 0 && extent / each <= MAX_PARTS,
                "cannot split {extent} elements into parts of {each}"
            );
            (0..extent)
                .step_by(each as usize)
                .map(|start| each.min(extent - start).into())
                .collect()
        }
        _ => node.required_sizes(
            graph,
            1,
            "split",
            Limit::Checked(tune_ir::Interval::new(0, x.shape()[axis].bound())),
        )?,
    };
    Ok(listed(graph.split(x, axis, &sizes)?.into_iter().map(|part| whole.with(part)).collect()))
}
