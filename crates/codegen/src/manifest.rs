//! How to call printed code: its buffers, and its kernels in order.

use serde::{Deserialize, Serialize};

/// A printed program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// An LLVM module, or a CUDA C translation unit.
    pub text: String,
    pub manifest: Manifest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manifest {
    pub buffers: Vec<Storage>,
    /// Runs once. It reads only constants, and fills the [`Role::Prepared`] buffers.
    pub prepare: Vec<Call>,
    /// Runs for every inference. Each call finishes before the next starts.
    pub run: Vec<Call>,
}

/// A buffer in main or device memory. Buffers do not overlap. On a CPU an argument needs only its
/// element's alignment; on a GPU every buffer is aligned to 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Storage {
    pub bytes: usize,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The task's argument at this position.
    Argument(usize),
    /// Computed from constants. One that `run` never uses can be freed after `prepare`.
    Prepared,
    /// Passes values between the calls of one run.
    Intermediate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub symbol: String,
    /// The kernel's buffers, as positions in [`Manifest::buffers`].
    pub buffers: Vec<usize>,
    pub launch: Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Launch {
    /// `void symbol(void *const *buffers, void *scratch, int64_t begin, int64_t end)` does the
    /// independent items `begin..end` of `0..items`. Each thread passes its own `scratch`, aligned
    /// to 64 bytes. Kernels call nothing but the C math library.
    Cpu { items: u64, scratch_bytes: usize },
    /// `extern "C" __global__ void symbol(T0 *, T1 *, ...)`, whose shared memory is static.
    Gpu { grid: [u32; 3], block: [u32; 3], shared_bytes: usize },
}
