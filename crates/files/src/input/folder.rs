//! Folders of dumps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tune_import::read_at_most;
use tune_ir::Workload;
use tune_tvm::{DumpError, DumpedTask, read_dump};

use super::{MAX_DUMP_BYTES, dump_workload};
use crate::error::{Error, InFile, Result};

/// The dumps of single networks, or failing those the list of all their tasks.
const NAME_ENDINGS: [&str; 2] = [".task.pkl", "all_tasks.pkl"];

pub(super) fn read(
    folder: &Path,
    prefer_gpu: bool,
    notes: &mut Vec<String>,
    files_read: &mut Vec<PathBuf>,
) -> Result<Workload> {
    let files = files_under(folder)?;
    let ending_with = |ending: &str| -> Vec<&PathBuf> {
        files
            .iter()
            .filter(|file| file.to_string_lossy().to_lowercase().ends_with(ending))
            .collect()
    };
    let paths = NAME_ENDINGS.into_iter().map(ending_with).find(|paths| !paths.is_empty());
    let paths = paths.ok_or_else(|| Error::file(folder, "no *.task.pkl is in it or below it"))?;
    files_read.extend(paths.iter().copied().cloned());
    let read = |path: &&PathBuf| Ok(read_dump(&read_at_most(path, MAX_DUMP_BYTES).in_file(path)?));
    let results: Vec<Result<_>> = paths.par_iter().map(read).collect();
    let (mut dumps, mut foreign): (Vec<Vec<DumpedTask>>, _) = (Vec::new(), Vec::new());
    for (path, result) in paths.iter().zip(results) {
        match result? {
            Err(error @ DumpError::Foreign(_)) => foreign.push(Error::file(path, error)),
            result => dumps.push(result.in_file(path)?),
        }
    }
    if dumps.is_empty() {
        return Err(foreign.remove(0));
    }
    notes.extend(foreign.iter().map(|error| format!("skipped {error}")));
    let is_preferred =
        |dump: &Vec<DumpedTask>| dump.iter().any(|task| task.is_for_gpu == prefer_gpu);
    let (preferred, others): (Vec<_>, Vec<_>) =
        dumps.into_iter().filter(|dump| !dump.is_empty()).partition(is_preferred);
    if !preferred.is_empty() && !others.is_empty() {
        let (taken, left) = if prefer_gpu { ("cuda", "llvm") } else { ("llvm", "cuda") };
        let (folder, used, unused) = (folder.display(), preferred.len(), others.len());
        notes.push(format!(
            "{folder}: read {used} dump(s) for {taken}, and left {unused} for {left}"
        ));
    }
    let chosen = if preferred.is_empty() { others } else { preferred };
    Ok(Workload::merged(chosen.into_iter().map(dump_workload)))
}

/// Sorted. Links are followed, and a folder that several lead to is read once.
fn files_under(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let (mut files, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut waiting = BTreeSet::from([root.to_owned()]);
    while let Some(folder) = waiting.pop_first() {
        if !seen.insert(folder.canonicalize().in_file(&folder)?) {
            continue;
        }
        for entry in folder.read_dir().in_file(&folder)? {
            let path = entry.in_file(&folder)?.path();
            // Hidden entries include the `._NAME` twins that macOS leaves in archives.
            if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                if path.is_dir() { &mut waiting } else { &mut files }.insert(path);
            }
        }
    }
    Ok(files)
}
