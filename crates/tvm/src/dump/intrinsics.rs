//! TIR's calls, in terms of our operations.

use std::f64::consts::{LN_2, LN_10};

use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn};

/// `dtype` is that of the last argument.
pub(super) fn intrinsic(name: &str, arguments: &[Expr], dtype: DType) -> Option<Expr> {
    let number = |value: f64| Expr::constant(value, dtype);
    let argument = |position: usize| arguments[position].clone();
    let call = |function: MathFn, x: Expr| Expr::Call(function, vec![x]);
    let (x, y) = (|| argument(0), || argument(1));
    let magnitude = || call(MathFn::Abs, x());
    Some(match (name, arguments.len()) {
        ("if_then_else", 3) => x().select(y(), argument(2)),
        ("likely", 1) => x(),
        ("fabs", 1) => magnitude(),
        ("nearbyint", 1) => call(MathFn::RoundEven, x()),
        ("rsqrt", 1) => number(1.0) / call(MathFn::Sqrt, x()),
        ("exp2", 1) => call(MathFn::Exp, x() * number(LN_2)),
        ("exp10", 1) => call(MathFn::Exp, x() * number(LN_10)),
        ("log2", 1) => call(MathFn::Log, x()) / number(LN_2),
        ("log10", 1) => call(MathFn::Log, x()) / number(LN_10),
        ("log1p", 1) => call(MathFn::Log, x() + number(1.0)),
        ("hypot", 2) => call(MathFn::Sqrt, x() * x() + y() * y()),
        ("fma", 3) => x() * y() + argument(2),
        ("fmod", 2) => x().binary(BinaryOp::Rem, y()),
        ("ldexp", 2) if dtype.is_float() => x() * Expr::Call(MathFn::Pow, vec![number(2.0), y()]),
        ("copysign", 2) => {
            // The reciprocal tells the two zeros apart.
            let is_below_zero = |value: Expr| value.compare(CompareOp::Lt, number(0.0));
            let is_negative = is_below_zero(y()) | is_below_zero(number(1.0) / y());
            magnitude() * is_negative.select(number(-1.0), number(1.0))
        }
        ("isnan", 1) => x().compare(CompareOp::Ne, x()),
        ("isinf", 1) => magnitude().compare(CompareOp::Eq, number(f64::INFINITY)),
        ("isfinite", 1) => magnitude().compare(CompareOp::Lt, number(f64::INFINITY)),
        ("bitwise_and", 2) => x() & y(),
        ("bitwise_or", 2) => x() | y(),
        ("bitwise_xor", 2) => x().binary(BinaryOp::Xor, y()),
        ("bitwise_not", 1) => Expr::Not(Box::new(x())),
        ("shift_left", 2) => x().binary(BinaryOp::ShiftLeft, y()),
        ("shift_right", 2) => x().binary(BinaryOp::ShiftRight, y()),
        ("popcount", 1) => over_shifts(x(), dtype, |shifted| shifted & number(1.0))?,
        ("clz", 1) => over_shifts(x(), dtype, |shifted| {
            shifted.compare(CompareOp::Eq, number(0.0)).cast(DType::I32)
        })?,
        ("large_uint_imm", 2) => {
            let (low, high) = (x().integer_at(&[])?, y().integer_at(&[])?);
            Expr::Int(high << 32 | low, DType::U64)
        }
        ("q_multiply_shift", 4) => fixed_point_product(x(), y(), argument(2), argument(3)),
        _ => {
            let named = |f: &&MathFn| f.name() == name && f.arity() == arguments.len();
            Expr::Call(*MathFn::ALL.iter().find(named)?, arguments.to_vec())
        }
    })
}

/// The sum of `term` over `x` shifted right by each amount below its width.
fn over_shifts(x: Expr, dtype: DType, term: impl Fn(Expr) -> Expr) -> Option<Expr> {
    let shifted = |amount| x.clone().binary(BinaryOp::ShiftRight, Expr::Int(amount, dtype));
    (0..8 * dtype.bytes() as i64).map(shifted).map(term).reduce(|sum, term| sum + term)
}

/// `x * y * 2^(shift - fraction_bits)`, with halves rounded up, as quantised networks use it.
fn fixed_point_product(x: Expr, y: Expr, fraction_bits: Expr, shift: Expr) -> Expr {
    let (wide, number) =
        (|value: Expr| value.cast(DType::I64), |value| Expr::Int(value, DType::I64));
    let left = wide(shift.clone()).binary(BinaryOp::Max, number(0));
    let right = (number(0) - wide(shift)).binary(BinaryOp::Max, number(0)) + wide(fraction_bits);
    let half = number(1).binary(BinaryOp::ShiftLeft, right.clone() - number(1));
    let product = wide(x).binary(BinaryOp::ShiftLeft, left) * wide(y);
    (product + half).binary(BinaryOp::ShiftRight, right).cast(DType::I32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_calls_give_their_known_results() {
        let call = |name: &str, arguments: &[i64]| {
            let arguments: Vec<Expr> = arguments.iter().copied().map(Expr::index).collect();
            intrinsic(name, &arguments, DType::I32)?.integer_at(&[])
        };
        assert_eq!(call("popcount", &[-2]), Some(31));
        assert_eq!([1, 0, -1].map(|x| call("clz", &[x])), [Some(31), Some(32), Some(0)]);
        assert_eq!(call("q_multiply_shift", &[102, 1 << 30, 31, -1]), Some(26));
        assert_eq!(call("q_multiply_shift", &[-7, 1 << 30, 31, 2]), Some(-14));
        assert_eq!(call("shift_left", &[1]), None);
    }

    #[test]
    fn float_calls_give_their_known_results() {
        let cases: [(&str, &[f64], f64); 9] = [
            ("rsqrt", &[4.0], 0.5),
            ("exp2", &[3.0], 8.0),
            ("exp10", &[2.0], 100.0),
            ("log2", &[8.0], 3.0),
            ("log10", &[100.0], 2.0),
            ("hypot", &[3.0, 4.0], 5.0),
            ("ldexp", &[3.0, 2.0], 12.0),
            ("copysign", &[3.0, -0.0], -3.0),
            ("nearbyint", &[2.5], 2.0),
        ];
        for (name, arguments, expected) in cases {
            let number = |value: &f64| Expr::Float(*value, DType::F64);
            let arguments: Vec<Expr> = arguments.iter().map(number).collect();
            let miss = intrinsic(name, &arguments, DType::F64).unwrap() - number(&expected);
            assert_eq!((miss * number(&1e9)).cast(DType::I32).integer_at(&[]), Some(0), "{name}");
        }
    }
}
