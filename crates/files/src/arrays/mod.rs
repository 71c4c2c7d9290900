//! The files that hold a library's inputs and outputs, and a model's samples.

mod numpy;
mod samples;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tune_ir::Array;
use tune_loader::{Interface, Port};
use zip::ZipArchive;

use self::numpy::{MAGIC, read_array, read_output, write_archive, write_array};
pub use self::samples::read_samples;
use crate::error::{Error, Hint, InFile, Result};
use crate::output::write_output;

/// Where a run's inputs and constants are.
#[derive(Clone, Debug, Default)]
pub struct InputFiles {
    /// An `.npz` of arrays by name, or the `.npy` of the only input.
    pub archive: Option<PathBuf>,
    /// `NAME=FILE.npy`. These take the place of the archive's arrays.
    pub named: Vec<OsString>,
}

impl InputFiles {
    pub fn is_empty(&self) -> bool {
        self.archive.is_none() && self.named.is_empty()
    }

    /// A name may hold `=` too, so this has every path that a pair could mean.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let paths = self.named.iter().map(|pair| pair.as_bytes()).flat_map(|pair| {
            (0..pair.len()).filter(|at| pair[*at] == b'=').map(|at| as_path(&pair[at + 1..]))
        });
        paths.chain(self.archive.as_deref())
    }

    /// The entry point's inputs, and then its constants.
    pub fn read(&self, interface: &Interface) -> Result<Vec<Array>> {
        let ports: Vec<&Port> = interface.inputs.iter().chain(&interface.constants).collect();
        let mut data = vec![None; ports.len()];
        for pair in &self.named {
            // Both names and paths may hold `=`, so the longest name that fits decides.
            let file_for = |(position, port): (usize, &&Port)| {
                Some((
                    position,
                    pair.as_bytes().strip_prefix(port.name.as_bytes())?.strip_prefix(b"=")?,
                ))
            };
            let found = ports.iter().enumerate().filter_map(file_for).min_by_key(|f| f.1.len());
            let pair = pair.display();
            let (position, path) = found.ok_or_else(|| {
                Error::usage(format!(
                    "{pair}: expected NAME=FILE.npy, where the library takes {}",
                    Port::listing(ports.iter().copied())
                ))
                .hint(Hint::Arrays)
            })?;
            let path = as_path(path);
            let array = read_array(open(path)?, ports[position]).in_file(path)?;
            if data[position].replace(array).is_some() {
                return Err(Error::usage(format!("{pair}: that input is given twice")));
            }
        }
        if let Some(path) = &self.archive {
            read_archive(path, &ports, &mut data)?;
        }
        let missing = ports.iter().zip(&data).filter(|(_, data)| data.is_none());
        let missing: Vec<&Port> = missing.map(|(port, _)| *port).collect();
        if !missing.is_empty() {
            let missing = Port::listing(missing);
            return Err(Error::usage(format!("no data for {missing}")).hint(Hint::Arrays));
        }
        Ok(data.into_iter().flatten().collect())
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).in_file(path)
}

/// Fills the gaps in `data`.
fn read_archive(path: &Path, ports: &[&Port], data: &mut [Option<Array>]) -> Result<()> {
    let mut file = open(path)?;
    let gaps = ports.iter().zip(data).enumerate().filter(|(_, (_, data))| data.is_none());
    let mut gaps: Vec<_> = gaps.collect();
    if file.fill_buf().in_file(path)?.starts_with(MAGIC) {
        let [(_, (port, data))] = gaps.as_mut_slice() else {
            let cause = format!(
                "this is one array, but the library takes {}",
                Port::listing(ports.iter().copied())
            );
            return Err(Error::file(path, cause));
        };
        **data = Some(read_array(file, port).in_file(path)?);
        return Ok(());
    }
    let mut archive = Archive::new(file, path)?;
    for (position, (port, data)) in gaps {
        *data = Some(read_array(archive.take("input", position, port)?, port).in_file(path)?);
    }
    Ok(())
}

/// An array for each of the outputs, and the names of the file's other arrays.
pub fn read_expected(path: &Path, outputs: &[Port]) -> Result<(Vec<Array>, Vec<String>)> {
    let mut file = open(path)?;
    if file.fill_buf().in_file(path)?.starts_with(MAGIC) {
        let [port] = outputs else {
            let outputs = Port::listing(outputs);
            return Err(Error::file(
                path,
                format!("this is one array, but the library gives {outputs}"),
            ));
        };
        return Ok((vec![read_output(file, port).in_file(path)?], Vec::new()));
    }
    let mut archive = Archive::new(file, path)?;
    let read =
        |(position, port)| read_output(archive.take("output", position, port)?, port).in_file(path);
    let arrays = outputs.iter().enumerate().map(read).collect::<Result<_>>()?;
    Ok((arrays, archive.untaken()))
}

/// An `.npz` that is being read.
struct Archive<'a> {
    path: &'a Path,
    zip: ZipArchive<BufReader<File>>,
    taken: BTreeSet<usize>,
}

impl<'a> Archive<'a> {
    fn new(file: BufReader<File>, path: &'a Path) -> Result<Archive<'a>> {
        let zip = ZipArchive::new(file).map_err(|_| {
            Error::file(path, "this is not a whole .npz file, as numpy.savez writes")
        })?;
        Ok(Archive { path, zip, taken: BTreeSet::new() })
    }

    fn take(&mut self, role: &str, position: usize, port: &Port) -> Result<impl Read> {
        // `numpy.savez` numbers the arrays that it is given without names.
        let names = [format!("{}.npy", port.name), format!("arr_{position}.npy")];
        let Some(index) = names.iter().find_map(|name| self.zip.index_for_name(name)) else {
            let held = self.names(0..self.zip.len());
            let cause = format!("no array for {role} {}; it holds {held:?}", Port::listing([port]));
            return Err(Error::file(self.path, cause));
        };
        self.taken.insert(index);
        self.zip.by_index(index).in_file(self.path)
    }

    fn untaken(&mut self) -> Vec<String> {
        let taken = std::mem::take(&mut self.taken);
        self.names((0..self.zip.len()).filter(|index| !taken.contains(index)))
    }

    fn names(&mut self, indices: impl Iterator<Item = usize>) -> Vec<String> {
        indices
            .filter_map(|index| Some(self.zip.by_index_raw(index).ok()?.name_raw().to_vec()))
            .map(|name| String::from_utf8_lossy(&name).trim_end_matches(".npy").to_owned())
            .collect()
    }
}

/// Writes an `.npz`, or one array if the name ends in `.npy`.
pub fn write_arrays(path: &Path, arrays: &[(String, Array)]) -> Result<()> {
    let is_single = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if is_single && arrays.len() != 1 {
        let cause = format!("an .npy holds one array, but there are {}: use .npz", arrays.len());
        return Err(Error::file(path, cause));
    }
    let mut bytes = Cursor::new(Vec::new());
    let printed = match is_single {
        true => write_array(&mut bytes, &arrays[0].1),
        false => write_archive(&mut bytes, arrays),
    };
    printed.in_file(path)?;
    write_output(path, bytes.into_inner())
}
