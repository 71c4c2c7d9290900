//! GPUs of any vendor, as Vulkan and WebGPU show them: by their limits, and not by their speed.

use crate::hardware::Gpu;

/// WGSL has no shuffles, so each thread passes its part of a reduction through shared memory.
const REDUCTION_BYTES_PER_THREAD: usize = 4;

impl Gpu {
    /// The threads and the bytes of shared memory that a block has on every WebGPU device.
    pub const WEBGPU_LIMITS: [usize; 2] = [256, 16 << 10];
    /// The storage buffers that a kernel may bind on every WebGPU device.
    pub const WEBGPU_BUFFERS: usize = 8;

    /// One with these limits on a block. Its other numbers are those of a middling desktop card, and
    /// only guide the search.
    pub fn portable([threads, shared_bytes]: [usize; 2]) -> Gpu {
        let threads = threads.min(*Gpu::THREADS_PER_BLOCK.end());
        let shared_bytes = shared_bytes.min(Gpu::STATIC_SHARED_BYTES);
        Gpu {
            arch: 0,
            multiprocessors: 40,
            lanes_per_multiprocessor: 64,
            gigahertz: 1.6,
            memory_gigabytes_per_second: 320.0,
            l2_bytes: 4 << 20,
            shared_bytes_per_block: shared_bytes - REDUCTION_BYTES_PER_THREAD * threads,
            shared_bytes_per_multiprocessor: 64 << 10,
            registers_per_block: 65536,
            threads_per_block: threads,
            threads_per_multiprocessor: 1024,
            host: None,
        }
    }

    pub fn is_portable(&self) -> bool {
        self.arch == 0
    }

    /// What [`Gpu::portable`] was given. Schedules get a little less shared memory than that.
    pub fn portable_limits(&self) -> [usize; 2] {
        let threads = self.threads_per_block;
        [threads, self.shared_bytes_per_block + REDUCTION_BYTES_PER_THREAD * threads]
    }
}
