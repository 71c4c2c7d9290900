//! What each operation means on single values.

use crate::{Array, BinaryOp, CompareOp, DType, Expr, MathFn};

/// An `f64` for any float type, or an `i64` for any other. The holder knows which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Scalar(u64);

impl From<f64> for Scalar {
    fn from(value: f64) -> Scalar {
        Scalar(value.to_bits())
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Scalar {
        Scalar(value as u64)
    }
}

impl Scalar {
    pub fn read(array: &Array, index: usize) -> Scalar {
        if array.dtype.is_float() { array.f64_at(index).into() } else { array.i64_at(index).into() }
    }

    pub fn float(self) -> f64 {
        f64::from_bits(self.0)
    }

    pub fn integer(self) -> i64 {
        self.0 as i64
    }

    pub fn to_f64(self, dtype: DType) -> f64 {
        match dtype {
            _ if dtype.is_float() => self.float(),
            DType::U64 => self.0 as f64,
            _ => self.integer() as f64,
        }
    }

    pub fn binary(self, op: BinaryOp, other: Scalar, dtype: DType) -> Scalar {
        match dtype.is_float() {
            true => float_binary(op, self.float(), other.float()).into(),
            false => dtype.wrap(integer_binary(op, self.integer(), other.integer(), dtype)).into(),
        }
    }

    pub fn compare(self, op: CompareOp, other: Scalar, dtype: DType) -> Scalar {
        let holds = match dtype {
            _ if dtype.is_float() => op.holds(self.float(), other.float()),
            DType::U64 => op.holds(self.0, other.0),
            _ => op.holds(self.integer(), other.integer()),
        };
        i64::from(holds).into()
    }

    pub fn invert(self, dtype: DType) -> Scalar {
        if dtype == DType::Bool { Scalar(self.0 ^ 1) } else { dtype.wrap(!self.integer()).into() }
    }

    pub fn cast(self, from: DType, to: DType) -> Scalar {
        if to.is_float() {
            to.round(self.to_f64(from)).into()
        } else if !from.is_float() {
            to.wrap(self.integer()).into()
        } else if to == DType::Bool {
            i64::from(self.float() != 0.0).into()
        } else {
            let (low, high) = to.integer_range();
            ((self.float() as i128).clamp(low, high) as i64).into()
        }
    }
}

fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::FloorDiv => (a / b).floor(),
        BinaryOp::FloorMod => match a % b {
            rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        _ => unreachable!("a task has no bitwise operation on floats"),
    }
}

fn integer_binary(op: BinaryOp, a: i64, b: i64, dtype: DType) -> i64 {
    let amount = || b as u32 % (8 * dtype.bytes() as u32);
    let is_inexact_and_negative = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    let is_u64 = dtype == DType::U64;
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::FloorDiv | BinaryOp::FloorMod if b == 0 => 0,
        BinaryOp::Div | BinaryOp::FloorDiv if is_u64 => (a as u64 / b as u64) as i64,
        BinaryOp::Rem | BinaryOp::FloorMod if is_u64 => (a as u64 % b as u64) as i64,
        BinaryOp::Div => a.wrapping_div(b),
        BinaryOp::Rem => a.wrapping_rem(b),
        BinaryOp::FloorDiv => a.wrapping_div(b) - i64::from(is_inexact_and_negative()),
        BinaryOp::FloorMod => a.wrapping_rem(b) + if is_inexact_and_negative() { b } else { 0 },
        BinaryOp::Min if is_u64 => (a as u64).min(b as u64) as i64,
        BinaryOp::Max if is_u64 => (a as u64).max(b as u64) as i64,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << amount(),
        BinaryOp::ShiftRight if is_u64 => (a as u64 >> amount()) as i64,
        BinaryOp::ShiftRight => a >> amount(),
    }
}

/// A function of one argument ignores `y`.
pub(super) fn call(function: MathFn, x: f64, y: f64) -> f64 {
    match function {
        MathFn::Abs => x.abs(),
        MathFn::Floor => x.floor(),
        MathFn::Ceil => x.ceil(),
        MathFn::Trunc => x.trunc(),
        MathFn::Round => x.round(),
        MathFn::RoundEven => x.round_ties_even(),
        MathFn::Sqrt => x.sqrt(),
        MathFn::Exp => x.exp(),
        MathFn::Log => x.ln(),
        MathFn::Tanh => x.tanh(),
        MathFn::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        MathFn::Erf => libm::erf(x),
        MathFn::Sin => x.sin(),
        MathFn::Cos => x.cos(),
        MathFn::Tan => x.tan(),
        MathFn::Asin => x.asin(),
        MathFn::Acos => x.acos(),
        MathFn::Atan => x.atan(),
        MathFn::Sinh => x.sinh(),
        MathFn::Cosh => x.cosh(),
        MathFn::Asinh => x.asinh(),
        MathFn::Acosh => x.acosh(),
        MathFn::Atanh => x.atanh(),
        MathFn::Pow => x.powf(y),
        MathFn::Atan2 => x.atan2(y),
    }
}

impl Expr {
    /// The value of an integer expression at a point of its axes. `None` if it reads a tensor, is
    /// a float, or is not well typed.
    pub fn integer_at(&self, axes: &[i64]) -> Option<i64> {
        let (value, dtype) = self.scalar_at(axes)?;
        (!dtype.is_float()).then_some(value.integer())
    }

    /// The value of an expression of any type at a point of its axes, as a literal.
    pub fn literal_at(&self, axes: &[i64]) -> Option<Expr> {
        Some(match self.scalar_at(axes)? {
            (value, dtype) if dtype.is_float() => Expr::Float(value.float(), dtype),
            (value, dtype) => Expr::Int(value.integer(), dtype),
        })
    }

    /// Rounds every float, since these values become indices and must be the kernel's own.
    fn scalar_at(&self, axes: &[i64]) -> Option<(Scalar, DType)> {
        let (value, dtype): (Scalar, DType) = match self {
            Expr::Int(value, dtype) => (dtype.wrap(*value).into(), *dtype),
            Expr::Float(value, dtype) => ((*value).into(), *dtype),
            Expr::Axis(axis) => ((*axes.get(*axis)?).into(), DType::I32),
            Expr::Load(..) | Expr::Size(_) => return None,
            Expr::Binary(op, a, b) => {
                let ((a, dtype), (b, other)) = (a.scalar_at(axes)?, b.scalar_at(axes)?);
                (dtype == other && op.accepts(dtype)).then(|| (a.binary(*op, b, dtype), dtype))?
            }
            Expr::Compare(op, a, b) => {
                let (a, dtype) = a.scalar_at(axes)?;
                (a.compare(*op, b.scalar_at(axes)?.0, dtype), DType::Bool)
            }
            Expr::Not(a) => a.scalar_at(axes).map(|(a, dtype)| (a.invert(dtype), dtype))?,
            Expr::Select(condition, then, otherwise) => {
                if condition.integer_at(axes)? != 0 { then } else { otherwise }.scalar_at(axes)?
            }
            Expr::Cast(to, a) => a.scalar_at(axes).map(|(a, from)| (a.cast(from, *to), *to))?,
            Expr::Call(function, arguments) => {
                let (x, dtype) = arguments.first()?.scalar_at(axes)?;
                let y = arguments.get(1).map_or(Some((x, dtype)), |y| y.scalar_at(axes))?.0;
                (call(*function, x.float(), y.float()).into(), dtype)
            }
        };
        Some((if dtype.is_float() { dtype.round(value.float()).into() } else { value }, dtype))
    }
}
