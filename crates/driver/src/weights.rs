//! Packs a network's constants on this machine, and writes them into its library.

use rayon::prelude::*;
use tune_files::{Error, Result};
use tune_graph::{Network, Value};
use tune_toolchain::{Workshop, run_prepare_calls};

use crate::layout::{Module, Weights};

/// Each layer's packed weights go to the file as soon as they are made, so few are in memory.
pub(crate) fn write_weights(
    workshop: &Workshop,
    network: &Network,
    modules: &[Module],
    weights: &[Weights<'_>],
) -> Result<()> {
    let write = |offset, bytes: &[u8]| workshop.write_weights(offset, bytes).map_err(Error::failed);
    weights.par_iter().try_for_each(|weights| match weights {
        Weights::Plain { offset, bytes } => write(*offset, bytes),
        Weights::Packed { module, values, offsets } => {
            let object = modules[*module].packer.as_ref().expect("only a packer packs ahead");
            let constant = |argument: usize| match &network.values[values[argument].0] {
                Value::Constant(array) => &array.data[..],
                _ => unreachable!("prepare kernels read only constants"),
            };
            let buffers = run_prepare_calls(object, &modules[*module].compiled.manifest, constant)
                .map_err(|cause| Error::failed(format!("cannot pack the weights: {cause:#}")))?;
            offsets.iter().try_for_each(|(buffer, offset)| write(*offset, &buffers[buffer]))
        }
    })
}
