//! How alike two tasks are.

use tune_ir::{DType, Task};
use tune_sketch::distance;

/// The distance that one more or one fewer tensor adds, beside a doubled extent's 0.7.
const PER_TENSOR: f32 = 0.3;

/// The loops of a task's heaviest stage, by which tasks are compared.
#[derive(Clone, Debug)]
pub(crate) struct Outline {
    pub anchor: usize,
    pub dtype: DType,
    pub spatial: Vec<i64>,
    pub reduced: Vec<i64>,
    tensors: usize,
}

impl Outline {
    pub fn of(task: &Task) -> Outline {
        let tensors = task.tensors();
        let reduced = |index: usize| -> Vec<i64> {
            let reduction = tensors[index].compute().and_then(|compute| compute.reduction.as_ref());
            reduction.iter().flat_map(|it| &it.axes).map(|axis| axis.extent).collect()
        };
        let work = |index: &usize| {
            reduced(*index).into_iter().fold(tensors[*index].elements(), i64::saturating_mul)
        };
        let computes = (0..tensors.len()).filter(|index| tensors[*index].compute().is_some());
        let anchor = computes.max_by_key(work).unwrap_or(0);
        Outline {
            anchor,
            dtype: tensors[anchor].dtype,
            spatial: tensors[anchor].shape.clone(),
            reduced: reduced(anchor),
            tensors: tensors.len(),
        }
    }

    /// `None` when the loop nests differ too much for answers to mean the same.
    pub fn distance(&self, other: &Outline) -> Option<f32> {
        let form = |it: &Outline| (it.dtype, it.spatial.len(), it.reduced.len());
        let extents =
            self.spatial.iter().zip(&other.spatial).chain(self.reduced.iter().zip(&other.reduced));
        (form(self) == form(other)).then(|| {
            let sizes: f32 = extents.map(|(a, b)| distance(*a, *b)).sum();
            sizes + PER_TENSOR * self.tensors.abs_diff(other.tensors) as f32
        })
    }

    /// The items whose outlines are comparable with this one, closest first.
    pub fn closest<'a, T>(&self, others: impl Iterator<Item = (&'a Outline, T)>) -> Vec<T> {
        let mut ranked: Vec<_> =
            others.filter_map(|(outline, item)| Some((self.distance(outline)?, item))).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, item)| item).collect()
    }
}
