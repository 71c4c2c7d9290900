//! Carrying good schedules to another task or target.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_ir::{DType, Task};
use tune_schedule::{State, lower};
use tune_sketch::{Candidate, Space, distance};

use crate::climb::lowest;
use crate::{Past, Scorer, StoredAnswer};

/// How many of the most similar donors a task takes from, and how many schedules from each.
const TAKEN: [usize; 3] = [4, 2, 1];
/// The distance that one more or one fewer tensor adds, beside a doubled extent's 0.7.
const PER_TENSOR: f32 = 0.3;

/// A task's trials from another run, on a target of the same kind.
#[derive(Clone, Debug)]
pub struct Donor {
    pub task: Arc<Task>,
    /// The most promising first.
    pub trials: Vec<Past>,
}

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

/// The nearest legal schedule to `answers`, which were given for a task outlined by `from`.
/// Tensors are matched by their place relative to the heaviest stage.
pub(crate) fn carry(space: &Space, from: &Outline, answers: &[StoredAnswer]) -> Candidate {
    let shift = from.anchor as i64 - Outline::of(space.task()).anchor as i64;
    space.nearest(|key| {
        let alike = answers.iter().filter(|it| it.kind == key.kind && it.axis == key.axis);
        let gap = |it: &&StoredAnswer| i64::from(it.tensor).abs_diff(i64::from(key.tensor) + shift);
        alike.min_by_key(gap).map(|answer| answer.value)
    })
}

/// The legal schedule whose features are most like those of `state`, which has no answers.
pub(crate) fn imitate(scorer: &Scorer<'_>, state: &State) -> Candidate {
    let space = scorer.space;
    let features = |state: &State| scorer.description(state).features;
    let wanted = features(state);
    let mut rng = SmallRng::seed_from_u64(0);
    let starts = (0..48).map(|_| space.sample(&mut rng)).collect();
    let gap = |(a, b): (&f32, &f32)| (a - b).abs() / (1.0 + a.abs().max(b.abs())).sqrt();
    lowest(space, starts, |it| features(&it.state).iter().zip(&wanted).map(gap).sum())
}

/// Openings for a task from the donors most like it, the most promising first.
pub(crate) fn openings(scorer: &Scorer<'_>, donors: &[(Outline, Donor)]) -> Vec<Candidate> {
    let space = scorer.space;
    let mut closest = Outline::of(space.task()).closest(donors.iter().map(|pair| (&pair.0, pair)));
    let identity = space.task().identity();
    closest.truncate(4 * TAKEN.len());
    closest.sort_by_cached_key(|(_, donor)| donor.task.identity() != identity);

    let mut openings = Vec::new();
    for ((outline, donor), count) in closest.into_iter().zip(TAKEN) {
        for past in donor.trials.iter().take(count) {
            if !past.answers.is_empty() {
                openings.push(carry(space, outline, &past.answers));
            } else if let Ok(state) = State::replay(&donor.task, &past.steps) {
                openings.push(imitate(scorer, &state));
                if donor.task.identity() == identity {
                    let as_it_is = past.restore(space);
                    openings.extend(as_it_is.filter(|it| lower(&it.state, space.target()).is_ok()));
                }
            }
        }
    }
    openings
}
