//! A task's right answer on the devices, against which its programs are checked.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_backend::Compiled;
use tune_cost::Conditions;
use tune_driver::{Compiler, CompilerOptions};
use tune_files::Result;
use tune_fleet::{Devices, MeasureError, Subject};
use tune_ir::{Group, Source, Task, Workload};
use tune_measure::{Goal, Outcome, Timing};
use tune_records::Failure;
use tune_schedule::State;
use tune_search::default_schedule;
use tune_sketch::{Space, SpaceKind};

/// How many schedules may be tried as the reference. The first can be over a limit that only the
/// compiler or the device knows.
const REFERENCES: u64 = 5;

/// A compiler whose code these devices accept.
pub(crate) fn compiler_for(devices: &Devices, options: &CompilerOptions) -> Result<Compiler> {
    match devices.executor().takes_text() {
        true => Ok(Compiler::printer(devices.target())),
        false => Compiler::for_driver(devices.target(), options, devices.identity().driver_version),
    }
}

/// The size of the whole network's constants, in its plainest form.
pub(crate) fn constant_bytes(workload: &Workload) -> usize {
    let of_task = |index: &usize| -> usize {
        let tensors = workload.tasks[*index].task.tensors().iter();
        tensors
            .filter(|tensor| tensor.source == Source::Constant)
            .map(|tensor| tensor.bytes())
            .sum()
    };
    let of_group = |group: &Group| {
        let plainest: usize = group.alternatives.iter().take(1).flatten().map(of_task).sum();
        plainest.saturating_mul(group.weight as usize)
    };
    workload.groups.iter().map(of_group).fold(0, usize::saturating_add)
}

/// Any number of threads may use one at once.
pub(crate) struct Checker<'a> {
    devices: &'a Devices,
    compiler: &'a Compiler,
    task: Arc<Task>,
    first_reference: State,
    network_constant_bytes: usize,
    reference: Mutex<Reference>,
}

#[derive(Default)]
struct Reference {
    attempt: u64,
    subject: Option<Subject>,
    /// Why the first attempt failed.
    fault: Option<MeasureError>,
}

impl<'a> Checker<'a> {
    /// The devices confirm the answer of `reference` against the evaluator before they use it.
    pub fn new(
        (devices, compiler): (&'a Devices, &'a Compiler),
        task: Arc<Task>,
        reference: State,
        network_constant_bytes: usize,
    ) -> Checker<'a> {
        Checker {
            devices,
            compiler,
            task,
            first_reference: reference,
            network_constant_bytes,
            reference: Mutex::default(),
        }
    }

    /// With the task's default schedule as the reference.
    pub fn by_default_schedule(
        tools: (&'a Devices, &'a Compiler),
        task: &Arc<Task>,
        network_constant_bytes: usize,
    ) -> Checker<'a> {
        let space = Space::new(task.clone(), tools.1.target(), SpaceKind::Full);
        let reference = default_schedule(&space, Conditions::default());
        Checker::new(tools, task.clone(), reference, network_constant_bytes)
    }

    /// Offers the first reference's code, which spares compiling it again.
    pub fn adopt(&self, code: &Compiled) {
        let mut reference = self.reference.lock().unwrap_or_else(PoisonError::into_inner);
        if reference.attempt == 0 {
            reference.subject.get_or_insert_with(|| self.subject_from(code.clone()));
        }
    }

    /// As [`Devices::measure`]. [`MeasureError::Reference`] means that no reference works.
    pub fn measure(
        &self,
        programs: &[Compiled],
        goal: Goal,
        mut on_outcome: impl FnMut(usize, Outcome) -> ControlFlow<()>,
    ) -> Result<(), MeasureError> {
        let mut waiting: Vec<usize> = (0..programs.len()).collect();
        self.with_subject(|subject| {
            let sent = waiting.clone();
            let code = sent.iter().map(|index| programs[*index].clone()).collect();
            self.devices.measure(subject, code, goal, |position, outcome| {
                waiting.retain(|index| *index != sent[position]);
                on_outcome(sent[position], outcome)
            })
        })
    }

    /// As [`Devices::duel`].
    pub fn duel(
        &self,
        a: &Compiled,
        b: &Compiled,
    ) -> Result<Result<[Timing; 2], Outcome>, MeasureError> {
        self.with_subject(|subject| self.devices.duel(subject, a, b))
    }

    fn with_subject<T>(
        &self,
        mut work: impl FnMut(&Subject) -> Result<T, MeasureError>,
    ) -> Result<T, MeasureError> {
        let mut failed = None;
        loop {
            let (attempt, subject) = self.subject(failed.take())?;
            match work(&subject) {
                Err(fault @ MeasureError::Reference { .. }) => failed = Some((attempt, fault)),
                result => return result,
            }
        }
    }

    /// The present reference, or the next one if the present is the attempt that `failed`.
    fn subject(
        &self,
        mut failed: Option<(u64, MeasureError)>,
    ) -> Result<(u64, Subject), MeasureError> {
        let mut reference = self.reference.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some((_, fault)) = failed.take().filter(|failed| failed.0 == reference.attempt) {
                reference.fault.get_or_insert(fault);
                reference.attempt += 1;
                reference.subject = None;
            }
            match (&reference.subject, &reference.fault) {
                (Some(subject), _) => return Ok((reference.attempt, subject.clone())),
                (None, Some(fault)) if reference.attempt == REFERENCES => return Err(fault.clone()),
                (None, _) => {}
            }
            match self.compiler.compile(&self.schedule(reference.attempt)) {
                Ok(code) => reference.subject = Some(self.subject_from(code)),
                Err(refusal) => failed = Some((reference.attempt, self.fault(refusal))),
            }
        }
    }

    fn schedule(&self, attempt: u64) -> State {
        if attempt == 0 {
            return self.first_reference.clone();
        }
        let space = Space::new(self.task.clone(), self.compiler.target(), SpaceKind::Full);
        space.sample(&mut SmallRng::seed_from_u64(attempt)).state
    }

    fn subject_from(&self, code: Compiled) -> Subject {
        Subject::new(self.task.clone(), code, self.network_constant_bytes)
    }

    fn fault(&self, failure: Failure) -> MeasureError {
        MeasureError::Reference { task: self.task.name.clone(), outcome: failure.into() }
    }
}
