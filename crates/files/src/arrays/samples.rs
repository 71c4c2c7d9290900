//! Sample inputs of a model, for calibration.

use std::io::BufRead;
use std::path::Path;

use tune_ir::Array;
use tune_loader::Port;

use super::numpy::{MAGIC, read_stacked};
use super::{Archive, open};
use crate::error::{Error, InFile, Result};

/// For each input. That is 7,000 images of 224 x 224 in float32.
const MAX_BYTES: usize = 4 << 30;
const MAX_SAMPLES: usize = 100_000;

/// Each sample's array for each of `ports`.
pub fn read_samples(path: &Path, ports: &[Port]) -> Result<Vec<Vec<Array>>> {
    let limit = |port: &Port| MAX_BYTES.min(MAX_SAMPLES.saturating_mul(port.bytes().max(1)));
    let mut file = open(path)?;
    let stacks = match (file.fill_buf().in_file(path)?.starts_with(MAGIC), ports) {
        (_, []) => return Err(Error::file(path, "the model has no inputs")),
        (true, [only]) => vec![read_stacked(file, only, limit(only)).in_file(path)?],
        (true, _) => {
            let inputs = Port::listing(ports);
            return Err(Error::file(
                path,
                format!("this is one array, but the model takes {inputs}"),
            ));
        }
        (false, _) => {
            let mut archive = Archive::new(file, path)?;
            let read = |(position, port)| {
                read_stacked(archive.take("input", position, port)?, port, limit(port))
                    .in_file(path)
            };
            ports.iter().enumerate().map(read).collect::<Result<_>>()?
        }
    };
    let mut samples = vec![Vec::new(); stacks[0].len()];
    for (port, stack) in ports.iter().zip(stacks) {
        let (name, first) = (&port.name, &ports[0].name);
        if stack.len() != samples.len() {
            let cause = format!(
                "it has {} samples for {first:?}, but {} for {name:?}",
                samples.len(),
                stack.len()
            );
            return Err(Error::file(path, cause));
        }
        for (number, array) in stack.into_iter().enumerate() {
            if let Some(at) = (0..array.len()).find(|at| !array.f64_at(*at).is_finite()) {
                let cause = format!(
                    "element {at} of sample {number} for input {name:?} is {}",
                    array.f64_at(at)
                );
                return Err(Error::file(path, cause + ", and samples must be finite"));
            }
            samples[number].push(array);
        }
    }
    Ok(samples)
}
