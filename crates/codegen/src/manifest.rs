//! How to call printed code: its buffers, and its kernels in order.

use serde::{Deserialize, Serialize};
use tune_ir::{Size, samples};
use tune_schedule::{Kernel, LoopKind, Memory, Program, Recipe, Stmt};

/// A printed program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// An LLVM module, a CUDA C translation unit or a WGSL module.
    pub text: String,
    pub manifest: Manifest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manifest {
    pub buffers: Vec<Storage>,
    /// Runs once. It reads only constants, and fills the [`Role::Prepared`] buffers.
    pub prepare: Vec<Call>,
    /// Runs for every inference. Each call finishes before the next starts. Where sizes vary, the kernels
    /// run once at each of the task's samples, and the arguments have the bytes of the last.
    pub run: Vec<Call>,
    /// A worker needs none of it.
    #[serde(skip)]
    pub scaling: Option<Scaling>,
}

/// How a program's buffers and launches follow its symbols.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scaling {
    /// For each buffer.
    pub bytes: Vec<Size>,
    pub recipes: Vec<Option<Recipe>>,
    /// Each kernel of a run, with its items or its grid.
    pub run: Vec<(Call, [Size; 3])>,
}

impl Manifest {
    /// Calls `print` on each kernel with its name and whether it takes the sizes, and lists what it returns.
    pub(crate) fn of(
        program: &Program,
        prefix: &str,
        mut print: impl FnMut(&Kernel, &str, bool) -> Launch,
    ) -> Manifest {
        let (mut buffers, mut scaling) = (Vec::new(), Scaling::default());
        let mut positions = Vec::new();
        for buffer in &program.buffers {
            positions.push(buffers.len());
            let role = match buffer.memory {
                Memory::Argument(position) => Role::Argument(position),
                Memory::Prepared => Role::Prepared,
                Memory::Intermediate => Role::Intermediate,
                Memory::Shared | Memory::Local | Memory::Accumulator => continue,
            };
            buffers.push(Storage { bytes: buffer.bytes(), role });
            scaling.bytes.push(
                buffer.varying.unwrap_or(buffer.elements.into()) * buffer.dtype.bytes() as i64,
            );
            scaling.recipes.push(buffer.recipe.clone());
        }
        let call = |(number, kernel): (usize, &Kernel)| {
            let symbol = format!("{prefix}_{number}");
            let buffers = program.parameters(kernel).iter().map(|id| positions[id.0]).collect();
            Call {
                launch: print(kernel, &symbol, number >= program.prepare.len()),
                symbol,
                buffers,
                sizes: Vec::new(),
            }
        };
        let mut prepare: Vec<_> =
            program.prepare.iter().chain(&program.kernels).enumerate().map(call).collect();
        let run = prepare.split_off(program.prepare.len());
        if program.symbols.is_empty() {
            return Manifest { buffers, prepare, run, scaling: None };
        }
        scaling.run =
            run.into_iter().zip(program.kernels.iter().map(|it| work_of(program, it))).collect();
        Manifest { buffers, prepare, run: Vec::new(), scaling: Some(scaling) }
            .at(&samples(&program.symbols))
    }

    /// The same with a run at each of these values of the symbols. The last must be the largest.
    pub fn at(mut self, samples: &[Vec<i64>]) -> Manifest {
        let Some(scaling) = &self.scaling else { return self };
        self.run.clear();
        for values in samples {
            for (storage, bytes) in self.buffers.iter_mut().zip(&scaling.bytes) {
                storage.bytes = bytes.at(values).max(0) as usize;
            }
            for (call, work) in &scaling.run {
                let work = work.map(|size| size.at(values));
                let launch = match call.launch {
                    Launch::Cpu { scratch_bytes, .. } => {
                        Launch::Cpu { items: work[0] as u64, scratch_bytes }
                    }
                    Launch::Gpu { block, shared_bytes, .. } => {
                        Launch::Gpu { grid: work.map(|extent| extent as u32), block, shared_bytes }
                    }
                };
                if work.iter().all(|extent| *extent > 0) {
                    self.run.push(Call { launch, sizes: values.clone(), ..call.clone() });
                }
            }
        }
        self
    }
}

/// A kernel's items, or its grid.
fn work_of(program: &Program, kernel: &Kernel) -> [Size; 3] {
    let mut work = [Size::ONE; 3];
    kernel.body.visit(&mut |statement| {
        let Stmt::For(header, _) = statement else { return };
        match header.kind {
            LoopKind::Parallel => work[0] = program.passes(header.var),
            LoopKind::Block(axis) => work[axis] = program.passes(header.var),
            _ => {}
        }
    });
    work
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
    /// The `u32` in which a routine counts the indices that it clamps. Each run writes them all.
    Tallies,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub symbol: String,
    /// The kernel's buffers, as positions in [`Manifest::buffers`].
    pub buffers: Vec<usize>,
    /// The values of the symbols. Each follows the buffers as one more argument of 64 bits.
    #[serde(default)]
    pub sizes: Vec<i64>,
    pub launch: Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Launch {
    /// `void symbol(void *const *buffers, void *scratch, int64_t begin, int64_t end)` does the
    /// independent items `begin..end` of `0..items`. Each thread passes its own `scratch`, aligned
    /// to 64 bytes. Kernels call nothing but the C math library.
    Cpu { items: u64, scratch_bytes: usize },
    /// `extern "C" __global__ void symbol(T0 *, T1 *, ...)`, with all the shared memory that it uses.
    Gpu { grid: [u32; 3], block: [u32; 3], shared_bytes: usize },
}

/// The shared memory that a launch must ask for: all of a kernel's, if that is too much to declare.
pub fn dynamic_shared_bytes(shared_bytes: usize) -> usize {
    if shared_bytes > tune_target::Gpu::STATIC_SHARED_BYTES { shared_bytes } else { 0 }
}
