//! Resizing, one axis at a time, from tables of taps computed here.

use tune_ir::{DType, ReduceOp};

use crate::{Graph, Index, Result, View, check_shape, ensure, with};

/// More taps than this make a reduction instead of a written-out sum.
const MAX_UNROLLED_TAPS: i64 = 4;
/// Bounds the tables of one axis.
const MAX_TABLE: i64 = 1 << 24;
/// Positions are clamped to this, so that adding taps to them cannot overflow.
const FAR_OUTSIDE: f64 = 1e12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// The positions are whole numbers.
    Nearest,
    Linear,
    /// Keys' kernel with this coefficient.
    Cubic(f64),
}

impl Interpolation {
    fn radius(self) -> f64 {
        if matches!(self, Interpolation::Cubic(_)) { 2.0 } else { 1.0 }
    }

    fn weight(self, distance: f64) -> f64 {
        match self {
            _ if distance >= self.radius() => 0.0,
            Interpolation::Cubic(a) if distance <= 1.0 => {
                ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
            }
            Interpolation::Cubic(a) => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
            Interpolation::Nearest | Interpolation::Linear => 1.0 - distance,
        }
    }
}

impl Graph {
    /// Gives an axis `count` elements, sampled at `position(0)`, `position(1)` and so on.
    ///
    /// A `stretch` over 1 widens the kernel, against aliasing. Taps outside the axis repeat its
    /// edge, unless `inside_only` drops them. Integers become floats if they must be interpolated, so
    /// that the caller rounds once, after the last axis.
    pub fn resample(
        &mut self,
        x: &View,
        axis: usize,
        count: i64,
        position: impl Fn(f64) -> f64,
        (interpolation, stretch, inside_only): (Interpolation, f64, bool),
    ) -> Result<View> {
        let (extent, shape) = (x.extent(axis)?, with(&x.shape, axis, count));
        let reach = (interpolation.radius() * stretch).ceil().min(MAX_TABLE as f64) as i64;
        let fits = check_shape(&shape)? > 0 && extent > 0 && count * reach <= MAX_TABLE;
        ensure!(fits, "cannot resize {:?} to {shape:?}", x.shape);
        self.reserve_steps((2 * count * reach) as f64)?;
        let bounded = |output| position(output as f64).clamp(-FAR_OUTSIDE, FAR_OUTSIDE);
        let positions: Vec<f64> = (0..count).map(bounded).collect();
        let inside = |source: i64| source.clamp(0, extent - 1);

        if interpolation == Interpolation::Nearest
            || stretch == 1.0 && positions.iter().all(|at| at.fract() == 0.0)
        {
            let sources: Vec<i64> = positions.iter().map(|at| inside(*at as i64)).collect();
            let times = count / extent;
            if count % extent == 0
                && (0..count).zip(&sources).all(|(at, source)| at / times == *source)
            {
                return x.repeat(&with(&vec![1i64; x.rank()], axis, times));
            }
            let sources = self.integers(DType::I32, &[count], &sources)?;
            return self.map(&shape, |at| {
                x.at(&with(at, axis, Index::clamped(sources.at(&at[axis..=axis]), extent)))
            });
        }

        let (mut sources, mut weights) = (Vec::new(), Vec::new());
        for position in positions {
            let taps = (1 - reach..=reach).map(|tap| position.floor() as i64 + tap);
            let weight = |source: i64| match inside_only && inside(source) != source {
                true => 0.0,
                false => interpolation.weight((source as f64 - position).abs() / stretch),
            };
            let total: f64 = taps.clone().map(weight).sum();
            weights.extend(taps.clone().map(|source| weight(source) / total));
            sources.extend(taps.map(inside));
        }
        ensure!(x.dtype != DType::Bool, "interpolation needs numbers, not {}", x.dtype);
        let x = &match x.dtype {
            dtype if dtype.is_float() => x.clone(),
            dtype => self.cast(x, if dtype.bytes() < 4 { DType::F32 } else { DType::F64 })?,
        };
        let taps = 2 * reach;
        let sources = self.integers(DType::I32, &[count, taps], &sources)?;
        let weights = self.floats(x.dtype, &[count, taps], &weights)?;
        let term = |at: &[Index], tap: Index| {
            let entry = [at[axis].clone(), tap];
            x.at(&with(at, axis, Index::clamped(sources.at(&entry), extent))) * weights.at(&entry)
        };
        if taps > MAX_UNROLLED_TAPS {
            return self.reduce(ReduceOp::Sum, &shape, &[taps], |at, tap| term(at, tap[0].clone()));
        }
        self.map(&shape, |at| {
            (1..taps).fold(term(at, 0.into()), |sum, tap| sum + term(at, tap.into()))
        })
    }
}
