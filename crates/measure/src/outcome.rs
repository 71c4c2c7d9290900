//! What became of a program on a device.

use tune_records::{Failure, FailureKind};

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The answer was right.
    Timed(Timing),
    /// The answer was right, and no time was asked for or the device has none to give.
    Checked,
    /// The evaluator's turn ended before it could judge the answer. Asking again gives it another.
    Unchecked,
    Failed(Failure),
}

impl Outcome {
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Outcome::Timed(timing) => Some(timing.seconds()),
            _ => None,
        }
    }

    pub fn failure_kind(&self) -> Option<FailureKind> {
        match self {
            Outcome::Failed(failure) => Some(failure.kind),
            _ => None,
        }
    }

    pub fn is_right(&self) -> bool {
        matches!(self, Outcome::Timed(_) | Outcome::Checked)
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Outcome {
        Outcome::Failed(failure)
    }
}

/// As the log keeps it.
impl From<Outcome> for tune_records::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Timed(timing) => {
                Self::Timed { seconds: timing.seconds(), samples: timing.samples }
            }
            Outcome::Checked => Self::Checked,
            Outcome::Unchecked => Self::Unmeasured,
            Outcome::Failed(failure) => Self::Failed(failure),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Timed(timing) => write!(f, "took {:.4} ms", timing.seconds() * 1e3),
            Outcome::Checked => f.write_str("gave the right answer"),
            Outcome::Unchecked => f.write_str("is not yet checked"),
            Outcome::Failed(Failure { kind, reason }) => match kind {
                FailureKind::Refused => write!(f, "is refused: {reason}"),
                FailureKind::NotCompiled => write!(f, "did not compile: {reason}"),
                FailureKind::OverLimit => write!(f, "is over a limit: {reason}"),
                FailureKind::TimedOut => f.write_str("timed out"),
                FailureKind::Wrong => write!(f, "gave a wrong answer: {reason}"),
                FailureKind::Crashed => write!(f, "crashed: {reason}"),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Seconds for one run, each the mean of `number` runs. There is at least one.
    pub samples: Vec<f64>,
    pub number: u32,
}

impl Timing {
    pub fn seconds(&self) -> f64 {
        tune_records::median(&self.samples)
    }

    pub fn fastest(&self) -> f64 {
        self.samples.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// How far the median lies above the fastest sample, as a share of the latter.
    pub fn spread(&self) -> f64 {
        self.seconds() / self.fastest() - 1.0
    }
}
