//! Elementwise operators.

use tune_graph::{Activation, Graph, Result, Scalar, View, ensure, invalid};
use tune_ir::{BinaryOp, CompareOp, DType, MathFn};

use super::Builder::{self, Activate, Binary, Many, One, Unary};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator("Abs", Unary(|x| x.abs()), ""),
    Operator("Acos", Unary(|x| x.call(MathFn::Acos)), ""),
    Operator("Acosh", Unary(|x| x.call(MathFn::Acosh)), ""),
    Operator("Add", Binary(|a, b| a + b), ""),
    Operator("And", Binary(|a, b| a.binary(BinaryOp::And, b)), ""),
    Operator("Asin", Unary(|x| x.call(MathFn::Asin)), ""),
    Operator("Asinh", Unary(|x| x.call(MathFn::Asinh)), ""),
    Operator("Atan", Unary(|x| x.call(MathFn::Atan)), ""),
    Operator("Atanh", Unary(|x| x.call(MathFn::Atanh)), ""),
    Operator("BitShift", One(bit_shift), ""),
    Operator("BitwiseAnd", Binary(|a, b| a.binary(BinaryOp::And, b)), ""),
    Operator("BitwiseNot", Unary(|x| x.inverted()), ""),
    Operator("BitwiseOr", Binary(|a, b| a.binary(BinaryOp::Or, b)), ""),
    Operator("BitwiseXor", Binary(|a, b| a.binary(BinaryOp::Xor, b)), ""),
    Operator("Cast", One(cast), ""),
    Operator("CastLike", One(cast_like), ""),
    Operator("Ceil", Unary(|x| x.call(MathFn::Ceil)), ""),
    Operator("Celu", One(celu), ""),
    Operator("Clip", One(clip), ""),
    Operator("Cos", Unary(|x| x.call(MathFn::Cos)), ""),
    Operator("Cosh", Unary(|x| x.call(MathFn::Cosh)), ""),
    Operator("Div", Binary(|a, b| a / b), ""),
    Operator("Dropout", Many(dropout), "Not in training mode"),
    Operator("Elu", Activate(|node| Activation::Elu { alpha: node.float("alpha", 1.0) }), ""),
    Operator("Equal", Binary(|a, b| a.compare(CompareOp::Eq, b)), ""),
    Operator("Erf", Unary(|x| x.call(MathFn::Erf)), ""),
    Operator("Exp", Unary(|x| x.exp()), ""),
    Operator("Floor", Unary(|x| x.call(MathFn::Floor)), ""),
    Operator("Gelu", One(gelu), ""),
    Operator("Greater", Binary(|a, b| a.is_above(b)), ""),
    Operator("GreaterOrEqual", Binary(|a, b| a.compare(CompareOp::Ge, b)), ""),
    Operator("HardSigmoid", Activate(hard_sigmoid), ""),
    Operator("HardSwish", Activate(|_| Activation::HardSwish), ""),
    Operator("IsInf", One(is_infinite), ""),
    Operator("IsNaN", Unary(|x| x.compare(CompareOp::Ne, &x)), ""),
    Operator(
        "LeakyRelu",
        Activate(|node| Activation::LeakyRelu { slope: node.float("alpha", 0.01) }),
        "",
    ),
    Operator("Less", Binary(|a, b| a.is_below(b)), ""),
    Operator("LessOrEqual", Binary(|a, b| a.compare(CompareOp::Le, b)), ""),
    Operator("Log", Unary(|x| x.log()), ""),
    Operator("Max", One(|graph, node| combine(graph, node, BinaryOp::Max)), ""),
    Operator("Mean", One(mean), ""),
    Operator("Min", One(|graph, node| combine(graph, node, BinaryOp::Min)), ""),
    Operator("Mish", Activate(|_| Activation::Mish), ""),
    Operator("Mod", One(modulo), ""),
    Operator("Mul", Binary(|a, b| a * b), ""),
    Operator("Neg", Unary(|x| x.negated()), ""),
    Operator("Not", Unary(|x| x.inverted()), ""),
    Operator("Or", Binary(|a, b| a.binary(BinaryOp::Or, b)), ""),
    Operator("PRelu", Binary(|x, slope| x.is_below(0.0).select(&x * slope, x)), ""),
    Operator("Pow", One(|graph, node| graph.power(node.input(0)?, node.input(1)?)), ""),
    Operator("Reciprocal", Unary(|x| x.reciprocal()), ""),
    Operator("Relu", Activate(|_| Activation::Relu), ""),
    Operator("Round", Unary(|x| x.round_even()), ""),
    Operator("Selu", One(selu), ""),
    Operator("Shrink", One(shrink), ""),
    Operator("Sigmoid", Activate(|_| Activation::Sigmoid), ""),
    Operator("Sign", One(|graph, node| graph.sign(node.input(0)?)), ""),
    Operator("Sin", Unary(|x| x.call(MathFn::Sin)), ""),
    Operator("Sinh", Unary(|x| x.call(MathFn::Sinh)), ""),
    Operator("Softplus", Activate(|_| Activation::Softplus), ""),
    Operator("Softsign", Activate(|_| Activation::Softsign), ""),
    Operator("Sqrt", Unary(|x| x.sqrt()), ""),
    Operator("Sub", Binary(|a, b| a - b), ""),
    Operator("Sum", One(|graph, node| combine(graph, node, BinaryOp::Add)), ""),
    Operator(
        "Swish",
        One(|graph, node| unary(graph, node, |x| (&x * node.float("alpha", 1.0)).sigmoid() * x)),
        "",
    ),
    Operator("Tan", Unary(|x| x.call(MathFn::Tan)), ""),
    Operator("Tanh", Activate(|_| Activation::Tanh), ""),
    Operator("ThresholdedRelu", One(thresholded_relu), ""),
    Operator(
        "Where",
        One(|graph, node| graph.elementwise(node.operands()?, |[test, a, b]| test.select(a, b))),
        "",
    ),
    Operator("Xor", Binary(|a, b| a.binary(BinaryOp::Xor, b)), ""),
];

/// More constant amounts than this are checked as the model runs, like those from its inputs.
const MAX_LISTED_SHIFTS: i64 = 1 << 16;

fn unary(graph: &mut Graph, node: &Node, formula: impl FnOnce(Scalar) -> Scalar) -> Result<View> {
    graph.elementwise(node.operands()?, |[x]| formula(x))
}

fn combine(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result<View> {
    let operands = node.all_inputs()?;
    operands[1..].iter().try_fold(operands[0].clone(), |sum, next| graph.binary(op, &sum, next))
}

fn mean(graph: &mut Graph, node: &Node) -> Result<View> {
    let sum = combine(graph, node, BinaryOp::Add)?;
    graph.elementwise([&sum], |[sum]| sum / node.inputs.len() as f64)
}

fn bit_shift(graph: &mut Graph, node: &Node) -> Result<View> {
    let op = node
        .choice("direction", &[("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)])?;
    let [x, amounts] = node.operands()?;
    let width = 8 * x.dtype().bytes() as i64;
    let is_listed = graph.is_constant(amounts) && amounts.elements().bound() <= MAX_LISTED_SHIFTS;
    if is_listed && graph.integer_list(amounts)?.iter().all(|by| (0..width).contains(by)) {
        return graph.binary(op, x, amounts);
    }
    graph.mark_revised();
    // A shift in an expression takes its amount modulo the width. ONNX shifts every bit out.
    graph.elementwise([x, amounts], |[x, amount]| {
        let is_within =
            amount.is_below(width as f64).binary(BinaryOp::And, amount.is_below(0.0).inverted());
        let extends_sign = op == BinaryOp::ShiftRight && x.dtype.is_signed_integer();
        let emptied = if extends_sign { x.binary(op, (width - 1) as f64) } else { x.like(0.0) };
        is_within.select(x.binary(op, amount), emptied)
    })
}

fn modulo(graph: &mut Graph, node: &Node) -> Result<View> {
    let op = if node.flag("fmod") { BinaryOp::Rem } else { BinaryOp::FloorMod };
    graph.binary(op, node.input(0)?, node.input(1)?)
}

fn cast(graph: &mut Graph, node: &Node) -> Result<View> {
    let dtype = node.dtype("to")?.ok_or_else(|| invalid!("the attribute `to` is missing"))?;
    graph.cast(node.input(0)?, dtype)
}

fn cast_like(graph: &mut Graph, node: &Node) -> Result<View> {
    let (x, dtype) = (node.value(0)?, node.value(1)?.dtype());
    if dtype == DType::F16 {
        graph.mark_revised();
    }
    if x.dtype() == dtype { Ok(x.view.clone()) } else { graph.cast(&x.view, dtype) }
}

fn clip(graph: &mut Graph, node: &Node) -> Result<View> {
    let mut x = node.input(0)?.clone();
    for (position, name, op) in [(1, "min", BinaryOp::Max), (2, "max", BinaryOp::Min)] {
        let attribute =
            node.attribute(name).map(|bound| View::scalar(bound.float.into(), x.dtype()));
        if let Some(bound) = node.optional(position).or(attribute.as_ref()) {
            x = graph.binary(op, &x, &bound.only_element()?)?;
        }
    }
    Ok(x)
}

fn dropout(graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
    let is_training = node.optional(2).is_some() && node.number(graph, 2, "training_mode")? != 0.0;
    let drops =
        is_training && (node.optional(1).is_none() || node.number(graph, 1, "ratio")? != 0.0);
    ensure!(!drops, "training mode is not supported");
    let x = node.input(0)?;
    let mask = View::scalar(1.0, if node.opset < 10 { x.dtype() } else { DType::Bool });
    Ok(vec![x.clone(), mask.broadcast(x.shape())?])
}

fn gelu(graph: &mut Graph, node: &Node) -> Result<View> {
    let activation =
        node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::TanhGelu)])?;
    graph.activate(node.input(0)?, activation)
}

fn hard_sigmoid(node: &Node) -> Activation {
    Activation::HardSigmoid { slope: node.float("alpha", 0.2), offset: node.float("beta", 0.5) }
}

fn celu(graph: &mut Graph, node: &Node) -> Result<View> {
    let alpha = node.float("alpha", 1.0);
    unary(graph, node, |x| x.max(0.0) + (((x / alpha).exp() - 1.0) * alpha).min(0.0))
}

fn selu(graph: &mut Graph, node: &Node) -> Result<View> {
    let elu = Activation::Elu { alpha: node.float("alpha", 1.673_263_2) };
    unary(graph, node, |x| elu.apply(x) * node.float("gamma", 1.050_701))
}

fn shrink(graph: &mut Graph, node: &Node) -> Result<View> {
    let (bias, bound) = (node.float("bias", 0.0), node.float("lambd", 0.5));
    unary(graph, node, |x| x.abs().is_above(bound).select(&x - x.sign() * bias, 0.0))
}

fn thresholded_relu(graph: &mut Graph, node: &Node) -> Result<View> {
    unary(graph, node, |x| x.is_above(node.float("alpha", 1.0)).select(x, 0.0))
}

fn is_infinite(graph: &mut Graph, node: &Node) -> Result<View> {
    // Nothing equals NaN, so it stands for a sign that is not looked for.
    let sought = |name, infinity| if node.int(name, 1) != 0 { infinity } else { f64::NAN };
    let (high, low) =
        (sought("detect_positive", f64::INFINITY), sought("detect_negative", f64::NEG_INFINITY));
    unary(graph, node, |x| {
        x.compare(CompareOp::Eq, high).binary(BinaryOp::Or, x.compare(CompareOp::Eq, low))
    })
}
