//! ONNX's operators through built libraries: its own node tests, and random graphs.

use tune_testing::{python, seeds};

use crate::cuda::has_nvrtc;
use crate::folder::{Folder, has_tools};

const PEERS: &str = r#""$TUNE_TEST_PYTHON" "$REPOSITORY"/crates/import/tests/peers"#;

/// `TUNE_TEST_SEEDS` replaces the range, and then any number of operators will do.
fn agree_with_onnx_runtime(first: u64, count: u64, operators: u32, flags: &str) {
    let given = seeds(count);
    let (range, operators) =
        if given == (0..count) { (first..first + count, operators) } else { (given, 1) };
    let flags = format!("--seeds {range:?} --at-least {operators} {flags}");
    Folder::new().ok(&format!("{PEERS}/differential.py tune {flags}"));
}

#[test]
fn the_node_tests_pass_for_every_claimed_operator() {
    if python().is_some() {
        Folder::new().ok(&format!("{PEERS}/node_tests.py tune --at-least 1050"));
    }
}

#[test]
fn random_graphs_agree_with_onnx_runtime() {
    if python().is_some() {
        agree_with_onnx_runtime(0, 100, 120, "");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn random_graphs_agree_with_onnx_runtime_on_avx2() {
    if !is_x86_feature_detected!("avx2") {
        return tune_testing::skip("this processor lacks AVX2");
    }
    if python().is_some() {
        agree_with_onnx_runtime(100, 50, 100, "--target 'llvm -mcpu=haswell'");
    }
}

#[test]
fn random_graphs_agree_with_onnx_runtime_under_emulation() {
    if python().is_some() && has_nvrtc() && has_tools(&["c++"]) {
        agree_with_onnx_runtime(150, 10, 40, "--target nvidia/nvidia-v100 --device emulate");
    }
}

#[test]
fn random_graphs_agree_with_onnx_runtime_where_sizes_vary() {
    if python().is_some() {
        agree_with_onnx_runtime(200, 50, 100, "--varying");
    }
}

#[test]
fn a_cache_may_start_empty() {
    if python().is_some() {
        let printed = Folder::new().ok(&format!(
            "{PEERS}/onnx_cases.py cases; {PEERS}/run_built.py tune cases/empty_past"
        ));
        assert_eq!(printed, "1 passed, 0 failed\n");
    }
}
