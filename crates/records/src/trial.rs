//! One schedule, and what became of it.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use tune_schedule::Step;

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
    /// What the model expected, before the measurement.
    pub predicted_seconds: Option<f64>,
    /// When it ended, in seconds since 1970. A [`LogWriter`](crate::LogWriter) fills this in.
    pub timestamp: Option<f64>,
}

impl Trial {
    pub fn new(steps: Vec<Step>, outcome: Outcome) -> Trial {
        Trial { steps, outcome, ..Trial::default() }
    }
}

/// A kind, a tensor, an axis, and the value chosen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision(pub String, pub u16, pub u16, pub i64);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Outcome {
    /// The answer was right. `seconds` sums up the `samples`, each the time of one run.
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
    Failed {
        kind: Failure,
        reason: String,
    },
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
        matches!(self, Outcome::Failed { .. })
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
            Outcome::Failed { .. } => 4,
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
            Outcome::Failed { kind, .. } => kind.name(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// The steps do not apply, or do not lower.
    Refused,
    NotCompiled,
    /// It needs more of something than the device has.
    OverLimit,
    TimedOut,
    Wrong,
    Crashed,
}

impl Failure {
    pub(crate) const ALL: [Failure; 6] = {
        use Failure::*;
        [Refused, NotCompiled, OverLimit, TimedOut, Wrong, Crashed]
    };

    pub fn name(self) -> &'static str {
        match self {
            Failure::Refused => "refused",
            Failure::NotCompiled => "not_compiled",
            Failure::OverLimit => "over_limit",
            Failure::TimedOut => "timed_out",
            Failure::Wrong => "wrong",
            Failure::Crashed => "crashed",
        }
    }
}
