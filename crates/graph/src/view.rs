//! Tensors as operators see them. Reshapes, transposes, slices and broadcasts move no data.

use std::ops::Range;

use tune_ir::limits::{MAX_ELEMENTS, MAX_RANK};
use tune_ir::{Array, BinaryOp, DType, Expr, Size};

use crate::rewrite::{exprs, simplify};
use crate::{Index, Result, ensure, invalid};

/// Bounds the index arithmetic that a chain of reshapes and transposes can pile up.
const MAX_INDEX_NODES: usize = 200;

/// A size, or a number for one.
pub trait Extent: Into<Size> + Copy {}

impl<T: Into<Size> + Copy> Extent for T {}

/// An array of sizes, from sizes and numbers.
#[macro_export]
macro_rules! sizes {
    ($($extent:expr),* $(,)?) => { [$(::tune_ir::Size::from($extent)),*] };
}

/// Checks that a tensor of this shape can be indexed, and gives the most elements that it has.
pub fn check_shape(shape: &[impl Extent]) -> Result<i64> {
    let (shape, bounds) = (Size::list(shape), Size::bounds(&Size::list(shape)));
    ensure!(shape.len() <= MAX_RANK, "a tensor has {} axes; the limit is {MAX_RANK}", shape.len());
    ensure!(
        shape.iter().all(|size| size.range().high >= 0),
        "the shape {shape:?} has a negative extent"
    );
    let bound = bounds.iter().fold(1i64, |bound, extent| bound.saturating_mul(*extent.max(&1)));
    ensure!(bound <= MAX_ELEMENTS, "the shape {shape:?} has more than {MAX_ELEMENTS} elements");
    Ok(bounds.iter().product())
}

/// The shape that all of `shapes` broadcast to, by NumPy's rule. A size that varies is never stretched.
pub fn broadcast_shape(shapes: &[&[Size]]) -> Result<Vec<Size>> {
    let mut common = vec![Size::ONE; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (known, extent) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *known == 1 {
                *known = *extent;
            }
            ensure!(
                *extent == 1 || extent == known,
                "the shapes {shapes:?} do not broadcast together"
            );
        }
    }
    Ok(common)
}

/// A logical tensor: a shape, and where each of its elements is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<Size>,
    /// A literal, a load whose axes are the view's, or a choice among sizes.
    pub(crate) element: Expr,
}

impl View {
    pub fn scalar(value: f64, dtype: DType) -> View {
        View { dtype, shape: Vec::new(), element: Expr::constant(value, dtype) }
    }

    /// The first element of `array` at every position, or zero if it has none.
    pub(crate) fn uniform(array: &Array) -> View {
        let element = match array.dtype {
            dtype if array.is_empty() => Expr::constant(0.0, dtype),
            dtype if dtype.is_float() => Expr::Float(array.f64_at(0), dtype),
            dtype => Expr::Int(dtype.wrap(array.i64_at(0)), dtype),
        };
        View { dtype: array.dtype, shape: Size::list(&array.shape), element }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[Size] {
        &self.shape
    }

    /// The largest extents.
    pub fn bounds(&self) -> Vec<i64> {
        Size::bounds(&self.shape)
    }

    pub fn varies(&self) -> bool {
        self.shape.iter().any(|size| size.varies())
    }

    /// The extent of an axis that must not vary.
    pub fn extent(&self, axis: usize) -> Result<i64> {
        let size = self
            .shape
            .get(axis)
            .ok_or_else(|| invalid!("the shape {:?} has no axis {axis}", self.shape))?;
        size.fixed()
            .ok_or_else(|| invalid!("axis {axis} of the shape {:?} must not vary", self.shape))
    }

    /// The extents of a tensor whose shape must not vary.
    pub fn extents(&self) -> Result<Vec<i64>> {
        (0..self.rank()).map(|axis| self.extent(axis)).collect()
    }

    /// The elements of a tensor whose shape must not vary.
    pub fn count(&self) -> Result<i64> {
        Ok(self.extents()?.iter().product())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Size {
        self.shape.iter().product()
    }

    /// The value of every element, if it is known to be the same.
    pub fn literal(&self) -> Option<f64> {
        match self.element {
            Expr::Float(value, _) => Some(value),
            Expr::Int(value, _) => Some(value as f64),
            _ => None,
        }
    }

    /// The element at one index for each axis.
    pub fn at(&self, indices: &[Index]) -> Expr {
        self.element.substituted(&exprs(indices))
    }

    /// The element that broadcasts to a position in a tensor of as many axes or more.
    pub(crate) fn broadcast_at(&self, indices: &[Index]) -> Expr {
        self.at(&indices[indices.len() - self.rank()..])
    }

    /// Counts an axis from the end if it is negative.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        ensure!((-rank..rank).contains(&axis), "the shape {:?} has no axis {axis}", self.shape);
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// Distinct axes, in the order given.
    pub fn axes(&self, axes: &[i64]) -> Result<Vec<usize>> {
        let found = axes.iter().map(|axis| self.axis(*axis)).collect::<Result<Vec<_>>>()?;
        let repeats = (0..found.len()).any(|end| found[..end].contains(&found[end]));
        ensure!(!repeats, "the axes {axes:?} repeat");
        Ok(found)
    }

    /// The extents of a tensor that must have `N` axes.
    pub fn dimensions<const N: usize>(&self) -> Result<[Size; N]> {
        let shape = self.shape.as_slice();
        shape.try_into().map_err(|_| invalid!("the shape {shape:?} should have {N} axes"))
    }

    /// The same of one whose shape must not vary.
    pub fn fixed_dimensions<const N: usize>(&self) -> Result<[i64; N]> {
        self.extents().and(self.dimensions()).map(|sizes| sizes.map(Size::bound))
    }

    /// A view of `shape` whose elements lie at `source(position)` in this one, always in bounds.
    pub(crate) fn reindex(
        &self,
        shape: &[Size],
        source: impl FnOnce(&[Index]) -> Vec<Index>,
    ) -> Result<View> {
        if check_shape(shape)? == 0 {
            return Ok(View { shape: shape.to_vec(), ..View::scalar(0.0, self.dtype) });
        }
        let bounds = Size::bounds(shape);
        let element = simplify(&self.at(&source(&Index::axes(&bounds))), &bounds);
        Ok(View { dtype: self.dtype, shape: shape.to_vec(), element })
    }

    /// Whether its index arithmetic has grown enough to be worth a copy.
    pub(crate) fn is_tangled(&self) -> bool {
        self.element.size() > MAX_INDEX_NODES
    }

    /// The same elements in another shape, of which one extent may be -1. Each size that varies must
    /// stay outermost among the axes that it is split into or joined with;
    /// [`Graph::reshape`](crate::Graph::reshape) takes any.
    pub fn reshape(&self, shape: &[impl Extent]) -> Result<View> {
        let target = self.completed(shape)?;
        self.regrouped(&target)?
            .ok_or_else(|| invalid!("cannot reshape {:?} to {:?}", self.shape, Size::list(shape)))
    }

    /// The only element, with no axes.
    pub fn only_element(&self) -> Result<View> {
        self.reshape(&[] as &[Size])
    }

    /// A shape with its -1 worked out.
    pub(crate) fn completed(&self, shape: &[impl Extent]) -> Result<Vec<Size>> {
        let mut target = Size::list(shape);
        if let Some(open) = target.iter().position(|extent| *extent == -1) {
            target[open] = Size::ONE;
            check_shape(&target)?;
            let rest: Size = target.iter().product();
            let quotient = rest
                .fixed()
                .map(|rest| self.elements() / rest.max(1))
                .or_else(|| self.elements().divided_exactly(rest));
            target[open] = quotient.ok_or_else(|| {
                invalid!("cannot reshape {:?} to {:?}", self.shape, Size::list(shape))
            })?;
        }
        check_shape(&target)?;
        Ok(target)
    }

    /// `None` unless the two shapes have equal runs of axes between their sizes that vary.
    pub(crate) fn regrouped(&self, target: &[Size]) -> Result<Option<View>> {
        if self.elements() == 0 && target.contains(&Size::ZERO) {
            return self.reindex(target, |_| Vec::new()).map(Some);
        }
        let runs = |shape: &[Size]| -> Vec<Range<usize>> {
            let starts: Vec<usize> =
                (0..shape.len()).filter(|axis| shape[*axis].varies()).collect();
            let ends = starts.iter().copied().chain([shape.len()]);
            [0].iter().chain(&starts).zip(ends).map(|(start, end)| *start..end).collect()
        };
        let (old, new) = (runs(&self.shape), runs(target));
        let totals = |shape: &[Size], runs: &[Range<usize>]| -> Vec<Size> {
            runs.iter().map(|run| shape[run.clone()].iter().product()).collect()
        };
        if totals(&self.shape, &old) != totals(target, &new) {
            return Ok(None);
        }
        let (from, to) = (self.bounds(), Size::bounds(target));
        let source = |at: &[Index]| {
            let digits = |(old, new): (Range<usize>, Range<usize>)| {
                Index::flatten(&at[new.clone()], &to[new]).unflatten(&from[old])
            };
            old.into_iter().zip(new).flat_map(digits).collect()
        };
        self.reindex(target, source).map(Some)
    }

    /// Axis `n` of the result is axis `order[n]` of this view.
    pub fn transpose(&self, order: &[usize]) -> Result<View> {
        let source = |axis| order.iter().position(|other| *other == axis);
        let sources: Option<Vec<usize>> = (0..self.rank()).map(source).collect();
        let sources = (sources.filter(|_| order.len() == self.rank()))
            .ok_or_else(|| invalid!("{order:?} is not an order of the axes of {:?}", self.shape))?;
        let shape: Vec<Size> = order.iter().map(|axis| self.shape[*axis]).collect();
        self.reindex(&shape, |at| sources.iter().map(|axis| at[*axis].clone()).collect())
    }

    pub fn move_axis(&self, from: i64, to: i64) -> Result<View> {
        let (from, to) = (self.axis(from)?, self.axis(to)?);
        let mut order: Vec<usize> = (0..self.rank()).filter(|axis| *axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Takes `count` elements along an axis, from `start` and `step` apart.
    pub fn slice(
        &self,
        axis: usize,
        start: impl Extent,
        count: impl Extent,
        step: i64,
    ) -> Result<View> {
        ensure!(axis < self.rank(), "the shape {:?} has no axis {axis}", self.shape);
        let (start, count): (Size, Size) = (start.into(), count.into());
        let inside = |end: Size| end.is_at_least(0) && self.shape[axis].is_at_least(end + 1);
        let is_within =
            step == 1 && start.is_at_least(0) && self.shape[axis].is_at_least(start + count);
        let fits = is_within || count == 0 || inside(start) && inside((count - 1) * step + start);
        ensure!(fits, "a slice runs past axis {axis} of {:?}", self.shape);
        self.strided(axis, start, count, step)
    }

    /// A slice that is inside the axis at every size.
    pub(crate) fn strided(&self, axis: usize, start: Size, count: Size, step: i64) -> Result<View> {
        self.reindex(&with(&self.shape, axis, count), |at| with(at, axis, &at[axis] * step + start))
    }

    /// Python's `start:end:step` along an axis.
    pub fn python_slice(
        &self,
        axis: usize,
        start: impl Extent,
        end: impl Extent,
        step: i64,
    ) -> Result<View> {
        ensure!(step != 0, "a slice has a step of 0");
        let (extent, step) = (self.shape[axis], step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        let first = if step > 0 { 0 } else { -1 };
        let place = |at: Size| {
            let at = at.max(-2 * MAX_ELEMENTS).min(2 * MAX_ELEMENTS);
            let is_negative = (-at).max(0).min(1);
            (at + is_negative * extent).max(first).min(extent + first)
        };
        let (start, end) = (place(start.into()), place(end.into()));
        self.strided(axis, start, ((end - start) * step.signum()).max(0).div_ceil(step.abs()), step)
    }

    /// One position along an axis, which is dropped.
    pub fn pick(&self, axis: usize, position: i64) -> Result<View> {
        self.slice(axis, position, 1, 1)?.squeeze(&[axis])
    }

    /// Consecutive parts along an axis.
    pub fn split(&self, axis: usize, sizes: &[impl Extent]) -> Result<Vec<View>> {
        let sizes = Size::list(sizes);
        let fits = sizes.iter().sum::<Size>() == self.shape[axis]
            && sizes.iter().all(|size| size.is_at_least(0));
        ensure!(fits, "cannot split axis {axis} of {:?} into {sizes:?}", self.shape);
        let mut end = Size::ZERO;
        let part = |size: &Size| {
            end = end + *size;
            self.strided(axis, end - *size, *size, 1)
        };
        sizes.iter().map(part).collect()
    }

    /// Drops axes of extent 1.
    pub fn squeeze(&self, axes: &[usize]) -> Result<View> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| self.shape[axis]).collect::<Vec<_>>())
    }

    /// Adds axes of extent 1 at these positions of the result.
    pub fn unsqueeze(&self, axes: &[i64]) -> Result<View> {
        let result = View::scalar(0.0, self.dtype).reshape(&vec![1; self.rank() + axes.len()])?;
        let mut axes = result.axes(axes)?;
        axes.sort_unstable();
        let mut shape = self.shape.clone();
        for axis in axes {
            shape.insert(axis, Size::ONE);
        }
        self.reshape(&shape)
    }

    /// Reshapes a vector so that it broadcasts along `axis` of a tensor of `rank` axes.
    pub fn along(&self, axis: usize, rank: usize) -> Result<View> {
        ensure!(axis < rank, "a tensor of {rank} axes has no axis {axis}");
        self.reshape(&with(&vec![Size::ONE; rank], axis, self.elements()))
    }

    pub fn broadcast(&self, shape: &[impl Extent]) -> Result<View> {
        let shape = &Size::list(shape)[..];
        let fits = broadcast_shape(&[&self.shape, shape]).is_ok_and(|common| common == shape);
        ensure!(fits, "cannot broadcast {:?} to {shape:?}", self.shape);
        self.reindex(shape, |at| at[at.len() - self.rank()..].to_vec())
    }

    /// Repeats the whole tensor along each axis.
    pub fn tile(&self, repeats: &[impl Extent]) -> Result<View> {
        let shape = self.scaled_shape(repeats)?;
        let place = |((at, extent), tiled): ((&Index, &Size), &Size)| match extent.fixed() {
            Some(extent) => at % extent,
            None if extent == tiled => at.clone(),
            None => Index::clamped(at.expr().binary(BinaryOp::FloorMod, extent.expr()), *extent),
        };
        self.reindex(&shape, |at| at.iter().zip(&self.shape).zip(&shape).map(place).collect())
    }

    /// Repeats each element along each axis.
    pub fn repeat(&self, repeats: &[i64]) -> Result<View> {
        let shape = self.scaled_shape(repeats)?;
        self.reindex(&shape, |at| at.iter().zip(repeats).map(|(at, by)| at / *by).collect())
    }

    fn scaled_shape(&self, factors: &[impl Extent]) -> Result<Vec<Size>> {
        let factors = &Size::list(factors);
        ensure!(factors.len() == self.rank(), "cannot repeat {:?} by {factors:?}", self.shape);
        Ok(self.shape.iter().zip(factors).map(|(extent, by)| *extent * *by).collect())
    }

    /// Reshapes to `split`, transposes by `order` and reshapes to `shape`.
    pub fn shuffle(&self, split: &[Size], order: &[usize], shape: &[Size]) -> Result<View> {
        self.reshape(split)?.transpose(order)?.reshape(shape)
    }
}

/// A copy of a list with one item replaced.
pub fn with<T: Clone>(items: &[T], position: usize, item: impl Into<T>) -> Vec<T> {
    let mut items = items.to_vec();
    items[position] = item.into();
    items
}
