//! Operators that rearrange, cut or pad a tensor.

use tune_graph::{Graph, Limit, Padding, Result, View, ensure, invalid, sizes};
use tune_ir::{Interval, Size};

use super::Builder::{self, Many, One, Values};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator(
        "Concat",
        One(|graph, node| graph.concat(&node.all_inputs()?, node.required("axis")?.int)),
        "",
    ),
    Operator("DepthToSpace", One(depth_to_space), ""),
    Operator("Expand", One(expand), ""),
    Operator("Flatten", One(flatten), ""),
    Operator("Identity", Values(|_, node| Ok(vec![node.value(0)?.clone()])), ""),
    Operator("Pad", One(pad), ""),
    Operator("Reshape", One(reshape), ""),
    Operator("Slice", One(slice), ""),
    Operator("SpaceToDepth", One(space_to_depth), ""),
    Operator("Split", Many(split), ""),
    Operator("Squeeze", One(squeeze), ""),
    Operator(
        "Tile",
        One(|graph, node| {
            node.input(0)?.tile(&node.required_sizes(graph, 1, "repeats", Limit::Open)?)
        }),
        "",
    ),
    Operator("Transpose", One(transpose), ""),
    Operator(
        "Unsqueeze",
        One(|graph, node| node.input(0)?.unsqueeze(&node.required_integers(graph, 1, "axes")?)),
        "",
    ),
];

fn block_size(node: &Node) -> Result<i64> {
    let size = node.required("blocksize")?.int;
    ensure!((1..=1 << 15).contains(&size), "blocksize is {size}");
    Ok(size)
}

fn depth_to_space(_: &mut Graph, node: &Node) -> Result<View> {
    let (x, size) = (node.input(0)?, block_size(node)?);
    let [batch, channels, height, width] = x.dimensions()?;
    let depth = channels / (size * size);
    let blocks_first = (sizes![batch, size, size, depth, height, width], [0, 3, 4, 1, 5, 2]);
    let blocks_last = (sizes![batch, depth, size, size, height, width], [0, 1, 4, 2, 5, 3]);
    let (split, order) = node.choice("mode", &[("DCR", blocks_first), ("CRD", blocks_last)])?;
    x.shuffle(&split, &order, &[batch, depth, height * size, width * size])
}

fn space_to_depth(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, size) = (node.input(0)?, block_size(node)?);
    let [batch, channels, height, width] = x.dimensions()?;
    let (rows, columns) = (height / size, width / size);
    let split = sizes![batch, channels, rows, size, columns, size];
    let order = node.choice("mode", &[("DCR", [0, 3, 5, 1, 2, 4]), ("CRD", [0, 1, 3, 5, 2, 4])])?;
    graph.reshape(x, &split)?.shuffle(
        &split,
        &order,
        &[batch, channels * size * size, rows, columns],
    )
}

fn expand(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let shape = node.required_sizes(graph, 1, "shape", Limit::Open)?;
    graph.expand(x, &shape)
}

fn flatten(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let axis = if node.int("axis", 1) == x.rank() as i64 { x.rank() } else { node.axis(1)? };
    let (outer, inner) = x.shape().split_at(axis);
    graph.reshape(x, &[outer.iter().product::<Size>(), inner.iter().product()])
}

/// The axes that the node names, or else the first `count`.
pub(super) fn named_axes(
    graph: &mut Graph,
    node: &Node,
    position: usize,
    count: usize,
) -> Result<Vec<usize>> {
    let axes = node.integers(graph, position, "axes")?;
    node.input(0)?.axes(&axes.unwrap_or_else(|| (0..count as i64).collect()))
}

fn pad(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, pads) = (node.input(0)?, node.required_sizes(graph, 1, "pads", Limit::Open)?);
    let axes = named_axes(graph, node, 3, x.rank())?;
    ensure!(pads.len() == 2 * axes.len(), "the pads {pads:?} do not fit {:?}", x.shape());
    let mut amounts = vec![(Size::ZERO, Size::ZERO); x.rank()];
    for (position, axis) in axes.iter().enumerate() {
        amounts[*axis] = (pads[position], pads[position + axes.len()]);
    }
    let fill =
        node.optional(2).cloned().unwrap_or(View::scalar(node.float("value", 0.0), x.dtype()));
    let modes = [
        ("constant", Padding::Fill(fill)),
        ("reflect", Padding::Reflect),
        ("edge", Padding::Edge),
        ("wrap", Padding::Wrap),
    ];
    let (padding, sides) = (node.choice("mode", &modes)?, x.shape().iter().zip(&amounts));
    let cuts_all = |(extent, (before, after)): (&Size, &(Size, Size))| {
        (-*extent).is_at_least(before.min(*after) + 1)
    };
    match padding {
        // A cut that runs through the tensor and into the padding beyond leaves only that.
        Padding::Fill(fill) if sides.clone().any(cuts_all) => {
            let grown =
                |(extent, (before, after)): (&Size, &(Size, Size))| *extent + *before + *after;
            fill.only_element()?.broadcast(&sides.map(grown).collect::<Vec<_>>())
        }
        _ => graph.pad(x, &amounts, &padding),
    }
}

fn reshape(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, mut shape) = (node.input(0)?, node.required_sizes(graph, 1, "shape", Limit::Open)?);
    if !node.flag("allowzero") {
        for (extent, old) in shape.iter_mut().zip(x.shape()).filter(|(extent, _)| **extent == 0) {
            *extent = *old;
        }
    }
    graph.reshape(x, &shape)
}

fn slice(graph: &mut Graph, node: &Node) -> Result<View> {
    let beyond = node.input(0)?.bounds().into_iter().max().unwrap_or(0) + 1;
    let limit = Limit::Clamped(Interval::new(-beyond, beyond));
    let starts = node.required_sizes(graph, 1, "starts", limit)?;
    let ends = node.required_sizes(graph, 2, "ends", limit)?;
    let axes = named_axes(graph, node, 3, starts.len())?;
    let steps = node.integers(graph, 4, "steps")?.unwrap_or(vec![1; starts.len()]);
    let agree = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
    ensure!(agree, "starts, ends, axes and steps differ in length");
    let cut = |x: View, n: usize| {
        let (mut start, mut end) = (starts[n], ends[n]);
        if steps[n] < 0 {
            // Unlike in Python, a start before the first element is that element.
            start = start.max(-x.shape()[axes[n]]);
            // ONNX Runtime takes the largest integer for "no end" in either direction.
            if end == i64::MAX || end == i64::from(i32::MAX) {
                end = i64::MIN.into();
            }
        }
        // A loop that takes one row a turn needs that row's extent to be 1, and not 0 or 1.
        if start.varies() && start.is_at_least(0) && end - start == 1 && steps[n] == 1 {
            graph.require_at_most(end, x.shape()[axes[n]], || {
                format!("it takes a row past the end of {:?}", x.shape())
            })?;
            return x.pick_nearest(axes[n], start)?.unsqueeze(&[axes[n] as _]);
        }
        if (start, end) != (starts[n], ends[n]) {
            graph.mark_revised();
        }
        x.python_slice(axes[n], start, end, steps[n])
    };
    (0..starts.len()).try_fold(node.input(0)?.clone(), cut)
}

fn split(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, axis) = (node.input(0)?, node.axis(0)?);
    let (extent, count) = (x.shape()[axis], node.output_count as i64);
    ensure!(count > 0 && node.int("num_outputs", count) == count, "it has {count} outputs");
    let size = extent.div_ceil(count);
    let even = || (0..count).map(|part| (extent - size * part).max(0).min(size)).collect();
    let sizes = node.sizes(graph, 1, "split", Limit::Checked(Interval::new(0, extent.bound())))?;
    graph.split(x, axis, &sizes.unwrap_or_else(even))
}

fn squeeze(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    match node.integers(graph, 1, "axes")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => x.squeeze(&x.axes(&axes)?),
        None => x.squeeze(&(0..x.rank()).filter(|axis| x.shape()[*axis] == 1).collect::<Vec<_>>()),
    }
}

fn transpose(_: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let order = node.ints("perm").unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    x.transpose(&x.axes(&order).map_err(|error| invalid!("perm: {error}"))?)
}
