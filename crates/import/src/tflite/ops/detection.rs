//! Selection by data: the post-processing of detectors, and its parts.

use tune_graph::{Graph, Padding, Result, View, ensure, invalid, with};
use tune_ir::{CompareOp, DType, ReduceOp, Size};

use super::Builder::{self, Moves, Stateful, Stored};
use super::{Node, Operator};
use crate::tflite::flexbuffer;

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator(
        "TFLite_Detection_PostProcess",
        Stateful(post_process, &[]),
        "One class for each detection",
    ),
    Operator("UNIQUE", Moves(unique), ""),
    Operator("WHERE", Stored(true_coordinates), ""),
];

fn true_coordinates(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let positions = graph.true_positions(x, x.elements())?;
    graph.coordinates(&positions, x.shape())?.transpose(&[1, 0])
}

fn unique(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let [values, _, inverse, _] = graph.unique(node.input(0)?, false)?;
    let dtype = node.outputs.get(1).map_or(DType::I32, |it| it.encoding.dtype);
    Ok(vec![values, graph.cast(&inverse, dtype)?])
}

/// The boxes, classes and scores of the best detections, with zeros after them, and their number.
fn post_process(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let options = flexbuffer::numbers(&node.custom_options)
        .ok_or_else(|| invalid!("its options are damaged"))?;
    let given = |name: &str| options.get(name.as_bytes()).copied();
    let option = |name: &str| given(name).ok_or_else(|| invalid!("the option `{name}` is missing"));
    let (most, classes, is_by_class) = (
        option("max_detections")? as i64,
        option("num_classes")? as i64,
        given("use_regular_nms").is_some_and(|it| it != 0.0),
    );
    ensure!(
        option("max_classes_per_detection")? == 1.0,
        "several classes for each detection are not supported"
    );
    let (offsets, anchors) = (node.input(0)?.pick(0, 0)?, node.input(2)?);
    let mut sides = Vec::new();
    for (side, axis) in [(-0.5, 0), (-0.5, 1), (0.5, 0), (0.5, 1)] {
        let [shift, growth] = [["y_scale", "x_scale"], ["h_scale", "w_scale"]]
            .map(|names| option(names[axis as usize]));
        let (shift, growth) = (shift?, growth?);
        let operands = [
            &offsets.pick(1, axis)?,
            &offsets.pick(1, axis + 2)?,
            &anchors.pick(1, axis)?,
            &anchors.pick(1, axis + 2)?,
        ];
        sides.push(graph.elementwise(operands, |[moved, grown, middle, size]| {
            moved / shift * &size + middle + (grown / growth).exp() * size * side
        })?);
    }
    let corners = graph.stack(&sides, 1)?;
    // A first column for the background is left out.
    let all = node.input(1)?.pick(0, 0)?;
    let all =
        all.slice(1, all.extent(1)?.saturating_sub(classes), classes, 1)?.transpose(&[1, 0])?;
    let scores =
        if is_by_class { all.clone() } else { graph.reduce_axes(ReduceOp::Max, &all, &[0])? }
            .unsqueeze(&[0])?;
    let least = option("nms_score_threshold")?;
    let is_candidate =
        graph.elementwise([&scores], |[score]| score.compare(CompareOp::Ge, least))?;
    let per_class =
        if is_by_class { given("detections_per_class").unwrap_or(100.0) } else { most as f64 };
    let limits = [per_class, option("nms_iou_threshold")?].map(|it| View::scalar(it, DType::F32));
    let kept = graph.non_max_suppression(
        &corners.unsqueeze(&[0])?,
        [&scores, &is_candidate],
        limits.each_ref(),
    )?;
    let found = graph.gather_nd(&scores, &kept, 0)?;
    let count = found.elements().min(most);
    let best = graph.top_positions(&found, 0, count, true)?;
    let kept = graph.take(&kept, &best, 0)?;
    let numbers = kept.pick(1, 2)?;
    let labels = match is_by_class {
        true => kept.pick(1, 1)?,
        false => {
            let rows = graph.take(&all, &numbers, 1)?;
            graph.arg_extreme(ReduceOp::Max, &rows, 0, ReduceOp::Min)?.squeeze(&[0])?
        }
    };
    let results = [
        graph.take(&corners, &numbers, 0)?,
        graph.cast(&labels, DType::F32)?,
        graph.take(&found, &best, 0)?,
    ];
    let padded = |x: View| {
        let amounts = with(
            &vec![(Size::ZERO, Size::ZERO); x.rank()],
            0,
            (Size::ZERO, Size::from(most) - count),
        );
        graph.pad(&x, &amounts, &Padding::Fill(View::scalar(0.0, x.dtype())))?.unsqueeze(&[0])
    };
    results
        .into_iter()
        .map(padded)
        .chain([View::of_size(count, DType::F32).reshape(&[1])])
        .collect()
}
