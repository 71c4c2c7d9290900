//! Coordinate descent on a computed cost, and the default schedules that it finds.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_cost::Conditions;
use tune_schedule::State;
use tune_sketch::{Answer, Candidate, Space, answer_to};

use crate::model::Model;
use crate::scoring::Scorer;

const SAMPLES: usize = 96;
const STARTS: usize = 3;
const SWEEPS: usize = 3;
/// How many values on either side of the present one a sweep tries.
const REACH: usize = 4;
/// A move must gain this much, or the rules' own preference stands.
const LEAST_GAIN: f32 = 0.002;
/// A descent finds where trees are most wrong, and nothing is measured to correct them. So they may
/// predict any slowdown, but no gain above this over a typical schedule, in log seconds.
const MOST_PREDICTED_GAIN: f32 = 0.4;
/// A GPU's estimate was fitted on few of our programs, so the priors count too: an answer below this
/// share of its decision's highest prior must gain this much, in log seconds. So must a schedule
/// that gathers a constant or divides unevenly among the threads, and once for each vast result that it stores.
const UNLIKELY_PRIOR: f32 = 0.1;
const UNLIKELY_PENALTY: f32 = 0.4;

/// A schedule with fewer other answers than this is likely to share a rejected one's fault. The
/// more were rejected, the more must differ.
const LEAST_DIFFERENCES: usize = 2;

/// The schedule that the shipped model chooses without measuring. It is the same on every call.
pub fn default_schedule(space: &Space, conditions: Conditions) -> State {
    default_schedule_by(space, conditions, Model::shipped()).state
}

/// The schedule that `model` chooses without measuring.
pub fn default_schedule_by(space: &Space, conditions: Conditions, model: &Model) -> Candidate {
    let best = best_unlike(space, conditions, model, &[]);
    // The whole space asks more questions, and numbers their values otherwise.
    space.nearest(|key| answer_to(&best.answers, key))
}

/// The default schedule, and then others for when the compiler finds fault with it. Each is the
/// best that is unlike those before it.
pub fn default_schedules(space: &Space, conditions: Conditions) -> impl Iterator<Item = State> {
    let mut earlier = Vec::new();
    std::iter::repeat_with(move || {
        let next = best_unlike(space, conditions, Model::shipped(), &earlier);
        earlier.push(next.answers);
        next.state
    })
}

fn best_unlike(
    space: &Space,
    conditions: Conditions,
    model: &Model,
    rejected: &[Vec<Answer>],
) -> Candidate {
    let space = &space.without_long_shots();
    let model = model.for_defaults(space.target());
    let scorer = Scorer::new(space, conditions, model);
    let proposer = model.proposer(space.target());
    let proposer = proposer.for_space(space);
    let mut rng = SmallRng::seed_from_u64(0);
    let mut starts = vec![proposer.likeliest(), space.likeliest()];
    starts.extend((0..SAMPLES).map(|_| proposer.sample(&mut rng)));
    let some = starts.iter().step_by(SAMPLES / 16);
    let mut corrections: Vec<f32> =
        some.map(|start| scorer.terms(&scorer.description(&start.state)).1).collect();
    corrections.sort_by(f32::total_cmp);
    let floor = corrections[corrections.len() / 2] - MOST_PREDICTED_GAIN;
    let uses_priors = space.target().is_simt();
    lowest(space, starts, |candidate| {
        let description = scorer.description(&candidate.state);
        let (estimate, correction) = scorer.terms(&description);
        let is_unlikely = uses_priors && space.least_prior(&candidate.answers) < UNLIKELY_PRIOR;
        let likeness = |answers: &Vec<Answer>| {
            let differs = |it: &&Answer| answer_to(answers, it.key) != Some(it.value);
            let wanted = LEAST_DIFFERENCES + rejected.len() / 2;
            wanted.saturating_sub(candidate.answers.iter().filter(differs).count())
        };
        let penalties = usize::from(is_unlikely)
            + usize::from(description.gathers_constant)
            + usize::from(description.divides_unevenly)
            + candidate.state.vast_results()
            + 2 * rejected.iter().map(likeness).sum::<usize>();
        estimate + correction.max(floor) + UNLIKELY_PENALTY * penalties as f32
    })
}

/// Descends from the few cheapest of `starts`, which must not be empty.
pub(crate) fn lowest(
    space: &Space,
    starts: Vec<Candidate>,
    cost: impl Fn(&Candidate) -> f32,
) -> Candidate {
    let mut starts: Vec<_> = starts.into_iter().map(|start| (cost(&start), start)).collect();
    starts.sort_by(|a, b| a.0.total_cmp(&b.0));
    starts.dedup_by(|a, b| a.1.answers == b.1.answers);
    let ends = starts.into_iter().take(STARTS).map(|start| descend(space, start, &cost));
    ends.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a start").1
}

fn descend(
    space: &Space,
    mut best: (f32, Candidate),
    cost: &impl Fn(&Candidate) -> f32,
) -> (f32, Candidate) {
    for _ in 0..SWEEPS {
        let before = best.0;
        let mut index = 0;
        while let Some(answer) = best.1.answers.get(index).copied() {
            let parent = best.1.answers.clone();
            let near = |position: &usize| (1..=REACH).contains(&position.abs_diff(answer.position));
            for position in (0..answer.choices).filter(near) {
                let moved = space.changed(&parent, index, position);
                let moved_cost = cost(&moved);
                if moved_cost < best.0 - LEAST_GAIN {
                    best = (moved_cost, moved);
                }
            }
            index += 1;
        }
        if best.0 == before {
            break;
        }
    }
    best
}
