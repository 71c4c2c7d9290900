//! Keeps the best few records of each task on each device, out of a stream of any length.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tune_records::{DeviceId, Failure, FailureKind, FreshStart, Outcome};

use super::reader::{Entry, Fault, decoded};
use super::record::{Record, TaskId};

/// Enough that some remain when leaders are timed again, found wrong, or over another device's
/// limits.
const KEPT: usize = 16;
/// Verdicts on this many programs are remembered, so that one that returns is not replayed again.
const REMEMBERED: usize = 256;

/// Steps stay text until the end, since most leaders are overtaken.
struct Leader {
    steps_hash: u64,
    steps: String,
    decisions: Option<String>,
    record: Record,
}

#[derive(Default)]
struct Ranking {
    /// Best first.
    leaders: Vec<Leader>,
    is_admitted: HashMap<u64, bool>,
    /// Those that no other follows.
    fresh_starts: Vec<FreshStart>,
}

#[derive(Default)]
pub struct Leaders(BTreeMap<TaskId, BTreeMap<DeviceId, Ranking>>);

impl Leaders {
    /// Only a record that would be among the best is decoded, tested by `admits`, and replayed.
    pub fn offer(&mut self, entry: &Entry, admits: impl Fn(&Record) -> bool) -> Result<(), Fault> {
        let devices = match self.0.get_mut(&entry.task.id) {
            Some(devices) => devices,
            None => self.0.entry(entry.task.id.clone()).or_default(),
        };
        devices.entry(entry.device_id).or_default().offer(entry, admits)
    }

    pub fn best_seconds(&self, task: &TaskId, device: DeviceId) -> Option<f64> {
        self.0.get(task)?.get(&device)?.leaders.first()?.record.trial.outcome.seconds()
    }

    pub fn finish(self) -> Rankings {
        let decode = |it: Leader| decoded(it.record, &it.steps, it.decisions.as_deref()).ok();
        let ranking = |(device, kept): (DeviceId, Ranking)| {
            (device, kept.leaders.into_iter().filter_map(decode).collect())
        };
        let tasks = self.0.into_iter();
        Rankings(
            tasks.map(|(id, devices)| (id, devices.into_iter().map(ranking).collect())).collect(),
        )
    }
}

impl Ranking {
    fn offer(&mut self, entry: &Entry, admits: impl Fn(&Record) -> bool) -> Result<(), Fault> {
        let steps_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(entry.steps);
        if let Some(position) = self.leaders.iter().position(|it| it.steps_hash == steps_hash) {
            if !supersedes(entry, &self.leaders[position].record) {
                return Ok(());
            }
            self.leaders.remove(position);
        }
        let mut record = entry.without_steps();
        self.put_behind_fresh_starts(&mut record);
        let outcome = &record.trial.outcome;
        let place =
            self.leaders.partition_point(|it| it.record.trial.outcome.rank(outcome).is_le());
        if place < KEPT && !outcome.is_failure() && self.admit(entry, steps_hash, admits)? {
            let (steps, decisions) = (entry.steps.into(), entry.decisions.map(Into::into));
            self.leaders.insert(place, Leader { steps_hash, steps, decisions, record });
            self.leaders.truncate(KEPT);
        }
        Ok(())
    }

    /// Goes by timestamps, so the order in which logs were joined does not matter.
    fn put_behind_fresh_starts(&mut self, new: &mut Record) {
        let starts = &mut self.fresh_starts;
        if let Some(start) = FreshStart::of(&new.trial, new.run)
            && !starts.iter().any(|known| known.follows(new.run, new.trial.timestamp))
        {
            starts.retain(|known| !start.follows(known.run, Some(known.timestamp)));
            starts.insert(0, start);
            starts.truncate(KEPT);
        }
        if starts.is_empty() {
            return;
        }
        for Record { trial, run, .. } in
            self.leaders.iter_mut().map(|it| &mut it.record).chain([new])
        {
            let later = starts.iter().filter(|start| start.follows(*run, trial.timestamp));
            let least = later.map(|start| start.seconds.next_up()).fold(0.0, f64::max);
            if let Outcome::Timed { seconds, .. } = &mut trial.outcome {
                *seconds = seconds.max(least);
            }
        }
        self.leaders.sort_by(|a, b| a.record.trial.outcome.rank(&b.record.trial.outcome));
    }

    fn admit(
        &mut self,
        entry: &Entry,
        steps_hash: u64,
        admits: impl Fn(&Record) -> bool,
    ) -> Result<bool, Fault> {
        if let Some(verdict) = self.is_admitted.get(&steps_hash) {
            return Ok(*verdict);
        }
        let record = entry.decode()?;
        let verdict = admits(&record);
        if verdict && record.task.definition.is_some() {
            record.replay().map_err(|failure| Fault::Refused(failure.into()))?;
        }
        if self.is_admitted.len() == REMEMBERED {
            self.is_admitted.clear();
        }
        self.is_admitted.insert(steps_hash, verdict);
        Ok(verdict)
    }
}

/// Of two times for the same steps the later counts, since tuning times a program again to correct
/// a lucky run. Ansor does not, and takes the lower. A guess never replaces a fact, nor a passing
/// fault such as a timeout a time.
fn supersedes(new: &Entry, old: &Record) -> bool {
    match (&new.trial.outcome, &old.trial.outcome) {
        (Outcome::Failed(Failure { kind: FailureKind::Wrong, .. }), _) => true,
        (Outcome::Failed(_), old) => !old.was_tried(),
        (Outcome::Timed { .. }, Outcome::Timed { .. })
        | (Outcome::Estimated { .. }, Outcome::Estimated { .. })
            if new.ansor.is_none() =>
        {
            new.trial.timestamp >= old.trial.timestamp
                && (new.trial.outcome != old.trial.outcome || new.trial.in_network)
        }
        (new, old) => new.rank(old).is_lt(),
    }
}

/// Each task's leaders on each device, best first.
pub struct Rankings(BTreeMap<TaskId, BTreeMap<DeviceId, Vec<Record>>>);

impl Rankings {
    pub fn of_task(&self, task: &TaskId) -> impl Iterator<Item = &Record> + use<'_> {
        self.0.get(task).into_iter().flat_map(|devices| devices.values().flatten())
    }

    pub fn best(&self, task: &TaskId, device: DeviceId) -> Option<&Record> {
        self.0.get(task)?.get(&device)?.first()
    }

    pub fn winners(&self) -> Vec<&Record> {
        let rankings = self.0.values().flat_map(BTreeMap::values);
        let mut winners: Vec<&Record> = rankings.filter_map(|records| records.first()).collect();
        winners.sort_by_key(|record| record.task.number);
        winners
    }
}
