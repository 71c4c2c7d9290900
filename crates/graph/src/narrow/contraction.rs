//! A node that sums the products of two others.

use tune_ir::{Expr, ReduceOp, Size, TensorId};

use crate::dag::{Dag, Role};
use crate::rewrite::axes_in;

#[derive(Clone, Debug)]
pub(super) struct Contraction {
    /// Each with its indices. A constant one is the second.
    pub operands: [(TensorId, Vec<Expr>); 2],
    /// Spatial, then reduced.
    pub extents: Vec<i64>,
    pub sizes: Vec<Size>,
    pub rank: usize,
}

impl Contraction {
    pub fn of(dag: &Dag, node: TensorId) -> Option<Contraction> {
        let (tensor, note) = (&dag.tensors[node.0], dag.note(node));
        let compute =
            tensor.compute().filter(|_| note.role == Role::Anchor && !note.is_constant)?;
        compute.reduction.as_ref().filter(|reduction| reduction.op == ReduceOp::Sum)?;
        let [a, b] = compute.body.factors()?.map(|factor| {
            let load = match factor {
                Expr::Cast(to, operand) if to.holds(operand.dtype(&dag.tensors)) => operand,
                _ => factor,
            };
            let Expr::Load(read, indices) = load else { return None };
            // Weights are converted along the sum's axes, so those must be the same in every run.
            let sizes = tensor.axis_sizes();
            let varies = indices.iter().any(Expr::uses_sizes)
                || axes_in(indices).iter().any(|axis| sizes[*axis].varies());
            let is_varying_weight = varies && dag.note(*read).is_constant;
            let is_plain = !indices.iter().any(Expr::reads_tensor) && !is_varying_weight;
            is_plain.then(|| (*read, indices.clone()))
        });
        let mut operands = [a?, b?];
        operands.sort_by_key(|(read, _)| dag.note(*read).is_constant);
        Some(Contraction {
            operands,
            extents: tensor.axis_extents(),
            sizes: tensor.axis_sizes(),
            rank: tensor.shape.len(),
        })
    }

    pub fn reduced(&self) -> &[Size] {
        &self.sizes[self.rank..]
    }

    pub fn terms(&self) -> i64 {
        self.extents[self.rank..].iter().product()
    }

    pub fn axes(&self, side: usize) -> Vec<usize> {
        axes_in(&self.operands[side].1)
    }

    /// How many products each element of an operand is in, at least.
    pub fn uses_of(&self, side: usize) -> i64 {
        let axes = self.axes(side);
        (0..self.rank)
            .filter(|axis| !axes.contains(axis))
            .map(|axis| self.sizes[axis].range().low.max(1))
            .product()
    }

    /// Whether each channel has a small window to itself, which no matrix instruction suits.
    pub fn is_depthwise(&self) -> bool {
        // So many products of bytes still add up exactly in float32.
        const MOST_TERMS: i64 = 256;
        let is_channel = |axis: &usize| *axis < self.rank && self.axes(0).contains(axis);
        (0..self.rank).all(|axis| self.axes(0).contains(&axis) || self.extents[axis] == 1)
            && self.terms() <= MOST_TERMS
            && self.axes(1).iter().any(is_channel)
    }

    /// Whether the expression changes along the reduction.
    pub fn varies_in_sum(&self, expr: &Expr) -> bool {
        axes_in(std::slice::from_ref(expr)).last().is_some_and(|axis| *axis >= self.rank)
    }
}
