//! Operators that move elements and that no view can express.

use tune_ir::{Array, BinaryOp, CompareOp, DType, Expr, Interval, ReduceOp, Size};

use crate::graph::Loops;
use crate::layout::Order;
use crate::{Extent, Graph, Index, Result, View, ensure, invalid, with};

/// A longer concatenation becomes a tree, so that no task has too many arguments.
const MAX_PARTS: usize = 64;
const PARTS_PER_BRANCH: usize = 12;
/// With more parts whose lengths vary, copying each is faster than choosing among them.
const MAX_VARYING_PARTS: usize = 3;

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
    pub fn pad<T: Extent>(
        &mut self,
        x: &View,
        amounts: &[(T, T)],
        padding: &Padding,
    ) -> Result<View> {
        let amounts: Vec<(Size, Size)> =
            amounts.iter().map(|(a, b)| ((*a).into(), (*b).into())).collect();
        self.pad_in_order(x, &amounts, padding, Order::Follow)
    }

    pub(crate) fn pad_in_order(
        &mut self,
        x: &View,
        amounts: &[(Size, Size)],
        padding: &Padding,
        order: Order,
    ) -> Result<View> {
        let is_sane = |amount: &Size| {
            amount.range().is_within(Interval::new(i32::MIN.into(), i32::MAX.into()))
        };
        let fits =
            amounts.len() == x.rank() && amounts.iter().all(|(a, b)| is_sane(a) && is_sane(b));
        ensure!(fits, "cannot pad {:?} by {amounts:?}", x.shape);
        let (mut x, mut starts, mut shape) = (x.clone(), Vec::new(), Vec::new());
        for (axis, &(before, after)) in amounts.iter().enumerate() {
            let extent = x.shape[axis];
            shape.push(extent + before + after);
            // A size that varies may turn a cut into padding, and the test of each position serves both.
            let is_fixed = [extent, before, after].iter().all(|it| !it.varies());
            if is_fixed {
                x = x.slice(axis, -before.min(0), extent + before.min(0) + after.min(0), 1)?;
            }
            starts.push(if is_fixed { before.max(0) } else { before });
        }
        if shape == x.shape && starts.iter().all(|start| *start == 0) {
            return Ok(x);
        }
        let shape = self.checked_shape(&shape)?;
        let fill = match padding {
            Padding::Fill(value) => Some(value.only_element()?.at(&[])),
            _ => None,
        };
        self.add(Loops::map(&shape, order), |at| {
            let inner: Vec<Index> = at.iter().zip(&starts).map(|(at, start)| at - *start).collect();
            let is_padded = |axis: &usize| amounts[*axis] != (Size::ZERO, Size::ZERO);
            match fill {
                Some(fill) => {
                    let tests = (0..x.rank())
                        .filter(is_padded)
                        .map(|axis| inner[axis].within(x.shape[axis]));
                    tests
                        .fold(Expr::Int(1, DType::Bool), |all, it| all & it)
                        .select(x.at(&inner), fill)
                }
                None => {
                    let place = |axis: usize| match is_padded(&axis) {
                        true => fold_back(&inner[axis], x.shape[axis], padding),
                        false => inner[axis].clone(),
                    };
                    x.at(&(0..x.rank()).map(place).collect::<Vec<_>>())
                }
            }
        })
    }

    pub fn concat(&mut self, parts: &[View], axis: i64) -> Result<View> {
        let first = parts.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?;
        let axis = first.axis(axis)?;
        let conformed = |part: &View| {
            let fault = || {
                format!(
                    "cannot concatenate {:?} and {:?} along axis {axis}",
                    first.shape, part.shape
                )
            };
            ensure!(part.rank() == first.rank(), "{}", fault());
            self.conform(part, &with(&first.shape, axis, part.shape[axis]), fault)
        };
        let parts = &parts.iter().map(conformed).collect::<Result<Vec<_>>>()?[..];
        let filled: Vec<&View> = parts.iter().filter(|part| part.shape[axis] != 0).collect();
        let shape =
            with(&first.shape, axis, filled.iter().map(|part| part.shape[axis]).sum::<Size>());
        let is_of_one_type = parts.iter().all(|part| part.dtype == first.dtype);
        if filled.len() > 1
            && is_of_one_type
            && let Some(appended) = self.append(parts, axis)?
        {
            return Ok(appended);
        }
        match filled.as_slice() {
            _ if is_of_one_type
                && filled.iter().filter(|part| part.shape[axis].varies()).count()
                    > MAX_VARYING_PARTS =>
            {
                let stored =
                    View::scalar(0.0, first.dtype).broadcast(&shape)?.move_axis(axis as i64, 0)?;
                let (node, whole) = self.variable(first.dtype, &stored.shape, false);
                self.copy_in_turn(parts, axis, (node, Size::ZERO))?;
                whole.move_axis(0, axis as i64)
            }
            [] => Ok(first.clone()),
            [only] => Ok((*only).clone()),
            _ if parts.len() > MAX_PARTS => {
                let joined =
                    parts.chunks(PARTS_PER_BRANCH).map(|few| self.concat(few, axis as i64));
                let joined = joined.collect::<Result<Vec<_>>>()?;
                self.concat(&joined, axis as i64)
            }
            _ => self.map(&shape, |at| choose_part(&filled, Size::ZERO, axis, at)),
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
        if let Some(position) = self.known_position(indices, extent)? {
            return x.pick_nearest(axis, position)?.reshape(&shape);
        }
        let indices = &self.checked_indices(indices, &[extent])?;
        if let Some((start, step)) = self.progression(indices, extent)? {
            return x.slice(axis, start, indices.elements(), step)?.reshape(&shape);
        }
        self.map(&shape, |at| {
            let position = position_from(indices.at(&at[axis..end]), extent);
            x.at(&[&at[..axis], &[position], &at[end..]].concat())
        })
    }

    /// The position that one index names, where sizes decide it and they vary.
    fn known_position(&mut self, indices: &View, extent: Size) -> Result<Option<Size>> {
        let index = indices
            .only_element()
            .ok()
            .filter(|it| !it.dtype.is_float())
            .and_then(|it| self.known_size(&it.element));
        let Some(index) = index.filter(|it| it.varies() || extent.varies()) else {
            return Ok(None);
        };
        let position = index + (-index).max(0).min(1) * extent;
        let fault = || format!("the index {index} is past an axis of {extent}");
        self.require_at_most(Size::ZERO, position, fault)?;
        self.require_at_most(position + 1, extent, fault).map(|()| Some(position))
    }

    /// The start and step of constant indices that are evenly spaced, and so a slice.
    fn progression(&mut self, indices: &View, extent: Size) -> Result<Option<(i64, i64)>> {
        let Some(extent) =
            extent.fixed().filter(|_| self.is_constant(indices) && indices.elements() != 0)
        else {
            return Ok(None);
        };
        let array = self.value(indices)?;
        let position = |index: usize| array.i64_at(index).rem_euclid(extent);
        let step = if array.len() > 1 { position(1) - position(0) } else { 1 };
        let is_even = (1..array.len()).all(|index| position(index) - position(index - 1) == step);
        Ok(is_even.then_some((position(0), step)))
    }

    /// Takes one element of `x` for each index, at the index's own position on the other axes.
    pub fn gather_elements(&mut self, x: &View, indices: &View, axis: i64) -> Result<View> {
        let axis = x.axis(axis)?;
        let fault = || format!("indices of shape {:?} do not fit {:?}", indices.shape, x.shape);
        ensure!(indices.rank() == x.rank(), "{}", fault());
        for other in (0..x.rank()).filter(|other| *other != axis) {
            self.require_at_most(indices.shape[other], x.shape[other], fault)?;
        }
        let indices = self.checked_indices(indices, &[x.shape[axis]])?;
        self.map(&indices.shape, |at| {
            let place = |other: usize| match x.shape[other] {
                extent if other == axis => position_from(indices.at(at), extent),
                extent if extent.is_at_least(indices.shape[other]) => at[other].clone(),
                extent => Index::clamped(at[other].expr(), extent),
            };
            x.at(&(0..x.rank()).map(place).collect::<Vec<_>>())
        })
    }

    /// The last axis of `indices` holds positions along the axes of `x` after the `batch` first.
    pub fn gather_nd(&mut self, x: &View, indices: &View, batch: usize) -> Result<View> {
        let last = indices.axis(-1)?;
        let end = batch.saturating_add(indices.extent(last)? as usize);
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

    /// Overwrites the elements of `x` whose positions in row-major order are `targets`, or with `op`
    /// joins the updates to them.
    pub fn scatter(
        &mut self,
        x: &View,
        targets: &View,
        updates: &View,
        op: Option<ReduceOp>,
    ) -> Result<View> {
        match op.is_none() && !x.varies() && !updates.varies() && self.is_constant(targets) {
            true => {
                let targets = self.value(targets)?;
                self.scatter_to_known(x, &targets, updates)
            }
            false => self.scatter_in_turn(x, targets, updates, op),
        }
    }

    /// Each element's position in row-major order.
    pub fn positions(&mut self, shape: &[Size]) -> Result<View> {
        if let Some(count) = shape.iter().product::<Size>().fixed() {
            return self.map(&[count], |at| at[0].expr())?.reshape(shape);
        }
        self.map(shape, |at| {
            at.iter()
                .zip(shape)
                .fold(Expr::index(0), |flat, (at, size)| flat * size.expr() + at.expr())
        })
    }

    fn scatter_to_known(&mut self, x: &View, targets: &Array, updates: &View) -> Result<View> {
        self.reserve_steps(x.count()? as f64)?;
        let mut sources = vec![-1; x.count()? as usize];
        for source in 0..targets.len() {
            let slot = sources.get_mut(targets.i64_at(source) as usize);
            *slot.ok_or_else(|| invalid!("an index is outside {:?}", x.shape))? = source as i64;
        }
        let sources = self.integers(DType::I32, &x.bounds(), &sources)?;
        let updates = updates.reshape(&[targets.len() as i64])?;
        self.map(&x.shape, |at| {
            let update = updates.at(&[Index::clamped(sources.at(at), updates.elements().max(1))]);
            sources.at(at).compare(CompareOp::Lt, Expr::index(0)).select(x.at(at), update)
        })
    }
}

/// A position from data, counted from the end if it is negative.
fn position_from(value: Expr, extent: Size) -> Index {
    let value = value.cast(DType::I32);
    let is_negative = value.clone().compare(CompareOp::Lt, Expr::index(0));
    Index::clamped(is_negative.select(value.clone() + extent.expr(), value), extent.max(1))
}

/// The element of a concatenation, by bisection. The first of `parts` begins at `start`.
fn choose_part(parts: &[&View], start: Size, axis: usize, at: &[Index]) -> Expr {
    if let [part] = parts {
        return part.at(&with(at, axis, &at[axis] - start));
    }
    let (before, after) = parts.split_at(parts.len() / 2);
    let middle = start + before.iter().map(|part| part.shape[axis]).sum::<Size>();
    let (before, after) =
        (choose_part(before, start, axis, at), choose_part(after, middle, axis, at));
    at[axis].below(middle).select(before, after)
}

/// The position inside an axis that stands for one that may be outside it.
fn fold_back(at: &Index, extent: Size, padding: &Padding) -> Index {
    let Some(extent) = extent.fixed() else {
        let phase = |period: Size| at.expr().binary(BinaryOp::FloorMod, period.max(1).expr());
        let mirror = |period: Size, far: Size| {
            phase(period).binary(BinaryOp::Min, far.expr() - phase(period))
        };
        let place = match padding {
            Padding::Reflect => mirror(extent * 2 - 2, extent * 2 - 2),
            Padding::Symmetric => mirror(extent * 2, extent * 2 - 1),
            Padding::Wrap => phase(extent),
            Padding::Edge | Padding::Fill(_) => at.expr(),
        };
        return Index::clamped(place, extent);
    };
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
