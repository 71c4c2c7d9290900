//! The machine's speed at bare multiply-adds, which is both its roofline and a gauge of its drift.
//!
//! The loops are assembly, so that figures from different builds of `tune` can be compared.

use std::arch::asm;
use std::ffi::c_void;
use std::time::Instant;

use anyhow::Result;
use tune_target::{Cpu, Isa, Platform};
use tune_toolchain::{BoundCall, Kernel, Pool};

/// Passes through a loop for one item: about 5 microseconds.
const PASSES: i64 = 2048;
const ITEMS_PER_THREAD: i64 = 64;

/// A kernel that zeroes some registers, and then repeats an operation on each. In both, `\n` stands
/// for the register's number.
macro_rules! multiply_adds {
    ($name:ident, $registers:literal, $zero:literal, $operation:literal, $counter:tt, $($end:literal),+) => {
        unsafe extern "C" fn $name(_: *const *mut c_void, _: *mut c_void, begin: i64, end: i64) {
            // SAFETY: it touches only registers that a call may change.
            unsafe {
                asm!(
                    concat!(".irp n, 0, ", $registers), $zero, ".endr",
                    "2:", concat!(".irp n, ", $registers), $operation, ".endr",
                    $($end),+,
                    inout($counter) (end - begin) * PASSES => _, clobber_abi("C"), options(nomem, nostack),
                )
            }
        }
    };
}

/// The widest loop that this machine runs, and the floating-point operations of one pass.
#[cfg(target_arch = "x86_64")]
fn widest_loop(isa: Isa) -> (Kernel, i64) {
    multiply_adds!(
        avx512,
        "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"vpxor xmm\n, xmm\n, xmm\n",
        r"vfmadd231ps zmm\n, zmm0, zmm0",
        "rax",
        "dec rax",
        "jnz 2b",
        "vzeroupper"
    );
    multiply_adds!(
        avx2,
        "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"vpxor xmm\n, xmm\n, xmm\n",
        r"vfmadd231ps ymm\n, ymm0, ymm0",
        "rax",
        "dec rax",
        "jnz 2b",
        "vzeroupper"
    );
    multiply_adds!(
        sse2,
        "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"xorps xmm\n, xmm\n",
        r"mulps xmm\n, xmm0; addps xmm\n, xmm0",
        "rax",
        "dec rax",
        "jnz 2b"
    );
    let kernel: Kernel = match isa {
        Isa::Avx512 => avx512,
        Isa::Avx2 => avx2,
        _ => sse2,
    };
    (kernel, 15 * 2 * isa.vector_bytes() as i64 / 4)
}

#[cfg(target_arch = "aarch64")]
fn widest_loop(isa: Isa) -> (Kernel, i64) {
    multiply_adds!(
        neon,
        "1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28",
        r"movi v\n\().4s, #0",
        r"fmla v\n\().4s, v0.4s, v0.4s",
        "x9",
        "subs x9, x9, #1",
        "b.ne 2b"
    );
    (neon, 20 * 2 * isa.vector_bytes() as i64 / 4)
}

pub(super) struct Peak {
    pool: Pool,
    call: BoundCall,
    flops: f64,
}

impl Peak {
    pub(super) fn new(threads: usize, platform: Platform) -> Result<Peak> {
        // WebAssembly cannot reach the machine's wider vectors.
        let isa = if platform == Platform::Wasm { Isa::Simd128 } else { Cpu::host().isa };
        let (kernel, flops_per_pass) = widest_loop(isa);
        let items = threads as i64 * ITEMS_PER_THREAD;
        Ok(Peak {
            pool: Pool::new(threads)?,
            call: BoundCall { kernel, buffers: std::ptr::null(), items },
            flops: (items * PASSES * flops_per_pass) as f64,
        })
    }

    /// Float32 GFLOPS over about `seconds`, and at least a third of a millisecond.
    pub(super) fn sample(&mut self, seconds: f64) -> f64 {
        let (start, mut calls) = (Instant::now(), 0.0);
        while calls == 0.0 || start.elapsed().as_secs_f64() < seconds {
            // SAFETY: the kernel touches no memory, and this CPU has its instructions.
            unsafe { self.pool.run(&[self.call]) };
            calls += 1.0;
        }
        calls * self.flops / start.elapsed().as_secs_f64() / 1e9
    }
}
