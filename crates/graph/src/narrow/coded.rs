//! Values that are a narrow number, widened and perhaps shifted and scaled.

use tune_ir::{BinaryOp, DType, Expr, TensorId};

use crate::dag::Dag;
use crate::rewrite::loads_in;

/// A larger literal is no zero point, and taking it away could wrap.
const MAX_ZERO_POINT: f64 = 1024.0;

/// `(stored - zero) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Coded {
    /// A load of a byte, a half or a packed integer.
    pub stored: Expr,
    pub dtype: DType,
    /// An `I32`.
    pub zero: Expr,
    /// An `F32`.
    pub scale: Option<Expr>,
}

/// Reads formulas of one node as [`Coded`] values.
pub(super) struct Decoder<'a> {
    /// Has the nodes that the formulas load.
    pub dag: &'a Dag,
    /// What is known of each of them already.
    pub known: &'a dyn Fn(TensorId) -> Option<&'a Coded>,
    /// A scale or a zero point has fewer elements than this.
    pub elements: i64,
}

impl Coded {
    pub fn plain(stored: Expr, dtype: DType) -> Coded {
        Coded { stored, dtype, zero: Expr::index(0), scale: None }
    }

    /// The element at these indices.
    pub fn at(&self, indices: &[Expr]) -> Coded {
        let at = |expr: &Expr| expr.substituted(indices);
        Coded {
            stored: at(&self.stored),
            dtype: self.dtype,
            zero: at(&self.zero),
            scale: self.scale.as_ref().map(at),
        }
    }

    pub fn has_zero(&self) -> bool {
        self.zero != Expr::index(0)
    }

    /// The value before it is scaled.
    pub fn steps(&self, dtype: DType) -> Expr {
        let working = if dtype.is_float() { dtype } else { DType::I32 };
        let steps = cast(self.stored.clone(), self.dtype, working);
        let steps = if self.has_zero() {
            steps - cast(self.zero.clone(), DType::I32, working)
        } else {
            steps
        };
        cast(steps, working, dtype)
    }

    pub fn value(&self, dtype: DType) -> Expr {
        self.scale.iter().fold(self.steps(dtype), |steps, scale| steps * scale.clone())
    }
}

impl Decoder<'_> {
    pub fn decode(&self, expr: &Expr) -> Option<Coded> {
        let dtype = expr.dtype(&self.dag.tensors);
        let unscaled_integer =
            |expr| self.decode(expr).filter(|it| it.scale.is_none() && !it.dtype.is_float());
        match expr {
            Expr::Load(read, indices) => match (self.known)(*read) {
                Some(coded) => Some(coded.at(indices)),
                None => (dtype.is_byte() || dtype.is_half() || dtype.is_packed())
                    .then(|| Coded::plain(expr.clone(), dtype)),
            },
            Expr::Cast(DType::F32 | DType::I32 | DType::I16, operand) => {
                let from = operand.dtype(&self.dag.tensors);
                self.decode(operand).filter(|_| dtype.holds(from) || from == DType::I32)
            }
            Expr::Binary(BinaryOp::Sub, steps, zero) if dtype.bytes() > 1 => {
                let coded = unscaled_integer(steps)?;
                Some(Coded { zero: plus(coded.zero.clone(), self.zero_point(zero)?), ..coded })
            }
            Expr::Binary(BinaryOp::Mul, steps, scale)
                if dtype == DType::F32 && self.is_parameter(scale) =>
            {
                Some(Coded { scale: Some(Expr::clone(scale)), ..unscaled_integer(steps)? })
            }
            _ => None,
        }
    }

    fn is_parameter(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Float(..) | Expr::Load(..))
            && loads_in(expr)
                .iter()
                .all(|(read, _)| self.dag.tensors[read.0].elements() < self.elements)
    }

    fn zero_point(&self, expr: &Expr) -> Option<Expr> {
        match (literal(self.dag, expr), expr) {
            (Some(zero), _) => (zero.fract() == 0.0 && zero.abs() <= MAX_ZERO_POINT)
                .then(|| Expr::index(zero as i64)),
            (_, Expr::Cast(_, zero)) if self.is_parameter(zero) => {
                let coded = self
                    .decode(zero)
                    .filter(|coded| !coded.dtype.is_float() && coded.scale.is_none())?;
                Some(coded.steps(DType::I32))
            }
            _ => None,
        }
    }
}

/// The value of a literal, or of a constant whose elements are all equal.
pub(super) fn literal(dag: &Dag, expr: &Expr) -> Option<f64> {
    match expr {
        Expr::Int(value, _) => Some(*value as f64),
        Expr::Float(value, _) => Some(*value),
        Expr::Cast(to, operand) => literal(dag, operand).filter(|value| {
            to.holds(operand.dtype(&dag.tensors))
                || (*to == DType::F32 && value.abs() <= MAX_ZERO_POINT && value.fract() == 0.0)
        }),
        Expr::Load(read, _) => {
            let array = dag.note(*read).data.as_ref()?;
            let first = array.f64_at(0);
            (1..array.len()).all(|at| array.f64_at(at) == first).then_some(first)
        }
        _ => None,
    }
}

pub(super) fn cast(expr: Expr, from: DType, to: DType) -> Expr {
    match expr {
        _ if from == to => expr,
        Expr::Int(value, _) => Expr::constant(value as f64, to),
        _ => expr.cast(to),
    }
}

/// A sum, with literals added up.
pub(super) fn plus(a: Expr, b: Expr) -> Expr {
    match (a, b) {
        (Expr::Int(a, dtype), Expr::Int(b, _)) => Expr::Int(a + b, dtype),
        (Expr::Float(a, dtype), Expr::Float(b, _)) => Expr::Float(a + b, dtype),
        (Expr::Int(0, _) | Expr::Float(0.0, _), other)
        | (other, Expr::Int(0, _) | Expr::Float(0.0, _)) => other,
        (a, b) => a + b,
    }
}

/// A product of floats, with literals multiplied.
pub(super) fn times(a: Expr, b: Expr) -> Expr {
    match (a, b) {
        (Expr::Float(a, dtype), Expr::Float(b, _)) => Expr::Float(a * b, dtype),
        (zero @ Expr::Float(0.0, _), _) | (_, zero @ Expr::Float(0.0, _)) => zero,
        (Expr::Float(1.0, _), other) | (other, Expr::Float(1.0, _)) => other,
        (a, b) => a * b,
    }
}

pub(super) fn real(value: f64) -> Expr {
    Expr::Float(value, DType::F32)
}
