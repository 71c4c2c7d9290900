//! What a machine with no GPU can do for one.

use tune_testing::{python, shared, skip};

use crate::folder::{Folder, has_tools};

const XAVIER: &str = "--target nvidia/jetson-agx-xavier";
const V100: &str = "--target nvidia/nvidia-v100";
/// Hides any GPU that the machine has.
const NO_GPU: &str = "CUDA_VISIBLE_DEVICES=";

pub fn has_nvrtc() -> bool {
    let is_named = std::env::var_os("TUNE_NVRTC").is_some();
    if !is_named {
        skip("TUNE_NVRTC is not set");
    }
    is_named
}

#[test]
fn the_bare_command_names_the_ways_forward() {
    let folder = Folder::new();
    for way in ["--device", "--estimate"] {
        folder.fails(&format!("{NO_GPU} tune two.tasks {XAVIER}"), 1, way);
    }
    assert!(!folder.path("tune.jsonl").exists());
}

#[test]
fn an_estimated_log_is_shown_verified_and_built_for_a_board() {
    if !has_nvrtc() || !has_tools(&["aarch64-linux-gnu-gcc"]) {
        return;
    }
    let folder = Folder::new();
    assert_eq!(
        folder.json(&format!("tune two.tasks {XAVIER} --estimate --trials 4"))["estimated"],
        true
    );
    assert!(
        folder
            .ok("tune show two.tasks --task 0 --log tune.jsonl --emit cuda")
            .contains("__global__")
    );
    assert!(
        folder
            .ok("tune show two.tasks --task 0 --log tune.jsonl --emit ptx")
            .contains(".target sm_72")
    );
    assert_eq!(folder.json("tune verify two.tasks --device emulate")["ok"], 4);

    folder.ok(
        "tune build two.tasks --log tune.jsonl --cross-compiler aarch64-linux-gnu-gcc -o libtwo.so",
    );
    let linked = folder.ok("readelf -hdW --dyn-syms libtwo.so");
    assert!(linked.contains("AArch64") && linked.contains("_run_device"), "{linked}");
    assert!(!linked.contains("libcuda") && !linked.contains("nvrtc"), "{linked}");
    folder.ok("c++ -Wall -pedantic -Werror -fsyntax-only -x c++ two.h");
}

#[test]
fn a_library_says_what_it_lacks_and_emulation_gives_no_time() {
    if has_nvrtc() {
        let folder = Folder::new();
        folder.ok(&format!("tune build two.tasks --task 0 {V100} -o libone.so"));
        folder.fails(&format!("{NO_GPU} tune bench libone.so"), 1, "CUDA");
        folder.fails("tune bench libone.so --device emulate", 1, "time");
    }
}

#[test]
fn whole_models_agree_with_onnx_runtime_under_emulation() {
    let (Some(_), Some(_), true) = (python(), shared("data/onnx"), has_nvrtc()) else { return };
    let folder = Folder::new();
    folder.write(
        "check.py",
        r#"
import subprocess, sys
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
random = np.random.default_rng(0)
feed = {port.name: random.random(port.shape, "float32") for port in session.get_inputs()}
np.savez("in.npz", **feed)
subprocess.run("tune run libm.so --device emulate --inputs in.npz -o out.npz".split(), check=True)
ours = np.load("out.npz")
for port, theirs in zip(session.get_outputs(), session.run(None, feed)):
    assert abs(ours[port.name] - theirs).max() <= 1e-4 * abs(theirs).max(), port.name
"#,
    );
    for model in ["zoo_mnist", "dtln_model_1"] {
        let model = format!(r#""$SHARED/data/onnx/{model}.onnx""#);
        folder.ok(&format!(
            r#"tune build {model} {V100} -o libm.so; "$TUNE_TEST_PYTHON" check.py {model}"#
        ));
    }
}

#[test]
fn a_library_runs_on_device_pointers() {
    if !has_nvrtc() {
        return;
    }
    let folder = Folder::new();
    let task = "task mirror input x: float32[300] output y[i: 300] = x[299 - i] + 1";
    std::fs::write(folder.path("mirror.tasks"), task).unwrap();
    folder.ok(&format!("tune build mirror.tasks --task 0 {V100} -o libmirror.so"));
    let sources = tune_toolchain::cuda_sources(&folder.path("libmirror.so")).unwrap();
    let emulator = tune_toolchain::Emulator::new().unwrap();
    emulator.write_stand_in(&[&sources[0]], &folder.path("")).unwrap();
    let printed = folder.ok(
        r#"cc "$REPOSITORY/tests/cli/device_pointers.c" -I. -L. -lmirror ./libcuda.so.1 -o check
        LD_LIBRARY_PATH=. ./check"#,
    );
    assert_eq!(printed, "apart: 0 wrong\nunaligned and in place: 0 wrong\n");
}
