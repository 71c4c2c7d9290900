//! Libraries for Vulkan, with its validation layers on.

use tune_testing::{VALIDATED, has_vulkan, python};

use super::STREAMS;
use crate::folder::{Folder, text};
use crate::libraries::models::agree_with_their_runtime;

const NO_DRIVER: &str = "VK_ICD_FILENAMES=absent.json VK_DRIVER_FILES=absent.json";

#[test]
fn every_shared_onnx_model_is_right() {
    if has_vulkan() {
        agree_with_their_runtime("onnx", "--model-seconds 0 --target vulkan", 6);
    }
}

#[test]
fn every_shared_float_tflite_model_and_a_quantised_one_are_right() {
    let models = [
        "dtln_model_2",
        "dtln_model_quant_2",
        "mediapipe_face_detection_short_range",
        "mlperf_pretrainedResnet",
        "tflm_trained_lstm",
        "mlperf_kws_ref_model",
    ];
    for model in models.iter().take_while(|_| has_vulkan()) {
        agree_with_their_runtime(
            &format!("tflite/{model}.tflite"),
            "--model-seconds 0 --target vulkan",
            1,
        );
    }
}

#[test]
fn streams_of_calls_agree() {
    if python().is_some() && has_vulkan() {
        let printed = Folder::new().ok(&format!(
            "{VALIDATED} {STREAMS} --target vulkan --jobs 1 --only 'endless|suppression|loops'"
        ));
        assert!(!printed.contains("Validation"), "{printed}");
    }
}

#[test]
fn tuning_takes_the_devices_limits_and_names_a_software_driver() {
    if !has_vulkan() {
        return;
    }
    let folder = Folder::new();
    let said = folder.shell(&format!("{VALIDATED} tune two.tasks --target vulkan --trials 4"));
    let said = text(&said.stdout) + &text(&said.stderr);
    assert!(said.contains("Next: tune build") && !said.contains("Validation"), "{said}");
    let device = folder.json("tune targets")["vulkan"]["detail"].as_str().unwrap().to_owned();
    let built = folder.json("tune build two.tasks --log tune.jsonl --strict -o libtwo.so");
    assert!(device.ends_with(built["target"].as_str().unwrap()), "{device}");
    let report =
        folder.json(&format!("{VALIDATED} tune bench libtwo.so --task 0 --profile --time 10ms"));
    assert!(report["layers"][0]["median_ms"].as_f64() > Some(0.0));
    let marks =
        [said.as_str(), &text(&folder.read("tune.jsonl")), report["machine"].as_str().unwrap()];
    assert_eq!(
        marks.map(|it| it.contains("a software driver on the CPU")),
        [device.contains("llvmpipe"); 3]
    );
    // Silence from the layers counts only if they are there.
    let loading = folder
        .ok(&format!("VK_LOADER_DEBUG=layer {VALIDATED} tune bench libtwo.so --time 1ms 2>&1"));
    assert!(
        loading.contains("VK_LAYER_KHRONOS_validation") && loading.contains("Insert"),
        "{loading}"
    );
}

#[test]
fn a_library_builds_with_no_driver_and_then_says_what_it_lacks() {
    let folder = Folder::new();
    folder.ok(&format!("{NO_DRIVER} tune build two.tasks --target vulkan -o libtwo.so; ! ldd libtwo.so $(command -v tune) | grep -i vulkan"));
    for command in ["tune bench libtwo.so", "tune two.tasks --target webgpu"] {
        folder.fails(&format!("{NO_DRIVER} {command}"), 1, "mesa-vulkan-drivers");
    }
    assert_eq!(folder.json(&format!("{NO_DRIVER} tune targets"))["vulkan"]["available"], false);
    assert!(
        folder.ok("tune show two.tasks --task 0 --target webgpu --emit wgsl").contains("@compute")
    );
    folder.write("wide.tasks", "task wide input x: float64[8] output y[i: 8] = x[i] * 2");
    folder.fails(
        "tune build wide.tasks --target vulkan -o libwide.so",
        1,
        "float64, which WGSL lacks",
    );
}

#[test]
fn a_lost_device_and_an_exceeded_limit_are_errors() {
    if !has_vulkan() {
        return;
    }
    let folder = Folder::new();
    folder.write("vast.tasks", "task vast input x: float32[1] output y[i: 2000000000] = x[0]");
    folder.ok(r#"tune build vast.tasks --target vulkan -o libvast.so
        tune build two.tasks --task 1 --target vulkan -o libtwo.so
        mkdir losing && cp "$(cc -print-file-name=libvulkan.so.1)" real.so
        cc -shared -fPIC -DREAL="\"$PWD/real.so\"" "$REPOSITORY/tests/cli/portable/losing_loader.c" -o losing/libvulkan.so.1"#);
    folder.fails(
        "tune bench libvast.so",
        1,
        "needs 8000000000 bytes in one buffer, and the limit of",
    );
    folder.fails(
        "LD_LIBRARY_PATH=losing LOST_AT=3 tune bench libtwo.so",
        1,
        "the Vulkan device was lost",
    );
    folder.fails("TUNE_VULKAN_DEVICE=99 tune bench libtwo.so", 1, "TUNE_VULKAN_DEVICE is `99`");
}
