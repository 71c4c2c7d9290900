//! Replaces formulas that lose their answer in floating point by equal ones that keep it.
//!
//! This happens here and not where operators are defined, since logs know a task by its formulas.
//! Only bodies change, so a logged schedule still applies.

use tune_ir::BinaryOp::{Add, Div, Mul};
use tune_ir::{Expr, MathFn, ReduceOp, Source, Tensor};

/// Gives the better form of one node, whose operands have had their turn.
type Rule = fn(&Expr, &[Tensor]) -> Option<Expr>;

const RULES: &[Rule] = &[mean, softplus, ratio_first, times_zero];

/// `tensor` in its most accurate form. Its loads refer to `tensors`.
pub(super) fn accurate(tensor: &Tensor, tensors: &[Tensor]) -> Tensor {
    let mut tensor = tensor.clone();
    if let Source::Compute(compute) = &mut tensor.source {
        let mut improve = |expr| RULES.iter().find_map(|rule| rule(&expr, tensors)).unwrap_or(expr);
        compute.body = compute.body.rewrite(&mut improve);
    }
    tensor
}

/// A sum of `n` terms times `1 / n` is divided by `n`, or the mean of 41 ones would be under 1.
fn mean(expr: &Expr, tensors: &[Tensor]) -> Option<Expr> {
    let Expr::Binary(Mul, sum, share) = expr else { return None };
    let (Expr::Load(read, _), Expr::Float(share, dtype)) = (&**sum, &**share) else { return None };
    let reduction = tensors[read.0].compute()?.reduction.as_ref()?;
    let terms: i64 = reduction.axes.iter().map(|axis| axis.extent).product();
    let is_inexact_mean = reduction.op == ReduceOp::Sum
        && dtype.round(*share) == dtype.round(1.0 / terms as f64)
        && terms.count_ones() > 1;
    is_inexact_mean.then(|| (**sum).clone() / Expr::Float(terms as f64, *dtype))
}

/// `log(y + 1)` with `y = exp(-|x|)` gets back the part of `y` that the sum rounded away.
fn softplus(expr: &Expr, _: &[Tensor]) -> Option<Expr> {
    let Expr::Call(MathFn::Log, operands) = expr else { return None };
    let Expr::Binary(Add, small, one) = &operands[0] else { return None };
    let (Expr::Call(MathFn::Exp, power), Expr::Float(1.0, _)) = (&**small, &**one) else {
        return None;
    };
    let Expr::Binary(Mul, size, sign) = &power[0] else { return None };
    matches!((&**size, &**sign), (Expr::Call(MathFn::Abs, _), Expr::Float(-1.0, _)))
        .then(|| expr.clone() + ((**small).clone() - (operands[0].clone() - (**one).clone())))
}

/// `x * n / (n + c)`, as in Mish, divides first, so that `x * n` cannot overflow.
fn ratio_first(expr: &Expr, _: &[Tensor]) -> Option<Expr> {
    let Expr::Binary(Div, product, sum) = expr else { return None };
    let (Expr::Binary(Mul, x, n), Expr::Binary(Add, same, c)) = (&**product, &**sum) else {
        return None;
    };
    (n == same && matches!(**c, Expr::Float(..)))
        .then(|| (**x).clone() * ((**n).clone() / (**sum).clone()))
}

/// Lowering drops products with the zeros of padding and of constant matrices. A product with a
/// written zero must still pass NaN on, so it becomes `x - x`.
fn times_zero(expr: &Expr, _: &[Tensor]) -> Option<Expr> {
    let Expr::Binary(op, left, right) = expr else { return None };
    match (op, &**left, &**right) {
        (Mul, Expr::Float(0.0, _), x) | (Mul, x, Expr::Float(0.0, _)) => {
            x.reads_tensor().then(|| x.clone() - x.clone())
        }
        _ => None,
    }
}
