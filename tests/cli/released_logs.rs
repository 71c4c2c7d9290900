//! A model and a log that built under a release still build, with the log's schedules.
//!
//! The logs in `tests/frozen/v1.models` were written by the first release, and never change.

use serde_json::{Value, json};
use tune_testing::{python, shared};

use crate::cuda::has_nvrtc;
use crate::edges::folder_with;
use crate::folder::Folder;

/// Builds `input` from the CPU's and the GPU's log called `name`.
fn still_builds(folder: &Folder, name: &str, input: &str) {
    folder.ok(r#"cp "$REPOSITORY"/tests/frozen/v1.models/* ."#);
    let kinds = [("cpu", cfg!(target_arch = "x86_64")), ("cuda", has_nvrtc())];
    for (kind, _) in kinds.into_iter().filter(|(_, can_build)| *can_build) {
        let log = format!("--log {name}.{kind}.jsonl");
        let built = folder.json(&format!("tune build {input} {log} --strict -o libmodel.so"));
        assert!(built["tuned"].as_array().unwrap().len() >= 3, "{built}");
        // A record that gave way to a slower one, or that counts as another device's, is warned of.
        let is_of_records = |warning: &Value| warning.as_str().unwrap().contains("record");
        assert!(!built["warnings"].as_array().unwrap().iter().any(is_of_records), "{built}");
    }
}

#[test]
fn float_and_qdq_onnx() {
    if python().is_some() {
        let folder = Folder::new();
        folder.ok(r#"PYTHONPATH="$REPOSITORY/crates/import/tests/peers" \
            "$TUNE_TEST_PYTHON" "$REPOSITORY/tests/frozen/v1.models/make.py""#);
        still_builds(&folder, "float", "float.onnx");
        still_builds(&folder, "qdq", "qdq.onnx");
    }
}

#[test]
fn int8_tflite() {
    if shared("data/tflite").is_some() {
        still_builds(
            &Folder::new(),
            "int8",
            r#""$SHARED/data/tflite/mlperf_kws_ref_model.tflite""#,
        );
    }
}

#[test]
fn darknet() {
    still_builds(&Folder::new(), "darknet", "darknet.cfg");
}

#[test]
fn a_dump() {
    if shared("data/dumps").is_some() {
        still_builds(&Folder::new(), "dump", r#""$SHARED/data/dumps/ops.task.pkl""#);
    }
}

/// The release had tasks for TopK and CumSum, and a Sign that lost NaN.
#[test]
fn corrected_operators_and_routines_need_no_record() {
    let (Some(folder), true) = (folder_with("revised"), cfg!(target_arch = "x86_64")) else {
        return;
    };
    let strict = "tune build cases.onnx --strict -o libmodel.so --log";
    let built =
        folder.json(&format!(r#"{strict} "$REPOSITORY/tests/frozen/v1.models/revised.cpu.jsonl""#));
    // The lookup with its LayerNorm, and the products with Mish and with Softplus, keep theirs.
    assert_eq!(built["tuned"], json!([0, 1, 2, 3]), "{built}");
    assert!(built["warnings"].to_string().contains("in another way"), "{built}");

    folder.ok("tune cases.onnx --tasks 0-3 --trials-per-task 1 --estimate");
    folder.fails(&format!("{strict} tune.jsonl"), 1, "has no record");
}
