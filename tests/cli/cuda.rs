//! What a machine with no GPU can do for one.

use tune_testing::{python, shared};

use crate::folder::{Folder, has_tools, has_variables};

const XAVIER: &str = "--target nvidia/jetson-agx-xavier";
const V100: &str = "--target nvidia/nvidia-v100";
/// Hides any GPU that the machine has.
const NO_GPU: &str = "CUDA_VISIBLE_DEVICES=";

pub fn has_nvrtc() -> bool {
    has_variables(&["TUNE_NVRTC"])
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
    if !has_tools(&["aarch64-linux-gnu-gcc"]) {
        return;
    }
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
    // Xavier's library is for AArch64.
    for (model, target) in [("zoo_mnist", V100), ("dtln_model_1", V100), ("zoo_mnist", XAVIER)] {
        let model = format!(r#""$SHARED/data/onnx/{model}.onnx""#);
        folder.ok(&format!(
            r#"tune build {model} {target} -o libm.so; "$TUNE_TEST_PYTHON" check.py {model}"#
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
    let printed = run_on_stand_in(&folder, "mirror", "device_pointers.c");
    assert_eq!(printed, "apart: 0 wrong\nunaligned and in place: 0 wrong\n");
}

/// What a C program of these tests prints, with the library of that name on an emulated driver.
pub fn run_on_stand_in(folder: &Folder, name: &str, program: &str) -> String {
    let sources = tune_toolchain::cuda_sources(&folder.path(&format!("lib{name}.so"))).unwrap();
    let texts: Vec<&str> = sources.iter().map(String::as_str).collect();
    tune_toolchain::Emulator::new().unwrap().write_stand_in(&texts, &folder.path("")).unwrap();
    folder.ok(&format!(
        r#"cc "$REPOSITORY/tests/cli/{program}" -I. -L. -l{name} ./libcuda.so.1 -o check
        LD_LIBRARY_PATH=. ./check"#
    ))
}

#[test]
fn a_handle_keeps_its_weights_once() {
    if !has_nvrtc() {
        return;
    }
    let folder = Folder::new();
    let layer = "[convolutional]\nfilters=256\nsize=1\nactivation=leaky\n";
    folder
        .write("model.cfg", format!("[net]\nwidth=4\nheight=4\nchannels=256\n{}", layer.repeat(4)));
    folder.ok(&format!("tune build model.cfg {V100} -o libmodel.so"));
    let held: f64 = run_on_stand_in(&folder, "model", "device_memory.c").parse().unwrap();
    let weights = f64::from(4 * 256 * 256 * 4);
    assert!((1.0..1.4).contains(&(held / weights)), "{held} bytes for {weights}");
}

#[test]
fn a_build_takes_an_nvrtc_that_the_driver_accepts_or_warns() {
    if !has_variables(&["TUNE_TEST_NVRTC11", "TUNE_TEST_NVRTC12"]) {
        return;
    }
    let folder = Folder::new();
    folder.ok(&format!(
        r#"tune two.tasks {V100} --estimate --trials 2 --log any.jsonl
        sed 's/"identity":{{/&"driver_version":11040,/' any.jsonl >old.jsonl"#
    ));
    let warns = |nvrtc: &str, flags: &str| {
        let built =
            folder.json(&format!("TUNE_NVRTC={nvrtc} tune build two.tasks {flags} -o libx.so"));
        built["warnings"].to_string().contains("nvidia-cuda-nvrtc-cu11")
    };
    let (new, both) = ("$TUNE_TEST_NVRTC12", "$TUNE_TEST_NVRTC12:$TUNE_TEST_NVRTC11");
    for flags in ["--log old.jsonl", &format!("{XAVIER} --target-host llvm")] {
        assert!(warns(new, flags) && !warns(both, flags), "{flags}");
    }
    assert!(!warns(new, "--log any.jsonl"));
}

#[test]
fn boards_whose_drivers_are_too_old_are_refused_at_once() {
    let folder = Folder::new();
    for target in ["nvidia/jetson-nano", "nvidia/jetson-tx2", "'cuda -arch=sm_62'"] {
        for command in ["two.tasks --estimate", "two.tasks", "build two.tasks -o libx.so"] {
            folder.fails(&format!("tune {command} --target {target}"), 2, "CUDA 10.2");
        }
    }
    assert!(!folder.ok("tune targets").contains("jetson-tx2"));
}

#[test]
fn machine_code_is_shown_where_there_is_a_disassembler() {
    if !has_variables(&["TUNE_NVRTC", "TUNE_NVDISASM"]) {
        return;
    }
    let folder = Folder::new();
    let show = "tune show two.tasks --task 0 --emit sass";
    for target in [XAVIER, "--target nvidia/nvidia-h100"] {
        let sass = folder.ok(&format!("{show} {target}"));
        let last = sass.rsplit("kernel_").next().unwrap();
        assert!(
            sass.starts_with("kernel_0:") && sass.contains("FFMA") && last.contains("STG"),
            "{sass}"
        );
    }
    folder.fails(&format!("TUNE_NVDISASM=absent {show} {V100}"), 1, "absent");
    folder.fails(show, 2, "another --target");
}
