//! Operators that move elements and that no view can express.

use tune_ir::{Array, BinaryOp, CompareOp, DType, Expr, Interval};

use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, ensure, invalid, with};

/// A longer concatenation becomes a tree, so that no task has too many arguments.
const MAX_PARTS: usize = 64;
const PARTS_PER_BRANCH: usize = 12;

/// What lies beyond a tensor's edges.
#[derive(Clone, Debug)]
pub enum Padding {
    /// A tensor of one element.
    Fill(View),
    Edge,
    /// A mirror image that leaves out the edge.
    Reflect,
    /// A mirror image that repeats the edge.
    Symmetric,
    Wrap,
}

impl Graph {
    /// Adds elements before and after each axis. A negative amount removes them.
    pub fn pad(&mut self, x: &View, amounts: &[(i64, i64)], padding: &Padding) -> Result<View> {
        self.pad_in_order(x, amounts, padding, Order::Follow)
    }

    pub(crate) fn pad_in_order(
        &mut self,
        x: &View,
        amounts: &[(i64, i64)],
        padding: &Padding,
        order: Order,
    ) -> Result<View> {
        let is_sane = |amount: i64| i32::try_from(amount).is_ok();
        let fits =
            amounts.len() == x.rank() && amounts.iter().all(|(a, b)| is_sane(*a) && is_sane(*b));
        ensure!(fits, "cannot pad {:?} by {amounts:?}", x.shape);
        let mut x = x.clone();
        for (axis, (before, after)) in amounts.iter().enumerate() {
            x =
                x.slice(axis, -before.min(&0), x.shape[axis] + before.min(&0) + after.min(&0), 1)?;
        }
        let grown = |(extent, (before, after)): (&i64, &(i64, i64))| {
            extent + before.max(&0) + after.max(&0)
        };
        let shape: Vec<i64> = x.shape.iter().zip(amounts).map(grown).collect();
        if shape == x.shape {
            return Ok(x);
        }
        let fill = match padding {
            Padding::Fill(value) => Some(value.reshape(&[])?.at(&[])),
            _ => None,
        };
        self.add(Loops::map(&shape, order), |at| {
            let inner: Vec<Index> =
                at.iter().zip(amounts).map(|(at, (before, _))| at - *before.max(&0)).collect();
            let sides = inner.iter().zip(&x.shape);
            match fill {
                Some(fill) => {
                    let always = Expr::Int(1, DType::Bool);
                    let inside = sides.fold(always, |all, (at, extent)| all & at.within(*extent));
                    inside.select(x.at(&inner), fill)
                }
                None => x.at(&sides
                    .map(|(at, extent)| fold_back(at, *extent, padding))
                    .collect::<Vec<_>>()),
            }
        })
    }

    pub fn concat(&mut self, parts: &[View], axis: i64) -> Result<View> {
        let first = parts.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?;
        let axis = first.axis(axis)?;
        for part in parts {
            let fits = part.rank() == first.rank()
                && with(&part.shape, axis, first.shape[axis]) == first.shape;
            ensure!(
                fits,
                "cannot concatenate {:?} and {:?} along axis {axis}",
                first.shape,
                part.shape
            );
        }
        let filled: Vec<&View> = parts.iter().filter(|part| part.shape[axis] > 0).collect();
        let shape = with(&first.shape, axis, filled.iter().map(|part| part.shape[axis]).sum());
        match filled.as_slice() {
            [] => Ok(first.clone()),
            [only] => Ok((*only).clone()),
            _ if parts.len() > MAX_PARTS => {
                let joined =
                    parts.chunks(PARTS_PER_BRANCH).map(|few| self.concat(few, axis as i64));
                let joined = joined.collect::<Result<Vec<_>>>()?;
                self.concat(&joined, axis as i64)
            }
            _ => self.map(&shape, |at| choose_part(&filled, 0, axis, at)),
        }
    }

    /// Concatenates along a new axis.
    pub fn stack(&mut self, parts: &[View], axis: i64) -> Result<View> {
        let parts = parts.iter().map(|part| part.unsqueeze(&[axis])).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// Replaces an axis by the axes of `indices`, which pick positions along it.
    pub fn gather(&mut self, x: &View, indices: &View, axis: i64) -> Result<View> {
        let axis = x.axis(axis)?;
        let (extent, end) = (x.shape[axis], axis + indices.rank());
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        let indices = &self.checked_indices(indices, &[extent])?;
        if let Some((start, step)) = self.progression(indices, extent)? {
            return x.slice(axis, start, indices.elements(), step)?.reshape(&shape);
        }
        self.map(&shape, |at| {
            let position = position_from(indices.at(&at[axis..end]), extent);
            x.at(&[&at[..axis], &[position], &at[end..]].concat())
        })
    }

    /// The start and step of constant indices that are evenly spaced, and so a slice.
    fn progression(&mut self, indices: &View, extent: i64) -> Result<Option<(i64, i64)>> {
        if !self.is_constant(indices) || indices.elements() == 0 {
            return Ok(None);
        }
        let array = self.value(indices)?;
        let position = |index: usize| array.i64_at(index).rem_euclid(extent);
        let step = if array.len() > 1 { position(1) - position(0) } else { 1 };
        let is_even = (1..array.len()).all(|index| position(index) - position(index - 1) == step);
        Ok(is_even.then_some((position(0), step)))
    }

    /// Takes one element of `x` for each index, at the index's own position on the other axes.
    pub fn gather_elements(&mut self, x: &View, indices: &View, axis: i64) -> Result<View> {
        let axis = x.axis(axis)?;
        let fits = indices.rank() == x.rank()
            && (0..x.rank()).all(|other| other == axis || indices.shape[other] <= x.shape[other]);
        ensure!(fits, "indices of shape {:?} do not fit {:?}", indices.shape, x.shape);
        let indices = self.checked_indices(indices, &[x.shape[axis]])?;
        self.map(&indices.shape, |at| {
            x.at(&with(at, axis, position_from(indices.at(at), x.shape[axis])))
        })
    }

    /// The last axis of `indices` holds positions along the axes of `x` after the `batch` first.
    pub fn gather_nd(&mut self, x: &View, indices: &View, batch: usize) -> Result<View> {
        let last = indices.axis(-1)?;
        let end = batch.saturating_add(indices.shape[last] as usize);
        let fits = batch <= last && end <= x.rank() && x.shape[..batch] == indices.shape[..batch];
        ensure!(fits, "indices of shape {:?} do not fit {:?}", indices.shape, x.shape);
        let indices = self.checked_indices(indices, &x.shape[batch..end])?;
        self.map(&[&indices.shape[..last], &x.shape[end..]].concat(), |at| {
            let picked = (batch..end).map(|axis| {
                let index =
                    indices.at(&[&at[..last], &[Index::from((axis - batch) as i64)]].concat());
                position_from(index, x.shape[axis])
            });
            x.at(&[&at[..batch], &picked.collect::<Vec<_>>(), &at[last..]].concat())
        })
    }

    /// Overwrites the elements of `x` whose positions in row-major order are `targets`.
    pub fn scatter(&mut self, x: &View, targets: &Array, updates: &View) -> Result<View> {
        self.reserve_steps(x.elements() as f64)?;
        let mut sources = vec![-1; x.elements() as usize];
        for source in 0..targets.len() {
            let slot = sources.get_mut(targets.i64_at(source) as usize);
            *slot.ok_or_else(|| invalid!("an index is outside {:?}", x.shape))? = source as i64;
        }
        let sources = self.integers(DType::I32, &x.shape, &sources)?;
        let updates = updates.reshape(&[targets.len() as i64])?;
        self.map(&x.shape, |at| {
            let update = updates.at(&[Index::clamped(sources.at(at), updates.elements().max(1))]);
            sources.at(at).compare(CompareOp::Lt, Expr::index(0)).select(x.at(at), update)
        })
    }
}

/// A position from data, counted from the end if it is negative.
fn position_from(value: Expr, extent: i64) -> Index {
    let value = value.cast(DType::I32);
    let is_negative = value.clone().compare(CompareOp::Lt, Expr::index(0));
    Index::clamped(is_negative.select(value.clone() + Expr::index(extent), value), extent.max(1))
}

/// The element of a concatenation, by bisection. The first of `parts` begins at `start`.
fn choose_part(parts: &[&View], start: i64, axis: usize, at: &[Index]) -> Expr {
    if let [part] = parts {
        return part.at(&with(at, axis, &at[axis] - start));
    }
    let (before, after) = parts.split_at(parts.len() / 2);
    let middle = start + before.iter().map(|part| part.shape[axis]).sum::<i64>();
    let (before, after) =
        (choose_part(before, start, axis, at), choose_part(after, middle, axis, at));
    at[axis].below(middle).select(before, after)
}

/// The position inside an axis that stands for one that may be outside it.
fn fold_back(at: &Index, extent: i64, padding: &Padding) -> Index {
    let mirror = |period: i64, far: i64| {
        let phase = at % period;
        Index::clamped(
            phase.expr().binary(BinaryOp::Min, (Index::from(far) - phase).expr()),
            extent,
        )
    };
    match padding {
        _ if at.range().is_within(Interval::extent(extent)) => at.clone(),
        _ if extent <= 1 => 0.into(),
        Padding::Reflect => mirror(2 * extent - 2, 2 * extent - 2),
        Padding::Symmetric => mirror(2 * extent, 2 * extent - 1),
        Padding::Wrap => at % extent,
        Padding::Edge | Padding::Fill(_) => Index::clamped(at.expr(), extent),
    }
}
