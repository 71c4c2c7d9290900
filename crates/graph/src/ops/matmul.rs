//! Products of matrices, and Einstein sums.

use std::collections::BTreeMap;

use tune_ir::{DType, Expr, ReduceOp};

use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, broadcast_shape, ensure, invalid};

/// Bounds the depth of an Einstein sum's expression.
const MAX_FACTORS: usize = 32;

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
        let (Some((left_batch, &[rows, depth])), Some((right_batch, &[right_depth, columns]))) =
            (left.shape.split_last_chunk(), right.shape.split_last_chunk())
        else {
            return Err(mismatch());
        };
        if depth != right_depth {
            return Err(mismatch());
        }
        let shape = [&broadcast_shape(&[left_batch, right_batch])?[..], &[rows, columns]].concat();
        let row = shape.len() - 2;

        // Where heads lie side by side in the right operand, as in attention's values, they do so
        // in the result, which is how its reader wants them.
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if let Some(head) = right.rank().checked_sub(3)
            && self.stride(right, head) == columns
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
        let indices = Index::parse_all(indices, &view.shape);
        Index::flatten(&indices, &self.tensors[node.0].shape).coefficient(axis)
    }

    /// NumPy's `einsum`.
    pub fn einsum(&mut self, equation: &str, operands: &[View]) -> Result<View> {
        let equation: String = equation.split_whitespace().collect::<String>().replace("...", ".");
        let (inputs, output) =
            equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
        let mismatch = || invalid!("the equation `{equation}` does not fit its operands");
        if inputs.split(',').count() != operands.len() {
            return Err(mismatch());
        }
        ensure!(operands.len() <= MAX_FACTORS, "over {MAX_FACTORS} operands are not supported");
        let mut extents: BTreeMap<Label, (i64, usize)> = BTreeMap::new();
        let mut terms = Vec::new();
        for (term, operand) in inputs.split(',').zip(operands) {
            let labels = labels(term, (operand.rank() + 1).saturating_sub(term.chars().count()));
            if labels.len() != operand.rank() {
                return Err(mismatch());
            }
            for (label, extent) in labels.iter().zip(&operand.shape) {
                let (known, uses) = extents.entry(*label).or_insert((1, 0));
                (*known, *uses) = (broadcast_shape(&[&[*known], &[*extent]])?[0], *uses + 1);
            }
            terms.push(labels);
        }
        let is_batch = |label: &Label| matches!(label, Label::Batch(_));
        let mut order = match output {
            Some(output) => labels(output, extents.keys().filter(|label| is_batch(label)).count()),
            None => extents
                .keys()
                .copied()
                .filter(|label| is_batch(label) || extents[label].1 == 1)
                .collect(),
        };
        let rank = order.len();
        let summed: Vec<Label> =
            extents.keys().copied().filter(|label| !order.contains(label)).collect();
        order.extend(summed);
        ensure!(
            order.len() == extents.len(),
            "the output of `{equation}` repeats or invents an axis"
        );
        let all: Vec<i64> = order.iter().map(|label| extents[label].0).collect();
        self.add(Loops::anchor(&all[..rank], ReduceOp::Sum, &all[rank..], Order::Logical), |at| {
            let index: BTreeMap<&Label, &Index> = order.iter().zip(at).collect();
            let factors = terms.iter().zip(operands).map(|(labels, operand)| {
                operand.at(&labels.iter().map(|label| index[label].clone()).collect::<Vec<_>>())
            });
            factors.reduce(|left, right| left * right).expect("an equation has a term")
        })
    }
}

/// An axis of an Einstein sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that an ellipsis stands for, counted up to -1.
    Batch(i64),
    Letter(char),
}

/// The axes of a term in which `.` stands for `batch` of them.
fn labels(term: &str, batch: usize) -> Vec<Label> {
    let expand = |letter| match letter {
        '.' => (-(batch as i64)..0).map(Label::Batch).collect(),
        _ => vec![Label::Letter(letter)],
    };
    term.chars().flat_map(expand).collect()
}
