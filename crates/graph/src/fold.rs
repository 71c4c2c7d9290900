//! Constant folding, by the reference evaluator.
//!
//! Small results are folded as they are added. Large ones, such as dequantised weights, stay as
//! stages of the tasks that read them, where a build runs them once as native code.

use std::collections::BTreeSet;

use tune_ir::{Array, Expr, Source, TensorId, evaluate};

use crate::draft::Draft;
use crate::graph::Loops;
use crate::layout::Order;
use crate::rewrite::{extents, loads};
use crate::{Graph, Result, View, ensure, invalid};

/// The most steps of a node that is folded as it is added.
const EAGER_STEPS: f64 = 65536.0;
/// The most steps of a node whose value an operator needs to know.
const MAX_STEPS: f64 = 1e8;

impl Graph {
    /// The elements of a view that depends on no input.
    pub fn value(&mut self, view: &View) -> Result<Array> {
        if let Some(input) = self.input_behind(view) {
            return Err(invalid!(
                "it must be known at build time, but depends on the input `{input}`"
            ));
        }
        let shape = view.shape.clone();
        if view.elements() == 0 {
            return Ok(Array::from_i64(view.dtype, &shape, []));
        }
        let node = self.dense_node(view).map_or_else(
            || {
                self.add_unfolded(Loops::map(&shape, Order::Logical), |at| view.at(at))?;
                Ok(TensorId(self.tensors.len() - 1))
            },
            Result::Ok,
        )?;
        for ancestor in self.ancestors(node) {
            self.fold(ancestor)?;
        }
        Ok(Array { shape, ..self.fold(node)? })
    }

    pub fn integer_values(&mut self, view: &View) -> Result<Vec<i64>> {
        let array = self.value(view)?;
        Ok((0..array.len()).map(|index| array.i64_at(index)).collect())
    }

    pub fn float_values(&mut self, view: &View) -> Result<Vec<f64>> {
        let array = self.value(view)?;
        Ok((0..array.len()).map(|index| array.f64_at(index)).collect())
    }

    /// Folds the node behind a new view if it is cheap. A result of equal elements is a literal.
    pub(crate) fn fold_if_small(&mut self, view: View) -> Result<View> {
        let Expr::Load(node, _) = view.element else { return Ok(view) };
        let reads_data = |(read, _): &(TensorId, _)| self.note(*read).data.is_some();
        if self.steps(node) > EAGER_STEPS || !loads(&self.tensors[node.0]).iter().all(reads_data) {
            return Ok(view);
        }
        let array = self.fold(node)?;
        let first = &array.data[..array.dtype.bytes()];
        if array.data.chunks(first.len()).all(|element| element == first) {
            return Ok(View { shape: view.shape, ..View::uniform(&array) });
        }
        Ok(view)
    }

    /// Turns a node that reads only data into data.
    fn fold(&mut self, node: TensorId) -> Result<Array> {
        if let Some(array) = &self.note(node).data {
            return Ok(array.clone());
        }
        let is_cheap = self.steps(node) <= MAX_STEPS;
        ensure!(is_cheap, "it takes over {MAX_STEPS} steps to compute at build time");
        let (task, arguments) = Draft::gather(self, node, &|_| true, None).into_task("fold")?;
        let data = |(tensor, node): (TensorId, TensorId)| {
            let shape = task.tensor(tensor).shape.clone();
            Some(Array { shape, ..self.note(node).data.clone()? })
        };
        let inputs: Vec<Array> = task.inputs().zip(arguments).filter_map(data).collect();
        let array = evaluate(&task, &inputs).remove(0);
        self.tensors[node.0].source = Source::Constant;
        self.notes[node.0].data = Some(array.clone());
        Ok(array)
    }

    fn steps(&self, node: TensorId) -> f64 {
        extents(&self.tensors[node.0]).iter().map(|extent| *extent as f64).product()
    }

    /// A node and all that it depends on, each after those that it reads.
    fn ancestors(&self, node: TensorId) -> BTreeSet<TensorId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![node]);
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(loads(&self.tensors[node.0]).iter().map(|(read, _)| *read));
            }
        }
        found
    }

    /// The name of an input that the view depends on.
    fn input_behind(&self, view: &View) -> Option<&str> {
        let Expr::Load(node, _) = view.element else { return None };
        let ancestors = self.ancestors(node);
        let (port, _) = self.inputs.iter().find(|(_, input)| ancestors.contains(input))?;
        Some(&port.name)
    }
}
