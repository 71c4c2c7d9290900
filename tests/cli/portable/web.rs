//! JavaScript modules.

use tune_testing::{has_node, has_vulkan, python, repository, shared, skip};

use super::STREAMS;
use crate::folder::{Folder, has_tools};
use crate::libraries::models::agree_with_their_runtime;

const HERE: &str = r#""$REPOSITORY"/tests/cli/portable"#;

fn has_packages() -> bool {
    let has = repository("node_modules").exists();
    if !has {
        skip("`npm ci` has not been run");
    }
    has && has_node()
}

#[test]
fn every_shared_model_is_right_on_wasm() {
    if has_node() {
        agree_with_their_runtime("onnx", "--model-seconds 0 --target wasm", 6);
        agree_with_their_runtime("tflite", "--model-seconds 0 --target wasm --threads 1", 8);
    }
}

#[test]
fn streams_of_calls_agree_on_wasm() {
    if python().is_some() && has_node() {
        Folder::new().ok(&format!(
            "{STREAMS} --target wasm --jobs 1 --only 'cache|endless|suppression|loops|lstm'"
        ));
    }
}

#[test]
fn streams_of_calls_agree_on_webgpu() {
    if python().is_some() && has_packages() && has_tools(&["chromium"]) {
        Folder::new().ok(&format!("{STREAMS} --target webgpu --jobs 1 --only 'suppression'"));
    }
}

#[test]
fn a_model_is_tuned_verified_built_and_timed_in_node() {
    if shared("data/onnx").is_none() || !has_node() {
        return;
    }
    let folder = Folder::new();
    let said = folder.ok(r#"cp "$SHARED/data/onnx/zoo_mnist.onnx" m.onnx; tune m.onnx --target wasm --threads 2 --trials-per-task 2 2>&1"#);
    assert!(said.contains("-o tuned.mjs"), "{said}");
    assert_eq!(folder.json("tune verify m.onnx")["network"]["ok"], true);
    let built = folder.json("tune build m.onnx --log tune.jsonl --strict -o 'out/a #1?.mjs'");
    assert_eq!(
        [&built["target"], &built["data"], &built["header"]],
        ["wasm -num-cores=2", "out/a #1?.wasm", "out/a #1?.d.ts"]
    );
    let report = folder.json("tune bench out/*.mjs --time 10ms --profile --device local");
    assert!(
        report["machine"].as_str().unwrap().contains("V8")
            && report["layers"][0]["median_ms"].as_f64() > Some(0.0)
    );
    folder.fails("tune build m.onnx --log tune.jsonl -o libm.so", 2, "ends in .mjs");
    folder.fails("tune build m.onnx -o m.mjs", 2, "for the targets `wasm` and `webgpu`");
    folder.fails("TUNE_NODE=absent tune bench out/*.mjs", 1, "install nodejs");
    folder.fails(
        "TUNE_NODE=true tune m.onnx --target wasm --log other.jsonl",
        1,
        "Node 18 or later",
    );
}

#[test]
fn a_module_leaves_darknets_weights_alone() {
    let folder = Folder::new();
    folder.write("two.weights", "trained");
    let built = folder.json("tune build two.tasks --target webgpu -o two.mjs");
    assert_eq!(built["data"], "two.weights.bin");
    assert_eq!(folder.read("two.weights"), b"trained");
}

#[test]
fn a_module_keeps_its_promises_and_its_types() {
    if python().is_none() || !has_packages() {
        return;
    }
    Folder::new().ok(&format!(
        r#""$TUNE_TEST_PYTHON" {HERE}/hostile.py
        tune build hostile.onnx --target wasm --dims rows=1..9,columns=1..5 -o hostile.mjs
        tune build two.tasks --target wasm --threads 2 -o two.mjs
        tune build two.tasks --target 'wasm -mattr=+relaxed-simd' -o relaxed.mjs
        tune build two.tasks --target webgpu -o gpu.mjs
        cp {HERE}/interface.mjs {HERE}/typed.mts .
        node interface.mjs
        "$REPOSITORY/node_modules/.bin/tsc" --strict --noEmit --module nodenext --lib es2022,dom typed.mts hostile.d.ts two.d.ts"#
    ));
}

#[test]
fn the_example_page_classifies_a_drawn_digit_in_chromium() {
    if shared("data/onnx").is_none()
        || !has_vulkan()
        || !has_packages()
        || !has_tools(&["chromium"])
    {
        return;
    }
    Folder::new().ok(&format!(
        r#"cp "$SHARED/data/onnx/zoo_mnist.onnx" m.onnx; cp "$REPOSITORY"/examples/digits/{{index.html,page.mjs}} .
        tune build m.onnx --target wasm --threads 2 -o mnist_wasm.mjs
        tune m.onnx --target vulkan --trials-per-task 1
        tune build m.onnx --target webgpu --log tune.jsonl --strict -o mnist_webgpu.mjs
        echo 'task vast input x: float32[1] output y[i: 2000000000] = x[0]' >vast.tasks
        tune build vast.tasks --target webgpu -o vast.mjs
        node {HERE}/page.mjs "${{TUNE_TEST_SCREENSHOTS:-.}}""#
    ));
}
