//! Typed expressions, so that elementwise operators read as formulas.

use std::ops;

use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn};

/// One element. A number beside it takes its type.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub expr: Expr,
    pub dtype: DType,
}

/// A [`Scalar`] or a number.
pub trait Operand {
    fn into_expr(self, dtype: DType) -> Expr;
}

impl Operand for f64 {
    fn into_expr(self, dtype: DType) -> Expr {
        Expr::constant(self, dtype)
    }
}

impl Operand for Scalar {
    fn into_expr(self, _: DType) -> Expr {
        self.expr
    }
}

impl Operand for &Scalar {
    fn into_expr(self, _: DType) -> Expr {
        self.expr.clone()
    }
}

impl Scalar {
    /// A number of this one's type.
    pub fn like(&self, value: f64) -> Scalar {
        self.with(Expr::constant(value, self.dtype))
    }

    pub fn binary(&self, op: BinaryOp, right: impl Operand) -> Scalar {
        self.with(self.expr.clone().binary(op, right.into_expr(self.dtype)))
    }

    pub fn compare(&self, op: CompareOp, right: impl Operand) -> Scalar {
        let expr = self.expr.clone().compare(op, right.into_expr(self.dtype));
        Scalar { expr, dtype: DType::Bool }
    }

    pub fn is_below(&self, right: impl Operand) -> Scalar {
        self.compare(CompareOp::Lt, right)
    }

    pub fn is_above(&self, right: impl Operand) -> Scalar {
        self.compare(CompareOp::Gt, right)
    }

    /// `then` where this `Bool` holds.
    pub fn select(&self, then: Scalar, otherwise: impl Operand) -> Scalar {
        let Scalar { expr, dtype } = then;
        Scalar { expr: self.expr.clone().select(expr, otherwise.into_expr(dtype)), dtype }
    }

    pub fn min(&self, right: impl Operand) -> Scalar {
        self.binary(BinaryOp::Min, right)
    }

    pub fn max(&self, right: impl Operand) -> Scalar {
        self.binary(BinaryOp::Max, right)
    }

    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Scalar {
        self.max(low).min(high)
    }

    pub fn call(&self, function: MathFn) -> Scalar {
        self.with(Expr::Call(function, vec![self.expr.clone()]))
    }

    pub fn exp(&self) -> Scalar {
        self.call(MathFn::Exp)
    }

    pub fn log(&self) -> Scalar {
        self.call(MathFn::Log)
    }

    pub fn sqrt(&self) -> Scalar {
        self.call(MathFn::Sqrt)
    }

    pub fn sigmoid(&self) -> Scalar {
        self.call(MathFn::Sigmoid)
    }

    pub fn tanh(&self) -> Scalar {
        self.call(MathFn::Tanh)
    }

    /// The cast makes the evaluator, which works in float64, see the same halves as a kernel.
    pub fn round_even(&self) -> Scalar {
        self.with(self.expr.clone().cast(self.dtype)).call(MathFn::RoundEven)
    }

    pub fn reciprocal(&self) -> Scalar {
        self.like(1.0) / self
    }

    pub fn negated(&self) -> Scalar {
        self * -1.0
    }

    pub fn abs(&self) -> Scalar {
        match self.dtype {
            dtype if dtype.is_float() => self.call(MathFn::Abs),
            dtype if dtype.is_signed_integer() => self.max(self.negated()),
            _ => self.clone(),
        }
    }

    pub fn sign(&self) -> Scalar {
        self.is_above(0.0).cast(self.dtype) - self.is_below(0.0).cast(self.dtype)
    }

    /// A power of this one's type. The usual small exponents need no call of `pow`.
    pub fn pow(&self, exponent: &Scalar) -> Scalar {
        match exponent.expr {
            Expr::Float(1.0, _) | Expr::Int(1, _) => self.clone(),
            Expr::Float(2.0, _) | Expr::Int(2, _) => self * self,
            Expr::Float(3.0, _) | Expr::Int(3, _) => self * self * self,
            Expr::Float(0.5, _) if self.dtype.is_float() => self.sqrt(),
            _ => {
                let dtype = if self.dtype.is_float() { self.dtype } else { DType::F64 };
                let operands = vec![self.cast(dtype).expr, exponent.cast(dtype).expr];
                Scalar { expr: Expr::Call(MathFn::Pow, operands), dtype }.cast(self.dtype)
            }
        }
    }

    pub fn cast(&self, dtype: DType) -> Scalar {
        match dtype {
            _ if dtype == self.dtype => self.clone(),
            DType::Bool => self.compare(CompareOp::Ne, 0.0),
            _ => Scalar { expr: self.expr.clone().cast(dtype), dtype },
        }
    }

    /// Clamps into the range of an integer type of up to 32 bits, and converts.
    pub fn saturate(&self, dtype: DType) -> Scalar {
        let count = 256f64.powi(dtype.bytes() as i32);
        let lowest = if dtype.is_signed_integer() { -count / 2.0 } else { 0.0 };
        self.clamp(lowest, lowest + count - 1.0).cast(dtype)
    }

    pub fn inverted(&self) -> Scalar {
        self.with(Expr::Not(Box::new(self.expr.clone())))
    }

    fn with(&self, expr: Expr) -> Scalar {
        Scalar { expr, dtype: self.dtype }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident,)*) => {$(
        impl<T: Operand> ops::$trait<T> for &Scalar {
            type Output = Scalar;

            fn $method(self, right: T) -> Scalar {
                self.binary(BinaryOp::$trait, right)
            }
        }

        impl<T: Operand> ops::$trait<T> for Scalar {
            type Output = Scalar;

            fn $method(self, right: T) -> Scalar {
                self.binary(BinaryOp::$trait, right)
            }
        }
    )*};
}

operators! {
    Add add,
    Sub sub,
    Mul mul,
    Div div,
}
