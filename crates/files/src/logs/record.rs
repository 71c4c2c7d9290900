//! A trial together with what it refers to, whichever format it came in.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tune_ir::{TaskHash, WeightedTask};
use tune_records::FailureKind::Refused;
use tune_records::{Device, Failure, Trial};
use tune_schedule::State;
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
    pub fn replay(&self) -> Result<State, Failure> {
        let definition = self.task.definition.as_ref();
        let definition = definition.ok_or_else(|| {
            Refused.because("its task is not defined; pass the dump that it is from")
        })?;
        State::replay(&definition.task, &self.trial.steps).map_err(|error| Refused.because(error))
    }

    /// Why TVM could not replay it, if it could not.
    pub fn tvm_refusal(&self) -> Option<String> {
        tvm_refusal(&self.task.definition.as_ref()?.task, &self.trial.steps)
    }
}

/// A failure's reason with `N` for each number, so that failures of one cause count together.
pub fn without_numbers(reason: &str) -> String {
    let characters: Vec<char> = reason.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect()
}
