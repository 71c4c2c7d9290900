//! Between the search's trials and the log's.

use std::collections::HashMap;

use tune_records::{Decision, Trial};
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
    is_fresh_start: bool,
}

impl From<Trial> for Logged {
    fn from(trial: Trial) -> Logged {
        Logged { is_fresh_start: trial.is_fresh_start(), past: past(trial) }
    }
}

/// Trials of one task on one device, in the log's order, with each schedule once. The last trial of
/// a schedule counts. Where it corrects the leader's time, the times that had been measured
/// against the leader move with it, as they did in the run.
pub(crate) fn reconciled(logged: Vec<Logged>) -> Vec<Past> {
    let (mut trials, fresh_starts): (Vec<Past>, Vec<bool>) =
        logged.into_iter().map(|it| (it.past, it.is_fresh_start)).unzip();
    let (mut leader, mut corrections) = (None::<(usize, f64)>, vec![1.0; trials.len()]);
    for (at, past) in trials.iter().enumerate() {
        let leads =
            |seconds: &f64| fresh_starts[at] || leader.is_none_or(|leader| *seconds < leader.1);
        let Some(seconds) = past.seconds.filter(leads) else { continue };
        let is_corrected =
            |(known, _): &(usize, f64)| fresh_starts[at] || trials[*known].steps == past.steps;
        if let Some((_, record)) = leader.filter(is_corrected) {
            corrections[at] = seconds / record;
        }
        leader = Some((at, seconds));
    }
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
            let logged = |(at, past): (usize, &Past)| Logged {
                past: past.clone(),
                is_fresh_start: Some(at) == fresh_start,
            };
            reconciled(log.iter().enumerate().map(logged).collect())
        };
        assert_eq!(reconcile(&log, None), [(0, 6.0), (2, 5.0), (1, 4.0), (3, 7.0)].map(past));
        let log = [(0, 12.0), (1, 8.0), (1, 16.0), (2, 20.0)].map(past);
        assert_eq!(reconcile(&log, Some(2)), [(0, 24.0), (1, 16.0), (2, 20.0)].map(past));
    }
}
