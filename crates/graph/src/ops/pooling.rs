//! Pooling.

use tune_ir::{CompareOp, DType, ReduceOp, Size};

use super::window::tap_positions;
use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, Window};

impl Graph {
    /// Reduces each window of each channel. Padding takes no part.
    pub fn pool(&mut self, op: ReduceOp, x: &View, windows: &[Window]) -> Result<View> {
        let shape = [&x.shape[..2.min(x.rank())], &self.output_extents(x, windows)?].concat();
        let fill = View { element: op.identity(x.dtype), ..View::scalar(0.0, x.dtype) };
        let padded = self.pad_for(x, windows, fill, Order::Follow)?;
        let sizes: Vec<i64> = windows.iter().map(|window| window.size).collect();
        self.add(Loops::anchor(&shape, op, &sizes, Order::Follow), |at| {
            let (at, taps) = at.split_at(shape.len());
            padded.at(&[&at[..2], &tap_positions(windows, &at[2..], taps)].concat())
        })
    }

    /// The element of `positions` at each window's largest element, and of equal ones the first.
    pub fn pooled_positions(
        &mut self,
        [x, peaks, positions]: [&View; 3],
        windows: &[Window],
    ) -> Result<View> {
        let never =
            |op: ReduceOp, dtype| View { element: op.identity(dtype), ..View::scalar(0.0, dtype) };
        let order = Order::Follow;
        let padded = self.pad_for(x, windows, never(ReduceOp::Max, x.dtype), order.clone())?;
        let rows = self.positions(&x.shape)?;
        let rows = self.pad_for(&rows, windows, never(ReduceOp::Min, DType::I32), order)?;
        let sizes: Vec<i64> = windows.iter().map(|window| window.size).collect();
        let firsts = self.reduce(ReduceOp::Min, &peaks.shape, &sizes, |at, taps| {
            let source = [&at[..2], &tap_positions(windows, &at[2..], taps)].concat();
            let loses = padded.at(&source).compare(CompareOp::Lt, peaks.at(at));
            loses.select(ReduceOp::Min.identity(DType::I32), rows.at(&source))
        })?;
        let all = self.reshape(positions, &[-1])?;
        self.map(&peaks.shape, |at| {
            all.at(&[Index::clamped(firsts.at(at), all.elements())]).cast(DType::I64)
        })
    }

    /// How many elements of each window over `x` are not padding. It broadcasts to a pooled `x`.
    pub fn window_counts(&mut self, x: &View, windows: &[Window], dtype: DType) -> Result<View> {
        self.output_extents(x, windows)?;
        let ones =
            View::scalar(1.0, dtype).broadcast(&[&[Size::ONE; 2], &x.shape[2..]].concat())?;
        if windows.iter().all(|window| Size::ZERO.is_at_least(window.before.max(window.after))) {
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
