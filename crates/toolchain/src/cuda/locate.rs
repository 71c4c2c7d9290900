//! Where CUDA installs and NVIDIA's Python wheels keep NVRTC and the disassembler.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The sonames of CUDA 13, 12 and 11.2 to 11.8.
const NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];

/// Folders below a CUDA install, a conda prefix or Python's `site-packages`.
const FOLDERS: [&str; 5] = ["", "lib64", "lib", "nvidia/cuda_nvrtc/lib", "nvidia/cu13/lib"];

/// The libraries that a user means by a path: the file itself, or those in the folder.
pub fn libraries_at(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let files = FOLDERS.iter().flat_map(|folder| NAMES.map(|name| path.join(folder).join(name)));
    files.filter(|file| file.is_file()).collect()
}

/// Libraries to try, in order. Python is asked only if the iterator gets that far.
pub fn installed_libraries() -> impl Iterator<Item = PathBuf> {
    installs()
        .flat_map(|folder| libraries_at(&folder))
        .chain(NAMES.map(PathBuf::from))
        .chain(wheels().flat_map(|folder| libraries_at(&folder)))
}

/// The program in `TUNE_NVDISASM`, or else the first on the path, in an install or in a wheel.
pub fn disassembler() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .chain(installs().map(|folder| folder.join("bin")))
        .chain(wheels().map(|folder| folder.join("nvidia/cu13/bin")));
    let mut programs = folders.map(|folder| folder.join("nvdisasm"));
    env::var_os("TUNE_NVDISASM").map(PathBuf::from).or_else(|| programs.find(|it| it.is_file()))
}

fn installs() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let mut versioned = entries_named(Path::new("/usr/local"), "cuda-");
    versioned.reverse();
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    named.map(PathBuf::from).chain(usual).chain(versioned)
}

fn wheels() -> impl Iterator<Item = PathBuf> {
    // Our own wheel's command is `site-packages/tensor_tune/bundle/bin/tune`.
    let own = env::current_exe().ok().and_then(|exe| exe.ancestors().nth(4).map(PathBuf::from));
    own.into_iter().chain(std::iter::once_with(python_path).flatten())
}

/// The entries of a folder whose names start with `prefix`, sorted.
pub fn entries_named(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn python_path() -> Vec<PathBuf> {
    let script = "import sys; print(*filter(None, sys.path), sep='\\n')";
    let output = Command::new("python3").args(["-c", script]).output();
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().map(PathBuf::from).collect()
}
