//! Which schedule each task gets, and which alternative each group.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::iter;
use std::sync::OnceLock;

use rayon::prelude::*;
use tune_cost::Conditions;
use tune_files::{BestRecords, Error, Loaded, Record, Result};
use tune_graph::Network;
use tune_ir::Workload;
use tune_records::Outcome;
use tune_schedule::State;
use tune_search::{Model, Scorer, default_schedule, default_schedules};
use tune_sketch::{Space, SpaceKind};

use crate::compile::{Compiler, Scheduled};

/// How `selected` of the input's tasks will run. In a network, other layers have had the caches
/// before a layer starts; an operator on its own keeps its constants in them.
pub fn conditions(loaded: &Loaded, selected: usize) -> Conditions {
    Conditions { cold_constants: loaded.network.is_some() || selected > 1 }
}

/// A task's program, and where it came from.
pub(crate) struct Chosen<'a> {
    pub scheduled: Scheduled,
    /// `None` for a default schedule.
    pub record: Option<&'a Record>,
    /// Why the best record could not be used, if it could not.
    pub refusal: Option<String>,
}

pub(crate) struct Chooser<'a> {
    workload: &'a Workload,
    compiler: &'a Compiler,
    network: Option<&'a Network>,
    conditions: Conditions,
    /// For each task, the most fitting first.
    records: Vec<Vec<&'a Record>>,
    defaults: Vec<OnceLock<State>>,
}

impl<'a> Chooser<'a> {
    pub fn new(
        loaded: &'a Loaded,
        records: Option<&'a BestRecords>,
        compiler: &'a Compiler,
        conditions: Conditions,
    ) -> Chooser<'a> {
        let workload = &loaded.workload;
        let tasks = workload.tasks.iter().map(|weighted| &weighted.task);
        let of = |task| records.map_or(Vec::new(), |all| all.for_task(task, compiler.target()));
        Chooser {
            workload,
            compiler,
            conditions,
            network: loaded.network.as_ref(),
            records: tasks.clone().map(|task| of(task)).collect(),
            defaults: tasks.map(|_| OnceLock::new()).collect(),
        }
    }

    fn space(&self, task: usize) -> Space {
        Space::new(self.workload.tasks[task].task.clone(), self.compiler.target(), SpaceKind::Full)
    }

    fn default_state(&self, task: usize) -> &State {
        self.defaults[task].get_or_init(|| default_schedule(&self.space(task), self.conditions))
    }

    /// The time of a record that was measured on this very target.
    pub fn measured_seconds(&self, record: &Record) -> Option<f64> {
        match record.trial.outcome {
            Outcome::Timed { seconds, .. } if record.device.is_exactly(self.compiler.target()) => {
                Some(seconds)
            }
            _ => None,
        }
    }

    fn estimated_seconds(&self, task: usize) -> f64 {
        let recorded = self.records[task].first().and_then(|record| record.replay().ok());
        let state = recorded.as_ref().unwrap_or_else(|| self.default_state(task));
        Scorer::new(&self.space(task), self.conditions, Model::shipped()).seconds(state)
    }

    /// The position of the one that a final comparison chose, or else of the fastest. What was measured
    /// on this target outranks a choice made on another, that outranks any other record, and records
    /// outrank the rest. Times of different kinds are never compared.
    fn alternative(&self, alternatives: &[Vec<usize>]) -> usize {
        type Seconds<'a> = &'a dyn Fn(usize) -> Option<f64>;
        let measured = |task: usize| self.measured_seconds(self.records[task].first()?);
        let recorded = |task: usize| self.records[task].first()?.trial.outcome.seconds();
        let is_likely = |task: usize| self.network.is_none_or(|it| !it.long_shots.contains(&task));
        let estimated = |task: usize| is_likely(task).then(|| self.estimated_seconds(task));
        let replayed = |task: usize| self.records[task].first().and_then(|_| estimated(task));
        let suits_default = |task: &usize| self.network.is_none_or(|it| it.suits_default(*task));
        let fastest = |seconds: Seconds| {
            let totals = alternatives.iter().enumerate().filter_map(|(position, tasks)| {
                Some((position, tasks.iter().map(|task| seconds(*task)).sum::<Option<f64>>()?))
            });
            totals.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(position, _)| position)
        };
        let is_chosen =
            |task: usize| self.records[task].first().is_some_and(|it| it.trial.is_chosen);
        let chosen = |seconds: Seconds| fastest(&|task| seconds(task).filter(|_| is_chosen(task)));
        match alternatives.len() {
            1 => 0,
            _ => (chosen(&measured).or_else(|| fastest(&measured)))
                .or_else(|| chosen(&recorded))
                .or_else(|| fastest(&replayed))
                .or_else(|| {
                    fastest(&|task| {
                        Some(task).filter(suits_default).map(|it| self.estimated_seconds(it))
                    })
                })
                .unwrap_or(0),
        }
    }

    /// The chosen alternative of each group, by its alternatives.
    pub fn alternatives(&self) -> BTreeMap<&'a [Vec<usize>], usize> {
        let groups = self.workload.groups.par_iter().map(|group| group.alternatives.as_slice());
        groups.map(|alternatives| (alternatives, self.alternative(alternatives))).collect()
    }

    /// Compiles the first of the task's records that fits the target, or else its default.
    pub fn compile(&self, task: usize, prefix: &str) -> Result<Chosen<'a>> {
        let mut refusal = None;
        for &record in &self.records[task] {
            match record.replay().and_then(|state| self.compiler.schedule(state, prefix)) {
                Ok(scheduled) => return Ok(Chosen { scheduled, record: Some(record), refusal }),
                Err(cause) => refusal = refusal.or(Some(format!("{}: {cause}", record.place))),
            }
        }
        // The others are searched for only if the first will not do.
        let space = LazyCell::new(|| self.space(task));
        let others = iter::once_with(|| default_schedules(&space, self.conditions).skip(1));
        let defaults = iter::once(self.default_state(task).clone()).chain(others.flatten());
        let name = &self.workload.tasks[task].task.name;
        let scheduled = self.compiler.first_sound(defaults, prefix);
        Ok(Chosen {
            scheduled: scheduled.map_err(|it| Error::of_task(name, it))?,
            record: None,
            refusal,
        })
    }
}
