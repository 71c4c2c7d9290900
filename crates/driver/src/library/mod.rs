//! Running and timing built libraries.

mod baseline;
mod bench;
mod data;
mod expect;
mod numpy;
mod signature;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tune_ir::Array;
use tune_measure::{DeviceOptions, DeviceSpec, Devices, LibraryJob, LibraryReport};
use tune_toolchain::{Description, Interface};

pub use baseline::{Comparison, compare_with_baseline};
pub use bench::{BenchReport, BenchSettings, LayerTime, TaskTime, bench_library};
pub use data::{InputFiles, write_arrays};
pub use expect::{Expected, OutputError};
pub use signature::Signature;

use crate::{Error, InFile, Result};

/// A built library, and how to call it.
#[derive(Clone, Debug, Default)]
pub struct LibraryCall {
    pub path: PathBuf,
    /// Which entry point, where there are several.
    pub task: Option<usize>,
    /// `None` means those that the library was built for.
    pub threads: Option<usize>,
    pub inputs: InputFiles,
    /// Where it runs, if not in this process.
    pub device: Option<Arc<Devices>>,
}

/// What one run of a library gave.
pub struct Ran {
    pub outputs: Vec<(String, Array)>,
    /// How many indices were out of range, if the library can tell.
    pub clamped_indices: Option<u64>,
}

impl LibraryCall {
    /// Connects to a device of the library's kind, to run it there.
    pub fn connect(&mut self, specs: &[DeviceSpec], options: DeviceOptions) -> Result<()> {
        let built_for = self.describe()?.threads;
        // Slurm is asked for as many CPUs.
        let threads = Some(self.threads.unwrap_or(built_for)).filter(|count| *count > 0);
        let options = DeviceOptions { threads, ..options };
        let target = match built_for {
            // The library itself refuses a GPU that it cannot use, and the emulator is any GPU.
            0 if specs.contains(&DeviceSpec::Emulate) => "nvidia/nvidia-v100",
            0 => "cuda",
            _ => "llvm",
        };
        let devices = Devices::open(specs, &target.parse().map_err(Error::bug)?, options);
        self.device = Some(Arc::new(devices.map_err(Error::failed)?));
        Ok(())
    }

    /// The files that a call reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.inputs.files().chain([self.path.as_path()])
    }

    /// The entry point that is called.
    fn interface(&self) -> Result<Interface> {
        let mut description = self.describe()?;
        let entry = description.entry(self.task).in_file(&self.path)?;
        Ok(description.entries.swap_remove(entry))
    }

    fn describe(&self) -> Result<Description> {
        Description::read(&self.path).in_file(&self.path)
    }

    /// Does `job` on this library and on any `others`.
    pub(crate) fn perform(
        &self,
        job: &LibraryJob,
        others: &[PathBuf],
        data: &[Vec<u8>],
    ) -> Result<(LibraryReport, Vec<Vec<u8>>)> {
        let libraries = [std::slice::from_ref(&self.path), others].concat();
        let Some(device) = &self.device else {
            return job.perform(&libraries, data).in_file(&self.path);
        };
        let contents = libraries.iter().map(|path| std::fs::read(path).in_file(path));
        device.library_job(job, contents.collect::<Result<_>>()?, data).in_file(&self.path)
    }
}

/// Runs a library once, and returns its outputs by name.
pub fn run_library(call: &LibraryCall) -> Result<Ran> {
    let interface = &call.interface()?;
    let job = LibraryJob::Run { task: call.task, threads: call.threads.unwrap_or(0) };
    let (report, outputs) = call.perform(&job, &[], &call.inputs.read(interface)?)?;
    let LibraryReport::Ran { clamped_indices } = report else {
        return Err(Error::bug("a run gave times"));
    };
    let arrays = interface.outputs.iter().zip(outputs).map(|(port, data)| {
        let array = Array { dtype: port.dtype, shape: port.shape.clone(), data: data.into() };
        (port.name.clone(), array)
    });
    Ok(Ran { outputs: arrays.collect(), clamped_indices })
}
