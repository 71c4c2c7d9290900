//! Copies a model's nodes in order, with room for new ones between them.

use tune_ir::{Array, Expr, ReduceOp, Size, Source, Tensor, TensorId};

use crate::Result;
use crate::dag::{Dag, Note, Role, stage};
use crate::fold::{EAGER_STEPS, fold};
use crate::lower::Model;
use crate::rewrite::{axes_in, loads_in, simplify};

pub(super) struct Rebuilder<'a> {
    pub old: &'a Dag,
    pub new: Dag,
    /// The new node that holds the values of each old one so far. The next is the current one.
    pub moved: Vec<TensorId>,
    /// Among the old nodes: those that multiply in float32, for a sum that was narrowed.
    wider_variants: Vec<TensorId>,
}

impl<'a> Rebuilder<'a> {
    pub fn new(old: &'a Dag) -> Rebuilder<'a> {
        Rebuilder { old, new: Dag::default(), moved: Vec::new(), wider_variants: Vec::new() }
    }

    pub fn current(&self) -> TensorId {
        TensorId(self.moved.len())
    }

    pub fn shape(&self) -> Vec<Size> {
        self.old.tensors[self.current().0].sizes()
    }

    /// An expression over the old nodes, over the new ones.
    pub fn moved_expr(&self, expr: &Expr) -> Expr {
        with_loads(expr, |read, indices| Expr::Load(self.moved[read.0], indices))
    }

    /// Adds the current node as it is, but for its body if it has one.
    pub fn copy(&mut self, body: impl FnOnce(&Self, &Expr) -> Expr) -> TensorId {
        let node = self.current();
        let (mut tensor, mut note) =
            (self.old.tensors[node.0].clone(), self.old.note(node).clone());
        let extents = tensor.axis_extents();
        if let Source::Compute(compute) = &mut tensor.source {
            compute.body = simplify(&body(self, &compute.body), &extents);
        }
        if let Some(formula) = note.folded.as_mut().map(std::sync::Arc::make_mut) {
            formula.body = self.moved_expr(&formula.body);
        }
        note.step
            .iter_mut()
            .flat_map(|step| &mut step.operands)
            .for_each(|operand| *operand = self.moved[operand.0]);
        note.is_output = false;
        self.new.tensors.push(tensor);
        self.new.notes.push(note);
        TensorId(self.new.tensors.len() - 1)
    }

    /// Adds a node of the current layer, without a reduction.
    pub fn map(&mut self, shape: &[Size], body: &Expr) -> TensorId {
        self.reduce(shape, None, &[], Role::Map, body)
    }

    pub fn reduce(
        &mut self,
        shape: &[Size],
        op: Option<ReduceOp>,
        reduced: &[Size],
        role: Role,
        body: &Expr,
    ) -> TensorId {
        let body = simplify(body, &Size::bounds(&[shape, reduced].concat()));
        let (dtype, is_constant) = (body.dtype(&self.new.tensors), self.new.is_constant(&body));
        let tensor = stage(dtype, shape.to_vec(), op, reduced, body);
        let is_constant = is_constant && !tensor.varies();
        self.push(tensor, role, is_constant, None)
    }

    pub fn table(&mut self, array: Array) -> TensorId {
        let tensor = Tensor::new("", array.dtype, &Size::list(&array.shape), Source::Constant);
        self.push(tensor, Role::Map, true, Some(array))
    }

    fn push(
        &mut self,
        tensor: Tensor,
        role: Role,
        is_constant: bool,
        data: Option<Array>,
    ) -> TensorId {
        let Note { layer, is_revised, block, .. } = self.old.note(self.current());
        let note = Note::new(role, is_constant, data, layer.clone());
        self.new.tensors.push(tensor);
        self.new.notes.push(Note { block: *block, is_revised: *is_revised, ..note });
        TensorId(self.new.tensors.len() - 1)
    }

    /// A node's element at the position of its reader.
    pub fn element(&self, node: TensorId) -> Expr {
        Expr::Load(node, (0..self.new.tensors[node.0].shape.len()).map(Expr::Axis).collect())
    }

    /// Computes a constant expression over the current node's axes ahead of time. Numbers become
    /// arguments too, so that layers which differ only in their scales are one task.
    pub fn hoist(&mut self, expr: &Expr) -> Result<Expr> {
        if !self.new.is_constant(expr) {
            return Ok(expr.clone());
        }
        let load = self.prepare(expr);
        let reads_data = loads_in(expr).iter().all(|(read, _)| self.new.note(*read).data.is_some());
        let node = TensorId(self.new.tensors.len() - 1);
        if reads_data
            && self.new.note(node).is_constant
            && self.new.tensors[node.0].elements() as f64 <= EAGER_STEPS
        {
            fold(&mut self.new, node)?;
            self.new.notes[node.0].folded = None;
        }
        Ok(load)
    }

    /// Makes a constant expression over the current node's axes a node of its own.
    pub fn prepare(&mut self, expr: &Expr) -> Expr {
        let (shape, body, position) = self.over_own_axes(expr, usize::MAX);
        Expr::Load(self.map(&shape, &body), position)
    }

    /// The sum of `term` over the current node's reduction.
    pub fn total(&mut self, term: &Expr) -> Expr {
        let rank = self.shape().len();
        let (shape, body, position) = self.over_own_axes(term, rank);
        let reduced = &self.old.tensors[self.current().0].axis_sizes()[rank..];
        Expr::Load(self.reduce(&shape, Some(ReduceOp::Sum), reduced, Role::Rows, &body), position)
    }

    /// Drops the axes below `rank` that `expr` does not use. Gives the shape of the others, `expr`
    /// in their terms, and those axes.
    fn over_own_axes(&self, expr: &Expr, rank: usize) -> (Vec<Size>, Expr, Vec<Expr>) {
        let extents = self.old.tensors[self.current().0].axis_sizes();
        let used: Vec<usize> =
            axes_in(std::slice::from_ref(expr)).into_iter().filter(|axis| *axis < rank).collect();
        let renumbered = |axis: usize| {
            Expr::Axis(used.partition_point(|it| *it < axis) + axis.saturating_sub(rank))
        };
        let values: Vec<Expr> = (0..extents.len()).map(renumbered).collect();
        let shape = used.iter().map(|axis| extents[*axis]).collect();
        (shape, expr.substituted(&values), used.into_iter().map(Expr::Axis).collect())
    }

    /// Lets a sum of halves keep the variants of the current node, whose place it takes.
    pub fn keep_variants(&mut self, sum: TensorId) {
        let variants = &self.old.note(self.current()).variants;
        self.new.notes[sum.0].variants.clone_from(variants);
        self.wider_variants.extend(variants);
    }

    pub fn finish(mut self, model: &Model) -> Model {
        for variant in self.new.notes.iter_mut().flat_map(|note| &mut note.variants) {
            *variant = self.moved[variant.0];
        }
        for variant in &self.wider_variants {
            let note = &mut self.new.notes[self.moved[variant.0].0];
            (note.is_later_variant, note.is_long_shot) = (true, true);
        }
        let [inputs, outputs] = [&model.inputs, &model.outputs].map(|ports| -> Vec<_> {
            ports.iter().map(|(port, node)| (port.clone(), self.moved[node.0])).collect()
        });
        outputs.iter().for_each(|(_, node)| self.new.notes[node.0].is_output = true);
        Model { dag: self.new, inputs, outputs, symbols: model.symbols.clone() }
    }
}

/// Replaces each load, those in its indices first.
pub(super) fn with_loads(
    expr: &Expr,
    mut replacement: impl FnMut(TensorId, Vec<Expr>) -> Expr,
) -> Expr {
    expr.rewrite(&mut |expr| match expr {
        Expr::Load(read, indices) => replacement(read, indices),
        other => other,
    })
}

/// The nodes that read each node, among those that the outputs need. Variants are left out.
pub(super) fn readers(dag: &Dag) -> Vec<Vec<TensorId>> {
    let mut readers = vec![Vec::new(); dag.tensors.len()];
    for node in (0..dag.tensors.len()).rev().map(TensorId) {
        if dag.is_end(node) || !readers[node.0].is_empty() {
            dag.operands(node).for_each(|read| readers[read.0].push(node));
        }
    }
    readers
}
