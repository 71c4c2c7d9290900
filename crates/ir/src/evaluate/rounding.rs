//! How far a right kernel may be from the `f64` result, given that it rounds to the task's types,
//! reorders reductions, and approximates math functions.

use super::scalar::{Scalar, call};
use crate::limits::HALF_PRODUCT_RUN;
use crate::{BinaryOp, DType, MathFn, ReduceOp};

/// A math function may be this many units in the last place off.
const MATH_ULPS: f64 = 8.0;

/// A value, and a bound on a right kernel's distance from it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounded {
    pub value: Scalar,
    pub error: f64,
}

impl Bounded {
    pub fn exact(value: impl Into<Scalar>) -> Bounded {
        Bounded { value: value.into(), error: 0.0 }
    }

    /// The two ends of a float's range.
    fn ends(self) -> [f64; 2] {
        [self.value.float() - self.error, self.value.float() + self.error]
    }
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::EPSILON.to_f64(),
        DType::BF16 => half::bf16::EPSILON.to_f64(),
        DType::F32 => f64::from(f32::EPSILON),
        DType::F64 => f64::EPSILON,
        _ => 0.0,
    }
}

/// One rounding of `value`. Subnormals may be flushed, and what overflows the type is unbounded.
fn rounding(value: f64, dtype: DType) -> f64 {
    let smallest = match dtype {
        DType::F16 => half::f16::MIN_POSITIVE_SUBNORMAL.to_f64(),
        DType::F32 | DType::BF16 => f64::from(f32::MIN_POSITIVE),
        DType::F64 => f64::MIN_POSITIVE,
        _ => return 0.0,
    };
    match value.is_finite() {
        true if dtype.round(value).is_infinite() => f64::INFINITY,
        true => value.abs() * epsilon(dtype) + smallest,
        false => 0.0,
    }
}

/// The furthest that any of `others` is from `value`; unbounded where one is NaN.
fn spread(value: f64, others: impl IntoIterator<Item = f64>) -> f64 {
    let distance = |other: f64| match (other - value).abs() {
        _ if other == value => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    };
    others.into_iter().map(distance).fold(0.0, f64::max)
}

pub(super) fn binary(op: BinaryOp, a: Bounded, b: Bounded, result: Scalar, dtype: DType) -> f64 {
    let is_exact = a.error == 0.0 && b.error == 0.0;
    if is_exact && !dtype.is_float() {
        return 0.0;
    }
    let (x, y, z) = (a.value.to_f64(dtype), b.value.to_f64(dtype), result.to_f64(dtype));
    let quotient = || match y.abs() - b.error {
        _ if is_exact => rounding(x / y, dtype),
        least if least > 0.0 => {
            (a.error + (x / y).abs() * b.error) / least + rounding(x / y, dtype)
        }
        _ => f64::INFINITY,
    };
    let error = match op {
        BinaryOp::Min | BinaryOp::Max => {
            let pick = if op == BinaryOp::Min { f64::min } else { f64::max };
            spread(z, [pick(x - a.error, y - b.error), pick(x + a.error, y + b.error)])
        }
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor if dtype == DType::Bool => 1.0,
        // Integers wrap, so a small change in an operand can be a large one in the result.
        BinaryOp::Add | BinaryOp::Sub if !dtype.is_float() => {
            unless_wrapped(z, a.error + b.error, dtype)
        }
        _ if !dtype.is_float() => f64::INFINITY,
        BinaryOp::Add | BinaryOp::Sub => a.error + b.error + rounding(z, dtype),
        BinaryOp::Mul if is_exact => rounding(z, dtype),
        BinaryOp::Mul => x.abs() * b.error + (y.abs() + b.error) * a.error + rounding(z, dtype),
        // Dividing may become multiplying by a rounded reciprocal.
        BinaryOp::Div => quotient() + rounding(z, dtype),
        _ if (x / y - quotient()).floor() != (x / y + quotient()).floor() => f64::INFINITY,
        BinaryOp::FloorDiv => 0.0,
        _ => a.error + ((x / y).abs() + 1.0) * b.error + 2.0 * rounding(x.abs() + y.abs(), dtype),
    };
    if error.is_nan() { f64::INFINITY } else { error }
}

fn unless_wrapped(value: f64, error: f64, dtype: DType) -> f64 {
    let (low, high) = dtype.integer_range();
    let fits = low as f64 <= value - error && value + error <= high as f64;
    if fits || error == 0.0 { error } else { f64::INFINITY }
}

/// A comparison of values that rounding could swap may go either way.
pub(super) fn compare(a: Bounded, b: Bounded, dtype: DType) -> f64 {
    let slack = a.error + b.error;
    let is_clear = slack == 0.0 || (a.value.to_f64(dtype) - b.value.to_f64(dtype)).abs() > slack;
    if is_clear { 0.0 } else { 1.0 }
}

/// A select whose condition may go either way may give either branch.
pub(super) fn either(taken: Bounded, other: Bounded, dtype: DType) -> f64 {
    let gap = spread(taken.value.to_f64(dtype), [other.value.to_f64(dtype)]);
    taken.error.max(gap + other.error)
}

pub(super) fn cast(a: Bounded, from: DType, to: DType, result: Scalar) -> f64 {
    let z = result.to_f64(to);
    match (from.is_float(), to.is_float()) {
        (true, true) if to.holds(from) && a.error == 0.0 => 0.0,
        // Kernels do round here, so they differ only where the operand is near a tie.
        (true, true) if to.is_half() && from == DType::F32 && z.is_finite() => {
            let flushed = if to == DType::BF16 && z.abs() < f64::from(f32::MIN_POSITIVE) {
                z.abs()
            } else {
                0.0
            };
            spread(z, a.ends().map(|end| to.round(DType::F32.round(end)))) + flushed
        }
        // A kernel may keep more precision than the cast leaves.
        (true, true) => a.error + rounding(z, to),
        (false, true) if a.error == 0.0 && z == a.value.to_f64(from) => 0.0,
        (false, true) => a.error + rounding(z, to),
        _ if a.error == 0.0 => 0.0,
        _ if to == DType::Bool => compare(a, Bounded::default(), from),
        (true, false) => spread(z, a.ends().map(|end| Scalar::from(end).cast(from, to).to_f64(to))),
        (false, false) => unless_wrapped(z, a.error, to),
    }
}

/// A kernel that scales `a` before it rounds, and scales back afterwards, rounds to another neighbour.
pub(super) fn rescaled(a: Bounded, to: DType, result: Scalar) -> f64 {
    a.error + rounding(result.to_f64(to), to)
}

pub(super) fn math(function: MathFn, x: Bounded, y: Bounded, z: f64, dtype: DType) -> f64 {
    use MathFn::*;
    let corners = x.ends().map(|x| y.ends().map(|y| call(function, x, y)));
    let carried = match function {
        _ if x.error == 0.0 && y.error == 0.0 => 0.0,
        Abs | Sin | Cos => x.error,
        Tan if x.error > 1.0 => f64::INFINITY,
        _ => spread(z, corners.into_iter().flatten()),
    };
    let scale = match function {
        Abs | Floor | Ceil | Trunc | Round | RoundEven => return carried,
        Sqrt => z,
        // These go through a product that is rounded before it is exponentiated.
        Exp | Pow | Sinh | Cosh if z != 0.0 => z * (1.0 + z.abs().ln().abs() / MATH_ULPS),
        Exp | Pow => z,
        // Polynomials for the rest are accurate relative to one, not to a result near zero.
        _ => z.abs().max(1.0),
    };
    carried + MATH_ULPS * rounding(scale, dtype)
}

/// What a sum gains in error if its products are `F16`. Each is rounded, and so is each partial sum
/// of a run of up to [`HALF_PRODUCT_RUN`] of them. Those roundings mostly cancel, so the error follows
/// the root of the terms' `squares`.
pub(super) fn half_products(count: f64, squares: f64) -> f64 {
    let largest_partial_sum = HALF_PRODUCT_RUN as f64 * squares.sqrt();
    rounding(largest_partial_sum, DType::F16) + count * rounding(0.0, DType::F16)
}

/// What a reduction's error depends on, gathered term by term.
#[derive(Default)]
pub(super) struct Terms {
    count: f64,
    magnitude: f64,
    squares: f64,
}

impl Terms {
    /// The error of a float sum of `count` rounded products, whose sizes add up to `magnitude` and
    /// whose factors' errors add up to `carried`.
    pub fn of_products(count: f64, magnitude: f64, carried: f64, dtype: DType) -> f64 {
        let products = rounding(magnitude, dtype) + count * rounding(0.0, dtype);
        let error = carried + products + Terms { count, magnitude, squares: 0.0 }.reordering(dtype);
        if error.is_nan() { f64::INFINITY } else { error }
    }

    /// The running error after `term` joins `total` to give `result`.
    pub fn add(
        &mut self,
        op: ReduceOp,
        total: Bounded,
        term: Bounded,
        result: Scalar,
        dtype: DType,
    ) -> f64 {
        if op != ReduceOp::Sum || !dtype.is_float() {
            return binary(op.combiner(), total, term, result, dtype);
        }
        self.count += 1.0;
        self.magnitude += term.value.float().abs();
        self.squares += term.value.float().powi(2);
        total.error + term.error
    }

    /// See [`half_products`].
    pub fn half_products(&self) -> f64 {
        half_products(self.count, self.squares)
    }

    /// What summing in any order adds. Roundings mostly cancel, so it grows as the root of their
    /// number; the worst case would hide a dropped term.
    pub fn reordering(&self, dtype: DType) -> f64 {
        self.count.min(2.0 * self.count.sqrt()) * rounding(self.magnitude, dtype)
    }
}
