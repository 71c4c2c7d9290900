//! What makes tensors a task: sizes within the limits, matching types, and reads in bounds.

mod facts;
mod range;
mod reads;
mod types;

pub(crate) use types::node_type;

use anyhow::{Context, Result, bail, ensure};

use crate::limits::{
    MAX_CHAINED_DEPTH, MAX_DEPTH, MAX_ELEMENTS, MAX_NODES, MAX_POINTS, MAX_RANK, MAX_SYMBOLS,
    MAX_TENSORS,
};
use crate::{Compute, DType, Expr, Symbol, TaskError, Tensor, TensorId, symbols_in};

pub(crate) fn check(tensors: &[Tensor], arguments: &[TensorId]) -> Result<(), TaskError> {
    let blame = |position: usize, cause: String| TaskError {
        tensor: TensorId(position),
        name: tensors.get(position).map_or_else(String::new, |tensor| tensor.name.clone()),
        cause,
    };
    if tensors.len() > MAX_TENSORS {
        return Err(blame(MAX_TENSORS, format!("a task has at most {MAX_TENSORS} tensors")));
    }
    let mut listed = vec![false; tensors.len()];
    for id in arguments {
        match listed.get_mut(id.0) {
            None => return Err(blame(id.0, "is an argument, but is not defined".into())),
            Some(true) => return Err(blame(id.0, "is listed twice as an argument".into())),
            Some(listed) => *listed = true,
        }
    }
    let mut checker = Checker { tensors, chained_depths: Vec::new(), nodes: 0 };
    let mut trial_budget = reads::TRIAL_BUDGET;
    let symbols = symbols_in(tensors);
    if symbols.len() > MAX_SYMBOLS {
        return Err(blame(0, format!("a task has at most {MAX_SYMBOLS} sizes that vary")));
    }
    for (position, tensor) in tensors.iter().enumerate() {
        let blame_it = |cause: anyhow::Error| blame(position, cause.to_string());
        checker.tensor(tensor).map_err(blame_it)?;
        match tensor.compute() {
            Some(_) if !symbols.is_empty() => {}
            Some(compute) => {
                reads::check(tensor, compute, tensors, &mut trial_budget).map_err(blame_it)?
            }
            None if listed[position] => {}
            None => {
                return Err(blame(position, "is an input, but is not among the arguments".into()));
            }
        }
    }
    if arguments.iter().all(|id| tensors[id.0].compute().is_none()) {
        return Err(blame(tensors.len().saturating_sub(1), "the task has no output".into()));
    }
    for pick in CHECKED_VALUES.iter().filter(|_| !symbols.is_empty()) {
        let fixed: Vec<Tensor> = tensors.iter().map(|tensor| tensor.at(pick)).collect();
        check(&fixed, arguments).map_err(|error| {
            let values = symbols.iter().map(|it| format!("{} = {}", it.name, pick(*it)));
            TaskError {
                cause: format!("at {}: {}", values.collect::<Vec<_>>().join(", "), error.cause),
                ..error
            }
        })?;
    }
    Ok(())
}

/// Reads depend on symbols in ways that intervals lose, so they are checked at these values.
const CHECKED_VALUES: [fn(Symbol) -> i64; 4] =
    [|it| it.low, |it| it.samples()[0], |it| it.samples()[1], |it| it.high];

struct Checker<'a> {
    tensors: &'a [Tensor],
    /// One for each tensor checked so far.
    chained_depths: Vec<usize>,
    nodes: usize,
}

impl Checker<'_> {
    fn tensor(&mut self, tensor: &Tensor) -> Result<()> {
        let elements = count(&tensor.shape, "elements")?;
        let depth = match tensor.compute() {
            Some(compute) => self.compute(tensor, compute, elements)?,
            None => 0,
        };
        self.chained_depths.push(depth);
        Ok(())
    }

    fn compute(&mut self, tensor: &Tensor, compute: &Compute, elements: i64) -> Result<usize> {
        let rank = tensor.shape.len();
        ensure!(
            compute.axis_names.len() == rank,
            "has {rank} dimensions but {} axes",
            compute.axis_names.len()
        );
        let extents = tensor.axis_extents();
        if elements * count(&extents[rank..], "terms in its reduction")? > MAX_POINTS {
            bail!("takes more than {MAX_POINTS} steps to compute");
        }
        let (dtype, depth) = self.expr(&compute.body, extents.len(), 1)?;
        ensure!(dtype == tensor.dtype, "is {} but its expression is {dtype}", tensor.dtype);
        ensure!(!dtype.is_packed(), "only an input or a constant can be {dtype}");
        if let Some(reduction) = &compute.reduction
            && !reduction.op.combiner().accepts(dtype)
        {
            bail!("`{}` is not defined on {dtype}", reduction.op.name());
        }
        ensure!(
            depth <= MAX_CHAINED_DEPTH,
            "with the tensors that it reads, it nests more than {MAX_CHAINED_DEPTH} deep"
        );
        Ok(depth)
    }

    /// The expression's type, and its depth through the computes that it reads.
    fn expr(&mut self, expr: &Expr, axes: usize, level: usize) -> Result<(DType, usize)> {
        self.nodes += 1;
        ensure!(level <= MAX_DEPTH, "its expression nests more than {MAX_DEPTH} deep");
        ensure!(self.nodes <= MAX_NODES, "the task's expressions have more than {MAX_NODES} nodes");
        let mut depth = match expr {
            Expr::Axis(axis) if *axis >= axes => bail!("has no axis {axis}"),
            Expr::Load(read, _) => {
                *self.chained_depths.get(read.0).context("reads a tensor that is not before it")?
            }
            _ => 0,
        };
        let mut operands = Vec::new();
        for child in expr.children() {
            let (dtype, child_depth) = self.expr(child, axes, level + 1)?;
            operands.push(dtype);
            depth = depth.max(child_depth);
        }
        Ok((node_type(expr, &operands, self.tensors)?, depth + 1))
    }
}

fn count(extents: &[i64], what: &str) -> Result<i64> {
    ensure!(extents.len() <= MAX_RANK, "has {} axes, and the limit is {MAX_RANK}", extents.len());
    if let Some(extent) = extents.iter().find(|extent| **extent < 1) {
        bail!("has an extent of {extent}, and extents must be at least 1");
    }
    match extents.iter().fold(1_i64, |product, extent| product.saturating_mul(*extent)) {
        count if count > MAX_ELEMENTS => bail!("has more than {MAX_ELEMENTS} {what}"),
        count => Ok(count),
    }
}
