//! Bad files and options get an error that names the place and the cause.

use std::fs;
use std::path::Path;

use tune_import::{ImportError, ImportOptions, Remedy, import_model};

use crate::case::{fixed, folders, generate};

fn refusal(model: &Path, options: &ImportOptions) -> ImportError {
    let error = import_model(model, options).map(drop).unwrap_err();
    assert!(error.to_string().starts_with(model.to_str().unwrap()), "{error}");
    error
}

#[test]
fn bad_onnx_and_tflite_models_name_the_cause() {
    let Some(out) = generate("refused_cases.py", &[]) else { return };
    let folders = folders(out.path());
    assert!(!folders.is_empty());
    for folder in folders {
        let model = ["model.onnx", "model.tflite"].map(|name| folder.join(name));
        let message =
            refusal(model.iter().find(|file| file.exists()).unwrap(), &Default::default()).cause;
        for part in fs::read_to_string(folder.join("error.txt")).unwrap().lines() {
            assert!(message.contains(part), "`{part}` is not in: {message}");
        }
    }
}

#[test]
fn input_shapes_must_fit_the_declared_ones() {
    let Some(model) = tune_testing::shared("data/onnx/yunet_s_dynamic.onnx") else { return };
    let given = |name: &str, shape: &[i64]| {
        let input_shapes = [(name.into(), fixed(shape))].into();
        refusal(&model, &ImportOptions { input_shapes, ..Default::default() })
    };
    let example = "input:[N,3,N,N]".into();
    let open = refusal(&model, &Default::default());
    assert_eq!(open.remedy, Some(Remedy::Missing { example }));
    let ImportError { cause: message, remedy, .. } = given("input", &[1, 4, 64, 64]);
    assert_eq!(remedy, Some(Remedy::Unfit { given: "[1, 4, 64, 64]".into() }));
    assert!(message.contains("`input` has the shape [batch, 3, height, width]"), "{message}");
    assert!(
        given("image", &[1, 3, 64, 64]).cause.contains("no input `image`; the model has `input`")
    );
    assert!(
        given("input", &[1, 3, 1 << 20, 1 << 20]).cause.contains("more than 2147483647 elements")
    );
}

#[test]
fn an_empty_image_is_refused() {
    let Some(model) = tune_testing::shared("data/darknet/yolov3-tiny.cfg") else { return };
    let input_shapes = [("input".into(), fixed(&[1, 3, 0, 32]))].into();
    let error = refusal(&model, &ImportOptions { input_shapes, ..Default::default() });
    assert!(error.cause.contains("must not be empty"), "{error}");
    assert_eq!(error.remedy, Some(Remedy::Unfit { given: "[1, 3, 0, 32]".into() }));
}

/// Each is refused or read, without a panic.
#[test]
fn cut_and_damaged_models_are_survived() {
    let models =
        ["onnx/zoo_mnist.onnx", "tflite/mlperf_kws_ref_model.tflite", "darknet/yolov3-tiny.cfg"];
    let folder = tempfile::tempdir().unwrap();
    for name in models {
        let Some(source) = tune_testing::shared(&format!("data/{name}")) else { return };
        let (bytes, path) =
            (fs::read(&source).unwrap(), folder.path().join(source.file_name().unwrap()));
        let weights = Some(folder.path().join("short.weights"));
        fs::write(folder.path().join("short.weights"), [0; 64]).unwrap();
        let options = ImportOptions {
            weights: weights.filter(|_| name.ends_with("cfg")),
            ..Default::default()
        };
        for step in 1..40 {
            let place = bytes.len() * step / 40;
            fs::write(&path, &bytes[..place]).unwrap();
            refusal(&path, &options);
            let mut damaged = bytes.clone();
            damaged[place] ^= 1 << (step % 8);
            fs::write(&path, damaged).unwrap();
            drop(import_model(&path, &options));
        }
    }
}
