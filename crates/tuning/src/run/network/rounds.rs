//! Gathers the search's batches into rounds, and gives each round a thread.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;

use tune_files::{Error, Result};
use tune_search::{Batch, Measure, Measured};

use super::InNetwork;

/// The candidates of a round. More would share the network's runs better, and be chosen on older results.
const ROUND: usize = 64;
const SMALLEST_ROUND: usize = 8;
/// Each candidate of one task needs a run of the network, so a long network takes fewer.
const PER_TASK: [usize; 2] = [8, 4];
const LONG_NETWORK_SECONDS: f64 = 0.01;
/// Until a round has shown it.
const SECONDS_PER_TRIAL: f64 = 0.03;

type Reports = Result<Vec<(Batch, Measured)>>;

pub(in crate::run) struct Rounds<'scope, 'env, 'run> {
    scope: &'scope Scope<'scope, 'env>,
    network: &'scope InNetwork<'scope, 'run>,
    gathered: VecDeque<Batch>,
    in_flight: usize,
    most_in_flight: usize,
    seconds_per_trial: f64,
    ready: VecDeque<(Batch, Measured)>,
    reports: (Sender<Reports>, Receiver<Reports>),
}

impl<'scope, 'env, 'run> Rounds<'scope, 'env, 'run> {
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        network: &'scope InNetwork<'scope, 'run>,
    ) -> Self {
        let trials = network.trials;
        let most_in_flight = match trials.devices.filter(|_| !trials.shares_this_cpu()) {
            Some(devices) => 1 + devices.count().max(trials.compiler.width().div_ceil(ROUND / 2)),
            // Nothing may run beside a network that is being timed.
            None => 1,
        };
        Rounds {
            scope,
            network,
            gathered: VecDeque::new(),
            in_flight: 0,
            most_in_flight,
            seconds_per_trial: SECONDS_PER_TRIAL,
            ready: VecDeque::new(),
            reports: channel(),
        }
    }

    /// A round that the deadline cuts short is lost, so the last ones are smaller.
    fn round_size(&self) -> usize {
        let in_time = self.network.trials.clock.seconds_left_for_trials() / self.seconds_per_trial;
        ((0.7 * in_time) as usize).clamp(SMALLEST_ROUND, ROUND)
    }

    fn start_round(&mut self) {
        let (mut batches, mut room) = (Vec::new(), self.round_size());
        while room > 0
            && let Some(batch) = self.gathered.pop_front()
        {
            room = room.saturating_sub(batch.candidates.len());
            batches.push(batch);
        }
        let (network, sender) = (self.network, self.reports.0.clone());
        self.in_flight += 1;
        self.scope.spawn(move || {
            let mut reports = Vec::new();
            let judge =
                || network.judge(&batches, &mut |at, it| reports.push((batches[at].clone(), it)));
            // Without a report the search would wait for ever.
            let judged = catch_unwind(AssertUnwindSafe(judge));
            let judged =
                judged.unwrap_or_else(|_| Err(Error::bug("a trial could not be finished")));
            // The receiver is gone only when the run has already failed.
            drop(sender.send(judged.map(|()| reports)));
        });
    }
}

impl Measure for Rounds<'_, '_, '_> {
    type Error = Error;

    /// The next round is chosen once all that is known of the last has been seen.
    fn capacity(&self) -> usize {
        if self.ready.is_empty() { self.most_in_flight * self.round_size() } else { 0 }
    }

    fn task_capacity(&self) -> usize {
        self.most_in_flight * PER_TASK[usize::from(self.network.seconds > LONG_NETWORK_SECONDS)]
    }

    fn submit(&mut self, batch: Batch) {
        self.gathered.push_back(batch);
    }

    fn receive(&mut self) -> Result<(Batch, Measured)> {
        loop {
            if let Some(report) = self.ready.pop_front() {
                return Ok(report);
            }
            while self.in_flight < self.most_in_flight && !self.gathered.is_empty() {
                self.start_round();
            }
            self.ready = self.reports.1.recv().map_err(Error::bug)??.into();
            self.in_flight -= 1;
            let seconds: f64 = self.ready.iter().map(|(_, it)| it.elapsed.as_secs_f64()).sum();
            let candidates: usize = self.ready.iter().map(|(it, _)| it.candidates.len()).sum();
            self.seconds_per_trial =
                self.seconds_per_trial.midpoint(seconds / candidates.max(1) as f64);
        }
    }
}
