//! Running and timing built libraries, through the same functions that users call.

mod bench;
mod loaded;
mod peak;

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use bench::{Bench, BenchOptions, EntryTimes, Times, example_data};
pub(crate) use loaded::Entry;
use loaded::Opened;

/// A library as it goes to a device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LibraryFiles {
    pub library: Bytes,
    /// A JavaScript module's other file.
    pub data: Option<Bytes>,
}

/// Work on built libraries. A `task` is `None` for a library's only entry point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LibraryJob {
    /// Runs one library once. Without `threads`, it uses those that it was built for.
    Run {
        task: Option<usize>,
        threads: Option<usize>,
        /// The inputs', if any vary.
        shapes: Vec<Vec<i64>>,
    },
    /// Times the libraries in turn.
    Bench(BenchOptions),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LibraryReport {
    Ran { clamped_indices: Option<u64>, output_shapes: Vec<Vec<i64>> },
    Timed(Bench),
}

impl LibraryJob {
    /// Does the job in this process, and returns a run's outputs with the report.
    ///
    /// `data` holds the entry point's inputs and then its constants. Timing makes up its own if
    /// there are none.
    pub fn perform(
        &self,
        libraries: &[PathBuf],
        data: &[Vec<u8>],
    ) -> Result<(LibraryReport, Vec<Vec<u8>>)> {
        match (self, libraries) {
            (LibraryJob::Run { task, threads, shapes }, [path]) => {
                let mut library = Opened::new(path, *threads)?;
                let mut call = library.bind(*task, shapes, data)?;
                call.time(1)?;
                let clamped_indices = call.clamped_indices()?;
                let (output_shapes, outputs) = call.outputs()?.into_iter().unzip();
                Ok((LibraryReport::Ran { clamped_indices, output_shapes }, outputs))
            }
            (LibraryJob::Bench(options), [_, ..]) => {
                Ok((LibraryReport::Timed(bench::bench(libraries, data, options)?), Vec::new()))
            }
            _ => bail!("the job cannot be done on {} libraries", libraries.len()),
        }
    }
}
