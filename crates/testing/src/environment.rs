//! What a test needs from outside the repository, and what it does without it.

use std::env;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Says that a test is skipped, or fails it under CI, which provides everything but a GPU.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none(), "CI must not skip a test: {why}");
    // The harness would hide `eprintln!` of a test that passes.
    writeln!(std::io::stderr(), "skipped: {why}").expect("stderr is open");
}

/// The first `count` seeds of a property test, or those that `TUNE_TEST_SEEDS=5000..9000` names.
pub fn seeds(count: u64) -> Range<u64> {
    let Ok(text) = env::var("TUNE_TEST_SEEDS") else { return 0..count };
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(parse).expect("TUNE_TEST_SEEDS is FIRST..END")
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("the crate is in crates/").join(path)
}

/// A path under `../shared`, such as `data/dumps/ops.task.pkl`. Skips the test if it is absent.
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = repository("../shared").join(path).canonicalize().ok();
    if found.is_none() {
        skip(&format!("../shared/{path} is absent"));
    }
    found
}

/// The files whose names end with `suffix` in a folder of `../shared`, sorted. Skips likewise.
pub fn shared_files(folder: &str, suffix: &str) -> Option<Vec<PathBuf>> {
    Some(files_in(&shared(folder)?, suffix))
}

pub(crate) fn files_in(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap_or_else(|it| panic!("{}: {it}", folder.display()));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.expect("an entry").path()).collect();
    files.retain(|file| file.to_string_lossy().ends_with(suffix));
    files.sort();
    assert!(!files.is_empty(), "{} has no *{suffix}", folder.display());
    files
}

/// The Python that has the peers installed. Skips the test if there is none.
pub fn python() -> Option<PathBuf> {
    let found = env::var_os("TUNE_TEST_PYTHON").map(PathBuf::from);
    if found.is_none() {
        skip("TUNE_TEST_PYTHON is not set");
    }
    found
}

/// Whether Node runs. Skips the test if not.
pub fn has_node() -> bool {
    let has = Command::new("node").arg("--version").output().is_ok();
    if !has {
        skip("Node is absent");
    }
    has
}

/// Before a command, it turns Vulkan's validation on. The layers print what they find.
pub const VALIDATED: &str = "env VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
    VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT";

/// Whether a Vulkan driver and the validation layers are installed. Skips the test if not.
pub fn has_vulkan() -> bool {
    let folder = Path::new("/usr/share/vulkan");
    let has = folder.join("icd.d").read_dir().is_ok_and(|mut drivers| drivers.next().is_some())
        && folder.join("explicit_layer.d/VkLayer_khronos_validation.json").exists();
    if !has {
        skip("a Vulkan driver or the validation layers are absent");
    }
    has
}
