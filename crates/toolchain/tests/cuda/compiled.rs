use std::path::PathBuf;

use tune_codegen::{Launch, Source};
use tune_ir::Task;
use tune_sketch::Space;
use tune_target::Target;
use tune_testing::{Case, random_task, seeds, skip};
use tune_toolchain::{Cubin, Nvrtc};

use crate::harness::{
    H100, Sampler, V100, XAVIER, all_cuda_tasks, cuda_tasks, nvrtc, one_of_each_kind, printed,
    sample, space,
};
use crate::properties::AWKWARD;

pub fn compile(nvrtc: &Nvrtc, space: &Space, sampler: &mut Sampler) -> Cubin {
    compile_case(nvrtc, &sample(space, sampler))
}

/// Also checks that it fits, and uses the shared memory that lowering counted.
pub fn compile_case(nvrtc: &Nvrtc, case: &Case) -> Cubin {
    let (Source { text, manifest }, gpu) = (printed(case), case.target.gpu().unwrap());
    case.check(|_| {
        let cubin =
            nvrtc.compile(&text, gpu.arch).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert!(
            cubin.image.starts_with(b"\x7fELF") && cubin.ptx.contains(&format!("sm_{}", gpu.arch))
        );
        assert_eq!(cubin.exceeded_limit(&manifest, gpu), None, "{text}");
        for call in manifest.prepare.iter().chain(&manifest.run) {
            let usage = cubin.kernels.iter().find(|usage| usage.symbol == call.symbol).unwrap();
            let Launch::Gpu { shared_bytes, .. } = call.launch else { panic!("a CPU launch") };
            assert!(usage.registers > 0 && usage.shared_bytes <= shared_bytes, "{usage:?}\n{text}");
        }
        cubin
    })
}

#[test]
fn each_kind_of_task_compiles_for_sm_70_sm_72_and_sm_90() {
    let (Some(nvrtc), Some(tasks)) = (nvrtc(12), all_cuda_tasks()) else { return };
    let mut sampler = Sampler::new(2, 1.0);
    for dumped in one_of_each_kind(tasks) {
        for target in [V100, XAVIER, H100] {
            compile(&nvrtc, &space(&dumped.task, target), &mut sampler);
        }
    }
}

#[test]
fn every_type_and_helper_compiles_under_cuda_11_and_12() {
    let (Some(old), Some(new)) = (nvrtc(11), nvrtc(12)) else { return };
    let mut sampler = Sampler::new(3, 4.0);
    for (text, _) in AWKWARD {
        let task: Task = text.parse().unwrap();
        let cubin = compile(&old, &space(&task, XAVIER), &mut sampler);
        assert_eq!(cubin.ptx.contains("dp4a"), task.name == "bytes");
    }
    for seed in seeds(24) {
        compile(&new, &space(&random_task(seed), V100), &mut sampler);
    }
}

/// The compiler's bound on registers makes whatever lowers fit, so the quick test only lowers.
#[test]
fn any_answers_give_a_program_within_xaviers_limits() {
    let Some(tasks) = cuda_tasks(&["tlm/xavier"]) else { return };
    for (dumped, seed) in tasks.iter().zip(0..) {
        let (space, mut sampler) = (space(&dumped.task, XAVIER), Sampler::new(seed, 0.0));
        for _ in 0..1000usize.div_ceil(tasks.len()) {
            assert!(!printed(&sample(&space, &mut sampler)).manifest.run.is_empty());
        }
    }
}

#[test]
#[ignore = "takes minutes: see docs/cuda.md"]
fn a_thousand_samples_compile_within_xaviers_limits() {
    let (Some(nvrtc), Some(tasks)) = (nvrtc(12), cuda_tasks(&["tlm/xavier"])) else { return };
    let spaces: Vec<Space> = tasks.iter().map(|dumped| space(&dumped.task, XAVIER)).collect();
    let mut sampler = Sampler::new(4, 1.0);
    let spills = |space: &&Space| {
        compile(&nvrtc, space, &mut sampler).kernels.iter().any(|usage| usage.spilled_bytes > 0)
    };
    println!("{} of 1000 spill registers", spaces.iter().cycle().take(1000).filter(spills).count());
}

#[test]
fn too_many_registers_for_a_block_are_refused_before_any_launch() {
    let Some(nvrtc) = nvrtc(12) else { return };
    let task: Task = AWKWARD[0].0.parse().unwrap();
    let Source { text, mut manifest } =
        printed(&sample(&space(&task, XAVIER), &mut Sampler::new(0, 4.0)));
    let mut cubin = nvrtc.compile(&text, 72).unwrap();
    manifest.run[0].launch = Launch::Gpu { grid: [1; 3], block: [1024, 1, 1], shared_bytes: 0 };
    let xavier: Target = XAVIER.parse().unwrap();
    for (registers, limit) in
        [(64, None), (65, Some("a block needs 73728 registers, of 65536 allowed"))]
    {
        cubin.kernels.iter_mut().for_each(|usage| usage.registers = registers);
        assert_eq!(cubin.exceeded_limit(&manifest, xavier.gpu().unwrap()).as_deref(), limit);
    }
}

#[test]
fn the_nvrtc_that_the_driver_accepts_is_preferred() {
    let (Some(old), Some(new)) = (nvrtc(11), nvrtc(12)) else { return };
    let paths = [new.path().to_owned(), old.path().to_owned()];
    let major = |arch, driver| Nvrtc::find_in(&paths, arch, driver).unwrap().version().major;
    assert_eq!(
        [major(72, None), major(72, Some(12_020)), major(70, None), major(70, Some(11_040))],
        [11, 12, 12, 11]
    );
    assert!(new.driver_warning(72, None).unwrap().contains("nvidia-cuda-nvrtc-cu11"));
    let missing = Nvrtc::find_in(&[PathBuf::from("/absent")], 72, None).err().unwrap().to_string();
    assert!(
        missing.contains("/absent") && missing.contains("pip install nvidia-cuda-nvrtc-cu11"),
        "{missing}"
    );
}

#[test]
fn the_oldest_nvrtc_compiles_and_reports_what_kernels_use() {
    let Some(folder) = std::env::var_os("TUNE_TEST_OLDEST_NVRTC") else {
        return skip("TUNE_TEST_OLDEST_NVRTC is not set");
    };
    let find = |arch| Nvrtc::find_in(&[PathBuf::from(&folder)], arch, None);
    assert!(find(72).err().unwrap().to_string().contains("is version 11.2"));
    let nvrtc = find(70).unwrap();
    assert_eq!(nvrtc.version().to_string(), "11.2");
    for (text, _) in AWKWARD {
        compile(&nvrtc, &space(&text.parse().unwrap(), V100), &mut Sampler::new(3, 4.0));
    }
}
