//! One schedule, and what became of it.

use std::cmp::Ordering;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tune_schedule::{LowerError, Step};

use crate::control::{Control, median};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trial {
    pub steps: Vec<Step>,
    pub outcome: Outcome,
    /// The decisions that derived the steps, from which a later search can go on.
    pub decisions: Vec<Decision>,
    /// Whether it was timed with its constants out of the caches.
    pub cold_constants: bool,
    /// Whether it is the task's default schedule.
    pub is_default: bool,
    /// Whether it was timed in its places in the running network.
    pub in_network: bool,
    /// Whether it is part of the network that won a run's final comparison.
    pub is_chosen: bool,
    /// The timestamp of the earliest trial that its run went on from, if it was timed with no control.
    pub continues: Option<f64>,
    /// Trials of one run that share a number were timed together.
    pub batch: Option<u64>,
    /// What it was timed beside. The outcome's seconds are then [`Control::estimate`].
    pub control: Option<Control>,
    /// What the model expected, before the measurement.
    pub predicted_seconds: Option<f64>,
    /// When it ended, in seconds since 1970. A [`LogWriter`](crate::LogWriter) fills this in.
    pub timestamp: Option<f64>,
}

impl Trial {
    pub fn new(steps: Vec<Step>, outcome: Outcome) -> Trial {
        Trial { steps, outcome, ..Trial::default() }
    }

    /// The time as it was measured, with no allowance for drift.
    pub fn raw_seconds(&self) -> Option<f64> {
        match &self.outcome {
            Outcome::Timed { samples, .. } if self.control.is_some() => Some(median(samples)),
            outcome => outcome.measured_seconds(),
        }
    }
}

/// A kind, a tensor, an axis, and the value chosen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision(pub String, pub u16, pub u16, pub i64);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Outcome {
    /// The answer was right. `seconds` ranks it, and each of the `samples` is the time of one run.
    Timed {
        seconds: f64,
        samples: Vec<f64>,
    },
    /// A model's guess. The program did not run.
    Estimated {
        seconds: f64,
    },
    /// The answer was right, on a device that gives no times.
    Checked,
    #[default]
    Unmeasured,
    Failed(Failure),
}

impl Outcome {
    /// Measured or estimated.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Outcome::Timed { seconds, .. } | Outcome::Estimated { seconds } => Some(*seconds),
            _ => None,
        }
    }

    pub fn measured_seconds(&self) -> Option<f64> {
        self.seconds().filter(|_| !self.is_estimate())
    }

    pub fn is_estimate(&self) -> bool {
        matches!(self, Outcome::Estimated { .. })
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Outcome::Failed(_))
    }

    /// Whether it comes from trying the program on a device.
    pub fn was_tried(&self) -> bool {
        !matches!(self, Outcome::Estimated { .. } | Outcome::Unmeasured)
    }

    /// The better outcome is the lesser. An estimate never outranks a measurement.
    pub fn rank(&self, other: &Outcome) -> Ordering {
        let class = |outcome: &Outcome| match outcome {
            Outcome::Timed { .. } => 0,
            Outcome::Estimated { .. } => 1,
            Outcome::Checked => 2,
            Outcome::Unmeasured => 3,
            Outcome::Failed(_) => 4,
        };
        let seconds = |outcome: &Outcome| outcome.seconds().unwrap_or_default();
        class(self).cmp(&class(other)).then(seconds(self).total_cmp(&seconds(other)))
    }

    /// Its word in the log.
    pub fn name(&self) -> &'static str {
        match self {
            Outcome::Timed { .. } => "timed",
            Outcome::Estimated { .. } => "estimated",
            Outcome::Checked => "checked",
            Outcome::Unmeasured => "unmeasured",
            Outcome::Failed(Failure { kind, .. }) => kind.name(),
        }
    }
}

/// Why a schedule has no time, at whichever step from lowering to running it failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{reason}")]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
}

impl From<LowerError> for Failure {
    fn from(error: LowerError) -> Failure {
        match error {
            LowerError::Bug(cause) => FailureKind::NotCompiled
                .because(format_args!("lowering made an invalid program: {cause}")),
            refused => FailureKind::Refused.because(refused),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FailureKind {
    /// The steps do not apply, or do not lower.
    Refused,
    NotCompiled,
    /// It needs more of something than the device has.
    OverLimit,
    TimedOut,
    Wrong,
    Crashed,
}

impl FailureKind {
    pub fn because(self, reason: impl Display) -> Failure {
        Failure { kind: self, reason: format!("{reason:#}") }
    }

    /// Whether it is our mistake, and not the schedule's or the device's.
    pub fn is_bug(self) -> bool {
        matches!(self, FailureKind::Wrong | FailureKind::Crashed | FailureKind::NotCompiled)
    }

    pub(crate) const ALL: [FailureKind; 6] = {
        use FailureKind::*;
        [Refused, NotCompiled, OverLimit, TimedOut, Wrong, Crashed]
    };

    pub fn name(self) -> &'static str {
        match self {
            FailureKind::Refused => "refused",
            FailureKind::NotCompiled => "not_compiled",
            FailureKind::OverLimit => "over_limit",
            FailureKind::TimedOut => "timed_out",
            FailureKind::Wrong => "wrong",
            FailureKind::Crashed => "crashed",
        }
    }
}
