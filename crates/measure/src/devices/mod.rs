//! The host's side: one queue of programs, served by any number of like devices.

mod compilers;
mod keeper;
#[allow(unsafe_code)]
mod link;
mod pool;
mod roster;
mod slurm;
mod spec;
mod ssh;

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tune_ir::{Array, Task};
use tune_target::{Target, TargetSpec};

pub use self::compilers::Compilers;
use self::pool::Pool;
use self::roster::{Agreement, Duty, Roster, Standing, lock};
pub use self::spec::DeviceSpec;
pub use self::ssh::SshHost;
use crate::protocol::{Definition, Goal, Reply, Request};
use crate::{
    BackendKind, Compiled, Identity, LibraryJob, LibraryReport, Outcome, Timing, TimingOptions,
    inputs,
};

/// How often a waiting thread looks whether it should stop.
const TICK: Duration = Duration::from_millis(50);
/// A shorter wait in a queue is not worth a notice.
const UNANNOUNCED_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MeasureError {
    /// No device could start, or none is left. Each one's fault is named.
    #[error("{0}")]
    NoDevice(String),
    /// Nothing of this task can be checked. A wrong answer or a crash here is a bug in tune.
    #[error("task `{task}`: its default program {outcome}")]
    Reference { task: String, outcome: Outcome },
    #[error("{0}")]
    Refused(String),
    /// [`DeviceOptions::stop`] said so.
    #[error("stopped while waiting for a device")]
    Stopped,
}

#[derive(Clone)]
pub struct DeviceOptions {
    /// Replaces the thread count of a CPU target.
    pub threads: Option<usize>,
    pub timing: TimingOptions,
    /// The program that serves local devices when it is given the argument `worker`.
    pub local_worker: PathBuf,
    /// Where `tune` is on the far side.
    pub worker_path: Option<String>,
    /// A program to copy to each SSH device first, as its worker.
    pub copy_worker: Option<PathBuf>,
    /// How long a failing device is tried: by default 3 minutes over SSH, and else 20 s.
    pub reconnect_for: Option<Duration>,
    /// A busy worker speaks twice a second. One that is silent for this long is lost.
    pub longest_silence: Duration,
    /// Asked while a call waits. When it gives true, the call ends with [`MeasureError::Stopped`].
    pub stop: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Takes warnings, from any thread.
    pub notice: Arc<dyn Fn(&str) + Send + Sync>,
}

impl fmt::Debug for DeviceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceOptions").finish_non_exhaustive()
    }
}

impl Default for DeviceOptions {
    fn default() -> DeviceOptions {
        DeviceOptions {
            threads: None,
            timing: TimingOptions::default(),
            local_worker: std::env::current_exe().unwrap_or_else(|_| "tune".into()),
            worker_path: None,
            copy_worker: None,
            reconnect_for: None,
            longest_silence: Duration::from_secs(10),
            stop: Arc::new(|| false),
            notice: Arc::new(|_| {}),
        }
    }
}

/// A task and the program that gives its right answer. Workers keep that answer, so keep this.
#[derive(Clone, Debug)]
pub struct Subject {
    key: u64,
    task: Arc<Task>,
    definition: Arc<Request>,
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

/// Connected devices. Any number of threads may use them at once. Dropping this ends every worker.
pub struct Devices {
    pool: Pool,
    backend: BackendKind,
    agreement: Agreement,
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Devices").field("identity", self.identity()).finish_non_exhaustive()
    }
}

impl Devices {
    /// Starts a worker for each of `specs`, or a local one for none, and returns when one is ready.
    /// The others join as they start, if they are like that one.
    pub fn open(
        specs: &[DeviceSpec],
        target: &TargetSpec,
        options: DeviceOptions,
    ) -> Result<Devices, MeasureError> {
        let specs = if specs.is_empty() { &[DeviceSpec::Local] } else { specs };
        let backend = choose_backend(specs, target)?;
        let pool = Pool::start(specs, Duty::Measure { target: target.clone(), backend }, options);
        Ok(Devices { agreement: await_first(&pool.roster)?, backend, pool })
    }

    /// The target, with what it left open taken from the device.
    pub fn target(&self) -> &Target {
        &self.agreement.target
    }

    pub fn identity(&self) -> &Identity {
        &self.agreement.identity
    }

    /// Decides what [`Compiled::code`] must hold.
    pub fn backend(&self) -> BackendKind {
        self.backend
    }

    /// Whether kernels are timed on this machine's CPU, where a compiler would disturb them.
    pub fn shares_this_cpu(&self) -> bool {
        lock(&self.pool.roster.state).shares_this_cpu
    }

    /// How many devices serve, or still may.
    pub fn count(&self) -> usize {
        self.pool.count()
    }

    /// Checks, and times, each program. Outcomes come once each, with the program's position, as
    /// they are ready. A break drops the rest.
    pub fn measure(
        &self,
        subject: &Subject,
        programs: Vec<Compiled>,
        goal: Goal,
        mut on_outcome: impl FnMut(usize, Outcome) -> ControlFlow<()>,
    ) -> Result<(), MeasureError> {
        let request = |program| Request::Measure { key: subject.key, program, goal };
        self.pool.submit(
            Some(subject),
            programs.into_iter().map(request).collect(),
            |index, reply| Ok(on_outcome(index, outcome_of(reply)?)),
        )
    }

    /// Times two checked programs in turn on one device.
    pub fn duel(
        &self,
        subject: &Subject,
        first: &Compiled,
        second: &Compiled,
    ) -> Result<Result<[Timing; 2], Outcome>, MeasureError> {
        let request = Request::Duel { key: subject.key, programs: [first.clone(), second.clone()] };
        match self.ask(Some(subject), request)? {
            Reply::Timings(timings) => Ok(Ok(timings)),
            other => outcome_of(other).map(Err),
        }
    }

    /// Runs a program once, on inputs in the order of [`Task::inputs`].
    pub fn run(
        &self,
        task: &Task,
        program: &Compiled,
        inputs: &[Array],
    ) -> Result<Result<Vec<Array>, Outcome>, MeasureError> {
        let inputs = inputs.iter().map(|input| input.data.clone()).collect();
        match self
            .ask(None, Request::Run { task: task.clone(), program: program.clone(), inputs })?
        {
            Reply::Outputs(data) => Ok(Ok(inputs::output_arrays(task, data))),
            other => outcome_of(other).map(Err),
        }
    }

    /// Does [`LibraryJob::perform`] on a device, with the contents of the libraries' files.
    pub fn library_job(
        &self,
        job: &LibraryJob,
        libraries: Vec<Vec<u8>>,
        data: &[Vec<u8>],
    ) -> Result<(LibraryReport, Vec<Vec<u8>>), MeasureError> {
        let request = Request::Library {
            job: job.clone(),
            libraries: libraries.into_iter().map(Bytes::from).collect(),
            data: data.iter().map(|array| Bytes::copy_from_slice(array)).collect(),
        };
        match self.ask(None, request)? {
            Reply::Library(report, outputs) => {
                Ok((report, outputs.into_iter().map(Vec::from).collect()))
            }
            other => Err(MeasureError::Refused(format!("it {}", outcome_of(other)?))),
        }
    }

    fn ask(&self, subject: Option<&Subject>, request: Request) -> Result<Reply, MeasureError> {
        let mut answer = Reply::Done;
        self.pool.submit(subject, vec![request], |_, reply| {
            answer = reply;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(answer)
    }
}

fn outcome_of(reply: Reply) -> Result<Outcome, MeasureError> {
    match reply {
        Reply::Outcome(outcome) => Ok(outcome),
        Reply::Refused(cause) => Err(MeasureError::Refused(cause)),
        _ => Err(MeasureError::Refused("the worker's reply does not fit the request".into())),
    }
}

fn choose_backend(specs: &[DeviceSpec], target: &TargetSpec) -> Result<BackendKind, MeasureError> {
    let refuse = |cause: &str| Err(MeasureError::Refused(format!("`--device emulate` {cause}")));
    match specs.iter().filter(|spec| **spec == DeviceSpec::Emulate).count() {
        0 => Ok(if target.is_gpu() { BackendKind::Cuda } else { BackendKind::Cpu }),
        count if count < specs.len() => refuse("cannot be mixed with real devices"),
        _ if !target.is_gpu() => refuse("runs CUDA, so it needs a GPU target"),
        _ => Ok(BackendKind::Emulate),
    }
}

fn await_first(roster: &Roster) -> Result<Agreement, MeasureError> {
    let mut announce_at = Some(Instant::now() + UNANNOUNCED_WAIT);
    let found = roster.wait_for(|state| {
        let has = |standing| state.standings.contains(&standing);
        if announce_at.take_if(|at| Instant::now() >= *at).is_some() && has(Standing::Queued) {
            (roster.options.notice)("waiting for Slurm to start a worker");
        }
        if has(Standing::Ready) {
            state.agreement.clone().map(Ok)
        } else if !has(Standing::Starting) && !has(Standing::Queued) {
            Some(Err(MeasureError::NoDevice(state.faults())))
        } else {
            (roster.options.stop)().then_some(Err(MeasureError::Stopped))
        }
    });
    found.unwrap_or(Err(MeasureError::Stopped))
}
