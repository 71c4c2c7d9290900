use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_codegen::{Launch, Manifest, Role, Source, dynamic_shared_bytes, print_cuda};
use tune_ir::{Array, Task};
use tune_schedule::lower;
use tune_sketch::{Chooser, Decision, Space, SpaceKind};
use tune_testing::{Case, mismatch, random_inputs, shared_files, skip};
use tune_toolchain::{EmulatedModule, Emulator, Fault, Memory, Nvrtc};
use tune_tvm::{DumpedTask, read_dump};

pub const V100: &str = "nvidia/nvidia-v100";
pub const XAVIER: &str = "nvidia/jetson-agx-xavier";
pub const T4: &str = "nvidia/nvidia-t4";
pub const H100: &str = "nvidia/nvidia-h100";

/// Answers by the priors raised to a power: 1 as a search samples, and 0 for all answers alike.
pub struct Sampler {
    seed: u64,
    random: SmallRng,
    power: f32,
}

impl Sampler {
    pub fn new(seed: u64, power: f32) -> Sampler {
        Sampler { seed, random: SmallRng::seed_from_u64(seed), power }
    }
}

impl Chooser for Sampler {
    fn choose(&mut self, decision: Decision<'_>) -> usize {
        decision.draw(&mut self.random, |_, choice| choice.prior.powf(self.power))
    }
}

pub fn space(task: &Task, target: &str) -> Space {
    Space::new(Arc::new(task.clone()), &target.parse().unwrap(), SpaceKind::Full)
}

pub fn sample(space: &Space, sampler: &mut Sampler) -> Case {
    let name = format!("a sample from seed {}", sampler.seed);
    Case::new(name, space.task(), space.target(), space.derive(sampler))
}

pub fn printed(case: &Case) -> Source {
    case.check(|it| print_cuda(&lower(&it.state, &it.target).unwrap(), "kernel"))
}

/// How the answer is off, if it is, once `right` is replaced by `wrong` in the printed text.
pub fn mismatch_once_edited(
    case: &Case,
    right: &str,
    wrong: &str,
) -> Result<Option<String>, Fault> {
    let (source, inputs) = (printed(case), random_inputs(&case.task, 0));
    let broken = Source { text: source.text.replace(right, wrong), ..source };
    emulate(&case.task, &broken, &inputs).map(|outputs| mismatch(&case.task, &inputs, &outputs))
}

pub fn emulate(task: &Task, source: &Source, inputs: &[Array]) -> Result<Vec<Array>, Fault> {
    launch(&mut emulated(&source.text), task, &source.manifest, inputs)
}

pub fn emulated(text: &str) -> EmulatedModule {
    static EMULATOR: LazyLock<Emulator> = LazyLock::new(|| Emulator::new().unwrap());
    EMULATOR.compile(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn launch(
    module: &mut EmulatedModule,
    task: &Task,
    manifest: &Manifest,
    inputs: &[Array],
) -> Result<Vec<Array>, Fault> {
    let mut buffers: Vec<Memory> =
        manifest.buffers.iter().map(|storage| Memory::new(storage.bytes + 64).unwrap()).collect();
    buffers.iter_mut().for_each(|buffer| buffer.fill(0xff));
    let buffer_of = |id| {
        let role = task.arguments().iter().position(|argument| *argument == id).map(Role::Argument);
        manifest.buffers.iter().position(|storage| Some(storage.role) == role).unwrap()
    };
    for (id, input) in task.inputs().zip(inputs) {
        // An input that is empty at these sizes has no room for its one position.
        let bytes = input.data.len().min(manifest.buffers[buffer_of(id)].bytes);
        buffers[buffer_of(id)][..bytes].copy_from_slice(&input.data[..bytes]);
    }
    for call in manifest.prepare.iter().chain(&manifest.run) {
        let Launch::Gpu { grid, block, shared_bytes } = call.launch else { panic!("a CPU launch") };
        let all = buffers.iter_mut().zip(&manifest.buffers).enumerate();
        let used = all.filter(|(position, _)| call.buffers.contains(position));
        let mut used: Vec<&mut [u8]> =
            used.map(|(_, (buffer, storage))| &mut buffer[..storage.bytes]).collect();
        module.launch(
            &call.symbol,
            grid,
            block,
            dynamic_shared_bytes(shared_bytes),
            (&mut used, &call.sizes),
        )?;
    }
    let output = |id| {
        let tensor = task.tensor(id);
        let data = buffers[buffer_of(id)][..tensor.bytes()].to_vec().into();
        Array { dtype: tensor.dtype, shape: tensor.shape.clone(), data }
    };
    Ok(task.outputs().map(output).collect())
}

/// The NVRTC of a CUDA release, from the wheel that `TUNE_TEST_NVRTC12` or the like names.
pub fn nvrtc(major: u32) -> Option<Nvrtc> {
    let variable = format!("TUNE_TEST_NVRTC{major}");
    let Some(folder) = std::env::var_os(&variable) else {
        skip(&format!("{variable} is not set"));
        return None;
    };
    let nvrtc = Nvrtc::find_in(&[PathBuf::from(folder)], 70, None).unwrap();
    assert_eq!(nvrtc.version().major, major);
    Some(nvrtc)
}

/// The distinct tasks of the CUDA dumps in some folders of `data/dumps`, the cheapest first.
pub fn cuda_tasks(folders: &[&str]) -> Option<Vec<DumpedTask>> {
    let mut tasks = Vec::new();
    for folder in folders {
        for file in shared_files(&format!("data/dumps/{folder}"), "cuda).task.pkl")? {
            tasks.extend(read_dump(&std::fs::read(file).unwrap()).unwrap());
        }
    }
    tasks.sort_by_key(|dumped| (dumped.task.flops() as u64, dumped.key.clone()));
    tasks.dedup_by(|a, b| a.key == b.key);
    Some(tasks)
}

pub fn all_cuda_tasks() -> Option<Vec<DumpedTask>> {
    cuda_tasks(&["tenset", "tlm/v100", "tlm/xavier"])
}

/// The cheapest task with each set of reductions, which is what tells kinds of task apart.
pub fn one_of_each_kind(mut tasks: Vec<DumpedTask>) -> Vec<DumpedTask> {
    let mut kinds = std::collections::BTreeSet::new();
    tasks.retain(|dumped| {
        let stages = dumped.task.tensors().iter().zip(dumped.stage_names.iter());
        let reductions = stages.filter(|(tensor, _)| {
            tensor.compute().is_some_and(|compute| compute.reduction.is_some())
        });
        kinds.insert(
            reductions.map(|(tensor, name)| (name.clone(), tensor.shape.len())).collect::<Vec<_>>(),
        )
    });
    tasks
}
