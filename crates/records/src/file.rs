//! Reads files of lines that several runs may append to, and that any of them may leave torn.

use std::io::{self, BufRead, BufReader, Read};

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
