//! Tensors as operators see them. Reshapes, transposes, slices and broadcasts move no data.

use tune_ir::limits::{MAX_ELEMENTS, MAX_RANK};
use tune_ir::{Array, DType, Expr};

use crate::rewrite::{exprs, simplify, substitute};
use crate::{Index, Result, ensure, invalid};

/// Bounds the index arithmetic that a chain of reshapes and transposes can pile up.
const MAX_INDEX_NODES: usize = 200;

/// Checks that a tensor of this shape can be indexed, and gives its number of elements.
pub fn check_shape(shape: &[i64]) -> Result<i64> {
    ensure!(shape.len() <= MAX_RANK, "a tensor has {} axes; the limit is {MAX_RANK}", shape.len());
    ensure!(shape.iter().all(|extent| *extent >= 0), "the shape {shape:?} has a negative extent");
    let bound = shape.iter().fold(1i64, |bound, extent| bound.saturating_mul(*extent.max(&1)));
    ensure!(bound <= MAX_ELEMENTS, "the shape {shape:?} has more than {MAX_ELEMENTS} elements");
    Ok(shape.iter().product())
}

/// The shape that all of `shapes` broadcast to, by NumPy's rule.
pub fn broadcast_shape(shapes: &[&[i64]]) -> Result<Vec<i64>> {
    let mut common = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (known, extent) in common.iter_mut().rev().zip(shape.iter().rev()) {
            match (*known, *extent) {
                (1, _) => *known = *extent,
                (_, 1) => {}
                (a, b) if a == b => {}
                _ => return Err(invalid!("the shapes {shapes:?} do not broadcast together")),
            }
        }
    }
    Ok(common)
}

/// A logical tensor: a shape, and where each of its elements is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<i64>,
    /// A literal, or a load whose axes are the view's.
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
        View { dtype: array.dtype, shape: array.shape.clone(), element }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> i64 {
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
        substitute(&self.element, &exprs(indices))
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
    pub fn dimensions<const N: usize>(&self) -> Result<[i64; N]> {
        let shape = self.shape.as_slice();
        shape.try_into().map_err(|_| invalid!("the shape {shape:?} should have {N} axes"))
    }

    /// A view of `shape` whose elements lie at `source(position)` in this one, always in bounds.
    pub(crate) fn reindex(
        &self,
        shape: &[i64],
        source: impl FnOnce(&[Index]) -> Vec<Index>,
    ) -> Result<View> {
        if check_shape(shape)? == 0 {
            return Ok(View { shape: shape.to_vec(), ..View::scalar(0.0, self.dtype) });
        }
        let element = simplify(&self.at(&source(&Index::axes(shape))), shape);
        Ok(View { dtype: self.dtype, shape: shape.to_vec(), element })
    }

    /// Whether its index arithmetic has grown enough to be worth a copy.
    pub(crate) fn is_tangled(&self) -> bool {
        self.element.size() > MAX_INDEX_NODES
    }

    /// The same elements in another shape, of which one extent may be -1.
    pub fn reshape(&self, shape: &[i64]) -> Result<View> {
        let mut target = shape.to_vec();
        if let Some(open) = target.iter().position(|extent| *extent == -1) {
            target[open] = 1;
            target[open] = self.elements() / check_shape(&target)?.max(1);
        }
        let fits = check_shape(&target)? == self.elements();
        ensure!(fits, "cannot reshape {:?} to {shape:?}", self.shape);
        self.reindex(&target, |at| Index::flatten(at, &target).unflatten(&self.shape))
    }

    /// Axis `n` of the result is axis `order[n]` of this view.
    pub fn transpose(&self, order: &[usize]) -> Result<View> {
        let source = |axis| order.iter().position(|other| *other == axis);
        let sources: Option<Vec<usize>> = (0..self.rank()).map(source).collect();
        let sources = (sources.filter(|_| order.len() == self.rank()))
            .ok_or_else(|| invalid!("{order:?} is not an order of the axes of {:?}", self.shape))?;
        let shape: Vec<i64> = order.iter().map(|axis| self.shape[*axis]).collect();
        self.reindex(&shape, |at| sources.iter().map(|axis| at[*axis].clone()).collect())
    }

    pub fn move_axis(&self, from: i64, to: i64) -> Result<View> {
        let (from, to) = (self.axis(from)?, self.axis(to)?);
        let mut order: Vec<usize> = (0..self.rank()).filter(|axis| *axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Takes `count` elements along an axis, from `start` and `step` apart.
    pub fn slice(&self, axis: usize, start: i64, count: i64, step: i64) -> Result<View> {
        ensure!(axis < self.rank(), "the shape {:?} has no axis {axis}", self.shape);
        let last = step.saturating_mul(count.saturating_sub(1)).saturating_add(start);
        let inside = [start, last].iter().all(|end| (0..self.shape[axis]).contains(end));
        ensure!(inside || count == 0, "a slice runs past axis {axis} of {:?}", self.shape);
        self.reindex(&with(&self.shape, axis, count), |at| with(at, axis, &at[axis] * step + start))
    }

    /// Python's `start:end:step` along an axis.
    pub fn python_slice(&self, axis: usize, start: i64, end: i64, step: i64) -> Result<View> {
        ensure!(step != 0, "a slice has a step of 0");
        let (extent, step) = (self.shape[axis], step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        let first = if step > 0 { 0 } else { -1 };
        let place = |at: i64| (if at < 0 { at + extent } else { at }).clamp(first, extent + first);
        let span = (place(end) - place(start)) * step.signum();
        self.slice(axis, place(start), (span.max(0) + step.abs() - 1) / step.abs(), step)
    }

    /// One position along an axis, which is dropped.
    pub fn pick(&self, axis: usize, position: i64) -> Result<View> {
        self.slice(axis, position, 1, 1)?.squeeze(&[axis])
    }

    /// Consecutive parts along an axis.
    pub fn split(&self, axis: usize, sizes: &[i64]) -> Result<Vec<View>> {
        let total = sizes.iter().fold(0i64, |total, size| total.saturating_add(*size));
        let fits = total == self.shape[axis] && sizes.iter().all(|size| *size >= 0);
        ensure!(fits, "cannot split axis {axis} of {:?} into {sizes:?}", self.shape);
        let mut end = 0;
        let part = |size: &i64| {
            end += size;
            self.slice(axis, end - size, *size, 1)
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
            shape.insert(axis, 1);
        }
        self.reshape(&shape)
    }

    /// Reshapes a vector so that it broadcasts along `axis` of a tensor of `rank` axes.
    pub fn along(&self, axis: usize, rank: usize) -> Result<View> {
        ensure!(axis < rank, "a tensor of {rank} axes has no axis {axis}");
        self.reshape(&with(&vec![1; rank], axis, self.elements()))
    }

    pub fn broadcast(&self, shape: &[i64]) -> Result<View> {
        let fits = broadcast_shape(&[&self.shape, shape]).is_ok_and(|common| common == shape);
        ensure!(fits, "cannot broadcast {:?} to {shape:?}", self.shape);
        self.reindex(shape, |at| at[at.len() - self.rank()..].to_vec())
    }

    /// Repeats the whole tensor along each axis.
    pub fn tile(&self, repeats: &[i64]) -> Result<View> {
        let shape = self.scaled_shape(repeats)?;
        self.reindex(&shape, |at| at.iter().zip(&self.shape).map(|(at, by)| at % *by).collect())
    }

    /// Repeats each element along each axis.
    pub fn repeat(&self, repeats: &[i64]) -> Result<View> {
        let shape = self.scaled_shape(repeats)?;
        self.reindex(&shape, |at| at.iter().zip(repeats).map(|(at, by)| at / *by).collect())
    }

    fn scaled_shape(&self, factors: &[i64]) -> Result<Vec<i64>> {
        ensure!(factors.len() == self.rank(), "cannot repeat {:?} by {factors:?}", self.shape);
        Ok(self.shape.iter().zip(factors).map(|(extent, by)| extent.saturating_mul(*by)).collect())
    }

    /// Reshapes to `split`, transposes by `order` and reshapes to `shape`.
    pub fn shuffle(&self, split: &[i64], order: &[usize], shape: &[i64]) -> Result<View> {
        self.reshape(split)?.transpose(order)?.reshape(shape)
    }
}

/// A copy of a list with one item replaced.
pub fn with<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    let mut items = items.to_vec();
    items[position] = item;
    items
}
