//! Carrying good schedules to another task or target.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_ir::Task;
use tune_schedule::{State, lower};
use tune_sketch::{Candidate, Space};

use crate::climb::lowest;
use crate::outline::Outline;
use crate::past::{Past, StoredAnswer};
use crate::scoring::Scorer;

/// How many of the most similar donors a task takes from, and how many schedules from each.
const TAKEN: [usize; 3] = [4, 2, 1];

/// A task's trials from another run, on a target of the same kind.
#[derive(Clone, Debug)]
pub struct Donor {
    pub task: Arc<Task>,
    /// The most promising first.
    pub trials: Vec<Past>,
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

/// Warm starts for a task from the donors most like it, the most promising first.
pub(crate) fn warm_starts(scorer: &Scorer<'_>, donors: &[(Outline, Donor)]) -> Vec<Candidate> {
    let space = scorer.space;
    let mut closest = Outline::of(space.task()).closest(donors.iter().map(|pair| (&pair.0, pair)));
    let identity = space.task().identity();
    closest.truncate(4 * TAKEN.len());
    closest.sort_by_cached_key(|(_, donor)| donor.task.identity() != identity);

    let mut warm_starts = Vec::new();
    for ((outline, donor), count) in closest.into_iter().zip(TAKEN) {
        for past in donor.trials.iter().take(count) {
            if !past.answers.is_empty() {
                warm_starts.push(carry(space, outline, &past.answers));
            } else if let Ok(state) = State::replay(&donor.task, &past.steps) {
                warm_starts.push(imitate(scorer, &state));
                if donor.task.identity() == identity {
                    let as_it_is = past.restore(space);
                    warm_starts
                        .extend(as_it_is.filter(|it| lower(&it.state, space.target()).is_ok()));
                }
            }
        }
    }
    warm_starts
}
