//! Takes a built CUDA library apart, so that it can run under emulation on any machine.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ReadCache};

use super::cuda::{HOST_SECTION, KERNELS_FILE, KERNELS_SECTION, cubin_file};
use super::tables::{ANY_HOST, DESCRIPTION_FILE, SOURCE_FILE, WEIGHTS_FILE, WEIGHTS_SECTION};
use tune_loader::SECTION as DESCRIPTION_SECTION;

fn section(library: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let file = ReadCache::new(File::open(library)?);
    let section = object::File::parse(&file)?.section_by_name(name).map(|it| it.data());
    Ok(section.transpose()?.map(Vec::from))
}

/// The CUDA C of each module of a built library.
pub fn cuda_sources(library: &Path) -> Result<Vec<String>> {
    let texts = section(library, KERNELS_SECTION)?.context("it is not a CUDA library")?;
    Ok(String::from_utf8_lossy(&texts).split_terminator('\0').map(str::to_owned).collect())
}

/// Replaces a CUDA library for another architecture with the same C, compiled by `cc` for this one.
/// It has no machine code for a GPU, so only the emulator can run it.
pub fn relink_for_this_machine(library: &Path) -> Result<()> {
    const FAILED: &str = "cannot link it again for this machine";
    let folder = crate::Scratch::new().context(FAILED)?;
    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).context(FAILED);
    for (name, file) in [
        (HOST_SECTION, SOURCE_FILE),
        (KERNELS_SECTION, KERNELS_FILE),
        (DESCRIPTION_SECTION, DESCRIPTION_FILE),
        (WEIGHTS_SECTION, WEIGHTS_FILE),
    ] {
        let lacking =
            "it is for another architecture, and an earlier tune built it; build it again";
        write(file, &section(library, name)?.context(lacking)?)?;
    }
    (0..cuda_sources(library)?.len()).try_for_each(|module| write(&cubin_file(module), &[0]))?;
    let mut link = Command::new("cc");
    link.args([
        "-std=gnu11",
        "-fPIC",
        "-shared",
        "-D",
        ANY_HOST,
        SOURCE_FILE,
        "-pthread",
        "-ldl",
        "-o",
    ]);
    let output = link.arg(library).current_dir(&folder).output().context(FAILED)?;
    ensure!(output.status.success(), "{FAILED}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
