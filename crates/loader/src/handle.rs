//! A library's handle, and its C functions.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::{Interface, Library};

pub const MAX_THREADS: usize = 1024;

type Raw = *mut c_void;
type Buffers = *const *mut c_void;

/// The functions of an entry point. Those that only some libraries have are optional.
struct Functions {
    create: unsafe extern "C" fn(c_int) -> Raw,
    destroy: unsafe extern "C" fn(Raw),
    error: unsafe extern "C" fn(Raw) -> *const c_char,
    clamped_indices: Option<unsafe extern "C" fn(Raw) -> c_long>,
    set_constants: unsafe extern "C" fn(Raw, Buffers) -> c_int,
    run: unsafe extern "C" fn(Raw, Buffers, Buffers) -> c_int,
    profile: unsafe extern "C" fn(Raw, Buffers, Buffers, *mut f64) -> c_int,
    run_device: Option<unsafe extern "C" fn(Raw, Buffers, Buffers, *mut c_void) -> c_int>,
    set_shapes: Option<unsafe extern "C" fn(Raw, *const *const i64) -> c_int>,
    output_bytes: Option<unsafe extern "C" fn(Raw, c_int) -> usize>,
    output_shape: Option<unsafe extern "C" fn(Raw, c_int) -> *const i64>,
    reset: Option<unsafe extern "C" fn(Raw) -> c_int>,
}

impl Functions {
    fn of(library: &Library, entry: usize) -> Result<Functions> {
        let (name, prefix) =
            (&library.description.name, &library.description.entries[entry].prefix);
        // SAFETY: the fields' types are the header's.
        unsafe {
            Ok(Functions {
                create: library.function(name, "create")?,
                destroy: library.function(name, "destroy")?,
                error: library.function(name, "error")?,
                clamped_indices: library.function(name, "clamped_indices").ok(),
                set_constants: library.function(prefix, "set_constants")?,
                run: library.function(prefix, "run")?,
                profile: library.function(prefix, "profile")?,
                run_device: library.function(prefix, "run_device").ok(),
                set_shapes: library.function(prefix, "set_shapes").ok(),
                output_bytes: library.function(prefix, "output_bytes").ok(),
                output_shape: library.function(prefix, "output_shape").ok(),
                reset: library.function(prefix, "reset").ok(),
            })
        }
    }
}

/// A handle, which calls one entry point at a time.
pub struct Handle {
    raw: Raw,
    functions: Functions,
    entry: usize,
    library: Arc<Library>,
}

// SAFETY: any thread may use a handle, and every call that changes it takes `&mut self`.
unsafe impl Send for Handle {}

impl Handle {
    /// It calls the first entry point. Without `threads`, it uses those that it was built for.
    pub fn create(library: &Arc<Library>, threads: Option<usize>) -> Result<Handle> {
        let threads = threads.unwrap_or(0);
        ensure!(threads <= MAX_THREADS, "{threads} threads are past the limit of {MAX_THREADS}");
        ensure!(!library.description.entries.is_empty(), "the library has no entry point");
        let functions = Functions::of(library, 0)?;
        // SAFETY: it takes any number.
        let raw = unsafe { (functions.create)(threads as c_int) };
        let handle = Handle { raw, functions, entry: 0, library: library.clone() };
        handle.check(c_int::from(raw.is_null()))?;
        Ok(handle)
    }

    /// One that calls a task's entry point, or the only one. A wrong task fails before anything starts.
    pub fn for_task(
        library: &Arc<Library>,
        threads: Option<usize>,
        task: Option<usize>,
    ) -> Result<Handle> {
        library.description.position(task)?;
        let mut handle = Handle::create(library, threads)?;
        handle.select(task).map(|()| handle)
    }

    /// Turns to a task's entry point, or to the only one.
    pub fn select(&mut self, task: Option<usize>) -> Result<()> {
        let entry = self.library.description.position(task)?;
        (self.functions, self.entry) = (Functions::of(&self.library, entry)?, entry);
        Ok(())
    }

    pub fn library(&self) -> &Arc<Library> {
        &self.library
    }

    pub fn interface(&self) -> &Interface {
        &self.library.description.entries[self.entry]
    }

    pub fn takes_device_memory(&self) -> bool {
        self.functions.run_device.is_some()
    }

    /// # Safety
    /// There is a buffer for each constant, of its size.
    pub unsafe fn set_constants(&mut self, constants: &[*mut c_void]) -> Result<()> {
        // SAFETY: by the caller.
        self.check(unsafe { (self.functions.set_constants)(self.raw, constants.as_ptr()) })
    }

    /// Takes a shape for each input. Nothing is to be done where all are fixed.
    pub fn set_shapes<'a>(
        &mut self,
        shapes: impl Iterator<Item = &'a [i64]> + Clone,
    ) -> Result<()> {
        let Some(set_shapes) = self.functions.set_shapes else { return Ok(()) };
        let ranks = self.interface().inputs.iter().map(|port| port.shape.len());
        ensure!(
            ranks.eq(shapes.clone().map(<[i64]>::len)),
            "the shapes do not have the inputs' ranks"
        );
        let shapes: Vec<*const i64> = shapes.map(<[i64]>::as_ptr).collect();
        // SAFETY: there is an array of its rank for each input.
        self.check(unsafe { set_shapes(self.raw, shapes.as_ptr()) })
    }

    /// What an output's buffer needs in the next run.
    pub fn output_bytes(&self, output: usize) -> usize {
        let port = &self.interface().outputs[output];
        // SAFETY: the handle is live.
        let ask =
            |bytes: unsafe extern "C" fn(_, _) -> _| unsafe { bytes(self.raw, output as c_int) };
        self.functions.output_bytes.map_or_else(|| port.bytes(), ask)
    }

    /// In the last run.
    pub fn output_shape(&self, output: usize) -> &[i64] {
        let largest = &self.interface().outputs[output].shape;
        match self.functions.output_shape {
            // SAFETY: the output exists, so this is an array of its rank, which only a run changes.
            Some(shape) => unsafe {
                std::slice::from_raw_parts(shape(self.raw, output as c_int), largest.len())
            },
            None => largest,
        }
    }

    /// # Safety
    /// There is a dense, aligned buffer for each input at the shape that was set, and one of
    /// [`Handle::output_bytes`] for each output.
    pub unsafe fn run(&mut self, inputs: &[*mut c_void], outputs: &[*mut c_void]) -> Result<()> {
        // SAFETY: by the caller.
        self.check(unsafe { (self.functions.run)(self.raw, inputs.as_ptr(), outputs.as_ptr()) })
    }

    /// Enqueues a run.
    ///
    /// # Safety
    /// As for [`Handle::run`], with the device's memory and one of its streams.
    pub unsafe fn run_device(
        &mut self,
        inputs: &[*mut c_void],
        outputs: &[*mut c_void],
        stream: *mut c_void,
    ) -> Result<()> {
        let run = self.functions.run_device.context("the library takes only host memory")?;
        // SAFETY: by the caller.
        self.check(unsafe { run(self.raw, inputs.as_ptr(), outputs.as_ptr(), stream) })
    }

    /// Runs, and returns the seconds that each layer took.
    ///
    /// # Safety
    /// As for [`Handle::run`].
    pub unsafe fn profile(
        &mut self,
        inputs: &[*mut c_void],
        outputs: &[*mut c_void],
    ) -> Result<Vec<f64>> {
        let mut seconds = vec![0.0; self.interface().layers.len()];
        // SAFETY: by the caller, and there is a slot for each layer.
        self.check(unsafe {
            (self.functions.profile)(
                self.raw,
                inputs.as_ptr(),
                outputs.as_ptr(),
                seconds.as_mut_ptr(),
            )
        })?;
        Ok(seconds)
    }

    /// Returns any state to its start.
    pub fn reset(&mut self) -> Result<()> {
        // SAFETY: the handle is live.
        self.functions.reset.map_or(Ok(()), |reset| self.check(unsafe { reset(self.raw) }))
    }

    /// In the last run. The first release's libraries cannot tell.
    pub fn clamped_indices(&mut self) -> Result<Option<u64>> {
        // SAFETY: the handle is live.
        let count = self.functions.clamped_indices.map(|count| unsafe { count(self.raw) });
        self.check(c_int::from(count == Some(-1)))?;
        Ok(count.map(|count| count as u64))
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a C string for any handle, and for null.
        let cause = unsafe { CStr::from_ptr((self.functions.error)(self.raw)) };
        Err(anyhow!("{}", cause.to_string_lossy()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and its threads end before the code is unloaded.
        unsafe { (self.functions.destroy)(self.raw) }
    }
}
