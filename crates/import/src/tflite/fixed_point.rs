//! TFLite's integer rescaling, bit for bit.
//!
//! Its kernels round twice: half up after a doubling multiply by a 31-bit fraction, then half away
//! from zero in a shift. Both fold into one 64-bit `(x * fraction + offset) >> shift`, whose offset
//! depends on the sign of `x`.

use tune_graph::{Activation, Graph, Result, Scalar, View, invalid};
use tune_ir::{BinaryOp, DType, Expr};

use super::tensor::Encoding;

/// The real number `fraction * 2 ^ (exponent - 31)`.
#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    fraction: i64,
    exponent: i64,
}

impl Multiplier {
    pub fn new(real: f64) -> Multiplier {
        let exponent = (real.log2().floor() + 1.0).clamp(-40.0, 30.0) as i64;
        let fraction =
            (real * 2f64.powi(31 - exponent as i32)).round().clamp(0.0, 2f64.powi(31)) as i64;
        let carry = fraction >> 31;
        match exponent + carry {
            ..-31 => Multiplier { fraction: 0, exponent: 0 },
            exponent => Multiplier { fraction: fraction >> carry, exponent: exponent.min(30) },
        }
    }

    /// Divides by a count, as the kernel of a mean does.
    pub fn divided(self, count: i64) -> Multiplier {
        let shift = i64::from(count.max(1).ilog2()).min(31 + self.exponent);
        Multiplier {
            fraction: (self.fraction << shift) / count.max(1),
            exponent: self.exponent - shift,
        }
    }

    /// The fraction, the offsets for an `x` that is not negative and for one that is, and the shift.
    fn terms(self) -> [i64; 4] {
        let shift = 31 - self.exponent;
        let half = 1 << (shift - 1);
        match self.exponent {
            0.. => [self.fraction, half, half, shift],
            _ => [self.fraction, half + (1 << 30), half - (1 << 30), shift],
        }
    }

    /// Multiplies an `I32`.
    pub fn apply(self, x: &Scalar) -> Scalar {
        rescale(
            x,
            self.terms()
                .map(|term| Scalar { expr: Expr::Int(term, DType::I64), dtype: DType::I64 }),
        )
    }
}

fn rescale(x: &Scalar, [fraction, above, below, shift]: [Scalar; 4]) -> Scalar {
    let offset =
        if above.expr == below.expr { above } else { x.is_below(0.0).select(below, above) };
    let scaled = x.cast(DType::I64) * fraction.cast(DType::I64) + offset;
    scaled.binary(BinaryOp::ShiftRight, shift).cast(DType::I32)
}

/// An 8-bit result and the range that its fused activation leaves.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub scale: f64,
    pub zero: i64,
    dtype: DType,
    low: f64,
    high: f64,
}

impl Destination {
    /// `None` unless the result is of 8 bits, and the activation only clamps.
    pub fn new(encoding: &Encoding, activation: Activation) -> Option<Destination> {
        let (scale, zero) = encoding.narrow()?;
        let (low, high) = match activation {
            Activation::Identity => (f64::NEG_INFINITY, f64::INFINITY),
            Activation::Relu => (0.0, f64::INFINITY),
            Activation::Clip { low, high } => (low, high),
            _ => return None,
        };
        let lowest = if encoding.dtype == DType::I8 { -128.0 } else { 0.0 };
        let stored = |real: f64| {
            (f64::from((real / scale) as f32).round() + zero as f64).clamp(lowest, lowest + 255.0)
        };
        Some(Destination {
            scale,
            zero,
            dtype: encoding.dtype,
            low: stored(low),
            high: stored(high),
        })
    }

    /// Stores an `I32` that already has the zero point.
    pub fn clamp(self, x: Scalar) -> Scalar {
        x.clamp(self.low, self.high).cast(self.dtype)
    }

    /// Stores an `I32` in steps of this scale.
    pub fn store(self, steps: Scalar) -> Scalar {
        self.clamp(steps + self.zero as f64)
    }

    /// Stores `I32` sums whose steps are `scales`: one, or one for each position on the last axis.
    pub fn requantize(self, graph: &mut Graph, sums: &View, scales: &[f64]) -> Result<View> {
        let terms: Vec<[i64; 4]> =
            scales.iter().map(|scale| Multiplier::new(scale / self.scale).terms()).collect();
        let mut column = |column: usize, dtype: DType| {
            let values: Vec<i64> = terms.iter().map(|terms| terms[column]).collect();
            let vector = graph.integers(dtype, &[values.len() as i64], &values)?;
            vector
                .broadcast(sums.shape())
                .map_err(|_| invalid!("{} scales do not fit {:?}", scales.len(), sums.shape()))
        };
        let (fraction, above, shift) =
            (column(0, DType::I32)?, column(1, DType::I64)?, column(3, DType::I64)?);
        // How a negative sum rounds does not matter if it is clamped away.
        let below =
            if self.low >= self.zero as f64 { above.clone() } else { column(2, DType::I64)? };
        graph.elementwise([sums, &fraction, &above, &below, &shift], |[sum, terms @ ..]| {
            self.store(rescale(&sum, terms))
        })
    }
}
