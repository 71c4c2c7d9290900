//! Runs and times built libraries that the host sends.

use std::fs;

use bytes::Bytes;
use tune_target::Architecture;
use tune_toolchain::{Emulator, cuda_sources, relink_for_this_machine};

use crate::identity::architecture_of_program;
use crate::protocol::Reply;
use crate::{Identity, LibraryJob, LibraryReport};

pub fn perform(
    device: &Identity,
    emulates_cuda: bool,
    job: &LibraryJob,
    libraries: Vec<Bytes>,
    data: Vec<Bytes>,
) -> Result<Reply, String> {
    if device.emulated && matches!(job, LibraryJob::Bench(_)) {
        return Err(format!("the device is {}, which gives no times", device.name));
    }
    let unwritable = |error| format!("cannot write the library on the device: {error}");
    let folder = tune_toolchain::Scratch::new().map_err(unwritable)?;
    let mut paths = Vec::new();
    for (position, library) in libraries.into_iter().enumerate() {
        paths.push(folder.path().join(format!("lib{position}.so")));
        fs::write(&paths[position], &library).map_err(unwritable)?;
        if emulates_cuda && architecture_of_program(&library) != Some(Architecture::HOST) {
            relink_for_this_machine(&paths[position])?;
        }
    }
    let _driver = match paths.first().filter(|_| emulates_cuda) {
        Some(path) => {
            let sources = cuda_sources(path)?;
            let texts: Vec<&str> = sources.iter().map(String::as_str).collect();
            let driver = Emulator::new().and_then(|emulator| emulator.stand_in_for_driver(&texts));
            Some(driver.map_err(|error| error.to_string())?)
        }
        None => None,
    };
    let data: Vec<Vec<u8>> = data.into_iter().map(Vec::from).collect();
    let (mut report, outputs) = job.perform(&paths, &data)?;
    if let LibraryReport::Timed(bench) = &mut report {
        bench.machine.clone_from(&device.name);
    }
    Ok(Reply::Library(report, outputs.into_iter().map(Bytes::from).collect()))
}
