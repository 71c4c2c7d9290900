//! One queue of programs, served by any number of like devices.

use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tune_backend::Compiled;
use tune_ir::{Array, Task};
use tune_measure::protocol::{Reply, Request};
use tune_measure::{
    ExecutorKind, Goal, Identity, LibraryFiles, LibraryJob, LibraryReport, NetworkJob,
    NetworkTimes, Outcome, Timing, output_arrays,
};
use tune_records::Device;
use tune_target::{Target, TargetSpec};

use crate::options::DeviceOptions;
use crate::pool::{MeasureError, Pool, outcome_of};
use crate::roster::{Agreement, Duty, Roster, Standing, Subject, lock};
use crate::spec::DeviceSpec;

/// A shorter wait in a queue is not worth a notice.
const UNANNOUNCED_WAIT: Duration = Duration::from_secs(3);

/// Connected devices. Any number of threads may use them at once. Dropping this ends every worker.
pub struct Devices {
    pool: Pool,
    executor: ExecutorKind,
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
        let executor = choose_executor(specs, target)?;
        let pool = Pool::start(specs, Duty::Measure { target: target.clone(), executor }, options);
        Ok(Devices { agreement: await_first(&pool.roster)?, executor, pool })
    }

    /// The target, with what it left open taken from the device.
    pub fn target(&self) -> &Target {
        &self.agreement.target
    }

    pub fn identity(&self) -> &Identity {
        &self.agreement.identity
    }

    /// The devices as the log names them.
    pub fn logged(&self) -> Device {
        let Identity { name, settings, driver_version, .. } = self.identity().clone();
        Device { settings, driver_version, ..Device::new(&name, self.target().clone()) }
    }

    /// Decides what [`Compiled::code`] must hold.
    pub fn executor(&self) -> ExecutorKind {
        self.executor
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

    /// Times a network's variants in turn on one device. Their programs have been checked.
    pub fn time_network(
        &self,
        job: NetworkJob,
    ) -> Result<Result<NetworkTimes, Outcome>, MeasureError> {
        match self.ask(None, Request::Network(job))? {
            Reply::NetworkTimes(times) => Ok(Ok(times)),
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
            Reply::Outputs(data) => Ok(Ok(output_arrays(task, data))),
            other => outcome_of(other).map(Err),
        }
    }

    /// Does [`LibraryJob::perform`] on a device, with the contents of the libraries' files.
    pub fn library_job(
        &self,
        job: &LibraryJob,
        libraries: Vec<LibraryFiles>,
        data: &[Vec<u8>],
    ) -> Result<(LibraryReport, Vec<Vec<u8>>), MeasureError> {
        let request = Request::Library {
            job: job.clone(),
            libraries,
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

fn choose_executor(
    specs: &[DeviceSpec],
    target: &TargetSpec,
) -> Result<ExecutorKind, MeasureError> {
    let real = ExecutorKind::of(target);
    match specs.iter().filter(|spec| **spec == DeviceSpec::Emulate).count() {
        0 => Ok(real),
        count if count < specs.len() => {
            Err(MeasureError::Emulator("cannot be mixed with real devices"))
        }
        _ => real
            .emulator()
            .ok_or(MeasureError::Emulator("runs CUDA, so it needs an NVIDIA GPU as the target")),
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
