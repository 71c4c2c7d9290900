//! An entry point of a built library, with buffers to run it on.

use std::ffi::c_void;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use tune_loader::{Description, Handle, Interface, Library, Port};
use tune_toolchain::Memory;

use crate::node::ModuleEntry;

const LINE_BYTES: usize = 64;
const PAGE_BYTES: usize = 4096;

/// An entry point with its inputs. A cache would fill, so every run is the first after a reset.
pub trait Entry {
    /// The seconds that so many runs take.
    fn time(&mut self, runs: usize) -> Result<f64>;
    /// Runs, and returns the seconds that each layer took.
    fn profile(&mut self) -> Result<Vec<f64>>;
    /// Each one's shape and bytes in the last run.
    fn outputs(&self) -> Result<Vec<(Vec<i64>, Vec<u8>)>>;
    fn clamped_indices(&mut self) -> Result<Option<u64>>;
}

/// A library, or a JavaScript module.
pub struct Opened {
    pub description: Description,
    path: PathBuf,
    threads: Option<usize>,
    handle: Option<Handle>,
}

impl Opened {
    /// Without `threads`, it uses those that it was built for.
    pub fn new(path: &Path, threads: Option<usize>) -> Result<Opened> {
        let description = Description::read(path)?;
        let handle =
            description.data_file.is_none().then(|| Handle::create(&Library::open(path)?, threads));
        Ok(Opened { description, path: path.into(), threads, handle: handle.transpose()? })
    }

    /// `data` holds its inputs and then its constants. With no `shapes`, the inputs have their examples.
    pub fn bind(
        &mut self,
        task: Option<usize>,
        shapes: &[Vec<i64>],
        data: &[Vec<u8>],
    ) -> Result<Box<dyn Entry + '_>> {
        let entry = self.description.entry(task)?.at(shapes)?;
        let sizes = entry.inputs.iter().chain(&entry.constants).map(Port::bytes);
        ensure!(
            sizes.eq(data.iter().map(Vec::len)),
            "the data does not fit the library's inputs and constants"
        );
        Ok(match &mut self.handle {
            Some(handle) => Box::new(BoundEntry::new(handle, &entry, data)?),
            None => Box::new(ModuleEntry::new(&self.path, self.threads, &entry, data)?),
        })
    }
}

/// Buffers, and the array of their addresses that C takes.
struct Arguments {
    memory: Memory,
    buffers: Vec<Range<usize>>,
    addresses: Vec<*mut c_void>,
}

impl Arguments {
    /// Small buffers share pages, as a program's would. With a page for each, thousands of them
    /// would compete for a few sets of the cache.
    fn zeroed(sizes: impl Iterator<Item = usize>) -> Result<Arguments> {
        let mut end = 0usize;
        let place = |bytes: usize| {
            let alignment = if bytes < PAGE_BYTES { LINE_BYTES } else { PAGE_BYTES };
            let start = end.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
            end = start.saturating_add(bytes);
            start..end
        };
        let buffers: Vec<_> = sizes.map(place).collect();
        let memory = Memory::new(end)?;
        let address = |buffer: &Range<usize>| memory.address().wrapping_byte_add(buffer.start);
        Ok(Arguments { addresses: buffers.iter().map(address).collect(), memory, buffers })
    }

    fn holding(data: &[impl AsRef<[u8]>]) -> Result<Arguments> {
        let mut arguments = Arguments::zeroed(data.iter().map(|bytes| bytes.as_ref().len()))?;
        for (buffer, bytes) in arguments.buffers.iter().zip(data) {
            arguments.memory[buffer.clone()].copy_from_slice(bytes.as_ref());
        }
        Ok(arguments)
    }
}

struct BoundEntry<'a> {
    handle: &'a mut Handle,
    inputs: Arguments,
    outputs: Arguments,
}

impl<'a> BoundEntry<'a> {
    fn new(handle: &'a mut Handle, entry: &Interface, data: &[Vec<u8>]) -> Result<BoundEntry<'a>> {
        handle.select(entry.task)?;
        let (inputs, constants) = data.split_at(entry.inputs.len());
        // SAFETY: the constants have the sizes that the library describes.
        unsafe { handle.set_constants(&Arguments::holding(constants)?.addresses) }?;
        handle.set_shapes(entry.inputs.iter().map(|port| port.shape.as_slice()))?;
        Ok(BoundEntry {
            handle,
            inputs: Arguments::holding(inputs)?,
            outputs: Arguments::zeroed(entry.outputs.iter().map(Port::bytes))?,
        })
    }
}

impl Entry for BoundEntry<'_> {
    fn time(&mut self, runs: usize) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..runs {
            self.handle.reset()?;
            // SAFETY: the buffers have the sizes that the library describes.
            unsafe { self.handle.run(&self.inputs.addresses, &self.outputs.addresses) }?;
        }
        Ok(start.elapsed().as_secs_f64())
    }

    fn clamped_indices(&mut self) -> Result<Option<u64>> {
        self.handle.clamped_indices()
    }

    fn profile(&mut self) -> Result<Vec<f64>> {
        self.handle.reset()?;
        // SAFETY: as in `time`.
        unsafe { self.handle.profile(&self.inputs.addresses, &self.outputs.addresses) }
    }

    fn outputs(&self) -> Result<Vec<(Vec<i64>, Vec<u8>)>> {
        let Arguments { memory, buffers, .. } = &self.outputs;
        let output = |(position, (port, buffer)): (usize, (&Port, &Range<usize>))| {
            let shape = self.handle.output_shape(position);
            (shape.to_vec(), memory[buffer.clone()][..port.at(shape).bytes()].to_vec())
        };
        Ok(self.handle.interface().outputs.iter().zip(buffers).enumerate().map(output).collect())
    }
}
