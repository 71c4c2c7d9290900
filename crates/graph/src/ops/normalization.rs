//! Softmax and the normalisations.

use tune_ir::{BinaryOp, CompareOp, DType, ReduceOp};

use crate::{Graph, Result, Scalar, View, Window, sizes};

impl Graph {
    pub fn softmax(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        let (_, powers, total) = self.exponentials(x, axes, |peak| peak)?;
        let share = self.elementwise([&total], |[total]| total.reciprocal())?;
        self.binary(BinaryOp::Mul, &powers, &share)
    }

    /// Softmax that gives zeros where every element is minus infinity or the lowest number.
    pub fn masked_softmax(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        self.mark_revised();
        let lowest = -largest(x.dtype);
        let (peak, powers, total) = self.exponentials(x, axes, |peak| peak.max(lowest))?;
        let share = self.elementwise([&peak, &total], |[peak, total]| {
            peak.compare(CompareOp::Le, lowest).select(total.like(0.0), total.reciprocal())
        })?;
        self.binary(BinaryOp::Mul, &powers, &share)
    }

    pub fn log_softmax(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        let (peak, powers, total) = self.exponentials(x, axes, |peak| peak)?;
        let logarithm = match x.dtype {
            DType::F64 => self.logarithm_near_one(&powers, &total, axes)?,
            // Schedules make this sum in `F64`.
            _ => self.elementwise([&total], |[total]| total.log())?,
        };
        self.elementwise([x, &peak, &logarithm], |[x, peak, logarithm]| x - peak - logarithm)
    }

    /// A total just over 1 has rounded its small terms away, and they are all of its logarithm.
    fn logarithm_near_one(&mut self, terms: &View, total: &View, axes: &[usize]) -> Result<View> {
        self.mark_revised();
        let small = self.elementwise([terms], |[term]| term.is_below(1.0).select(term, 0.0))?;
        let small = self.reduce_axes(ReduceOp::Sum, &small, axes)?;
        self.elementwise([total, &small], |[total, small]| {
            let lost = (small - (&total - 1.0)) / &total;
            total.log() + total.is_below(1.5).select(lost, 0.0)
        })
    }

    /// The logarithm of the sum of exponentials along `axes`, which stay with extent 1.
    pub fn log_sum_exp(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        self.mark_revised();
        let finite = |peak: Scalar| peak.clamp(-largest(x.dtype), largest(x.dtype));
        let (peak, _, total) = self.exponentials(x, axes, finite)?;
        self.elementwise([&peak, &total], |[peak, total]| total.log() + finite(peak))
    }

    /// The maximum, `exp(x - shift(maximum))`, and its sum.
    fn exponentials(
        &mut self,
        x: &View,
        axes: &[usize],
        shift: impl FnOnce(Scalar) -> Scalar,
    ) -> Result<(View, View, View)> {
        let peak = self.reduce_axes(ReduceOp::Max, x, axes)?;
        let powers = self.elementwise([x, &peak], |[x, peak]| (x - shift(peak)).exp())?;
        let total = self.reduce_axes(ReduceOp::Sum, &powers, axes)?;
        Ok((peak, powers, total))
    }

    /// Gives `x` mean 0 and variance 1 along `axes`. The mean and the factor that scaled it follow.
    pub fn standardize(&mut self, x: &View, axes: &[usize], epsilon: f64) -> Result<[View; 3]> {
        let mean = self.mean(x, axes)?;
        let centred = self.binary(BinaryOp::Sub, x, &mean)?;
        let factor = self.inverse_root_mean_square(&centred, axes, epsilon)?;
        let result =
            self.elementwise([x, &mean, &factor], |[x, mean, factor]| (x - mean) * factor)?;
        Ok([result, mean, factor])
    }

    pub fn inverse_root_mean_square(
        &mut self,
        x: &View,
        axes: &[usize],
        epsilon: f64,
    ) -> Result<View> {
        let squares = self.elementwise([x], |[x]| &x * &x)?;
        let mean = self.mean(&squares, axes)?;
        self.elementwise([&mean], |[mean]| (mean + epsilon).sqrt().reciprocal())
    }

    /// Batch normalisation of axis 1 by `[scale, bias, mean, variance]`. They fold into one
    /// multiply-add, which fuses like a bias.
    pub fn batch_norm(&mut self, x: &View, statistics: [&View; 4], epsilon: f64) -> Result<View> {
        let [scale, bias, mean, variance] = statistics;
        let factor = self.elementwise([scale, variance], |[scale, variance]| {
            scale / (variance + epsilon).sqrt()
        })?;
        let shift =
            self.elementwise([bias, mean, &factor], |[bias, mean, factor]| bias - mean * factor)?;
        self.scale_channels(x, &factor, &shift)
    }

    /// Multiplies and adds vectors along axis 1.
    pub fn scale_channels(&mut self, x: &View, factor: &View, shift: &View) -> Result<View> {
        let spread = |vector: &View| vector.along(1, x.rank())?.broadcast(&x.shape);
        self.elementwise([x, &spread(factor)?, &spread(shift)?], |[x, factor, shift]| {
            x * factor + shift
        })
    }

    /// Divides by `(bias + alpha * s) ^ beta`, where `s` sums the squares of `size` neighbouring
    /// channels.
    pub fn local_response_norm(
        &mut self,
        x: &View,
        size: i64,
        [bias, alpha, beta]: [f64; 3],
    ) -> Result<View> {
        let window = Window::new(size, 1, 1)?.padded((size - 1) / 2, size / 2)?;
        let squares = self.elementwise([x], |[x]| &x * &x)?.move_axis(1, -1)?;
        let rows = self.reshape(&squares, &sizes![1, -1, x.shape[1]])?;
        let sums = self.pool(ReduceOp::Sum, &rows, &[window])?;
        let sums = self.reshape(&sums, &squares.shape)?.move_axis(-1, 1)?;
        self.elementwise([x, &sums], |[x, sum]| ((sum * alpha + bias).log() * -beta).exp() * x)
    }
}

/// The largest finite number of a float type.
fn largest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65504.0,
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}
