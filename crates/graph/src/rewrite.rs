//! Reading and rewriting the bodies of stages.

use tune_ir::{BinaryOp, DType, Expr, MathFn, Size, Source, Tensor, TensorId};

use crate::Index;

/// Every load of an expression.
pub(crate) fn loads_in(expr: &Expr) -> Vec<(TensorId, &[Expr])> {
    let mut found = Vec::new();
    expr.visit(&mut |expr| {
        if let Expr::Load(tensor, indices) = expr {
            found.push((*tensor, indices.as_slice()));
        }
    });
    found
}

/// Every load of a stage.
pub(crate) fn loads(tensor: &Tensor) -> Vec<(TensorId, &[Expr])> {
    tensor.compute().map_or_else(Vec::new, |compute| loads_in(&compute.body))
}

/// The axes that expressions use, in order.
pub(crate) fn axes_in(exprs: &[Expr]) -> Vec<usize> {
    let mut found = Vec::new();
    for expr in exprs {
        expr.visit(&mut |expr| {
            if let Expr::Axis(axis) = expr {
                found.push(*axis);
            }
        });
    }
    found.sort_unstable();
    found.dedup();
    found
}

pub(crate) fn exprs(indices: &[Index]) -> Vec<Expr> {
    indices.iter().map(Index::expr).collect()
}

/// Replaces each of a stage's loads of `read`, given its indices.
pub(crate) fn replace_loads(
    stage: &mut Tensor,
    read: TensorId,
    mut replacement: impl FnMut(Vec<Expr>) -> Expr,
) {
    let extents = stage.axis_extents();
    if loads(stage).iter().any(|(tensor, _)| *tensor == read)
        && let Source::Compute(compute) = &mut stage.source
    {
        let body = compute.body.rewrite(&mut |expr| match expr {
            Expr::Load(tensor, indices) if tensor == read => replacement(indices),
            other => other,
        });
        compute.body = simplify(&body, &extents);
    }
}

/// Normalises indices, drops the tests that ranges decide, and drops `+ 0` and `* 1`.
pub(crate) fn simplify(expr: &Expr, extents: &[i64]) -> Expr {
    expr.rewrite(&mut |expr| match expr {
        Expr::Load(tensor, indices) => {
            Expr::Load(tensor, exprs(&Index::parse_all(&indices, extents)))
        }
        Expr::Compare(op, ref left, ref right) => {
            let Expr::Int(bound, DType::I32) = **right else { return expr };
            let index = Index::parse(left, extents);
            if index.is_static() { index.compare(op, bound) } else { expr }
        }
        Expr::Select(condition, then, otherwise) => match *condition {
            Expr::Int(0, _) => *otherwise,
            Expr::Int(..) => *then,
            _ => Expr::Select(condition, then, otherwise),
        },
        // Exported GELUs divide by the root of 2. Inside erf, the reciprocal's rounding is lost.
        Expr::Call(MathFn::Erf, ref operands) => match &operands[0] {
            Expr::Binary(BinaryOp::Div, x, by) => match **by {
                Expr::Float(by, DType::F32) => {
                    let factor = Expr::Float(f64::from(1.0 / by as f32), DType::F32);
                    Expr::Call(MathFn::Erf, vec![(**x).clone() * factor])
                }
                _ => expr,
            },
            _ => expr,
        },
        Expr::Binary(op, left, right) if is_neutral(op, &right) => *left,
        Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Mul | BinaryOp::And), left, right)
            if is_neutral(op, &left) =>
        {
            *right
        }
        Expr::Binary(BinaryOp::And, left, right)
            if [&*left, &*right].contains(&&Expr::Int(0, DType::Bool)) =>
        {
            Expr::Int(0, DType::Bool)
        }
        other => other,
    })
}

fn is_neutral(op: BinaryOp, operand: &Expr) -> bool {
    matches!(
        (op, operand),
        (BinaryOp::Add | BinaryOp::Sub, Expr::Int(0, _) | Expr::Float(0.0, _))
            | (BinaryOp::Mul | BinaryOp::Div, Expr::Int(1, _) | Expr::Float(1.0, _))
            | (BinaryOp::And, Expr::Int(1, DType::Bool))
    )
}

/// Whether a load visits the elements of `read` once each, in the order of a nest of `sizes`.
pub(crate) fn is_aligned(indices: &[Expr], read: &Tensor, sizes: &[Size]) -> bool {
    let extents = &Size::bounds(sizes);
    read.sizes().iter().product::<Size>() == sizes.iter().product::<Size>()
        && Index::flatten(&Index::parse_all(indices, extents), &read.shape)
            == Index::flatten(&Index::axes(extents), extents)
}
