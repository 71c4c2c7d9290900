//! Runs a program's prepare kernels in this process, so that a library can hold their results.

use std::collections::BTreeMap;
use std::io;

use tune_codegen::{Launch, Manifest, Role};

use crate::{BoundCall, Image, Memory, Pool};

/// Returns every buffer that the prepare calls use, by its position in the manifest.
///
/// `object` is this compiler's code for `manifest` on this machine, and is trusted as the worker
/// trusts it. `constant` gives the bytes of the argument at a position.
pub fn run_prepare_calls<'a>(
    object: &[u8],
    manifest: &Manifest,
    constant: impl Fn(usize) -> &'a [u8],
) -> io::Result<BTreeMap<usize, Memory>> {
    let image = Image::load(object).map_err(io::Error::other)?;
    let (mut pool, mut buffers) = (Pool::new(1)?, BTreeMap::new());
    for call in &manifest.prepare {
        let Launch::Cpu { items, scratch_bytes } = call.launch else {
            return Err(io::Error::other("only a CPU's kernels can run here"));
        };
        for position in &call.buffers {
            if !buffers.contains_key(position) {
                let storage = manifest.buffers[*position];
                let mut memory = Memory::new(storage.bytes)?;
                if let Role::Argument(argument) = storage.role {
                    memory.copy_from_slice(constant(argument));
                }
                buffers.insert(*position, memory);
            }
        }
        let addresses: Vec<_> = call.buffers.iter().map(|at| buffers[at].address()).collect();
        let kernel = image.kernel(&call.symbol).map_err(io::Error::other)?;
        pool.reserve_scratch(scratch_bytes)?;
        // SAFETY: the buffers and the scratch have the sizes that the manifest asks for.
        unsafe {
            pool.run(&[BoundCall { kernel, buffers: addresses.as_ptr(), items: items as i64 }])
        };
    }
    Ok(buffers)
}
