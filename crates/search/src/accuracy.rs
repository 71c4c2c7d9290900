//! How well a model orders the schedules of a task.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::Serialize;

use crate::model::{Model, ModelError};
use crate::training::{Described, Series, train};

const FOLDS: usize = 4;
/// Pairs are counted among at most this many of a task's records, evenly spread.
const MOST_PAIRED: usize = 1000;

/// Means over tasks, each from 0 to 1. A task on two devices counts twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Accuracy {
    pub tasks: usize,
    pub records: usize,
    /// The speed of the schedule that the model puts first, as a share of the fastest's.
    pub top_1: f64,
    /// The same for the fastest of the model's first five.
    pub top_5: f64,
    /// The share of pairs that the model puts in the right order. A tie counts for half.
    pub pairwise: f64,
}

/// `None` when no task has two timed records.
pub fn accuracy(model: &Model, series: &[&Series]) -> Option<Accuracy> {
    let described = series.par_iter().map(|series| series.describe(model));
    let tasks = described.filter(|trials| trials.len() > 1).map(|trials| of_task(&trials));
    Accuracy::mean(&tasks.collect::<Vec<_>>())
}

/// Scores every task by a model that was trained without it, on any device. Returns positions in
/// `series` with their scores.
pub fn cross_validate(series: &[&Series], seed: u64) -> Result<Vec<(usize, Accuracy)>, ModelError> {
    let identities: Vec<_> = series.iter().map(|it| it.space.task().identity()).collect();
    let is_usable =
        |index: &usize| series[*index].trials.iter().filter(|it| it.seconds.is_some()).count() > 1;
    let tasks: BTreeSet<_> =
        (0..series.len()).filter(is_usable).map(|index| identities[index]).collect();
    if tasks.len() < 2 {
        return Err(ModelError::TooLittleData(
            "splitting by task needs two tasks with two measured records each",
        ));
    }
    let fold_of = |index: &usize| tasks.range(..identities[*index]).count() % FOLDS;
    let score_fold = |fold: usize| {
        let (held_back, rest): (Vec<_>, Vec<_>) =
            (0..series.len()).filter(is_usable).partition(|index| fold_of(index) == fold);
        let model = train(&rest.into_iter().map(|index| series[index]).collect::<Vec<_>>(), seed)?;
        let scored = held_back
            .into_iter()
            .filter_map(|index| Some((index, accuracy(&model, &[series[index]])?)));
        Ok(scored.collect::<Vec<_>>())
    };
    let folds: Result<Vec<_>, ModelError> =
        (0..FOLDS.min(tasks.len())).into_par_iter().map(score_fold).collect();
    Ok(folds?.concat())
}

impl Accuracy {
    /// Joins the scores of separate tasks. `None` when there are none.
    pub fn mean(parts: &[Accuracy]) -> Option<Accuracy> {
        let tasks: usize = parts.iter().map(|part| part.tasks).sum();
        let mean = |score: fn(&Accuracy) -> f64| {
            parts.iter().map(|part| score(part) * part.tasks as f64).sum::<f64>() / tasks as f64
        };
        (tasks > 0).then(|| Accuracy {
            tasks,
            records: parts.iter().map(|part| part.records).sum(),
            top_1: mean(|part| part.top_1),
            top_5: mean(|part| part.top_5),
            pairwise: mean(|part| part.pairwise),
        })
    }
}

/// `trials` come fastest first.
fn of_task(trials: &[Described]) -> Accuracy {
    // Slowest first, so that the stable sort gives no credit for a tie.
    let mut ranked: Vec<&Described> = trials.iter().rev().collect();
    ranked.sort_by(|a, b| a.score.total_cmp(&b.score));
    let top = |count: usize| {
        ranked.iter().take(count).map(|it| trials[0].seconds / it.seconds).fold(0.0, f64::max)
    };
    let paired: Vec<&Described> =
        trials.iter().step_by(trials.len().div_ceil(MOST_PAIRED)).collect();
    let (mut right, mut pairs) = (0.0, 0.0);
    for (index, faster) in paired.iter().enumerate() {
        for slower in &paired[index + 1..] {
            let is_tie = faster.score == slower.score || faster.seconds == slower.seconds;
            right += if is_tie { 0.5 } else { f64::from(faster.score < slower.score) };
            pairs += 1.0;
        }
    }
    Accuracy {
        tasks: 1,
        records: trials.len(),
        top_1: top(1),
        top_5: top(5),
        pairwise: right / pairs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scored(scores: &[f32]) -> Accuracy {
        let trial = |(rank, score): (i32, &f32)| Described {
            features: Vec::new(),
            score: *score,
            seconds: rank.into(),
        };
        of_task(&(1..).zip(scores).map(trial).collect::<Vec<_>>())
    }

    #[test]
    fn scores_follow_their_definitions() {
        let swapped = scored(&[2.0, 1.0, 3.0, 4.0]);
        assert_eq!((swapped.top_1, swapped.top_5, swapped.pairwise), (0.5, 1.0, 5.0 / 6.0));
        let blind = scored(&[0.0; 8]);
        assert_eq!((blind.top_1, blind.top_5, blind.pairwise), (0.125, 0.25, 0.5));
    }
}
