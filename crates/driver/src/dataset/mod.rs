//! The dataset workflow of TenSet and TLM: sample programs anywhere, and measure them on devices.

mod measure;
mod sample;
mod sink;

use std::path::PathBuf;
use std::str::FromStr;

use crate::logs::LogFormat;
pub use measure::{MeasureOptions, Measurement, measure_programs};
pub use sample::{SampleOptions, Sampling, sample_programs};

/// Which programs to work on, and where their records go.
#[derive(Clone, Debug)]
pub struct DatasetOptions {
    /// The tasks' numbers in the workload.
    pub tasks: Vec<usize>,
    pub shard: Shard,
    /// Appended to. What it already holds is not done again.
    pub output: PathBuf,
    pub format: LogFormat,
}

/// One of several equal parts of the work, written `2/8` and counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    /// Programs are dealt in turn, so every shard gets its part of every task.
    fn has(self, program: usize) -> bool {
        program % self.count + 1 == self.number
    }
}

impl Default for Shard {
    fn default() -> Shard {
        Shard { number: 1, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Shard, String> {
        let parts = text
            .split_once('/')
            .map(|(number, count)| (number.trim().parse(), count.trim().parse()));
        match parts {
            Some((Ok(number), Ok(count))) if (1..=count).contains(&number) => {
                Ok(Shard { number, count })
            }
            _ => Err("expected a shard from 1/N to N/N, such as 2/8".into()),
        }
    }
}
