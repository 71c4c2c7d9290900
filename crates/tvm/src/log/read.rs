//! Reads records of versions 0.2 to 0.6, and TLM's dialect.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tune_records::LineError::{self, Malformed};
use tune_records::{Failure, FailureKind, Outcome, Trial, json_cause};
use tune_schedule::Step;

/// How Ansor starts every record. It occurs nowhere else in one.
pub const ANSOR_LINE_START: &str = "{\"i\":";

/// TLM's markers for its language model, which change no program.
const TLM_TAGS: [&str; 7] = ["SPC", "PPT", "SPS", "CLS", "PRS", "VECS", "TBS"];
const TLM_UNFILLED_LENGTH: i64 = -100;

/// Ansor's error codes, from 1.
pub(super) const ERRORS: [(FailureKind, &str); 8] = [
    (FailureKind::Refused, "TVM could not instantiate it"),
    (FailureKind::NotCompiled, "TVM could not compile it for the host"),
    (FailureKind::NotCompiled, "TVM could not compile it for the device"),
    (FailureKind::Crashed, "it failed to run under TVM"),
    (FailureKind::Wrong, "it gave a wrong answer under TVM"),
    (FailureKind::NotCompiled, "TVM's build timed out"),
    (FailureKind::TimedOut, "its run timed out under TVM"),
    (FailureKind::Crashed, "TVM met an unknown error"),
];

/// The cost that Ansor gives a failure.
pub(super) const FAILURE_COST: f64 = 1e10;

/// A record whose head and steps are still text, since heads repeat and most steps go unread.
pub struct AnsorLine<'a> {
    /// For [`AnsorHead::parse`](super::AnsorHead::parse).
    pub head: &'a str,
    /// For [`parse_steps`].
    pub steps: &'a str,
    /// All but the steps.
    pub trial: Trial,
}

/// The costs, the error code, the whole trial's seconds, and the time.
type Measured = (Vec<f64>, usize, f64, f64);

impl<'a> AnsorLine<'a> {
    pub fn parse(line: &'a str) -> Result<AnsorLine<'a>, LineError> {
        let (head, steps, (costs, error, _, timestamp)) = match as_tvm_writes_it(line) {
            Some(parts) => parts,
            None => as_any_json(line)?,
        };
        let trial = Trial::new(Vec::new(), outcome(costs, error)?);
        Ok(AnsorLine { head, steps, trial: Trial { timestamp: Some(timestamp), ..trial } })
    }
}

/// The JSON value that a text begins with, and the rest of the text.
fn leading<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, &'a str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Finds the steps from both ends. They are most of a line, and scanning them most of its cost.
fn as_tvm_writes_it(line: &str) -> Option<(&str, &str, Measured)> {
    let inside = line.strip_prefix(ANSOR_LINE_START)?.strip_suffix('}')?;
    let (input, result) = Some(inside).filter(|it| !it.contains('{'))?.rsplit_once("\"r\":")?;
    let (head, state): (&RawValue, _) = leading(input.trim_start().strip_prefix('[')?)?;
    let steps = state.strip_prefix(',')?.trim_start().strip_prefix("[[],")?.trim();
    Some((head.get(), steps.strip_suffix("]],")?, leading(result)?.0))
}

fn as_any_json(line: &str) -> serde_json::Result<(&str, &str, Measured)> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        i: (&'a RawValue, (IgnoredAny, &'a RawValue)),
        r: Measured,
    }
    let Fields { i: (head, (_, steps)), r } = serde_json::from_str(line)?;
    Ok((head.get(), steps.get(), r))
}

fn outcome(samples: Vec<f64>, error: usize) -> Result<Outcome, LineError> {
    let failed = |code: usize| {
        let (kind, reason) = ERRORS[code.min(ERRORS.len()) - 1];
        Outcome::Failed(Failure { kind, reason: reason.into() })
    };
    match samples.iter().sum::<f64>() / samples.len().max(1) as f64 {
        _ if error != 0 => Ok(failed(error)),
        FAILURE_COST.. => Ok(failed(ERRORS.len())),
        0.0 => Ok(Outcome::Unmeasured),
        seconds if seconds > 0.0 => Ok(Outcome::Timed { seconds, samples }),
        seconds => Err(Malformed(format!("a time of {seconds} seconds"))),
    }
}

/// Reads a list of steps, ours among them, and drops TLM's markers.
pub fn parse_steps(json: &str) -> Result<Vec<Step>, LineError> {
    let steps = serde_json::from_str(json).or_else(|_| steps_one_by_one(json))?;
    let is_unfilled = |step: &Step| match step {
        Step::Split { lengths, .. } => lengths.contains(&TLM_UNFILLED_LENGTH),
        _ => false,
    };
    match steps.iter().any(is_unfilled) {
        true => Err(Malformed("it is a TLM sketch whose lengths are not filled in".into())),
        false => Ok(steps),
    }
}

fn steps_one_by_one(json: &str) -> Result<Vec<Step>, LineError> {
    let items: Vec<&RawValue> = serde_json::from_str(json)?;
    // Where each item went, if it was kept.
    let (mut steps, mut positions) = (Vec::new(), Vec::new());
    for (number, item) in items.iter().map(|item| item.get()).enumerate() {
        let tag = item.strip_prefix('[').and_then(leading::<&str>);
        if tag.is_some_and(|(tag, _)| TLM_TAGS.contains(&tag)) {
            positions.push(None);
            continue;
        }
        let fault = |cause: String| Malformed(format!("step {number}: {cause}"));
        let mut step = serde_json::from_str(item).map_err(|error| fault(json_cause(&error)))?;
        let followed = match &mut step {
            Step::FollowSplit { step, .. } => std::slice::from_mut(step),
            Step::FollowFusedSplit { steps, .. } => steps,
            _ => &mut [][..],
        };
        for earlier in followed {
            let moved = positions.get(*earlier).copied().flatten();
            *earlier =
                moved.ok_or_else(|| fault(format!("step {earlier} is not an earlier split")))?;
        }
        positions.push(Some(steps.len()));
        steps.push(step);
    }
    Ok(steps)
}

/// Says what a line is, if it comes from another of TVM's tuners.
pub fn foreign_log(line: &str) -> Option<&'static str> {
    match serde_json::from_str(line).ok()? {
        Value::Object(fields) => {
            let is_autotvm = fields.contains_key("config") || fields.get("i")?.get(0)?.is_string();
            is_autotvm.then_some("an AutoTVM log")
        }
        Value::Array(items) => match &items[..] {
            [Value::Number(_), Value::Array(_)] => Some("a MetaSchedule log"),
            [Value::String(_), Value::String(_)] => Some("a MetaSchedule workload database"),
            _ => None,
        },
        _ => None,
    }
}
