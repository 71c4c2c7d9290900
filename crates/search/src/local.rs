//! A Gaussian process over one task's answers, which picks the batch from a shortlist.
//!
//! Trees need hundreds of trials to correct the estimate, and a task may get thirty. The process
//! assumes only that schedules with like answers have like errors. It also knows where it is
//! unsure, so a batch spreads out rather than trying one idea eight times.

use std::collections::BTreeMap;

use tune_sketch::{Answer, DecisionKey, distance};

/// Errors beyond this, in log seconds, say no more than "much slower".
const LARGEST_ERROR: f32 = 0.6;
/// The spread of errors that is assumed before there are any, and the trials that it counts for.
const ASSUMED_SPREAD: f32 = 0.12;
const ASSUMED_TRIALS: f32 = 4.0;
/// Trials that are all alike have like errors, which says little of the schedules unlike them.
const LEAST_SPREAD: f32 = 0.08;
/// The spread of repeated timings.
const TIMING_NOISE: f32 = 0.03;

/// A tried schedule, and by how much its log time exceeded the prediction.
pub(crate) struct Known<'a> {
    pub answers: &'a [Answer],
    pub error: f32,
}

struct Point {
    /// The size of each answer on a logarithmic scale; NaN where the decision was not asked.
    place: Vec<f32>,
    error: f32,
    variance: f32,
    /// The point's row in the Cholesky factor of what has been conditioned on.
    factors: Vec<f32>,
}

struct Process {
    points: Vec<Point>,
    signal: f32,
    /// How many changed answers make two errors largely unrelated.
    length: f32,
}

/// Picks up to `count` of the `offers`, which are answers with their scores, as positions in order
/// of their lower confidence bounds: `exploration` standard deviations below the predicted score.
pub(crate) fn pick(
    known: &[Known<'_>],
    offers: &[(&[Answer], f32)],
    count: usize,
    exploration: f32,
) -> Vec<usize> {
    let errors = centred(known);
    let squares: f32 = errors.iter().map(|error| error * error).sum();
    let signal = (squares + ASSUMED_TRIALS * ASSUMED_SPREAD.powi(2))
        / (errors.len() as f32 + ASSUMED_TRIALS);
    let all: Vec<_> =
        offers.iter().map(|it| it.0).chain(known.iter().map(|it| it.answers)).collect();
    let mut process = Process::new(&all, signal.max(LEAST_SPREAD.powi(2)));
    for error in errors.into_iter().rev() {
        process.condition(process.points.len() - 1, error);
        process.points.pop();
    }

    let mut picked = Vec::new();
    while picked.len() < count {
        let lower_bound = |offer: &usize| {
            let point = &process.points[*offer];
            offers[*offer].1 + point.error - exploration * point.variance.max(0.0).sqrt()
        };
        let open = (0..offers.len()).filter(|offer| !picked.contains(offer));
        let Some(best) = open.min_by(|a, b| lower_bound(a).total_cmp(&lower_bound(b))) else {
            break;
        };
        // Conditioning on its own prediction lowers its neighbours' variance, so the batch spreads.
        process.condition(best, process.points[best].error);
        picked.push(best);
    }
    picked
}

fn centred(known: &[Known<'_>]) -> Vec<f32> {
    let mut sorted: Vec<f32> = known.iter().map(|it| it.error).collect();
    sorted.sort_by(f32::total_cmp);
    let median = sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
    known.iter().map(|it| (it.error - median).clamp(-LARGEST_ERROR, LARGEST_ERROR)).collect()
}

impl Process {
    fn new(schedules: &[&[Answer]], signal: f32) -> Process {
        let mut columns = BTreeMap::<DecisionKey, usize>::new();
        for answer in schedules.iter().copied().flatten() {
            let next = columns.len();
            columns.entry(answer.key).or_insert(next);
        }
        let point = |answers: &&[Answer]| {
            let mut place = vec![f32::NAN; columns.len()];
            for answer in *answers {
                place[columns[&answer.key]] =
                    distance(answer.value, 0).copysign(answer.value as f32);
            }
            Point { place, error: 0.0, variance: signal, factors: Vec::new() }
        };
        let length = (0.25 * columns.len() as f32).clamp(1.5, 4.0);
        Process { points: schedules.iter().map(point).collect(), signal, length }
    }

    fn condition(&mut self, index: usize, error: f32) {
        let seen = &self.points[index];
        let (place, factors) = (seen.place.clone(), seen.factors.clone());
        let spread = (seen.variance.max(0.0) + TIMING_NOISE.powi(2) + 0.05 * self.signal).sqrt();
        let residual = (error - seen.error) / spread;
        for point in &mut self.points {
            let changes: f32 = point.place.iter().zip(&place).map(|(a, b)| change(*a, *b)).sum();
            let explained: f32 = point.factors.iter().zip(&factors).map(|(a, b)| a * b).sum();
            let factor = (self.signal * (-changes / self.length).exp() - explained) / spread;
            point.error += factor * residual;
            point.variance -= factor * factor;
            point.factors.push(factor);
        }
    }
}

/// Any change counts for half, and a large one in full.
fn change(a: f32, b: f32) -> f32 {
    match (a.is_nan(), b.is_nan()) {
        (true, true) => 0.0,
        (false, false) if a == b => 0.0,
        (false, false) => (0.5 + 0.5 * (a - b).abs()).min(1.0),
        _ => 0.5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(values: [i64; 3]) -> Vec<Answer> {
        let answer = |(axis, value)| {
            let key = DecisionKey { kind: "tile", tensor: 0, axis };
            Answer { key, value, position: 0, choices: 2, is_foregone: false }
        };
        (0..).zip(values).map(answer).collect()
    }

    #[test]
    fn measurements_overrule_the_scores_of_their_neighbours() {
        let (slow, fast) = (answers([1, 1, 1]), answers([32, 32, 1]));
        let known = [Known { answers: &slow, error: 0.5 }, Known { answers: &fast, error: 0.0 }];
        let (near_slow, near_fast) = (answers([1, 1, 2]), answers([32, 32, 2]));
        let offers = [(&near_slow[..], 0.0), (&near_fast[..], 0.1)];
        assert_eq!(pick(&[], &offers, 1, 0.0), [0]);
        assert_eq!(pick(&known, &offers, 1, 0.0), [1]);
    }

    #[test]
    fn a_batch_spreads_out() {
        let [first, twin, other] = [[8, 8, 8], [8, 8, 9], [1, 64, 1]].map(answers);
        let offers = [(&first[..], 0.0), (&twin[..], 0.001), (&other[..], 0.01)];
        assert_eq!(pick(&[], &offers, 5, 1.0), [0, 2, 1]);
    }
}
