//! The graph's nodes: tensors that load each other, each after those that it reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use tune_ir::{
    Array, Axis, Compute, DType, Expr, ReduceOp, Reduction, Routine, Size, Source, Tensor, TensorId,
};

use crate::control::Control;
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
    /// A [`Step`], which fuses with nothing.
    Step,
}

/// A node that is no tensor expression.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub action: Action,
    pub operands: Vec<TensorId>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// The node is its result.
    Routine(Routine),
    /// The node is the first bytes of its operand, in another shape.
    Alias,
    /// The node is a buffer that copies fill. State keeps its bytes from one run to the next.
    Variable { is_state: bool },
    /// The node has no value, and is needed though nothing reads it.
    Control(Control),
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
    pub step: Option<Step>,
    /// The stretch between two jumps or labels that it is in. Nodes fuse only within one.
    pub block: usize,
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
            step: None,
            block: 0,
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

    /// Whether a task or a step fills the node.
    pub fn is_computed(&self, node: TensorId) -> bool {
        self.tensors[node.0].compute().is_some() || self.note(node).step.is_some()
    }

    pub fn routine(&self, node: TensorId) -> Option<&Routine> {
        match &self.note(node).step {
            Some(Step { action: Action::Routine(routine), .. }) => Some(routine),
            _ => None,
        }
    }

    /// Whether it is needed even if nothing reads it.
    pub fn is_end(&self, node: TensorId) -> bool {
        let note = self.note(node);
        note.is_output || matches!(note.step, Some(Step { action: Action::Control(_), .. }))
    }

    /// A node's formula, even if it has been folded.
    pub fn formula(&self, node: TensorId) -> Option<&Compute> {
        self.tensors[node.0].compute().or(self.note(node).folded.as_deref())
    }

    /// Whether the expression depends on no input.
    pub fn is_constant(&self, expr: &Expr) -> bool {
        !expr.uses_sizes() && loads_in(expr).iter().all(|(read, _)| self.note(*read).is_constant)
    }

    /// The nodes that a node is computed from, once for each load.
    pub fn operands(&self, node: TensorId) -> impl Iterator<Item = TensorId> {
        let loaded = loads(&self.tensors[node.0]).into_iter().map(|(read, _)| read);
        loaded.chain(self.note(node).step.iter().flat_map(|step| step.operands.iter().copied()))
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
    shape: Vec<Size>,
    op: Option<ReduceOp>,
    reduced: &[Size],
    body: Expr,
) -> Tensor {
    let axis = |(number, size): (usize, &Size)| Axis::new(format!("r{number}"), *size);
    let reduction =
        op.map(|op| Reduction { op, axes: reduced.iter().enumerate().map(axis).collect() });
    let axis_names = (0..shape.len()).map(|number| format!("i{number}")).collect();
    let source = Source::Compute(Compute { axis_names, reduction, body });
    Tensor::new("", dtype, &shape, source)
}
