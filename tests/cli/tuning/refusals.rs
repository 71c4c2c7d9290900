//! What ends a run before its first trial.

use super::{folder, trials};

#[test]
fn bad_usage_is_named() {
    let folder = folder();
    for (flags, message) in [
        ("--time soon", "such as 90s"),
        ("--trials 0", "--trials"),
        ("--tasks 4", "there is no task 4"),
        ("--target abacus", "abacus"),
        ("--target nvidia/nvidia-v100 --device emulate", "cannot time"),
    ] {
        folder.fails(&format!("tune matmul.tasks {flags}"), 2, message);
    }
    assert!(!folder.path("tune.jsonl").exists());
}

#[test]
fn a_missing_tool_or_a_bad_file_is_named() {
    let folder = folder();
    folder.write("empty.pkl", "");
    folder.write("notes.txt", "not a log\n");
    for (arguments, message) in [
        ("empty.pkl", "empty.pkl"),
        ("matmul.tasks --llvm nowhere.so", "nowhere.so"),
        ("matmul.tasks --log no/such/folder.jsonl", "no/such/folder.jsonl"),
        ("matmul.tasks --log notes.txt --fresh", "not a log"),
        ("matmul.tasks --from absent.jsonl", "absent.jsonl"),
        ("matmul.tasks --cost-model notes.txt", "not a cost model"),
        ("matmul.tasks --log /dev/full", "No space left"),
    ] {
        folder.fails(&format!("tune {arguments} --trials 4"), 1, message);
    }
    assert!(!folder.path("tune.jsonl").exists());
    assert_eq!(folder.read("notes.txt"), b"not a log\n");
}

#[test]
fn a_missing_or_unfit_shape_names_its_flag() {
    let Some(_) = tune_testing::python() else { return };
    let folder = folder();
    folder.write(
        "make.py",
        r#"
import onnx, onnx.parser
onnx.save(onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
    relu (float[batch, 3] x) => (float[batch, 3] y) { y = Relu(x) }'''), "relu.onnx")
"#,
    );
    folder.ok(r#""$TUNE_TEST_PYTHON" make.py"#);
    folder.fails("tune relu.onnx", 1, r#"fix it with --input-shapes "x:[N,3]""#);
    folder.fails(
        "tune relu.onnx --input-shapes 'x:[1,4]'",
        1,
        "it was given [1, 4]\nhelp: check --input-shapes",
    );
}

#[test]
fn a_read_only_folder_is_named() {
    // Root writes anywhere until it gives that right up.
    let as_user = "$([ $(id -u) != 0 ] || echo setpriv --bounding-set -dac_override)";
    let script = format!("mkdir -m 555 locked; cd locked; {as_user} tune ../matmul.tasks");
    folder().fails(&script, 1, "tune.jsonl: Permission denied");
}

#[test]
fn tensors_beyond_memory_fail_once() {
    let folder = folder();
    let inputs = (0..64).map(|n| format!("input A{n}: float64[2000000000]\n")).collect::<Vec<_>>();
    let terms = (0..64).map(|n| format!("A{n}[i]")).collect::<Vec<_>>();
    let task =
        format!("task huge {} output B[i: 2000000000] = {}", inputs.concat(), terms.join(" + "));
    folder.write("huge.tasks", task);
    folder.fails("tune huge.tasks --trials 100", 1, "GB of memory");
    assert!(trials(&folder, "tune.jsonl").is_empty());
}
