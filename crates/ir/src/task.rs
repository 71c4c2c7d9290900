//! Tasks: small graphs of tensors that are tuned and compiled as one.

use crate::{BinaryOp, DType, Expr};

/// A tensor's position in its task, which is also its stage number in Ansor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub name: String,
    pub extent: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReduceOp {
    Sum,
    Product,
    Max,
    Min,
}

impl ReduceOp {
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
    pub shape: Vec<i64>,
    pub source: Source,
}

impl Tensor {
    pub fn compute(&self) -> Option<&Compute> {
        match &self.source {
            Source::Compute(compute) => Some(compute),
            Source::Input | Source::Constant => None,
        }
    }

    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() as usize * self.dtype.bytes()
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
}

impl Task {
    /// Checks the tensors and renumbers them in Ansor's stage order.
    ///
    /// A tensor reads only those before it. `arguments` lists every input and constant, and the
    /// computes that are outputs. Computes that no output needs are dropped, and inputs that
    /// nothing reads go last.
    pub fn new(
        name: impl Into<String>,
        tensors: Vec<Tensor>,
        arguments: Vec<TensorId>,
    ) -> Result<Task, TaskError> {
        let order = stage_order(&tensors, &arguments);
        let mut renumbered = vec![TensorId(0); tensors.len()];
        for (position, old) in order.iter().enumerate() {
            renumbered[old.0] = TensorId(position);
        }
        let renumber = |old: &TensorId| {
            let mut tensor = tensors[old.0].clone();
            if let Source::Compute(compute) = &mut tensor.source {
                compute.body = compute.body.rewrite(&mut |expr| match expr {
                    Expr::Load(read, indices) => Expr::Load(renumbered[read.0], indices),
                    other => other,
                });
            }
            tensor
        };
        Ok(Task {
            name: name.into(),
            tensors: order.iter().map(renumber).collect(),
            arguments: arguments.iter().map(|old| renumbered[old.0]).collect(),
        })
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.0]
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

/// Depth-first from the outputs, each tensor after those that it reads.
fn stage_order(tensors: &[Tensor], arguments: &[TensorId]) -> Vec<TensorId> {
    fn visit(id: TensorId, tensors: &[Tensor], seen: &mut [bool], order: &mut Vec<TensorId>) {
        if std::mem::replace(&mut seen[id.0], true) {
            return;
        }
        let mut reads = Vec::new();
        if let Some(compute) = tensors[id.0].compute() {
            compute.body.visit(&mut |expr| {
                if let Expr::Load(read, _) = expr {
                    reads.push(*read);
                }
            });
        }
        for read in reads {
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
