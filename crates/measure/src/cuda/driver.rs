//! The CUDA driver's objects, each freed when dropped.
//!
//! We use only the functions that every driver from CUDA 11.4 on exports. All work goes to one
//! stream, in order.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use super::api::{self, Attribute, Handle, Status};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error("the CUDA driver (libcuda.so.1) is not installed")]
    Missing,
    #[error("the driver is of CUDA {}.{}, and 11.4 is the oldest supported", .0 / 1000, .0 % 1000 / 10)]
    TooOld(u32),
    #[error("{function} failed with error {code}: {description}")]
    Call { function: &'static str, code: u32, description: String },
}

impl DriverError {
    /// Whether the device lacked memory or registers. The context outlives these errors.
    pub fn is_over_limit(&self) -> bool {
        let limits = [api::OUT_OF_MEMORY, api::LAUNCH_OUT_OF_RESOURCES];
        matches!(self, DriverError::Call { code, .. } if limits.contains(code))
    }
}

type Result<T> = std::result::Result<T, DriverError>;

fn check(function: &'static str, status: Status) -> Result<()> {
    if status == api::SUCCESS {
        return Ok(());
    }
    let mut text = ptr::null();
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    let description = unsafe {
        api::cuGetErrorString(status, &mut text);
        match status {
            _ if !text.is_null() => CStr::from_ptr(text),
            // The toolkit's stub answers every call so, this one too.
            api::STUB_LIBRARY => {
                c"libcuda is the toolkit's stub; take its `stubs` folder out of LD_LIBRARY_PATH"
            }
            _ => c"unknown error",
        }
    };
    let description = description.to_string_lossy().into_owned();
    Err(DriverError::Call { function, code: status, description })
}

/// Calls the driver. With `out`, the first argument is a result that the call fills in.
///
/// Every use passes handles that their owners keep alive, and pointers with their true lengths.
macro_rules! call {
    ($function:ident(out $(, $argument:expr)*)) => {{
        let mut result = MaybeUninit::uninit();
        call!($function(result.as_mut_ptr() $(, $argument)*)).map(|()| unsafe { result.assume_init() })
    }};
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), unsafe { api::$function($($argument),*) })
    };
}

/// Defines the owner of a handle. Freeing fails only in a context that is lost anyway.
macro_rules! handle {
    ($name:ident, $handle:ty, $free:ident) => {
        pub struct $name($handle);

        impl Drop for $name {
            fn drop(&mut self) {
                let _ = call!($free(self.0));
            }
        }
    };
}

handle!(Allocation, u64, cuMemFree_v2);
handle!(Module, Handle, cuModuleUnload);
handle!(Graph, Handle, cuGraphExecDestroy);
handle!(Event, Handle, cuEventDestroy_v2);
handle!(Stream, Handle, cuStreamDestroy_v2);

impl Allocation {
    /// Aligned to at least 256 bytes.
    pub fn address(&self) -> u64 {
        self.0
    }
}

impl Event {
    pub fn new() -> Result<Event> {
        call!(cuEventCreate(out, 0)).map(Event)
    }

    /// The device must have passed both.
    pub fn seconds_until(&self, later: &Event) -> Result<f64> {
        Ok(f64::from(call!(cuEventElapsedTime(out, self.0, later.0))?) * 1e-3)
    }
}

/// The first visible GPU. Asking about it makes no context.
pub struct Device {
    ordinal: i32,
    /// The newest CUDA that the driver supports, such as 11040.
    pub driver_version: u32,
}

impl Device {
    pub fn open() -> Result<Device> {
        if !api::is_present() {
            return Err(DriverError::Missing);
        }
        call!(cuInit(0))?;
        let driver_version = call!(cuDriverGetVersion(out))? as u32;
        if driver_version < 11_040 {
            return Err(DriverError::TooOld(driver_version));
        }
        Ok(Device { ordinal: call!(cuDeviceGet(out, 0))?, driver_version })
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.ordinal))?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<usize> {
        Ok(call!(cuDeviceGetAttribute(out, attribute, self.ordinal))? as usize)
    }
}

/// A kernel with its launch shape and arguments. It is valid while its module is loaded.
pub struct Kernel {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub arguments: Vec<u64>,
}

impl Module {
    /// The kernel, allowed to ask for that much shared memory.
    pub fn function(&self, symbol: &str, shared_bytes: usize) -> Result<Handle> {
        let symbol = CString::new(symbol).unwrap_or_default();
        let function = call!(cuModuleGetFunction(out, self.0, symbol.as_ptr()))?;
        if shared_bytes > 0 {
            call!(cuFuncSetAttribute(
                function,
                api::MAX_DYNAMIC_SHARED_BYTES,
                shared_bytes as i32
            ))?;
        }
        Ok(function)
    }
}

/// The device's primary context, current on the thread that made it until the process ends.
pub struct Context {
    stream: Stream,
    start: Event,
    stop: Event,
}

impl Context {
    pub fn new(device: &Device) -> Result<Context> {
        let context = call!(cuDevicePrimaryCtxRetain(out, device.ordinal))?;
        call!(cuCtxSetCurrent(context))?;
        Ok(Context {
            stream: Stream(call!(cuStreamCreate(out, api::STREAM_NON_BLOCKING))?),
            start: Event::new()?,
            stop: Event::new()?,
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        call!(cuMemAlloc_v2(out, bytes.max(1))).map(Allocation)
    }

    pub fn load(&self, cubin: &[u8]) -> Result<Module> {
        call!(cuModuleLoadData(out, cubin.as_ptr().cast())).map(Module)
    }

    pub fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        call!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.stream.0))?;
        self.wait()
    }

    pub fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), self.stream.0))?;
        self.wait()
    }

    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream.0))
    }

    pub fn fill(&self, to: u64, value: u8, bytes: usize) -> Result<()> {
        call!(cuMemsetD8Async(to, value, bytes, self.stream.0))
    }

    pub fn launch(&self, kernel: &Kernel) -> Result<()> {
        let pointer = |argument| ptr::from_ref::<u64>(argument).cast_mut().cast();
        let mut arguments: Vec<*mut c_void> = kernel.arguments.iter().map(pointer).collect();
        let ([x, y, z], [width, height, depth]) = (kernel.grid, kernel.block);
        let (function, stream) = (kernel.function, self.stream.0);
        let (list, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        let shared = kernel.shared_bytes as u32;
        call!(cuLaunchKernel(function, x, y, z, width, height, depth, shared, stream, list, extra))
    }

    /// Waits for the stream, and reports what its kernels did wrong.
    pub fn wait(&self) -> Result<()> {
        call!(cuStreamSynchronize(self.stream.0))
    }

    /// Records launches without running them, so that they can be replayed with no host work.
    pub fn capture(&self, launches: impl FnOnce() -> Result<()>) -> Result<Graph> {
        call!(cuStreamBeginCapture_v2(self.stream.0, api::CAPTURE_THREAD_LOCAL))?;
        let launched = launches();
        let mut recorded = ptr::null_mut();
        let ended = call!(cuStreamEndCapture(self.stream.0, &mut recorded));
        let graph =
            launched.and(ended).and_then(|()| call!(cuGraphInstantiateWithFlags(out, recorded, 0)));
        if !recorded.is_null() {
            call!(cuGraphDestroy(recorded))?;
        }
        graph.map(Graph)
    }

    /// Adds the event to the graph that is being captured.
    pub fn mark(&self, event: &Event) -> Result<()> {
        call!(cuEventRecordWithFlags(event.0, self.stream.0, api::EVENT_RECORD_EXTERNAL))
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        call!(cuGraphLaunch(graph.0, self.stream.0))
    }

    /// The seconds that the device takes over the work that `enqueue` gives it.
    pub fn time(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<f64> {
        call!(cuEventRecord(self.start.0, self.stream.0))?;
        enqueue()?;
        call!(cuEventRecord(self.stop.0, self.stream.0))?;
        call!(cuEventSynchronize(self.stop.0))?;
        self.start.seconds_until(&self.stop)
    }
}
