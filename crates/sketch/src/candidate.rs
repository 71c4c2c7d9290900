//! Schedules together with the answers that derived them.

use rand::Rng;
use tune_schedule::State;

use crate::decision::{Choice, Chooser, Decision, DecisionKey};
use crate::space::Space;

/// What was chosen for one decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Answer {
    pub key: DecisionKey,
    pub value: i64,
    /// Where the value stood among the legal ones.
    pub position: usize,
    /// How many values were legal.
    pub choices: usize,
    /// Whether all of them but one were long shots.
    pub is_foregone: bool,
}

/// A legal schedule.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// In the order of asking.
    pub answers: Vec<Answer>,
    pub state: State,
}

/// The value that `answers` give to a decision.
pub fn answer_to(answers: &[Answer], key: DecisionKey) -> Option<i64> {
    answers.iter().find(|answer| answer.key == key).map(|answer| answer.value)
}

/// How far apart two values are. Sizes compare by their ratio.
pub fn distance(a: i64, b: i64) -> f32 {
    let logarithm = |value: i64| (value.unsigned_abs() as f32).ln_1p().copysign(value as f32);
    (logarithm(a) - logarithm(b)).abs()
}

impl Decision<'_> {
    /// The position with the highest prior; the first of equals.
    pub fn likeliest(&self) -> usize {
        self.lowest(|choice| -choice.prior)
    }

    /// The position of `value` if it is legal, or else of the closest that is no long shot.
    pub fn nearest(&self, value: i64) -> usize {
        let exact = self.choices.iter().position(|choice| choice.value == value);
        exact.unwrap_or_else(|| {
            self.lowest(|choice| match choice.is_long_shot {
                true => f32::INFINITY,
                false => distance(choice.value, value),
            })
        })
    }

    /// A position drawn in proportion to `weight`, which is given the position and its choice.
    pub fn draw(&self, rng: &mut impl Rng, weight: impl Fn(usize, &Choice) -> f32) -> usize {
        let weights = || self.choices.iter().enumerate().map(|(at, choice)| weight(at, choice));
        let mut left = rng.random::<f32>() * weights().sum::<f32>();
        let drawn = weights().position(|weight| {
            left -= weight;
            left < 0.0
        });
        drawn.unwrap_or_else(|| self.likeliest())
    }

    fn lowest(&self, score: impl Fn(&Choice) -> f32) -> usize {
        let scores = self.choices.iter().map(score).enumerate();
        scores.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(position, _)| position)
    }
}

struct Recorder<F> {
    pick: F,
    answers: Vec<Answer>,
}

impl<F: FnMut(Decision<'_>, &[Answer]) -> usize> Chooser for Recorder<F> {
    fn choose(&mut self, decision: Decision<'_>) -> usize {
        let position = (self.pick)(decision, &self.answers);
        self.answers.push(Answer {
            key: decision.key,
            value: decision.choices[position].value,
            position,
            choices: decision.choices.len(),
            is_foregone: decision.choices.iter().filter(|it| !it.is_long_shot).count() == 1,
        });
        position
    }
}

impl Space {
    /// Derives a schedule from `pick`, which sees each decision and the answers so far.
    pub fn candidate(&self, pick: impl FnMut(Decision<'_>, &[Answer]) -> usize) -> Candidate {
        let mut recorder = Recorder { pick, answers: Vec::with_capacity(32) };
        let state = self.derive(&mut recorder);
        Candidate { answers: recorder.answers, state }
    }

    /// The schedule that the rules themselves favour.
    pub fn likeliest(&self) -> Candidate {
        self.candidate(|decision, _| decision.likeliest())
    }

    /// A schedule drawn by the rules' priors.
    pub fn sample(&self, rng: &mut impl Rng) -> Candidate {
        self.candidate(|decision, _| decision.draw(rng, |_, choice| choice.prior))
    }

    /// A schedule drawn with no regard for the priors, which reaches the odd corners of the space.
    pub fn sample_evenly(&self, rng: &mut impl Rng) -> Candidate {
        self.candidate(|decision, _| rng.random_range(0..decision.choices.len()))
    }

    /// The least of the priors of these answers, each as a share of its decision's highest.
    pub fn least_prior(&self, answers: &[Answer]) -> f32 {
        let mut least = 1.0f32;
        self.candidate(|decision, _| {
            let position = follow(decision, answer_to(answers, decision.key));
            let prior = |position: usize| decision.choices[position].prior;
            least = least.min(prior(position) / prior(decision.likeliest()));
            position
        });
        least
    }

    /// The legal schedule that is closest to the `wanted` values. The rules decide the rest.
    pub fn nearest(&self, wanted: impl Fn(DecisionKey) -> Option<i64>) -> Candidate {
        self.candidate(|decision, _| follow(decision, wanted(decision.key)))
    }
}

pub(crate) fn follow(decision: Decision<'_>, wanted: Option<i64>) -> usize {
    wanted.map_or_else(|| decision.likeliest(), |value| decision.nearest(value))
}
