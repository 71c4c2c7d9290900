//! What one log says about one device, gathered in one pass and in bounded memory.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tune_backend::{TaskSummary, Tools, backend_for, summarise};
use tune_files::{Entry, Leaders, LogSummary, LoggedTask, Record, Result, TaskId, read_entries};
use tune_ir::{Group, Workload};
use tune_records::{Comparison, Device, DeviceId, Failure, FailureKind, Outcome, Run};
use tune_schedule::lower;

const MAX_CURVE_POINTS: usize = 400;
const MAX_PREDICTIONS: usize = 1500;
/// Programs are printed for this many tasks of a series, those with the largest share.
const MAX_PROGRAMS: usize = 200;
const MAX_CAUSES: usize = 40;
/// Ansor's records name no run, so a longer gap between two is taken as a break between runs.
const LONGEST_TRIAL_SECONDS: f64 = 600.0;

pub(crate) struct Series {
    pub log: String,
    pub device: Arc<Device>,
    pub trials: u64,
    pub tuning_seconds: f64,
    pub tasks: Vec<TaskResult>,
    /// The network's seconds after so many seconds of tuning.
    pub curve: Vec<(f64, f64)>,
    /// The network's seconds under default schedules, if every piece was timed under one.
    pub default_seconds: Option<f64>,
    /// Of the whole network, if no trial has come since.
    pub comparison: Option<Comparison>,
    /// Pieces of the network with no time, which the total leaves out.
    pub untimed_groups: usize,
    /// Predicted and measured seconds, of an even sample of the trials.
    pub predictions: Vec<(f64, f64)>,
    pub failures: BTreeMap<(FailureKind, String), u64>,
}

pub(crate) struct TaskResult {
    pub task: Arc<LoggedTask>,
    pub trials: u64,
    pub best: Option<Record>,
    pub default_seconds: Option<f64>,
    pub shows_program: bool,
    /// Of a program that is shown, if it lowers.
    pub summary: Option<TaskSummary>,
    /// Its seconds in one run of the network: none for an alternative that is not chosen.
    pub network_seconds: f64,
}

impl TaskResult {
    fn outcome(&self) -> Option<&Outcome> {
        self.best.as_ref().map(|best| &best.trial.outcome)
    }

    pub fn seconds(&self) -> Option<f64> {
        self.outcome()?.seconds()
    }

    pub fn is_estimate(&self) -> bool {
        self.outcome().is_some_and(Outcome::is_estimate)
    }

    /// Only if it was measured, and computes something.
    pub fn gigaflops(&self) -> Option<f64> {
        let flops = Some(self.task.definition.as_ref()?.task.flops()).filter(|it| *it > 0.0)?;
        Some(flops / self.outcome()?.measured_seconds()? / 1e9)
    }

    /// Its roofline's time over its own, if it was measured on a device whose numbers are known.
    pub fn roofline_share(&self) -> Option<f64> {
        let (summary, device) = (self.summary.as_ref()?, &self.best.as_ref()?.device);
        let target = Some(&device.target).filter(|_| !device.is_guess)?;
        let least =
            target.roofline_seconds(summary.peak_flops, summary.bytes, target.peak_gigaflops());
        Some(least / self.outcome()?.measured_seconds()?)
    }

    /// Operations for each byte of the arguments.
    pub fn intensity(&self) -> Option<f64> {
        let task = &self.task.definition.as_ref()?.task;
        let bytes: usize = task.arguments().iter().map(|id| task.tensor(*id).bytes()).sum();
        Some(task.flops() / bytes as f64)
    }
}

fn summary_of(record: &Record) -> Option<TaskSummary> {
    let (task, target) = (&record.task.definition.as_ref()?.task, &record.device.target);
    let program = lower(&record.replay().ok()?, target).ok()?;
    Some(summarise(
        record.task.number,
        task,
        &program,
        target,
        &*backend_for(target, Tools::default()),
    ))
}

impl Series {
    pub fn total_seconds(&self) -> Option<f64> {
        self.curve.last().map(|(_, total)| *total)
    }

    pub fn is_estimate(&self) -> bool {
        self.tasks.iter().any(TaskResult::is_estimate)
    }

    /// The task's part of the total.
    pub fn share(&self, result: &TaskResult) -> f64 {
        let total = self.total_seconds().filter(|total| *total > 0.0);
        total.map_or(0.0, |total| result.network_seconds / total)
    }
}

pub(crate) fn read(log: &Path, workload: Option<&Workload>) -> Result<(Vec<Series>, LogSummary)> {
    let (mut leaders, mut tallies) = (Leaders::default(), BTreeMap::<DeviceId, Tally>::new());
    let summary = read_entries(&[log.to_owned()], workload, &mut |entry| {
        leaders.offer(entry, |_| true)?;
        let best = leaders.best_seconds(&entry.task.id, entry.device_id);
        let tally = tallies.entry(entry.device_id).or_default();
        tally.add(entry, best);
        Ok(())
    })?;
    let (network, rankings) = (Network::of(&summary, workload), leaders.finish());
    let finish = |(id, tally): (DeviceId, Tally)| {
        let mut tasks: Vec<TaskResult> = summary
            .tasks
            .values()
            .map(|task| TaskResult {
                task: task.clone(),
                trials: tally.trials.get(&task.number).copied().unwrap_or(0),
                best: rankings.best(&task.id, id).cloned(),
                default_seconds: tally.defaults.get(&task.number).copied(),
                shows_program: false,
                summary: None,
                network_seconds: 0.0,
            })
            .collect();
        tasks.sort_by_key(|result| result.task.number);
        let comparison =
            summary.comparisons.get(&id).filter(|(time, _)| tally.last_timestamp <= Some(*time));
        let series = tally.finish(log.display().to_string(), tasks, &network)?;
        Some(Series { comparison: comparison.map(|(_, it)| it.clone()), ..series })
    };
    Ok((tallies.into_iter().filter_map(finish).collect(), summary))
}

/// The pieces of the network, with tasks by their numbers.
struct Network(Vec<Group>);

impl Network {
    /// The input's, else that of the log's last run, else each task once.
    fn of(summary: &LogSummary, workload: Option<&Workload>) -> Network {
        let of_run = |run: &Run| {
            let mut groups = run.groups();
            for member in
                groups.iter_mut().flat_map(|group| group.alternatives.iter_mut().flatten())
            {
                *member = summary.tasks.get(&TaskId::Structure(run.tasks[*member].0))?.number;
            }
            Some(groups)
        };
        let alone = |number| Group { weight: 1, alternatives: vec![vec![number]] };
        let stated = workload.map(|it| it.groups.clone()).or_else(|| of_run(summary.runs.last()?));
        Network(stated.unwrap_or_else(|| (0..summary.tasks.len()).map(alone).collect()))
    }

    /// With only the alternatives that a final comparison chose, where it chose any.
    fn as_chosen(&self, tasks: &[TaskResult]) -> Network {
        let is_chosen =
            |task: &usize| tasks[*task].best.as_ref().is_some_and(|it| it.trial.is_chosen);
        let narrowed = |group: &Group| {
            let chosen = group.alternatives.iter().filter(|tasks| tasks.iter().all(is_chosen));
            match chosen.cloned().collect::<Vec<_>>() {
                none if none.is_empty() => group.clone(),
                alternatives => Group { alternatives, ..*group },
            }
        };
        Network(self.0.iter().map(narrowed).collect())
    }

    /// For each piece that has a time: its weight, its fastest alternative, and that one's seconds.
    fn fastest<'a>(
        &'a self,
        seconds: &'a BTreeMap<usize, f64>,
    ) -> impl Iterator<Item = (f64, &'a [usize], f64)> {
        self.0.iter().filter_map(|group| {
            let timed = group.alternatives.iter().filter_map(|tasks| {
                let sum: Option<f64> = tasks.iter().map(|task| seconds.get(task)).sum();
                Some((group.weight as f64, &tasks[..], sum?))
            });
            timed.min_by(|a, b| a.2.total_cmp(&b.2))
        })
    }

    /// The total, if at least `pieces` have a time.
    fn total(&self, seconds: &BTreeMap<usize, f64>, pieces: usize) -> Option<f64> {
        let add = |(count, sum), (weight, _, time): (f64, _, f64)| (count + 1, sum + weight * time);
        let (count, sum) = self.fastest(seconds).fold((0, 0.0), add);
        (count >= pieces.max(1)).then_some(sum)
    }
}

/// Tasks are keyed by their numbers.
#[derive(Default)]
struct Tally {
    device: Option<Arc<Device>>,
    trials: BTreeMap<usize, u64>,
    clock: f64,
    last_timestamp: Option<f64>,
    best: BTreeMap<usize, f64>,
    defaults: BTreeMap<usize, f64>,
    /// When a task's best changed, and to what.
    changes: Vec<(f64, usize, f64)>,
    predictions: Vec<(f64, f64)>,
    predictions_seen: usize,
    /// One prediction in two to this power is kept.
    thinning: u32,
    failures: BTreeMap<(FailureKind, String), u64>,
}

impl Tally {
    fn add(&mut self, entry: &Entry, best: Option<f64>) {
        let (number, trial) = (entry.task.number, &entry.trial);
        self.device.get_or_insert_with(|| entry.device.clone());
        *self.trials.entry(number).or_default() += 1;
        self.tick(trial.timestamp, entry.run);
        match best {
            Some(best) if self.best.insert(number, best) != Some(best) => {
                self.changes.push((self.clock, number, best));
            }
            Some(_) => {}
            None => drop(self.best.remove(&number)),
        }
        if let Some(seconds) = trial.outcome.seconds().filter(|_| trial.is_default) {
            self.defaults.insert(number, seconds);
        }
        let predicted = trial.predicted_seconds.filter(|seconds| *seconds > 0.0);
        if let Some(pair) = predicted.zip(trial.outcome.measured_seconds()) {
            self.add_prediction(pair);
        }
        if let Outcome::Failed(Failure { kind, reason }) = &trial.outcome {
            let mut cause = (*kind, tune_files::without_numbers(reason));
            if self.failures.len() >= MAX_CAUSES && !self.failures.contains_key(&cause) {
                cause.1 = "other causes".into();
            }
            *self.failures.entry(cause).or_default() += 1;
        }
    }

    /// Counts the time within runs, and not that between them.
    fn tick(&mut self, timestamp: Option<f64>, run: Option<f64>) {
        let Some(now) = timestamp else { return };
        let last = self.last_timestamp.replace(now);
        self.clock += match run {
            Some(started) => now - last.filter(|last| *last <= now).unwrap_or(started).max(started),
            None => Some(now - last.unwrap_or(now))
                .filter(|gap| *gap < LONGEST_TRIAL_SECONDS)
                .unwrap_or(0.0),
        }
        .max(0.0);
    }

    fn add_prediction(&mut self, pair: (f64, f64)) {
        if self.predictions_seen.trailing_zeros() >= self.thinning {
            self.predictions.push(pair);
        }
        self.predictions_seen += 1;
        if self.predictions.len() > MAX_PREDICTIONS {
            self.predictions = self.predictions.iter().copied().step_by(2).collect();
            self.thinning += 1;
        }
    }

    fn finish(self, log: String, mut tasks: Vec<TaskResult>, network: &Network) -> Option<Series> {
        let mut pieces = 0;
        for (weight, members, _) in network.as_chosen(&tasks).fastest(&self.best) {
            pieces += 1;
            members
                .iter()
                .for_each(|task| tasks[*task].network_seconds += weight * self.best[task]);
        }
        let mut with_programs: Vec<_> = tasks.iter_mut().filter(|it| it.best.is_some()).collect();
        with_programs.sort_by(|a, b| b.network_seconds.total_cmp(&a.network_seconds));
        for result in with_programs.into_iter().take(MAX_PROGRAMS) {
            (result.shows_program, result.summary) =
                (true, result.best.as_ref().and_then(summary_of));
        }
        let (mut seconds, mut curve) = (BTreeMap::new(), Vec::new());
        for changes in self.changes.chunks(self.changes.len().div_ceil(MAX_CURVE_POINTS).max(1)) {
            seconds.extend(changes.iter().map(|(_, task, best)| (*task, *best)));
            curve.extend(changes.last().map(|last| last.0).zip(network.total(&seconds, pieces)));
        }
        curve.extend(network.total(&self.best, pieces).map(|total| (self.clock, total)));
        Some(Series {
            log,
            device: self.device?,
            trials: self.trials.values().sum(),
            tuning_seconds: self.clock,
            tasks,
            curve,
            default_seconds: network.total(&self.defaults, pieces),
            comparison: None,
            untimed_groups: network.0.len() - pieces,
            predictions: self.predictions,
            failures: self.failures,
        })
    }
}
