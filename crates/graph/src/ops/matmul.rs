//! Products of matrices.

use tune_ir::{DType, Expr, ReduceOp, Size};

use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, broadcast_shape, invalid};

/// A term of a sum of products, from operands of these types. Narrow integers are widened: to the
/// type of a float on their left, or else to `I32`.
pub(super) fn product(left: Expr, right: Expr, dtypes: [DType; 2]) -> Expr {
    match dtypes.map(|dtype| !dtype.is_float() && dtype.bytes() < 4) {
        [true, true] => left.cast(DType::I32) * right.cast(DType::I32),
        [false, true] => left * right.cast(dtypes[0]),
        _ => left * right,
    }
}

impl Graph {
    /// NumPy's `matmul`. Narrow integers are summed as `I32`.
    pub fn matmul(&mut self, left: &View, right: &View) -> Result<View> {
        if left.rank() == 1 {
            let row = self.matmul(&left.unsqueeze(&[0])?, right)?;
            return row.squeeze(&[row.rank() - right.rank().min(2)]);
        }
        if right.rank() == 1 {
            let column = self.matmul(left, &right.unsqueeze(&[1])?)?;
            return column.squeeze(&[column.rank() - 1]);
        }
        let mismatch = || invalid!("cannot multiply {:?} by {:?}", left.shape, right.shape);
        let (Some((left_batch, &[rows, depth])), Some((right_batch, &[_, columns]))) =
            (left.shape.split_last_chunk(), right.shape.split_last_chunk())
        else {
            return Err(mismatch());
        };
        let mut right =
            self.conform(right, &[right_batch, &[depth, columns]].concat(), || mismatch().0)?;
        if left.varies() || right.varies() {
            let wanted =
                |(own, other): (&Size, &Size)| if *own == 1 || *other == 1 { *own } else { *other };
            let mut shape = right.shape.clone();
            let shared = right_batch.iter().rev().zip(left_batch.iter().rev()).map(wanted);
            shape.iter_mut().rev().skip(2).zip(shared).for_each(|(size, wanted)| *size = wanted);
            right = self.conform(&right, &shape, || mismatch().0)?;
        }
        let (right, right_batch) = (&right, &right.shape[..right_batch.len()]);
        let shape = [&broadcast_shape(&[left_batch, right_batch])?[..], &[rows, columns]].concat();
        let row = shape.len() - 2;

        // Where heads lie side by side in the right operand, as in attention's values, they do so
        // in the result, which is how its reader wants them.
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if let Some(head) = right.rank().checked_sub(3)
            && columns == self.stride(right, head)
            && self.stride(right, head + 2) == 1
        {
            order.swap(row - 1, row);
        }
        self.add(Loops::anchor(&shape, ReduceOp::Sum, &[depth], Order::Given(order)), |at| {
            let (batch, step) = (&at[..row], &at[row + 2]);
            let first = left.broadcast_at(&[batch, &[at[row].clone(), step.clone()]].concat());
            let second =
                right.broadcast_at(&[batch, &[step.clone(), at[row + 1].clone()]].concat());
            product(first, second, [left.dtype, right.dtype])
        })
    }

    /// Multiplies by the transpose of `weights`, and adds a bias if there is one.
    pub fn dense_layer(&mut self, x: &View, weights: &View, bias: Option<&View>) -> Result<View> {
        let products = self.matmul(x, &weights.transpose(&[1, 0])?)?;
        self.add_bias(&products, bias, -1)
    }

    /// How many stored elements apart neighbours along an axis are, or 0 if that varies.
    pub(super) fn stride(&self, view: &View, axis: usize) -> i64 {
        let Expr::Load(node, indices) = &view.element else { return 0 };
        let indices = Index::parse_all(indices, &view.bounds());
        Index::flatten(&indices, &self.dag.tensors[node.0].shape).coefficient(axis)
    }
}
