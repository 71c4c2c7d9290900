//! Writes a command's files: whole or not at all, and never over what the command reads.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tune_toolchain::{Scratch, uninterrupted};

use crate::error::{Error, InFile, Result};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Refuses to write a file over one of those that it is made from, under any of its names.
pub fn check_not_among(
    output: &Path,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let Some(written) = identity(output) else { return Ok(()) };
    let Some(input) = inputs.into_iter().find(|input| identity(input.as_ref()) == Some(written))
    else {
        return Ok(());
    };
    let alias = match input.as_ref() {
        input if input == output => String::new(),
        input => format!(", as {}", input.display()),
    };
    Err(Error::usage(format!(
        "{} is also read by this command{alias}; write to another file",
        output.display()
    )))
}

/// Refuses two outputs of which one would replace the other.
pub fn check_distinct(first: &Path, second: &Path) -> Result<()> {
    let place = |path| {
        let file = replaceable_file(path).ok()??;
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    };
    match place(first).is_some_and(|first| Some(first) == place(second)) {
        true => Err(Error::usage(format!("{} is named for two outputs", second.display()))),
        false => Ok(()),
    }
}

/// `None` for a terminal or a pipe, which may well be both read and written.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.dev(), file.ino()))
}

/// Creates or replaces a file. After a failure or a signal, the old file is as it was.
pub fn write_output(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let contents = contents.as_ref();
    let written = replaceable_file(path).and_then(|file| match file {
        Some(file) => replace(&file, contents),
        None => File::options().append(true).open(path)?.write_all(contents),
    });
    // The cause may name a temporary folder, which means nothing to the user.
    written.map_err(without_path).in_file(path)
}

fn without_path(error: io::Error) -> String {
    let cause = error.to_string();
    cause.split(" at path ").next().unwrap_or_default().to_owned()
}

/// Where the path's links lead. `None` for a device, a pipe, or a descriptor such as `/dev/stdout`.
fn replaceable_file(path: &Path) -> io::Result<Option<PathBuf>> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Ok(None);
    }
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(Some(path)) };
        let folder = path.with_file_name("").canonicalize()?;
        if folder.starts_with("/proc") {
            return Ok(None);
        }
        path = folder.join(target);
    }
    Err(io::Error::other("its links form a loop"))
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A rename would replace even a file that its owner has made read-only.
    let old = match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    match (rename_into_place(path, old.as_ref(), contents), old) {
        // The folder is closed to us, or the file is mounted on its own, as in a container.
        (Err(error), Some(old))
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::ResourceBusy
            ) =>
        {
            uninterrupted(|| overwrite(&old, contents))
        }
        (renamed, _) => renamed,
    }
}

fn rename_into_place(path: &Path, old: Option<&File>, contents: &[u8]) -> io::Result<()> {
    let folder = Scratch::within(&path.with_file_name(""))?;
    let draft = folder.path().join("output");
    let mut file = File::create(&draft)?;
    if let Some(old) = old.map(File::metadata).transpose()? {
        // Only root may give a file away, and some file systems have no owners or modes.
        let _ = fchown(&file, None, Some(old.gid()));
        let _ = fchown(&file, Some(old.uid()), None);
        let _ = file.set_permissions(old.permissions());
    }
    file.write_all(contents)?;
    file.sync_all()?;
    uninterrupted(|| fs::rename(draft, path))
}

/// The part that needs new space goes first, so a full disk shows before any old byte changes.
fn overwrite(file: &File, contents: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (head, tail) = contents.split_at(contents.len().min(old_length as usize));
    let grown = file.write_all_at(tail, old_length).and_then(|()| file.sync_data());
    grown.or_else(|error| file.set_len(old_length).and(Err(error)))?;
    file.write_all_at(head, 0)?;
    file.set_len(contents.len() as u64)?;
    file.sync_all()
}
