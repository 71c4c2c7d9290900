//! Operators that rearrange, cut, pad or pick elements.

use tune_graph::{Activation, Graph, Limit, Padding, Result, View, check_shape, ensure, sizes};
use tune_ir::{DType, Interval, Size};

use super::Builder::{self, Move, Moves, Stored};
use super::{Node, Operator};
use crate::tflite::flatbuffer::Field;
use crate::tflite::schema::{
    ConcatenationOptions, DepthToSpaceOptions, GatherOptions, MirrorPadOptions, PackOptions,
    ReshapeOptions, SpaceToDepthOptions, SqueezeOptions, StridedSliceOptions, UnpackOptions,
};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("BATCH_TO_SPACE_ND", Move(batch_to_space), ""),
    Operator(
        "BROADCAST_TO",
        Move(|graph, node| {
            let shape = node.sizes(graph, 1, Limit::Open)?;
            graph.expand(node.input(0)?, &shape)?.broadcast(&shape)
        }),
        "",
    ),
    Operator("CONCATENATION", Move(concatenate), ""),
    Operator("DEPTH_TO_SPACE", Move(depth_to_space), ""),
    Operator(
        "EMBEDDING_LOOKUP",
        Move(|graph, node| graph.gather(node.input(1)?, node.input(0)?, 0)),
        "",
    ),
    Operator(
        "EXPAND_DIMS",
        Move(|graph, node| node.input(0)?.unsqueeze(&node.integers(graph, 1)?)),
        "",
    ),
    Operator(
        "FILL",
        Move(|graph, node| {
            let shape = node.sizes(graph, 0, Limit::Open)?;
            node.input(1)?.broadcast(&graph.checked_shape(&shape)?)
        }),
        "",
    ),
    Operator("GATHER", Move(gather), "No batch axes"),
    Operator(
        "GATHER_ND",
        Move(|graph, node| graph.gather_nd(node.input(0)?, node.input(1)?, 0)),
        "",
    ),
    Operator("MIRROR_PAD", Move(mirror_pad), ""),
    Operator("PACK", Move(pack), ""),
    Operator("PAD", Move(pad), ""),
    Operator("PADV2", Move(pad), ""),
    Operator("RESHAPE", Stored(reshape), ""),
    Operator("REVERSE_V2", Move(reverse), ""),
    Operator("SHAPE", Stored(shape), ""),
    Operator("SLICE", Move(slice), ""),
    Operator("SPACE_TO_BATCH_ND", Move(space_to_batch), ""),
    Operator("SPACE_TO_DEPTH", Move(space_to_depth), ""),
    Operator("SPLIT", Moves(split_evenly), ""),
    Operator("SPLIT_V", Moves(split), ""),
    Operator("SQUEEZE", Move(squeeze), ""),
    Operator("STRIDED_SLICE", Move(strided_slice), ""),
    Operator(
        "TILE",
        Move(|graph, node| node.input(0)?.tile(&node.sizes(graph, 1, Limit::Open)?)),
        "",
    ),
    Operator(
        "TRANSPOSE",
        Move(|graph, node| {
            node.input(0)?.transpose(&node.input(0)?.axes(&node.integers(graph, 1)?)?)
        }),
        "",
    ),
    Operator("UNPACK", Moves(unpack), ""),
    Operator("ZEROS_LIKE", Move(|_, node| zero(node)?.broadcast(node.input(0)?.shape())), ""),
];

/// The amounts before and after each axis.
type Margins = Vec<(Size, Size)>;

/// The stored form of the real 0.
fn zero(node: &Node) -> Result<View> {
    node.operand(0)?.encoding.zero()
}

fn concatenate(graph: &mut Graph, node: &Node) -> Result<View> {
    let activation = node.activation(ConcatenationOptions::FUSED_ACTIVATION_FUNCTION)?;
    ensure!(activation == Activation::Identity, "a fused activation is not supported");
    graph.concat(&node.all_inputs(), node.options.int(ConcatenationOptions::AXIS)?)
}

fn gather(graph: &mut Graph, node: &Node) -> Result<View> {
    ensure!(node.options.int(GatherOptions::BATCH_DIMS)? == 0, "batch axes are not supported");
    graph.gather(node.input(0)?, node.input(1)?, node.options.int(GatherOptions::AXIS)?)
}

fn pairs(graph: &mut Graph, node: &Node, position: usize) -> Result<Margins> {
    Ok(node
        .sizes(graph, position, Limit::Open)?
        .as_chunks()
        .0
        .iter()
        .map(|[before, after]| (*before, *after))
        .collect())
}

fn pad(graph: &mut Graph, node: &Node) -> Result<View> {
    let (amounts, fill) =
        (pairs(graph, node, 1)?, node.optional(2).cloned().map_or_else(|| zero(node), Ok)?);
    graph.pad(node.input(0)?, &amounts, &Padding::Fill(fill))
}

fn mirror_pad(graph: &mut Graph, node: &Node) -> Result<View> {
    let amounts = pairs(graph, node, 1)?;
    let is_symmetric = node.options.flag(MirrorPadOptions::MODE)?;
    let padding = if is_symmetric { Padding::Symmetric } else { Padding::Reflect };
    graph.pad(node.input(0)?, &amounts, &padding)
}

fn reshape(graph: &mut Graph, node: &Node) -> Result<View> {
    let shape = match (node.optional(1), node.options.ints(ReshapeOptions::NEW_SHAPE)?) {
        (Some(vector), _) if vector.rank() == 1 && vector.dtype() == DType::I32 => {
            node.sizes(graph, 1, Limit::Open)?
        }
        // Early converters wrote a scalar's shape as `[0]`.
        (_, shape) if shape.is_empty() || shape == [0] => Size::list(&node.outputs[0].shape),
        (_, shape) => Size::list(&shape),
    };
    graph.reshape(node.input(0)?, &shape)
}

fn shape(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    graph.sizes(node.result().dtype, &[x.rank() as i64], x.shape())
}

fn squeeze(_: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let mut axes = x.axes(&node.options.ints(SqueezeOptions::SQUEEZE_DIMS)?)?;
    if axes.is_empty() {
        axes.extend((0..x.rank()).filter(|axis| x.shape()[*axis] == 1));
    }
    x.squeeze(&axes)
}

fn reverse(graph: &mut Graph, node: &Node) -> Result<View> {
    let x = node.input(0)?;
    let axes = x.axes(&node.integers(graph, 1)?)?;
    axes.into_iter().try_fold(x.clone(), |x, axis| x.python_slice(axis, -1, i64::MIN, -1))
}

fn slice(graph: &mut Graph, node: &Node) -> Result<View> {
    let mut x = node.input(0)?.clone();
    let within = Limit::Checked(Interval::new(0, x.bounds().into_iter().max().unwrap_or(0)));
    let (starts, sizes) = (node.sizes(graph, 1, within)?, node.sizes(graph, 2, within)?);
    ensure!(
        [starts.len(), sizes.len()] == [x.rank(); 2],
        "its starts and sizes do not fit {:?}",
        x.shape()
    );
    for (axis, (start, size)) in starts.into_iter().zip(sizes).enumerate() {
        let (extent, shape) = (x.shape()[axis], x.shape().to_vec());
        let size = if size == -1 { extent - start } else { size };
        let fault = || format!("a slice runs past axis {axis} of {shape:?}");
        graph.require_at_most(Size::ZERO, start.min(size), fault)?;
        graph.require_at_most(start + size, extent, fault)?;
        // At a size that passes those checks, nothing is clamped.
        x = x.slice(axis, start, size, 1).or_else(|_| {
            let part = x.python_slice(axis, start, start + size, 1)?;
            graph.conform(&part, &tune_graph::with(&shape, axis, size), fault)
        })?;
    }
    Ok(x)
}

fn strided_slice(graph: &mut Graph, node: &Node) -> Result<View> {
    type Options = StridedSliceOptions;
    let beyond = node.input(0)?.bounds().into_iter().max().unwrap_or(0) + 1;
    let limit = Limit::Clamped(Interval::new(-beyond, beyond));
    let (starts, ends, steps) =
        (node.sizes(graph, 1, limit)?, node.sizes(graph, 2, limit)?, node.integers(graph, 3)?);
    let count = starts.len();
    ensure!(
        count < 32 && [ends.len(), steps.len()] == [count; 2],
        "its starts, ends and strides differ in length"
    );
    let mask = |field| node.options.int(field).map(|bits| move |at: usize| bits >> at & 1 == 1);
    let (from_edge, to_edge) = (mask(Options::BEGIN_MASK)?, mask(Options::END_MASK)?);
    let (is_ellipsis, is_new) = (mask(Options::ELLIPSIS_MASK)?, mask(Options::NEW_AXIS_MASK)?);
    let is_dropped = mask(Options::SHRINK_AXIS_MASK)?;

    let (mut x, mut axis) = (node.input(0)?.clone(), 0);
    for entry in 0..count {
        if is_ellipsis(entry) {
            let later = (entry + 1..count).filter(|later| !is_new(*later)).count();
            axis = x.rank().saturating_sub(later).max(axis);
            continue;
        }
        if is_new(entry) {
            (x, axis) = (x.unsqueeze(&[axis as i64])?, axis + 1);
            continue;
        }
        x.axis(axis as i64)?;
        let (first, last) = if steps[entry] > 0 { (0, i64::MAX) } else { (-1, i64::MIN) };
        let start = if from_edge(entry) { first.into() } else { starts[entry] };
        if is_dropped(entry) {
            x = graph.gather(&x, &View::of_size(start, DType::I64), axis as i64)?;
            continue;
        }
        let is_length = node.options.flag(Options::OFFSET)?;
        let end = if is_length { start + ends[entry] } else { ends[entry] };
        (x, axis) = (
            x.python_slice(
                axis,
                start,
                if to_edge(entry) { last.into() } else { end },
                steps[entry],
            )?,
            axis + 1,
        );
    }
    Ok(x)
}

fn split_evenly(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, count) = (node.input(1)?, node.outputs.len());
    let axis = x.axis(node.integer(graph, 0)?)?;
    x.split(axis, &vec![x.shape()[axis] / count as i64; count])
}

fn split(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, mut sizes) = (node.input(0)?, Size::list(&node.integers(graph, 1)?));
    let axis = x.axis(node.integer(graph, 2)?)?;
    let rest = sizes.iter().fold(x.shape()[axis], |rest, size| rest - size.max(0));
    if let Some(open) = sizes.iter_mut().find(|size| **size == -1) {
        *open = rest;
    }
    x.split(axis, &sizes)
}

fn pack(graph: &mut Graph, node: &Node) -> Result<View> {
    graph.stack(&node.all_inputs(), node.options.int(PackOptions::AXIS)?)
}

fn unpack(_: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let (x, count) = (node.input(0)?, node.outputs.len());
    let axis = x.axis(node.options.int(UnpackOptions::AXIS)?)?;
    x.split(axis, &vec![1; count])?.iter().map(|part| part.squeeze(&[axis])).collect()
}

fn block_size(node: &Node, field: Field) -> Result<i64> {
    let size = node.options.int(field)?;
    ensure!((1..=1 << 15).contains(&size), "the block size is {size}");
    Ok(size)
}

fn depth_to_space(_: &mut Graph, node: &Node) -> Result<View> {
    let (x, size) = (node.input(0)?, block_size(node, DepthToSpaceOptions::BLOCK_SIZE)?);
    let [batch, height, width, _] = x.dimensions()?;
    x.shuffle(
        &sizes![batch, height, width, size, size, -1],
        &[0, 1, 3, 2, 4, 5],
        &sizes![batch, height * size, width * size, -1],
    )
}

fn space_to_depth(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, size) = (node.input(0)?, block_size(node, SpaceToDepthOptions::BLOCK_SIZE)?);
    let [batch, height, width, channels] = x.dimensions()?;
    let (rows, columns) = (height / size, width / size);
    let split = sizes![batch, rows, size, columns, size, channels];
    graph.reshape(x, &split)?.shuffle(
        &split,
        &[0, 1, 3, 2, 4, 5],
        &sizes![batch, rows, columns, -1],
    )
}

/// The blocks of the spatial axes, which follow the batch, and the amounts around every axis.
fn blocks_and_margins(graph: &mut Graph, node: &Node) -> Result<(Vec<i64>, Margins)> {
    let (blocks, margins) = (node.integers(graph, 1)?, pairs(graph, node, 2)?);
    let fits = check_shape(&blocks)? > 0
        && margins.len() == blocks.len()
        && node.input(0)?.rank() == blocks.len() + 2;
    ensure!(fits, "the blocks {blocks:?} do not fit its input");
    Ok((blocks, [&[Default::default()], &margins[..], &[Default::default()]].concat()))
}

fn space_to_batch(graph: &mut Graph, node: &Node) -> Result<View> {
    let (blocks, margins) = blocks_and_margins(graph, node)?;
    let mut x = graph.pad(node.input(0)?, &margins, &Padding::Fill(zero(node)?))?;
    for (axis, block) in blocks.into_iter().enumerate().rev() {
        let mut shape = x.shape().to_vec();
        shape[axis + 1] = shape[axis + 1] / block;
        let split = [&shape[..axis + 2], &[block.into()], &shape[axis + 2..]].concat();
        shape[0] = shape[0] * block;
        x = x.reshape(&split)?.move_axis(axis as i64 + 2, 0)?.reshape(&shape)?;
    }
    Ok(x)
}

fn batch_to_space(graph: &mut Graph, node: &Node) -> Result<View> {
    let (blocks, margins) = blocks_and_margins(graph, node)?;
    let mut x = node.input(0)?.clone();
    for (axis, block) in blocks.into_iter().enumerate() {
        let mut shape = x.shape().to_vec();
        shape[0] = shape[0] / block;
        let split = [&[block.into()], &shape[..]].concat();
        shape[axis + 1] = shape[axis + 1] * block;
        x = x.reshape(&split)?.move_axis(0, axis as i64 + 2)?.reshape(&shape)?;
    }
    let crops: Vec<_> = margins.iter().map(|(before, after)| (-*before, -*after)).collect();
    graph.pad(&x, &crops, &Padding::Edge)
}
