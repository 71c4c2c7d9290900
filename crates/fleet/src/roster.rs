//! What callers and the devices' threads share: the jobs, and how each device stands.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use tune_backend::Compiled;
use tune_ir::Task;
use tune_measure::protocol::{CompilerSetup, Definition, Goal, Reply, Request};
use tune_measure::{ExecutorKind, Identity, Outcome};
use tune_target::{Target, TargetSpec};

use crate::options::{DeviceOptions, TICK};
use crate::slurm::{Demand, Work};

/// A task and the program that gives its right answer. Workers keep that answer, so keep this.
#[derive(Clone, Debug)]
pub struct Subject {
    pub(crate) key: u64,
    pub(crate) task: Arc<Task>,
    pub(crate) definition: Arc<Request>,
}

impl Subject {
    /// `network_constant_bytes` is the size of all constants of the network that the task is part
    /// of. It decides which caches they are timed out of. With zero they stay warm.
    pub fn new(task: Arc<Task>, reference: Compiled, network_constant_bytes: usize) -> Subject {
        static SUBJECTS_MADE: AtomicU64 = AtomicU64::new(0);
        let key = SUBJECTS_MADE.fetch_add(1, Ordering::Relaxed);
        let definition =
            Definition { key, task: (*task).clone(), reference, network_constant_bytes };
        Subject { key, task, definition: Arc::new(Request::Define(definition)) }
    }
}

/// The jobs of one call.
pub struct Batch {
    pub subject: Option<Subject>,
    /// With each job's index. An `Err` is the outcome of the subject's reference program.
    pub replies: Sender<(usize, Result<Reply, Outcome>)>,
    /// The best seconds among this batch's own results.
    pub best: Mutex<Option<f64>>,
    pub is_cancelled: AtomicBool,
}

pub struct Job {
    pub batch: Arc<Batch>,
    pub index: usize,
    pub request: Request,
    /// How many newly started workers were lost while they had it.
    pub losses: usize,
}

impl Job {
    /// Tells the worker of a better time that was found since the job was queued.
    pub fn update_goal(&mut self) {
        if let Request::Measure { goal: Goal::Time { best }, .. } = &mut self.request {
            *best = best.iter().chain(&*lock(&self.batch.best)).copied().reduce(f64::min);
        }
    }

    pub fn finish(self, reply: Result<Reply, Outcome>) {
        if let Ok(Reply::Outcome(Outcome::Timed(timing))) = &reply {
            let mut best = lock(&self.batch.best);
            *best = Some(timing.seconds().min(best.unwrap_or(f64::INFINITY)));
        }
        self.batch.replies.send((self.index, reply)).ok();
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// On its first attempt.
    Starting,
    /// On its first attempt, which may take any time.
    Queued,
    Ready,
    /// It is tried again, after this fault.
    Down(String),
    Gone(String),
}

/// What the first device decided for the whole run.
#[derive(Clone)]
pub struct Agreement {
    pub identity: Identity,
    pub target: Target,
}

#[derive(Default)]
pub struct State {
    pub jobs: VecDeque<Job>,
    pub standings: Vec<Standing>,
    pub agreement: Option<Agreement>,
    pub shares_this_cpu: bool,
}

impl State {
    pub fn faults(&self) -> String {
        let mut faults: Vec<&str> = Vec::new();
        for standing in &self.standings {
            if let Standing::Down(fault) | Standing::Gone(fault) = standing {
                faults.push(fault);
            }
        }
        faults.dedup();
        faults.join("\n")
    }
}

/// What a roster's workers do.
pub enum Duty {
    Measure {
        target: TargetSpec,
        executor: ExecutorKind,
    },
    /// With `host_helps`, the host compiles while the workers wait in a queue or are away.
    Compile {
        setup: CompilerSetup,
        host_helps: bool,
    },
}

pub struct Roster {
    pub duty: Duty,
    pub options: DeviceOptions,
    /// How many of the workers Slurm starts.
    pub slurm_workers: usize,
    /// For each machine, how copying the worker went. Several workers may share one.
    pub copies: BTreeMap<String, OnceLock<anyhow::Result<()>>>,
    pub state: Mutex<State>,
    pub changed: Condvar,
    pub closing: Arc<AtomicBool>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Roster {
    pub fn demand(&self) -> Demand {
        let work = match &self.duty {
            Duty::Measure { executor, target } if executor.times_host_threads() => {
                Work::TimeCpu(self.options.threads.or(target.threads()))
            }
            Duty::Measure { .. } => Work::TimeGpu,
            Duty::Compile { .. } => Work::Compile,
        };
        Demand { work, workers: self.slurm_workers }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    /// Waits until `look` finds something, or the devices are closed.
    pub fn wait_for<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let mut state = lock(&self.state);
        while !self.closing.load(Ordering::Relaxed) {
            if let Some(found) = look(&mut state) {
                return Some(found);
            }
            state =
                self.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}
