//! The second pass: keeps narrow values narrow. Whoever reads one widens it, and padding, moving and
//! pooling work on the narrow numbers.

use std::collections::{BTreeMap, BTreeSet};

use tune_ir::{BinaryOp, Compute, DType, Expr, ReduceOp, TensorId};

use super::coded::{Coded, Decoder, cast};
use super::contraction::Contraction;
use super::rebuild::{Rebuilder, readers, with_loads};
use crate::Result;
use crate::lower::Model;
use crate::rewrite::{axes_in, is_aligned, loads_in, simplify};

pub(super) struct Narrower<'a> {
    pub nodes: Rebuilder<'a>,
    /// The new nodes that need not be stored, since they follow from a narrow one.
    pub coded: BTreeMap<TensorId, Coded>,
    /// The new nodes that several others read.
    pub shared: BTreeSet<TensorId>,
    /// Only weights may be narrow in a sum.
    pub in_float32: bool,
    /// Those of each old node.
    readers: Vec<Vec<TensorId>>,
}

/// `None` if no sum gains from it, so that such a model's tasks stay as its formulas give them.
pub(super) fn keep_narrow(model: &Model, in_float32: bool) -> Result<Option<Model>> {
    let dag = &model.dag;
    if !dag.tensors.iter().any(|tensor| tensor.dtype.bytes() < 4 && tensor.dtype != DType::Bool) {
        return Ok(None);
    }
    let (coded, shared) = Default::default();
    let mut pass =
        Narrower { nodes: Rebuilder::new(dag), coded, shared, in_float32, readers: readers(dag) };
    let mut has_gained = false;
    for node in (0..dag.tensors.len()).map(TensorId) {
        let is_needed = dag.note(node).is_output || !pass.readers[node.0].is_empty();
        let contraction = Contraction::of(dag, node).filter(|_| is_needed);
        let narrowed = contraction.map(|it| pass.narrow_sum(&it)).transpose()?.flatten();
        has_gained |= narrowed.is_some();
        let new = match narrowed {
            Some(new) => new,
            None => pass.other(node)?,
        };
        if dag.note(node).is_output || pass.readers[node.0].len() > 1 {
            pass.shared.insert(new);
        }
        pass.nodes.moved.push(new);
    }
    Ok(has_gained.then(|| pass.nodes.finish(model)))
}

impl Narrower<'_> {
    pub fn decode(&self, expr: &Expr) -> Option<Coded> {
        // A constant's scales may be as many as its elements, where it is one row.
        let is_constant = self.nodes.old.note(self.nodes.current()).is_constant;
        let elements = self.nodes.shape().iter().map(|it| it.bound()).product::<i64>()
            + i64::from(is_constant);
        Decoder { dag: &self.nodes.new, known: &|node| self.coded.get(&node), elements }
            .decode(expr)
    }

    /// Makes an expression over the new nodes widen what it loads itself. Small constants stay wide.
    pub fn widening(&self, expr: &Expr) -> Expr {
        let new = &self.nodes.new;
        with_loads(expr, |read, indices| match self.coded.get(&read) {
            Some(coded) if new.note(read).data.is_none() => {
                coded.at(&indices).value(new.tensors[read.0].dtype)
            }
            _ => Expr::Load(read, indices),
        })
    }

    /// Adds the current node as one that follows from a narrow one.
    pub fn add_coded(&mut self, coded: Coded) -> TensorId {
        let node = self.nodes.current();
        let value = coded.value(self.nodes.old.tensors[node.0].dtype);
        let new = match self.nodes.old.note(node).data {
            Some(_) => self.nodes.copy(|_, body| body.clone()),
            None => self.nodes.map(&self.nodes.shape(), &value),
        };
        self.coded.insert(new, coded);
        new
    }

    /// Adds the current node, which is no narrow sum.
    fn other(&mut self, node: TensorId) -> Result<TensorId> {
        let old = self.nodes.old;
        let Some(formula) = old.formula(node) else {
            return Ok(self.nodes.copy(|_, body| body.clone()));
        };
        let body = self.nodes.moved_expr(&formula.body);
        if let Some(coded) = self.as_coded(formula, &body) {
            return Ok(self.add_coded(coded));
        }
        if formula.reduction.is_none()
            && !old.note(node).is_constant
            && let Some(new) = self.requantize(&body)?
        {
            return Ok(new);
        }
        // A scale that is found on each run is multiplied by that of the weights, which differs
        // between layers that are otherwise one task.
        if let Expr::Binary(BinaryOp::Mul, found, known) = &body
            && matches!(**known, Expr::Float(..))
            && formula.reduction.is_none()
            && old.tensors[node.0].elements() == 1
            && !old.note(node).is_constant
        {
            let body = self.widening(found) * self.nodes.hoist(known)?;
            return Ok(self.nodes.copy(|_, _| body));
        }
        // A float sum would widen each element once for each of its uses.
        let is_sum = formula.reduction.is_some() && formula.body.factors().is_some();
        let body = if is_sum { body } else { self.widening(&body) };
        Ok(self.nodes.copy(|_, _| body))
    }

    /// The current node as a narrow one and its decoding. That narrow node may be a new one.
    fn as_coded(&mut self, formula: &Compute, body: &Expr) -> Option<Coded> {
        let (node, shape, old) = (self.nodes.current(), &self.nodes.shape(), self.nodes.old);
        if formula.reduction.is_none() && !matches!(body, Expr::Load(..) | Expr::Select(..)) {
            let mut coded = self.decode(body)?;
            coded.stored = simplify(&coded.stored, &old.tensors[node.0].shape);
            let Expr::Load(read, indices) = &coded.stored else { return None };
            // Readers count on this node's order.
            if !old.note(node).is_constant
                && !is_aligned(indices, &self.nodes.new.tensors[read.0], shape)
            {
                let copy = self.nodes.map(shape, &coded.stored);
                coded.stored = self.nodes.element(copy);
            }
            return Some(coded);
        }
        let first = loads_in(body)
            .into_iter()
            .rev()
            .find_map(|(read, at)| Some(self.coded.get(&read)?.at(at)))?;
        let op = formula.reduction.as_ref().map(|reduction| reduction.op);
        let keeps_order = first
            .scale
            .as_ref()
            .is_none_or(|it| matches!(it, Expr::Float(scale, _) if *scale > 0.0));
        let is_uniform =
            axes_in(&[std::slice::from_ref(&first.zero), first.scale.as_slice()].concat())
                .is_empty();
        let is_choice =
            op.is_none() || (matches!(op, Some(ReduceOp::Max | ReduceOp::Min)) && keeps_order);
        if !is_choice || !is_uniform || first.dtype.is_packed() || old.note(node).data.is_some() {
            return None;
        }
        let (narrow, extents) =
            (self.choice_of_narrow(body, &first)?, old.tensors[node.0].axis_sizes());
        let twin =
            self.nodes.reduce(shape, op, &extents[shape.len()..], old.note(node).role, &narrow);
        Some(Coded { stored: self.nodes.element(twin), ..first })
    }

    /// A choice among values, as a choice among narrow ones that are all decoded like `like`.
    fn choice_of_narrow(&self, value: &Expr, like: &Coded) -> Option<Expr> {
        match value {
            Expr::Select(test, a, b) => Some(
                self.widening(test)
                    .select(self.choice_of_narrow(a, like)?, self.choice_of_narrow(b, like)?),
            ),
            Expr::Load(read, indices) => {
                let indices: Vec<Expr> = indices.iter().map(|index| self.widening(index)).collect();
                let coded = self.coded.get(read)?.at(&indices);
                ((coded.dtype, &coded.zero, &coded.scale) == (like.dtype, &like.zero, &like.scale))
                    .then_some(coded.stored)
            }
            Expr::Float(value, _) if like.dtype.is_half() => {
                (like.dtype.round(*value) == *value).then_some(Expr::Float(*value, like.dtype))
            }
            Expr::Float(0.0, _) | Expr::Int(0, _) => match like.zero {
                Expr::Int(zero, _) if like.dtype.wrap(zero) != zero => None,
                Expr::Int(..) => Some(cast(like.zero.clone(), DType::I32, like.dtype)),
                // It is read on each run, and fits only if it has the integers' own type.
                Expr::Cast(_, ref zero) if zero.dtype(&self.nodes.new.tensors) == like.dtype => {
                    Some(Expr::clone(zero))
                }
                _ => None,
            },
            _ if self.is_padding_for_maximum(value) => Some(ReduceOp::Max.identity(like.dtype)),
            _ => None,
        }
    }

    fn is_padding_for_maximum(&self, value: &Expr) -> bool {
        let (old, node) = (self.nodes.old, self.nodes.current());
        let takes_maximum = |reader: &TensorId| {
            let reduction = old.formula(*reader).and_then(|formula| formula.reduction.as_ref());
            reduction.is_some_and(|reduction| reduction.op == ReduceOp::Max)
        };
        *value == ReduceOp::Max.identity(old.tensors[node.0].dtype)
            && !old.note(node).is_output
            && self.readers[node.0].iter().all(takes_maximum)
    }
}
