//! Flags for writing logs of many programs.

use std::path::PathBuf;

use tune_files::{Loaded, LogFormat, Result, check_not_among};
use tune_tuning::{DatasetOptions, Shard};

use super::{TaskList, selected_tasks};

/// The format of a log that is written.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Ours
    Tune,
    /// Version 0.6, which TVM, TenSet and TLM read
    Ansor,
}

impl From<Format> for LogFormat {
    fn from(format: Format) -> LogFormat {
        match format {
            Format::Tune => LogFormat::Tune,
            Format::Ansor => LogFormat::Ansor,
        }
    }
}

/// Which programs of a dataset to work on, and where their records go.
#[derive(clap::Args)]
pub struct DatasetFlags {
    /// The log to append to
    #[arg(short, long, value_name = "LOG")]
    output: PathBuf,

    /// That log's format
    #[arg(long, default_value = "tune", ignore_case = true)]
    format: Format,

    /// Only these tasks, such as 0,3-5
    #[arg(long, value_name = "LIST")]
    tasks: Option<TaskList>,

    /// Does part K of N, from 1. The parts' logs concatenate
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
}

impl DatasetFlags {
    pub fn options(&self, loaded: &Loaded) -> Result<DatasetOptions> {
        check_not_among(&self.output, &loaded.files)?;
        Ok(DatasetOptions {
            tasks: selected_tasks(self.tasks.as_ref(), &loaded.workload)?,
            shard: self.shard,
            output: self.output.clone(),
            format: self.format.into(),
        })
    }
}
