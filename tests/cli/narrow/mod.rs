//! Narrow types: converted models, `--precision`, calibration and bounds on the error.

use tune_testing::python;

use crate::cuda::has_nvrtc;
use crate::folder::{Folder, text};
use crate::remote::emulated_board;

const MODELS: &str = r#"PYTHONPATH="$REPOSITORY/crates/import/tests/peers" \
    "$TUNE_TEST_PYTHON" "$REPOSITORY/tests/cli/narrow/models.py""#;
const RUN: &str = "tune run libm.so --inputs in.npz --expect want.npz";
const INT8: &str = "--precision int8 --calibration samples.npz";

fn folder_with(network: &str) -> Option<Folder> {
    python().map(|_| {
        let folder = Folder::new();
        folder.ok(&format!("{MODELS} {network}"));
        folder
    })
}

/// Builds, and checks that the answer is within the tolerance of float32's but is not float32's.
fn assert_narrowed(folder: &Folder, flags: &str, device: &str, tolerance: f64) {
    folder.ok(&format!(
        "tune build m.onnx {flags} -o libm.so; {RUN} {device} --tolerance {tolerance}"
    ));
    folder.fails(&format!("{RUN} {device} --tolerance 1e-5"), 3, "");
}

#[test]
fn each_form_of_each_layer_agrees_with_onnx_runtime() {
    let Some(_) = python() else { return };
    let forms = ["qdq", "qdqs8", "qop", "dynamic", "fp16", "blocks", "choice"];
    let operators = forms.map(|form| Folder::new().ok(&format!("{MODELS} {form}"))).concat();
    let page = std::fs::read_to_string(tune_testing::repository("docs/operators.md")).unwrap();
    for claimed in page.split("`com.microsoft.").skip(1).filter_map(|rest| rest.split('`').next()) {
        assert!(operators.split_whitespace().any(|it| it == claimed), "{claimed}: {operators}");
    }
}

#[test]
fn each_precision_is_near_float32_and_makes_a_smaller_library() {
    for network in ["convolutional", "transformer"] {
        let Some(folder) = folder_with(network) else { return };
        folder.ok(&format!("tune build m.onnx -o libm.so; {RUN} --tolerance 1e-5"));
        let wide = folder.read("libm.so").len();
        for (flags, dtype, tolerance) in [
            ("--precision bfloat16", "bfloat16", 0.02),
            ("--precision float16", "float16", 0.003),
            (INT8, "int8", 0.05),
            ("--weight-precision float16", "float16", 0.003),
            ("--weight-precision int8", "int8", 0.02),
            ("--weight-precision int4", "int4", 0.25),
        ] {
            assert_narrowed(&folder, flags, "", tolerance);
            assert!(folder.read("libm.so").len() < wide, "{network} {flags}");
            folder
                .ok(&format!("tune tasks m.onnx {flags} -o m.tasks; grep -q ': {dtype}' m.tasks"));
        }
    }
}

#[test]
fn a_log_keeps_the_types_and_the_calibration() {
    let Some(folder) = folder_with("convolutional") else { return };
    folder
        .ok(&format!("tune m.onnx {INT8} --trials-per-task 2; tune best tune.jsonl -o best.jsonl"));
    assert_eq!(folder.json("tune verify m.onnx")["network"]["ok"], true);
    folder.ok("rm samples.npz");
    let built = folder.json("tune build m.onnx --log best.jsonl --strict -o libm.so");
    assert!((1e-4..0.05).contains(&built["error"].as_f64().unwrap()), "{built}");
    assert_narrowed(&folder, "--log best.jsonl --strict", "", 0.05);
}

#[test]
fn the_error_stays_within_its_bound_and_a_looser_one_narrows_more() {
    let Some(folder) = folder_with("convolutional") else { return };
    let error_within = |bound: f64| {
        let built =
            folder.json(&format!("tune build m.onnx {INT8} --max-error {bound} -o libm.so"));
        folder.ok(&format!("{RUN} --tolerance {bound}"));
        let error = built["error"].as_f64().unwrap();
        assert!(error > 0.0 && error <= bound, "{built}");
        error
    };
    // Only some layers can then be bytes, whether or not this CPU has halves for the rest.
    error_within(0.9 * error_within(0.2));
    let said =
        folder.shell("tune build m.onnx --calibration samples.npz --max-error 20% -o libm.so");
    assert!((text(&said.stdout) + &text(&said.stderr)).contains("Error against float32"));
}

#[test]
fn bad_samples_and_bounds_are_explained() {
    let Some(folder) = folder_with("convolutional") else { return };
    for (array, message) in [
        ("x[0]", "must be [N, 1, 3, 16, 16]"),
        ("x[..., 1:]", "they are [3, 1, 3, 16, 15]"),
        ("x[:0]", "no samples"),
        ("x * np.float32('nan')", "must be finite"),
        ("x * np.float32(3e38)", "finite"),
    ] {
        folder.ok(&format!(
            r#""$TUNE_TEST_PYTHON" -c "import numpy as np; x = np.load('samples.npz')['x0']; np.savez('bad', x0={array})""#
        ));
        let build = "tune build m.onnx --precision int8 --calibration bad.npz -o libm.so";
        [message, "bad.npz"].iter().for_each(|said| folder.fails(build, 1, said));
    }
    for (flags, status, message) in [
        ("--precision int8", 2, "--calibration"),
        ("--max-error 1%", 2, "--calibration"),
        ("--calibration samples.npz --max-error much", 2, "much"),
        ("--calibration samples.npz --max-error 1e-7", 1, "no mix of narrow types"),
    ] {
        folder.fails(&format!("tune build m.onnx {flags} -o libm.so"), status, message);
    }
    assert!(!folder.path("libm.so").exists());
}

#[test]
fn a_target_without_the_instructions_says_what_it_does_instead() {
    let Some(folder) = folder_with("transformer") else { return };
    let warnings = |cpu: &str| {
        let target = format!("--target 'llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}'");
        text(
            &folder
                .shell(&format!("tune m.onnx --precision bfloat16 {target} --estimate --trials 1"))
                .stderr,
        )
    };
    assert!(warnings("core-avx2").contains("is multiplied in float32"));
    assert!(!warnings("znver4").contains("is multiplied in float32"));
}

#[test]
fn whole_networks_are_right_on_emulated_tensor_cores() {
    for (network, gpu, flags, instruction, tolerance) in [
        ("convolutional", "nvidia-v100", "--precision float16", "mma.m8n8k4", 0.003),
        ("transformer", "nvidia-v100", "--precision float16", "mma.m8n8k4", 0.003),
        ("transformer", "nvidia-h100", "--precision float16", "mma.m16n8k16", 0.003),
        ("convolutional", "nvidia-h100", INT8, "mma.m16n8k32", 0.05),
        ("convolutional", "jetson-agx-xavier", INT8, "wmma.m8n32k16", 0.05),
    ] {
        let (Some(folder), true) = (folder_with(network), has_nvrtc()) else { return };
        assert_narrowed(
            &folder,
            &format!("{flags} --target nvidia/{gpu}"),
            "--device emulate",
            tolerance,
        );
        folder.ok(&format!(r#"grep -qF '"{instruction}' libm.so"#));
    }
}

#[test]
fn neon_networks_and_sampled_programs_are_right_under_qemu() {
    let (Some(folder), Some(board)) = (folder_with("convolutional"), emulated_board()) else {
        return;
    };
    for (cpu, flags, instruction, tolerance) in [
        ("carmel", "--precision float16", "fmla.8h", 0.01),
        ("carmel", INT8, "int8", 0.05),
        ("cortex-a76", INT8, "sdot", 0.05),
    ] {
        let flags = format!("{flags} --target 'llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}'");
        assert_narrowed(&folder, &flags, &board, tolerance);
        folder.ok(&format!(r#"grep -qF '"{instruction}' libm.so"#));
        folder.ok(&format!(
            "tune tasks m.onnx {flags} -o m.tasks; rm -f tune.jsonl
            tune m.tasks --target 'llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}' --estimate --strategy random --trials-per-task 2"
        ));
        let verified = folder.json(&format!("tune verify m.tasks {board}"));
        assert!(verified["ok"].as_u64() > Some(10) && verified["wrong"] == 0, "{verified}");
    }
}
