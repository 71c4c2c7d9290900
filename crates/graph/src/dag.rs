//! The graph's nodes: tensors that load each other, each after those that it reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use tune_ir::{
    Array, Axis, Compute, DType, Expr, ReduceOp, Reduction, Routine, Source, Tensor, TensorId,
};

use crate::rewrite::{loads, loads_in};

/// What fusion may do with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// No reduction: elementwise work, padding, concatenation, gathering.
    Map,
    /// A reduction that reads each element once, as in softmax.
    Rows,
    /// The one heavy reduction of a task: a product of matrices or a sliding window.
    Anchor,
    /// The result of a routine, which fuses with nothing.
    Routine,
}

/// What the graph knows of a node beyond its tensor.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub role: Role,
    /// It depends on no input.
    pub is_constant: bool,
    pub is_output: bool,
    pub data: Option<Array>,
    /// The formula that `data` was folded from.
    pub folded: Option<Arc<Compute>>,
    /// Other nodes with the same elements in the same order, computed another way.
    pub variants: Vec<TensorId>,
    /// It is a variant that release 13145b8 lacked, so it changes no other task, and no task's number.
    pub is_later_variant: bool,
    /// It is a variant that only a measurement may choose.
    pub is_long_shot: bool,
    pub layer: Arc<Layer>,
    /// The routine that fills it, and that routine's operand.
    pub routine: Option<(Routine, TensorId)>,
    /// See [`Graph::mark_revised`](crate::Graph::mark_revised).
    pub is_revised: bool,
}

impl Note {
    pub fn new(role: Role, is_constant: bool, data: Option<Array>, layer: Arc<Layer>) -> Note {
        Note {
            role,
            is_constant,
            is_output: false,
            data,
            folded: None,
            variants: Vec::new(),
            is_later_variant: false,
            is_long_shot: false,
            layer,
            routine: None,
            is_revised: false,
        }
    }
}

/// The node of the model's file that some of the graph's nodes come from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub name: String,
    /// In lower-case letters and digits.
    pub operator: String,
    /// The model has it in float16.
    pub is_half: bool,
}

/// A tensor and a note for each node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dag {
    pub tensors: Vec<Tensor>,
    pub notes: Vec<Note>,
}

impl Dag {
    pub fn note(&self, node: TensorId) -> &Note {
        &self.notes[node.0]
    }

    /// Whether a task or a routine fills the node.
    pub fn is_computed(&self, node: TensorId) -> bool {
        self.tensors[node.0].compute().is_some() || self.note(node).routine.is_some()
    }

    /// A node's formula, even if it has been folded.
    pub fn formula(&self, node: TensorId) -> Option<&Compute> {
        self.tensors[node.0].compute().or(self.note(node).folded.as_deref())
    }

    /// Whether the expression depends on no input.
    pub fn is_constant(&self, expr: &Expr) -> bool {
        loads_in(expr).iter().all(|(read, _)| self.note(*read).is_constant)
    }

    /// The nodes that a node is computed from, once for each load.
    pub fn operands(&self, node: TensorId) -> impl Iterator<Item = TensorId> {
        let loaded = loads(&self.tensors[node.0]).into_iter().map(|(read, _)| read);
        loaded.chain(self.note(node).routine.as_ref().map(|(_, operand)| *operand))
    }

    /// A node and all that it depends on, each after those that it reads.
    pub fn ancestors(&self, node: TensorId) -> BTreeSet<TensorId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![node]);
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(self.operands(node));
            }
        }
        found
    }
}

/// An unnamed computed tensor.
pub(crate) fn stage(
    dtype: DType,
    shape: Vec<i64>,
    op: Option<ReduceOp>,
    reduced: &[i64],
    body: Expr,
) -> Tensor {
    let axis =
        |(number, extent): (usize, &i64)| Axis { name: format!("r{number}"), extent: *extent };
    let reduction =
        op.map(|op| Reduction { op, axes: reduced.iter().enumerate().map(axis).collect() });
    let axis_names = (0..shape.len()).map(|number| format!("i{number}")).collect();
    let source = Source::Compute(Compute { axis_names, reduction, body });
    Tensor { name: String::new(), dtype, shape, source }
}
