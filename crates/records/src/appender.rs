//! Appends to a file that other runs append to as well, and that its user may replace meanwhile.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::backup::Backup;

/// How much of the last write is looked for before the next.
const TAIL_BYTES: usize = 4096;

/// Adds whole lines to the end of a file, unbuffered, so that a killed run loses none. When the
/// file is deleted, replaced, truncated or rewritten, it adds again the lines that were lost.
pub struct Appender {
    path: PathBuf,
    file: File,
    /// `None` for a pipe or a device, which cannot be read back.
    backup: Option<Backup>,
    /// The file as this appender last left it, and the bytes that it then ended with.
    left: Stamp,
    tail: Vec<u8>,
    /// Whether another process has written to the file since it was last read through.
    is_in_doubt: bool,
    restored: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    identity: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Stamp {
        let (identity, changed) = ((file.dev(), file.ino()), (file.ctime(), file.ctime_nsec()));
        Stamp { identity, length: file.len(), changed }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

impl Appender {
    /// Creates the file if it is missing.
    pub fn open(path: &Path) -> io::Result<Appender> {
        let file = open(path)?;
        let metadata = file.metadata()?;
        Ok(Appender {
            path: path.into(),
            file,
            backup: metadata.is_file().then(Backup::default),
            left: metadata.into(),
            tail: Vec::new(),
            is_in_doubt: false,
            restored: 0,
        })
    }

    /// Names lines that the file holds already, and that must be restored with later ones.
    pub fn rely_on(&mut self, lines: &str) {
        if let Some(backup) = &mut self.backup {
            backup.add(lines);
        }
    }

    /// `lines` ends with a line break. It is written whole or, when the disk is full, not at all.
    pub fn append(&mut self, lines: &str) -> io::Result<()> {
        self.check(false)?;
        self.locked(|this, is_locked| {
            this.is_in_doubt |= this.stamp()? != this.left;
            this.write(lines, is_locked)
        })?;
        self.rely_on(lines);
        Ok(())
    }

    /// Makes sure that every line is in the file and on the disk. Returns how many lines had to be
    /// written again since the file was opened.
    pub fn finish(&mut self) -> io::Result<usize> {
        self.check(true)?;
        if self.backup.take().is_some() {
            // A network file system may report a full disk only now.
            self.file.sync_data()?;
        }
        Ok(self.restored)
    }

    /// Reading the whole file is left for the end, unless there is a sign that lines are gone.
    fn check(&mut self, is_last: bool) -> io::Result<()> {
        if self.backup.is_none() {
            return Ok(());
        }
        let now = fs::metadata(&self.path).ok().map(Stamp::from);
        let is_replaced = now.is_none_or(|now| now.identity != self.left.identity);
        let is_changed = now != Some(self.left);
        let has_grown = now.is_some_and(|now| now.length > self.left.length);
        self.is_in_doubt |= is_changed;
        let is_suspect = is_replaced || (is_changed && !has_grown) || !self.has_tail();
        if !(is_suspect || (is_last && self.is_in_doubt)) {
            return Ok(());
        }
        let mut restore = || {
            if is_replaced {
                self.file = open(&self.path)?;
            }
            self.locked(Appender::restore)
        };
        restore().map_err(|cause| {
            let lost = "it was changed during the run, and its records cannot be written again";
            io::Error::new(cause.kind(), format!("{lost}: {cause}"))
        })
    }

    fn has_tail(&self) -> bool {
        let mut found = vec![0; self.tail.len()];
        let start = self.left.length.saturating_sub(found.len() as u64);
        self.file.read_exact_at(&mut found, start).is_ok() && found == self.tail
    }

    fn restore(&mut self, is_locked: bool) -> io::Result<()> {
        let Some(backup) = &self.backup else { return Ok(()) };
        if !self.file.metadata()?.is_file() {
            return Err(io::Error::other("it is no longer a file"));
        }
        let before = self.stamp()?;
        let missing = backup.missing_from(&self.file)?;
        // A change while the file was being read calls for another look.
        self.is_in_doubt = self.stamp()? != before;
        if missing.torn_bytes > 0 && is_locked && !self.is_in_doubt && !self.ends_line(before)? {
            self.file.set_len(before.length.saturating_sub(missing.torn_bytes))?;
        }
        (self.left, self.tail) = (before, Vec::new());
        if !missing.lines.is_empty() {
            self.write(&missing.lines, is_locked)?;
            self.restored += missing.lines.lines().count();
        }
        Ok(())
    }

    fn locked(
        &mut self,
        work: impl FnOnce(&mut Appender, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        // Some cluster file systems have no locks. One appending write is the next best thing.
        let is_locked = self.file.lock().is_ok();
        let done = work(self, is_locked);
        if is_locked {
            self.file.unlock()?;
        }
        done
    }

    fn stamp(&self) -> io::Result<Stamp> {
        self.file.metadata().map(Stamp::from)
    }

    fn ends_line(&self, Stamp { length, .. }: Stamp) -> io::Result<bool> {
        let mut last = [b'\n'];
        if length > 0 {
            self.file.read_at(&mut last, length - 1)?;
        }
        Ok(last == [b'\n'])
    }

    fn write(&mut self, lines: &str, is_locked: bool) -> io::Result<()> {
        let before = self.stamp()?;
        let text = if self.ends_line(before)? { lines } else { &format!("\n{lines}") };
        if let Err(error) = self.file.write_all(text.as_bytes()) {
            if is_locked {
                // If this fails too, readers drop the torn line.
                let _ = self.file.set_len(before.length);
            }
            return Err(error);
        }
        // The length is the expected one, so a truncation during the write shows at the next check.
        self.left = Stamp { length: before.length + text.len() as u64, ..self.stamp()? };
        self.tail = text.as_bytes()[text.len().saturating_sub(TAIL_BYTES)..].to_vec();
        Ok(())
    }
}

/// A run that fails for another reason keeps its records too.
impl Drop for Appender {
    fn drop(&mut self) {
        let _ = self.check(true);
    }
}
