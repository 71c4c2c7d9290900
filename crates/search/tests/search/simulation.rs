//! Tasks, and a device that disagrees with the analytic estimate in ways that can be learned.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use tune_cost::{Conditions, describe};
use tune_ir::Group;
use tune_search::{
    Batch, Budget, Job, Measure, Measured, Model, Options, Past, Progress, Scored, Stop,
    StoredAnswer, Tuner, Verdict,
};
use tune_sketch::{Candidate, Space, SpaceKind};
use tune_target::Target;

pub const CPU: &str = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -num-cores=2";

pub fn space(text: &str, target: &str) -> Space {
    Space::new(Arc::new(text.parse().unwrap()), &target.parse::<Target>().unwrap(), SpaceKind::Full)
}

pub fn matmul_on(target: &str, m: usize, n: usize, k: usize) -> Space {
    let text = format!(
        "task matmul  input A: float32[{m}, {k}]  constant B: float32[{k}, {n}]
         output C[i: {m}, j: {n}] = sum(k: {k}; A[i, k] * B[k, j])"
    );
    space(&text, target)
}

pub fn matmul(m: usize, n: usize, k: usize) -> Space {
    matmul_on(CPU, m, n, k)
}

pub fn job(space: Space) -> Job {
    Job { space, conditions: Conditions::default(), history: Vec::new() }
}

pub fn trials(count: usize, seed: u64) -> Options {
    let budget = Budget { trials: Some(count), ..Budget::default() };
    Options { budget, seed, fixed_effort: true, ..Options::default() }
}

pub fn alone(jobs: usize) -> Vec<Group> {
    (0..jobs).map(|job| Group { weight: 1, alternatives: vec![vec![job]] }).collect()
}

/// The estimate, moved by up to a tenth for each answer. The same answer moves every task alike.
pub fn true_seconds(target: &Target, candidate: &Candidate) -> f64 {
    let effects = candidate.answers.iter().map(|answer| {
        let mut hasher = DefaultHasher::new();
        (answer.key.kind, answer.key.axis, answer.value).hash(&mut hasher);
        (hasher.finish() % 1000) as f64 / 5000.0 - 0.1
    });
    let estimate = describe(&candidate.state, target, Conditions::default(), &Default::default())
        .estimate_seconds;
    estimate * effects.sum::<f64>().exp()
}

pub fn past(candidate: &Candidate, seconds: Option<f64>) -> Past {
    let answers = candidate.answers.iter().map(StoredAnswer::from).collect();
    Past { steps: candidate.state.steps().to_vec(), answers, seconds }
}

/// Judges by a function, the oldest batch first, and remembers what it was given.
struct Device<F> {
    judge: F,
    capacity: usize,
    queue: VecDeque<Batch>,
    log: Vec<(usize, Past)>,
}

impl<F: FnMut(&Candidate) -> Verdict> Measure for Device<F> {
    type Error = Infallible;

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn submit(&mut self, batch: Batch) {
        self.queue.push_back(batch);
    }

    fn receive(&mut self) -> Result<(Batch, Measured), Infallible> {
        let (batch, mut measured) = (self.queue.pop_front().unwrap(), Measured::default());
        for Scored { candidate, .. } in &batch.candidates {
            let verdict = (self.judge)(candidate);
            let seconds = if let Verdict::Timed(seconds) = verdict { Some(seconds) } else { None };
            self.log.push((batch.job, past(candidate, seconds)));
            measured.verdicts.push(verdict);
        }
        Ok((batch, measured))
    }
}

pub struct Run {
    pub stop: Stop,
    pub progress: Progress,
    pub log: Vec<(usize, Past)>,
}

pub fn run_with(tuner: Tuner<'_>, judge: impl FnMut(&Candidate) -> Verdict) -> Run {
    run_in_flight(tuner, 1, judge)
}

pub fn run_in_flight(
    mut tuner: Tuner<'_>,
    capacity: usize,
    judge: impl FnMut(&Candidate) -> Verdict,
) -> Run {
    let mut device = Device { judge, capacity, queue: VecDeque::new(), log: Vec::new() };
    let Ok(stop) = tuner.run(&mut device, &AtomicBool::new(false), |_| {});
    Run { stop, progress: tuner.progress(), log: device.log }
}

pub fn run_groups(jobs: Vec<Job>, groups: Vec<Group>, options: Options) -> Run {
    let (model, target) = (Model::default(), jobs[0].space.target().clone());
    let tuner = Tuner::new(jobs, groups, &model, options, Instant::now());
    run_with(tuner, |candidate| Verdict::Timed(true_seconds(&target, candidate)))
}

pub fn run(jobs: Vec<Job>, options: Options) -> Run {
    let groups = alone(jobs.len());
    run_groups(jobs, groups, options)
}
