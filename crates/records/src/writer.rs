//! Writes trials, each after the task and the device that it refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tune_ir::{TaskHash, WeightedTask, Workload};

use crate::appender::Appender;
use crate::comparison::Comparison;
use crate::device::{Device, DeviceId};
use crate::file::Lines;
use crate::line::{
    LINE_START, Line, Run, print_comparison, print_device, print_model, print_run, print_task,
    print_trial,
};
use crate::trial::Trial;

/// Seconds since 1970, to the microsecond.
pub fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as f64 / 1e6
}

/// Prints a log's lines, and remembers what they have defined.
#[derive(Clone, Debug, Default)]
pub struct LogText {
    tvm_keys: BTreeMap<TaskHash, BTreeSet<String>>,
    /// Each with the driver that its latest line names.
    devices: BTreeMap<DeviceId, Option<u32>>,
    run: Option<f64>,
    /// The continued file's definitions by label, until a new line refers to them.
    inherited: BTreeMap<String, String>,
    relied_on: String,
}

impl LogText {
    /// Goes on from the lines of a file, which need not exist.
    pub fn continuing(path: &Path) -> io::Result<LogText> {
        let mut log = LogText::default();
        if !path.is_file() {
            return Ok(log);
        }
        let trial_start = format!("{LINE_START}1,\"kind\":\"trial\"");
        let mut lines = Lines::new(File::open(path)?);
        while let Some((_, line)) = lines.next_line()? {
            if line.starts_with(trial_start.as_bytes()) || !line.starts_with(LINE_START.as_bytes())
            {
                continue;
            }
            // A definition that cannot be read, or that has another label, is written again.
            let line = String::from_utf8_lossy(line);
            let label = match Line::parse(&line) {
                Ok(Line::Task { label, task, tvm_keys })
                    if label == task.identity().to_string() =>
                {
                    log.tvm_keys.entry(task.identity()).or_default().extend(tvm_keys);
                    label
                }
                Ok(Line::Device { label, device }) if label == device.id().to_string() => {
                    log.devices.insert(device.id(), device.driver_version);
                    label
                }
                _ => continue,
            };
            log.inherited.entry(label.to_owned()).or_default().extend([&line, "\n"]);
        }
        Ok(log)
    }

    /// The trial's line, after those of its task and its device if they are new.
    pub fn trial(&mut self, task: &WeightedTask, device: &Device, trial: &Trial) -> String {
        let definitions = self.define_task(task) + &self.define_device(device);
        definitions + &print_trial(task.task.identity(), device.id(), self.run, trial)
    }

    /// The continued file's lines that those printed since the last call refer to.
    pub fn take_relied_on(&mut self) -> String {
        std::mem::take(&mut self.relied_on)
    }

    fn define_device(&mut self, device: &Device) -> String {
        let id = device.id();
        self.relied_on.extend(self.inherited.remove(&id.to_string()));
        match self.devices.insert(id, device.driver_version) == Some(device.driver_version) {
            true => String::new(),
            false => print_device(device),
        }
    }

    fn define_task(&mut self, task: &WeightedTask) -> String {
        self.relied_on.extend(self.inherited.remove(&task.task.identity().to_string()));
        let known = self.tvm_keys.get(&task.task.identity());
        if known.is_some_and(|known| task.tvm_keys.iter().all(|key| known.contains(key))) {
            return String::new();
        }
        self.tvm_keys
            .entry(task.task.identity())
            .or_default()
            .extend(task.tvm_keys.iter().cloned());
        print_task(task)
    }
}

/// Appends to a log file, which other runs may be appending to as well.
pub struct LogWriter {
    file: Appender,
    text: LogText,
}

impl LogWriter {
    /// Creates the file if it is missing.
    pub fn open(path: &Path) -> io::Result<LogWriter> {
        Ok(LogWriter { file: Appender::open(path)?, text: LogText::continuing(path)? })
    }

    /// Notes a run that began `elapsed` ago. Later trials belong to it. Its device is defined at
    /// once, so the log names its target even if no trial follows.
    pub fn begin_run(
        &mut self,
        workload: &Workload,
        device: &Device,
        elapsed: Duration,
    ) -> io::Result<()> {
        let started = ((unix_time() - elapsed.as_secs_f64()) * 1e6).round() / 1e6;
        self.text.run = Some(started);
        let tasks: String = workload.tasks.iter().map(|task| self.text.define_task(task)).collect();
        let device = self.text.define_device(device);
        self.append(&(tasks + &device + &print_run(Run::new(workload, started))))
    }

    /// Notes how the run read its model.
    pub fn describe_model(&mut self, model: &serde_json::Value) -> io::Result<()> {
        self.append(&print_model(model))
    }

    /// The trial is in the file when this returns.
    pub fn write(
        &mut self,
        task: &WeightedTask,
        device: &Device,
        mut trial: Trial,
    ) -> io::Result<()> {
        trial.timestamp.get_or_insert_with(unix_time);
        let lines = self.text.trial(task, device, &trial);
        self.append(&lines)
    }

    pub fn write_comparison(&mut self, device: &Device, comparison: &Comparison) -> io::Result<()> {
        let definition = self.text.define_device(device);
        self.append(
            &(definition + &print_comparison(device.id(), self.text.run, unix_time(), comparison)),
        )
    }

    /// See [`Appender::finish`].
    pub fn finish(&mut self) -> io::Result<usize> {
        self.file.finish()
    }

    fn append(&mut self, lines: &str) -> io::Result<()> {
        self.file.rely_on(&self.text.take_relied_on());
        // The lost lines may have held definitions.
        let forget =
            |_: &io::Error| self.text = LogText { run: self.text.run, ..LogText::default() };
        self.file.append(lines).inspect_err(forget)
    }
}
