//! Shows that every read is in bounds wherever the selects around it let it happen.
//!
//! Intervals decide nearly every read. The rest are tried at each value of their axes, which
//! either clears them or finds the point to report.

use anyhow::{Result, bail};

use super::facts::{Fact, Knowledge, Linear, MAX_FACTS, plus};
use super::range::Range;
use crate::evaluate::next_point;
use crate::{BinaryOp, CompareOp, Compute, DType, Expr, StableHasher, Tensor};

/// The expression nodes that one task may spend on trying indices.
pub(super) const TRIAL_BUDGET: i64 = 50_000_000;

pub(super) fn check(
    tensor: &Tensor,
    compute: &Compute,
    tensors: &[Tensor],
    trial_budget: &mut i64,
) -> Result<()> {
    let extents = tensor.axis_extents();
    let (known, guards) = (Knowledge::default(), Vec::new());
    Reads { tensors, compute, extents, known, guards, trial_budget }.value(&compute.body).map(drop)
}

/// What is known of an expression. Only an integer has a meaningful range.
struct Value {
    dtype: DType,
    hash: u64,
    linear: Linear,
    range: Range,
    /// What follows if a condition is false, and if it is true.
    implies: [Vec<Fact>; 2],
}

struct Reads<'a> {
    tensors: &'a [Tensor],
    compute: &'a Compute,
    extents: Vec<i64>,
    known: Knowledge,
    /// The conditions around the current node, each with the outcome that leads to it.
    guards: Vec<(&'a Expr, bool)>,
    trial_budget: &'a mut i64,
}

impl<'a> Reads<'a> {
    fn value(&mut self, expr: &'a Expr) -> Result<Value> {
        if let Expr::Select(condition, then, otherwise) = expr {
            return self.select(expr, condition, [otherwise, then]);
        }
        let mut operands = Vec::new();
        for child in expr.children() {
            operands.push(self.value(child)?);
        }
        if let Expr::Load(read, indices) = expr {
            for (dim, (index, value)) in indices.iter().zip(&operands).enumerate() {
                self.index(&self.tensors[read.0], dim, index, value.range)?;
            }
        }
        Ok(self.combine(expr, operands))
    }

    fn select(&mut self, expr: &Expr, test: &'a Expr, branches: [&'a Expr; 2]) -> Result<Value> {
        let condition = self.value(test)?;
        let mut hash = StableHasher::default().node(expr).number(condition.hash as i64);
        let mut range = Range::new(i128::MAX, -i128::MAX);
        for (outcome, facts) in condition.implies.into_iter().enumerate() {
            let outer = self.known.facts.len();
            let mut is_reached = Range::point(outcome as i128).is_within(condition.range);
            for fact in facts {
                is_reached &= !self.known.range(&fact.linear).intersection(fact.range).is_empty();
                self.known.facts.push(fact);
            }
            if is_reached {
                self.guards.push((test, outcome == 1));
                let branch = self.value(branches[outcome])?;
                self.guards.pop();
                hash = hash.number(outcome as i64).number(branch.hash as i64);
                range = range.hull(branch.range);
            }
            self.known.facts.truncate(outer);
        }
        Ok(self.finish(expr.dtype(self.tensors), hash.finish(), None, range))
    }

    fn combine(&mut self, expr: &Expr, operands: Vec<Value>) -> Value {
        let add = |hash: StableHasher, operand: &Value| hash.number(operand.hash as i64);
        let hash = operands.iter().fold(StableHasher::default().node(expr), add).finish();
        let dtype = match expr {
            Expr::Binary(..) | Expr::Not(_) | Expr::Call(..) => operands[0].dtype,
            _ => expr.dtype(self.tensors),
        };
        let (linear, range) = match (expr, &operands[..]) {
            (_, [first, ..]) if first.dtype.is_float() => (None, Range::ANY),
            (Expr::Int(value, dtype), _) => (None, Range::point(dtype.widen(*value))),
            (Expr::Axis(axis), _) => (None, Range::extent(self.extents[*axis])),
            (Expr::Cast(..), [value]) => (Some(value.linear.clone()), value.range),
            (Expr::Binary(op, ..), [a, b]) => {
                (linear(*op, &a.linear, &b.linear), a.range.apply(*op, b.range, dtype))
            }
            _ => (None, Range::ANY),
        };
        let mut value = self.finish(dtype, hash, linear, range);
        if dtype == DType::Bool {
            value.implies = implications(expr, operands);
        }
        value
    }

    fn finish(&mut self, dtype: DType, hash: u64, linear: Option<Linear>, range: Range) -> Value {
        let whole = Range::of_type(dtype);
        let range =
            linear.as_ref().map_or(range, |linear| self.known.range(linear).intersection(range));
        // A value that may wrap is unrelated to its operands.
        let (linear, range) = match !dtype.is_float() && !range.is_empty() && range.is_within(whole)
        {
            true => (linear, range),
            false => (None, whole),
        };
        let linear = linear.unwrap_or_else(|| self.known.declare(hash, range));
        let narrowed =
            Some(self.known.range(&linear).intersection(range)).filter(|r| !r.is_empty());
        Value { dtype, hash, linear, range: narrowed.unwrap_or(range), implies: Default::default() }
    }

    fn index(&mut self, read: &Tensor, dim: usize, index: &Expr, range: Range) -> Result<()> {
        let (name, extent) = (&read.name, read.shape[dim]);
        if range.is_within(Range::extent(extent)) {
            return Ok(());
        }
        let place = format!("dimension {dim} of `{name}`, whose extent is {extent}");
        let Some(used) = IndexUse::of(index, &self.extents) else {
            bail!("an index that depends on data may leave {place}; clamp it with min and max");
        };
        let guards = self.guards.iter().flat_map(|(guard, outcome)| conjuncts(guard, *outcome));
        let (used, guards) = used.with_related(guards, &self.extents);
        let extents: Vec<i64> = used
            .axes
            .iter()
            .zip(&self.extents)
            .map(|(used, n)| if *used { *n } else { 1 })
            .collect();
        let mut point = vec![0; extents.len()];
        loop {
            *self.trial_budget -= used.nodes;
            if *self.trial_budget < 0 {
                let Range { low, high } = range;
                bail!("an index from {low} to {high} may leave {place}");
            }
            let allows = |(guard, outcome): &(&Expr, bool)| {
                guard.integer_at(&point).is_none_or(|value| (value != 0) == *outcome)
            };
            let value = index.integer_at(&point).unwrap_or(-1);
            if !(0..extent).contains(&value) && guards.iter().all(allows) {
                bail!("reads index {value} in {place}{}", self.when(&used, &point));
            }
            if !next_point(&mut point, &extents) {
                return Ok(());
            }
        }
    }

    fn when(&self, used: &IndexUse, point: &[i64]) -> String {
        let values: Vec<String> = (0..point.len())
            .filter(|axis| used.axes[*axis])
            .map(|axis| format!("{} = {}", self.compute.axis_name(axis), point[axis]))
            .collect();
        if values.is_empty() { String::new() } else { format!(", when {}", values.join(", ")) }
    }
}

/// The axes that some expressions use, and the expressions' size.
struct IndexUse {
    axes: Vec<bool>,
    nodes: i64,
}

impl IndexUse {
    /// `None` for an expression that depends on data.
    fn of(expr: &Expr, extents: &[i64]) -> Option<IndexUse> {
        let mut used = IndexUse { axes: vec![false; extents.len()], nodes: 0 };
        let mut reads_data = false;
        expr.visit(&mut |node| {
            used.nodes += 1;
            match node {
                Expr::Axis(axis) => used.axes[*axis] = true,
                Expr::Load(..) => reads_data = true,
                _ => {}
            }
        });
        (!reads_data).then_some(used)
    }

    /// Adds the guards that share an axis with the index, and returns them too.
    fn with_related<'e>(
        mut self,
        guards: impl Iterator<Item = (&'e Expr, bool)>,
        extents: &[i64],
    ) -> (IndexUse, Vec<(&'e Expr, bool)>) {
        let (index_axes, mut related) = (self.axes.clone(), Vec::new());
        for (guard, outcome) in guards {
            let Some(used) = IndexUse::of(guard, extents) else { continue };
            self.nodes += used.nodes;
            if used.axes.iter().zip(&index_axes).any(|(guard, index)| *guard && *index) {
                self.axes.iter_mut().zip(used.axes).for_each(|(own, used)| *own |= used);
                related.push((guard, outcome));
            }
        }
        (self, related)
    }
}

/// The simplest conditions that must each have their outcome, if `condition` has this one.
fn conjuncts(condition: &Expr, outcome: bool) -> Vec<(&Expr, bool)> {
    match (condition, outcome) {
        (Expr::Binary(BinaryOp::And, a, b), true) | (Expr::Binary(BinaryOp::Or, a, b), false) => {
            [conjuncts(a, outcome), conjuncts(b, outcome)].concat()
        }
        (Expr::Not(inner), _) => conjuncts(inner, !outcome),
        _ => vec![(condition, outcome)],
    }
}

fn linear(op: BinaryOp, a: &Linear, b: &Linear) -> Option<Linear> {
    match (op, a.as_constant(), b.as_constant()) {
        (BinaryOp::Add, ..) => plus(a, 1, b),
        (BinaryOp::Sub, ..) => plus(a, -1, b),
        (BinaryOp::Mul, Some(factor), _) => plus(&Linear::default(), factor, b),
        (BinaryOp::Mul, _, Some(factor)) => plus(&Linear::default(), factor, a),
        _ => None,
    }
}

fn implications(condition: &Expr, mut operands: Vec<Value>) -> [Vec<Fact>; 2] {
    let mut all = |outcome: usize| -> Vec<Fact> {
        let facts = operands.iter_mut().flat_map(|operand| operand.implies[outcome].drain(..));
        facts.take(MAX_FACTS).collect()
    };
    match condition {
        Expr::Binary(BinaryOp::And, ..) => [Vec::new(), all(1)],
        Expr::Binary(BinaryOp::Or, ..) => [all(0), Vec::new()],
        Expr::Not(_) => [all(1), all(0)],
        Expr::Compare(op, ..) if !operands[0].dtype.is_float() => [false, true].map(|outcome| {
            compared(*op, outcome, &operands[0], &operands[1]).into_iter().collect()
        }),
        _ => Default::default(),
    }
}

/// Where `a - b` lies when `a op b` has this outcome.
fn compared(op: CompareOp, outcome: bool, a: &Value, b: &Value) -> Option<Fact> {
    let Range { low, high } = a.range.plus_multiple(b.range, -1);
    let parts = [(-1, low, high.min(-1)), (0, low.max(0), high.min(0)), (1, low.max(1), high)];
    let possible =
        parts.into_iter().filter(|(sign, low, high)| low <= high && op.holds(*sign, 0) == outcome);
    let range = possible.map(|(_, low, high)| Range::new(low, high)).reduce(Range::hull);
    Some(Fact { linear: plus(&a.linear, -1, &b.linear)?, range: range.unwrap_or(Range::new(1, 0)) })
}
