//! Constant folding, by the reference evaluator.
//!
//! Small results are folded as they are added. Large ones, such as dequantised weights, stay as
//! stages of the tasks that read them, where a build runs them once as native code.

use std::collections::BTreeSet;

use tune_ir::{Array, Expr, Source, TensorId, evaluate};

use crate::draft::Draft;
use crate::rewrite::loads;
use crate::{Graph, Result, View, ensure, invalid};

/// The most steps of a node that is folded as it is added.
const EAGER_STEPS: f64 = 65536.0;
/// Once a model has had this many such steps, only nodes as small as shapes are still folded.
const EAGER_STEPS_IN_ALL: f64 = 1e8;
const SHAPE_STEPS: f64 = 256.0;
/// The most steps that a model's operators may need, in all, for values and tables.
const MAX_NEEDED_STEPS: f64 = 1e8;
/// The most items of a list that an operator takes, such as a shape or the sizes of a split.
const MAX_LIST: i64 = 1 << 20;

/// What a graph has computed so far. A few bytes of a file can ask for a huge constant.
#[derive(Debug, Default)]
pub(crate) struct Work {
    eager_steps: f64,
    needed_steps: f64,
}

impl Graph {
    /// Counts work that an operator is about to do on import, and refuses it past the limit.
    pub fn reserve_steps(&mut self, steps: f64) -> Result<()> {
        self.work.needed_steps += steps;
        let fits = self.work.needed_steps <= MAX_NEEDED_STEPS;
        ensure!(
            fits,
            "the model's shapes, indices and tables take over {MAX_NEEDED_STEPS} steps to compute"
        );
        Ok(())
    }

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
        let node = self.stored(view)?;
        let ancestors = self.ancestors(node);
        let unfolded = ancestors.iter().filter(|node| self.note(**node).data.is_none());
        self.reserve_steps(unfolded.map(|node| self.steps(*node)).sum())?;
        for ancestor in ancestors {
            self.fold(ancestor)?;
        }
        Ok(Array { shape, ..self.fold(node)? })
    }

    pub fn integer_list(&mut self, view: &View) -> Result<Vec<i64>> {
        self.list(view, Array::i64_at)
    }

    pub fn float_list(&mut self, view: &View) -> Result<Vec<f64>> {
        self.list(view, Array::f64_at)
    }

    fn list<T>(&mut self, view: &View, item: fn(&Array, usize) -> T) -> Result<Vec<T>> {
        let count = view.elements();
        ensure!(count <= MAX_LIST, "it lists {count} numbers; the limit is {MAX_LIST}");
        let array = self.value(view)?;
        Ok((0..array.len()).map(|index| item(&array, index)).collect())
    }

    /// Folds the node behind a new view if it is cheap. A result of equal elements is a literal.
    pub(crate) fn fold_if_small(&mut self, view: View) -> Result<View> {
        let Expr::Load(node, _) = view.element else { return Ok(view) };
        let reads_data = |(read, _): &(TensorId, _)| self.note(*read).data.is_some();
        let limit =
            if self.work.eager_steps < EAGER_STEPS_IN_ALL { EAGER_STEPS } else { SHAPE_STEPS };
        if self.steps(node) > limit || !loads(&self.tensors[node.0]).iter().all(reads_data) {
            return Ok(view);
        }
        self.work.eager_steps += self.steps(node);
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

        let (task, arguments) = Draft::gather(self, node, &|_| true, None)?.into_task("fold")?;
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
        self.tensors[node.0].axis_extents().iter().map(|extent| *extent as f64).product()
    }

    /// A node and all that it depends on, each after those that it reads.
    fn ancestors(&self, node: TensorId) -> BTreeSet<TensorId> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![node]);
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(self.operands(node));
            }
        }
        found
    }

    /// The name of an input that the view depends on.
    fn input_behind(&self, view: &View) -> Option<&str> {
        let Expr::Load(node, _) = view.element else { return None };
        if self.note(node).is_constant {
            return None;
        }
        let ancestors = self.ancestors(node);
        let (port, _) = self.inputs.iter().find(|(_, input)| ancestors.contains(input))?;
        Some(&port.name)
    }
}
