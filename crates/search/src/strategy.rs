//! Choosing a task's next batch.

use std::collections::HashSet;

use rand::rngs::SmallRng;
use tune_cost::Forest;
use tune_sketch::{Answer, Candidate};

use crate::evolve::{Evolution, child};
use crate::local::{self, Known};
use crate::model::Model;
use crate::options::{Options, Strategy};
use crate::past::fingerprint;
use crate::proposer::Proposer;
use crate::scoring::{Scored, Scorer};
use crate::task_search::TaskSearch;

const ELITES: usize = 12;
/// The Gaussian process sees this many of the fastest trials, and as many of the latest.
const KNOWN: usize = 48;
/// The standard deviations that a candidate's confidence bound takes off its predicted score: early
/// on, and in the descent.
const EXPLORATION: f32 = 1.0;
const FINAL_EXPLORATION: f32 = 0.3;
/// A stalled task adds one standard deviation for so many trials without a gain, up to a limit.
const STALE_PER_EXPLORATION: f32 = 8.0;
const MOST_EXPLORATION: f32 = 4.0;
/// Draws for each place in a batch, before the grid is searched for what is left of the space.
const DRAWS: usize = 32;
/// How far the grid is walked for one batch, past schedules that were already tried.
const GRID_STEPS: usize = 50_000;

/// What a task's turn is given.
pub(crate) struct Turn<'a> {
    pub options: &'a Options,
    pub model: &'a Model,
    pub adapted: &'a [Forest],
    pub proposer: &'a Proposer,
    /// The best schedules of similar tasks, moved to this one.
    pub hints: Vec<Candidate>,
    pub count: usize,
    /// How many schedules may be scored.
    pub effort: usize,
    /// The budget is nearly spent, so only small steps from the best can still pay.
    pub finishing: bool,
}

/// A batch that is being filled with untried schedules.
struct Picks {
    candidates: Vec<Candidate>,
    fingerprints: HashSet<u64>,
    count: usize,
}

impl Picks {
    fn missing(&self) -> usize {
        self.count - self.candidates.len()
    }

    fn offer(&mut self, task: &TaskSearch, candidate: Candidate) {
        let fingerprint = fingerprint(candidate.state.steps());
        if !task.tried.contains_key(&fingerprint) && self.fingerprints.insert(fingerprint) {
            self.candidates.push(candidate);
        }
    }

    fn draw(&mut self, task: &TaskSearch, mut make: impl FnMut() -> Candidate) {
        for _ in 0..DRAWS * self.missing() {
            if self.missing() > 0 {
                self.offer(task, make());
            }
        }
    }
}

/// Up to `turn.count` untried schedules. Fewer only when the space holds no more.
pub(crate) fn next_batch(
    task: &mut TaskSearch,
    turn: Turn<'_>,
    rng: &mut SmallRng,
) -> Vec<Candidate> {
    let mut picks =
        Picks { candidates: Vec::new(), fingerprints: HashSet::new(), count: turn.count };
    while picks.missing() > 0
        && let Some(start) = task.warm_starts.as_mut().and_then(Vec::pop)
    {
        picks.offer(task, start);
    }

    let (space, strategy) = (&task.space, turn.options.strategy);
    let elites: Vec<&[Answer]> = task.elites(ELITES).into_iter().map(|elite| elite.0).collect();
    match (strategy, turn.options.unguided) {
        (Strategy::Evolve | Strategy::Propose, false) => {
            guide(task, turn, &elites, &mut picks, rng)
        }
        (Strategy::Evolve, true) if elites.len() > ELITES / 2 => {
            picks.draw(task, || child(space, &elites, rng));
        }
        (Strategy::Propose, true) => {
            let proposer = turn.proposer.for_space(space);
            picks.draw(task, || proposer.sample(rng));
        }
        (Strategy::Evolve | Strategy::Random | Strategy::Grid, _) => {}
    }
    if strategy != Strategy::Grid {
        picks.draw(task, || space.sample(rng));
        picks.draw(task, || space.sample_evenly(rng));
    }
    let mut steps = 0..GRID_STEPS;
    while picks.missing() > 0
        && let Some(candidate) = steps.next().and_then(|_| task.grid.advance(&task.space))
    {
        picks.offer(task, candidate);
    }
    picks.candidates
}

fn guide(
    task: &TaskSearch,
    mut turn: Turn<'_>,
    elites: &[&[Answer]],
    picks: &mut Picks,
    rng: &mut SmallRng,
) {
    let scorer = Scorer::new(&task.space, task.conditions, turn.model).with_adapted(turn.adapted);
    let evolution = Evolution {
        scorer,
        proposer: turn.proposer.for_space(&task.space),
        elites,
        is_tried: &|fingerprint| task.tried.contains_key(&fingerprint),
    };
    let known = known(task, &scorer);
    let evolving = turn.options.strategy == Strategy::Evolve;
    if evolving && turn.finishing {
        choose(task, &known, evolution.descent(), FINAL_EXPLORATION, picks);
    }
    if evolving && task.trials < ELITES && picks.missing() > 1 && !turn.hints.is_empty() {
        // What won on the most similar task is worth a trial, whatever the model says.
        picks.offer(task, turn.hints[0].clone());
    }
    if picks.missing() > 0 {
        let shortlist = if evolving {
            turn.hints
                .extend(elites.iter().take(1).flat_map(|best| task.space.neighbours(best, 1)));
            evolution.shortlist(turn.hints, turn.effort, rng)
        } else {
            evolution.proposals(turn.effort, rng)
        };
        let exploration =
            (EXPLORATION + task.stale as f32 / STALE_PER_EXPLORATION).min(MOST_EXPLORATION);
        choose(
            task,
            &known,
            shortlist,
            if turn.finishing { FINAL_EXPLORATION } else { exploration },
            picks,
        );
    }
}

fn known<'a>(task: &'a TaskSearch, scorer: &Scorer<'_>) -> Vec<Known<'a>> {
    let fast = task.elites(KNOWN).last().map_or(0.0, |elite| elite.1);
    let latest = task.kept.len().saturating_sub(KNOWN);
    let trials = task.kept.iter().zip(task.examples()).enumerate();
    let informative = trials.filter(|(index, (trial, _))| {
        let is_fast = trial.seconds.is_some_and(|seconds| seconds < fast);
        !trial.answers.is_empty() && (*index >= latest || is_fast)
    });
    let known = informative.map(|(_, (trial, example))| Known {
        answers: &trial.answers,
        error: example.error - scorer.correction(example.features),
    });
    known.collect()
}

fn choose(
    task: &TaskSearch,
    known: &[Known<'_>],
    mut shortlist: Vec<Scored>,
    exploration: f32,
    picks: &mut Picks,
) {
    shortlist.retain(|scored| !picks.fingerprints.contains(&scored.fingerprint));
    let offers: Vec<_> = shortlist.iter().map(|it| (&it.candidate.answers[..], it.score)).collect();
    for position in local::pick(known, &offers, picks.missing(), exploration) {
        picks.offer(task, shortlist[position].candidate.clone());
    }
}
