//! Which records a library is built from, when they are another device's.

use crate::folder::Folder;

#[test]
fn another_gpu_s_records_are_used_with_a_warning_and_only_within_the_limits() {
    if std::env::var_os("TUNE_NVRTC").is_none() {
        return tune_testing::skip("TUNE_NVRTC is not set");
    }
    let folder = Folder::new();
    let input = r#""$REPOSITORY/examples/matmul.tasks""#;
    folder.ok(&format!("tune {input} --target nvidia/nvidia-v100 --estimate --trials 1"));
    let build = |target: &str| {
        format!("tune build {input} --log tune.jsonl --strict --target '{target}' -o libm.so")
    };
    folder.fails(&build("cuda -arch=sm_75"), 0, "using records from another device");
    folder.fails(&build("cuda -arch=sm_75 -max_threads_per_block=32"), 1, "is unusable");
}

#[test]
fn the_log_gives_the_threads_unless_the_target_names_them() {
    let folder = Folder::new();
    folder.ok("tune two.tasks --target aws/cpu/c5.large --estimate --trials 2");
    for (target, threads) in [
        ("llvm -mcpu=skylake-avx512", 1),
        ("llvm -mcpu=skylake-avx512 -num-cores=3", 3),
        ("LLVM -MCPU=skylake-avx512 -NUM_CORES=3", 3),
        ("aws/cpu/c5.4xlarge", 8),
    ] {
        let build = format!("tune build two.tasks --log tune.jsonl --target '{target}' -o libx.so");
        let built_for = format!("llvm -mcpu=skylake-avx512 -num-cores={threads}");
        assert_eq!(folder.json(&build)["target"], built_for, "{target}");
    }
}
