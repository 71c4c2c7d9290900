//! From a program's measurements to its record.

use tune_measure::Timing;
use tune_records::{Control, Outcome, Trial, median};

/// What was measured of a program, and of the incumbent beside it.
#[derive(Clone, Debug, Default)]
pub(super) struct Reading {
    pub samples: Vec<f64>,
    /// `None` while the task has no incumbent.
    pub control: Option<Control>,
    pub in_network: bool,
}

impl Reading {
    /// Of a program on its own, beside the `samples` of the incumbent, if one has a `record`.
    pub fn alone(timing: Timing, record: Option<f64>, samples: &[f64]) -> Reading {
        let control =
            record.map(|record| Control { record, samples: samples.into(), ..Control::default() });
        Reading { samples: timing.samples, control, in_network: false }
    }

    /// Of a program in the network, where it had no rival.
    pub fn in_place(samples: Vec<f64>) -> Reading {
        Reading { samples, control: None, in_network: true }
    }

    /// Its time, were it no matter of luck.
    pub fn apparent_seconds(&self) -> f64 {
        self.control.as_ref().map_or(median(&self.samples), |it| it.without_drift(&self.samples))
    }

    /// The time that ranks it, as a reader of the log derives it.
    pub fn seconds(&self) -> f64 {
        self.control.as_ref().map_or(median(&self.samples), |it| it.estimate(&self.samples))
    }

    /// A trial that lacks only its schedule.
    pub fn into_trial(self) -> Trial {
        let outcome = Outcome::Timed { seconds: self.seconds(), samples: self.samples };
        Trial { outcome, control: self.control, in_network: self.in_network, ..Trial::default() }
    }
}
