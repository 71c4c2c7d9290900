//! Chooses the loops of a new node, and so the order in which it is stored.
//!
//! Convolutions store channels last. Every other node follows its main operand, so that one layout
//! spreads through a network and conversions are left at its edges.

use std::cmp::Reverse;

use tune_ir::{AxisVar, Expr, Interval, Size, Source, TensorId};

use crate::Index;
use crate::dag::Dag;
use crate::rewrite::{axes_in, exprs, loads_in, simplify};

/// The order in which a node's logical axes are stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// As its main operand is.
    Follow,
    /// These axes, outermost first.
    Given(Vec<usize>),
    /// As they are numbered.
    Logical,
    /// As they are numbered, with no axis split and no reduction reordered.
    Verbatim,
}

/// A digit of a logical axis.
#[derive(Clone, Copy)]
struct Part {
    logical: usize,
    size: Size,
    stride: i64,
}

/// A node's loops, none of extent 1, and its body in their terms.
pub(crate) struct Nest {
    pub shape: Vec<Size>,
    pub reduced: Vec<Size>,
    pub body: Expr,
    /// Where the element at a logical position is stored.
    pub position: Vec<Expr>,
}

/// Lays out `body`, which is over `rank` spatial axes and then reduction axes, of these `sizes`.
pub(crate) fn lay_out(dag: &Dag, body: &Expr, sizes: &[Size], rank: usize, order: &Order) -> Nest {
    let extents = &Size::bounds(sizes);
    let whole = |(logical, size): (usize, &Size)| Part { logical, size: *size, stride: 1 };
    let mut parts: Vec<Part> = sizes.iter().enumerate().map(whole).collect();
    let mut body = simplify(body, extents);
    while *order != Order::Verbatim
        && let Some((axis, inner)) = helpful_split(&body, &parts)
    {
        let part = parts[axis];
        parts[axis] = Part { size: part.size / inner, stride: part.stride * inner, ..part };
        parts.push(Part { size: inner.into(), ..part });
        let mut values = Index::axes(&extents_of(&parts));
        values[axis] = &values[axis] * inner + &values[parts.len() - 1];
        body = simplify(&body.substituted(&exprs(&values)), &extents_of(&parts));
    }

    let mut loops: Vec<usize> = (0..parts.len()).filter(|id| parts[*id].size != 1).collect();
    loops.sort_by_key(|id| (parts[*id].logical, Reverse(parts[*id].stride)));
    let (spatial, reduced) = {
        let count = loops.partition_point(|id| parts[*id].logical < rank);
        loops.split_at_mut(count)
    };
    let operand = main_operand(dag, &body, &extents_of(&parts));
    match order {
        Order::Follow => follow(spatial, &operand),
        Order::Given(axes) => {
            spatial.sort_by_key(|id| axes.iter().position(|axis| *axis == parts[*id].logical));
        }
        Order::Logical | Order::Verbatim => {}
    }
    if *order != Order::Verbatim {
        follow(reduced, &operand);
    }

    let digit = |part: Part| {
        (Index::axis(part.logical, extents[part.logical]) / part.stride % part.size.bound()).expr()
    };
    let position: Vec<Expr> = spatial.iter().map(|id| digit(parts[*id])).collect();
    let sizes: Vec<Size> = loops.iter().map(|id| parts[*id].size).collect();
    let renumbered = |id| loops.iter().position(|other| *other == id).map(Expr::Axis);
    let values: Vec<Expr> =
        (0..parts.len()).map(|id| renumbered(id).unwrap_or(Expr::index(0))).collect();
    let (shape, reduced) = sizes.split_at(position.len());
    Nest {
        shape: shape.to_vec(),
        reduced: reduced.to_vec(),
        body: simplify(&body.substituted(&values), &Size::bounds(&sizes)),
        position,
    }
}

fn extents_of(parts: &[Part]) -> Vec<i64> {
    parts.iter().map(|part| part.size.bound()).collect()
}

/// An axis and the inner extent to split it by, so that a division in some index cancels.
fn helpful_split(body: &Expr, parts: &[Part]) -> Option<(usize, i64)> {
    let extents = &extents_of(parts);
    let cancel = |(dividend, divisor): (Index, i64)| {
        let (Some(AxisVar { id, extent }), by @ 1..) = dividend.terms().next()? else {
            return None;
        };
        let rest = (&dividend - Index::axis(id, extent) * by).range();
        let inner = divisor / by;
        let divides =
            divisor % by == 0 && inner > 1 && inner < extent && parts[id].size % inner == 0;
        (divides && rest.is_within(Interval::extent(by))).then_some((id, inner))
    };
    let indices = loads_in(body).into_iter().flat_map(|(_, indices)| indices);
    indices
        .map(|index| Index::parse(index, extents))
        .find_map(|index| index.divisions().into_iter().find_map(cancel))
}

/// The indices of the load that spans the most axes, preferring what the network last computed.
fn main_operand(dag: &Dag, body: &Expr, extents: &[i64]) -> Vec<Index> {
    let importance = |(tensor, indices): &(TensorId, &[Expr])| {
        let spanned = axes_in(indices).into_iter().map(|axis| extents[axis] as f64);
        let is_computed = dag.tensors[tensor.0].source != Source::Input;
        (spanned.product::<f64>() as u64, is_computed, *tensor)
    };
    let variable = loads_in(body).into_iter().filter(|(tensor, _)| !dag.note(*tensor).is_constant);
    let main = variable.max_by_key(importance);
    main.map_or_else(Vec::new, |(_, indices)| Index::parse_all(indices, extents))
}

/// Sorts loops as they walk `operand`. One that does not walk it stays behind the loop before it.
fn follow(loops: &mut [usize], operand: &[Index]) {
    let mut place = (0, Reverse(i64::MAX));
    let mut placed = Vec::new();
    for axis in loops.iter().copied() {
        let walks = |index: &Index| axes_in(&[index.expr()]).contains(&axis);
        if let Some(dimension) = operand.iter().position(walks) {
            place = (dimension, Reverse(operand[dimension].coefficient(axis).abs()));
        }
        placed.push((place, axis));
    }
    placed.sort_by_key(|(place, _)| *place);
    for (slot, (_, axis)) in loops.iter_mut().zip(placed) {
        *slot = axis;
    }
}
