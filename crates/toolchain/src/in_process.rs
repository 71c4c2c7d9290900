//! Runs a program in this process: its prepare kernels so that a library can hold their results, and
//! the others to calibrate a model.
//!
//! An `object` is this compiler's code for its manifest on this machine, and is trusted as the worker
//! trusts it.

use std::collections::BTreeMap;
use std::io;

use tune_codegen::{Call, Launch, Manifest, Role};

use crate::{BoundCall, Image, Memory, Pool, size_argument};

/// By their positions in the manifest.
type Buffers = BTreeMap<usize, Memory>;

/// Returns every buffer that the prepare calls use. `constant` gives the bytes of the argument at a
/// position.
pub fn run_prepare_calls<'a>(
    object: &[u8],
    manifest: &Manifest,
    constant: impl Fn(usize) -> &'a [u8],
) -> io::Result<Buffers> {
    let (image, mut buffers) = (Image::load(object).map_err(io::Error::other)?, Buffers::new());
    run_calls(&image, manifest, &manifest.prepare, &mut Pool::new(1)?, &mut buffers, &|it| {
        Some(constant(it))
    })?;
    Ok(buffers)
}

/// Runs the program on each list of arguments, and returns its results. A list lacks the last
/// argument, which is the result, and all have the same constants.
pub fn run_on_each(
    object: &[u8],
    manifest: &Manifest,
    pool: &mut Pool,
    lists: &[Vec<&[u8]>],
) -> io::Result<Vec<Vec<u8>>> {
    let (image, mut buffers) = (Image::load(object).map_err(io::Error::other)?, Buffers::new());
    let mut results = Vec::new();
    for (number, list) in lists.iter().enumerate() {
        let argument = |position: usize| list.get(position).copied();
        if number == 0 {
            run_calls(&image, manifest, &manifest.prepare, pool, &mut buffers, &argument)?;
        }
        let is_new = |position| {
            argument(position)
                .is_none_or(|it| number > 0 && !std::ptr::eq(it, lists[number - 1][position]))
        };
        buffers.retain(|at, _| !matches!(manifest.buffers[*at].role, Role::Argument(position) if is_new(position)));
        run_calls(&image, manifest, &manifest.run, pool, &mut buffers, &argument)?;
        let result = buffers
            .iter()
            .find(|(at, _)| manifest.buffers[**at].role == Role::Argument(list.len()));
        results.push(
            result.ok_or_else(|| io::Error::other("no kernel writes the result"))?.1.to_vec(),
        );
    }
    Ok(results)
}

/// Adds the buffers that are missing, with the bytes that `argument` gives.
fn run_calls<'a>(
    image: &Image,
    manifest: &Manifest,
    calls: &[Call],
    pool: &mut Pool,
    buffers: &mut Buffers,
    argument: &dyn Fn(usize) -> Option<&'a [u8]>,
) -> io::Result<()> {
    for call in calls {
        let Launch::Cpu { items, scratch_bytes } = call.launch else {
            return Err(io::Error::other("only a CPU's kernels can run here"));
        };
        for position in &call.buffers {
            if !buffers.contains_key(position) {
                let storage = manifest.buffers[*position];
                let mut memory = Memory::new(storage.bytes)?;
                if let Role::Argument(position) = storage.role
                    && let Some(bytes) = argument(position)
                {
                    // An operand that is empty at these sizes comes with one position.
                    memory.copy_from_slice(&bytes[..storage.bytes]);
                }
                buffers.insert(*position, memory);
            }
        }
        let sizes = call.sizes.iter().map(|size| size_argument(*size));
        let addresses: Vec<_> =
            call.buffers.iter().map(|at| buffers[at].address()).chain(sizes).collect();
        let kernel = image.kernel(&call.symbol).map_err(io::Error::other)?;
        pool.reserve_scratch(scratch_bytes)?;
        // SAFETY: the buffers and the scratch have the sizes that the manifest asks for.
        unsafe {
            pool.run(&[BoundCall { kernel, buffers: addresses.as_ptr(), items: items as i64 }])
        };
    }
    Ok(())
}
