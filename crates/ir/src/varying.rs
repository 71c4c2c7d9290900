//! A task whose sizes vary, at given sizes.

use std::collections::BTreeSet;

use crate::expr::Expr;
use crate::flops;
use crate::size::{Size, Symbol};
use crate::task::{Axis, Source, Task, Tensor, TensorId};

impl Tensor {
    /// Every size in its extents and its formula.
    pub fn all_sizes(&self) -> Vec<Size> {
        let mut sizes = self.axis_sizes();
        if let Some(compute) = self.compute() {
            compute.body.visit(&mut |expr| {
                if let Expr::Size(size) = expr {
                    sizes.push(*size);
                }
            });
        }
        sizes
    }

    /// The same with each size changed.
    pub fn with_sizes(&self, change: &impl Fn(Size) -> Size) -> Tensor {
        let mut source = self.source.clone();
        if let Source::Compute(compute) = &mut source {
            compute.body = compute.body.with_sizes(change);
            for axis in compute.reduction.iter_mut().flat_map(|reduction| &mut reduction.axes) {
                *axis = Axis::new(std::mem::take(&mut axis.name), change(axis.size()));
            }
        }
        let sizes: Vec<Size> = self.sizes().into_iter().map(change).collect();
        Tensor::new(self.name.clone(), self.dtype, &sizes, source)
    }

    /// With a value for each symbol. No tensor can be empty, so an empty axis gets one position.
    pub(crate) fn at(&self, value_of: &impl Fn(Symbol) -> i64) -> Tensor {
        let mut tensor = self.with_sizes(&|size| size.substituted(&|it| value_of(it).into()));
        let is_empty = tensor.shape.iter().any(|extent| *extent < 1);
        tensor.shape.iter_mut().for_each(|extent| *extent = 1.max(*extent));
        if let Source::Compute(compute) = &mut tensor.source {
            if let Some(reduction) = &compute.reduction
                && reduction.axes.iter().any(|axis| axis.extent < 1)
            {
                (compute.body, compute.reduction) = (reduction.op.identity(tensor.dtype), None);
            }
            if is_empty {
                compute.body = Expr::constant(0.0, tensor.dtype);
            }
        }
        tensor
    }
}

impl Task {
    /// The values of the symbols at which its programs are timed, smallest first. A task of fixed
    /// sizes has one empty list.
    pub fn samples(&self) -> Vec<Vec<i64>> {
        samples(self.symbols())
    }

    /// The task of fixed sizes that it is at these values. An axis that is then empty has one
    /// position, whose elements mean nothing.
    pub fn at(&self, values: &[i64]) -> Result<Task, crate::TaskError> {
        let at = |tensor: &Tensor| tensor.at(&|symbol| values[symbol.number]);
        Task::new(&self.name, self.tensors().iter().map(at).collect(), self.arguments().to_vec())
    }

    /// The task at the last of its samples, where the answers of its programs are checked.
    pub fn into_checked(self) -> Task {
        match self.samples().pop().filter(|values| !values.is_empty()) {
            Some(values) => self.at(&values).expect("a task is checked at its samples"),
            None => self,
        }
    }
}

/// See [`Task::samples`].
pub fn samples(symbols: &[Symbol]) -> Vec<Vec<i64>> {
    let mut both: Vec<Vec<i64>> = (0..2)
        .map(|which| symbols.iter().map(|symbol| symbol.samples()[which]).collect())
        .collect();
    both.dedup();
    both
}

/// In the order of their numbers.
pub fn symbols_in<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Vec<Symbol> {
    let sizes = tensors.into_iter().filter(|it| it.varies()).flat_map(Tensor::all_sizes);
    sizes.flat_map(Size::symbols).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Numbers the symbols of the `kept` tensors from 0, and returns them.
pub(crate) fn renumber_symbols(tensors: &mut [Tensor], kept: &[TensorId]) -> Vec<Symbol> {
    let old = symbols_in(kept.iter().map(|id| &tensors[id.0]));
    let new = |symbol: Symbol| Symbol { number: old.partition_point(|it| *it < symbol), ..symbol };
    for id in kept.iter().filter(|_| !old.is_empty()) {
        tensors[id.0] = tensors[id.0].with_sizes(&|size| size.substituted(&|it| new(it).into()));
    }
    old.iter().copied().map(new).collect()
}

pub(crate) fn sampled_flops(tensors: &[Tensor], symbols: &[Symbol]) -> f64 {
    if symbols.is_empty() {
        return flops::count(tensors);
    }
    let at = |values: &Vec<i64>| {
        let fixed = tensors.iter().map(|tensor| tensor.at(&|symbol| values[symbol.number]));
        flops::count(&fixed.collect::<Vec<_>>())
    };
    samples(symbols).iter().map(at).sum()
}
