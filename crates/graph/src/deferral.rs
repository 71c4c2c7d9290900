//! Divides by a softmax's total after the product that reads it, and not before.
//!
//! The shares are then never stored, and there is one multiply for each result and not for each score.

use tune_ir::{BinaryOp, CompareOp, DType, Expr, MathFn, ReduceOp, Source, TensorId};

use crate::dag::{Role, stage};
use crate::draft::{Draft, Entry};
use crate::rewrite::{axes_in, replace_loads};

/// A stage of `scale * power` that a sum multiplies by.
struct Shares {
    stage: TensorId,
    /// The exponential in the stage's axes, and the scale in the sum's.
    power: Expr,
    scale: Expr,
    rounded_to: Option<DType>,
    /// PyTorch's exporters turn the NaN of a row that is all masked into zero.
    drops_nan: bool,
}

impl Draft {
    pub fn defer_normalisation(&mut self) {
        for position in (0..self.entries.len()).rev() {
            let factors = self.terms(TensorId(position)).and_then(Expr::factors);
            let shares = factors.into_iter().flatten().find_map(|it| self.shares(it, position));
            if let Some(shares) = shares {
                self.drop_scale(position, &shares);
                self.scale_afterwards(position, shares);
            }
        }
    }

    fn shares(&self, factor: &Expr, sum: usize) -> Option<Shares> {
        let load = if let Expr::Cast(DType::F32, load) = factor { load } else { factor };
        let Expr::Load(stage, at) = load else { return None };
        let (body, rounded_to) = match self.elementwise(*stage)? {
            Expr::Cast(half, share) if half.is_half() => (&**share, Some(*half)),
            share => (share, None),
        };
        let (share, drops_nan) = match body {
            Expr::Select(test, zero, share)
                if matches!(**zero, Expr::Float(0.0, _))
                    && **test == Expr::Compare(CompareOp::Ne, share.clone(), share.clone()) =>
            {
                (&**share, true)
            }
            share => (share, false),
        };
        let Expr::Binary(BinaryOp::Mul, a, b) = self.body_under(share).unwrap_or(share.clone())
        else {
            return None;
        };
        // Exponentials less their maximum are at most 1, so their sum cannot overflow.
        let is_exponential =
            |load| matches!(self.body_under(load), Some(Expr::Call(MathFn::Exp, _)));
        let [scale, power] =
            [[&a, &b], [&b, &a]].into_iter().find(|[_, power]| is_exponential(power))?;
        let (scale, power) = (scale.substituted(at), Expr::clone(power));
        let rank = self.entries[sum].tensor.shape.len();
        let suits = axes_in(std::slice::from_ref(&scale)).iter().all(|axis| *axis < rank)
            && self.reads_of(stage.0).len() == 1
            && (!drops_nan || self.is_reciprocal_of_total(&scale, &power));
        suits.then_some(Shares { stage: *stage, power, scale, rounded_to, drops_nan })
    }

    /// Then a NaN among the exponentials shows in the scale.
    fn is_reciprocal_of_total(&self, scale: &Expr, power: &Expr) -> bool {
        let Some(Expr::Binary(BinaryOp::Div, _, total)) = self.body_under(scale) else {
            return false;
        };
        let (Expr::Load(total, _), Expr::Load(powers, _)) = (&*total, power) else { return false };
        matches!(self.terms(*total), Some(Expr::Load(summed, _)) if summed == powers)
    }

    fn terms(&self, sum: TensorId) -> Option<&Expr> {
        let compute = self.entries[sum.0].tensor.compute()?;
        (compute.reduction.as_ref()?.op == ReduceOp::Sum).then_some(&compute.body)
    }

    fn elementwise(&self, stage: TensorId) -> Option<&Expr> {
        self.entries[stage.0]
            .tensor
            .compute()
            .filter(|it| it.reduction.is_none())
            .map(|it| &it.body)
    }

    /// The formula of the elementwise stage that is loaded, at the load's indices.
    fn body_under(&self, load: &Expr) -> Option<Expr> {
        let Expr::Load(read, indices) = load else { return None };
        Some(self.elementwise(*read)?.substituted(indices))
    }

    fn drop_scale(&mut self, sum: usize, Shares { stage, power, rounded_to, .. }: &Shares) {
        match (rounded_to, &mut self.entries[stage.0].tensor.source) {
            (Some(half), Source::Compute(compute)) => compute.body = power.clone().cast(*half),
            _ => replace_loads(&mut self.entries[sum].tensor, *stage, |at| power.substituted(&at)),
        }
    }

    fn scale_afterwards(&mut self, position: usize, Shares { scale, drops_nan, .. }: Shares) {
        let Entry { tensor, node, role, is_constant, .. } = &self.entries[position];
        let total =
            Expr::Load(TensorId(position), (0..tensor.shape.len()).map(Expr::Axis).collect());
        let (mut body, number) = (total * scale.clone(), |value| Expr::Float(value, tensor.dtype));
        if drops_nan {
            let is_positive = scale.clone().compare(CompareOp::Gt, number(0.0));
            let is_finite = scale.compare(CompareOp::Lt, number(f64::INFINITY));
            body = is_positive.binary(BinaryOp::And, is_finite).select(body, number(0.0));
        }
        let scaled = stage(tensor.dtype, tensor.sizes(), None, &[], body);
        let sums = Entry {
            tensor: tensor.clone(),
            node: *node,
            role: *role,
            is_constant: *is_constant,
            is_kept: false,
        };
        self.insert(position, sums);
        (self.entries[position + 1].tensor, self.entries[position + 1].role) = (scaled, Role::Map);
    }
}
