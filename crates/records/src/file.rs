//! Files of lines that several runs may append to, and that any of them may leave torn.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Well above the text of the largest task.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// Reads one line at a time into one buffer.
pub struct Lines<R> {
    reader: BufReader<R>,
    buffer: Vec<u8>,
    number: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Lines<R> {
        Lines { reader: BufReader::with_capacity(1 << 16, reader), buffer: Vec::new(), number: 0 }
    }

    /// The next line's number, from 1, and its bytes without a byte order mark or an ending.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        self.buffer.clear();
        self.number += 1;
        let mut limited = (&mut self.reader).take(MAX_LINE_BYTES as u64);
        match limited.read_until(b'\n', &mut self.buffer)? {
            0 => Ok(None),
            MAX_LINE_BYTES => Err(io::Error::other(format!(
                "line {} is longer than {} MiB, so this is not a log",
                self.number,
                MAX_LINE_BYTES >> 20
            ))),
            _ => {
                let line = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
                Ok(Some((self.number, line.trim_ascii_end())))
            }
        }
    }
}

/// Adds whole lines to the end of a file, unbuffered, so that a killed run loses none.
pub struct Appender(File);

impl Appender {
    /// Creates the file if it is missing.
    pub fn open(path: &Path) -> io::Result<Appender> {
        File::options().read(true).append(true).create(true).open(path).map(Appender)
    }

    /// `lines` ends with a line break. It is written whole or, when the disk is full, not at all.
    pub fn append(&mut self, lines: &str) -> io::Result<()> {
        // Some cluster file systems have no locks. One appending write is the next best thing.
        let is_locked = self.0.lock().is_ok();
        let written = self.write(lines, is_locked);
        if is_locked {
            self.0.unlock()?;
        }
        written
    }

    fn write(&mut self, lines: &str, is_locked: bool) -> io::Result<()> {
        let length = self.0.metadata()?.len();
        let mut last = [b'\n'];
        if length > 0 {
            self.0.read_exact_at(&mut last, length - 1)?;
        }
        let written = match last {
            [b'\n'] => self.0.write_all(lines.as_bytes()),
            _ => self.0.write_all(format!("\n{lines}").as_bytes()),
        };
        if written.is_err() && is_locked {
            // If this fails too, readers drop the torn line.
            let _ = self.0.set_len(length);
        }
        written
    }
}
