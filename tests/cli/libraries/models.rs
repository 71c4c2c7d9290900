//! Whole models, from their files to their answers.

use tune_testing::{VALIDATED, python, shared};

use crate::folder::{Folder, has_tools, text};

/// Builds every model in a folder of `../shared/data`, and holds it to its own runtime's answers.
pub fn agree_with_their_runtime(models: &str, flags: &str, count: usize) {
    let (Some(_), Some(_)) = (python(), shared(&format!("data/{models}"))) else { return };
    let table = Folder::new().ok(&format!(
        r#"PYTHONPATH="$REPOSITORY" {VALIDATED} "$TUNE_TEST_PYTHON" -m benches.compare "$SHARED/data/{models}" \
            --tune "$(command -v tune)" --folder . --rounds 0 {flags}"#
    ));
    assert_eq!(table.lines().filter(|line| line.starts_with("| ")).count(), 1 + count, "{table}");
    assert!(!table.contains("Validation"), "{table}");
}

#[test]
fn onnx_models_agree_with_onnx_runtime() {
    agree_with_their_runtime("onnx", "--model-seconds 0", 6);
}

#[test]
fn a_tuned_model_agrees_with_onnx_runtime() {
    agree_with_their_runtime("onnx/pytorch_mnist.onnx", "--model-seconds 3", 1);
}

#[test]
fn verify_checks_a_whole_network() {
    if shared("data/onnx").is_some() {
        let folder = Folder::new();
        folder.ok(r#"cp "$SHARED/data/onnx/zoo_mnist.onnx" m.onnx; tune m.onnx --trials 3"#);
        assert_eq!(folder.json("tune verify m.onnx")["network"]["ok"], true);
    }
}

#[test]
fn tflite_models_agree_with_litert() {
    agree_with_their_runtime("tflite", "--model-seconds 0", 8);
}

#[test]
fn yolo_agrees_with_opencv() {
    agree_with_their_runtime("darknet/yolo-fastest-1.1.cfg", "--model-seconds 0", 1);
}

#[test]
fn hostile_tensor_names_stay_text() {
    let (Some(_), true) = (python(), has_tools(&["c++"])) else { return };
    let folder = Folder::new();
    folder.write(
        "make.py",
        r#"
import numpy as np, onnx
from onnx import helper
x, y = '*/\n#error x=??/\\', '"); abort(); /* é %s'
ports = [[helper.make_tensor_value_info(name, 1, [2, 3])] for name in (x, y)]
graph = helper.make_graph([helper.make_node("Neg", [x], [y], name=x)], "g", *ports)
onnx.save(helper.make_model(graph), "hostile.onnx")
np.savez_compressed("in.npz", **{x: np.arange(6, dtype="float32").reshape(3, 2).T})
"#,
    );
    folder.ok(r#"
        "$TUNE_TEST_PYTHON" make.py
        tune build hostile.onnx -o libhostile.so
        cc -std=c89 -trigraphs -Wall -pedantic -Werror -fsyntax-only hostile.h
        c++ -Wall -pedantic -Werror -fsyntax-only -x c++ hostile.h
        tune run libhostile.so --inputs in.npz --outputs out.npz
        "$TUNE_TEST_PYTHON" -c 'import numpy as np
(name, y), = np.load("out.npz").items()
assert name.endswith("é %s") and y.tolist() == [[0, -2, -4], [-1, -3, -5]]'"#);
    let profile = folder.json("tune bench libhostile.so --profile --time 10ms");
    assert!(profile["layers"][0]["name"].as_str().unwrap().starts_with("*/\n"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_cross_built_model_runs_on_aarch64_and_an_old_glibc() {
    let tools = has_tools(&["aarch64-linux-gnu-g++", "qemu-aarch64"]);
    let (Some(_), Some(_), true) = (python(), shared("data/onnx"), tools) else { return };
    let folder = Folder::new();
    let build = r#"tune build "$SHARED/data/onnx/zoo_mnist.onnx" -o libmnist.so \
        --target "llvm -mtriple=aarch64-linux-gnu -mcpu=carmel""#;
    folder.fails(&format!("{build} --cross-compiler cc"), 1, "the target is aarch64");
    let printed = folder.ok(&format!(
        r#"{build} >&2
        aarch64-linux-gnu-g++ "$REPOSITORY/examples/mnist/classify.cpp" -I. -L. -lmnist -o classify
        "$TUNE_TEST_PYTHON" "$REPOSITORY/examples/mnist/digits.py" 3 three.pgm
        qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=. ./classify three.pgm"#
    ));
    assert_eq!(printed, "three.pgm: 3\n");
    let needs = folder.ok("readelf -V libmnist.so");
    let minor = |rest: &str| rest[..2].trim().parse::<u32>().unwrap();
    assert!(needs.split("Name: GLIBC_2.").skip(1).map(minor).max().unwrap() <= 31, "{needs}");
    assert!(text(&folder.shell("tune bench libmnist.so").stderr).contains("--device"));
}
