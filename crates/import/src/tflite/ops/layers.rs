//! Convolutions, pooling and products of matrices. The file's images have channels last.

use tune_graph::{Activation, Convolution, Graph, Result, View, Window, ensure, invalid, sizes};
use tune_ir::{DType, ReduceOp, Size};

use super::Builder::{self, Move, Stored};
use super::weighted::Weighted;
use super::{Node, Operator};
use crate::tflite::fixed_point::Destination;
use crate::tflite::flatbuffer::{Field, Number};
use crate::tflite::schema::{
    BatchMatMulOptions, Conv2DOptions, DepthwiseConv2DOptions, FullyConnectedOptions,
    Pool2DOptions, TransposeConvOptions, WindowOptions,
};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("AVERAGE_POOL_2D", Stored(average_pool), ""),
    Operator("BATCH_MATMUL", Stored(batch_matmul), ""),
    Operator("CONV_2D", Stored(plain_convolution), ""),
    Operator(
        "Convolution2DTransposeBias",
        Stored(mediapipe_transposed),
        "MediaPipe's custom operator",
    ),
    Operator("DEPTHWISE_CONV_2D", Stored(depthwise_convolution), ""),
    Operator("FULLY_CONNECTED", Stored(fully_connected), "Weights not shuffled"),
    Operator("MAX_POOL_2D", Move(max_pool), ""),
    Operator("TRANSPOSE_CONV", Stored(transposed_convolution), ""),
];

fn channels_first(image: &View) -> Result<View> {
    image.transpose(&[0, 3, 1, 2])
}

fn strides(node: &Node) -> Result<[i64; 2]> {
    Ok([node.options.int(WindowOptions::STRIDE_H)?, node.options.int(WindowOptions::STRIDE_W)?])
}

fn windows(node: &Node, sizes: [i64; 2], dilations: [i64; 2]) -> Result<Vec<Window>> {
    let [_, height, width, _] = node.input(0)?.dimensions()?;
    let window = |(axis, extent): (usize, Size)| {
        let window = Window::new(sizes[axis], strides(node)?[axis], dilations[axis])?;
        Ok(if node.options.flag(WindowOptions::PADDING)? { window } else { window.same(extent) })
    };
    [height, width].into_iter().enumerate().map(window).collect()
}

fn plain_convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    type Options = Conv2DOptions;
    let dilations = [Options::DILATION_H_FACTOR, Options::DILATION_W_FACTOR];
    convolution(graph, node, [0, 3, 1, 2], dilations, Options::FUSED_ACTIVATION_FUNCTION)
}

fn depthwise_convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    type Options = DepthwiseConv2DOptions;
    let dilations = [Options::DILATION_H_FACTOR, Options::DILATION_W_FACTOR];
    convolution(graph, node, [3, 0, 1, 2], dilations, Options::FUSED_ACTIVATION_FUNCTION)
}

/// `order` puts the weights' axes as output, input, height, width.
fn convolution(
    graph: &mut Graph,
    node: &Node,
    order: [usize; 4],
    dilations: [Field; 2],
    activation: Field,
) -> Result<View> {
    let [_, depth, height, width] = node.input(1)?.transpose(&order)?.fixed_dimensions()?;
    let [down, across] = dilations.map(|field| node.options.number_or(field, 1i32).map(i64::from));
    let windows = windows(node, [height, width], [down?, across?])?;
    let products = |graph: &mut Graph, x: &View, weights: &View, fill: f64| {
        let groups = x.extent(3)? / depth.max(1);
        let convolution =
            Convolution { weights: &weights.transpose(&order)?, windows: &windows, groups, fill };
        graph.convolve(&channels_first(x)?, convolution)?.move_axis(1, -1)
    };
    let activation = node.activation(activation)?;
    Weighted {
        positions: [0, 1, 2],
        output_axis: order[0],
        activation,
        uses_all_weights: true,
        products: &products,
    }
    .build(graph, node)
}

fn transposed_convolution(graph: &mut Graph, node: &Node) -> Result<View> {
    let &[_, height, width, _] = node.integers(graph, 0)?.as_slice() else {
        return Err(invalid!("its output shape must have 4 axes"));
    };
    let (strides, is_same) = (strides(node)?, !node.options.flag(WindowOptions::PADDING)?);
    let activation = node.activation(TransposeConvOptions::FUSED_ACTIVATION_FUNCTION)?;
    transposed(graph, node, [2, 1, 3], strides, is_same, Some([height, width]), activation)
}

/// Its options are three integers: the padding, of which 1 is SAME, and the strides across and down.
fn mediapipe_transposed(graph: &mut Graph, node: &Node) -> Result<View> {
    let options: Vec<i64> =
        node.custom_options.chunks_exact(4).map(|bytes| i32::read(bytes).into()).collect();
    let &[padding, across, down, ..] = options.as_slice() else {
        return Err(invalid!("its options are cut short"));
    };
    transposed(graph, node, [0, 1, 2], [down, across], padding == 1, None, Activation::Identity)
}

fn transposed(
    graph: &mut Graph,
    node: &Node,
    positions: [usize; 3],
    strides: [i64; 2],
    is_same: bool,
    extents: Option<[i64; 2]>,
    activation: Activation,
) -> Result<View> {
    let (image, kernel) = (
        node.input(positions[0])?.dimensions::<4>()?,
        node.input(positions[1])?.fixed_dimensions::<4>()?,
    );
    let mut windows = Vec::new();
    for axis in 0..2 {
        let window = Window::new(kernel[axis + 1], strides[axis], 1)?;
        let full = (image[axis + 1] - 1) * window.stride + window.span();
        let natural = if is_same { image[axis + 1] * window.stride } else { full };
        let extent =
            extents.map_or(natural, |extents| extents[axis].clamp(0, i32::MAX.into()).into());
        let before = if is_same { window.same(extent).before } else { Size::ZERO };
        windows.push(window.padded(before, full - before - extent)?);
    }
    let products = |graph: &mut Graph, x: &View, weights: &View, fill: f64| {
        let convolution =
            Convolution { weights: &weights.move_axis(3, 0)?, windows: &windows, groups: 1, fill };
        graph.convolve_transposed(&channels_first(x)?, convolution)?.move_axis(1, -1)
    };
    Weighted { positions, output_axis: 0, activation, uses_all_weights: false, products: &products }
        .build(graph, node)
}

fn fully_connected(graph: &mut Graph, node: &Node) -> Result<View> {
    let is_shuffled = node.options.flag(FullyConnectedOptions::WEIGHTS_FORMAT)?;
    ensure!(!is_shuffled, "shuffled weights are not supported");
    let products = |graph: &mut Graph, x: &View, weights: &View, _| {
        let [_, depth] = weights.dimensions()?;
        let keeps_rank = node.options.flag(FullyConnectedOptions::KEEP_NUM_DIMS)?;
        let rows = if keeps_rank { x.clone() } else { graph.reshape(x, &sizes![-1, depth])? };
        graph.dense_layer(&rows, weights, None)
    };
    let activation = node.activation(FullyConnectedOptions::FUSED_ACTIVATION_FUNCTION)?;
    Weighted {
        positions: [0, 1, 2],
        output_axis: 0,
        activation,
        uses_all_weights: true,
        products: &products,
    }
    .build(graph, node)
}

fn batch_matmul(graph: &mut Graph, node: &Node) -> Result<View> {
    let multiply = |graph: &mut Graph, node: &Node| {
        let operand = |n, adjoint| {
            node.input(n)?.move_axis(-1, if node.options.flag(adjoint)? { -2 } else { -1 })
        };
        graph.matmul(
            &operand(0, BatchMatMulOptions::ADJ_X)?,
            &operand(1, BatchMatMulOptions::ADJ_Y)?,
        )
    };
    match [node.input(0)?.dtype(), node.input(1)?.dtype(), node.result().dtype] {
        // TFLite gives the sums of the stored integers, whatever their scales and zero points.
        [DType::I8, DType::I8, DType::I32] => {
            graph.mark_revised();
            multiply(graph, node)
        }
        _ => node.through_real(graph, multiply),
    }
}

fn pooling_windows(node: &Node) -> Result<Vec<Window>> {
    let size = |field| node.options.int(field);
    windows(node, [size(Pool2DOptions::FILTER_HEIGHT)?, size(Pool2DOptions::FILTER_WIDTH)?], [1, 1])
}

fn max_pool(graph: &mut Graph, node: &Node) -> Result<View> {
    let activation = node.activation(Pool2DOptions::FUSED_ACTIVATION_FUNCTION)?;
    let result = Destination::new(node.result(), activation);
    let acts_on_stored = activation == Activation::Identity
        || activation == Activation::Relu
            && node.result().uniform().is_some_and(|(_, zero)| zero == 0);
    if result.is_none() && !acts_on_stored && node.operand(0)?.encoding.affine.is_some() {
        graph.mark_revised();
        return node.through_real(graph, max_pool);
    }
    let peaks = graph
        .pool(ReduceOp::Max, &channels_first(node.input(0)?)?, &pooling_windows(node)?)?
        .move_axis(1, -1)?;
    match result.filter(|_| !peaks.dtype().is_float()) {
        Some(result) if activation != Activation::Identity => {
            graph.elementwise([&peaks], |[peak]| result.clamp(peak))
        }
        _ => graph.activate(&peaks, activation),
    }
}

fn average_pool(graph: &mut Graph, node: &Node) -> Result<View> {
    let (windows, activation) =
        (pooling_windows(node)?, node.activation(Pool2DOptions::FUSED_ACTIVATION_FUNCTION)?);
    let keeps_scale = node.operand(0)?.encoding == *node.result();
    let Some(result) = Destination::new(node.result(), activation).filter(|_| keeps_scale) else {
        return node.through_real(graph, |graph, node| {
            let x = channels_first(node.input(0)?)?;
            let counts = graph.window_counts(&x, &windows, x.dtype())?;
            let means = graph.average_pool(&x, &windows, &counts)?;
            graph.activate(&means, activation)?.move_axis(1, -1)
        });
    };
    let x = graph.cast(&channels_first(node.input(0)?)?, DType::I32)?;
    let (sums, counts) =
        (graph.pool(ReduceOp::Sum, &x, &windows)?, graph.window_counts(&x, &windows, DType::I32)?);
    let means = graph.elementwise([&sums, &counts], |[sum, count]| {
        let half = &count / 2.0;
        result.clamp(sum.is_above(0.0).select(&sum + &half, &sum - &half) / count)
    })?;
    means.move_axis(1, -1)
}
