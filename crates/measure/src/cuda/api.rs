//! The CUDA driver's functions, as `cuda.h` declares them, found in `libcuda.so.1` at run time.
//!
//! A status is a plain number, since each driver adds codes that no enum could have listed.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

pub type Status = u32;
/// A context, a module, a function, a stream, an event or a graph.
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const STUB_LIBRARY: Status = 34;
const NOT_FOUND: Status = 500;
pub const LAUNCH_OUT_OF_RESOURCES: Status = 701;

/// An attribute of a function.
pub const MAX_DYNAMIC_SHARED_BYTES: i32 = 8;

pub const STREAM_NON_BLOCKING: u32 = 1;
pub const CAPTURE_THREAD_LOCAL: u32 = 1;
/// A captured event becomes a node of the graph, and so has a time after each replay.
pub const EVENT_RECORD_EXTERNAL: u32 = 1;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Attribute {
    ThreadsPerBlock = 1,
    SharedBytesPerBlock = 8,
    RegistersPerBlock = 12,
    Kilohertz = 13,
    Multiprocessors = 16,
    IsIntegrated = 18,
    MemoryKilohertz = 36,
    MemoryBusBits = 37,
    L2Bytes = 38,
    ThreadsPerMultiprocessor = 39,
    Major = 75,
    Minor = 76,
    SharedBytesPerMultiprocessor = 81,
}

static DRIVER: OnceLock<Library> = OnceLock::new();

/// Loads the driver, if it is not loaded and is installed.
pub fn is_present() -> bool {
    // SAFETY: the driver's initialisers have no preconditions.
    let load = || unsafe { Library::new("libcuda.so.1") };
    DRIVER.get().is_some() || load().map(|library| DRIVER.set(library)).is_ok()
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        pub unsafe fn $name($($parameter: $type),*) -> Status {
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            static FOUND: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the signature is the header's, and the caller keeps the function's contract.
            unsafe {
                let find = || DRIVER.get()?.get::<Function>(stringify!($name)).ok().map(|it| *it);
                FOUND.get_or_init(find).map_or(NOT_FOUND, |function| function($($parameter),*))
            }
        }
    )*};
}

functions! {
    cuInit(flags: u32);
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDriverGetVersion(version: *mut i32);
    cuDeviceGet(device: *mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, length: i32, device: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: Attribute, device: i32);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    cuCtxSetCurrent(context: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuFuncSetAttribute(function: Handle, attribute: i32, value: i32);
    cuModuleUnload(module: Handle);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle);
    cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle);
    cuStreamCreate(stream: *mut Handle, flags: u32);
    cuStreamSynchronize(stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphDestroy(graph: Handle);
    cuGraphExecDestroy(executable: Handle);
    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    cuEventDestroy_v2(event: Handle);
    cuLaunchKernel(
        function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
        shared_bytes: u32, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}
