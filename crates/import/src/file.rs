//! Reads whole files, up to a size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;
use tune_graph::invalid;

/// Of one file of weights, which is read whole.
pub(crate) const MAX_WEIGHT_BYTES: u64 = 64 << 30;

/// A whole file, unless it has more than `limit` bytes.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let stated = file.metadata()?.len();
    if stated <= limit {
        bytes.try_reserve_exact(stated as usize)?;
        // A pipe states no size, so the reading is limited too.
        file.take(limit + 1).read_to_end(&mut bytes)?;
    }
    match stated.max(bytes.len() as u64) <= limit {
        true => Ok(bytes),
        false if limit >> 30 > 0 => {
            Err(io::Error::other(format!("it is larger than {} GiB", limit >> 30)))
        }
        false => Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20))),
    }
}

pub(crate) fn read_file(path: &Path, limit: u64) -> tune_graph::Result<Bytes> {
    read_at_most(path, limit).map(Bytes::from).map_err(|error| invalid!("{error}"))
}
