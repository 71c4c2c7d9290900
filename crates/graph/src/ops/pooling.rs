//! Pooling.

use tune_ir::{DType, ReduceOp};

use super::window::{output_extents, tap_positions};
use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Result, View, Window};

impl Graph {
    /// Reduces each window of each channel. Padding takes no part.
    pub fn pool(&mut self, op: ReduceOp, x: &View, windows: &[Window]) -> Result<View> {
        let shape = [&x.shape[..2.min(x.rank())], &output_extents(x, windows)?].concat();
        let fill = View { element: op.identity(x.dtype), ..View::scalar(0.0, x.dtype) };
        let padded = self.pad_for(x, windows, fill, Order::Follow)?;
        let sizes: Vec<i64> = windows.iter().map(|window| window.size).collect();
        self.add(Loops::anchor(&shape, op, &sizes, Order::Follow), |at| {
            let (at, taps) = at.split_at(shape.len());
            padded.at(&[&at[..2], &tap_positions(windows, &at[2..], taps)].concat())
        })
    }

    /// How many elements of each window over `x` are not padding. It broadcasts to a pooled `x`.
    pub fn window_counts(&mut self, x: &View, windows: &[Window], dtype: DType) -> Result<View> {
        output_extents(x, windows)?;
        let ones = View::scalar(1.0, dtype).broadcast(&[&[1, 1], &x.shape[2..]].concat())?;
        if windows.iter().all(|window| window.before <= 0 && window.after <= 0) {
            return Ok(View::scalar(
                windows.iter().map(|window| window.size as f64).product(),
                dtype,
            ));
        }
        self.pool(ReduceOp::Sum, &ones, windows)
    }

    /// Sums each window and divides by `counts`.
    pub fn average_pool(&mut self, x: &View, windows: &[Window], counts: &View) -> Result<View> {
        let sums = self.pool(ReduceOp::Sum, x, windows)?;
        let shares = self.elementwise([counts], |[count]| count.reciprocal())?;
        self.elementwise([&sums, &shares], |[sum, share]| sum * share)
    }
}
