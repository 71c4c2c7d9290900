//! Writes records that TVM reads.

use serde::Serialize;
use tune_records::{Failure, FailureKind, Outcome, Trial};
use tune_schedule::Step;

use super::head::AnsorHead;
use super::read::{ERRORS, FAILURE_COST};

/// One line of version 0.6. An estimate is written as not measured, since TVM has no mark for it.
pub fn print_record(head: &AnsorHead, trial: &Trial) -> String {
    #[derive(Serialize)]
    struct Record<'a, Head> {
        i: (Head, ([(); 0], &'a [Step])),
        r: (Vec<f64>, usize, u8, u64),
        v: &'static str,
    }
    let (costs, error) = match &trial.outcome {
        // TVM ranks by the mean, so the samples go only where that is the time that counts.
        Outcome::Timed { seconds, samples } => {
            let mean = samples.iter().sum::<f64>() / samples.len() as f64;
            (if mean == *seconds { samples.clone() } else { vec![*seconds] }, 0)
        }
        Outcome::Failed(Failure { kind, reason }) => {
            (vec![FAILURE_COST], error_code(*kind, reason))
        }
        Outcome::Estimated { .. } | Outcome::Checked | Outcome::Unmeasured => (vec![0.0], 0),
    };
    let result = (costs, error, 0, trial.timestamp.unwrap_or_default() as u64);
    let record = Record { i: (head.array(), ([], &trial.steps)), r: result, v: "v0.6" };
    serde_json::to_string(&record).expect("a record has only string keys") + "\n"
}

/// A failure that came from Ansor keeps its code. Ansor refuses what is over a limit as it instantiates.
fn error_code(kind: FailureKind, reason: &str) -> usize {
    let same_reason = ERRORS.iter().position(|(_, own)| *own == reason);
    1 + same_reason.or(ERRORS.iter().position(|(own, _)| *own == kind)).unwrap_or(0)
}
