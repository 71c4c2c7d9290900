//! New schedules from old ones. Answers change and the steps are derived again, so all are legal.

use rand::Rng;

use crate::candidate::{Answer, Candidate, answer_to, follow};
use crate::decision::{Decision, DecisionKey};
use crate::space::Space;

/// How often a mutation changes a second decision, which crosses ridges that one change cannot.
const SECOND_CHANGE: f64 = 0.35;
/// How often a changed decision moves to an adjacent value rather than to any.
const SMALL_STEP: f64 = 0.5;
/// How often a crossover turns to the other parent before a decision.
const PARENT_SWAP: f64 = 0.3;
/// A decision with this few values is taken for a list of options, all next to each other.
const FEW_CHOICES: usize = 5;

impl Space {
    /// Changes one or two of the parent's answers, and keeps the others as near as is legal.
    pub fn mutate(&self, parent: &[Answer], rng: &mut impl Rng) -> Candidate {
        if parent.is_empty() {
            return self.sample(rng);
        }
        let first = one_to_change(parent, rng);
        let second = match rng.random_bool(SECOND_CHANGE) {
            true => one_to_change(parent, rng),
            false => first,
        };
        self.candidate(|decision, _| match answer_to(parent, decision.key) {
            Some(value) if decision.key == first || decision.key == second => {
                another(decision, decision.nearest(value), rng)
            }
            Some(value) => decision.nearest(value),
            None => decision.draw(rng, |_, choice| choice.prior),
        })
    }

    /// Takes runs of answers from each parent in turn, since adjacent decisions work together.
    pub fn crossover(&self, a: &[Answer], b: &[Answer], rng: &mut impl Rng) -> Candidate {
        let mut parents = [a, b];
        self.candidate(|decision, _| {
            if rng.random_bool(PARENT_SWAP) {
                parents.swap(0, 1);
            }
            follow(decision, parents.iter().find_map(|parent| answer_to(parent, decision.key)))
        })
    }

    /// The schedule whose answer number `index` is at `position`, and otherwise like the parent.
    pub fn changed(&self, parent: &[Answer], index: usize, position: usize) -> Candidate {
        self.candidate(|decision, before| match before.len() == index {
            true => position.min(decision.choices.len() - 1),
            false => follow(decision, answer_to(parent, decision.key)),
        })
    }

    /// Every schedule that is at most `reach` positions away in one decision.
    pub fn neighbours(&self, parent: &[Answer], reach: usize) -> impl Iterator<Item = Candidate> {
        parent.iter().enumerate().flat_map(move |(index, answer)| {
            let reach = if answer.choices <= FEW_CHOICES { FEW_CHOICES } else { reach };
            (0..answer.choices)
                .filter(move |position| (1..=reach).contains(&position.abs_diff(answer.position)))
                .map(move |position| self.changed(parent, index, position))
        })
    }
}

/// Foregone decisions are many and seldom worth changing, so one that is drawn is drawn again.
fn one_to_change(parent: &[Answer], rng: &mut impl Rng) -> DecisionKey {
    let mut draw = || parent[rng.random_range(0..parent.len())];
    let first = draw();
    if first.is_foregone { draw().key } else { first.key }
}

fn another(decision: Decision<'_>, current: usize, rng: &mut impl Rng) -> usize {
    let reach = if rng.random_bool(SMALL_STEP) { 1 } else { usize::MAX };
    // The root flattens the priors, so that measurements can overrule them.
    decision.draw(rng, |position, choice| match position.abs_diff(current) {
        steps if (1..=reach).contains(&steps) => choice.prior.sqrt(),
        _ => 0.0,
    })
}
