//! The boxes that a tile of a stage reads. They are never smaller than those that lowering infers,
//! so a tile that fits shared memory here fits it there.

use smallvec::SmallVec;
use tune_ir::{BinaryOp, DType, Expr};
use tune_schedule::{Atom, Formula, Index, IndexOp, Place, Ranges, Spans, StageKey, State, Var};

/// One load, with each index in terms of the reader's axes. `None` is one that could be anywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Footprint {
    pub source: StageKey,
    pub indices: SmallVec<[Option<Index>; 6]>,
}

/// The distinct loads in a stage's own formula.
pub(super) fn direct_loads(state: &State, key: StageKey) -> Vec<Footprint> {
    loads(state, key, false)
}

/// The distinct loads that are left once inlined stages are put in place.
pub(super) fn stored_loads(state: &State, key: StageKey) -> Vec<Footprint> {
    loads(state, key, true)
}

fn loads(state: &State, key: StageKey, through_inlined: bool) -> Vec<Footprint> {
    let extents = || formula(state, key).axes.iter().map(|axis| axis.extent);
    let axis = |(axis, extent)| Some(if extent > 1 { Var(axis).into() } else { Index::default() });
    let own = Footprint { source: key, indices: extents().enumerate().map(axis).collect() };
    let ranges = Ranges::new(extents());
    let (mut pending, mut found) = (vec![own], Vec::new());
    while let Some(reader) = pending.pop() {
        formula(state, reader.source).body.visit(&mut |expr| {
            let Expr::Load(input, indices) = expr else { return };
            let source = state.stage(reader.source).inputs[input.0];
            let indices = indices.iter().map(|index| index_of(index, &reader.indices, &ranges));
            let load = Footprint { source, indices: indices.collect() };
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

impl Footprint {
    /// The box's lengths, for a tile of these lengths that starts at a multiple of them.
    pub fn spans(&self, tile: &[i64], shape: &[i64]) -> Spans {
        let length = |(index, size): (&Option<Index>, &i64)| {
            index.as_ref().map_or(*size, |index| span(index, tile))
        };
        self.indices.iter().zip(shape).map(length).collect()
    }

    /// The same, and no longer than the tensor.
    pub fn spans_within(&self, tile: &[i64], shape: &[i64]) -> Spans {
        self.spans(tile, shape).iter().zip(shape).map(|(span, size)| *span.min(size)).collect()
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

fn span(index: &Index, tile: &[i64]) -> i64 {
    let reach =
        |(atom, factor): &(Atom, i64)| (atom_span(atom, tile) - 1).saturating_mul(factor.abs());
    index.terms().iter().map(reach).fold(1, i64::saturating_add).min(1 << 31)
}

fn atom_span(atom: &Atom, tile: &[i64]) -> i64 {
    let op = match atom {
        Atom::Var(var) => return tile[var.0],
        Atom::Op(op) => &**op,
    };
    let (IndexOp::Div(dividend, divisor) | IndexOp::Mod(dividend, divisor)) = op else {
        unreachable!("footprints hold only quotients and remainders")
    };
    // Tiles start at multiples of some unit, which keeps them that far from the next multiple.
    let divides_starts = |unit: &i64| {
        let is_multiple = |(atom, factor): &(Atom, i64)| match atom {
            Atom::Var(var) => *factor > 0 && factor * tile[var.0] % unit == 0,
            Atom::Op(_) => false,
        };
        divisor % unit == 0
            && dividend.constant % unit == 0
            && dividend.terms().iter().all(is_multiple)
    };
    let length = span(dividend, tile);
    let unit = [*divisor, length].into_iter().find(divides_starts).unwrap_or(1);
    let reach = divisor - unit + length - 1;
    match op {
        IndexOp::Div(..) => reach / divisor + 1,
        _ if reach < *divisor => length,
        _ => *divisor,
    }
}

pub(super) fn volume(lengths: &[i64]) -> i64 {
    lengths.iter().fold(1, |product, length| product.saturating_mul(*length))
}

/// The length of a stage's reduction.
pub(super) fn terms(state: &State, key: StageKey) -> i64 {
    let axes = &formula(state, key).axes[state.stage(key).shape().len()..];
    axes.iter().fold(1, |terms, axis| terms.saturating_mul(axis.extent))
}

pub(super) fn is_read_once(loads: &[Footprint], source: StageKey) -> bool {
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
