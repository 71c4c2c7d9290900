//! Reductions along axes, and the searches and scans made from them.

use tune_ir::{CompareOp, DType, Expr, ReduceOp};

use crate::{Graph, Index, Result, View, ensure, with};

impl Graph {
    /// Reduces along distinct `axes`, which stay with extent 1.
    pub fn reduce_axes(&mut self, op: ReduceOp, x: &View, axes: &[usize]) -> Result<View> {
        let shape = axes.iter().fold(x.shape.clone(), |shape, axis| with(&shape, *axis, 1));
        let reduced: Vec<i64> = axes.iter().map(|axis| x.shape[*axis]).collect();
        self.reduce(op, &shape, &reduced, |at, steps| {
            let place =
                |at: Vec<Index>, (axis, step): (&usize, &Index)| with(&at, *axis, step.clone());
            x.at(&axes.iter().zip(steps).fold(at.to_vec(), place))
        })
    }

    /// The mean along distinct `axes`, which stay with extent 1.
    pub fn mean(&mut self, x: &View, axes: &[usize]) -> Result<View> {
        let count: f64 = axes.iter().map(|axis| x.shape[*axis] as f64).product();
        let sums = self.reduce_axes(ReduceOp::Sum, x, axes)?;
        self.elementwise([&sums], |[sum]| {
            if x.dtype.is_float() { sum * (1.0 / count) } else { sum / count }
        })
    }

    /// The position of the `Max` or `Min` along an axis, which stays with extent 1. Among equals,
    /// `Min` as the `tie` takes the first and `Max` the last.
    pub fn arg_extreme(
        &mut self,
        op: ReduceOp,
        x: &View,
        axis: usize,
        tie: ReduceOp,
    ) -> Result<View> {
        let extreme = self.reduce_axes(op, x, &[axis])?;
        let loser = Expr::index(if tie == ReduceOp::Min { x.shape[axis] - 1 } else { 0 });
        let candidates = self.map(&x.shape, |at| {
            x.at(at).compare(CompareOp::Eq, extreme.at(at)).select(at[axis].expr(), loser)
        })?;
        self.reduce_axes(tie, &candidates, &[axis])
    }

    /// Running sums along an axis. Each is summed afresh, so the work is quadratic.
    pub fn cumulative_sum(
        &mut self,
        x: &View,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<View> {
        self.reduce(ReduceOp::Sum, &x.shape, &[x.shape[axis]], |at, step| {
            let ahead = if reverse { &at[axis] - &step[0] } else { &step[0] - &at[axis] };
            let term = x.at(&with(at, axis, step[0].clone()));
            ahead.below(i64::from(!exclusive)).select(term, Expr::constant(0.0, x.dtype))
        })
    }

    /// The positions of the `count` largest or smallest elements along an axis, in order. Each
    /// element is ranked against all the others, so the work is quadratic.
    pub fn top_positions(
        &mut self,
        x: &View,
        axis: usize,
        count: i64,
        largest: bool,
    ) -> Result<View> {
        let extent = x.shape[axis];
        ensure!((0..=extent).contains(&count), "cannot take {count} elements of {extent}");
        let ranks = self.reduce(ReduceOp::Sum, &x.shape, &[extent], |at, step| {
            let (own, other) = (x.at(at), x.at(&with(at, axis, step[0].clone())));
            let beats = other
                .clone()
                .compare(if largest { CompareOp::Gt } else { CompareOp::Lt }, own.clone());
            let ties = other.compare(CompareOp::Eq, own) & (&step[0] - &at[axis]).below(0);
            (beats | ties).cast(DType::I32)
        })?;
        self.reduce(ReduceOp::Max, &with(&x.shape, axis, count), &[extent], |at, step| {
            let rank = ranks.at(&with(at, axis, step[0].clone()));
            rank.compare(CompareOp::Eq, at[axis].expr()).select(step[0].expr(), Expr::index(0))
        })
    }
}
