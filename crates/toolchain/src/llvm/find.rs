//! Where libLLVM is installed.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tune_target::Architecture;

use super::OLDEST_VERSION;

/// The libraries of Rust's toolchains and of the system, newest first.
pub fn installed() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let rustup = variable("RUSTUP_HOME").or_else(|| Some(env::home_dir()?.join(".rustup")));
    let mut prefixes: Vec<PathBuf> =
        rustup.iter().flat_map(|home| entries(&home.join("toolchains"))).collect();
    // Asking rustc takes as long as several trials, so it is only for other kinds of install.
    if prefixes.is_empty() {
        prefixes.extend(rustc_sysroot());
    }
    // A release archive and the wheel have `lib/` beside `bin/`.
    prefixes.extend(env::current_exe().ok().and_then(|exe| Some(exe.parent()?.parent()?.into())));
    prefixes.extend(variable("CONDA_PREFIX"));
    prefixes.extend(["/usr", "/usr/local"].map(PathBuf::from));
    let system = [Path::new("/usr/lib").join(Architecture::HOST.triple()), "/usr/lib64".into()];
    newest_first(prefixes.iter().map(|prefix| prefix.join("lib")).chain(system))
}

pub fn newest_first(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let files = folders.into_iter().flat_map(|folder| entries(&folder));
    let mut found: Vec<PathBuf> =
        files.filter(|path| version_in_name(path) >= Some(OLDEST_VERSION)).collect();
    // Beside `libLLVM.so.N` there may be a linker script named `libLLVM-N.so`.
    found.sort_by_key(|path| Reverse((version_in_name(path), path.file_name().map(PathBuf::from))));
    found
}

fn version_in_name(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str().filter(|name| name.contains(".so"))?;
    let rest = name.strip_prefix("libLLVM-").or_else(|| name.strip_prefix("libLLVM.so."))?;
    rest.split(['.', '-']).next()?.parse().ok()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn rustc_sysroot() -> Option<PathBuf> {
    let output = Command::new("rustc").args(["--print", "sysroot"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
