//! Reductions along axes, and the searches made from them.

use tune_ir::{CompareOp, DType, ReduceOp, Size};

use crate::{Graph, Index, Result, Scalar, View, with};

impl Graph {
    /// Reduces along distinct `axes`, which stay with extent 1.
    pub fn reduce_axes(&mut self, op: ReduceOp, x: &View, axes: &[usize]) -> Result<View> {
        let shape = axes.iter().fold(x.shape.clone(), |shape, axis| with(&shape, *axis, 1));
        let reduced: Vec<Size> = axes.iter().map(|axis| x.shape[*axis]).collect();
        self.reduce(op, &shape, &reduced, |at, steps| {
            let place =
                |at: Vec<Index>, (axis, step): (&usize, &Index)| with(&at, *axis, step.clone());
            x.at(&axes.iter().zip(steps).fold(at.to_vec(), place))
        })
    }

    /// The mean along distinct `axes`, which stay with extent 1.
    pub fn mean(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        let count: Size = axes.iter().map(|axis| x.shape[*axis]).product();
        // The mean always fits the type, but the sum may not.
        let terms = match x.dtype {
            dtype if dtype.is_float() => x.clone(),
            dtype => {
                self.mark_revised();
                self.cast(x, if dtype.bytes() < 8 { DType::I64 } else { DType::F64 })?
            }
        };
        let sums = self.reduce_axes(ReduceOp::Sum, &terms, axes)?;
        if count.varies() {
            return self.elementwise([&sums, &View::of_size(count, sums.dtype)], |[sum, count]| {
                (sum / count).cast(x.dtype)
            });
        }
        let count = count.bound() as f64;
        self.elementwise([&sums], |[sum]| {
            if x.dtype.is_float() { sum * (1.0 / count) } else { sum / count }.cast(x.dtype)
        })
    }

    /// The position of the `Max` or `Min` along an axis, which stays with extent 1. Among equals,
    /// `Min` as the `tie` takes the first and `Max` the last. As in ONNX Runtime, a NaN wins only
    /// if it is the first element.
    pub fn arg_extreme(
        &mut self,
        op: ReduceOp,
        x: &View,
        axis: usize,
        tie: ReduceOp,
    ) -> Result<View> {
        let is_nan = |x: &Scalar| x.compare(CompareOp::Ne, x);
        let numbers = match x.dtype.is_float() {
            true => {
                self.mark_revised();
                let never = Scalar { expr: op.identity(x.dtype), dtype: x.dtype };
                self.elementwise([x], |[x]| is_nan(&x).select(never, x))?
            }
            false => x.clone(),
        };
        let extreme = self.reduce_axes(op, &numbers, &[axis])?;
        let loser = if tie == ReduceOp::Min { x.shape[axis] - 1 } else { Size::ZERO }.expr();
        let candidates = self.map(&x.shape, |at| {
            x.at(at).compare(CompareOp::Eq, extreme.at(at)).select(at[axis].expr(), loser)
        })?;
        let found = self.reduce_axes(tie, &candidates, &[axis])?;
        if !x.dtype.is_float() || x.shape[axis] == 0 {
            return Ok(found);
        }
        let first = x.pick_nearest(axis, Size::ZERO)?.unsqueeze(&[axis as i64])?;
        self.elementwise([&found, &first], |[found, first]| {
            is_nan(&first).select(found.like(0.0), found)
        })
    }
}
