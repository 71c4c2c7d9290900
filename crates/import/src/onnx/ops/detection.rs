//! Selection by data, and the sampling of regions and grids.

use tune_graph::{Graph, Interpolation, Outside, Regions, Result, View, ensure};
use tune_ir::{DType, ReduceOp};

use super::Builder::{self, Many, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("Compress", One(compress), ""),
    Operator("GridSample", One(grid_sample), "Floats only"),
    Operator("NonMaxSuppression", One(non_max_suppression), ""),
    Operator("NonZero", One(non_zero), ""),
    Operator("RoiAlign", One(align_regions), ""),
    Operator("Unique", Many(unique), "An axis only of a vector"),
];

fn non_zero(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let positions = graph.true_positions(x, x.elements())?;
    // ONNX Runtime takes a scalar as a vector of one.
    graph.coordinates(
        &positions,
        &if x.rank() == 0 { vec![x.elements()] } else { x.shape().to_vec() },
    )
}

fn compress(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, axis) = match node.attribute("axis") {
        Some(_) => (node.input(0)?.clone(), node.axis(0)?),
        None => (graph.reshape(node.input(0)?, &[-1])?, 0),
    };
    let [_] = node.input(1)?.dimensions()?;
    let positions = graph
        .true_positions(&node.input(1)?.python_slice(0, 0, x.shape()[axis], 1)?, x.shape()[axis])?;
    graph.take(&x, &positions, axis)
}

fn unique(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let x = node.input(0)?;
    ensure!(
        node.attribute("axis").is_none() || x.rank() == 1,
        "unique slices along an axis are not supported"
    );
    let flat = graph.reshape(x, &[-1])?;
    Ok(graph.unique(&flat, node.int("sorted", 1) != 0)?.into())
}

fn non_max_suppression(graph: &mut Graph, node: &Node) -> Result<View> {
    let [boxes, scores] = node.operands()?;
    let corners = match node.flag("center_point_box") {
        true => {
            let halves = boxes.split(boxes.axis(2)?, &[2, 2])?;
            let [low, high] = [-0.5, 0.5].map(|side| {
                graph.elementwise([&halves[0], &halves[1]], |[middle, size]| middle + size * side)
            });
            graph.concat(&[low?, high?], 2)?
        }
        false => boxes.clone(),
    };
    let is_candidate = match node.optional(4) {
        Some(least) => graph.elementwise([scores, &least.only_element()?], |[score, least]| {
            score.is_above(least)
        })?,
        None => View::scalar(1.0, DType::Bool).broadcast(scores.shape())?,
    };
    let zero = View::scalar(0.0, DType::F32);
    graph.non_max_suppression(
        &corners,
        [scores, &is_candidate],
        [2, 3].map(|at| node.optional(at).unwrap_or(&zero)),
    )
}

fn grid_sample(graph: &mut Graph, node: &Node) -> Result<View> {
    let (linear, cubic, aligns_corners) =
        (Interpolation::Linear, Interpolation::Cubic(-0.75), node.flag("align_corners"));
    let modes = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", Interpolation::Nearest),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let paddings = [
        ("zeros", Outside::Zero),
        ("border", Outside::Edge),
        ("reflection", Outside::Mirror { about_middle: aligns_corners }),
    ];
    graph.grid_sample(
        node.operands()?,
        node.choice("mode", &modes)?,
        node.choice("padding_mode", &paddings)?,
        aligns_corners,
    )
}

fn align_regions(graph: &mut Graph, node: &Node) -> Result<View> {
    let (bins, samples) = (
        ["output_height", "output_width"].map(|name| node.int(name, 1)),
        node.int("sampling_ratio", 0),
    );
    ensure!(
        bins.iter().all(|it| *it > 0) && samples >= 0,
        "it has {bins:?} bins and a sampling_ratio of {samples}"
    );
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    modes.rotate_left(usize::from(node.opset < 16));
    let how = Regions {
        bins,
        samples: (samples > 0).then_some(samples),
        scale: node.float("spatial_scale", 1.0),
        is_half_pixel: node.choice("coordinate_transformation_mode", &modes)?,
        op: node.choice("mode", &[("avg", ReduceOp::Sum), ("max", ReduceOp::Max)])?,
    };
    graph.align_regions(node.operands()?, how)
}
