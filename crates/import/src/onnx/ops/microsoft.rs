//! The operators that ONNX Runtime's quantisers write. Each is a standard operator between
//! dequantised operands and a quantised result, from which the graph makes integer arithmetic.

use tune_graph::{Graph, Result, View, ensure, sizes};
use tune_ir::{Array, BinaryOp, DType};

use super::Builder::{self, Many, One};
use super::quantized::parameter;
use super::{Node, Operator};
use crate::onnx::value::Value;

const CHANNELS_FIRST: &str = "Channels come first";

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator(
        "com.microsoft.DynamicQuantizeLSTM",
        Many(lstm),
        "As LSTM. Only the weights are quantised",
    ),
    Operator(
        "com.microsoft.MatMulNBits",
        One(matmul_in_blocks),
        "4 or 8 bits, and no `g_idx`. Only the weights are quantised",
    ),
    Operator("com.microsoft.QGemm", One(gemm), ""),
    Operator("com.microsoft.QLinearAdd", One(|graph, node| linear(graph, node, "Add", 2)), ""),
    Operator(
        "com.microsoft.QLinearAveragePool",
        One(|graph, node| pool(graph, node, "AveragePool")),
        CHANNELS_FIRST,
    ),
    Operator("com.microsoft.QLinearConcat", One(concat), ""),
    Operator(
        "com.microsoft.QLinearGlobalAveragePool",
        One(|graph, node| pool(graph, node, "GlobalAveragePool")),
        CHANNELS_FIRST,
    ),
    Operator(
        "com.microsoft.QLinearLeakyRelu",
        One(|graph, node| linear(graph, node, "LeakyRelu", 1)),
        "",
    ),
    Operator("com.microsoft.QLinearMul", One(|graph, node| linear(graph, node, "Mul", 2)), ""),
    Operator(
        "com.microsoft.QLinearSigmoid",
        One(|graph, node| linear(graph, node, "Sigmoid", 1)),
        "",
    ),
    Operator(
        "com.microsoft.QLinearSoftmax",
        One(|graph, node| linear(graph, node, "Softmax", 1)),
        "",
    ),
    Operator("com.microsoft.QLinearWhere", One(choice), ""),
];

/// Builds a standard operator with the node's attributes and other inputs.
fn standard(
    graph: &mut Graph,
    node: &Node,
    operator: &str,
    inputs: Vec<Option<View>>,
) -> Result<Vec<View>> {
    let inputs = inputs.into_iter().map(|view| view.map(|it| Value::new(graph, it)).transpose());
    let inner = Node {
        opset: node.int("opset", node.opset),
        inputs: inputs.collect::<Result<_>>()?,
        attributes: node.attributes.clone(),
        asked: Default::default(),
        ..*node
    };
    let results =
        super::OPERATORS.builder(operator).expect("it is in the table").build(graph, &inner);
    node.asked.borrow_mut().extend(inner.asked.take());
    results
}

/// The scale at `position`, and the zero point after it.
fn mapping(node: &Node, position: usize, x: &View, axis: i64) -> Result<[View; 2]> {
    node.input(position)?;
    Ok([parameter(node, position, x, axis)?, parameter(node, position + 1, x, axis)?])
}

/// The reals of the input at `position`, whose mapping follows it.
fn reals(graph: &mut Graph, node: &Node, position: usize, axis: i64) -> Result<View> {
    let x = node.input(position)?;
    graph.dequantize(x, mapping(node, position + 1, x, axis)?.each_ref(), DType::F32)
}

/// `operands` and `result` are the positions of those inputs and of the result's scale. `leading`
/// is an operand that is not quantised.
fn quantized(
    graph: &mut Graph,
    node: &Node,
    operator: &str,
    leading: Option<&View>,
    (operands, result): (Vec<usize>, usize),
) -> Result<View> {
    let mut inputs = Vec::from_iter(leading.cloned().map(Some));
    for &position in &operands {
        inputs.push(Some(reals(graph, node, position, -1)?));
    }
    let y = standard(graph, node, operator, inputs)?.remove(0);
    graph.quantize(&y, mapping(node, result, &y, -1)?.each_ref(), node.input(operands[0])?.dtype())
}

fn linear(graph: &mut Graph, node: &Node, operator: &str, operands: usize) -> Result<View> {
    quantized(graph, node, operator, None, ((0..operands).map(|it| 3 * it).collect(), 3 * operands))
}

fn pool(graph: &mut Graph, node: &Node, operator: &str) -> Result<View> {
    ensure!(!node.flag("channels_last"), "`channels_last` is not supported");
    linear(graph, node, operator, 1)
}

fn concat(graph: &mut Graph, node: &Node) -> Result<View> {
    quantized(graph, node, "Concat", None, ((2..node.inputs.len().max(3)).step_by(3).collect(), 0))
}

fn choice(graph: &mut Graph, node: &Node) -> Result<View> {
    quantized(graph, node, "Where", Some(node.input(0)?), (vec![1, 4], 7))
}

fn gemm(graph: &mut Graph, node: &Node) -> Result<View> {
    let columns = if node.flag("transB") { 0 } else { 1 };
    let inputs = vec![Some(reals(graph, node, 0, -1)?), Some(reals(graph, node, 3, columns)?)];
    let mut y = standard(graph, node, "Gemm", inputs)?.remove(0);
    if let Some(bias) = node.optional(6) {
        let (a, b, alpha) =
            (parameter(node, 1, &y, -1)?, parameter(node, 4, &y, -1)?, node.float("alpha", 1.0));
        let bias = graph
            .elementwise([bias, &a, &b], |[bias, a, b]| bias.cast(a.dtype) * (a * b * alpha))?;
        y = graph.binary(BinaryOp::Add, &y, &bias.broadcast(y.shape())?)?;
    }
    match node.optional(7) {
        Some(_) => graph.quantize(
            &y,
            mapping(node, 7, &y, -1)?.each_ref(),
            node.optional(8).unwrap_or(node.input(0)?).dtype(),
        ),
        None => Ok(y),
    }
}

fn lstm(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let mut inputs: Vec<_> = (0..8).map(|position| node.optional(position).cloned()).collect();
    for (position, scale) in [(1, 8), (2, 10)] {
        let weights = node.input(position)?;
        let [directions, ..] = weights.dimensions::<3>()?;
        let [scale, zero] =
            [scale, scale + 1].map(|it| node.input(it)?.reshape(&sizes![directions, 1, -1]));
        inputs[position] =
            Some(graph.dequantize(weights, [&scale?, &zero?], DType::F32)?.transpose(&[0, 2, 1])?);
    }
    standard(graph, node, "LSTM", inputs)
}

/// Each row of the weights is a column of the product, cut into blocks that have their own scales.
fn matmul_in_blocks(graph: &mut Graph, node: &Node) -> Result<View> {
    let [terms, columns, block] = ["K", "N", "block_size"].map(|name| node.int(name, 0));
    let bits = node.int("bits", 4);
    ensure!(bits == 4 || bits == 8, "weights of {bits} bits are not supported");
    ensure!(node.optional(4).is_none(), "`g_idx` is not supported");
    ensure!(terms > 0 && columns > 0 && block > 0, "K, N and block_size must be positive");
    // It allows the activations to be quantised, and does not require it.
    node.attribute("accuracy_level");

    let blocks = (terms - 1) / block + 1;
    let mut unpacked = |bytes: &View, rows: &[i64]| {
        let bytes = bytes.reshape(&[rows, &[-1]].concat())?;
        if bits == 8 || bytes.dtype() != DType::U8 {
            return Ok(bytes);
        }
        let shape = [rows, &[2 * bytes.extent(rows.len())?]].concat();
        let array = graph.value(&bytes)?;
        graph.constant(Array { dtype: DType::U4, shape, ..array })
    };
    let weights =
        unpacked(node.input(1)?, &[columns, blocks])?.reshape(&[columns, blocks, block])?;
    let zero = match node.optional(3) {
        Some(zeros) => unpacked(zeros, &[columns])?.slice(1, 0, blocks, 1)?.unsqueeze(&[2])?,
        None => View::scalar(f64::from(1 << (bits - 1)), DType::U8),
    };
    let scale = node.input(2)?.reshape(&[columns, blocks, 1])?;
    let weights = graph.dequantize(&weights, [&scale, &zero], scale.dtype())?;
    let weights = weights.reshape(&[columns, -1])?.slice(1, 0, terms, 1)?;
    graph.dense_layer(node.input(0)?, &weights, node.optional(5))
}
