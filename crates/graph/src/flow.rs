//! Sizes that vary: where they come from, and the checks that make two of them one.
//!
//! No task relies on a relation between its symbols. Where a model needs two sizes to be equal, a step
//! checks that they are, and one tensor's bytes are then viewed in the other's terms.

use tune_ir::limits::MAX_ELEMENTS;
use tune_ir::{DType, Expr, Interval, Size, Symbol, TensorId};

use crate::control::{Control, Declared, Origin};
use crate::dag::Action;
use crate::rewrite::axes_in;
use crate::{Extent, Graph, Index, Result, View, broadcast_shape, ensure, invalid};

/// The most sizes in a list that is not constant. Such lists are shapes, pads and the like.
const MAX_LISTED_SIZES: i64 = 1024;

/// What bounds a size that has to be read from a tensor.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// Its formula, or else [`Graph::set_max_extent`]. It is not negative.
    Open,
    /// A value outside this fails the run.
    Checked(Interval),
    /// A value outside this means the same as its nearer end.
    Clamped(Interval),
}

impl Graph {
    /// The bound on sizes that depend on data, where the model gives none.
    pub fn set_max_extent(&mut self, bound: Option<i64>) {
        self.flow.max_extent = bound;
    }

    pub(crate) fn given_max_extent(&self) -> Option<i64> {
        self.flow.max_extent
    }

    /// The bound for `what`, whose value may be at hand as `x`.
    pub(crate) fn max_extent(&mut self, what: &str, x: Option<&View>) -> Result<i64> {
        self.flow.lacks_max_extent = self.flow.max_extent.is_none();
        self.flow.max_extent.ok_or_else(|| {
            let origin = x
                .and_then(|x| self.input_behind(x))
                .map_or("data".into(), |name| format!("the input `{name}`"));
            invalid!("{what} depends on {origin}, and the model gives no bound for it")
        })
    }

    /// Whether that bound would have prevented the last error.
    pub fn lacks_max_extent(&self) -> bool {
        self.flow.lacks_max_extent
    }

    /// An extent of some inputs.
    pub fn dimension(&mut self, name: &str, range: Interval) -> Size {
        match range.low == range.high {
            true => range.low.into(),
            false => self.declare(name, range, Origin::Input).into(),
        }
    }

    pub(crate) fn declare(&mut self, name: &str, range: Interval, origin: Origin) -> Symbol {
        // A symbol of one value would be planned for as if it had no loop.
        let range = Interval::new(range.low, range.high.max(range.low + 1));
        let symbol = Symbol::new(self.flow.symbols.len(), name, range);
        self.flow.symbols.push(Declared { symbol, origin });
        symbol
    }

    /// A symbol that a step of the current layer will set.
    pub(crate) fn found(&mut self, range: Interval) -> Symbol {
        self.declare(&format!("size{}", self.flow.symbols.len()), range, Origin::Step)
    }

    pub(crate) fn control(&mut self, control: Control, operands: Vec<TensorId>) {
        self.flow.block +=
            usize::from(matches!(control, Control::JumpUnless { .. } | Control::Label(_)));
        self.step(Action::Control(control), operands, DType::I32, &[]);
    }

    /// A message of a run, with its place in the model.
    pub(crate) fn placed(&self, text: &str) -> String {
        match self.layer.name.as_str() {
            "" => text.to_owned(),
            name => format!("node `{name}`: {text}"),
        }
    }

    pub(crate) fn set(&mut self, symbol: Symbol, value: Size, what: &str) {
        self.control(Control::Set { symbol, value, what: self.placed(what) }, Vec::new());
    }

    /// Fails now if it never holds, and otherwise in each run in which it does not.
    pub fn require_at_most(
        &mut self,
        smaller: Size,
        larger: Size,
        fault: impl Fn() -> String,
    ) -> Result<()> {
        if larger.is_at_least(smaller) || self.flow.checked.contains(&[smaller, larger]) {
            return Ok(());
        }
        ensure!(!smaller.is_at_least(larger + 1), "{}", fault());
        let is_given = |it: Symbol| self.flow.symbols[it.number].origin == Origin::Input;
        let is_of_inputs = self.flow.depth == 0
            && [smaller, larger].iter().flat_map(|it| it.symbols()).all(is_given);
        if self.flow.depth == 0 {
            self.flow.checked.insert([smaller, larger]);
        }
        self.control(
            Control::Require { smaller, larger, fault: self.placed(&fault()), is_of_inputs },
            Vec::new(),
        );
        Ok(())
    }

    pub fn require_equal(&mut self, a: Size, b: Size, fault: impl Fn() -> String) -> Result<()> {
        self.require_at_most(a, b, &fault)?;
        self.require_at_most(b, a, &fault)
    }

    /// The first bytes of a node, in another shape.
    pub(crate) fn alias(&mut self, node: TensorId, shape: &[Size]) -> View {
        self.step(Action::Alias, vec![node], self.dag.tensors[node.0].dtype, shape)
    }

    /// [`View::reshape`] for any sizes.
    pub fn reshape(&mut self, x: &View, shape: &[impl Extent]) -> Result<View> {
        let target = x.completed(shape)?;
        if let Some(view) = x.regrouped(&target)? {
            return Ok(view);
        }
        let fault = || format!("cannot reshape {:?} to {:?}", x.shape, Size::list(shape));
        for size in &target {
            self.require_at_most(Size::ZERO, *size, fault)?;
        }
        self.require_equal(x.elements(), target.iter().product(), fault)?;
        if axes_in(std::slice::from_ref(&x.element)).is_empty() || target.contains(&Size::ZERO) {
            return x.reindex(&target, |_| vec![0.into(); x.rank()]);
        }
        let node = self.operand(x)?;
        Ok(self.alias(node, &target))
    }

    /// The same elements under sizes that must be equal to its own.
    pub fn conform(
        &mut self,
        x: &View,
        shape: &[Size],
        fault: impl Fn() -> String,
    ) -> Result<View> {
        ensure!(x.rank() == shape.len(), "{}", fault());
        if x.shape == shape {
            return Ok(x.clone());
        }
        for (own, other) in x.shape.iter().zip(shape) {
            self.require_equal(*own, *other, &fault)?;
        }
        let used = axes_in(std::slice::from_ref(&x.element));
        if used.iter().all(|axis| x.shape[*axis] == shape[*axis]) || shape.contains(&Size::ZERO) {
            return x.reindex(shape, <[Index]>::to_vec);
        }
        let (order, places) = self.order_of(x);
        let node = self.operand(&x.transpose(&order)?)?;
        self.alias(node, &order.iter().map(|axis| shape[*axis]).collect::<Vec<_>>())
            .transpose(&places)
    }

    /// The operands under sizes that broadcast together, and the shape that they broadcast to. Each size
    /// that varies must equal the others of its axis.
    pub fn align(&mut self, operands: &[&View]) -> Result<(Vec<View>, Vec<Size>)> {
        let shapes: Vec<&[Size]> = operands.iter().map(|it| it.shape()).collect();
        if !operands.iter().any(|it| it.varies()) {
            return Ok((operands.iter().copied().cloned().collect(), broadcast_shape(&shapes)?));
        }
        // The largest operand keeps its sizes, so that the others are the ones copied.
        let mut largest_first = operands.to_vec();
        largest_first.sort_by_key(|it| (it.literal().is_some(), -it.elements().bound()));
        let mut common = vec![Size::ONE; shapes.iter().map(|it| it.len()).max().unwrap_or(0)];
        for operand in largest_first {
            for (known, size) in common.iter_mut().rev().zip(operand.shape.iter().rev()) {
                if *known == 1 {
                    *known = *size;
                }
            }
        }
        let fault = || format!("the shapes {shapes:?} do not broadcast together");
        let aligned = |x: &&View| {
            let sizes = x.shape.iter().zip(&common[common.len() - x.rank()..]);
            let shape: Vec<Size> =
                sizes.map(|(own, all)| if *own == 1 { *own } else { *all }).collect();
            self.conform(x, &shape, fault)
        };
        Ok((operands.iter().map(aligned).collect::<Result<_>>()?, common))
    }

    /// `x`, broadcast together with a shape.
    pub fn expand(&mut self, x: &View, shape: &[impl Extent]) -> Result<View> {
        let shape = self.checked_shape(shape)?;
        let (aligned, common) = self.align(&[x, &View::scalar(0.0, x.dtype).broadcast(&shape)?])?;
        aligned[0].broadcast(&common)
    }

    /// [`View::split`] for any sizes.
    pub fn split(&mut self, x: &View, axis: usize, sizes: &[Size]) -> Result<Vec<View>> {
        let fault = || format!("cannot split axis {axis} of {:?} into {sizes:?}", x.shape);
        let sizes = self.checked_shape(sizes).map_err(|_| invalid!("{}", fault()))?;
        self.conform(x, &crate::with(&x.shape, axis, sizes.iter().sum::<Size>()), fault)?
            .split(axis, &sizes)
    }

    /// Extents from the model, none of which may be negative.
    pub fn checked_shape(&mut self, shape: &[impl Extent]) -> Result<Vec<Size>> {
        let shape = Size::list(shape);
        for size in &shape {
            self.require_at_most(Size::ZERO, *size, || {
                format!("the shape {shape:?} has a negative extent")
            })?;
        }
        Ok(shape.iter().map(|size| size.max(0)).collect())
    }

    /// The elements of a short list of integers. Each that depends on data becomes a symbol.
    pub fn size_list(&mut self, list: &View, what: &str, limit: Limit) -> Result<Vec<Size>> {
        if self.is_constant(list) {
            return Ok(Size::list(&self.integer_list(list)?));
        }
        let count = list.count()?;
        ensure!(
            count <= MAX_LISTED_SIZES,
            "it lists {count} sizes; the limit is {MAX_LISTED_SIZES}"
        );
        let list = list.reshape(&[count])?;
        (0..count).map(|position| self.size_of(&list.pick(0, position)?, what, limit)).collect()
    }

    /// The same for one element, which may also be a `Bool`.
    pub fn size_of(&mut self, x: &View, what: &str, limit: Limit) -> Result<Size> {
        let x = x.only_element()?;
        if let Some(size) = self.known_size(&x.element) {
            return Ok(size);
        }
        let (range, kept) = match limit {
            Limit::Checked(range) => (range, Interval::new(-MAX_ELEMENTS, MAX_ELEMENTS)),
            Limit::Clamped(range) => (range, range),
            Limit::Open => {
                let high =
                    self.highest(&x.element).map_or_else(|| self.max_extent(what, Some(&x)), Ok)?;
                (Interval::new(0, high), Interval::new(-MAX_ELEMENTS, MAX_ELEMENTS))
            }
        };
        let narrow = self.elementwise([&x], |[x]| {
            x.cast(DType::I64).clamp(kept.low as f64, kept.high as f64).cast(DType::I32)
        })?;
        let node = self.operand(&narrow)?;
        Ok(self.read_size(node, range, what))
    }

    /// The first `I32` of a node.
    pub(crate) fn read_size(&mut self, node: TensorId, range: Interval, what: &str) -> Size {
        let symbol = self.found(range);
        self.control(Control::Read { symbol, what: self.placed(what) }, vec![node]);
        symbol.into()
    }

    /// A tensor of these sizes.
    pub fn sizes(&mut self, dtype: DType, shape: &[i64], sizes: &[Size]) -> Result<View> {
        match sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<i64>>>() {
            Some(numbers) => self.integers(dtype, shape, &numbers),
            None => Ok(View::choice(
                dtype,
                shape,
                sizes.iter().map(|size| View::of_size(*size, dtype).element).collect(),
            )),
        }
    }

    /// A buffer that copies fill.
    pub(crate) fn variable(
        &mut self,
        dtype: DType,
        shape: &[Size],
        is_state: bool,
    ) -> (TensorId, View) {
        let view = self.step(Action::Variable { is_state }, Vec::new(), dtype, shape);
        (TensorId(self.dag.tensors.len() - 1), view)
    }

    /// Copies the elements of `x`, which `from` holds, to `offset` elements into a variable.
    pub(crate) fn copy(&mut self, (from, x): (TensorId, &View), to: TensorId, offset: Size) {
        let [offset, bytes] =
            [offset, x.elements()].map(|elements| elements * x.dtype.bytes() as i64);
        self.control(Control::Copy { offset, bytes }, vec![from, to]);
    }

    /// A node that holds `x` and that no copy will overwrite.
    pub(crate) fn snapshot(&mut self, x: &View) -> Result<TensorId> {
        let node = self.operand(x)?;
        let is_shared = self.dag.note(node).step.is_some() && self.dag.routine(node).is_none();
        if is_shared { self.dense_copy(x) } else { Ok(node) }
    }
}

impl View {
    /// A size, as one element.
    pub fn of_size(size: Size, dtype: DType) -> View {
        let element = match size.fixed() {
            Some(number) if dtype.is_float() => Expr::Float(number as f64, dtype),
            Some(number) => Expr::Int(number, dtype),
            None if dtype == DType::I32 => size.expr(),
            None => size.expr().cast(dtype),
        };
        View { dtype, shape: Vec::new(), element }
    }
}
