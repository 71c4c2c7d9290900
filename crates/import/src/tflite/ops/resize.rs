//! Resizing images.

use tune_graph::{Graph, Interpolation, Result, View, ensure};
use tune_ir::MathFn;

use super::Builder::{self, Move, Real};
use super::{Node, Operator};
use crate::tflite::schema::{
    ResizeBilinearOptions as Bilinear, ResizeNearestNeighborOptions as Nearest,
};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("RESIZE_BILINEAR", Real(|graph, node| resize(graph, node, Interpolation::Linear)), ""),
    Operator(
        "RESIZE_NEAREST_NEIGHBOR",
        Move(|graph, node| resize(graph, node, Interpolation::Nearest)),
        "",
    ),
];

fn resize(graph: &mut Graph, node: &Node, interpolation: Interpolation) -> Result<View> {
    let (mut x, sizes) = (node.input(0)?.clone(), node.integers(graph, 1)?);
    ensure!(x.rank() == 4 && sizes.len() == 2, "cannot resize {:?} to {sizes:?}", x.shape());
    let (corners, centres) = match interpolation {
        Interpolation::Nearest => (Nearest::ALIGN_CORNERS, Nearest::HALF_PIXEL_CENTERS),
        _ => (Bilinear::ALIGN_CORNERS, Bilinear::HALF_PIXEL_CENTERS),
    };
    let (aligns, half) =
        (node.options.flag(corners)?, if node.options.flag(centres)? { 0.5 } else { 0.0 });
    for (axis, size) in (1..).zip(sizes) {
        let corner = f32::from(aligns && size > 1);
        let step = (x.extent(axis)? as f32 - corner) / (size as f32 - corner);
        let position = |at: f64| {
            let centre = (at as f32 + half) * step;
            f64::from(match interpolation {
                Interpolation::Nearest if aligns => centre.round(),
                Interpolation::Nearest => centre.floor(),
                _ => centre - half,
            })
        };
        x = graph.resample(&x, axis, size, position, (interpolation, 1.0, false))?;
    }
    // Integers with no scale were interpolated as they are.
    match node.input(0)?.dtype() {
        dtype if dtype == x.dtype() => Ok(x),
        dtype => graph.elementwise([&x], |[x]| x.call(MathFn::Round).saturate(dtype)),
    }
}
