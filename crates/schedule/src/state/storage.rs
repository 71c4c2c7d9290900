//! Changes how a task's tensors are stored, before any step is applied.
//!
//! No stage or loop changes, so a logged schedule still applies.

use tune_ir::BinaryOp::{And, FloorDiv, FloorMod, ShiftLeft, ShiftRight};
use tune_ir::{CompareOp, DType, Expr, ReduceOp, Source, Tensor, TensorId};
use tune_target::Product;

use super::accuracy::rewrite;
use super::products::is_narrow;

/// Makes each tensor of 4-bit integers one of bytes, from which its readers shift and mask.
pub(super) fn unpack_nibbles(tensors: &mut [Tensor]) {
    for position in 0..tensors.len() {
        let Tensor { dtype, ref mut shape, .. } = tensors[position];
        if !dtype.is_packed() {
            continue;
        }
        let old = shape.clone();
        // Rows of an odd length do not start at a byte, so they become one row.
        let rows = if old.last().is_some_and(|length| length % 2 == 0) { old.len() - 1 } else { 0 };
        shape.truncate(rows);
        shape.push((old[rows..].iter().product::<i64>() + 1) / 2);
        tensors[position].dtype = if dtype == DType::U4 { DType::U8 } else { DType::I8 };
        for reader in &mut tensors[position + 1..] {
            rewrite(reader, |expr| {
                let Expr::Load(read, indices) = expr else { return None };
                (read.0 == position).then(|| {
                    let digits = indices.iter().zip(&old).skip(rows);
                    let digits =
                        digits.map(|(index, extent)| (index.clone().cast(DType::I32), *extent));
                    let in_row = digits.reduce(|(flat, _), (index, extent)| {
                        (flat * Expr::index(extent) + index, 0)
                    });
                    let in_row = in_row.map_or(Expr::index(0), |(flat, _)| flat);
                    nibble(*read, &indices[..rows], in_row, dtype)
                })
            });
        }
    }
}

/// An element of a row of packed integers, as an `I32`.
fn nibble(bytes: TensorId, row: &[Expr], position: Expr, dtype: DType) -> Expr {
    let [byte, half] = [FloorDiv, FloorMod].map(|op| position.clone().binary(op, Expr::index(2)));
    let pair = Expr::Load(bytes, [row, &[byte]].concat()).cast(DType::I32);
    if dtype == DType::U4 {
        return pair.binary(ShiftRight, half * Expr::index(4)).binary(And, Expr::index(15));
    }
    // Widening the byte has given the high half its sign.
    let low = pair.clone().binary(ShiftLeft, Expr::index(28)).binary(ShiftRight, Expr::index(28));
    half.compare(CompareOp::Eq, Expr::index(0)).select(low, pair.binary(ShiftRight, Expr::index(4)))
}

/// Where stages only widen and pad the factors of a sum, moves the widening into the sum. A matrix
/// instruction can then take them.
pub(super) fn keep_factors_narrow(tensors: &mut [Tensor], arguments: &[TensorId]) {
    for position in 0..tensors.len() {
        let Some(compute) = tensors[position].compute() else { continue };
        let is_sum = compute.reduction.as_ref().is_some_and(|it| it.op == ReduceOp::Sum);
        let Some(factors) = compute.body.factors().filter(|_| is_sum) else { continue };
        let mut between = Vec::new();
        let dtype = factors[0].dtype(tensors);
        let factors = factors.map(|factor| origin_type(factor, tensors, arguments, &mut between));
        if is_narrow(Product { factors, dtype }) {
            between.sort_unstable();
            between.into_iter().for_each(|stage| narrow(stage, tensors));
        }
    }
}

/// The type that a value had before it was widened. Adds the stages that it passed through.
fn origin_type(
    value: &Expr,
    tensors: &[Tensor],
    arguments: &[TensorId],
    between: &mut Vec<TensorId>,
) -> DType {
    let origin = before_widening(value, tensors);
    let mut moved = &origin;
    while let Expr::Select(_, inside, _) = moved {
        moved = inside;
    }
    if let Expr::Load(read, _) = moved
        && let Some(compute) = tensors[read.0].compute()
        && compute.reduction.is_none()
        && !arguments.contains(read)
        && tensors[read.0].dtype.bytes() > 1
        && is_padding(&origin)
    {
        between.push(*read);
        return origin_type(&compute.body, tensors, arguments, between);
    }
    origin.dtype(tensors)
}

/// Whether each select in it chooses between a value and zero.
fn is_padding(value: &Expr) -> bool {
    match value {
        Expr::Select(_, inside, outside) => is_zero(outside) && is_padding(inside),
        _ => true,
    }
}

fn is_zero(value: &Expr) -> bool {
    matches!(value, Expr::Int(0, _) | Expr::Float(0.0, _))
}

/// The same value without its outermost widening casts, those inside padding included.
fn before_widening(value: &Expr, tensors: &[Tensor]) -> Expr {
    match value {
        Expr::Cast(to, operand) if widens(operand.dtype(tensors), *to) => {
            before_widening(operand, tensors)
        }
        Expr::Select(test, inside, outside) if is_zero(outside) => {
            let inside = before_widening(inside, tensors);
            let zero = Expr::constant(0.0, inside.dtype(tensors));
            Expr::clone(test).select(inside, zero)
        }
        _ => value.clone(),
    }
}

pub(crate) fn widens(from: DType, to: DType) -> bool {
    to.holds(from) && to.is_float() == from.is_float()
}

/// Stores a stage as it is before its widening, which its readers take over.
fn narrow(stage: TensorId, tensors: &mut [Tensor]) {
    let body = before_widening(&tensors[stage.0].compute().expect("it is computed").body, tensors);
    let (wide, dtype) = (tensors[stage.0].dtype, body.dtype(tensors));
    if let Source::Compute(compute) = &mut tensors[stage.0].source
        && dtype != wide
    {
        compute.body = body;
        tensors[stage.0].dtype = dtype;
        for reader in &mut tensors[stage.0 + 1..] {
            rewrite(reader, |expr| {
                matches!(expr, Expr::Load(read, _) if *read == stage)
                    .then(|| expr.clone().cast(wide))
            });
        }
    }
}
