//! Libraries with varying shapes, branches, loops and state.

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
