//! What reading logs found, besides the records themselves.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tune_records::{Comparison, DeviceId, Run};
use tune_target::{Target, TargetSpec};

use super::record::{LoggedTask, Place, TaskId};
use crate::reading::{Fingerprint, Reading};

const MAX_WARNINGS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct LogSummary {
    /// Lines that are records: `matched`, `unmatched` and `refused` together.
    pub records: u64,
    pub matched: u64,
    /// Of tasks that the input does not have.
    pub unmatched: u64,
    /// With steps that cannot be read or do not apply.
    pub refused: u64,
    /// Matched records of a failure.
    pub failed: u64,
    /// Matched records of programs that never ran and have no estimate.
    pub unmeasured: u64,
    /// Lines that are torn or otherwise unreadable.
    pub damaged: u64,
    /// Ansor records that start with a space, which makes them comments.
    pub commented: u64,
    /// How many of the records are in Ansor's format.
    pub ansor: u64,
    /// The first few faults, each with its file and line.
    pub warnings: Vec<String>,
    /// The tasks of the input or, without one, of the logs.
    pub tasks: BTreeMap<TaskId, Arc<LoggedTask>>,
    pub runs: Vec<Run>,
    /// The latest on each device, with its time.
    pub comparisons: BTreeMap<DeviceId, (f64, Comparison)>,
    /// How the last run on each model read it, by [`Reading::outline`].
    pub readings: BTreeMap<Fingerprint, Reading>,
    /// Every target that the logs name, whatever its records, by its string. Each comes with the
    /// request that selects it, where the log says enough.
    pub targets: BTreeMap<String, (Target, Option<TargetSpec>)>,
}

impl LogSummary {
    pub(crate) fn note_target(&mut self, target: Target, spec: Option<TargetSpec>) {
        self.targets.entry(target.to_string()).or_insert((target, spec));
    }

    pub(crate) fn warn(&mut self, place: &Place, cause: impl fmt::Display) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(format!("{place}: {cause}")),
            MAX_WARNINGS => {
                self.warnings.push("further faults in the logs are only counted".into())
            }
            _ => {}
        }
    }
}

impl fmt::Display for LogSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |counts: &[(u64, &str)]| {
            let found = counts.iter().filter(|(count, _)| *count > 0);
            found.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
        };
        write!(f, "{} of {} records matched", self.matched, self.records)?;
        let untimed = listed(&[(self.failed, "failed"), (self.unmeasured, "unmeasured")]);
        if !untimed.is_empty() {
            write!(f, " ({untimed})")?;
        }
        let skipped = listed(&[
            (self.unmatched, "for tasks that are not in the input"),
            (self.refused, "whose steps do not apply"),
            (self.damaged, "unreadable line(s)"),
            (self.commented, "commented out by a leading space"),
        ]);
        if skipped.is_empty() { Ok(()) } else { write!(f, "; skipped {skipped}") }
    }
}

/// What to say when `Appender::finish` reports that it wrote lines again.
pub fn restoration_warning(log: &Path, lines: usize) -> Option<String> {
    (lines > 0).then(|| {
        let log = log.display();
        format!("{log} was deleted or rewritten during the run; {lines} line(s) were written again")
    })
}
