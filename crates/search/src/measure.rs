//! What the search needs from whoever runs its candidates.

use std::time::Duration;

use tune_sketch::Candidate;

use crate::scoring::Scored;

/// Candidates for one task.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The job's position in the tuner.
    pub job: usize,
    pub candidates: Vec<Scored>,
    /// The task's default schedule.
    pub default: Candidate,
    /// The best schedule when the batch was chosen, and its seconds.
    pub incumbent: Option<(Candidate, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Right, in this many seconds.
    Timed(f64),
    /// Refused, wrong, crashed or too slow to wait for.
    Failed,
    /// The same code as an earlier candidate, so not a trial.
    Repeat,
    /// Not reached before the run had to stop.
    Skipped,
}

/// What became of a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measured {
    /// One for each candidate.
    pub verdicts: Vec<Verdict>,
    /// The incumbent's seconds, if they were corrected by timing it again.
    pub incumbent_seconds: Option<f64>,
    /// The time that the batch cost.
    pub elapsed: Duration,
    /// No candidate of this task can ever be judged.
    pub hopeless: bool,
    /// The task's right answer is slow to work out, and other tasks should have a turn first.
    pub is_postponed: bool,
}

pub trait Measure {
    type Error;

    /// Another batch is submitted while fewer candidates than this are in flight. With 1, the
    /// search never computes while a batch is measured.
    fn capacity(&self) -> usize;

    /// The most candidates of one task that may be in flight.
    fn task_capacity(&self) -> usize {
        usize::MAX
    }

    fn submit(&mut self, batch: Batch);

    /// Waits for any batch that was submitted and not yet returned.
    fn receive(&mut self) -> Result<(Batch, Measured), Self::Error>;
}
