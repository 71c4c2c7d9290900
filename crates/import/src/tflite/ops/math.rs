//! Elementwise operators.

use tune_graph::{Activation, Graph, Result, Scalar, View};
use tune_ir::{BinaryOp, CompareOp, DType, MathFn};

use super::Builder::{self, Activate, Binary, Move, Real, Stored, Unary};
use super::{Node, Operator};
use crate::tflite::fixed_point::{Destination, Multiplier};
use crate::tflite::schema::{AddOptions, GeluOptions, LeakyReluOptions};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("ABS", Unary(|x| x.abs()), ""),
    Operator("ADD", Stored(|graph, node| arithmetic(graph, node, BinaryOp::Add)), ""),
    Operator("ADD_N", Real(add_all), ""),
    Operator("CAST", Stored(|graph, node| graph.cast(node.input(0)?, node.result().dtype)), ""),
    Operator("CEIL", Unary(|x| x.call(MathFn::Ceil)), ""),
    Operator("COS", Unary(|x| x.call(MathFn::Cos)), ""),
    Operator("DENSIFY", Stored(|_, node| node.input(0).cloned()), ""),
    Operator("DEQUANTIZE", Activate(Activation::Identity), ""),
    Operator("DIV", Stored(|graph, node| arithmetic(graph, node, BinaryOp::Div)), ""),
    Operator("ELU", Activate(Activation::Elu { alpha: 1.0 }), ""),
    Operator("EQUAL", Binary(|a, b| a.compare(CompareOp::Eq, b)), ""),
    Operator("EXP", Unary(|x| x.exp()), ""),
    Operator("FLOOR", Unary(|x| x.call(MathFn::Floor)), ""),
    Operator("FLOOR_DIV", Binary(|a, b| a.binary(BinaryOp::FloorDiv, b)), ""),
    Operator("FLOOR_MOD", Binary(|a, b| a.binary(BinaryOp::FloorMod, b)), ""),
    Operator("GELU", Real(gelu), ""),
    Operator("GREATER", Binary(|a, b| a.is_above(b)), ""),
    Operator("GREATER_EQUAL", Binary(|a, b| a.compare(CompareOp::Ge, b)), ""),
    Operator("HARD_SWISH", Activate(Activation::HardSwish), ""),
    Operator("LEAKY_RELU", Stored(leaky_relu), ""),
    Operator("LESS", Binary(|a, b| a.is_below(b)), ""),
    Operator("LESS_EQUAL", Binary(|a, b| a.compare(CompareOp::Le, b)), ""),
    Operator("LOG", Unary(|x| x.log()), ""),
    Operator("LOGICAL_AND", Binary(|a, b| a.binary(BinaryOp::And, b)), ""),
    Operator("LOGICAL_NOT", Unary(|x| x.inverted()), ""),
    Operator("LOGICAL_OR", Binary(|a, b| a.binary(BinaryOp::Or, b)), ""),
    Operator("LOGISTIC", Activate(Activation::Sigmoid), ""),
    Operator(
        "MAXIMUM",
        Move(|graph, node| graph.binary(BinaryOp::Max, node.input(0)?, node.input(1)?)),
        "",
    ),
    Operator(
        "MINIMUM",
        Move(|graph, node| graph.binary(BinaryOp::Min, node.input(0)?, node.input(1)?)),
        "",
    ),
    Operator("MUL", Stored(|graph, node| arithmetic(graph, node, BinaryOp::Mul)), ""),
    Operator("NEG", Unary(|x| x.negated()), ""),
    Operator("NOT_EQUAL", Binary(|a, b| a.compare(CompareOp::Ne, b)), ""),
    Operator("POW", Real(|graph, node| graph.power(node.input(0)?, node.input(1)?)), ""),
    Operator("PRELU", Binary(|x, slope| x.is_below(0.0).select(&x * slope, x)), ""),
    Operator("QUANTIZE", Activate(Activation::Identity), ""),
    Operator("RELU", Activate(Activation::Relu), ""),
    Operator("RELU6", Activate(Activation::Clip { low: 0.0, high: 6.0 }), ""),
    Operator("RELU_0_TO_1", Activate(Activation::Clip { low: 0.0, high: 1.0 }), ""),
    Operator("RELU_N1_TO_1", Activate(Activation::Clip { low: -1.0, high: 1.0 }), ""),
    Operator("ROUND", Unary(|x| x.round_even()), ""),
    Operator("RSQRT", Unary(|x| x.sqrt().reciprocal()), ""),
    Operator("SELECT", Move(select_rows), ""),
    Operator("SELECT_V2", Move(|graph, node| select(graph, node, node.input(0)?)), ""),
    Operator("SIGN", Real(|graph, node| graph.sign(node.input(0)?)), ""),
    Operator("SIN", Unary(|x| x.call(MathFn::Sin)), ""),
    Operator("SQRT", Unary(|x| x.sqrt()), ""),
    Operator("SQUARE", Unary(|x| &x * &x), ""),
    Operator("SQUARED_DIFFERENCE", Binary(|a, b| (&a - &b) * (a - b)), ""),
    Operator("SUB", Stored(|graph, node| arithmetic(graph, node, BinaryOp::Sub)), ""),
    Operator("TANH", Activate(Activation::Tanh), ""),
];

/// The bits of headroom that a quantised sum gives its operands.
const HEADROOM: f64 = (1 << 20) as f64;

fn centred(x: Scalar, zero: i64) -> Scalar {
    x.cast(DType::I32) - zero as f64
}

pub(super) fn activate(graph: &mut Graph, node: &Node, activation: Activation) -> Result<View> {
    let x = node.operand(0)?;
    match (x.encoding.narrow(), Destination::new(node.result(), activation)) {
        (Some((scale, zero)), Some(result)) => graph.elementwise([&x.view], |[x]| {
            result.store(Multiplier::new(scale / result.scale).apply(&centred(x, zero)))
        }),
        _ => node.through_real(graph, |graph, node| graph.activate(node.input(0)?, activation)),
    }
}

fn leaky_relu(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, slope) =
        (node.operand(0)?, f64::from(node.options.number::<f32>(LeakyReluOptions::ALPHA)?));
    match (x.encoding.narrow(), Destination::new(node.result(), Activation::Identity)) {
        (Some((scale, zero)), Some(result)) if slope >= 0.0 => {
            graph.elementwise([&x.view], |[x]| {
                let x = centred(x, zero);
                let times = |factor: f64| {
                    Multiplier::new(f64::from((factor * scale / result.scale) as f32)).apply(&x)
                };
                result.store(x.is_below(0.0).select(times(slope), times(1.0)))
            })
        }
        _ => activate(graph, node, Activation::LeakyRelu { slope }),
    }
}

fn arithmetic(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result<View> {
    let (left, right) = (node.operand(0)?, node.operand(1)?);
    let activation = node.activation(AddOptions::FUSED_ACTIVATION_FUNCTION)?;
    let result = Destination::new(node.result(), activation).filter(|_| op != BinaryOp::Div);
    let (Some((left_scale, left_zero)), Some((right_scale, right_zero)), Some(result)) =
        (left.encoding.narrow(), right.encoding.narrow(), result)
    else {
        return node.through_real(graph, |graph, node| {
            let combined = graph.binary(op, node.input(0)?, node.input(1)?)?;
            graph.activate(&combined, activation)
        });
    };
    let (left, right, unit) = (&left.view, &right.view, 2.0 * left_scale.max(right_scale));
    if op == BinaryOp::Mul {
        let products = graph
            .elementwise([left, right], |[a, b]| centred(a, left_zero) * centred(b, right_zero))?;
        return result.requantize(graph, &products, &[left_scale * right_scale]);
    }
    let mut in_units = |x: &View, scale: f64, zero: i64| {
        graph.elementwise([x], |[x]| {
            Multiplier::new(scale / unit).apply(&(centred(x, zero) * HEADROOM))
        })
    };
    let (left, right) =
        (in_units(left, left_scale, left_zero)?, in_units(right, right_scale, right_zero)?);
    let sums = graph.binary(op, &left, &right)?;
    result.requantize(graph, &sums, &[unit / HEADROOM])
}

fn add_all(graph: &mut Graph, node: &Node) -> Result<View> {
    let first = node.input(0)?.clone();
    node.all_inputs()[1..]
        .iter()
        .try_fold(first, |sum, next| graph.binary(BinaryOp::Add, &sum, next))
}

fn gelu(graph: &mut Graph, node: &Node) -> Result<View> {
    let is_approximate = node.options.flag(GeluOptions::APPROXIMATE)?;
    graph.activate(
        node.input(0)?,
        if is_approximate { Activation::TanhGelu } else { Activation::Gelu },
    )
}

fn select(graph: &mut Graph, node: &Node, condition: &View) -> Result<View> {
    graph.elementwise([condition, node.input(1)?, node.input(2)?], |[test, a, b]| test.select(a, b))
}

/// A condition of one axis picks along the first.
fn select_rows(graph: &mut Graph, node: &Node) -> Result<View> {
    let (condition, rank) = (node.input(0)?, node.input(1)?.rank());
    match condition.rank() {
        1 => select(graph, node, &condition.along(0, rank)?),
        _ => select(graph, node, condition),
    }
}
