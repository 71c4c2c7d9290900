//! Workers of one kind, and the queue that they all serve.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use tune_measure::Outcome;
use tune_measure::protocol::{Reply, Request};

use crate::keeper::Keeper;
use crate::options::{DeviceOptions, TICK};
use crate::roster::{Batch, Duty, Job, Roster, Standing, State, Subject, lock};
use crate::spec::DeviceSpec;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MeasureError {
    /// No device could start, or none is left. Each one's fault is named.
    #[error("{0}")]
    NoDevice(String),
    /// Nothing of this task can be checked. A wrong answer or a crash here is a bug in tune.
    #[error("task `{task}`: its default program {outcome}")]
    Reference { task: String, outcome: Outcome },
    #[error("the emulator {0}")]
    Emulator(&'static str),
    #[error("{0}")]
    Refused(String),
    /// [`DeviceOptions::stop`] said so.
    #[error("stopped while waiting for a device")]
    Stopped,
}

/// Dropping it ends every worker.
pub struct Pool {
    pub roster: Arc<Roster>,
    keepers: Vec<JoinHandle<()>>,
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.roster.change(|_| self.roster.closing.store(true, Ordering::Relaxed));
        for thread in self.keepers.drain(..) {
            thread.join().ok();
        }
    }
}

impl Pool {
    /// Starts a worker for each of `specs`, and waits for none.
    pub fn start(specs: &[DeviceSpec], duty: Duty, options: DeviceOptions) -> Pool {
        let first_standing = |spec: &DeviceSpec| {
            if spec.has_queue() { Standing::Queued } else { Standing::Starting }
        };
        let state =
            State { standings: specs.iter().map(first_standing).collect(), ..State::default() };
        let roster = Arc::new(Roster {
            duty,
            options,
            slurm_workers: specs.iter().filter(|spec| spec.has_queue()).count(),
            copies: specs.iter().map(|spec| (spec.to_string(), OnceLock::new())).collect(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            closing: Arc::default(),
        });
        let start = |(position, spec): (usize, &DeviceSpec)| {
            let (roster, spec) = (roster.clone(), spec.clone());
            thread::spawn(move || Keeper::new(&roster, position, spec).run())
        };
        Pool { keepers: specs.iter().enumerate().map(start).collect(), roster }
    }

    /// How many workers serve, or still may.
    pub fn count(&self) -> usize {
        let state = lock(&self.roster.state);
        state.standings.iter().filter(|standing| !matches!(standing, Standing::Gone(_))).count()
    }

    /// Whether any worker is ready or starting, or else may yet be and the caller has no other way.
    pub fn is_worth_waiting_for(&self) -> bool {
        let has_other_way = matches!(self.roster.duty, Duty::Compile { host_helps: true, .. });
        lock(&self.roster.state).standings.iter().any(|standing| match standing {
            Standing::Ready | Standing::Starting => true,
            Standing::Queued | Standing::Down(_) => !has_other_way,
            Standing::Gone(_) => false,
        })
    }

    /// Replies come once each, with the request's position. A break drops the rest.
    pub fn submit(
        &self,
        subject: Option<&Subject>,
        requests: Vec<Request>,
        mut on_reply: impl FnMut(usize, Reply) -> Result<ControlFlow<()>, MeasureError>,
    ) -> Result<(), MeasureError> {
        let (sender, replies) = channel();
        let batch = Arc::new(Batch {
            subject: subject.cloned(),
            replies: sender,
            best: Mutex::new(None),
            is_cancelled: AtomicBool::new(false),
        });
        let mut awaited = requests.len();
        let job = |(index, request)| Job { batch: batch.clone(), index, request, losses: 0 };
        self.roster.change(|state| state.jobs.extend(requests.into_iter().enumerate().map(job)));
        let mut collect = || {
            while awaited > 0 {
                // Read first, so that a reply which came just before the last device left is kept.
                let is_deserted = !self.is_worth_waiting_for();
                match replies.recv_timeout(TICK) {
                    Ok((index, Ok(reply))) => match on_reply(index, reply)? {
                        ControlFlow::Continue(()) => awaited -= 1,
                        ControlFlow::Break(()) => break,
                    },
                    Ok((_, Err(outcome))) => {
                        let task = subject.map(|it| it.task.name.clone()).unwrap_or_default();
                        return Err(MeasureError::Reference { task, outcome });
                    }
                    Err(_) if (self.roster.options.stop)() => return Err(MeasureError::Stopped),
                    Err(_) if is_deserted => {
                        let faults = lock(&self.roster.state).faults();
                        return Err(MeasureError::NoDevice(format!("no device is left\n{faults}")));
                    }
                    Err(_) => {}
                }
            }
            Ok(())
        };
        let result = collect();
        batch.is_cancelled.store(true, Ordering::Relaxed);
        result
    }
}

pub fn outcome_of(reply: Reply) -> Result<Outcome, MeasureError> {
    match reply {
        Reply::Outcome(outcome) => Ok(outcome),
        Reply::Refused(cause) => Err(MeasureError::Refused(cause)),
        _ => Err(MeasureError::Refused("the worker's reply does not fit the request".into())),
    }
}
