//! Training a model on logs, and adapting one to a new device.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rayon::prelude::*;
use tune_cost::{
    BOOSTER, Boosting, Conditions, FEATURE_VERSION, Forest, GpuConstants, GpuProgram, Row,
    TimedGpuProgram, feature_names,
};
use tune_schedule::State;
use tune_sketch::Space;

use crate::correction::{Example, Purpose, centred, fit_correction, weight_of};
use crate::model::{Model, ModelError, Part, Provenance};
use crate::past::{Past, fastest_first};
use crate::proposer::{Demonstration, Proposer};
use crate::scoring::Scorer;
use crate::transfer::imitate;

/// The first trees learn how long a schedule takes, which chooses among a group's alternatives.
const LEVEL: Boosting = Boosting {
    trees: 48,
    depth: 5,
    learning_rate: 0.12,
    leaf_weight: 8.0,
    feature_share: 0.5,
    bins: 64,
    seed: 0,
};
/// The rest learn only the order within a task, and waste nothing on telling tasks apart.
const ORDER: Boosting =
    Boosting { trees: 64, depth: 6, learning_rate: 0.08, leaf_weight: 4.0, ..LEVEL };
const ORDER_STAGES: u64 = 3;
/// How many of a task's fastest schedules the proposer is trained on.
const ELITES: usize = 8;
/// A task's fastest schedule means little with fewer trials than this.
const LEAST_TRIALS_FOR_ELITES: usize = 8;

/// The estimate has few constants, so this many of a task's trials are plenty to fit them.
const MOST_TRIALS_FOR_CONSTANTS: usize = 128;

/// The trials of one task on one device, whose times can be compared.
pub struct Series {
    pub device: String,
    pub space: Space,
    pub conditions: Conditions,
    pub trials: Vec<Past>,
}

/// A timed schedule, with a model's prediction.
pub(crate) struct Described {
    pub features: Vec<f32>,
    pub score: f32,
    pub seconds: f64,
}

impl Series {
    /// The timed trials whose steps are valid, fastest first.
    pub(crate) fn describe(&self, model: &Model) -> Vec<Described> {
        let scorer = Scorer::new(&self.space, self.conditions, model);
        let described = fastest_first(&self.trials).into_iter().filter_map(|(past, seconds)| {
            let (features, score) =
                scorer.describe(&State::replay(self.space.task(), &past.steps).ok()?);
            (score.is_finite() && seconds > 0.0).then_some(Described { features, score, seconds })
        });
        described.collect()
    }

    fn timed_gpu_programs(&self) -> Vec<TimedGpuProgram> {
        let timed = fastest_first(&self.trials);
        let some = timed.iter().step_by(timed.len().div_ceil(MOST_TRIALS_FOR_CONSTANTS).max(1));
        let programs = some.filter(|(_, seconds)| *seconds > 0.0).filter_map(|(past, seconds)| {
            let state = State::replay(self.space.task(), &past.steps).ok()?;
            let program = GpuProgram::of(&state, self.space.target(), self.conditions)?;
            let weight = weight_of(*seconds, timed[0].1);
            Some(TimedGpuProgram { program, seconds: *seconds, weight })
        });
        programs.collect()
    }

    fn demonstrations(&self, model: &Model) -> Vec<Demonstration> {
        let timed = fastest_first(&self.trials);
        if timed.len() < LEAST_TRIALS_FOR_ELITES {
            return Vec::new();
        }
        let scorer = Scorer::new(&self.space, self.conditions, model);
        let elites = timed.iter().take(ELITES).enumerate().filter_map(|(rank, (past, seconds))| {
            let restored = past.restore(&self.space)?;
            // Finding answers for another tuner's schedule is slow, so only its best has them found.
            match restored.answers.is_empty() {
                // Ansor has no packing or double buffering, so the proposer would learn to omit them.
                true if self.space.target().is_simt() => None,
                true => (rank == 0).then(|| (imitate(&scorer, &restored.state).answers, *seconds)),
                false => Some((restored.answers, *seconds)),
            }
        });
        let elites: Vec<_> = elites.collect();
        let elites: Vec<_> =
            elites.iter().map(|(answers, seconds)| (&answers[..], *seconds)).collect();
        Proposer::demonstrations(&self.space, &elites)
    }
}

/// A new model from `series`, which may come from several devices. For GPUs it fits the estimate's
/// constants, and then trees to what is left.
pub fn train(series: &[&Series], seed: u64) -> Result<Model, ModelError> {
    let on_gpus = series.par_iter().filter(|it| it.space.target().is_simt());
    let programs = on_gpus.map(|it| it.timed_gpu_programs()).filter(|programs| programs.len() > 1);
    let programs: Vec<_> = programs.collect();
    let fitted = || Part { constants: Some(GpuConstants::fit(&programs)), ..Part::default() };
    let base = Model { cpu: None, gpu: (!programs.is_empty()).then(fitted) };
    learn(&base, series, seed, |tasks| Ok((fit_trees(tasks, seed)?, None)))
}

/// `base`, unchanged, with small trees for what `series` show it to get wrong.
pub fn adapt(base: &Model, series: &[&Series], seed: u64) -> Result<Model, ModelError> {
    learn(base, series, seed, |tasks| {
        let correction = fit_correction(&tasks, Purpose::OtherTasks, seed)?;
        Ok((correction.trees, Some(correction.shrinkage)))
    })
}

/// New trees, and their shrinkage factor if they adapt a model.
type Fitted = Result<(Vec<Forest>, Option<f32>), ModelError>;

fn learn(
    base: &Model,
    series: &[&Series],
    seed: u64,
    fit: impl Fn(Vec<Vec<Example<'_>>>) -> Fitted,
) -> Result<Model, ModelError> {
    let mut model = base.clone();
    for (is_simt, part) in [(false, &mut model.cpu), (true, &mut model.gpu)] {
        let of_kind = series.par_iter().filter(|it| it.space.target().is_simt() == is_simt);
        let described = of_kind.map(|series| (*series, series.describe(base)));
        let described: Vec<_> = described.filter(|(_, trials)| trials.len() > 1).collect();
        if described.is_empty() {
            continue;
        }
        let (trees, shrinkage) =
            fit(described.iter().map(|(_, trials)| examples(trials)).collect())?;
        let part = part.get_or_insert_with(|| Part {
            constants: is_simt.then(|| base.gpu_constants()),
            ..Part::default()
        });
        part.feature_version = FEATURE_VERSION;
        part.features =
            feature_names(described[0].0.space.target()).iter().map(ToString::to_string).collect();
        if shrinkage.is_some() {
            part.adapted.extend(trees);
        } else {
            part.trees = trees;
            part.instruction_sets =
                described.iter().map(|(it, _)| it.space.target().instruction_set()).collect();
        }
        part.trained_on.extend(provenance(&described, shrinkage));
        if shrinkage.is_none_or(|shrinkage| shrinkage > 0.0) {
            let demonstrations = described
                .par_iter()
                .flat_map_iter(|(series, _)| series.demonstrations(base))
                .collect();
            part.proposer.train(demonstrations, &mut SmallRng::seed_from_u64(seed));
        }
    }
    match model == *base {
        true => Err(ModelError::TooLittleData("no task has two measured records on one device")),
        false => Ok(model),
    }
}

fn examples(trials: &[Described]) -> Vec<Example<'_>> {
    trials
        .iter()
        .map(|it| Example::new(&it.features, it.score, it.seconds, trials[0].seconds))
        .collect()
}

fn fit_trees(mut tasks: Vec<Vec<Example<'_>>>, seed: u64) -> Result<Vec<Forest>, ModelError> {
    let plain = tasks.iter().flatten();
    let rows: Vec<Row> =
        plain.map(|it| Row { features: it.features, label: it.error, weight: it.weight }).collect();
    let mut forests = vec![BOOSTER.fit(&rows, &Boosting { seed, ..LEVEL })?];
    // Each stage shifts what the tasks have in common, so the next one centres them afresh.
    for stage in 1..=ORDER_STAGES {
        let latest = &forests[forests.len() - 1];
        tasks.par_iter_mut().flatten().for_each(|it| it.error -= latest.predict(it.features));
        let rows: Vec<Row> = tasks.iter().flat_map(|task| centred(task)).collect();
        forests.push(BOOSTER.fit(&rows, &Boosting { seed: seed.wrapping_add(stage), ..ORDER })?);
    }
    Ok(forests)
}

fn provenance(described: &[(&Series, Vec<Described>)], shrinkage: Option<f32>) -> Vec<Provenance> {
    let mut devices = BTreeMap::new();
    for (series, trials) in described {
        let device = devices.entry(&series.device).or_insert_with(|| Provenance {
            device: series.device.clone(),
            records: 0,
            booster: BOOSTER.name().to_owned(),
            shrinkage,
            tasks: Vec::new(),
        });
        device.records += trials.len();
        let task = series.space.task().identity();
        if let Err(place) = device.tasks.binary_search(&task) {
            device.tasks.insert(place, task);
        }
    }
    devices.into_values().collect()
}
