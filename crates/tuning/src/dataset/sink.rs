//! The log that a dataset command appends to, in either format.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use tune_files::{Error, Hint, InFile, LogFormat, Result, for_each_record, restoration_warning};
use tune_ir::{Task, WeightedTask, Workload};
use tune_records::{Appender, Device, LogText, Trial};
use tune_schedule::Step;
use tune_toolchain::uninterrupted;
use tune_tvm::{AnsorHead, print_record};

use super::options::DatasetOptions;

/// Tells programs apart within one command.
pub(super) fn fingerprint(task: &Task, steps: &[Step]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((task.identity(), steps))
}

pub(super) struct Sink<'a> {
    path: &'a Path,
    file: Appender,
    device: Device,
    /// `None` for Ansor's format.
    log: Option<LogText>,
    unwritten: String,
    /// The programs for which the file already had a record of this device.
    pub done: HashSet<u64>,
}

impl<'a> Sink<'a> {
    /// Fails before any work if the records could not be written, or would spoil the file.
    pub fn open(
        workload: &Workload,
        options: &'a DatasetOptions,
        device: Device,
        is_measuring: bool,
    ) -> Result<Sink<'a>> {
        let (path, is_ansor) = (&options.output, options.format == LogFormat::Ansor);
        let keyless =
            options.tasks.iter().find(|index| workload.tasks[**index].tvm_keys.is_empty());
        if let Some(index) = keyless.filter(|_| is_ansor) {
            return Err(Error::usage(format!(
                "Ansor's format needs TVM's key for each task, and task {index} is from no dump"
            ))
            .hint(Hint::LogFormat));
        }
        let (file, mut done) = (Appender::open(path).in_file(path)?, HashSet::new());
        let as_ansor_names_it = || AnsorHead::new("", &device.target).device();
        let id = if is_ansor { as_ansor_names_it().id() } else { device.id() };
        let existing = if path.is_file() { std::slice::from_ref(path) } else { &[] };
        let summary = for_each_record(existing, Some(workload), |record| {
            let is_alike =
                record.device.id() == id && record.trial.outcome.was_tried() == is_measuring;
            if let Some(task) = record.task.definition.as_ref().filter(|_| is_alike) {
                done.insert(fingerprint(&task.task, &record.trial.steps));
            } else if is_ansor && record.ansor.is_some() {
                let cause = "TVM needs one device to a file, and unmeasured records kept apart";
                return Err(Error::failed(format!(
                    "{}: {cause}; write to another file",
                    record.place
                )));
            }
            Ok(())
        })?;
        if summary.ansor != if is_ansor { summary.records } else { 0 } {
            return Err(
                Error::file(path, "it holds records of the other format").hint(Hint::LogFormat)
            );
        }
        let log = (!is_ansor).then(|| LogText::continuing(path)).transpose().in_file(path)?;
        Ok(Sink { path, file, device, log, unwritten: String::new(), done })
    }

    /// `key` is the spelling to repeat, where a task has several.
    pub fn add(&mut self, task: &WeightedTask, key: Option<&str>, trial: &Trial) {
        self.unwritten += &match &mut self.log {
            Some(log) => log.trial(task, &self.device, trial),
            None => print_record(
                &AnsorHead::new(key.unwrap_or(&task.tvm_keys[0]), &self.device.target),
                trial,
            ),
        };
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some(log) = &mut self.log {
            self.file.rely_on(&log.take_relied_on());
        }
        match std::mem::take(&mut self.unwritten) {
            lines if lines.is_empty() => Ok(()),
            lines => uninterrupted(|| self.file.append(&lines)).in_file(self.path),
        }
    }

    /// Fails unless every record is in the file. Returns a warning if some were written again.
    pub fn finish(&mut self) -> Result<Option<String>> {
        let restored = uninterrupted(|| self.file.finish()).in_file(self.path)?;
        Ok(restoration_warning(self.path, restored))
    }
}
