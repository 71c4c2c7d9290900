//! Replaces formulas that lose their answer in floating point by equal ones that keep it.
//!
//! This happens here and not where operators are defined, since logs know a task by its formulas.
//! No stage or loop changes, so a logged schedule still applies.

use std::collections::BTreeMap;

use tune_ir::BinaryOp::{Add, Div, Mul};
use tune_ir::{CompareOp, DType, Expr, MathFn, ReduceOp, Source, Task, Tensor, TensorId};

/// Gives the better form of one node, whose operands have had their turn.
type Rule = fn(&Expr, &[Tensor]) -> Option<Expr>;

const RULES: &[Rule] = &[mean, softplus, ratio_first, times_zero];

/// The task's tensors in their most accurate forms.
pub(super) fn accurate(task: &Task) -> Vec<Tensor> {
    let mut tensors = task.tensors().to_vec();
    for tensor in &mut tensors {
        rewrite(tensor, |expr| RULES.iter().find_map(|rule| rule(expr, task.tensors())));
    }
    widen_sums_under_logarithms(task, &mut tensors);
    tensors
}

pub(super) fn rewrite(tensor: &mut Tensor, better: impl Fn(&Expr) -> Option<Expr>) {
    if let Source::Compute(compute) = &mut tensor.source {
        compute.body = compute.body.rewrite(&mut |expr| better(&expr).unwrap_or(expr));
    }
}

/// A sum of exponentials of which only the logarithm is taken, as in LogSoftmax, is made in `F64`.
/// The sum is often just over 1, and then what `F32` rounds away is all of the logarithm.
fn widen_sums_under_logarithms(task: &Task, tensors: &mut [Tensor]) {
    let logged = |expr: &Expr| match expr {
        Expr::Call(MathFn::Log, operands) => match operands[0] {
            Expr::Load(read, _) => Some(read),
            _ => None,
        },
        _ => None,
    };
    let mut other_loads = BTreeMap::new();
    for compute in tensors.iter().filter_map(Tensor::compute) {
        compute.body.visit(&mut |expr| match (expr, logged(expr)) {
            (Expr::Load(read, _), _) => *other_loads.entry(*read).or_insert(0) += 1,
            (_, Some(read)) => *other_loads.entry(read).or_insert(0) -= 1,
            _ => {}
        });
    }
    other_loads.retain(|id, count| {
        *count == 0 && !task.arguments().contains(id) && sums_exponentials(task, *id)
    });
    for (position, tensor) in tensors.iter_mut().enumerate() {
        rewrite(tensor, |expr| {
            logged(expr).filter(|read| other_loads.contains_key(read))?;
            let wide = expr.children().next()?.clone();
            let rounded = wide.clone().cast(DType::F32);
            let lost = (wide - rounded.clone().cast(DType::F64)).cast(DType::F32);
            let is_near_one = rounded.clone().compare(CompareOp::Lt, Expr::Float(2.0, DType::F32));
            let lost = is_near_one.select(lost, Expr::Float(0.0, DType::F32));
            Some(Expr::Call(MathFn::Log, vec![rounded]) + lost)
        });
        if let Source::Compute(compute) = &mut tensor.source
            && other_loads.contains_key(&TensorId(position))
        {
            (tensor.dtype, compute.body) = (DType::F64, compute.body.clone().cast(DType::F64));
        }
    }
}

fn sums_exponentials(task: &Task, id: TensorId) -> bool {
    let is_exponential = |expr: &Expr| matches!(expr, Expr::Call(MathFn::Exp, _));
    let Some(compute) = task.tensor(id).compute() else { return false };
    let has_such_terms = match &compute.body {
        Expr::Load(read, _) => {
            task.tensor(*read).compute().is_some_and(|it| is_exponential(&it.body))
        }
        term => is_exponential(term),
    };
    let is_sum = compute.reduction.as_ref().is_some_and(|it| it.op == ReduceOp::Sum);
    has_such_terms && is_sum && task.tensor(id).dtype == DType::F32
}

/// A sum of `n` terms times `1 / n` is divided by `n`, or the mean of 41 ones would be under 1.
fn mean(expr: &Expr, tensors: &[Tensor]) -> Option<Expr> {
    let Expr::Binary(Mul, sum, share) = expr else { return None };
    let (Expr::Load(read, _), Expr::Float(share, dtype)) = (&**sum, &**share) else { return None };
    let reduction = tensors[read.0].compute()?.reduction.as_ref()?;
    let terms: i64 = reduction.axes.iter().map(|axis| axis.extent).product();
    let is_inexact_mean = reduction.op == ReduceOp::Sum
        && reduction.axes.iter().all(|axis| axis.varying.is_none())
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
