//! Libraries with varying shapes, branches, loops and state.

use serde_json::json;
use tune_testing::{python, shared};

use crate::folder::{Folder, has_variables};

const STREAMS: &str =
    r#""$TUNE_TEST_PYTHON" "$REPOSITORY"/crates/import/tests/peers/varying.py tune"#;

#[test]
fn streams_of_calls_agree_with_the_runtimes() {
    if python().is_some() {
        Folder::new().ok(STREAMS);
    }
}

#[test]
fn streams_of_calls_agree_once_tuned() {
    if python().is_some() {
        Folder::new().ok(&format!("{STREAMS} --trials 24 --only 'ranges|cache|loops'"));
    }
}

#[test]
fn streams_of_calls_agree_on_the_stand_in_for_a_gpu() {
    if python().is_some() && has_variables(&["TUNE_NVRTC"]) {
        let flags = "--target nvidia/nvidia-v100 --jobs 1 --only 'cache|endless|suppression'";
        Folder::new().ok(&format!(r#""$REPOSITORY/tests/stand_in/run" {STREAMS} {flags}"#));
    }
}

#[test]
fn a_published_wake_word_model_agrees_over_a_stream() {
    if let (Some(_), Some(model)) = (python(), shared("data/stateful/micro_wake_word_vad.tflite")) {
        Folder::new().ok(&format!("{STREAMS} --only wake_word --files '{}'", model.display()));
    }
}

/// A folder with these models of `varying_models.py`, and what that printed.
pub fn folder_with(models: &str) -> Option<(Folder, String)> {
    python().map(|_| {
        let (folder, script) = (Folder::new(), "tests/cli/libraries/varying_models.py");
        let printed = folder.ok(&format!(r#""$TUNE_TEST_PYTHON" "$REPOSITORY/{script}" {models}"#));
        (folder, printed)
    })
}

#[test]
fn the_c_interface_keeps_its_promises() {
    let Some((folder, _)) = folder_with("language") else { return };
    folder.ok(r#"
        tune build language.onnx --dims new=1..4,past=0..8 --state 'present_*=past_*' -o liblanguage.a
        cc -Wall -Wextra -pedantic -Werror "$REPOSITORY/tests/cli/libraries/varying.c" -I. \
            liblanguage.a -pthread -lm -Wl,--wrap=malloc,--wrap=calloc,--wrap=mmap -o check
        ./check"#);
}

#[test]
fn run_and_bench_take_any_shape_in_the_range() {
    let Some((folder, _)) = folder_with("dense") else { return };
    let built = folder.json("tune build dense.onnx --dims rows=2..300 -o libdense.so");
    let x = &built["entries"][0]["inputs"][0];
    assert_eq!((&x["shape"], &x["varying"][0]["low"]), (&json!([300, 32]), &json!(2)));
    let ran = folder.json("tune run libdense.so --inputs in.npz --expect want.npz -o out.npz");
    assert_eq!(ran["outputs"][0]["shape"], json!([5, 16]));
    folder.ok("tune run libdense.so --inputs in.npz --expect out.npz --tolerance 0");
    folder.fails("tune run libdense.so --inputs in.npz --expect shorter.npz", 3, "not [4, 16]");

    let bench = "tune bench libdense.so --time 1ms --profile --input-shapes";
    let report = folder.json(&format!("{bench} x:77x32"));
    assert_eq!(report["signatures"][0]["inputs"][0], "float32[77, 32]");
    assert!(
        report["layers"].as_array().unwrap().iter().all(|it| it["median_ms"].as_f64() > Some(0.0))
    );
    folder.fails(&format!("{bench} x:1x32"), 2, "must be [2..300, 32], not [1, 32]");
    folder.fails(&format!("{bench} x:2..3x32"), 2, "one size is timed");
}

#[test]
fn a_log_remembers_the_shapes_and_serves_verify() {
    let Some((folder, _)) = folder_with("dense") else { return };
    let flags = "--dims rows=1..40 --input-values gain=2 --model-outputs y";
    folder.ok(&format!("tune dense.onnx {flags} --trials-per-task 2"));
    folder.ok(&format!("tune build dense.onnx {flags} --log tune.jsonl --strict -o a/libm.so"));
    folder.ok("tune build dense.onnx --log tune.jsonl --strict -o b/libm.so");
    assert!(folder.read("a/libm.so") == folder.read("b/libm.so"));
    assert_eq!(folder.json("tune verify dense.onnx --log tune.jsonl")["network"]["ok"], true);
    folder.ok(
        "tune report tune.jsonl -o report.html; tune tasks dense.onnx --dims rows=1..40 -o m.tasks",
    );
    folder.fails("tune build m.tasks -o libm.so", 2, "vary");
}

#[test]
fn samples_of_one_shape_calibrate_a_range() {
    let Some((folder, _)) = folder_with("dense") else { return };
    let flags = "--dims rows=1..40 --precision int8 --calibration samples.npz";
    let error = folder.json(&format!("tune build dense.onnx {flags} -o libm.so"))["error"].as_f64();
    assert!(error > Some(1e-4) && error < Some(0.05), "{error:?}");
    folder.ok("tune run libm.so --inputs in.npz --expect want.npz --tolerance 0.3");
}

#[test]
fn every_spelling_of_the_flags_reads_alike() {
    let Some((folder, _)) = folder_with("dense") else { return };
    let read = |flags: &str| folder.ok(&format!("tune tasks dense.onnx {flags} -o /dev/stdout"));
    let plain = read("--dims rows=1..9 --input-values gain=2 --model-outputs y,next");
    for flags in [
        r#"--dims ' "rows" = 1 .. 9, ' --input-values 'gain = [2.0]' --model-outputs ' y , next,'"#,
        "--dims $'rows=1..9\\r\\n' --input-values gain=2e0 --model-outputs y --model-outputs next",
        "--input-shapes x:1..9X32 --input-values 'gain=(+2);'",
    ] {
        assert_eq!(read(flags), plain, "{flags}");
    }
}

#[test]
fn bad_flags_name_their_cause() {
    let Some((folder, _)) = folder_with("dense") else { return };
    for (flags, status, cause) in [
        ("--dims rows", 2, "expected NAME=VALUE"),
        ("--dims rows=9..1", 2, "a rising range"),
        ("--dims rows=1-9", 2, "not `1-9`"),
        ("--dims rows=1,rows=2", 2, "given twice"),
        ("--dims Rows=1", 1, "no dimension `Rows`; the model's inputs have `rows`"),
        ("--dims rows=1..9999999999", 1, "2147483647 elements"),
        ("--dims rows=1 --input-values gain=high", 1, "`high` is no value of float32"),
        ("--dims rows=1 --input-values x=[1,2]", 1, "was given 2 values"),
        ("--dims rows=1 --input-values loss=1", 1, "no input `loss`"),
        ("--dims rows=1 --model-outputs z", 1, "`z`"),
        ("--dims rows=1 --state y=x", 1, "the state `x` is float32 [1, 32]"),
        ("--dims rows=1 --state 'n*=x'", 2, "one `*` on each side"),
        ("--dims rows=1 --state next=z", 1, "no input `z`"),
        ("--dims rows=1 --max-extent 0", 2, "from 1 to"),
    ] {
        folder.fails(&format!("tune tasks dense.onnx {flags}"), status, cause);
    }
}

#[test]
fn a_refusal_says_where_to_cut() {
    let Some((folder, _)) = folder_with("refused") else { return };
    folder.fails("tune tasks refused.onnx", 1, "cut the model there with --model-outputs b\n");
    folder.ok("tune tasks refused.onnx --model-outputs b");
}

#[test]
fn random_numbers_have_their_distributions_and_repeat_from_the_start() {
    let Some((folder, _)) = folder_with("noise") else { return };
    folder.ok(r#"
        tune build noise.onnx --dims n=1..50000 -o libnoise.so
        tune run libnoise.so --inputs x.npy -o out.npz
        tune run libnoise.so --inputs x.npy --threads 1 --expect out.npz --tolerance 0
        "$TUNE_TEST_PYTHON" -c "import numpy as np
normal, uniform = np.load('out.npz').values()
found = [normal.mean(), normal.std(), np.mean(abs(normal - 3) < 2), uniform.mean(), uniform.min(), uniform.max()]
found += [np.corrcoef(a, b)[0, 1] for a, b in [(normal, uniform), (uniform[1:], uniform[:-1])]]
assert np.allclose(found, [3, 2, 0.683, 1, -1, 3, 0, 0], 0, 0.03), found""#);
}
