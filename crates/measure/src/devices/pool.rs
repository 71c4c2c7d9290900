//! Workers of one kind, and the queue that they all serve.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use super::keeper::Keeper;
use super::roster::{Batch, Duty, Job, Roster, Standing, State, lock};
use super::{DeviceOptions, DeviceSpec, MeasureError, Subject, TICK};
use crate::protocol::{Reply, Request};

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
