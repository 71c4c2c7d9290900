//! Small trees on top of a frozen model, shrunk by how well they predict held-back trials.

use rayon::prelude::*;
use tune_cost::{BOOSTER, Boosting, FitError, Forest, Row};

/// Each fold's trees are fitted without it and judged on it. Together they are the correction.
const FOLDS: usize = 3;
/// Bound the time of a fit: one of many in a run, and one for a model's file.
const MOST_ROWS_IN_RUN: usize = 1500;
const MOST_ROWS_FOR_FILE: usize = 50_000;
const LEAST_ROWS: usize = 4 * FOLDS;
/// An error beyond this, in log seconds, would only drown the others.
const LARGEST_ERROR: f32 = 1.0;
/// Slow schedules matter less than fast ones, but never less than this.
const LEAST_WEIGHT: f64 = 0.15;
const BOOSTING: Boosting = Boosting {
    trees: 20,
    depth: 4,
    learning_rate: 0.25,
    leaf_weight: 2.0,
    feature_share: 0.5,
    bins: 24,
    seed: 0,
};

/// A trial beside its prediction.
#[derive(Clone, Copy)]
pub(crate) struct Example<'a> {
    pub features: &'a [f32],
    /// By how much the log of the time exceeded the prediction.
    pub error: f32,
    pub weight: f32,
}

impl Example<'_> {
    pub fn new(features: &[f32], score: f32, seconds: f64, best_seconds: f64) -> Example<'_> {
        let weight = weight_of(seconds, best_seconds) as f32;
        Example { features, error: seconds.ln() as f32 - score, weight }
    }
}

pub(crate) fn weight_of(seconds: f64, best_seconds: f64) -> f64 {
    (best_seconds / seconds).clamp(LEAST_WEIGHT, 1.0)
}

/// What a correction will be asked about, and so what is held back to judge it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    SameTasks,
    OtherTasks,
}

/// A row that is judged by trees which did not see its `unit`: itself, or its whole task.
#[derive(Clone, Copy)]
struct Placed<'a> {
    task: usize,
    unit: usize,
    row: Row<'a>,
}

#[derive(Default)]
pub(crate) struct Correction {
    /// Already scaled by `shrinkage`.
    pub trees: Vec<Forest>,
    /// The factor on the trees' predictions, from 0 for useless trees to 1.
    pub shrinkage: f32,
}

/// One task's rows, less the error that they share, which says nothing about their order.
pub(crate) fn centred<'a>(examples: &[Example<'a>]) -> Vec<Row<'a>> {
    let mean = weighted_mean(examples.iter().map(|it| (it.error, it.weight)));
    let row = |it: &Example<'a>| Row {
        features: it.features,
        label: (it.error - mean).clamp(-LARGEST_ERROR, LARGEST_ERROR),
        weight: it.weight,
    };
    examples.iter().filter(|_| examples.len() > 1).map(row).collect()
}

fn weighted_mean(values: impl Iterator<Item = (f32, f32)> + Clone) -> f32 {
    let weight: f32 = values.clone().map(|(_, weight)| weight).sum();
    values.map(|(value, weight)| value * weight).sum::<f32>() / weight
}

fn placed<'a>(tasks: &[Vec<Example<'a>>], purpose: Purpose) -> Vec<Placed<'a>> {
    let most = if purpose == Purpose::SameTasks { MOST_ROWS_IN_RUN } else { MOST_ROWS_FOR_FILE };
    let by_task = purpose == Purpose::OtherTasks && tasks.len() >= FOLDS;
    let stride = tasks.iter().map(Vec::len).sum::<usize>().div_ceil(most).max(1);
    let thinned = |task: &Vec<_>| centred(task).into_iter().rev().step_by(stride);
    let rows =
        (0..).zip(tasks).flat_map(|(index, task)| thinned(task).map(move |row| (index, row)));
    let place =
        |(index, (task, row))| Placed { task, unit: if by_task { task } else { index }, row };
    rows.enumerate().map(place).collect()
}

/// Fits the errors within each of `tasks`. For other tasks, each of these has several examples.
pub(crate) fn fit_correction(
    tasks: &[Vec<Example<'_>>],
    purpose: Purpose,
    seed: u64,
) -> Result<Correction, FitError> {
    let rows = placed(tasks, purpose);
    if rows.len() < LEAST_ROWS || rows.iter().all(|it| it.row.label.abs() < 1e-4) {
        return Ok(Correction::default());
    }
    let fit_without = |fold: usize| {
        let kept: Vec<Row> =
            rows.iter().filter(|it| it.unit % FOLDS != fold).map(|it| it.row).collect();
        BOOSTER.fit(&kept, &Boosting { seed: seed.wrapping_add(fold as u64), ..BOOSTING })
    };
    let forests: Vec<Forest> =
        (0..FOLDS).into_par_iter().map(fit_without).collect::<Result<_, _>>()?;

    let held_back = rows.iter().map(|it| (*it, forests[it.unit % FOLDS].predict(it.row.features)));
    let shrinkage = shrinkage(held_back.collect());
    let kept = forests.into_iter().filter(|_| shrinkage > 0.0);
    Ok(Correction {
        trees: kept.map(|it| it.scaled(shrinkage / FOLDS as f32)).collect(),
        shrinkage,
    })
}

/// The slope of true errors against predicted ones, less its standard error, so that a chance
/// correlation gives 0.
fn shrinkage(mut held_back: Vec<(Placed<'_>, f32)>) -> f32 {
    let (mut products, mut predicted_squares) = (0.0, 0.0);
    for task in held_back.chunk_by_mut(|a, b| a.0.task == b.0.task) {
        let mean = weighted_mean(task.iter().map(|(it, predicted)| (*predicted, it.row.weight)));
        for (Placed { row, .. }, predicted) in task {
            *predicted -= mean;
            products += row.weight * *predicted * row.label;
            predicted_squares += row.weight * predicted.powi(2);
        }
    }
    if predicted_squares < 1e-9 {
        return 0.0;
    }
    let slope = products / predicted_squares;
    let term = |(Placed { row, .. }, predicted): &(Placed, f32)| {
        row.weight * predicted * (row.label - slope * predicted)
    };
    // The rows of a unit are correlated, so the standard error is clustered by unit.
    let units = held_back.chunk_by(|a, b| a.0.unit == b.0.unit);
    let noise: f32 = units.map(|unit| unit.iter().map(term).sum::<f32>().powi(2)).sum();
    (slope - noise.sqrt() / predicted_squares).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn mean_shrinkage(rows: usize, error: impl Fn(&[f32; 8], &mut SmallRng) -> f32) -> f32 {
        let shrinkage = |seed| {
            let mut rng = SmallRng::seed_from_u64(seed);
            let points: Vec<[f32; 8]> = (0..rows).map(|_| rng.random()).collect();
            let examples = points.iter().map(|x| Example {
                features: x,
                error: error(x, &mut rng),
                weight: 1.0,
            });
            fit_correction(&[examples.collect()], Purpose::SameTasks, seed).unwrap().shrinkage
        };
        (0..8).map(shrinkage).sum::<f32>() / 8.0
    }

    #[test]
    fn trees_of_noise_shrink_to_nothing() {
        assert!(mean_shrinkage(32, |_, rng| rng.random()) < 0.1);
    }

    #[test]
    fn a_real_effect_is_kept_whatever_the_offset() {
        assert!(mean_shrinkage(64, |x, rng| 5.0 + x[3] + 0.1 * rng.random::<f32>()) > 0.8);
    }

    #[test]
    fn only_what_tasks_share_is_kept_for_others() {
        let mut rng = SmallRng::seed_from_u64(0);
        // Repeated, since a tree sees only half of the features and needs both of these.
        let mut point = |task: usize| [task as f32, rng.random()].repeat(4);
        let points: Vec<Vec<Vec<f32>>> =
            (0..6).map(|task| (0..40).map(|_| point(task)).collect()).collect();
        let shrinkage = |slopes: [f32; 6], purpose| {
            let tasks = points.iter().zip(slopes).map(|(task, slope)| {
                task.iter()
                    .map(|x| Example { features: x, error: slope * x[1], weight: 1.0 })
                    .collect()
            });
            fit_correction(&tasks.collect::<Vec<_>>(), purpose, 0).unwrap().shrinkage
        };
        let opposed = [1.0, -1.0, 1.0, -1.0, 1.0, -1.0];
        assert!(shrinkage(opposed, Purpose::SameTasks) > 0.5);
        assert_eq!(shrinkage(opposed, Purpose::OtherTasks), 0.0);
        assert!(shrinkage([1.0; 6], Purpose::OtherTasks) > 0.8);
    }
}
