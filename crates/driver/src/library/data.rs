//! The files that hold a library's inputs and outputs.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use tune_ir::Array;
use tune_toolchain::{Interface, Port};
use zip::ZipArchive;

use crate::library::numpy::{MAGIC, read_array, write_archive, write_array};
use crate::{Error, InFile, Result};

/// Where a run's inputs and constants are.
#[derive(Clone, Debug, Default)]
pub struct InputFiles {
    /// An `.npz` of arrays by name, or the `.npy` of the only input.
    pub archive: Option<PathBuf>,
    /// `NAME=FILE.npy`. These take the place of the archive's arrays.
    pub named: Vec<String>,
}

impl InputFiles {
    pub fn is_empty(&self) -> bool {
        self.archive.is_none() && self.named.is_empty()
    }

    /// The entry point's inputs, and then its constants.
    pub(super) fn read(&self, interface: &Interface) -> Result<Vec<Vec<u8>>> {
        let ports: Vec<&Port> = interface.inputs.iter().chain(&interface.constants).collect();
        let mut data = vec![None; ports.len()];
        for pair in &self.named {
            // Both names and paths may hold `=`, so the longest name that fits decides.
            let file_for = |(position, port): (usize, &&Port)| {
                Some((position, pair.strip_prefix(&port.name)?.strip_prefix('=')?))
            };
            let found = ports.iter().enumerate().filter_map(file_for).min_by_key(|f| f.1.len());
            let (position, path) = found.ok_or_else(|| {
                Error::usage(format!(
                    "--input {pair}: expected NAME=FILE.npy, where the library takes {}",
                    listing(&ports)
                ))
            })?;
            let array = read_array(open(Path::new(path))?, ports[position]).in_file(path)?;
            if data[position].replace(array).is_some() {
                return Err(Error::usage(format!("--input {pair}: that input is given twice")));
            }
        }
        if let Some(path) = &self.archive {
            read_archive(path, &ports, &mut data)?;
        }
        let missing = ports.iter().zip(&data).filter(|(_, data)| data.is_none());
        let missing: Vec<&Port> = missing.map(|(port, _)| *port).collect();
        if !missing.is_empty() {
            let missing = listing(&missing);
            return Err(Error::usage(format!(
                "no data for {missing}: pass --inputs FILE.npz or --input NAME=FILE.npy"
            )));
        }
        Ok(data.into_iter().flatten().collect())
    }
}

fn listing(ports: &[&Port]) -> String {
    let describe = |port: &&Port| format!("{:?} ({} {:?})", port.name, port.dtype, port.shape);
    ports.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).in_file(path)
}

/// Fills the gaps in `data`.
fn read_archive(path: &Path, ports: &[&Port], data: &mut [Option<Vec<u8>>]) -> Result<()> {
    let mut file = open(path)?;
    let gaps = ports.iter().zip(data).enumerate().filter(|(_, (_, data))| data.is_none());
    let mut gaps: Vec<_> = gaps.collect();
    if file.fill_buf().in_file(path)?.starts_with(MAGIC) {
        let [(_, (port, data))] = gaps.as_mut_slice() else {
            let cause = format!("this is one array, but the library takes {}", listing(ports));
            return Err(Error::file(path, cause));
        };
        **data = Some(read_array(file, port).in_file(path)?);
        return Ok(());
    }
    let mut archive = ZipArchive::new(file)
        .map_err(|_| Error::file(path, "this is not a whole .npz file, as numpy.savez writes"))?;
    for (position, (port, data)) in gaps {
        // `numpy.savez` numbers the arrays that it is given without names.
        let names = [format!("{}.npy", port.name), format!("arr_{position}.npy")];
        let Some(index) = names.iter().find_map(|name| archive.index_for_name(name)) else {
            let held: Vec<String> = (0..archive.len())
                .filter_map(|index| Some(archive.by_index_raw(index).ok()?.name_raw().to_vec()))
                .map(|name| String::from_utf8_lossy(&name).trim_end_matches(".npy").to_owned())
                .collect();
            let cause = format!("no array for input {}; it holds {held:?}", listing(&[port]));
            return Err(Error::file(path, cause));
        };
        *data = Some(read_array(archive.by_index(index).in_file(path)?, port).in_file(path)?);
    }
    Ok(())
}

/// Writes an `.npz`, or one array if the name ends in `.npy`.
pub fn write_arrays(path: &Path, arrays: &[(String, Array)]) -> Result<()> {
    let is_single = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if is_single && arrays.len() != 1 {
        let cause = format!("an .npy holds one array, but there are {}: use .npz", arrays.len());
        return Err(Error::file(path, cause));
    }
    let mut file = BufWriter::new(File::create(path).in_file(path)?);
    match is_single {
        true => write_array(&mut file, &arrays[0].1).and_then(|()| file.flush()),
        false => write_archive(file, arrays),
    }
    .in_file(path)
}
