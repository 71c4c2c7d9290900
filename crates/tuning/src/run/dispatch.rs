//! Gives each batch a thread, so that compiling, timing and searching overlap where they may.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;

use tune_files::{Error, Result};
use tune_search::{Batch, Measure, Measured};

use super::batch::Trials;

/// Programs in flight for each device and each compiler: one at work, and the rest of its batch.
const PER_DEVICE: usize = 4;
const PER_COMPILER: usize = 2;
const SPARE: usize = 8;

type Report = Result<(Batch, Measured)>;

pub(super) struct Dispatcher<'scope, 'env, 'run> {
    scope: &'scope Scope<'scope, 'env>,
    trials: &'scope Trials<'run>,
    reports: (Sender<Report>, Receiver<Report>),
}

impl<'scope, 'env, 'run> Dispatcher<'scope, 'env, 'run> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, trials: &'scope Trials<'run>) -> Self {
        Dispatcher { scope, trials, reports: channel() }
    }
}

impl Measure for Dispatcher<'_, '_, '_> {
    type Error = Error;

    fn capacity(&self) -> usize {
        match self.trials.devices.filter(|_| !self.trials.is_estimating) {
            Some(devices) if !devices.shares_this_cpu() => {
                PER_DEVICE * devices.count() + PER_COMPILER * self.trials.compiler.width() + SPARE
            }
            // One batch at a time, so nothing runs beside a kernel that is being timed.
            _ => 1,
        }
    }

    fn submit(&mut self, batch: Batch) {
        let (trials, sender) = (self.trials, self.reports.0.clone());
        self.scope.spawn(move || {
            // The receiver is gone only when the run has already failed.
            let report = |report: Report| drop(sender.send(report));
            let judge =
                || trials.judge(&batch, |result| report(result.map(|it| (batch.clone(), it))));
            // Without a report the search would wait for ever.
            if catch_unwind(AssertUnwindSafe(judge)).is_err() {
                report(Err(Error::bug("a trial could not be finished")));
            }
        });
    }

    fn receive(&mut self) -> Report {
        self.reports.1.recv().map_err(Error::bug)?
    }
}
