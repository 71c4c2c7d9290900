//! Divides by a softmax's total after the product that reads it, and not before.
//!
//! The shares are then never stored, and there is one multiply for each result and not for each score.

use tune_ir::{BinaryOp, DType, Expr, MathFn, ReduceOp, Source, TensorId};

use crate::dag::{Role, stage};
use crate::draft::{Draft, Entry};
use crate::rewrite::{axes_in, substitute};

impl Draft {
    pub fn defer_normalisation(&mut self) {
        for position in (0..self.entries.len()).rev() {
            if let Some((product, scale)) =
                self.without_scale(position).or_else(|| self.unscale_halves(position))
            {
                self.scale_afterwards(position, product, scale);
            }
        }
    }

    /// The terms of a sum of `(scale * exponential) * value` without the scale, and that scale.
    fn without_scale(&self, position: usize) -> Option<(Expr, Expr)> {
        let Expr::Binary(BinaryOp::Mul, a, b) = self.terms(position)? else { return None };
        [[a, b], [b, a]].into_iter().find_map(|[share, value]| {
            let [scale, power] = self.scale_and_power(&self.body_under(share)?, position)?;
            Some((power * Expr::clone(value), scale))
        })
    }

    /// The same where the shares are rounded to halves. Their stage rounds the exponentials in their place.
    fn unscale_halves(&mut self, position: usize) -> Option<(Expr, Expr)> {
        let terms = self.terms(position)?.clone();
        let (shares, half, scale, power) = terms.factors()?.into_iter().find_map(|factor| {
            let load = if let Expr::Cast(DType::F32, load) = factor { load } else { factor };
            let (Expr::Load(shares, _), Expr::Cast(half, share)) = (load, self.body_under(load)?)
            else {
                return None;
            };
            let [scale, _] = self.scale_and_power(&share, position)?;
            let Expr::Cast(_, own) = &self.entries[shares.0].tensor.compute()?.body else {
                return None;
            };
            let power = own.factors()?.into_iter().find(|it| self.is_exponential(it))?.clone();
            let is_private = self.reads_of(shares.0).len() == 1;
            (half.is_half() && is_private).then_some((*shares, half, scale, power))
        })?;
        if let Source::Compute(compute) = &mut self.entries[shares.0].tensor.source {
            compute.body = power.cast(half);
        }
        Some((terms, scale))
    }

    fn terms(&self, position: usize) -> Option<&Expr> {
        let compute = self.entries[position].tensor.compute()?;
        (compute.reduction.as_ref()?.op == ReduceOp::Sum).then_some(&compute.body)
    }

    /// The formula of the elementwise stage that is loaded, at the load's indices.
    fn body_under(&self, load: &Expr) -> Option<Expr> {
        let Expr::Load(read, indices) = load else { return None };
        let compute = self.entries[read.0].tensor.compute().filter(|it| it.reduction.is_none())?;
        Some(substitute(&compute.body, indices))
    }

    /// Exponentials less their maximum are at most 1, so their sum cannot overflow.
    fn is_exponential(&self, load: &Expr) -> bool {
        matches!(self.body_under(load), Some(Expr::Call(MathFn::Exp, _)))
    }

    /// The factors of a share, if one is an exponential and the other is the same for all terms of a sum.
    fn scale_and_power(&self, share: &Expr, sum: usize) -> Option<[Expr; 2]> {
        let Expr::Binary(BinaryOp::Mul, a, b) = share else { return None };
        let rank = self.entries[sum].tensor.shape.len();
        [[a, b], [b, a]].into_iter().map(|it| it.map(|it| Expr::clone(it))).find(
            |[scale, power]| {
                self.is_exponential(power)
                    && axes_in(std::slice::from_ref(scale)).iter().all(|axis| *axis < rank)
            },
        )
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
