//! Broadcasting arithmetic and activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tune_ir::{BinaryOp, CompareOp, DType, MathFn};

use crate::{Graph, Result, Scalar, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    Relu,
    Clip {
        low: f64,
        high: f64,
    },
    LeakyRelu {
        slope: f64,
    },
    Elu {
        alpha: f64,
    },
    Sigmoid,
    HardSigmoid {
        slope: f64,
        offset: f64,
    },
    Tanh,
    Swish,
    HardSwish,
    Softplus,
    Softsign,
    Mish,
    Gelu,
    /// GELU by its usual approximation through tanh.
    TanhGelu,
}

impl Activation {
    pub fn apply(self, x: Scalar) -> Scalar {
        match self {
            Activation::Identity => x,
            Activation::Relu => x.max(0.0),
            Activation::Clip { low, high } => x.clamp(low, high),
            Activation::LeakyRelu { slope } if slope > 0.0 && slope <= 1.0 => x.max(&x * slope),
            Activation::LeakyRelu { slope } => x.is_below(0.0).select(&x * slope, x),
            Activation::Elu { alpha } => x.is_below(0.0).select((x.exp() - 1.0) * alpha, x),
            Activation::Sigmoid => x.sigmoid(),
            Activation::HardSigmoid { slope, offset } => (x * slope + offset).clamp(0.0, 1.0),
            Activation::Tanh => x.tanh(),
            Activation::Swish => x.sigmoid() * x,
            Activation::HardSwish => (&x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0) * x,
            Activation::Softplus => x.max(0.0) + (x.abs().negated().exp() + 1.0).log(),
            Activation::Softsign => &x / (x.abs() + 1.0),
            Activation::Mish => {
                // tanh(log(1 + e)) = n / (n + 2) with n = e * (e + 2), and is 1 in float32 past 20.
                let e = x.min(20.0).exp();
                let n = &e * (&e + 2.0);
                x * &n / (&n + 2.0)
            }
            Activation::Gelu => ((&x * FRAC_1_SQRT_2).call(MathFn::Erf) + 1.0) * (x * 0.5),
            Activation::TanhGelu => {
                let inner = (&x * &x * 0.044715 + 1.0) * &x * FRAC_2_PI.sqrt();
                (inner.tanh() + 1.0) * (x * 0.5)
            }
        }
    }
}

impl Graph {
    /// Applies a formula to operands that broadcast together.
    pub fn elementwise<const N: usize>(
        &mut self,
        operands: [&View; N],
        formula: impl FnOnce([Scalar; N]) -> Scalar,
    ) -> Result<View> {
        let (aligned, shape) = self.align(&operands)?;
        let operands: [&View; N] = std::array::from_fn(|position| &aligned[position]);
        self.map(&shape, |at| {
            formula(operands.map(|view| Scalar { expr: view.broadcast_at(at), dtype: view.dtype }))
                .expr
        })
    }

    pub fn binary(&mut self, op: BinaryOp, left: &View, right: &View) -> Result<View> {
        self.elementwise([left, right], |[left, right]| left.binary(op, right))
    }

    /// Adds a bias, if there is one, along an axis.
    pub fn add_bias(&mut self, x: &View, bias: Option<&View>, axis: i64) -> Result<View> {
        let Some(bias) = bias else { return Ok(x.clone()) };
        let bias = bias.along(x.axis(axis)?, x.rank())?.broadcast(x.shape())?;
        self.binary(BinaryOp::Add, x, &bias)
    }

    pub fn activate(&mut self, x: &View, activation: Activation) -> Result<View> {
        if activation == (Activation::LeakyRelu { slope: 0.0 }) {
            self.mark_revised();
        }
        match activation {
            Activation::Identity => Ok(x.clone()),
            _ => self.elementwise([x], |[x]| activation.apply(x)),
        }
    }

    pub fn power(&mut self, x: &View, exponent: &View) -> Result<View> {
        if !x.dtype.is_float() || exponent.literal() != Some(0.5) {
            return self.elementwise([x, exponent], |[x, exponent]| x.pow(&exponent));
        }
        // This power is taken as a root, from which it differs at one point.
        self.mark_revised();
        self.elementwise([x, exponent], |[x, half]| {
            x.compare(CompareOp::Eq, f64::NEG_INFINITY).select(x.like(f64::INFINITY), x.pow(&half))
        })
    }

    /// -1, 0 or 1, and NaN for NaN.
    pub fn sign(&mut self, x: &View) -> Result<View> {
        if !x.dtype.is_float() {
            return self.elementwise([x], |[x]| x.sign());
        }
        self.mark_revised();
        self.elementwise([x], |[x]| x.compare(CompareOp::Eq, &x).select(x.sign(), x))
    }

    pub fn cast(&mut self, x: &View, dtype: DType) -> Result<View> {
        if x.dtype == dtype { Ok(x.clone()) } else { self.elementwise([x], |[x]| x.cast(dtype)) }
    }
}
