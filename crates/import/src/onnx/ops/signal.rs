//! Fourier transforms and their windows.

use std::f64::consts::TAU;

use tune_graph::{Graph, Limit, Result, View, invalid};
use tune_ir::{BinaryOp, DType, MathFn};

use super::Builder::{self, One};
use super::{Node, Operator};

const BY_MATRIX: &str = "A product with a matrix, whose size grows with the square of the length";

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("BlackmanWindow", One(|graph, node| window(graph, node, [0.42, 0.5, 0.08])), ""),
    Operator("DFT", One(transform), BY_MATRIX),
    Operator("HammingWindow", One(hamming), ""),
    Operator("HannWindow", One(|graph, node| window(graph, node, [0.5, 0.5, 0.0])), ""),
    Operator("STFT", One(short_time), BY_MATRIX),
];

fn hamming(graph: &mut Graph, node: &Node) -> Result<View> {
    let [alpha, beta] = match node.opset {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [node.float("alpha", 0.54), node.float("beta", 0.46)],
    };
    window(graph, node, [alpha, beta, 0.0])
}

fn window(graph: &mut Graph, node: &Node, [level, first, second]: [f64; 3]) -> Result<View> {
    let (count, dtype) =
        (node.number(graph, 0, "size")?, node.dtype("output_datatype")?.unwrap_or(DType::F32));
    let period = if node.int("periodic", 1) != 0 { count } else { count - 1.0 };
    let points = graph.map(&[count as i64], |at| at[0].expr().cast(DType::F64))?;
    graph.elementwise([&points], |[point]| {
        let wave = |turns: f64| (&point * (turns * TAU / period)).call(MathFn::Cos);
        (wave(2.0) * second - wave(1.0) * first + level).cast(dtype)
    })
}

fn transform(graph: &mut Graph, node: &Node) -> Result<View> {
    let axis = match node.optional(2) {
        Some(_) => node.number(graph, 2, "axis")? as i64,
        None => node.int("axis", if node.opset < 20 { 1 } else { -2 }),
    };
    let signal = node.input(0)?.move_axis(axis, -2)?;
    let length = match node.optional(1) {
        Some(length) => graph.size_of(length, "`dft_length`", Limit::Open)?,
        None if node.flag("inverse") && node.flag("onesided") => {
            (signal.shape()[signal.rank() - 2] - 1) * 2
        }
        None => signal.shape()[signal.rank() - 2],
    };
    graph.fourier(&signal, length, node.flag("inverse"), node.flag("onesided"))?.move_axis(-2, axis)
}

fn short_time(graph: &mut Graph, node: &Node) -> Result<View> {
    let (signal, step) = (node.input(0)?, node.number(graph, 1, "frame_step")? as i64);
    let length = match node.optional(3) {
        Some(_) => node.number(graph, 3, "frame_length")? as i64,
        None => node
            .optional(2)
            .ok_or_else(|| invalid!("it needs a window or a frame_length"))?
            .count()?,
    };
    let signal = if signal.rank() == 2 { signal.unsqueeze(&[2])? } else { signal.clone() };
    let mut frames = graph.frames(&signal, length, step)?;
    if let Some(window) = node.optional(2) {
        frames = graph.binary(BinaryOp::Mul, &frames, &window.along(0, 2)?)?;
    }
    graph.fourier(&frames, length.into(), false, node.int("onesided", 1) != 0)
}
