//! Which programs a dataset command works on.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::bail;
use tune_files::LogFormat;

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
    pub(super) fn has(self, program: usize) -> bool {
        program % self.count + 1 == self.number
    }
}

impl Default for Shard {
    fn default() -> Shard {
        Shard { number: 1, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Shard> {
        let parts = text
            .split_once('/')
            .map(|(number, count)| (number.trim().parse(), count.trim().parse()));
        match parts {
            Some((Ok(number), Ok(count))) if (1..=count).contains(&number) => {
                Ok(Shard { number, count })
            }
            _ => bail!("expected a shard from 1/N to N/N, such as 2/8"),
        }
    }
}
