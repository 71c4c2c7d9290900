//! Records that rank ahead of earlier times, whatever the machine's speed was then.

use crate::trial::Trial;

/// A task's best program, as a survey or a final comparison of the whole network found it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FreshStart {
    pub run: Option<f64>,
    pub timestamp: f64,
    pub seconds: f64,
    continues: Option<f64>,
}

impl FreshStart {
    /// `None` for any other trial. `run` is when the trial's run began.
    pub fn of(trial: &Trial, run: Option<f64>) -> Option<FreshStart> {
        let seconds = trial
            .outcome
            .measured_seconds()
            .filter(|_| trial.in_network && trial.control.is_none())?;
        Some(FreshStart { run, timestamp: trial.timestamp?, seconds, continues: trial.continues })
    }

    /// Whether it was chosen in the knowledge of a trial: one of its own run, or of those that its run
    /// continued. The trials of unrelated runs rank by their times.
    pub fn follows(&self, run: Option<f64>, timestamp: Option<f64>) -> bool {
        let Some(then) = timestamp.filter(|then| *then < self.timestamp) else { return false };
        let was_continued = self
            .continues
            .zip(self.run)
            .is_some_and(|(first, began)| (first..began).contains(&then));
        was_continued || (run.is_some() && run == self.run)
    }
}
