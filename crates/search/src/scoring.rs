//! Predicted times: the analytic estimate, corrected by trained trees and by this run's trees.

use tune_cost::{Conditions, Description, Forest, GpuConstants, describe};
use tune_schedule::State;
use tune_sketch::{Candidate, Space};

use crate::model::{Model, Trees, sum};
use crate::past::fingerprint;

/// Predicts the times of one task's schedules.
#[derive(Clone, Copy)]
pub struct Scorer<'a> {
    pub(crate) space: &'a Space,
    pub(crate) conditions: Conditions,
    constants: GpuConstants,
    trained: Trees<'a>,
    adapted: &'a [Forest],
}

/// A candidate with its prediction.
#[derive(Clone, Debug)]
pub struct Scored {
    pub candidate: Candidate,
    /// The logarithm of the predicted seconds.
    pub score: f32,
    pub(crate) fingerprint: u64,
}

impl Scored {
    pub fn predicted_seconds(&self) -> f64 {
        f64::from(self.score).exp()
    }
}

impl<'a> Scorer<'a> {
    pub fn new(space: &'a Space, conditions: Conditions, model: &'a Model) -> Scorer<'a> {
        let (constants, trained) = (model.gpu_constants(), model.trees(space.target()));
        Scorer { space, conditions, constants, trained, adapted: &[] }
    }

    pub(crate) fn with_adapted(self, adapted: &'a [Forest]) -> Scorer<'a> {
        Scorer { adapted, ..self }
    }

    pub fn score(&self, candidate: Candidate) -> Scored {
        let score = self.log_seconds(&candidate.state);
        Scored { score, fingerprint: fingerprint(candidate.state.steps()), candidate }
    }

    pub fn seconds(&self, state: &State) -> f64 {
        f64::from(self.log_seconds(state)).exp()
    }

    pub(crate) fn log_seconds(&self, state: &State) -> f32 {
        let (features, trained) = self.describe(state);
        trained + self.correction(&features)
    }

    pub(crate) fn description(&self, state: &State) -> Description {
        describe(state, self.space.target(), self.conditions, &self.constants)
    }

    /// A schedule's features, and its score before this run's corrections.
    pub(crate) fn describe(&self, state: &State) -> (Vec<f32>, f32) {
        let description = self.description(state);
        let (estimate, correction) = self.terms(&description);
        (description.features, estimate + correction)
    }

    /// The logarithm of the analytic estimate, and what the trained trees add to it.
    pub(crate) fn terms(&self, description: &Description) -> (f32, f32) {
        (description.estimate_seconds.ln() as f32, self.trained.predict(&description.features))
    }

    pub(crate) fn correction(&self, features: &[f32]) -> f32 {
        sum(self.adapted, features)
    }
}
