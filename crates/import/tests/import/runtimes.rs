//! Agreement with ONNX Runtime, LiteRT's reference kernels and OpenCV.

use std::path::PathBuf;

use rayon::prelude::*;
use tune_testing::shared_files;

use crate::case::{Case, Tolerance, folders, generate};

const TOLERANCE: Tolerance =
    Tolerance { relative: 0.0, of_largest: 1e-4, integer_steps: 1.0, ignores_zeros: false };

fn assert_agreement(script: &str, arguments: &[PathBuf]) {
    let Some(out) = generate(script, arguments) else { return };
    let mismatch = |folder: &PathBuf| {
        let case = Case::read(folder).unwrap();
        let integer_steps = if case.name.starts_with("exact") { 0.0 } else { 1.0 };
        // OpenCV's region layer always zeroes the scores of overlapping boxes.
        let ignores_zeros = case.name == "yolov2";
        let tolerance = Tolerance { integer_steps, ignores_zeros, ..TOLERANCE };
        match case.import() {
            Ok(network) => case.mismatch(&network, tolerance),
            Err(error) => Some(error.to_string()),
        }
    };
    let folders = folders(out.path());
    assert!(!folders.is_empty());
    let mismatches: Vec<String> = folders.par_iter().filter_map(mismatch).collect();
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn seeded_onnx_models_agree() {
    assert_agreement("onnx_cases.py", &[]);
}

#[test]
fn public_onnx_models_agree() {
    let Some(files) = shared_files("data/onnx", ".onnx") else { return };
    assert_agreement("onnx_cases.py", &files);
}

#[test]
fn seeded_tflite_models_agree() {
    assert_agreement("tflite_cases.py", &[]);
}

#[test]
fn public_tflite_models_agree() {
    let Some(files) = shared_files("data/tflite", ".tflite") else { return };
    assert_agreement("tflite_cases.py", &files);
}

#[test]
fn darknet_models_agree() {
    let Some(files) = shared_files("data/darknet", ".cfg") else { return };
    assert_agreement("darknet_cases.py", &[vec!["32".into()], files].concat());
}
