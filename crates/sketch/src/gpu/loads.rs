//! A stage's loads, with their indices simplified, and which axes move them.

use smallvec::SmallVec;
use tune_ir::{BinaryOp, DType, Expr, TensorId};
use tune_schedule::{Atom, Formula, Index, IndexOp, Place, Ranges, Read, StageKey, State, Var};

/// One load, with each index in terms of the reader's axes. `None` is one that could be anywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Load {
    pub source: StageKey,
    pub indices: SmallVec<[Option<Index>; 6]>,
}

/// The distinct loads in a stage's own formula.
pub(super) fn direct_loads(state: &State, key: StageKey) -> Vec<Load> {
    loads(state, key, false)
}

/// The distinct loads that are left once inlined stages are put in place.
pub(super) fn stored_loads(state: &State, key: StageKey) -> Vec<Load> {
    loads(state, key, true)
}

fn loads(state: &State, key: StageKey, through_inlined: bool) -> Vec<Load> {
    let extents = || formula(state, key).axes.iter().map(|axis| axis.extent);
    let axis = |(axis, extent)| Some(if extent > 1 { Var(axis).into() } else { Index::default() });
    let own = Load { source: key, indices: extents().enumerate().map(axis).collect() };
    let ranges = Ranges::new(extents());
    let (mut pending, mut found) = (vec![own], Vec::new());
    while let Some(reader) = pending.pop() {
        formula(state, reader.source).body.visit(&mut |expr| {
            let Expr::Load(input, indices) = expr else { return };
            let source = state.stage(reader.source).inputs[input.0];
            let indices = indices.iter().map(|index| index_of(index, &reader.indices, &ranges));
            let load = Load { source, indices: indices.collect() };
            if !found.contains(&load) {
                if through_inlined && state.stage(source).place == Place::Inline {
                    pending.push(load.clone());
                }
                found.push(load);
            }
        });
    }
    found.retain(|load| !through_inlined || state.stage(load.source).place != Place::Inline);
    found
}

pub(super) fn formula(state: &State, key: StageKey) -> &Formula {
    state.stage(key).formula().expect("the stage is computed")
}

fn index_of(expr: &Expr, axes: &[Option<Index>], ranges: &Ranges) -> Option<Index> {
    let (op, a, b) = match expr {
        Expr::Int(value, _) => return Some(i64::from(i32::try_from(*value).ok()?).into()),
        Expr::Axis(axis) => return axes[*axis].clone(),
        Expr::Cast(DType::I32 | DType::I64, a) => return index_of(a, axes, ranges),
        Expr::Binary(op, a, b) => (op, index_of(a, axes, ranges)?, index_of(b, axes, ranges)?),
        _ => return None,
    };
    let divisor = b.as_constant().filter(|divisor| *divisor > 0);
    let rounds_down = ranges.decide(&a) == Some(true);
    let index = match op {
        BinaryOp::Add => a + &b,
        BinaryOp::Sub => a - &b,
        BinaryOp::Mul => match a.as_constant() {
            Some(factor) => b * factor,
            None => a * b.as_constant()?,
        },
        BinaryOp::FloorDiv => ranges.div(&a, divisor?),
        BinaryOp::FloorMod => ranges.modulo(&a, divisor?),
        BinaryOp::Div if rounds_down => ranges.div(&a, divisor?),
        BinaryOp::Rem if rounds_down => ranges.modulo(&a, divisor?),
        _ => return None,
    };
    let reach = ranges.bounds(&index);
    (reach.high.max(-reach.low) <= i64::from(i32::MAX)).then_some(index)
}

impl Load {
    /// The summary from which the boxes that tiles of `reader` load are worked out.
    pub fn read(&self, reader: &Formula) -> Read {
        let from_data = || Expr::Load(TensorId(0), Vec::new());
        let expr = |index: &Option<Index>| index.as_ref().map_or_else(from_data, expr_of);
        Read::new(0, &self.indices.iter().map(expr).collect::<Vec<_>>(), &reader.axes)
    }

    pub fn uses(&self, axis: usize) -> bool {
        self.indices.iter().any(|index| index.as_ref().is_none_or(|index| index.uses(Var(axis))))
    }

    /// The dimension in which each step of an axis leads to other elements. A group's number, which
    /// is a quotient, does not count.
    pub fn dimension_of(&self, axis: usize) -> Option<usize> {
        let moves = |(atom, _): &(Atom, i64)| match atom {
            Atom::Op(op) if matches!(**op, IndexOp::Div(..)) => false,
            _ => atom.any_var(&mut |var| var == Var(axis)),
        };
        self.indices
            .iter()
            .rposition(|index| index.as_ref().is_some_and(|index| index.terms().iter().any(moves)))
    }

    /// The axis that is a dimension's whole index.
    pub fn axis_at(&self, dimension: usize) -> Option<usize> {
        match self.indices[dimension].as_ref()?.as_atom()? {
            Atom::Var(var) => Some(var.0),
            Atom::Op(_) => None,
        }
    }
}

fn expr_of(index: &Index) -> Expr {
    let divided = |op, dividend: &Index, by: &i64| expr_of(dividend).binary(op, Expr::index(*by));
    let term = |(atom, factor): &(Atom, i64)| {
        let atom = match atom {
            Atom::Var(var) => Expr::Axis(var.0),
            Atom::Op(op) => match &**op {
                IndexOp::Div(dividend, by) => divided(BinaryOp::FloorDiv, dividend, by),
                IndexOp::Mod(dividend, by) => divided(BinaryOp::FloorMod, dividend, by),
                _ => unreachable!("a load's indices hold only quotients and remainders"),
            },
        };
        if *factor == 1 { atom } else { atom * Expr::index(*factor) }
    };
    let constant = (index.constant != 0).then(|| Expr::index(index.constant));
    index.terms().iter().map(term).chain(constant).reduce(|a, b| a + b).unwrap_or(Expr::index(0))
}

pub(super) fn volume(lengths: &[i64]) -> i64 {
    lengths.iter().fold(1, |product, length| product.saturating_mul(*length))
}

/// The length of a stage's reduction.
pub(super) fn terms(state: &State, key: StageKey) -> i64 {
    let axes = &formula(state, key).axes[state.stage(key).shape().len()..];
    axes.iter().fold(1, |terms, axis| terms.saturating_mul(axis.extent))
}

pub(super) fn is_read_once(loads: &[Load], source: StageKey) -> bool {
    loads.iter().filter(|load| load.source == source).count() == 1
}

/// The stages with loops that read this one, directly or through inlined ones.
pub(super) fn stored_readers(state: &State, key: StageKey) -> Vec<StageKey> {
    let (mut reached, mut readers) = (vec![key], Vec::new());
    for &other in state.order() {
        if state.stage(other).inputs.iter().any(|input| reached.contains(input)) {
            if state.stage(other).place == Place::Inline { &mut reached } else { &mut readers }
                .push(other);
        }
    }
    readers
}

/// For each dimension of a stage, the host's axis that it follows.
pub(super) type Following = Vec<Option<usize>>;

/// How a load of a stage with this shape follows the host, if each of its indices is such an axis.
pub(super) fn following(load: &Load, shape: &[i64], reader: &Following) -> Option<Following> {
    let follow = |(dimension, size): (usize, &i64)| match size {
        1 => Some(None),
        _ => reader.get(load.axis_at(dimension)?).copied().filter(Option::is_some),
    };
    shape.iter().enumerate().map(follow).collect()
}
