//! Small trees on top of a frozen model, which count only as far as held-back trials bear them out.

use rayon::prelude::*;
use tune_cost::{BOOSTER, Boosting, FitError, Forest, Row};

/// Each fold's trees are fitted without it and judged on it. Together they are the correction.
const FOLDS: usize = 3;
/// Bounds the time of a fit, however long the run.
const MOST_ROWS: usize = 1500;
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
        let weight = (best_seconds / seconds).clamp(LEAST_WEIGHT, 1.0) as f32;
        Example { features, error: seconds.ln() as f32 - score, weight }
    }
}

#[derive(Default)]
pub(crate) struct Correction {
    /// Already scaled by the trust.
    pub trees: Vec<Forest>,
    pub trust: f32,
}

/// One task's rows, less the error that they share, which says nothing about their order.
pub(super) fn centred<'a>(examples: &[Example<'a>]) -> Vec<Row<'a>> {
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

/// Fits the errors within each of `tasks`.
pub(crate) fn fit_correction(
    tasks: &[Vec<Example<'_>>],
    seed: u64,
) -> Result<Correction, FitError> {
    let stride = tasks.iter().map(Vec::len).sum::<usize>().div_ceil(MOST_ROWS).max(1);
    let thinned = |task: &Vec<_>| centred(task).into_iter().rev().step_by(stride);
    let rows: Vec<(usize, Row)> = (0..)
        .zip(tasks)
        .flat_map(|(index, task)| thinned(task).map(move |row| (index, row)))
        .collect();
    if rows.len() < LEAST_ROWS || rows.iter().all(|(_, row)| row.label.abs() < 1e-4) {
        return Ok(Correction::default());
    }
    let fit_without = |fold: usize| {
        let kept = rows.iter().enumerate().filter(|(index, _)| index % FOLDS != fold);
        let kept: Vec<Row> = kept.map(|(_, (_, row))| *row).collect();
        BOOSTER.fit(&kept, &Boosting { seed: seed.wrapping_add(fold as u64), ..BOOSTING })
    };
    let forests: Vec<Forest> =
        (0..FOLDS).into_par_iter().map(fit_without).collect::<Result<_, _>>()?;

    let held_back = rows
        .iter()
        .enumerate()
        .map(|(index, (task, row))| (*task, *row, forests[index % FOLDS].predict(row.features)));
    let trust = trust(&held_back.collect::<Vec<_>>());
    let trusted = forests.into_iter().filter(|_| trust > 0.0);
    Ok(Correction { trees: trusted.map(|it| it.scaled(trust / FOLDS as f32)).collect(), trust })
}

/// The slope of true errors against predicted ones, less its standard error so that luck earns none.
fn trust(held_back: &[(usize, Row<'_>, f32)]) -> f32 {
    let (mut products, mut predicted_squares, mut noise) = (0.0, 0.0, Vec::new());
    for task in held_back.chunk_by(|a, b| a.0 == b.0) {
        let mean = weighted_mean(task.iter().map(|(_, row, predicted)| (*predicted, row.weight)));
        for (_, row, predicted) in task {
            let predicted = predicted - mean;
            products += row.weight * predicted * row.label;
            predicted_squares += row.weight * predicted * predicted;
            noise.push((row, predicted));
        }
    }
    if predicted_squares < 1e-9 {
        return 0.0;
    }
    let slope = products / predicted_squares;
    let term =
        |(row, predicted): &(&Row, f32)| row.weight * predicted * (row.label - slope * predicted);
    let spread = noise.iter().map(|it| term(it).powi(2)).sum::<f32>().sqrt() / predicted_squares;
    (slope - spread).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn mean_trust(rows: usize, error: impl Fn(&[f32; 8], &mut SmallRng) -> f32) -> f32 {
        let trust = |seed| {
            let mut rng = SmallRng::seed_from_u64(seed);
            let points: Vec<[f32; 8]> = (0..rows).map(|_| rng.random()).collect();
            let examples = points.iter().map(|x| Example {
                features: x,
                error: error(x, &mut rng),
                weight: 1.0,
            });
            fit_correction(&[examples.collect()], seed).unwrap().trust
        };
        (0..8).map(trust).sum::<f32>() / 8.0
    }

    #[test]
    fn noise_earns_no_trust() {
        assert!(mean_trust(32, |_, rng| rng.random()) < 0.1);
    }

    #[test]
    fn a_real_effect_earns_trust_whatever_the_offset() {
        assert!(mean_trust(64, |x, rng| 5.0 + x[3] + 0.1 * rng.random::<f32>()) > 0.8);
    }
}
