//! Streams lines of either format, and joins each record to its task and its device.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tune_ir::{Task, WeightedTask, Workload};
use tune_records::{
    Device, DeviceId, LINE_START, Line, LineError, Lines, Outcome, Trial, TrialLine, json_cause,
};
use tune_tvm::{ANSOR_LINE_START, AnsorHead, AnsorLine, foreign_log, key_identity, parse_steps};

use super::record::{LoggedTask, Place, Record, TaskId};
use super::summary::LogSummary;
use crate::error::{Error, InFile, Result};
use crate::reading::Reading;

/// A file whose first lines look like no log's is given up after this many.
const MAX_LEADING_STRANGERS: u64 = 10;
const LINE_STARTS: [&str; 2] = [LINE_START, ANSOR_LINE_START];

/// A record whose steps are still text. Most readers need few records' steps.
pub struct Entry<'a> {
    pub task: &'a Arc<LoggedTask>,
    pub device: &'a Arc<Device>,
    pub device_id: DeviceId,
    /// All but the steps and the decisions.
    pub trial: Trial,
    pub steps: &'a str,
    pub run: Option<f64>,
    pub decisions: Option<&'a str>,
    pub ansor: Option<&'a Arc<AnsorHead>>,
    place: &'a Place,
}

pub enum Fault {
    /// The record is reported, and the others still serve.
    Refused(anyhow::Error),
    Fatal(Error),
}

impl Entry<'_> {
    pub fn decode(&self) -> Result<Record, Fault> {
        decoded(self.without_steps(), self.steps, self.decisions).map_err(Fault::Refused)
    }

    pub fn without_steps(&self) -> Record {
        let (task, device, place) = (self.task.clone(), self.device.clone(), self.place.clone());
        Record {
            task,
            device,
            trial: self.trial.clone(),
            place,
            run: self.run,
            ansor: self.ansor.cloned(),
        }
    }
}

pub(super) fn decoded(
    mut record: Record,
    steps: &str,
    decisions: Option<&str>,
) -> anyhow::Result<Record> {
    record.trial.steps = parse_steps(steps)?;
    if let Some(decisions) = decisions {
        record.trial.decisions =
            serde_json::from_str(decisions).map_err(|it| anyhow::Error::msg(json_cause(&it)))?;
    }
    Ok(record)
}

/// Visits each record, in the files' order. With a workload, only those of its tasks.
///
/// Lines that cannot be read are counted and skipped. The steps are not replayed.
pub fn for_each_record(
    paths: &[PathBuf],
    workload: Option<&Workload>,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<LogSummary> {
    read_entries(paths, workload, &mut |entry| visit(entry.decode()?).map_err(Fault::Fatal))
}

type Visitor<'a> = dyn FnMut(&Entry) -> Result<(), Fault> + 'a;

pub fn read_entries(
    paths: &[PathBuf],
    workload: Option<&Workload>,
    visit: &mut Visitor,
) -> Result<LogSummary> {
    let mut reader = Reader::default();
    for (index, task) in workload.iter().flat_map(|workload| &workload.tasks).enumerate() {
        reader.define(task.clone(), Some(index));
    }
    reader.has_workload = workload.is_some();
    for path in paths {
        reader.file(path, visit)?;
    }
    Ok(reader.summary)
}

#[derive(Default)]
struct Reader {
    summary: LogSummary,
    has_workload: bool,
    keys: HashMap<String, TaskId>,
    /// By label. `None` for a task that is not in the workload.
    tasks: HashMap<String, Option<Arc<LoggedTask>>>,
    devices: HashMap<String, (Arc<Device>, DeviceId)>,
    /// By their text, which all records of one task and device repeat.
    heads: HashMap<String, Option<Head>>,
}

struct Head {
    task: Arc<LoggedTask>,
    device: (Arc<Device>, DeviceId),
    fields: Arc<AnsorHead>,
}

/// Why a line gave nothing.
enum Unread {
    Damaged(String),
    Fatal(Error),
}

impl Reader {
    fn file(&mut self, path: &Path, visit: &mut Visitor) -> Result<()> {
        let mut lines = Lines::new(File::open(path).in_file(path)?);
        let mut place = Place { path: path.into(), line: 0 };
        let (mut is_log, mut strangers) = (false, 0);
        while let Some((number, bytes)) = lines.next_line().in_file(path)? {
            place.line = number;
            if number == 1 && [b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| bytes.starts_with(*mark))
            {
                return Err(Error::file(path, "it is UTF-16, and a log must be UTF-8"));
            }
            let text =
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
            let line = text.trim_start();
            if text.starts_with(' ') && !line.starts_with(LINE_START) {
                self.summary.commented += u64::from(line.starts_with(ANSOR_LINE_START));
            } else if !line.is_empty() && !line.starts_with('#') {
                let may_be_torn = |start: &&str| line.starts_with(start) || start.starts_with(line);
                let was_read = self.joined_lines(line, &place, visit)?;
                is_log |= was_read;
                strangers += u64::from(!was_read && !LINE_STARTS.iter().any(may_be_torn));
            }
            if !is_log && strangers > MAX_LEADING_STRANGERS {
                break;
            }
        }
        match is_log || strangers == 0 {
            true => Ok(()),
            false => Err(Error::file(
                path,
                "not a log of tune's or of Ansor's, with one JSON record a line",
            )),
        }
    }

    /// Concatenation joins a file's unfinished last line to the next file's first, so a line that
    /// cannot be read is tried in parts. Says whether any could be.
    fn joined_lines(&mut self, line: &str, place: &Place, visit: &mut Visitor) -> Result<bool> {
        match self.line(line, place, visit) {
            Ok(()) => return Ok(true),
            Err(Unread::Fatal(error)) => return Err(error),
            Err(Unread::Damaged(_)) => {}
        }
        let found = LINE_STARTS.iter().flat_map(|start| line.match_indices(start));
        let mut cuts: Vec<usize> = found.map(|(at, _)| at).chain([0, line.len()]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut was_read = false;
        for part in cuts.windows(2).map(|ends| &line[ends[0]..ends[1]]) {
            match self.line(part.trim_end_matches('\u{feff}'), place, visit) {
                Ok(()) => was_read = true,
                Err(Unread::Fatal(error)) => return Err(error),
                Err(Unread::Damaged(cause)) => {
                    self.summary.damaged += 1;
                    self.summary.warn(place, format_args!("dropped: {cause}"));
                }
            }
        }
        Ok(was_read)
    }

    fn line(&mut self, line: &str, place: &Place, visit: &mut Visitor) -> Result<(), Unread> {
        let fatal = |cause: String| {
            Unread::Fatal(Error::file(&place.path, format!("line {}: {cause}", place.line)))
        };
        // Ansor's version is a string, and a tool that rewrites a log may put it first.
        let version = line.strip_prefix(LINE_START).unwrap_or_default();
        let is_ansor = !version.starts_with(|c: char| c.is_ascii_digit()) && line.contains("\"i\"");
        let read = match is_ansor {
            true => {
                AnsorLine::parse(line).map_err(damaged).and_then(|it| self.ansor(it, place, visit))
            }
            false => match Line::parse(line) {
                Ok(line) => self.ours(line, place, visit),
                Err(error @ LineError::Version(_)) => Err(fatal(error.to_string())),
                Err(LineError::Malformed(cause)) => Err(Unread::Damaged(cause)),
            },
        };
        read.map_err(|unread| match foreign_log(line) {
            Some(kind) if self.summary.records == 0 || place.line == 1 => {
                fatal(format!("this is {kind}; only tune's and Ansor's logs can be read"))
            }
            Some(kind) => Unread::Damaged(format!("the line is from {kind}")),
            None => unread,
        })
    }

    fn ours(&mut self, line: Line, place: &Place, visit: &mut Visitor) -> Result<(), Unread> {
        let undefined = |what| Unread::Damaged(format!("no earlier line defines its {what}"));
        match line {
            Line::Task { label, task, tvm_keys } => {
                let known = self.logged_task(task, tvm_keys);
                self.tasks.insert(label.to_owned(), known);
            }
            Line::Device { label, device } => {
                self.summary.note_target(device.target.clone(), Some(device.target.clone().into()));
                self.devices.insert(label.to_owned(), with_id(*device));
            }
            Line::Run(run) => self.summary.runs.push(run),
            Line::Model(model) => {
                let reading: Reading =
                    serde_json::from_value(model).map_err(|it| Unread::Damaged(json_cause(&it)))?;
                self.summary.readings.insert(reading.outline, reading);
            }
            Line::Trial(TrialLine { task, device, run, trial, steps, decisions }) => {
                let task = self.tasks.get(task).ok_or_else(|| undefined("task"))?;
                let (device, id) = self.devices.get(device).ok_or_else(|| undefined("device"))?;
                let entry = task.as_ref().map(|task| Entry {
                    task,
                    device,
                    device_id: *id,
                    trial,
                    steps,
                    run,
                    decisions,
                    ansor: None,
                    place,
                });
                return offer(entry, &mut self.summary, visit);
            }
            Line::Comparison { device, time, comparison } => {
                let (_, id) = self.devices.get(device).ok_or_else(|| undefined("device"))?;
                if self.summary.comparisons.get(id).is_none_or(|(known, _)| *known <= time) {
                    self.summary.comparisons.insert(*id, (time, comparison));
                }
            }
            Line::Other => {}
        }
        Ok(())
    }

    fn ansor(&mut self, line: AnsorLine, place: &Place, visit: &mut Visitor) -> Result<(), Unread> {
        if !self.heads.contains_key(line.head) {
            let fields = AnsorHead::parse(line.head).map_err(damaged)?;
            self.summary.note_target(fields.device().target, fields.target_spec());
            let head = self.keyed_task(&fields.key).map(|task| Head {
                task,
                device: with_id(fields.device()),
                fields: fields.into(),
            });
            self.heads.insert(line.head.to_owned(), head);
        }
        let entry = self.heads[line.head].as_ref().map(|Head { task, device, fields }| Entry {
            task,
            device: &device.0,
            device_id: device.1,
            trial: line.trial,
            steps: line.steps,
            run: None,
            decisions: None,
            ansor: Some(fields),
            place,
        });
        self.summary.ansor += 1;
        offer(entry, &mut self.summary, visit)
    }

    fn logged_task(&mut self, task: Arc<Task>, tvm_keys: Vec<String>) -> Option<Arc<LoggedTask>> {
        let is_known = self.summary.tasks.contains_key(&TaskId::Structure(task.identity()));
        (is_known || !self.has_workload)
            .then(|| self.define(WeightedTask { task, weight: 1, tvm_keys }, None))
    }

    /// A task that is already known only gains keys.
    fn define(&mut self, task: WeightedTask, index: Option<usize>) -> Arc<LoggedTask> {
        let id = TaskId::Structure(task.task.identity());
        for key in &task.tvm_keys {
            self.keys.entry(key_identity(key)).or_insert_with(|| id.clone());
        }
        let (number, keys) = (index.unwrap_or(self.summary.tasks.len()), task.tvm_keys.clone());
        let new = || LoggedTask { id: id.clone(), index, number, definition: Some(task) }.into();
        let known = self.summary.tasks.entry(id.clone()).or_insert_with(new);
        if let Some(definition) = &mut Arc::make_mut(known).definition {
            definition.add_keys(keys);
        }
        known.clone()
    }

    fn keyed_task(&mut self, key: &str) -> Option<Arc<LoggedTask>> {
        let identity = key_identity(key);
        if !self.has_workload && !self.keys.contains_key(&identity) {
            let (id, number) = (TaskId::Key(key.to_owned()), self.summary.tasks.len());
            self.keys.insert(identity.clone(), id.clone());
            self.summary.tasks.insert(
                id.clone(),
                LoggedTask { id, index: None, number, definition: None }.into(),
            );
        }
        self.summary.tasks.get(self.keys.get(&identity)?).cloned()
    }
}

fn damaged(error: LineError) -> Unread {
    Unread::Damaged(error.to_string())
}

fn with_id(device: Device) -> (Arc<Device>, DeviceId) {
    let id = device.id();
    (device.into(), id)
}

/// Counts a record, and passes it on if it has a task.
fn offer(
    entry: Option<Entry>,
    summary: &mut LogSummary,
    visit: &mut Visitor,
) -> Result<(), Unread> {
    summary.records += 1;
    let Some(entry) = entry else {
        summary.unmatched += 1;
        return Ok(());
    };
    match visit(&entry) {
        Ok(()) => {
            summary.matched += 1;
            summary.failed += u64::from(entry.trial.outcome.is_failure());
            summary.unmeasured += u64::from(entry.trial.outcome == Outcome::Unmeasured);
        }
        Err(Fault::Refused(cause)) => {
            summary.refused += 1;
            summary.warn(entry.place, cause);
        }
        Err(Fault::Fatal(error)) => return Err(Unread::Fatal(error)),
    }
    Ok(())
}
