//! The transformer operators of opset 23.

use tune_graph::{Graph, Result, View, ensure, sizes};
use tune_ir::{BinaryOp, DType, Expr, Size};

use super::Builder::{self, Many, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("Attention", Many(attention), "No nonpad_kv_seqlen, and no output of the scores"),
    Operator("RotaryEmbedding", One(rotary_embedding), ""),
];

/// An input as `[batch, head, position, width]`. One of three axes has its heads side by side.
fn heads(node: &Node, position: usize, count: &'static str) -> Result<View> {
    let (x, count) = (node.input(position)?, node.int(count, 0));
    let Ok([batch, length, _]) = x.dimensions() else { return Ok(x.clone()) };
    x.reshape(&sizes![batch, length, count, -1])?.move_axis(2, 1)
}

/// Puts heads back as the first input has them.
fn joined(node: &Node, heads: View) -> Result<View> {
    let Ok([batch, length, _]) = node.input(0)?.dimensions() else { return Ok(heads) };
    heads.move_axis(1, 2)?.reshape(&sizes![batch, length, -1])
}

fn attention(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    ensure!(node.optional(6).is_none(), "nonpad_kv_seqlen is not supported");
    let queries = heads(node, 0, "q_num_heads")?;
    let (count, width) = (queries.extent(1)?, queries.extent(3)?);
    let [keys, values] = [1, 2].map(|position| {
        let new = heads(node, position, "kv_num_heads")?;
        node.optional(position + 3)
            .map_or(Ok(new.clone()), |cached| graph.concat(&[cached.clone(), new], 2))
    });
    let (keys, values) = (keys?, values?);
    // The queries come after the cached keys.
    let past = node.optional(4).map_or(Size::ZERO, |cached| cached.shape()[2]);
    let shared = |heads: &View| heads.repeat(&[1, count / heads.extent(1)?.max(1), 1, 1]);
    // These choose the precision of the softmax, and the form of a later output.
    node.attribute("softmax_precision");
    node.attribute("qk_matmul_output_mode");

    let (scale, cap) =
        (node.float("scale", (width as f32).sqrt().recip()), node.float("softcap", 0.0));
    let products = graph.matmul(&queries, &shared(&keys)?.move_axis(2, 3)?)?;
    let mut scores = graph.elementwise([&products], |[product]| match cap > 0.0 {
        true => (product * (scale / cap)).tanh() * cap,
        false => product * scale,
    })?;
    if let Some(mask) = node.optional(3) {
        scores = graph.elementwise([&scores, mask], |[score, mask]| match mask.dtype {
            DType::Bool => mask.select(score, f64::NEG_INFINITY),
            _ => score + mask,
        })?;
    }
    let (left, right) = (node.int("left_window_size", -1), node.int("right_window_size", -1));
    ensure!(left >= -1 && right >= -1, "a window's size is below -1");
    let right = if node.flag("is_causal") { 0 } else { right };
    if left >= 0 || right >= 0 {
        let (hidden, shape) =
            (Expr::constant(f64::NEG_INFINITY, scores.dtype()), scores.dimensions::<4>()?);
        scores = graph.map(&shape, |at| {
            let sides = [(&at[3] - &at[2] - past, right), (&at[2] - &at[3] + past, left)];
            let bounded = sides.into_iter().filter(|(_, size)| *size >= 0);
            let near = bounded.map(|(distance, size)| distance.below(size.saturating_add(1)));
            near.fold(Expr::Int(1, DType::Bool), |all, it| all & it).select(scores.at(at), hidden)
        })?;
    }
    // Every query sees the first key, unless one of these hides it.
    let shares = match node.optional(3).is_some() || left >= 0 {
        true => graph.masked_softmax(&scores, &[3])?,
        false => graph.softmax(&scores, &[3])?,
    };
    Ok(vec![joined(node, graph.matmul(&shares, &shared(&values)?)?)?, keys, values])
}

fn rotary_embedding(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = heads(node, 0, "num_heads")?;
    let [batch, count, length, width] = x.dimensions()?;
    let turned = Some(node.int("rotary_embedding_dim", 0))
        .filter(|turned| *turned > 0)
        .map_or(width, Size::from);
    let parts = x.split(3, &[turned, width - turned])?;
    let (shape, side) = match node.flag("interleaved") {
        true => (sizes![batch, count, length, -1, 2], 4),
        false => (sizes![batch, count, length, 2, -1], 3),
    };
    let pairs = parts[0].reshape(&shape)?;
    let mut table = |position| {
        let all = node.input(position)?;
        let rows =
            node.optional(3).map_or(Ok(all.clone()), |places| graph.gather(all, places, 0))?;
        rows.unsqueeze(&[1, side as i64])
    };
    let (cosines, sines) = (table(1)?, table(2)?);
    let signs = graph.floats(x.dtype(), &[2], &[-1.0, 1.0])?.along(side, pairs.rank())?;
    let sines = graph.binary(BinaryOp::Mul, &sines, &signs)?;
    let operands = [&pairs, &cosines, &pairs.slice(side, 1, 2, -1)?, &sines];
    let rotated =
        graph.elementwise(operands, |[own, cosine, other, sine]| own * cosine + other * sine)?;
    joined(node, graph.concat(&[rotated.reshape(parts[0].shape())?, parts[1].clone()], 3)?)
}
