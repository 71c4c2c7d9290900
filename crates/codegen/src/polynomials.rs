//! The fits behind math functions in `f32`, for the printers whose targets have none that will do.

/// An odd function that rises to 1, as `x * P(x²) / Q(x²)`. The coefficients are minimax fits of the
/// relative error, lowest power first. At `limit` the ratio is past 1 however it is rounded, so the
/// function ends at exactly 1, which GELU needs to reach 0.
pub struct OddRational {
    pub limit: f64,
    pub numerator: &'static [f64],
    pub denominator: &'static [f64],
}

#[expect(clippy::approx_constant, reason = "the first coefficient is fitted, not 2 / sqrt(pi)")]
pub const ERF: OddRational = OddRational {
    limit: 4.25,
    numerator: &[1.1283791, 0.19040465, 0.05274849, 0.0037655397, 0.00028488107, 2.0501027e-6],
    denominator: &[1.0, 0.5020745, 0.11410837, 0.014969063, 0.0011625169, 3.8091788e-5],
};

pub const TANH: OddRational = OddRational {
    limit: 10.0,
    numerator: &[1.0, 0.13381037, 0.0034956017, 2.0609288e-5, 1.3354916e-8],
    denominator: &[1.0, 0.46714354, 0.025877034, 0.00032856563, 7.776669e-7],
};

/// A minimax fit of `exp(r)` for `|r| <= ln(2) / 2`.
pub const EXP: &[f64] = &[1.0, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290313];

/// The series of `ln((1 + s) / (1 - s)) / s` in `s²`.
pub const LOG: &[f64] = &[2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];

/// The leading bits of ln(2), few enough that its product with an exponent is exact.
pub const LN_2_HEAD: f64 = 355.0 / 512.0;
