//! Lowering for a GPU. Its compiler unrolls and predicates, so loops stay loops.

mod double_buffer;
mod fill;
mod gather;
mod guards;
mod limits;
mod opaque_sums;
mod scopes;
mod single_writer;
mod swizzle;
mod tables;
mod tensor_cores;

use tune_target::Gpu;

use super::{LowerError, unroll_limit};
use crate::loops::{Memory, Program, Stmt};
pub(super) use scopes::{is_within_block, memory_of, virtual_threads, with_barriers};

/// Rewrites a kernel's body, and may add to the program's variables and buffers.
type Pass = fn(&Stmt, &mut Program, &Gpu) -> Stmt;

const PASSES: &[Pass] = &[
    |body, _, _| unroll_limit::limit_unrolling(body),
    guards::compute_whole_tiles,
    tables::fold_tables,
    tensor_cores::multiply_by_warps,
    double_buffer::fetch_ahead,
    swizzle::swizzle,
    guards::separate_last_tile,
    single_writer::elect_writers,
];

/// Runs the passes on each kernel, and refuses one that the device could not launch.
pub(super) fn finish(program: &mut Program, gpu: &Gpu) -> Result<(), LowerError> {
    let mut phases = [std::mem::take(&mut program.prepare), std::mem::take(&mut program.kernels)];
    for kernel in phases.iter_mut().flatten() {
        for pass in PASSES {
            kernel.body = pass(&kernel.body, program, gpu);
        }
        limits::check(kernel, program, gpu)?;
    }
    if gpu.is_portable() {
        for (kernels, memory) in phases.iter_mut().zip([Memory::Prepared, Memory::Intermediate]) {
            *kernels = kernels
                .drain(..)
                .flat_map(|it| gather::within(Gpu::WEBGPU_BUFFERS, it, memory, program))
                .collect();
        }
    }
    [program.prepare, program.kernels] = phases;
    Ok(())
}
