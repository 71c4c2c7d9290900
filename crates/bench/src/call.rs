//! Calling a built library, in this process or on a device.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tune_files::{Error, Hint, InFile, Result};
use tune_fleet::{DeviceOptions, DeviceSpec, Devices};
use tune_ir::Array;
use tune_loader::{Description, Interface, Unloadable};
use tune_measure::{ExecutorKind, LibraryFiles, LibraryJob, LibraryReport};

use tune_files::InputFiles;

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

type Shape = Vec<i64>;

/// What one run of a library gave.
pub struct Ran {
    pub outputs: Vec<(String, Array)>,
    /// How many indices were out of range, if the library can tell.
    pub clamped_indices: Option<u64>,
}

impl LibraryCall {
    /// Connects to a device of the library's kind, to run it there.
    pub fn connect(&mut self, specs: &[DeviceSpec], options: DeviceOptions) -> Result<()> {
        let description = self.describe()?;
        let own = ExecutorKind::of(&description.target.parse().in_file(&self.path)?);
        let emulator = own.emulator().filter(|_| specs.contains(&DeviceSpec::Emulate));
        // Slurm is asked for as many CPUs.
        let options = DeviceOptions { threads: self.threads.or(description.threads), ..options };
        // The library itself refuses a device that it cannot use.
        let devices = Devices::open(specs, &emulator.unwrap_or(own).any_target(), options);
        self.device = Some(Arc::new(devices.map_err(Error::failed)?));
        Ok(())
    }

    /// The files that a call reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.inputs.files().chain([self.path.as_path()])
    }

    /// The entry point that is called.
    pub(crate) fn interface(&self) -> Result<Interface> {
        self.describe()?
            .entry(self.task)
            .cloned()
            .map_err(|it| Error::file(&self.path, it).hint(Hint::Task))
    }

    /// The shapes and the bytes of the inputs, and then the constants, in its files.
    pub(crate) fn arrays(&self, interface: &Interface) -> Result<(Vec<Shape>, Vec<Vec<u8>>)> {
        Ok(self
            .inputs
            .read(interface)?
            .into_iter()
            .map(|array| (array.shape, Vec::from(array.data)))
            .unzip())
    }

    pub(crate) fn describe(&self) -> Result<Description> {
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
            return job.perform(&libraries, data).map_err(|error| {
                Error::file(&self.path, &error)
                    .hint(error.is::<Unloadable>().then_some(Hint::Device))
            });
        };
        let contents = libraries.iter().map(|path| {
            let read = |path: &Path| Ok(std::fs::read(path).in_file(path)?.into());
            let data = Description::read(path).in_file(path)?.data_path(path);
            Ok(LibraryFiles { library: read(path)?, data: data.as_deref().map(read).transpose()? })
        });
        device.library_job(job, contents.collect::<Result<_>>()?, data).in_file(&self.path)
    }
}

/// Runs a library once, and returns its outputs by name.
pub fn run_library(call: &LibraryCall) -> Result<Ran> {
    let interface = &call.interface()?;
    let (shapes, data) = call.arrays(interface)?;
    let job = LibraryJob::Run { task: call.task, threads: call.threads, shapes };
    let (report, outputs) = call.perform(&job, &[], &data)?;
    let LibraryReport::Ran { clamped_indices, output_shapes } = report else {
        return Err(Error::bug("a run gave times"));
    };
    let arrays =
        interface.outputs.iter().zip(output_shapes).zip(outputs).map(|((port, shape), data)| {
            (port.name.clone(), Array { dtype: port.dtype, shape, data: data.into() })
        });
    Ok(Ran { outputs: arrays.collect(), clamped_indices })
}
