use tune_target::{Architecture, Cpu, Gpu, Isa, Machine, Target, TargetSpec, cpu_names, tags};

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

fn cpu(text: &str) -> Cpu {
    target(text).cpu().unwrap().clone()
}

#[test]
fn xavier_has_eight_multiprocessors_and_a_carmel_host() {
    let xavier = target("nvidia/jetson-agx-xavier");
    let gpu = xavier.gpu().unwrap();
    let host = gpu.host.as_ref().unwrap();
    assert_eq!((gpu.arch, gpu.multiprocessors), (72, 8));
    assert_eq!(
        (host.isa, host.dot_product, host.has_feature("fullfp16")),
        (Isa::Neon, false, true)
    );
    assert_eq!(
        xavier.tvm_host_string(),
        "llvm -keys=arm_cpu,cpu -mcpu=carmel -mtriple=aarch64-linux-gnu -num-cores=8"
    );
    let spec = "nvidia/jetson-agx-xavier".parse::<TargetSpec>().unwrap().with_host("llvm").unwrap();
    assert_eq!(spec.resolve(&Machine::host()).unwrap().gpu().unwrap().host, Some(Cpu::host()));
}

#[test]
fn strings_from_tvm_logs_print_back_unchanged() {
    for text in [
        "llvm -keys=cpu -mcpu=skylake-avx512",
        "llvm -keys=cpu -mcpu=core-avx2",
        "cuda -keys=cuda,gpu -arch=sm_70 -max_num_threads=1024 -max_shared_memory_per_block=49152 \
         -max_threads_per_block=1024 -registers_per_block=65536 -thread_warp_size=32",
    ] {
        assert_eq!(target(text).tvm_string(), text);
    }
    assert_eq!(target("llvm -keys=cpu -link-params=0 "), Target::Cpu(Cpu::host()));
}

#[test]
fn every_known_target_parses_back_from_its_name() {
    let processors = [Architecture::X86_64, Architecture::Aarch64].into_iter().flat_map(|it| {
        cpu_names(it).map(move |name| format!("llvm -mtriple={} -mcpu={name}", it.triple()))
    });
    let others = [
        "llvm -mcpu=znver4 -mattr=-avx512f",
        "wasm",
        "wasm -mattr=+relaxed-simd -num-cores=4",
        "vulkan",
        "vulkan -max-threads-per-block=1024 -max-shared-memory-per-block=8192",
        "webgpu -max-shared-memory-per-block=32768",
    ];
    for text in tags().chain(processors).chain(others.map(String::from)) {
        assert_eq!(target(&target(&text).to_string()), target(&text), "{text}");
        assert_eq!(target(&text).check(), Ok(()), "{text}");
    }
    assert_eq!(cpu(&Cpu::host().to_string()).isa, Cpu::host().isa);
}

#[test]
fn features_choose_the_instructions() {
    assert_eq!(cpu("llvm -mcpu=core-avx2").isa, Isa::Avx2);
    assert_eq!(cpu("llvm -mcpu=x86-64 -mattr=+avx2,+fma,+f16c").isa, Isa::Avx2);
    assert!(cpu("llvm -mcpu=cascadelake").dot_product);
    let narrowed = cpu("llvm -mcpu=cascadelake -mattr=-avx512f");
    assert_eq!((narrowed.isa, narrowed.has_feature("avx512vnni")), (Isa::Avx2, false));
    assert!(narrowed.to_string().starts_with("llvm -mattr=-avx512f -mcpu="), "{narrowed}");
    assert!(cpu("llvm -mtriple=aarch64-linux-gnu -mattr=+v8.2a,+dotprod").dot_product);
}

#[test]
fn case_and_spacing_do_not_matter() {
    assert_eq!(target("\u{feff} CUDA\t-arch=SM_70\r\n"), target("nvidia/nvidia-v100"));
}

#[test]
fn errors_name_the_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("opencl", "`webgpu` or a known tag"),
        ("vulcan", "did you mean `vulkan`"),
        ("wasm -mattr=+avx2", "only option is `+relaxed-simd`"),
        ("wasm -mattr=-simd128", "always uses SIMD"),
        ("webgpu -arch=sm_70", "no option `-arch`"),
        ("jetson-agx-xavir", "did you mean `nvidia/jetson-agx-xavier`"),
        ("llvm -mcpu=skylake-avx51", "did you mean `skylake-avx512`"),
        ("llvm -mcpu=carmel -mtriple=x86_64-linux-gnu", "unknown x86_64 processor"),
        ("llvm -mtriple=riscv64-linux-gnu", "is not x86_64-linux-gnu"),
        ("llvm -mcpu", "needs a value"),
        ("llvm -arch=sm_70", "no option `-arch`"),
        ("llvm -num-cores=0", "from 1 to"),
        ("llvm -mattr=é", "needs a sign"),
        ("llvm -mattr=+avx512", "unknown feature `avx512`"),
        ("cuda -arch=70", "such as `sm_72`"),
        ("nvidia/nvidia-v100 -arch=sm_80", "is sm_70"),
        ("cuda", "there is none"),
    ] {
        let error = text.parse::<Target>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_device_that_differs_is_named() {
    let machine = Machine { cpu: cpu("llvm -mcpu=haswell"), gpu: Gpu::typical(90) };
    let error = |text| machine.check(&target(text)).unwrap_err().to_string();
    assert!(error("nvidia/nvidia-v100").contains("an sm_90 GPU"));
    assert!(error("llvm -mcpu=skylake-avx512").contains("(haswell) without avx512f"));
    assert!(error("llvm -mcpu=carmel").contains("an x86_64 CPU"));
    assert_eq!(machine.check(&target("llvm -mcpu=x86-64-v2")), Ok(()));
    let asked = "cuda".parse::<TargetSpec>().unwrap().resolve(&machine).unwrap();
    assert_eq!(asked.to_string(), "nvidia/nvidia-h100");
}

#[test]
fn vulkan_takes_the_limits_of_its_device_and_webgpu_does_not() {
    let machine = Machine { cpu: Cpu::host(), gpu: Some(Gpu::portable([1024, 32768])) };
    let limits = |text: &str| {
        let target = text.parse::<TargetSpec>().unwrap().resolve(&machine).unwrap();
        target.gpu().unwrap().portable_limits()
    };
    assert_eq!([limits("vulkan"), limits("webgpu")], [[1024, 32768], Gpu::WEBGPU_LIMITS]);
    let larger = target("vulkan -max-shared-memory-per-block=49152");
    assert!(machine.check(&larger).unwrap_err().to_string().contains("32768 bytes of shared"));
}

#[test]
fn a_device_takes_what_its_driver_does_not_tell_from_the_board_most_like_it() {
    for (arch, multiprocessors, gigahertz, bandwidth, cores) in [
        (72, 8, 1.377, 136.5, 8),
        (72, 6, 1.109, 59.7, 6),
        (87, 8, 0.624, 68.0, 6),
        (87, 4, 0.624, 34.0, 6),
        (87, 8, 0.765, 102.4, 8),
        (87, 16, 1.3, 204.8, 12),
    ] {
        let gpu = Gpu::most_like(arch, multiprocessors, gigahertz).unwrap();
        assert_eq!(
            (gpu.memory_gigabytes_per_second, gpu.host.unwrap().threads),
            (bandwidth, cores)
        );
    }
    assert_eq!(Gpu::most_like(121, 48, 2.0).unwrap().arch, 121);
}

#[test]
fn an_h200_has_its_own_l2_and_keeps_its_name_in_an_old_log() {
    let h200 = target("nvidia/nvidia-h200").gpu().unwrap().clone();
    assert_eq!(h200.l2_bytes, 60 << 20);
    let mut logged = Gpu { l2_bytes: 50 << 20, ..h200.clone() };
    logged.correct_former_numbers();
    assert_eq!(logged, h200);
}

#[test]
fn occupancy_follows_the_architecture() {
    let gpu = |arch| Gpu::typical(arch).unwrap();
    let small_blocks =
        [70, 72, 75, 80, 86, 87, 89, 90].map(|it| gpu(it).resident_blocks(32, 16, 0));
    assert_eq!(small_blocks, [32, 32, 16, 32, 16, 16, 24, 32]);
    // Fourteen warps put four on one scheduler.
    let registers = [32, 256, 288, 448, 1024].map(|threads| gpu(72).registers_per_thread(threads));
    assert_eq!(registers, [255, 255, 168, 128, 64]);
    assert_eq!(
        [(128, 0), (129, 0), (32, 40 << 10)].map(|(r, s)| gpu(70).resident_blocks(256, r, s)),
        [2, 1, 2]
    );
}
