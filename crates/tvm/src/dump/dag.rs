//! A `ComputeDAG`'s operations as a task's tensors.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use tune_ir::limits::MAX_RANK;
use tune_ir::{
    Axis, CompareOp, Compute, DType, Expr, ReduceOp, Reduction, Source, Task, Tensor, TensorId,
};

use super::expression::{Converter, binary_op, narrowed};
use super::nodes::{Node, Table};

/// TVM starts a float maximum at the lowest finite value, where we start at -inf. Even float16's is
/// beyond this.
const NEARLY_INFINITE: f64 = 6e4;
/// The nodes that one task may spend on finding the longest of its varying reduction ranges.
const RANGE_BUDGET: usize = 10_000_000;

/// The task, and its stages' names in TVM.
pub(super) fn task(json: &str) -> Result<(Task, Vec<String>)> {
    let table = Table::parse(json)?;
    let mut dag = Dag { range_budget: RANGE_BUDGET, ..Dag::default() };
    let listed = table.root()?.items()?.into_iter().map(|tensor| dag.converter.tensor(tensor));
    let arguments = listed.collect::<Result<Vec<TensorId>>>()?;
    let mut tensors = Vec::new();
    while let Some(&operation) = dag.converter.operations.get(tensors.len()) {
        let name = operation.literal("name")?;
        tensors.push(dag.tensor(operation).with_context(|| format!("`{name:.60}`"))?);
    }
    for (tensor, operation) in tensors.iter_mut().zip(&dag.converter.operations) {
        if tensor.source == Source::Input && dag.weights.contains(&operation.id) {
            tensor.source = Source::Constant;
        }
    }
    let order = producers_first(&tensors, &arguments)?;
    let stage_names = order.iter().map(|id| tensors[id.0].name.clone()).collect();
    let name = tensors.iter().max_by_key(|tensor| work(tensor)).map(|tensor| tensor.name.clone());
    for (position, id) in arguments.iter().enumerate() {
        tensors[id.0].name = format!("arg{position}");
    }
    let task = reordered(name.unwrap_or_default(), &tensors, &arguments, &order)?;
    let task = if let Some(flops) = dag.stated_flops { task.with_flops(flops) } else { task };
    Ok((task, stage_names))
}

fn reordered(
    name: String,
    tensors: &[Tensor],
    arguments: &[TensorId],
    order: &[TensorId],
) -> Result<Task> {
    let mut moved = vec![TensorId(0); tensors.len()];
    for (position, old) in order.iter().enumerate() {
        moved[old.0] = TensorId(position);
    }
    let renumbered = |old: &TensorId| {
        let mut tensor = tensors[old.0].clone();
        tensor.renumber_loads(|read| moved[read.0]);
        tensor
    };
    let arguments = arguments.iter().map(|old| moved[old.0]).collect();
    Ok(Task::new(name, order.iter().map(renumbered).collect(), arguments)?)
}

fn work(tensor: &Tensor) -> Option<i64> {
    tensor.compute().map(|_| tensor.axis_extents().into_iter().fold(1, i64::saturating_mul))
}

/// Ansor's stage order, with inputs that nothing reads at the end.
fn producers_first(tensors: &[Tensor], arguments: &[TensorId]) -> Result<Vec<TensorId>> {
    let reads = |id: TensorId| tensors[id.0].compute().map(Compute::reads).unwrap_or_default();
    let outputs = arguments.iter().filter(|id| tensors[id.0].compute().is_some());
    let roots: Vec<TensorId> = outputs.chain(arguments).copied().collect();
    let (mut order, mut is_done) = (Vec::new(), vec![false; tensors.len()]);
    let mut path = vec![(None, roots.into_iter())];
    while let Some((current, unvisited)) = path.last_mut() {
        let current: Option<TensorId> = *current;
        match unvisited.find(|id| !is_done[id.0]) {
            Some(_) if path.len() > tensors.len() => bail!("a tensor reads itself"),
            Some(next) => path.push((Some(next), reads(next).into_iter())),
            None => {
                order.extend(current.inspect(|id| is_done[id.0] = true));
                path.pop();
            }
        }
    }
    Ok(order)
}

#[derive(Default)]
struct Dag<'a> {
    converter: Converter<'a>,
    /// The operations that some stage names as layout-free.
    weights: BTreeSet<usize>,
    stated_flops: Option<f64>,
    range_budget: usize,
}

impl<'a> Dag<'a> {
    fn tensor(&mut self, operation: Node<'a>) -> Result<Tensor> {
        let name = operation.literal("name")?.to_owned();
        self.converter.variables.clear();
        match operation.kind() {
            "PlaceholderOp" => {
                let shape = few(operation, "shape")?.into_iter().map(|extent| self.fixed(extent));
                let shape = shape.collect::<Result<_>>()?;
                Ok(Tensor {
                    name,
                    dtype: operation.dtype()?,
                    shape,
                    varying: Vec::new(),
                    source: Source::Input,
                })
            }
            "ComputeOp" => self.compute(name, operation),
            _ => Err(operation.fault("only placeholders and computes are supported")),
        }
    }

    fn compute(&mut self, name: String, operation: Node<'a>) -> Result<Tensor> {
        self.attributes(operation.child("attrs")?)?;
        let (mut axis_names, mut shape) = (Vec::new(), Vec::new());
        for axis in few(operation, "axis")? {
            shape.push(self.fixed(axis.child("dom")?.child("extent")?)?);
            axis_names.push(self.bind(axis, axis_names.len())?);
        }
        let [body] = operation.list("body")?[..] else {
            bail!("a stage with several results, such as argmax, is not supported");
        };
        let dtype = body.dtype()?;
        let (reduction, body) = match body.kind() {
            "Reduce" => self.reduction(body, &shape)?,
            _ => (None, self.converter.expr(body)?),
        };
        let source = Source::Compute(Compute { axis_names, reduction, body });
        Ok(Tensor { name, dtype, shape, varying: Vec::new(), source })
    }

    fn attributes(&mut self, attributes: Node<'a>) -> Result<()> {
        if let Some(tensors) = attributes.get("layout_free_placeholders") {
            for tensor in tensors.items()? {
                self.weights.insert(tensor.child("op")?.id);
            }
        }
        if let Some(count) = attributes.get("FLOP") {
            let count = count.number::<f64>("value")?;
            self.stated_flops = Some(count.abs()).filter(|count| count.is_finite());
        }
        Ok(())
    }

    fn fixed(&mut self, extent: Node<'a>) -> Result<i64> {
        let value = self.converter.expr(extent)?.integer_at(&[]);
        value.ok_or_else(|| extent.fault("an extent is not a fixed number"))
    }

    /// Makes an iteration variable stand for an axis, which starts at zero. Returns its name.
    fn bind(&mut self, iteration: Node<'a>, axis: usize) -> Result<String> {
        let variable = iteration.child("var")?;
        let start = self.converter.expr(iteration.child("dom")?.child("min")?)?;
        let value = as_type(Expr::Axis(axis), variable.dtype()?);
        let value = if start.integer_at(&[]) == Some(0) { value } else { value + start };
        self.converter.variables.insert(variable.id, value);
        let name =
            variable.child("name").map_or(variable.literal("name"), |name| Ok(name.text()))?;
        Ok(name.to_owned())
    }

    /// Terms past a varying range's end, or that fail the condition, become the identity.
    fn reduction(&mut self, reduce: Node<'a>, shape: &[i64]) -> Result<(Option<Reduction>, Expr)> {
        let op = self.combiner(reduce)?;
        let (mut axes, mut guards) = (Vec::new(), Vec::new());
        for iteration in few(reduce, "axis")? {
            let (position, length) =
                (shape.len() + axes.len(), iteration.child("dom")?.child("extent")?);
            let length_expr = self.converter.expr(length)?;
            let (shortest, extent) = self.value_range(&length_expr, shape).ok_or_else(|| {
                length.fault("a reduction whose length depends on data is not supported")
            })?;
            if shortest < extent {
                let axis = as_type(Expr::Axis(position), length.dtype()?);
                guards.push(narrowed(axis.compare(CompareOp::Lt, length_expr)));
            }
            axes.push(Axis::new(self.bind(iteration, position)?, extent));
        }
        let [source] = reduce.list("source")?[..] else {
            return Err(reduce.fault("it reduces several values at once"));
        };
        let term = self.converter.expr(source)?;
        let condition = self.converter.expr(reduce.child("condition")?)?;
        guards.extend(Some(condition).filter(|condition| condition.integer_at(&[]) != Some(1)));
        let body = match guards.into_iter().reduce(|all, guard| all & guard) {
            Some(guard) => guard.select(term, op.identity(reduce.dtype()?)),
            None => term,
        };
        Ok((Some(Reduction { op, axes }), body))
    }

    fn combiner(&mut self, reduce: Node<'a>) -> Result<ReduceOp> {
        let unsupported =
            || reduce.fault("only plain sums, products, maxima and minima are supported");
        let combiner = reduce.child("combiner")?;
        let only = |field: &str| combiner.list(field)?.first().copied().ok_or_else(unsupported);
        let (result, dtype) = (only("result")?, reduce.dtype()?);
        let op = match result.kind() {
            "Or" => ReduceOp::Max,
            "And" => ReduceOp::Min,
            kind => {
                let mut ops = ReduceOp::ALL.into_iter();
                ops.find(|op| Some(op.combiner()) == binary_op(kind)).ok_or_else(unsupported)?
            }
        };
        let operands = BTreeSet::from([result.child("a")?.id, result.child("b")?.id]);
        let identity = self.converter.expr(only("identity_element")?)?;
        let starts_plainly = match identity {
            Expr::Float(value, _) if op == ReduceOp::Max => value < -NEARLY_INFINITE,
            Expr::Float(value, _) if op == ReduceOp::Min => value > NEARLY_INFINITE,
            _ => identity == op.identity(dtype),
        };
        let has_init = reduce.list("init").is_ok_and(|init| !init.is_empty());
        match operands == BTreeSet::from([only("lhs")?.id, only("rhs")?.id]) {
            true if starts_plainly && !has_init => Ok(op),
            _ => Err(unsupported()),
        }
    }

    /// The least and the greatest value of an expression of the spatial axes.
    fn value_range(&mut self, expr: &Expr, shape: &[i64]) -> Option<(i64, i64)> {
        let mut extents = vec![1; shape.len()];
        expr.visit(&mut |node| match node {
            Expr::Axis(axis) if *axis < shape.len() => extents[*axis] = shape[*axis].max(1),
            _ => {}
        });
        let points =
            extents.iter().try_fold(1_i64, |points, extent| points.checked_mul(*extent))?;
        self.range_budget =
            self.range_budget.checked_sub(expr.size().checked_mul(points as usize)?)?;
        (0..points).try_fold((i64::MAX, i64::MIN), |(least, greatest), mut flat| {
            let coordinate = |extent: &i64| {
                let rest = flat / extent;
                std::mem::replace(&mut flat, rest) % extent
            };
            let value = expr.integer_at(&extents.iter().map(coordinate).collect::<Vec<_>>())?;
            Some((least.min(value), greatest.max(value)))
        })
    }
}

fn as_type(axis: Expr, dtype: DType) -> Expr {
    if dtype == DType::I32 { axis } else { axis.cast(dtype) }
}

/// A list with an item for each axis.
fn few<'a>(node: Node<'a>, field: &str) -> Result<Vec<Node<'a>>> {
    let too_many = || node.fault(format_args!("it has more than {MAX_RANK} axes"));
    Some(node.list(field)?).filter(|items| items.len() <= MAX_RANK).ok_or_else(too_many)
}
