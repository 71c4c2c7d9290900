//! A trial together with what it refers to, whichever format it came in.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tune_ir::{TaskHash, WeightedTask};
use tune_measure::Identity;
use tune_records::{Decision, Device, Failure, Outcome, Trial};
use tune_schedule::State;
use tune_sketch::{Answer, Candidate};
use tune_target::Target;
use tune_tvm::{AnsorHead, tvm_refusal};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskId {
    Structure(TaskHash),
    /// Ansor's key, for a task that neither the input nor a log of ours defines.
    Key(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedTask {
    pub id: TaskId,
    /// Its position in the workload that the logs were read against.
    pub index: Option<usize>,
    /// That position or, without a workload, its order of appearance in the logs.
    pub number: usize,
    /// Its weight is the workload's, or else 1.
    pub definition: Option<WeightedTask>,
}

impl LoggedTask {
    pub fn name(&self) -> &str {
        match (&self.definition, &self.id) {
            (Some(definition), _) => &definition.task.name,
            (None, TaskId::Key(key)) => key,
            (None, TaskId::Structure(_)) => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub path: Arc<Path>,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub task: Arc<LoggedTask>,
    pub device: Arc<Device>,
    pub trial: Trial,
    pub place: Place,
    /// When its tuning run began, in seconds since 1970.
    pub run: Option<f64>,
    /// How an Ansor record named its task and device.
    pub ansor: Option<Arc<AnsorHead>>,
}

impl Record {
    /// The loop state that the steps give, or why they give none.
    pub fn replay(&self) -> Result<State, String> {
        let definition = self.task.definition.as_ref();
        let definition =
            definition.ok_or("its task is not defined; pass the dump that it is from")?;
        State::replay(&definition.task, &self.trial.steps).map_err(|error| error.to_string())
    }

    /// Why TVM could not replay it, if it could not.
    pub fn tvm_refusal(&self) -> Option<String> {
        tvm_refusal(&self.task.definition.as_ref()?.task, &self.trial.steps)
    }
}

/// A measuring device as the log names it.
pub fn logged_device(identity: &Identity, target: &Target) -> Device {
    Device {
        settings: identity.settings.clone(),
        driver_version: identity.driver_version,
        ..Device::new(&identity.name, target.clone())
    }
}

/// A device's answer as the log keeps it.
pub fn logged_outcome(outcome: &tune_measure::Outcome) -> Outcome {
    use tune_measure::Outcome as Answer;
    let failed = |kind, reason: &str| Outcome::Failed { kind, reason: reason.to_owned() };
    match outcome {
        Answer::Timed(timing) => {
            Outcome::Timed { seconds: timing.seconds(), samples: timing.samples.clone() }
        }
        Answer::Checked => Outcome::Checked,
        Answer::Unchecked => Outcome::Unmeasured,
        Answer::OverLimit(limit) => failed(Failure::OverLimit, limit),
        Answer::TimedOut => failed(Failure::TimedOut, ""),
        Answer::Wrong(mismatch) => failed(Failure::Wrong, mismatch),
        Answer::Crashed(cause) => failed(Failure::Crashed, cause),
    }
}

/// A candidate's answers as the log keeps them.
pub(crate) fn logged_decisions(candidate: &Candidate) -> Vec<Decision> {
    let decision = |Answer { key, value, .. }: &Answer| {
        Decision(key.kind.to_owned(), key.tensor, key.axis, *value)
    };
    candidate.answers.iter().map(decision).collect()
}

/// A failure's reason with `N` for each number, so that failures of one cause count together.
pub(crate) fn without_numbers(reason: &str) -> String {
    let characters: Vec<char> = reason.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect()
}
