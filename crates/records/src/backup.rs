//! A run's own copy of its lines, for when the log loses them.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Seek};

use crate::file::Lines;
use crate::line::{LINE_START, is_definition};

/// Some 50,000 trials. Of later ones only a hash is kept, so their loss ends the run.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Backup {
    /// Each line's hash and text, in the order of writing.
    lines: Vec<(u64, Option<Box<str>>)>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Missing {
    pub lines: String,
    /// The length of the file's last line, if that is only the start of one of `lines`.
    pub torn_bytes: u64,
}

fn hash(line: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(line)
}

impl Backup {
    pub fn add(&mut self, lines: &str) {
        for line in lines.lines() {
            self.bytes += line.len();
            let is_kept = self.bytes <= MAX_BYTES || is_definition(line.as_bytes());
            self.lines.push((hash(line.as_bytes()), is_kept.then(|| line.into())));
        }
    }

    /// What must be appended to the file for every line to be readable again.
    pub fn missing_from(&self, mut file: &File) -> io::Result<Missing> {
        let Some((_, Some(first))) = self.lines.first() else { return Ok(Missing::default()) };
        // Ansor's lines differ from ours within as many bytes.
        let start = &first.as_bytes()[..first.len().min(LINE_START.len())];
        // Line numbers: a definition's first, and a record's last.
        let mut places: HashMap<u64, Option<u64>> =
            self.lines.iter().map(|(hash, _)| (*hash, None)).collect();
        let (mut has_alike, mut has_other, mut last) = (false, false, Vec::new());
        file.rewind()?;
        let mut lines = Lines::new(file);
        while let Some((number, line)) = lines.next_line()? {
            if let Some(place) = places.get_mut(&hash(line)) {
                *place = place.filter(|_| is_definition(line)).or(Some(number));
            }
            if !line.is_empty() && !line.starts_with(b"#") {
                let is_alike = line.starts_with(start) || start.starts_with(line);
                (has_alike, has_other) = (has_alike || is_alike, has_other || !is_alike);
            }
            line.clone_into(&mut last);
        }
        if has_other && !has_alike {
            return Err(io::Error::other("it is no longer a log of the same format"));
        }

        let (mut missing, mut last_definition) = (Missing::default(), 0);
        for (hash, line) in &self.lines {
            let place = places[hash];
            let is_readable = if line.as_ref().is_some_and(|it| is_definition(it.as_bytes())) {
                last_definition = last_definition.max(place.unwrap_or(u64::MAX));
                place.is_some()
            } else {
                // A record must follow the lines that define its task and its device.
                place.is_some_and(|place| place > last_definition)
            };
            if !is_readable {
                let line = line.as_ref().ok_or_else(|| {
                    io::Error::other(format!("a run keeps only its first {} MiB", MAX_BYTES >> 20))
                })?;
                if line.len() > last.len() && line.as_bytes().starts_with(&last) {
                    missing.torn_bytes = last.len() as u64;
                }
                missing.lines.extend([line, "\n"]);
            }
        }
        Ok(missing)
    }
}
