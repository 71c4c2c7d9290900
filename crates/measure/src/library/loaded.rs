//! A built library, loaded into this process.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ops::Range;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Result, anyhow, ensure};
use libloading::Library;
use tune_toolchain::{Description, Memory, Port};

const LINE_BYTES: usize = 64;
const PAGE_BYTES: usize = 4096;

type Handle = *mut c_void;
type Buffers = *const *mut c_void;
type Create = unsafe extern "C" fn(c_int) -> Handle;
type Destroy = unsafe extern "C" fn(Handle);
type LastError = unsafe extern "C" fn(Handle) -> *const c_char;
type Count = unsafe extern "C" fn(Handle) -> c_long;
type SetConstants = unsafe extern "C" fn(Handle, Buffers) -> c_int;
type SetShapes = unsafe extern "C" fn(Handle, *const *const i64) -> c_int;
type OutputShape = unsafe extern "C" fn(Handle, c_int) -> *const i64;
type Reset = unsafe extern "C" fn(Handle) -> c_int;
type Run = unsafe extern "C" fn(Handle, Buffers, Buffers) -> c_int;
type Profile = unsafe extern "C" fn(Handle, Buffers, Buffers, *mut f64) -> c_int;

#[derive(Debug, thiserror::Error)]
#[error("a library for `{target}` does not load on this machine ({cause})")]
pub struct Unloadable {
    target: String,
    cause: String,
}

/// A library with one handle. Loading runs its code, so it is trusted as any program is.
pub struct LoadedLibrary {
    description: Description,
    handle: Handle,
    destroy: Destroy,
    last_error: LastError,
    library: Library,
}

/// The type `F` must be the one that the header gives the function.
unsafe fn function<F: Copy>(library: &Library, prefix: &str, name: &str) -> Result<F> {
    // SAFETY: the caller names the right type.
    let symbol = unsafe { library.get::<F>(format!("{prefix}_{name}").as_str()) };
    symbol.map(|symbol| *symbol).map_err(|_| anyhow!("the library lacks {prefix}_{name}"))
}

impl LoadedLibrary {
    /// Without `threads`, it uses those that it was built for.
    pub fn open(path: &Path, threads: Option<usize>) -> Result<LoadedLibrary> {
        let description = Description::read(path)?;
        // A bare file name would be looked for in the system's folders.
        let path = std::path::absolute(path)?;
        // SAFETY: the description shows that `tune build` made it, with these functions.
        let loaded = unsafe {
            let library = Library::new(&path).map_err(|error| {
                // The loader passes over a file for another architecture as if it were not there.
                let absent = "cannot open shared object file: No such file or directory";
                let cause = error.source().unwrap_or(&error).to_string().replace(
                    &format!("{}: {absent}", path.display()),
                    "it is for another architecture",
                );
                Unloadable { target: description.target.clone(), cause }
            })?;
            let create: Create = function(&library, &description.name, "create")?;
            LoadedLibrary {
                destroy: function(&library, &description.name, "destroy")?,
                last_error: function(&library, &description.name, "error")?,
                handle: create(c_int::try_from(threads.unwrap_or(0)).unwrap_or(-1)),
                description,
                library,
            }
        };
        loaded.check(c_int::from(loaded.handle.is_null()))?;
        Ok(loaded)
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Readies an entry point. `data` holds its inputs and then its constants. With no `shapes`,
    /// the inputs have their examples.
    pub fn bind(
        &mut self,
        task: Option<usize>,
        shapes: &[Vec<i64>],
        data: &[impl AsRef<[u8]>],
    ) -> Result<BoundEntry<'_>> {
        let entry = &self.description.entry(task)?.at(shapes)?;
        let sizes = entry.inputs.iter().chain(&entry.constants).map(Port::bytes);
        ensure!(
            sizes.eq(data.iter().map(|bytes| bytes.as_ref().len())),
            "the data does not fit the library's inputs and constants"
        );
        let (inputs, constants) = data.split_at(entry.inputs.len());
        let constants = Arguments::holding(constants)?;
        // SAFETY: the types are the header's, and the constants have the sizes that it lists.
        unsafe {
            let set: SetConstants = function(&self.library, &entry.prefix, "set_constants")?;
            self.check(set(self.handle, constants.addresses.as_ptr()))?;
            let mut dynamic = None;
            if entry.is_dynamic {
                let shapes: Vec<*const i64> =
                    entry.inputs.iter().map(|port| port.shape.as_ptr()).collect();
                self.check(function::<SetShapes>(&self.library, &entry.prefix, "set_shapes")?(
                    self.handle,
                    shapes.as_ptr(),
                ))?;
                dynamic = Some((
                    function(&self.library, &entry.prefix, "output_shape")?,
                    function(&self.library, &entry.prefix, "reset")?,
                ));
            }
            Ok(BoundEntry {
                dynamic,
                output_ports: entry.outputs.clone(),
                run: function(&self.library, &entry.prefix, "run")?,
                profile: function(&self.library, &entry.prefix, "profile")?,
                inputs: Arguments::holding(inputs)?,
                outputs: Arguments::zeroed(entry.outputs.iter().map(Port::bytes))?,
                layers: entry.layers.len(),
                library: self,
            })
        }
    }

    fn check(&self, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            // SAFETY: it returns a C string for any handle, and for null.
            _ => Err(anyhow!(
                "{}",
                unsafe { CStr::from_ptr((self.last_error)(self.handle)) }.to_string_lossy()
            )),
        }
    }
}

impl Drop for LoadedLibrary {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and its threads end before the code is unloaded.
        unsafe { (self.destroy)(std::mem::replace(&mut self.handle, null_mut())) }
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

/// An entry point with its buffers.
pub struct BoundEntry<'a> {
    library: &'a LoadedLibrary,
    run: Run,
    profile: Profile,
    inputs: Arguments,
    outputs: Arguments,
    output_ports: Vec<Port>,
    layers: usize,
    dynamic: Option<(OutputShape, Reset)>,
}

impl BoundEntry<'_> {
    /// A cache would fill, so every run here is the first after a reset.
    fn reset(&self) -> Result<()> {
        // SAFETY: the type is the header's.
        self.dynamic
            .map_or(Ok(()), |(_, reset)| self.library.check(unsafe { reset(self.library.handle) }))
    }

    pub fn run(&mut self) -> Result<()> {
        self.reset()?;
        let (inputs, outputs) = (self.inputs.addresses.as_ptr(), self.outputs.addresses.as_ptr());
        // SAFETY: the buffers have the sizes that the library describes.
        self.library.check(unsafe { (self.run)(self.library.handle, inputs, outputs) })
    }

    /// Runs, and returns the seconds that each layer took.
    pub fn profile(&mut self) -> Result<Vec<f64>> {
        self.reset()?;
        let (inputs, outputs) = (self.inputs.addresses.as_ptr(), self.outputs.addresses.as_ptr());
        let mut seconds = vec![0.0; self.layers];
        // SAFETY: as in `run`, with a slot for each layer.
        self.library.check(unsafe {
            (self.profile)(self.library.handle, inputs, outputs, seconds.as_mut_ptr())
        })?;
        Ok(seconds)
    }

    /// In the last run. The first release's libraries cannot tell.
    pub fn clamped_indices(&self) -> Result<Option<u64>> {
        let LoadedLibrary { library, description, handle, .. } = self.library;
        // SAFETY: the type is the header's.
        let count = unsafe {
            function::<Count>(library, &description.name, "clamped_indices").map(|it| it(*handle))
        }
        .ok();
        self.library.check(c_int::from(count == Some(-1)))?;
        Ok(count.map(|count| count as u64))
    }

    /// Each one's shape and bytes in the last run.
    pub fn outputs(&self) -> Vec<(Vec<i64>, Vec<u8>)> {
        let Arguments { memory, buffers, .. } = &self.outputs;
        let output = |(position, (port, buffer)): (usize, (&Port, &Range<usize>))| {
            let shape = self.dynamic.map_or(port.shape.clone(), |(shape_of, _)| {
                // SAFETY: the output exists, so this is an array of its rank.
                unsafe {
                    std::slice::from_raw_parts(
                        shape_of(self.library.handle, position as c_int),
                        port.shape.len(),
                    )
                }
                .to_vec()
            });
            let bytes = memory[buffer.clone()][..port.at(&shape).bytes()].to_vec();
            (shape, bytes)
        };
        self.output_ports.iter().zip(buffers).enumerate().map(output).collect()
    }
}
