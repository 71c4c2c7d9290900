//! Temporary folders that a process can remove even when a signal ends it.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io, thread};

use tempfile::TempDir;

/// A process that must end waits this many milliseconds for a write, which a pipe can stall.
const PATIENCE_MS: usize = 2000;
/// A compiler that is still running may add a file while its folder is being emptied.
const REMOVAL_ATTEMPTS: usize = 5;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A folder that is removed when this is dropped, or by [`prepare_to_exit`].
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// In the system's folder for temporary files.
    pub fn new() -> io::Result<Scratch> {
        Scratch::within(&std::env::temp_dir())
    }

    /// On the file system of `parent`, so that its files can be renamed into that folder.
    pub fn within(parent: &Path) -> io::Result<Scratch> {
        let mut folders = folders();
        let path = TempDir::with_prefix_in(".tune-", parent)?.keep();
        folders.push(path.clone());
        Ok(Scratch(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut folders = folders();
        remove(&self.0);
        folders.retain(|folder| *folder != self.0);
    }
}

fn remove(folder: &Path) {
    (0..REMOVAL_ATTEMPTS).any(|_| fs::remove_dir_all(folder).is_ok());
}

/// Makes [`prepare_to_exit`] wait for `write`, which must neither make nor drop a [`Scratch`].
pub fn uninterrupted<T>(write: impl FnOnce() -> T) -> T {
    let _folders = folders();
    write()
}

/// Removes every [`Scratch`]. From then on, threads that use one or start a write wait for ever.
pub fn prepare_to_exit() {
    for _ in 0..PATIENCE_MS {
        if let Ok(folders) = FOLDERS.try_lock() {
            folders.iter().for_each(|folder| remove(folder));
            return std::mem::forget(folders);
        }
        thread::sleep(Duration::from_millis(1));
    }
}
