//! Constant folding, by the reference evaluator.
//!
//! Small results are folded as they are added. Large ones, such as dequantised weights, stay as
//! stages of the tasks that read them, where a build runs them once as native code.

use tune_ir::{Array, Expr, Source, TensorId, evaluate};

use crate::dag::Dag;
use crate::draft::Draft;
use crate::rewrite::loads;
use crate::{Result, View, ensure};

/// The most steps of a node that is folded as it is added.
pub(crate) const EAGER_STEPS: f64 = 65536.0;
/// Once a model has had this many such steps, only nodes as small as shapes are still folded.
const EAGER_STEPS_IN_ALL: f64 = 1e8;
const SHAPE_STEPS: f64 = 256.0;
/// The most steps that a model's operators may need, in all, for values and tables.
const MAX_NEEDED_STEPS: f64 = 1e8;

/// Counts the steps that a graph has folded, since a few bytes of a file can ask for a huge constant.
#[derive(Debug, Default)]
pub(crate) struct Folder {
    eager_steps: f64,
    needed_steps: f64,
}

impl Folder {
    pub fn reserve_steps(&mut self, steps: f64) -> Result<()> {
        self.needed_steps += steps;
        let fits = self.needed_steps <= MAX_NEEDED_STEPS;
        ensure!(
            fits,
            "the model's shapes, indices and tables take over {MAX_NEEDED_STEPS} steps to compute"
        );
        Ok(())
    }

    /// Folds a node that depends on no input, and all that it reads.
    pub fn fold_needed(&mut self, dag: &mut Dag, node: TensorId) -> Result<Array> {
        let ancestors = dag.ancestors(node);
        let unfolded = ancestors.iter().filter(|node| dag.note(**node).data.is_none());
        self.reserve_steps(unfolded.map(|node| steps(dag, *node)).sum())?;
        for ancestor in ancestors {
            fold(dag, ancestor)?;
        }
        fold(dag, node)
    }

    /// Folds the node behind a new view if it is cheap. A result of equal elements is a literal.
    pub fn fold_if_small(&mut self, dag: &mut Dag, view: View) -> Result<View> {
        let Expr::Load(node, _) = view.element else { return Ok(view) };
        let reads_data = |(read, _): &(TensorId, _)| dag.note(*read).data.is_some();
        let limit = if self.eager_steps < EAGER_STEPS_IN_ALL { EAGER_STEPS } else { SHAPE_STEPS };
        if !dag.note(node).is_constant
            || steps(dag, node) > limit
            || !loads(&dag.tensors[node.0]).iter().all(reads_data)
        {
            return Ok(view);
        }
        self.eager_steps += steps(dag, node);
        let array = fold(dag, node)?;
        let first = &array.data[..array.dtype.bytes()];
        if array.data.chunks(first.len()).all(|element| element == first) {
            return Ok(View { shape: view.shape, ..View::uniform(&array) });
        }
        Ok(view)
    }
}

/// Turns a node that reads only data into data.
pub(crate) fn fold(dag: &mut Dag, node: TensorId) -> Result<Array> {
    let array = value_of(dag, node)?;
    if let Source::Compute(formula) =
        std::mem::replace(&mut dag.tensors[node.0].source, Source::Constant)
    {
        dag.notes[node.0].folded = Some(formula.into());
    }
    dag.notes[node.0].data = Some(array.clone());
    Ok(array)
}

/// The elements of a node that depends on no input.
pub(crate) fn value_of(dag: &Dag, node: TensorId) -> Result<Array> {
    if let Some(array) = &dag.note(node).data {
        return Ok(array.clone());
    }
    let has_data = |node| dag.note(node).data.is_some();
    let (task, arguments, _) = Draft::gather(dag, node, &has_data, None)?.into_task("fold")?;
    let data = |(tensor, node): (TensorId, TensorId)| {
        let shape = task.tensor(tensor).shape.clone();
        Some(Array { shape, ..dag.note(node).data.clone()? })
    };
    let inputs: Vec<Array> = task.inputs().zip(arguments).filter_map(data).collect();
    Ok(evaluate(&task, &inputs).remove(0))
}

fn steps(dag: &Dag, node: TensorId) -> f64 {
    dag.tensors[node.0].axis_extents().iter().map(|extent| *extent as f64).product()
}
