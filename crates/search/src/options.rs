//! What a caller chooses about a search.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Mutation and crossover, ranked by the model, and coordinate descent at the end.
    #[default]
    Evolve,
    /// Draws by the rules' priors.
    Random,
    /// Every schedule in turn.
    Grid,
    /// Draws from the learned proposer, ranked by the model.
    Propose,
}

/// Limits on one run. Trials that it resumes from do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub time: Option<Duration>,
    pub trials: Option<usize>,
    pub trials_per_task: Option<usize>,
    /// A task ends after this many trials without a gain.
    pub early_stopping: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub strategy: Strategy,
    /// With no limit at all, the run ends when gains dry up.
    pub budget: Budget,
    pub seed: u64,
    /// Ranks nothing by a model: the baseline that shows what models are worth.
    pub unguided: bool,
    /// Scores a fixed number of schedules for each trial, whatever the clock says, so that one seed
    /// and the same verdicts give the same search.
    pub fixed_effort: bool,
}
