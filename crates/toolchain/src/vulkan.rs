//! The runtime's Vulkan device, for running kernels from this process.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use crate::SpirvKernel;

const ERROR_BYTES: usize = 512;

#[repr(C)]
#[derive(Clone, Debug)]
pub struct Facts {
    name: [u8; 256],
    is_software: u32,
    has_timestamps: u32,
    pub driver_version: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub buffers: u32,
    pub buffer_bytes: u32,
}

/// A part of a [`Buffer`].
#[repr(C)]
#[derive(Clone, Copy)]
struct Range([u64; 3]);

#[repr(C)]
struct RawKernel([u64; 3]);

#[repr(C)]
struct RawBinding([u64; 2]);

type Raw = NonNull<c_void>;

unsafe extern "C" {
    fn tune_gpu_open(facts: *mut Facts, error: *mut u8) -> Option<Raw>;
    fn tune_gpu_close(gpu: Raw);
    fn tune_gpu_finish(gpu: Raw, error: *mut u8) -> c_int;
    fn tune_gpu_allocate(gpu: Raw, ranges: *mut Range, count: usize) -> *mut c_void;
    fn tune_gpu_load(
        gpu: Raw,
        code: *const u32,
        bytes: usize,
        name: *const c_char,
        buffers: u32,
    ) -> RawKernel;
    fn tune_gpu_bind(gpu: Raw, kernel: &RawKernel, ranges: *const Range, count: u32) -> RawBinding;
    fn tune_gpu_release(gpu: Raw, heap: *mut c_void);
    fn tune_gpu_unload(gpu: Raw, kernel: &RawKernel);
    fn tune_gpu_unbind(gpu: Raw, binding: &RawBinding);
    fn tune_gpu_write(gpu: Raw, to: &Range, from: *const u8);
    fn tune_gpu_read(gpu: Raw, to: *mut u8, from: &Range);
    fn tune_gpu_launch(
        gpu: Raw,
        kernel: &RawKernel,
        binding: &RawBinding,
        grid: &[u32; 3],
        sizes: *const i32,
        count: u32,
    );
    fn tune_gpu_mark(gpu: Raw, seconds: *mut f64);
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct VulkanError(String);

impl VulkanError {
    pub fn is_loss(&self) -> bool {
        self.0.contains("was lost")
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

impl Facts {
    /// A software driver's says that it is one, wherever its times are shown.
    pub fn name(&self) -> String {
        text(&self.name) + if self.is_software() { ", a software driver on the CPU" } else { "" }
    }

    pub fn is_software(&self) -> bool {
        self.is_software != 0
    }

    pub fn has_timestamps(&self) -> bool {
        self.has_timestamps != 0
    }
}

/// Every method finishes its work, so nothing is in use when it is dropped.
pub struct Device {
    raw: Raw,
    pub facts: Facts,
}

pub struct Buffer {
    device: Rc<Device>,
    heap: *mut c_void,
    whole: Range,
}

pub struct Kernel {
    device: Rc<Device>,
    raw: RawKernel,
}

/// A kernel with its arguments.
pub struct Dispatch {
    kernel: Rc<Kernel>,
    binding: RawBinding,
    grid: [u32; 3],
    sizes: Vec<i32>,
    _buffers: Vec<Rc<Buffer>>,
}

impl Device {
    pub fn open() -> Result<Rc<Device>, VulkanError> {
        let mut error = [0; ERROR_BYTES];
        // SAFETY: zeros are valid facts, and the message has the room that the runtime assumes.
        unsafe {
            let mut facts = std::mem::zeroed();
            let raw = tune_gpu_open(&mut facts, error.as_mut_ptr())
                .ok_or_else(|| VulkanError(text(&error)))?;
            Ok(Rc::new(Device { raw, facts }))
        }
    }

    fn finish(&self) -> Result<(), VulkanError> {
        let mut error = [0; ERROR_BYTES];
        // SAFETY: the device is open, and the message has its room.
        match unsafe { tune_gpu_finish(self.raw, error.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(VulkanError(text(&error))),
        }
    }

    pub fn allocate(self: &Rc<Self>, bytes: usize) -> Result<Rc<Buffer>, VulkanError> {
        let mut whole = Range([0, 0, bytes.max(1).next_multiple_of(16) as u64]);
        // SAFETY: there is one range.
        let heap = unsafe { tune_gpu_allocate(self.raw, &mut whole, 1) };
        let buffer = Rc::new(Buffer { device: self.clone(), heap, whole });
        self.finish().map(|()| buffer)
    }

    /// The code is trusted as the worker trusts any: a fault in it may end this process.
    pub fn load(
        self: &Rc<Self>,
        SpirvKernel { name, words }: &SpirvKernel,
        buffers: usize,
    ) -> Result<Rc<Kernel>, VulkanError> {
        let name = CString::new(name.as_str()).unwrap_or_default();
        // SAFETY: the code and the name outlive the call.
        let raw = unsafe {
            tune_gpu_load(
                self.raw,
                words.as_ptr(),
                size_of_val(&words[..]),
                name.as_ptr(),
                buffers as u32,
            )
        };
        let kernel = Rc::new(Kernel { device: self.clone(), raw });
        self.finish().map(|()| kernel)
    }

    /// The seconds of each layer, over so many runs. They are zeros on a device with no timestamps.
    pub fn time(&self, layers: &[Vec<Dispatch>], runs: u32) -> Result<Vec<f64>, VulkanError> {
        let seconds = vec![Cell::new(0.0); layers.len()];
        // SAFETY: the dispatches keep what they use, and `seconds` outlasts the work.
        unsafe {
            let mark = |to| {
                if self.facts.has_timestamps() {
                    tune_gpu_mark(self.raw, to)
                }
            };
            mark(null_mut());
            for run in 1..=runs {
                for (layer, seconds) in layers.iter().zip(&seconds) {
                    for Dispatch { kernel, binding, grid, sizes, .. } in layer {
                        tune_gpu_launch(
                            self.raw,
                            &kernel.raw,
                            binding,
                            grid,
                            sizes.as_ptr(),
                            sizes.len() as u32,
                        );
                    }
                    if layers.len() > 1 || run == runs {
                        mark(seconds.as_ptr());
                    }
                }
            }
        }
        self.finish().map(|()| seconds.iter().map(Cell::get).collect())
    }
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.whole.0[2] as usize
    }

    fn range(&self, part: std::ops::Range<usize>) -> Range {
        assert!(part.end <= self.bytes(), "{part:?} is outside a buffer");
        Range([self.whole.0[0], part.start as u64, part.len() as u64])
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), VulkanError> {
        // SAFETY: the range is inside the buffer, and is as long as the bytes.
        unsafe {
            tune_gpu_write(
                self.device.raw,
                &self.range(offset..offset + bytes.len()),
                bytes.as_ptr(),
            )
        };
        self.device.finish()
    }

    pub fn read(&self, part: std::ops::Range<usize>) -> Result<Vec<u8>, VulkanError> {
        let mut bytes = vec![0; part.len()];
        // SAFETY: as above, and the work is finished before the bytes move.
        unsafe { tune_gpu_read(self.device.raw, bytes.as_mut_ptr(), &self.range(part)) };
        self.device.finish().map(|()| bytes)
    }
}

impl Kernel {
    /// Each part of a buffer starts at a multiple of 256 bytes.
    pub fn bind(
        self: Rc<Self>,
        parts: Vec<(Rc<Buffer>, std::ops::Range<usize>)>,
        sizes: Vec<i32>,
        grid: [u32; 3],
    ) -> Result<Dispatch, VulkanError> {
        let (ranges, buffers): (Vec<Range>, _) =
            parts.into_iter().map(|(buffer, part)| (buffer.range(part), buffer)).unzip();
        // SAFETY: the ranges are inside live buffers.
        let binding = unsafe {
            tune_gpu_bind(self.device.raw, &self.raw, ranges.as_ptr(), ranges.len() as u32)
        };
        let dispatch = Dispatch { kernel: self, binding, grid, sizes, _buffers: buffers };
        dispatch.kernel.device.finish().map(|()| dispatch)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made on it has held it, and so is gone.
        unsafe { tune_gpu_close(self.raw) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the device is open and idle.
        unsafe { tune_gpu_release(self.device.raw, self.heap) }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { tune_gpu_unload(self.device.raw, &self.raw) }
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { tune_gpu_unbind(self.kernel.device.raw, &self.binding) }
    }
}
