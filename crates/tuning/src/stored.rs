//! Between the search's trials and the log's.

use std::collections::HashMap;

use tune_files::Record;
use tune_records::{Decision, FreshStart, Trial};
use tune_schedule::Step;
use tune_search::{Past, StoredAnswer};
use tune_sketch::{Answer, Candidate};

/// A candidate's answers as the log keeps them.
pub(crate) fn logged_decisions(candidate: &Candidate) -> Vec<Decision> {
    let decision = |Answer { key, value, .. }: &Answer| {
        Decision(key.kind.to_owned(), key.tensor, key.axis, *value)
    };
    candidate.answers.iter().map(decision).collect()
}

pub(crate) fn past(trial: Trial) -> Past {
    let answer = |Decision(kind, tensor, axis, value)| StoredAnswer { kind, tensor, axis, value };
    let answers = trial.decisions.into_iter().map(answer).collect();
    Past { seconds: trial.outcome.seconds(), steps: trial.steps, answers }
}

/// A trial, with what reconciling needs to know of it.
#[derive(Clone)]
pub(crate) struct Logged {
    pub past: Past,
    run: Option<f64>,
    pub timestamp: Option<f64>,
    fresh_start: Option<FreshStart>,
}

impl From<Record> for Logged {
    fn from(Record { trial, run, .. }: Record) -> Logged {
        Logged {
            run,
            timestamp: trial.timestamp,
            fresh_start: FreshStart::of(&trial, run),
            past: past(trial),
        }
    }
}

/// Trials of one task on one device, in the log's order, with each schedule once. The last trial of
/// a schedule counts. Where it corrects the leader's time, the times that had been measured
/// against the leader move with it, as they did in the run.
pub(crate) fn reconciled(logged: Vec<Logged>) -> Vec<Past> {
    let (mut leader, mut corrections) = (None::<(usize, f64)>, vec![1.0; logged.len()]);
    for (at, Logged { past, fresh_start, .. }) in logged.iter().enumerate() {
        let Some(seconds) = past.seconds else { continue };
        if let Some((known, record)) = leader.map(|(known, record)| (&logged[known], record)) {
            let is_replaced =
                fresh_start.is_some_and(|start| start.follows(known.run, known.timestamp));
            if !is_replaced && seconds >= record {
                continue;
            }
            if is_replaced || known.past.steps == past.steps {
                corrections[at] = seconds / record;
            }
        }
        leader = Some((at, seconds));
    }
    let mut trials: Vec<Past> = logged.into_iter().map(|it| it.past).collect();
    let mut factor = 1.0;
    for (at, past) in trials.iter_mut().enumerate().rev() {
        // Rounding must not lift a tie over the leader.
        let least = leader.filter(|leader| leader.0 > at).map_or(0.0, |leader| leader.1.next_up());
        past.seconds = past.seconds.map(|seconds| (seconds * factor).max(least));
        factor *= corrections[at];
    }
    let last: HashMap<&[Step], usize> =
        trials.iter().map(|past| &past.steps[..]).zip(0..).collect();
    let is_last: Vec<bool> =
        (0..).zip(&trials).map(|(at, past)| last[&past.steps[..]] == at).collect();
    trials.into_iter().zip(is_last).filter_map(|(past, is_last)| is_last.then_some(past)).collect()
}

#[cfg(test)]
mod tests {
    use tune_schedule::StageId;

    use super::*;

    #[test]
    fn correcting_the_leader_moves_the_trials_before_it() {
        let past = |(stage, seconds)| Past {
            steps: vec![Step::Inline { stage: StageId(stage) }],
            answers: Vec::new(),
            seconds: Some(seconds),
        };
        let log = [(0, 12.0), (1, 8.0), (2, 10.0), (1, 4.0), (3, 7.0)].map(past);
        let reconcile = |log: &[Past], fresh_start| {
            let logged = |(at, past): (usize, &Past)| {
                let outcome = tune_records::Outcome::Timed {
                    seconds: past.seconds.unwrap(),
                    samples: Vec::new(),
                };
                let (run, timestamp) = (Some(0.0), Some(at as f64));
                let trial = Trial {
                    in_network: Some(at) == fresh_start,
                    timestamp,
                    outcome,
                    ..Trial::default()
                };
                Logged {
                    past: past.clone(),
                    run,
                    timestamp,
                    fresh_start: FreshStart::of(&trial, run),
                }
            };
            reconciled(log.iter().enumerate().map(logged).collect())
        };
        assert_eq!(reconcile(&log, None), [(0, 6.0), (2, 5.0), (1, 4.0), (3, 7.0)].map(past));
        let log = [(0, 12.0), (1, 8.0), (1, 16.0), (2, 20.0)].map(past);
        assert_eq!(reconcile(&log, Some(2)), [(0, 24.0), (1, 16.0), (2, 20.0)].map(past));
    }
}
