//! From a batch's measurements to its records, and to its task's best program.

use tune_files::Result;
use tune_measure::Timing;
use tune_records::{Control, Outcome, Trial, median};

use super::batch::{Contender, Incumbent, Pass};

/// What was measured of a program, and of the incumbent beside it.
#[derive(Clone, Debug, Default)]
pub(super) struct Reading {
    pub samples: Vec<f64>,
    /// `None` while the task has no incumbent.
    pub control: Option<Control>,
    pub in_network: bool,
}

impl Reading {
    /// Of a program on its own, beside the incumbent's `samples`, if there are any.
    pub fn alone(timing: Timing, incumbent: Option<&Incumbent>, samples: &[f64]) -> Reading {
        let control = incumbent.map(|it| Control {
            record: it.record,
            samples: samples.into(),
            ..Control::default()
        });
        Reading { samples: timing.samples, control, in_network: false }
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

impl Contender {
    pub fn apparent_seconds(&self) -> f64 {
        self.reading.as_ref().map_or(f64::INFINITY, Reading::apparent_seconds)
    }
}

impl Pass<'_, '_> {
    /// Logs every contender that has a reading, and makes the best of them the incumbent if it won.
    pub fn settle(&mut self, incumbent: &mut Option<Incumbent>) -> Result<()> {
        self.contenders.sort_by_key(|contender| contender.index);
        for Contender { index, code, reading } in std::mem::take(&mut self.contenders) {
            let Some(reading) = reading else { continue };
            let record = reading.seconds();
            self.log_trial(index, reading.into_trial())?;
            if incumbent.as_ref().is_none_or(|incumbent| record < incumbent.record) {
                *incumbent = Some(Incumbent { entry: self.entry(index), code, record });
            }
        }
        Ok(())
    }
}
