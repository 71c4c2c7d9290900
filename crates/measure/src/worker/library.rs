//! Runs and times built libraries that the host sends.

use std::fs;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tune_loader::Description;
use tune_target::Architecture;
use tune_toolchain::{Emulator, cuda_sources, relink_for_this_machine};

use crate::identity::architecture_of_program;
use crate::protocol::Reply;
use crate::{Identity, LibraryFiles, LibraryJob, LibraryReport};

pub fn perform(
    device: &Identity,
    emulates_cuda: bool,
    job: &LibraryJob,
    libraries: Vec<LibraryFiles>,
    data: Vec<Bytes>,
) -> Result<Reply> {
    if device.emulated && matches!(job, LibraryJob::Bench(_)) {
        bail!("the device is {}, which gives no times", device.name);
    }
    const UNWRITABLE: &str = "cannot write the library on the device";
    let folder = tune_toolchain::Scratch::new().context(UNWRITABLE)?;
    let mut paths = Vec::new();
    for (position, LibraryFiles { library, data }) in libraries.into_iter().enumerate() {
        let own = folder.path().join(position.to_string());
        paths.push(own.join(if data.is_some() { "module.mjs" } else { "library.so" }));
        fs::create_dir(own)
            .and_then(|()| fs::write(&paths[position], &library))
            .context(UNWRITABLE)?;
        if let Some(data) = data
            && let Some(path) = Description::read(&paths[position])?.data_path(&paths[position])
        {
            fs::write(path, data).context(UNWRITABLE)?;
        }
        if emulates_cuda && architecture_of_program(&library) != Some(Architecture::HOST) {
            relink_for_this_machine(&paths[position])?;
        }
    }
    let _driver = match paths.first().filter(|_| emulates_cuda) {
        Some(path) => {
            let sources = cuda_sources(path)?;
            let texts: Vec<&str> = sources.iter().map(String::as_str).collect();
            Some(Emulator::new()?.stand_in_for_driver(&texts)?)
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
