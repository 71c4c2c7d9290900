//! Packs a network's constants on this machine, and writes them into its library.

use rayon::prelude::*;
use tune_codegen::print_llvm;
use tune_graph::{Network, Value};
use tune_schedule::lower;
use tune_target::{Cpu, Machine, Target};
use tune_toolchain::{Workshop, run_prepare_calls};

use crate::build::layout::{Module, Weights};
use crate::{Compiler, CompilerOptions, Error, Result, Scheduled};

/// The prepare kernels as an object that runs here. A GPU's run on the GPU, when a handle is made.
pub(super) fn packer(
    Scheduled { state, code, .. }: &Scheduled,
    target: &Target,
    paths: &CompilerOptions,
    prefix: &str,
) -> Result<Option<Vec<u8>>> {
    if target.cpu().is_none() || code.program.manifest.prepare.is_empty() {
        return Ok(None);
    }
    if Machine::host().check(target).is_ok() {
        return Ok(Some(code.program.code.clone()));
    }
    // The loops are the target's, so the packed layout is too. Only the instructions are ours.
    let mut program = lower(state, target).map_err(Error::bug)?;
    program.kernels.clear();
    let source = print_llvm(&program, &Cpu::host(), prefix);
    if source.manifest.prepare != code.program.manifest.prepare {
        return Err(Error::bug(
            "the kernels that pack constants are called differently on this CPU",
        ));
    }
    let compiler = Compiler::new(
        &Target::Cpu(Cpu::host()),
        &CompilerOptions { workers: None, ..paths.clone() },
    )?;
    Ok(Some(compiler.compile_source(&source).map_err(Error::bug)?.program.code))
}

/// Each layer's packed weights go to the file as soon as they are made, so few are in memory.
pub(super) fn write_weights(
    workshop: &Workshop,
    network: &Network,
    modules: &[Module],
    weights: &[Weights<'_>],
) -> Result<()> {
    let write = |offset, bytes: &[u8]| workshop.write_weights(offset, bytes).map_err(Error::failed);
    weights.par_iter().try_for_each(|weights| match weights {
        Weights::Plain { offset, bytes } => write(*offset, bytes),
        Weights::Packed { module, object, values, offsets } => {
            let constant = |argument: usize| match &network.values[values[argument].0] {
                Value::Constant(array) => &array.data[..],
                _ => unreachable!("prepare kernels read only constants"),
            };
            let buffers = run_prepare_calls(object, &modules[*module].compiled.manifest, constant)
                .map_err(|cause| Error::failed(format!("cannot pack the weights: {cause}")))?;
            offsets.iter().try_for_each(|(buffer, offset)| write(*offset, &buffers[buffer]))
        }
    })
}
