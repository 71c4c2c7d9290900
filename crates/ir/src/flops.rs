//! Ansor's count of a task's operations.

use crate::{Expr, Tensor};

pub(crate) fn count(tensors: &[Tensor]) -> f64 {
    tensors.iter().map(|tensor| of_tensor(tensor, tensors)).sum()
}

pub(crate) fn of_tensor(tensor: &Tensor, tensors: &[Tensor]) -> f64 {
    let Some(compute) = tensor.compute() else { return 0.0 };
    let combiner = usize::from(compute.reduction.is_some());
    points(tensor) * (combiner + cost(&compute.body, tensor.dtype.is_float(), tensors)) as f64
}

/// How often the tensor's formula is evaluated.
pub(crate) fn points(tensor: &Tensor) -> f64 {
    tensor.axis_extents().iter().map(|extent| *extent as f64).product()
}

/// Only operations on the stage's own kind of number count, so index arithmetic is mostly free.
fn cost(expr: &Expr, counts_floats: bool, tensors: &[Tensor]) -> usize {
    let of = |operand: &Expr| cost(operand, counts_floats, tensors);
    match expr {
        Expr::Load(..) => 0,
        Expr::Select(condition, then, otherwise) => of(condition) + of(then).max(of(otherwise)),
        Expr::Binary(_, first, _) | Expr::Compare(_, first, _) | Expr::Not(first) => {
            let own = usize::from(first.dtype(tensors).is_float() == counts_floats);
            own + expr.children().map(of).sum::<usize>()
        }
        _ => expr.children().map(of).sum(),
    }
}
