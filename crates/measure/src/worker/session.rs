//! The worker's answers to requests, and the tasks that it keeps between them.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use tune_backend::Compiled;
use tune_ir::{Array, Sampler, Task};
use tune_records::{Failure, FailureKind};

use super::{library, lifeline};
use crate::cpu::Region;
use crate::expected::{Expected, Problem};
use crate::protocol::{Definition, Goal, Reply, Request, Settings};
use crate::{
    Caches, Executor, ExecutorKind, LibraryJob, Loaded, NetworkJob, NetworkTimes, Outcome, Setup,
    Timing, inputs,
};

/// Tasks are kept up to this size or an eighth of the memory, and the last one at any size.
const MOST_KEPT_BYTES: usize = 512 << 20;
/// The slowest operations a second that are not taken for a hang.
const SLOWEST_RATE: f64 = 5e7;
const SLOWEST_EMULATED_RATE: f64 = 2e5;
/// Once the best time is known, a run this many times as long is not worth waiting for.
const WORST_SLOWDOWN: f64 = 100.0;

/// A task, its inputs, and its right answer.
struct Case {
    key: u64,
    task: Task,
    inputs: Vec<Array>,
    setup_key: u64,
    expected: Vec<Expected>,
    sampler: Sampler,
    network_constant_bytes: usize,
    /// Until the evaluator has confirmed an answer: the reference program, and which of the
    /// [`inputs::FLOAT_RANGES`] the inputs are from.
    unconfirmed: Option<(Compiled, usize)>,
}

impl Case {
    fn bytes(&self) -> usize {
        let inputs = self.inputs.iter().map(|input| Region::capacity_for(input.data.len()));
        inputs.chain(self.expected.iter().map(Expected::bytes)).sum::<usize>()
            + self.sampler.bytes()
    }
}

pub struct Session {
    executor: Box<dyn Executor>,
    kind: ExecutorKind,
    is_emulated: bool,
    settings: Settings,
    memory_bytes: usize,
    setups_made: Cell<u64>,
    /// The most recently used is last.
    cases: Vec<Case>,
}

impl Session {
    pub fn new(kind: ExecutorKind, executor: Box<dyn Executor>) -> Session {
        Session {
            kind,
            is_emulated: executor.identity().emulated,
            executor,
            settings: Settings::default(),
            memory_bytes: memory_bytes().unwrap_or(usize::MAX),
            setups_made: Cell::new(0),
            cases: Vec::new(),
        }
    }

    pub fn opened(&self) -> Reply {
        Reply::Opened(Box::new(self.executor.identity()))
    }

    pub fn answer(&mut self, request: Request) -> Reply {
        if let Some(timeout) = self.settings.timing.timeout {
            lifeline::allow(timeout);
        }
        let answer = match request {
            Request::Open(_) | Request::OpenCompiler(_) | Request::Compile(_) => {
                unreachable!("the worker answers these itself")
            }
            Request::Configure(settings) => {
                self.settings = settings;
                Ok(Reply::Done)
            }
            Request::Define(definition) => self.define(definition).map(|()| Reply::Done),
            Request::Measure { key, program, goal } => self.with_case(key, |session, case| {
                session.measure(case, &program, goal).map(Reply::Outcome)
            }),
            Request::Duel { key, programs } => self
                .with_case(key, |session, case| Ok(Reply::Timings(session.duel(case, &programs)?))),
            Request::Network(job) => {
                self.time_network(&job).map(Reply::NetworkTimes).map_err(Outcome::from)
            }
            Request::Run { task, program, inputs } => self
                .run(&task.into_checked(), &program, &inputs)
                .map(Reply::Outputs)
                .map_err(Outcome::from),
            Request::Library { job, libraries, data } => {
                if let LibraryJob::Bench(options) = &job {
                    self.allow(super::LONGEST_STEP.as_secs_f64() + 10.0 * options.seconds);
                }
                let (device, emulates_cuda) =
                    (self.executor.identity(), self.kind == ExecutorKind::Emulate);
                let reply = library::perform(&device, emulates_cuda, &job, libraries, data);
                Ok(reply.unwrap_or_else(Reply::refused))
            }
        };
        answer.unwrap_or_else(Reply::Outcome)
    }

    pub fn run(
        &self,
        task: &Task,
        program: &Compiled,
        data: &[Bytes],
    ) -> Result<Vec<Bytes>, Failure> {
        let tensors = || task.inputs().map(|id| task.tensor(id));
        if !tensors().map(|tensor| tensor.bytes()).eq(data.iter().map(Bytes::len)) {
            return Err(FailureKind::Wrong.because("the inputs do not have the task's sizes"));
        }
        let guarded = tensors().zip(data).map(|(tensor, data)| inputs::guarded(tensor, data));
        let inputs = guarded.collect::<Result<Vec<_>, _>>()?;
        let setup = self.setup(task, &inputs, self.new_setup_key(), 0);
        let (loaded, _) = self.run_once(task, program, &setup, None)?;
        let output = |(position, _)| Bytes::copy_from_slice(loaded.output(position));
        Ok(inputs::outputs(task).map(output).collect())
    }

    fn with_case(
        &mut self,
        key: u64,
        work: impl FnOnce(&Session, &mut Case) -> Result<Reply, Outcome>,
    ) -> Result<Reply, Outcome> {
        let Some(position) = self.cases.iter().position(|case| case.key == key) else {
            return Ok(Reply::Undefined);
        };
        let mut case = self.cases.remove(position);
        let answer = work(self, &mut case);
        self.cases.push(case);
        answer
    }

    fn define(&mut self, definition: Definition) -> Result<(), Outcome> {
        let Definition { key, task, reference, network_constant_bytes } = definition;
        let task = task.into_checked();
        // The reference's outputs, or a new input, are held twice.
        let needed = argument_bytes(&task).saturating_mul(2);
        self.check_memory(needed)?;
        let room = MOST_KEPT_BYTES.min(self.memory_bytes / 8).saturating_sub(needed);
        while self.cases.iter().map(Case::bytes).sum::<usize>() > room {
            self.cases.remove(0);
        }
        self.cases.push(self.new_case(key, task, (reference, 0), network_constant_bytes)?);
        match self.with_case(key, |session, case| session.confirm(case).map(|()| Reply::Done)) {
            Ok(_) | Err(Outcome::Unchecked) => Ok(()),
            Err(failure) => {
                self.cases.pop();
                Err(failure)
            }
        }
    }

    /// Makes inputs, and runs the reference program on them.
    fn new_case(
        &self,
        key: u64,
        task: Task,
        (reference, range): (Compiled, usize),
        network_constant_bytes: usize,
    ) -> Result<Case, Failure> {
        self.allow_work(&task);
        let inputs = inputs::seeded(&task, inputs::FLOAT_RANGES[range])?;
        let setup_key = self.new_setup_key();
        let setup = self.setup(&task, &inputs, setup_key, 0);
        let (loaded, _) = self.run_once(&task, &reference, &setup, None)?;
        let expect = |(position, id)| Expected::new(&task, id, loaded.output(position));
        let expected = inputs::outputs(&task).map(expect).collect();
        drop(loaded);
        let (sampler, unconfirmed) = (Sampler::new(&task, &inputs), Some((reference, range)));
        Ok(Case {
            key,
            task,
            inputs,
            setup_key,
            expected,
            sampler,
            network_constant_bytes,
            unconfirmed,
        })
    }

    /// Holds the reference's answer to the evaluator, on the first inputs that make a telling check.
    /// Where no range gives finite outputs, infinities and NaNs are part of the answer.
    fn confirm(&self, case: &mut Case) -> Result<(), Outcome> {
        let mut time_left = self.checking_turn();
        while let Some((reference, range)) = &case.unconfirmed {
            let is_last = range + 1 == inputs::FLOAT_RANGES.len();
            let mut is_telling = case.expected.iter().all(Expected::is_finite);
            if is_telling || is_last {
                lifeline::allow(super::LONGEST_STEP);
                let mut problem =
                    Problem { task: &case.task, sampler: &mut case.sampler, time_left };
                case.expected.iter_mut().try_for_each(|it| it.confirm(&mut problem))?;
                time_left = problem.time_left;
                is_telling &= case.expected.iter().all(Expected::is_well_conditioned);
            }
            if is_telling || is_last {
                case.unconfirmed = None;
            } else {
                let (task, next) = (case.task.clone(), (reference.clone(), range + 1));
                *case = self.new_case(case.key, task, next, case.network_constant_bytes)?;
            }
        }
        Ok(())
    }

    fn checking_turn(&self) -> Duration {
        self.settings.timing.checking_turn.unwrap_or(Duration::MAX)
    }

    fn measure(&self, case: &mut Case, program: &Compiled, goal: Goal) -> Result<Outcome, Outcome> {
        self.confirm(case)?;
        let Case { task, inputs, expected, sampler, .. } = case;
        let setup = self.setup(task, inputs, case.setup_key, case.network_constant_bytes);
        let best = match goal {
            Goal::Check => None,
            Goal::Glance { best } => Some(best),
            Goal::Time { best } => best,
        };
        let (mut loaded, first) = self.run_once(task, program, &setup, best)?;
        self.allow_work(task);
        let mut problem = Problem { task, sampler, time_left: self.checking_turn() };
        for ((position, _), expected) in inputs::outputs(task).zip(expected) {
            expected.compare(&mut problem, loaded.output(position))?;
        }
        if goal == Goal::Check || self.is_emulated {
            return Ok(Outcome::Checked);
        }
        if let Goal::Glance { .. } = goal {
            return Ok(Outcome::Timed(Timing { samples: vec![first.max(1e-9)], number: 1 }));
        }
        let mut stopwatch = |runs| self.time(loaded.as_mut(), runs, first);
        Ok(Outcome::Timed(self.settings.timing.time(&mut stopwatch, first, best)?))
    }

    /// Both programs have been checked already.
    fn duel(&self, case: &Case, [a, b]: &[Compiled; 2]) -> Result<[Timing; 2], Failure> {
        if self.is_emulated {
            return Err(FailureKind::OverLimit.because("an emulator gives no times"));
        }
        let setup =
            self.setup(&case.task, &case.inputs, case.setup_key, case.network_constant_bytes);
        let (mut a, first_of_a) = self.run_once(&case.task, a, &setup, None)?;
        let (mut b, first_of_b) = self.run_once(&case.task, b, &setup, None)?;
        let mut time_a = |runs| self.time(a.as_mut(), runs, first_of_a);
        let mut time_b = |runs| self.time(b.as_mut(), runs, first_of_b);
        self.settings.timing.duel([&mut time_a, &mut time_b])
    }

    /// Every program has been checked already.
    fn time_network(&self, job: &NetworkJob) -> Result<NetworkTimes, Failure> {
        self.check_memory(job.bytes().into_iter().fold(0, usize::saturating_add))?;
        // The user's timeout is for one program, and this runs many.
        lifeline::allow(super::LONGEST_STEP);
        let mut network = self.executor.load_network(job, self.settings.threads)?;
        let allow = |seconds: f64| {
            lifeline::allow(Duration::from_secs_f64(10.0 + WORST_SLOWDOWN * seconds))
        };
        job.time(network.as_mut(), allow)
    }

    fn run_once<'a>(
        &'a self,
        task: &Task,
        program: &'a Compiled,
        setup: &Setup<'a>,
        best: Option<f64>,
    ) -> Result<(Box<dyn Loaded + 'a>, f64), Failure> {
        let buffers = program.manifest.buffers.iter();
        self.check_memory(buffers.fold(0, |sum, buffer| buffer.bytes.saturating_add(sum)))?;
        self.allow_work(task);
        let mut loaded = self.executor.load(program, setup)?;
        if let Some(best) = best.filter(|_| !self.is_emulated) {
            self.allow(2.0 + WORST_SLOWDOWN * best);
        }
        let seconds = loaded.run()?;
        Ok((loaded, seconds))
    }

    fn time(&self, loaded: &mut dyn Loaded, runs: u32, first: f64) -> Result<f64, Failure> {
        self.allow(10.0 + f64::from(runs) * (0.01 + 10.0 * first));
        loaded.time(runs)
    }

    fn new_setup_key(&self) -> u64 {
        self.setups_made.replace(self.setups_made.get() + 1)
    }

    fn setup<'a>(
        &self,
        task: &Task,
        inputs: &'a [Array],
        key: u64,
        network_constant_bytes: usize,
    ) -> Setup<'a> {
        Setup {
            arguments: inputs::arguments(task, inputs),
            key,
            threads: self.settings.threads,
            caches: Caches { flush: self.settings.timing.flush_cache, network_constant_bytes },
        }
    }

    /// Linux would promise the memory, and kill the worker when it was touched.
    fn check_memory(&self, needed: usize) -> Result<(), Failure> {
        if needed <= self.memory_bytes {
            return Ok(());
        }
        let [needed, installed] = [needed, self.memory_bytes].map(|bytes| bytes as f64 / 1e9);
        let limit =
            format!("it needs {needed:.1} GB of memory, and the device has {installed:.1} GB");
        Err(FailureKind::OverLimit.because(limit))
    }

    fn allow_work(&self, task: &Task) {
        self.allow(seconds_for_one_pass(task, self.is_emulated));
    }

    fn allow(&self, seconds: f64) {
        if self.settings.timing.timeout.is_none() {
            lifeline::allow(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
    }
}

/// The time that a task may take at the slowest rate.
fn seconds_for_one_pass(task: &Task, is_emulated: bool) -> f64 {
    let work = task.flops() + argument_bytes(task) as f64;
    match is_emulated {
        true => 120.0 + work / SLOWEST_EMULATED_RATE,
        false => 10.0 + work / SLOWEST_RATE,
    }
}

fn argument_bytes(task: &Task) -> usize {
    task.arguments().iter().fold(0, |sum, id| task.tensor(*id).bytes().saturating_add(sum))
}

fn memory_bytes() -> Option<usize> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = text.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    kibibytes.parse::<usize>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_grows_with_the_work() {
        let allowed = |n: i64| {
            let text = format!(
                "task matmul  input a: float32[{n}, {n}]  input b: float32[{n}, {n}]
                 output c[i: {n}, j: {n}] = sum(k: {n}; a[i, k] * b[k, j])"
            );
            seconds_for_one_pass(&text.parse().unwrap(), false)
        };
        assert!((10.0..10.1).contains(&allowed(8)));
        assert!(allowed(2043) > 300.0);
    }
}
