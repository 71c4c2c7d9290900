//! Divides by a softmax's total after the product that reads it, and not before.
//!
//! The shares are then never stored, and there is one multiply for each result and not for each score.

use tune_ir::{BinaryOp, Expr, MathFn, ReduceOp, Source, TensorId};

use crate::dag::{Role, stage};
use crate::draft::{Draft, Entry};
use crate::rewrite::{axes_in, substitute};

impl Draft {
    pub fn defer_normalisation(&mut self) {
        for position in (0..self.entries.len()).rev() {
            if let Some((product, scale)) = self.without_scale(position) {
                self.scale_afterwards(position, product, scale);
            }
        }
    }

    /// The terms of a sum of `(scale * exponential) * value` without the scale, and that scale.
    fn without_scale(&self, position: usize) -> Option<(Expr, Expr)> {
        let tensor = &self.entries[position].tensor;
        let sum = tensor
            .compute()
            .filter(|it| it.reduction.as_ref().is_some_and(|it| it.op == ReduceOp::Sum))?;
        let both_ways = |product: &Expr| match product {
            Expr::Binary(BinaryOp::Mul, a, b) => {
                vec![[a, b], [b, a]].into_iter().map(|it| it.map(|it| Expr::clone(it))).collect()
            }
            _ => Vec::new(),
        };
        let body_under = |load: &Expr| {
            let Expr::Load(read, indices) = load else { return None };
            let compute =
                self.entries[read.0].tensor.compute().filter(|it| it.reduction.is_none())?;
            Some(substitute(&compute.body, indices))
        };
        both_ways(&sum.body).into_iter().find_map(|[share, value]: [Expr; 2]| {
            let [scale, power] =
                both_ways(&body_under(&share)?).into_iter().find(|[scale, power]| {
                    // Exponentials less their maximum are at most 1, so their sum cannot overflow.
                    matches!(body_under(power), Some(Expr::Call(MathFn::Exp, _)))
                        && axes_in(std::slice::from_ref(scale))
                            .iter()
                            .all(|axis| *axis < tensor.shape.len())
                })?;
            Some((power * value, scale))
        })
    }

    fn scale_afterwards(&mut self, position: usize, product: Expr, scale: Expr) {
        let Entry { tensor, node, role, is_constant, .. } = &mut self.entries[position];
        let total =
            Expr::Load(TensorId(position), (0..tensor.shape.len()).map(Expr::Axis).collect());
        let scaled = stage(tensor.dtype, tensor.shape.clone(), None, &[], total * scale);
        let mut sums = Entry {
            tensor: tensor.clone(),
            node: *node,
            role: *role,
            is_constant: *is_constant,
            is_kept: false,
        };
        if let Source::Compute(compute) = &mut sums.tensor.source {
            compute.body = product;
        }
        self.insert(position, sums);
        (self.entries[position + 1].tensor, self.entries[position + 1].role) = (scaled, Role::Map);
    }
}
