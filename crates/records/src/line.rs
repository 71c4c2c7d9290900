//! The kinds of line, to and from JSON.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tune_ir::{Group, Task, TaskHash, WeightedTask, Workload};
use tune_schedule::Step;

use self::LineError::Malformed;
use crate::comparison::Comparison;
use crate::control::Control;
use crate::device::{Device, DeviceId};
use crate::trial::{Decision, Failure, FailureKind, Outcome, Trial};

const VERSION: u64 = 1;

/// How every line that we write starts. It occurs nowhere else in one.
pub const LINE_START: &str = "{\"v\":";

/// Whether a line that we wrote defines a task or a device.
pub(crate) fn is_definition(line: &[u8]) -> bool {
    let starts = [&br#"{"v":1,"kind":"task""#[..], br#"{"v":1,"kind":"device""#];
    starts.iter().any(|start| line.starts_with(start))
}

/// A tuning run: what it worked on, and when it began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// In seconds since 1970.
    pub started: f64,
    /// Each task, with its weight.
    pub tasks: Vec<(TaskHash, u64)>,
    /// Each group's weight and alternatives, as positions in `tasks`.
    groups: Vec<(u64, Vec<Vec<usize>>)>,
}

impl Run {
    pub fn new(workload: &Workload, started: f64) -> Run {
        let tasks = workload.tasks.iter().map(|it| (it.task.identity(), it.weight)).collect();
        let groups =
            workload.groups.iter().map(|it| (it.weight, it.alternatives.clone())).collect();
        Run { started, tasks, groups }
    }

    pub fn groups(&self) -> Vec<Group> {
        self.groups
            .iter()
            .cloned()
            .map(|(weight, alternatives)| Group { weight, alternatives })
            .collect()
    }
}

/// Tasks and devices have labels, by which later lines refer to them.
#[expect(clippy::large_enum_variant, reason = "nearly every line is a trial")]
pub enum Line<'a> {
    Task {
        label: &'a str,
        task: Arc<Task>,
        tvm_keys: Vec<String>,
    },
    Device {
        label: &'a str,
        device: Box<Device>,
    },
    Run(Run),
    /// How a run read its model, which the crates that read models make sense of.
    Model(serde_json::Value),
    Trial(TrialLine<'a>),
    Comparison {
        device: &'a str,
        /// When it ended, in seconds since 1970.
        time: f64,
        comparison: Comparison,
    },
    /// A kind of line that a later release added, and that this one can do without.
    Other,
}

/// A trial whose steps and decisions are still text, since a reader passes over most trials.
pub struct TrialLine<'a> {
    pub task: &'a str,
    pub device: &'a str,
    /// When its run began, which tells runs apart.
    pub run: Option<f64>,
    /// All but the steps and the decisions.
    pub trial: Trial,
    pub steps: &'a str,
    pub decisions: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error("the log's format is version {0}, and this release reads version {VERSION}")]
    Version(u64),
    #[error("{0}")]
    Malformed(String),
}

impl From<serde_json::Error> for LineError {
    fn from(error: serde_json::Error) -> LineError {
        LineError::Malformed(json_cause(&error))
    }
}

/// An error's message without its position, which counts from the start of a line or a field.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(" at line ") {
        _ if error.is_eof() => "the line is cut short".into(),
        Some((cause, _)) => format!("{cause:.200}"),
        None => message,
    }
}

/// Every field of every kind of line. Steps and decisions are `S` and `D`.
#[derive(Serialize, Deserialize)]
struct Fields<'a, S, D> {
    v: u64,
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tvm_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<Box<Device>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "<[f64]>::is_empty")]
    samples: Cow<'a, [f64]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    control: Option<Control>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    continues: Option<f64>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    reason: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    predicted: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cold_constants: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    default: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_network: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    chosen: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decisions: Option<D>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Result<Line<'a>, LineError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let fields: Fields<&RawValue, &RawValue> =
            serde_json::from_str(text).map_err(|error| match serde_json::from_str(text) {
                Ok(Versioned { v }) if v != VERSION => LineError::Version(v),
                _ => error.into(),
            })?;
        match fields.kind {
            _ if fields.v != VERSION => Err(LineError::Version(fields.v)),
            "task" => {
                let task = required(fields.text, "text")?.parse::<Task>();
                let task =
                    task.map_err(|error| Malformed(format!("in the task's text, {error}")))?;
                let label = required(fields.task, "task")?;
                Ok(Line::Task { label, task: task.into(), tvm_keys: fields.tvm_keys })
            }
            "device" => {
                let mut device = required(fields.identity, "identity")?;
                device.target.correct_former_numbers();
                device
                    .target
                    .check()
                    .map_err(|cause| Malformed(format!("in the device's target, {cause}")))?;
                Ok(Line::Device { label: required(fields.device, "device")?, device })
            }
            "run" => {
                let run = required(fields.workload, "workload")?;
                let mut members = run.groups.iter().flat_map(|(_, ways)| ways.iter().flatten());
                match members.find(|member| **member >= run.tasks.len()) {
                    Some(member) => Err(Malformed(format!("the run has no task {member}"))),
                    None => Ok(Line::Run(run)),
                }
            }
            "model" => required(fields.model, "model").map(Line::Model),
            "trial" => trial(fields).map(Line::Trial),
            "comparison" => match required(fields.comparison, "comparison")? {
                comparison if comparison.is_whole() => Ok(Line::Comparison {
                    device: required(fields.device, "device")?,
                    time: required(fields.time, "time")?,
                    comparison,
                }),
                _ => Err(Malformed("the comparison lacks some of its times".into())),
            },
            _ => Ok(Line::Other),
        }
    }
}

fn required<T>(field: Option<T>, name: &str) -> Result<T, LineError> {
    field.ok_or_else(|| Malformed(format!("missing field `{name}`")))
}

fn trial<'a>(fields: Fields<'a, &'a RawValue, &'a RawValue>) -> Result<TrialLine<'a>, LineError> {
    let seconds = || match required(fields.seconds, "seconds")? {
        seconds if seconds > 0.0 => Ok(seconds),
        seconds => Err(Malformed(format!("a time of {seconds} seconds"))),
    };
    let outcome = match required(fields.outcome, "outcome")? {
        "timed" => {
            let (measured, samples) = (seconds()?, fields.samples.into_owned());
            let control = fields.control.as_ref();
            if let Some(fault) = control.and_then(|control| control.fault(&samples)) {
                return Err(Malformed(fault.into()));
            }
            Outcome::Timed {
                seconds: control.map_or(measured, |it| it.estimate(&samples)),
                samples,
            }
        }
        "estimated" => Outcome::Estimated { seconds: seconds()? },
        "checked" => Outcome::Checked,
        "unmeasured" => Outcome::Unmeasured,
        name => match FailureKind::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => Outcome::Failed(Failure { kind, reason: fields.reason.into_owned() }),
            None => return Err(Malformed(format!("unknown outcome {name:?}"))),
        },
    };
    Ok(TrialLine {
        task: required(fields.task, "task")?,
        device: required(fields.device, "device")?,
        run: fields.run,
        trial: Trial {
            cold_constants: fields.cold_constants,
            is_default: fields.default,
            in_network: fields.in_network,
            is_chosen: fields.chosen,
            batch: fields.batch,
            continues: fields.continues,
            control: fields.control,
            predicted_seconds: fields.predicted,
            timestamp: fields.time,
            ..Trial::new(Vec::new(), outcome)
        },
        steps: required(fields.steps, "steps")?.get(),
        decisions: fields.decisions.map(RawValue::get),
    })
}

type Printed<'a> = Fields<'a, &'a [Step], &'a [Decision]>;

impl<'a> Printed<'a> {
    fn of_kind(kind: &'a str) -> Printed<'a> {
        Fields {
            v: VERSION,
            kind,
            task: None,
            device: None,
            text: None,
            tvm_keys: Vec::new(),
            identity: None,
            workload: None,
            model: None,
            comparison: None,
            outcome: None,
            seconds: None,
            samples: Cow::default(),
            control: None,
            batch: None,
            continues: None,
            reason: Cow::default(),
            predicted: None,
            cold_constants: false,
            default: false,
            in_network: false,
            chosen: false,
            run: None,
            time: None,
            steps: None,
            decisions: None,
        }
    }

    fn print(&self) -> String {
        serde_json::to_string(self).expect("a line has only string keys") + "\n"
    }
}

pub(crate) fn print_task(task: &WeightedTask) -> String {
    let (label, text) = (task.task.identity().to_string(), Some(task.task.to_string()));
    Fields { task: Some(&label), text, tvm_keys: task.tvm_keys.clone(), ..Printed::of_kind("task") }
        .print()
}

pub(crate) fn print_device(device: &Device) -> String {
    let (label, identity) = (device.id().to_string(), Some(Box::new(device.clone())));
    Fields { device: Some(&label), identity, ..Printed::of_kind("device") }.print()
}

pub fn print_model(model: &serde_json::Value) -> String {
    Fields { model: Some(model.clone()), ..Printed::of_kind("model") }.print()
}

pub(crate) fn print_run(run: Run) -> String {
    Fields { workload: Some(run), ..Printed::of_kind("run") }.print()
}

pub(crate) fn print_comparison(
    device: DeviceId,
    run: Option<f64>,
    time: f64,
    comparison: &Comparison,
) -> String {
    let (device, comparison) = (device.to_string(), Some(comparison.clone()));
    Fields {
        device: Some(&device),
        run,
        time: Some(time),
        comparison,
        ..Printed::of_kind("comparison")
    }
    .print()
}

pub(crate) fn print_trial(
    task: TaskHash,
    device: DeviceId,
    run: Option<f64>,
    trial: &Trial,
) -> String {
    let (task, device) = (task.to_string(), device.to_string());
    let mut fields = Fields {
        task: Some(&task),
        device: Some(&device),
        outcome: Some(trial.outcome.name()),
        seconds: trial.raw_seconds().or(trial.outcome.seconds()),
        control: trial.control.clone(),
        batch: trial.batch,
        continues: trial.continues,
        predicted: trial.predicted_seconds.filter(|seconds| seconds.is_finite()),
        cold_constants: trial.cold_constants,
        default: trial.is_default,
        in_network: trial.in_network,
        chosen: trial.is_chosen,
        run,
        time: trial.timestamp,
        steps: Some(&trial.steps[..]),
        decisions: Some(&trial.decisions[..]).filter(|decisions| !decisions.is_empty()),
        ..Printed::of_kind("trial")
    };
    match &trial.outcome {
        Outcome::Timed { samples, .. } => fields.samples = samples.into(),
        Outcome::Failed(Failure { reason, .. }) => fields.reason = reason.into(),
        _ => {}
    }
    fields.print()
}
