//! Operators that call a fixed routine: selection, scans, scatters, and the check of run-time indices.

use std::cmp::Reverse;

use tune_ir::{Algorithm, Array, DType, Expr, Interval, ReduceOp, Routine, Size, TensorId};

use crate::dag::Action;
use crate::{Extent, Graph, Result, View, ensure, invalid, with};

impl Graph {
    /// Running sums along an axis.
    pub fn cumulative_sum(
        &mut self,
        x: &View,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<View> {
        ensure!(x.dtype != DType::Bool, "cannot add elements of {}", x.dtype);
        let sums = self.along_axis(Algorithm::RunningSum { exclusive, reverse }, x, axis)?;
        self.cast(&sums, x.dtype)
    }

    /// The positions of the `count` largest or smallest elements along an axis, in order.
    pub fn top_positions(
        &mut self,
        x: &View,
        axis: usize,
        count: impl Extent,
        largest: bool,
    ) -> Result<View> {
        let (extent, count): (Size, Size) = (x.shape[axis], count.into());
        let fault = || format!("cannot take {count} elements of {extent}");
        self.require_at_most(Size::ZERO, count, fault)?;
        self.require_at_most(count, extent, fault)?;
        self.along_axis(Algorithm::TopPositions { count, largest }, x, axis)
    }

    /// Indices that are all inside their axes. With several `extents`, the last axis of `indices`
    /// has one index for each. A constant outside is an error, and a library counts the others.
    pub(super) fn checked_indices(&mut self, indices: &View, extents: &[Size]) -> Result<View> {
        ensure!(!indices.dtype.is_float(), "indices must be integers, not {}", indices.dtype);
        if self.is_constant(indices) && !extents.iter().any(|it| it.varies()) {
            let (array, extents) = (self.value(indices)?, Size::bounds(extents));
            let mut pairs = (0..array.len()).map(|at| array.i64_at(at)).zip(extents.iter().cycle());
            return match pairs.find(|(index, extent)| !(-**extent..**extent).contains(index)) {
                Some((index, extent)) => {
                    Err(invalid!("the index {index} is past an axis of {extent}"))
                }
                None => Ok(indices.clone()),
            };
        }
        let length = extents.len() as i64;
        if indices.elements() == 0 {
            return Ok(indices.clone());
        }
        let clamp = |elements: Size| Routine {
            algorithm: Algorithm::ClampIndices {
                extents: extents.iter().map(|extent| extent.max(1)).collect(),
            },
            dtype: indices.dtype,
            shape: [elements / length, length.into(), Size::ONE],
        };
        match (&indices.element, extents) {
            (Expr::Load(node, _), [extent]) if self.holds_positions_in(*node, *extent) => {
                Ok(indices.clone())
            }
            // The result is stored as the indices are, which leaves the reader's task as it was.
            (Expr::Load(node, at), [_])
                if !self.dag.note(*node).is_constant && self.shows_whole_node(indices) =>
            {
                let shape = self.dag.tensors[node.0].sizes();
                let stored = self.call(clamp(shape.iter().product()), vec![*node], &shape);
                let Expr::Load(result, _) = stored.element else { unreachable!("it is stored") };
                Ok(View { element: Expr::Load(result, at.clone()), ..indices.clone() })
            }
            _ => {
                let operand = self.operand(indices)?;
                Ok(self.call(clamp(indices.elements()), vec![operand], &indices.shape))
            }
        }
    }

    /// Whether the node copies what a selection found along an axis that is no longer than this.
    fn holds_positions_in(&self, mut node: TensorId, extent: Size) -> bool {
        while let Some(compute) = self.dag.tensors[node.0].compute() {
            let copied = match &compute.body {
                Expr::Cast(DType::I32 | DType::I64, operand) => operand,
                other => other,
            };
            let (Expr::Load(read, _), None) = (copied, &compute.reduction) else { return false };
            node = *read;
        }
        self.dag.routine(node).is_some_and(|routine| {
            matches!(routine.algorithm, Algorithm::TopPositions { .. })
                && extent.is_at_least(routine.shape[1])
        })
    }

    /// Whether a view only reshapes, transposes or broadcasts its node.
    fn shows_whole_node(&self, view: &View) -> bool {
        let Expr::Load(_, at) = &view.element else { return false };
        let used = crate::rewrite::axes_in(at);
        let mut repeated = (0..view.rank()).filter(|axis| !used.contains(axis));
        let once = repeated
            .try_fold(view.clone(), |view, axis| view.strided(axis, Size::ZERO, Size::ONE, 1));
        once.is_ok_and(|once| self.stored_order(&once).is_some())
    }

    /// The order of axes in which the view is a whole node, if there is one.
    fn stored_order(&self, view: &View) -> Option<Vec<usize>> {
        let mut order: Vec<usize> = (0..view.rank()).collect();
        order.sort_by_key(|axis| Reverse(self.stride(view, *axis)));
        self.dense_node(&view.transpose(&order).ok()?).map(|_| order)
    }

    /// Works on `x` in the order in which it is stored, so that its layout spreads to the result.
    fn along_axis(&mut self, algorithm: Algorithm, x: &View, axis: usize) -> Result<View> {
        let x = self.cast(x, if x.dtype.is_half() { DType::F32 } else { x.dtype })?;
        let (order, places) = self.order_of(&x);
        let (x, axis) = (x.transpose(&order)?, places[axis]);
        let shape = [&x.shape[..axis], &x.shape[axis..=axis], &x.shape[axis + 1..]];
        let routine =
            Routine { algorithm, dtype: x.dtype, shape: shape.map(|part| part.iter().product()) };
        let shape = with(&x.shape, axis, routine.result().1[1]);
        self.apply(routine, &[&x], &shape)?.transpose(&places)
    }

    /// The order of axes in which `x` is stored, or else its own, and the order that undoes that.
    pub(crate) fn order_of(&self, x: &View) -> (Vec<usize>, Vec<usize>) {
        let order = self.stored_order(x).unwrap_or_else(|| (0..x.rank()).collect());
        let places =
            (0..x.rank()).filter_map(|axis| order.iter().position(|it| *it == axis)).collect();
        (order, places)
    }

    /// The result of a routine, as a dense tensor of `shape`. It is worked out now if it can be.
    pub(super) fn apply(
        &mut self,
        routine: Routine,
        operands: &[&View],
        shape: &[Size],
    ) -> Result<View> {
        if shape.contains(&Size::ZERO) {
            return View::scalar(0.0, routine.result().0).broadcast(shape);
        }
        if operands.iter().all(|it| self.is_constant(it)) && routine.symbols().is_empty() {
            let length =
                if routine.algorithm == Algorithm::Suppress { routine.shape[1].bound() } else { 1 };
            self.reserve_steps(routine.elements().bound() as f64 * length as f64)?;
            let arrays: Vec<Array> =
                operands.iter().map(|it| self.value(it)).collect::<Result<_>>()?;
            return self.constant(routine.evaluate(&arrays))?.reshape(shape);
        }
        let operands = operands.iter().map(|it| self.operand(it)).collect::<Result<_>>()?;
        Ok(self.call(routine, operands, shape))
    }

    fn call(&mut self, routine: Routine, operands: Vec<TensorId>, shape: &[Size]) -> View {
        let dtype = routine.result().0;
        self.step(Action::Routine(routine), operands, dtype, shape)
    }

    /// The `I32` positions, in row-major order, of the elements that are not zero. There are at most `most`.
    pub fn true_positions(&mut self, x: &View, most: Size) -> Result<View> {
        let (flags, length) = (self.cast(x, DType::Bool)?, x.elements());
        let routine = Routine {
            algorithm: Algorithm::TruePositions,
            dtype: DType::Bool,
            shape: [Size::ONE, length, Size::ONE],
        };
        let found = self.apply(routine, &[&flags], &[length + 1])?;
        if self.is_constant(&found) {
            let count = self.integer_list(&found.pick(0, 0)?)?[0];
            return found.slice(0, 1, count, 1);
        }
        let node = self.operand(&found)?;
        let count = self.read_size(
            node,
            Interval::new(0, most.min(length).range().high),
            "the number of elements found",
        );
        self.alias(node, &[count + 1]).slice(0, 1, count, 1)
    }

    /// [`Graph::scatter`] at run time.
    pub(super) fn scatter_in_turn(
        &mut self,
        x: &View,
        targets: &View,
        updates: &View,
        op: Option<ReduceOp>,
    ) -> Result<View> {
        let fault = || {
            format!(
                "updates of {} {:?} do not fit indices that pick {:?} of {}",
                updates.dtype, updates.shape, targets.shape, x.dtype
            )
        };
        ensure!(x.dtype == updates.dtype, "{}", fault());
        self.require_equal(targets.elements(), updates.elements(), fault)?;
        // On flags, a sum is the larger and a product the smaller.
        let op = op.map(|op| match (op, x.dtype) {
            (ReduceOp::Sum, DType::Bool) => ReduceOp::Max,
            (ReduceOp::Product, DType::Bool) => ReduceOp::Min,
            _ => op,
        });
        let dtype = if x.dtype.is_half() { DType::F32 } else { x.dtype };
        let (wide, updates) = (self.cast(x, dtype)?, self.cast(updates, dtype)?);
        let routine = Routine {
            algorithm: Algorithm::Scatter { count: targets.elements(), op },
            dtype,
            shape: [Size::ONE, x.elements(), Size::ONE],
        };
        let result = self.apply(routine, &[&wide, targets, &updates], &x.shape)?;
        self.cast(&result, x.dtype)
    }
}
