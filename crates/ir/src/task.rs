//! Tasks: small graphs of tensors that are tuned and compiled as one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{BinaryOp, DType, Expr, Size, Symbol, Table, TaskHash, check, varying};

/// A tensor's position in its task, which is also its stage number in Ansor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub name: String,
    /// The bound, if it varies.
    pub extent: i64,
    pub varying: Option<Size>,
}

impl Axis {
    pub fn new(name: impl Into<String>, size: impl Into<Size>) -> Axis {
        let size = size.into();
        Axis { name: name.into(), extent: size.bound(), varying: size.varies().then_some(size) }
    }

    pub fn size(&self) -> Size {
        self.varying.unwrap_or(self.extent.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReduceOp {
    Sum,
    Product,
    Max,
    Min,
}

impl ReduceOp {
    pub const ALL: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min];

    pub fn name(self) -> &'static str {
        match self {
            ReduceOp::Sum => "sum",
            ReduceOp::Product => "product",
            ReduceOp::Max => "max",
            ReduceOp::Min => "min",
        }
    }

    pub fn combiner(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Product => BinaryOp::Mul,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Min => BinaryOp::Min,
        }
    }

    /// The value of a reduction over nothing.
    pub fn identity(self, dtype: DType) -> Expr {
        let unused_bits = 64 - 8 * dtype.bytes();
        let highest = match dtype.is_signed_integer() {
            true => i64::MAX >> unused_bits,
            false => dtype.wrap(-1),
        };
        match self {
            ReduceOp::Sum => Expr::constant(0.0, dtype),
            ReduceOp::Product => Expr::constant(1.0, dtype),
            ReduceOp::Max if dtype.is_float() => Expr::Float(f64::NEG_INFINITY, dtype),
            ReduceOp::Min if dtype.is_float() => Expr::Float(f64::INFINITY, dtype),
            ReduceOp::Max if dtype.is_signed_integer() => Expr::Int(!highest, dtype),
            ReduceOp::Max => Expr::Int(0, dtype),
            ReduceOp::Min => Expr::Int(highest, dtype),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub op: ReduceOp,
    pub axes: Vec<Axis>,
}

/// Each element is `body`, or the reduction of `body` over the reduction's axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Compute {
    /// One name for each dimension of the tensor.
    pub axis_names: Vec<String>,
    pub reduction: Option<Reduction>,
    pub body: Expr,
}

impl Compute {
    fn reduction_axes(&self) -> &[Axis] {
        self.reduction.as_ref().map_or(&[], |reduction| &reduction.axes)
    }

    /// The name of [`Expr::Axis`] `axis`.
    pub(crate) fn axis_name(&self, axis: usize) -> &str {
        match axis.checked_sub(self.axis_names.len()) {
            Some(reduced) => &self.reduction_axes()[reduced].name,
            None => &self.axis_names[axis],
        }
    }

    /// The tensors that the body loads, in order of appearance and with repeats.
    pub fn reads(&self) -> Vec<TensorId> {
        let mut reads = Vec::new();
        self.body.visit(&mut |expr| {
            if let Expr::Load(read, _) = expr {
                reads.push(*read);
            }
        });
        reads
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// Given by the caller on every run.
    Input,
    /// Given once, so it may be packed ahead of time.
    Constant,
    Compute(Compute),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    /// The bounds, where it varies.
    pub shape: Vec<i64>,
    /// Empty if the shape is fixed. An argument is dense at the shape that it has in each run.
    pub varying: Vec<Size>,
    pub source: Source,
}

impl Tensor {
    pub fn new(name: impl Into<String>, dtype: DType, sizes: &[Size], source: Source) -> Tensor {
        let varying =
            if sizes.iter().any(|size| size.varies()) { sizes.to_vec() } else { Vec::new() };
        Tensor { name: name.into(), dtype, shape: Size::bounds(sizes), varying, source }
    }

    pub fn sizes(&self) -> Vec<Size> {
        if self.varying.is_empty() { Size::list(&self.shape) } else { self.varying.clone() }
    }

    /// The sizes of the spatial axes, then those of the reduction axes.
    pub fn axis_sizes(&self) -> Vec<Size> {
        let reduced = self.compute().map_or(&[][..], Compute::reduction_axes);
        self.sizes().into_iter().chain(reduced.iter().map(Axis::size)).collect()
    }

    /// Whether its extents or its formula use a symbol.
    pub fn varies(&self) -> bool {
        let in_formula = |it: &Compute| {
            it.reduction_axes().iter().any(|axis| axis.varying.is_some()) || it.body.uses_sizes()
        };
        !self.varying.is_empty() || self.compute().is_some_and(in_formula)
    }

    pub fn compute(&self) -> Option<&Compute> {
        match &self.source {
            Source::Compute(compute) => Some(compute),
            Source::Input | Source::Constant => None,
        }
    }

    /// The extents of the spatial axes, then those of the reduction axes.
    pub fn axis_extents(&self) -> Vec<i64> {
        let reduced = self.compute().map_or(&[][..], Compute::reduction_axes);
        self.shape.iter().copied().chain(reduced.iter().map(|axis| axis.extent)).collect()
    }

    /// Makes each of its loads read `new(tensor)` instead.
    pub fn renumber_loads(&mut self, new: impl Fn(TensorId) -> TensorId) {
        if let Source::Compute(compute) = &mut self.source {
            compute.body = compute.body.rewrite(&mut |expr| match expr {
                Expr::Load(read, indices) => Expr::Load(new(read), indices),
                other => other,
            });
        }
    }

    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes_of(self.elements() as usize)
    }
}

/// Why tensors do not make a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("tensor `{name}`: {cause}")]
pub struct TaskError {
    /// The tensor's position in the list given to [`Task::new`].
    pub tensor: TensorId,
    pub name: String,
    pub cause: String,
}

/// Tensors in Ansor's stage order, and which of them the caller passes.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    tensors: Vec<Tensor>,
    arguments: Vec<TensorId>,
    symbols: Vec<Symbol>,
    /// One for each tensor.
    tables: Vec<Option<Arc<Table>>>,
    identity: TaskHash,
    counted_flops: f64,
    stated_flops: Option<f64>,
}

impl Task {
    /// Checks the tensors and renumbers them in Ansor's stage order.
    ///
    /// A tensor reads only those before it. `arguments` lists every input and constant, and the
    /// computes that are outputs. Computes that no output needs are dropped, and inputs that
    /// nothing reads go last. Repeated names get a numeric suffix, and constants are rounded to
    /// their type. Every read must be in bounds wherever the selects around it let it happen, so
    /// an index that depends on data needs a clamp or a guard. Symbols keep their order, and are
    /// numbered from 0.
    pub fn new(
        name: impl Into<String>,
        mut tensors: Vec<Tensor>,
        arguments: Vec<TensorId>,
    ) -> Result<Task, TaskError> {
        check::check(&tensors, &arguments)?;
        let order = stage_order(&tensors, &arguments);
        let symbols = varying::renumber_symbols(&mut tensors, &order);

        let mut names = UniqueNames::default();
        let intermediates = order.iter().filter(|id| !arguments.contains(id));
        for id in arguments.iter().chain(intermediates) {
            names.claim(&mut tensors[id.0].name);
        }
        let mut renumbered = vec![TensorId(0); tensors.len()];
        for (position, old) in order.iter().enumerate() {
            renumbered[old.0] = TensorId(position);
        }
        let tensors: Vec<Tensor> =
            order.iter().map(|old| canonical(tensors[old.0].clone(), &renumbered)).collect();
        let arguments: Vec<TensorId> = arguments.iter().map(|old| renumbered[old.0]).collect();
        let identity = TaskHash::of(&tensors, &arguments, &symbols);
        let tables = tensors.iter().map(table_in).collect();
        let counted_flops = varying::sampled_flops(&tensors, &symbols);
        Ok(Task {
            name: name.into(),
            tensors,
            arguments,
            symbols,
            tables,
            identity,
            counted_flops,
            stated_flops: None,
        })
    }

    /// The same for tasks that differ only in their names.
    pub fn identity(&self) -> TaskHash {
        self.identity
    }

    /// The operations in one run, as Ansor counts them. Where sizes vary, those of one run at
    /// each of the [`samples`](Task::samples).
    pub fn flops(&self) -> f64 {
        self.stated_flops.unwrap_or(self.counted_flops)
    }

    /// Overrides the count of [`Task::flops`], as TVM's `FLOP` attribute does.
    pub fn with_flops(self, flops: f64) -> Task {
        Task { stated_flops: Some(flops), ..self }
    }

    pub(crate) fn stated_flops(&self) -> Option<f64> {
        self.stated_flops
    }

    /// By number. Empty if every size is fixed.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
    }

    /// The tensor's entries, if it is a small constant table.
    pub fn table(&self, id: TensorId) -> Option<&Arc<Table>> {
        self.tables[id.0].as_ref()
    }

    /// Inputs, constants and outputs, in the caller's order.
    pub fn arguments(&self) -> &[TensorId] {
        &self.arguments
    }

    /// The arguments that are read: inputs and constants.
    pub fn inputs(&self) -> impl Iterator<Item = TensorId> {
        self.arguments.iter().copied().filter(|id| self.tensor(*id).compute().is_none())
    }

    /// The arguments that are written.
    pub fn outputs(&self) -> impl Iterator<Item = TensorId> {
        self.arguments.iter().copied().filter(|id| self.tensor(*id).compute().is_some())
    }
}

/// Each name given out, with the last suffix tried for it.
#[derive(Default)]
struct UniqueNames(BTreeMap<String, usize>);

impl UniqueNames {
    fn claim(&mut self, name: &mut String) {
        let stem = name.clone();
        while self.0.contains_key(name) {
            let suffix = self.0.entry(stem.clone()).or_default();
            *suffix += 1;
            *name = format!("{stem}_{suffix}");
        }
        self.0.insert(name.clone(), 0);
    }
}

/// The one spelling of a tensor that its text parses back to.
fn canonical(mut tensor: Tensor, renumbered: &[TensorId]) -> Tensor {
    if let Source::Compute(compute) = &mut tensor.source {
        compute.reduction.take_if(|reduction| reduction.axes.is_empty());
        let reduced = compute.reduction.iter_mut().flat_map(|reduction| &mut reduction.axes);
        let mut names = UniqueNames::default();
        for name in compute.axis_names.iter_mut().chain(reduced.map(|axis| &mut axis.name)) {
            names.claim(name);
        }
        compute.body = compute.body.rewrite(&mut |expr| match expr {
            Expr::Load(read, indices) => Expr::Load(renumbered[read.0], indices),
            Expr::Int(value, dtype) => Expr::Int(dtype.wrap(value), dtype),
            Expr::Float(value, dtype) if value.is_nan() => Expr::Float(f64::NAN, dtype),
            Expr::Float(value, dtype) => Expr::Float(dtype.round(value), dtype),
            other => other,
        });
    }
    tensor
}

fn table_in(tensor: &Tensor) -> Option<Arc<Table>> {
    let compute =
        tensor.compute().filter(|compute| compute.reduction.is_none() && !tensor.varies())?;
    Table::recognize(&tensor.shape, &compute.body).map(Arc::new)
}

/// Depth-first from the outputs, each tensor after those that it reads.
fn stage_order(tensors: &[Tensor], arguments: &[TensorId]) -> Vec<TensorId> {
    fn visit(id: TensorId, tensors: &[Tensor], seen: &mut [bool], order: &mut Vec<TensorId>) {
        if std::mem::replace(&mut seen[id.0], true) {
            return;
        }
        for read in tensors[id.0].compute().map(Compute::reads).unwrap_or_default() {
            visit(read, tensors, seen, order);
        }
        order.push(id);
    }

    let (mut seen, mut order) = (vec![false; tensors.len()], Vec::new());
    let outputs = arguments.iter().filter(|id| tensors[id.0].compute().is_some());
    for id in outputs.chain(arguments) {
        visit(*id, tensors, &mut seen, &mut order);
    }
    order
}
