//! The programs in `examples/`, run as their README says.

use tune_files::write_arrays;
use tune_ir::{Array, DType};
use tune_testing::{python, repository, shared, skip};

use super::varying::folder_with;
use crate::folder::{Folder, has_tools, has_variables, text};

#[test]
fn c_links_a_shared_library() {
    let printed = Folder::new().ok(r#"
        tune build "$REPOSITORY/examples/c/dense.tasks" -o libdense.so >&2
        cc -Wall -Werror "$REPOSITORY/examples/c/main.c" -I. -L. -ldense -Wl,-rpath,'$ORIGIN' -o dense
        ./dense"#);
    assert_eq!(printed, "0 of 2048 values are wrong\n");
}

#[test]
fn cmake_replays_a_log() {
    if has_tools(&["cmake"]) {
        let printed = Folder::new().ok(r#"
            tune "$REPOSITORY/examples/c/dense.tasks" --trials 4
            cmake -S "$REPOSITORY/examples/c" -B build -DTUNE_LOG="$PWD/tune.jsonl"
            cmake --build build
            build/dense_example"#);
        assert!(printed.ends_with("\n0 of 2048 values are wrong\n"), "{printed}");
    }
}

#[test]
fn cpp_classifies_digits() {
    let (Some(_), Some(_), true) = (python(), shared("data/onnx"), has_tools(&["c++"])) else {
        return;
    };
    let printed = Folder::new().ok(r#"
        example=$REPOSITORY/examples/mnist
        tune build "$SHARED/data/onnx/zoo_mnist.onnx" -o libmnist.so >&2
        c++ -Wall -Werror "$example/classify.cpp" -I. -L. -lmnist -Wl,-rpath,'$ORIGIN' -o classify
        for digit in 2 5; do "$TUNE_TEST_PYTHON" "$example/digits.py" $digit $digit.pgm; done
        ./classify 2.pgm 5.pgm"#);
    assert_eq!(printed, "2.pgm: 2\n5.pgm: 5\n");
}

#[test]
fn dtln_streams_as_litert_does() {
    let (Some(_), Some(_), true) = (python(), shared("data/tflite"), has_tools(&["c++"])) else {
        return;
    };
    let folder = Folder::new();
    folder.write(
        "check.py",
        r#"
import subprocess, sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter
audio = (np.sin(np.arange(6400) / 9) / 4 + np.random.default_rng(0).normal(0, 0.02, 6400)).astype("f4")
ours = np.frombuffer(subprocess.check_output("./stream", input=audio.tobytes()), "f4")
model = Interpreter(sys.argv[1])
model.allocate_tensors()
inputs, outputs = model.get_input_details(), model.get_output_details()
state, theirs = np.zeros(inputs[1]["shape"], "f4"), np.zeros(6400 + 384)
for start in range(0, 6400, 128):
    model.set_tensor(inputs[0]["index"], np.pad(audio, (384, 0))[None, None, start:start + 512])
    model.set_tensor(inputs[1]["index"], state)
    model.invoke()
    frame, state = (model.get_tensor(port["index"]) for port in outputs)
    theirs[start:start + 512] += frame.ravel()
assert abs(ours - theirs[:6400]).max() < 1e-4 * abs(theirs).max()
"#,
    );
    folder.ok(r#"
        model=$SHARED/data/tflite/dtln_model_2.tflite
        tune build "$model" -o libdtln.so
        c++ -Wall -Werror "$REPOSITORY/examples/dtln/stream.cpp" -I. -L. -ldtln -Wl,-rpath,'$ORIGIN' -o stream
        "$TUNE_TEST_PYTHON" check.py "$model""#);
}

#[test]
fn yolo_finds_the_person_in_a_portrait() {
    let (Some(_), Some(_)) = (python(), shared("data/darknet")) else { return };
    if std::env::var_os("TUNE_TEST_PORTRAIT").is_none() {
        return skip("TUNE_TEST_PORTRAIT does not name a photograph");
    }
    let folder = Folder::new();
    let printed = folder.ok(r#"
        model=$SHARED/data/darknet/yolo-fastest-1.1
        tune build "$model.cfg" --weights "$model.weights" -o libyolo.so >&2
        "$TUNE_TEST_PYTHON" "$REPOSITORY/examples/yolo/detect.py" libyolo.so "$TUNE_TEST_PORTRAIT" \
            boxes.png --size 320"#);
    assert!(printed.starts_with("class 0 "), "{printed}");
    assert!(folder.read("boxes.png").starts_with(b"\x89PNG"));
}

#[test]
fn faces_are_found_in_images_of_several_sizes() {
    let (Some(_), Some(_)) = (python(), shared("data/onnx")) else { return };
    if !has_tools(&["c++"]) || !has_variables(&["TUNE_TEST_PORTRAIT"]) {
        return;
    }
    let printed = Folder::new().ok(r#"
        example=$REPOSITORY/examples/faces
        "$TUNE_TEST_PYTHON" "$example/add_boxes.py" "$SHARED/data/onnx/yunet_s_dynamic.onnx" faces.onnx
        tune build faces.onnx --dims batch=1,height=32..640,width=32..640 -o libfaces.so >&2
        c++ -Wall -Werror "$example/faces.cpp" -I. -L. -lfaces -Wl,-rpath,'$ORIGIN' -o faces
        "$TUNE_TEST_PYTHON" -c "import cv2
image = cv2.imread('$TUNE_TEST_PORTRAIT')
for name, pixels in dict(one=image, none=image[:50, :50], two=cv2.hconcat([image[::3, ::3]] * 2)).items():
    cv2.imwrite(name + '.ppm', pixels)"
        ./faces one.ppm none.ppm two.ppm"#);
    let names: Vec<&str> = printed.lines().map(|line| &line[..3]).collect();
    assert_eq!(names, ["one", "two", "two"], "{printed}");
    assert!(printed.starts_with("one.ppm: 183 120 170 212 "), "{printed}");
}

#[test]
fn sentences_are_ranked_by_meaning() {
    if python().is_some() && has_variables(&["TUNE_TEST_MINILM"]) {
        let printed = Folder::new().ok(r#"
            tune build "$TUNE_TEST_MINILM/onnx/model.onnx" --dims batch_size=1..8,sequence_length=1..256 \
                -o libminilm.so >&2
            "$TUNE_TEST_PYTHON" "$REPOSITORY/examples/sentences/similar.py" libminilm.so \
                "$TUNE_TEST_MINILM/tokenizer.json" "How do I bake bread?" "The train leaves at noon" \
                "Knead the dough and let it rise before it goes in the oven""#);
        assert!(printed.starts_with(" 0.61  Knead") && printed.contains(" 0.04  The"), "{printed}");
    }
}

#[test]
fn cpp_generates_the_tokens_that_onnx_runtime_does() {
    let (Some((folder, expected)), true) = (folder_with("language"), has_tools(&["c++"])) else {
        return;
    };
    let printed = folder.ok(r#"
        tune build language.onnx --dims new=1..200,past=0..20 --state 'present_*=past_*' -o liblanguage.so >&2
        c++ -Wall -Werror "$REPOSITORY/examples/generate/generate.cpp" -I. -L. -llanguage -Wl,-rpath,'$ORIGIN' -o generate
        echo 5 6 7 | ./generate 12"#);
    assert_eq!(printed, expected);
    folder.fails("echo 5 6 7 | ./generate 30", 1, "the state is full");
    // The programs for every size share the weights, and the embeddings are there once.
    assert!(folder.read("liblanguage.so").len() < folder.read("language.onnx").len() * 13 / 10);
}

/// Runs the workflow's scripts, other than the one that installs `tune`, as two pushes would.
#[test]
fn the_workflow_tunes_once_and_then_gates() {
    let Some(model) = shared("data/onnx/zoo_mnist.onnx") else { return };
    let workflow = std::fs::read_to_string(repository("examples/ci/speed.yml")).unwrap();
    let scripts = workflow.split("run: |\n").skip(2).map(|rest| rest.split("\n\n").next().unwrap());
    let script = scripts.collect::<Vec<_>>().join("\n");
    let script = format!(
        "mkdir -p .tune; TARGET=llvm THREADS=1 BUDGET=--trials-per-task=1 MAX_ERROR=1e-3 TOLERANCE=100000% GITHUB_STEP_SUMMARY=summary.md
        {script}"
    );
    let folder = Folder::new();
    std::fs::copy(model, folder.path("model.onnx")).unwrap();
    let image = Array::from_f64(DType::F32, &[1, 1, 28, 28], (0..784).map(|it| f64::from(it % 7)));
    write_arrays(&folder.path("inputs.npz"), &[("arr_0".into(), image)]).unwrap();
    folder.ok("tune build model.onnx -o libplain.so; tune run libplain.so --inputs inputs.npz -o expected.npz");
    folder.ok(&script);
    let trials = || folder.ok(r#"grep -c '"kind":"trial"' .tune/log.jsonl"#);
    let (first_trials, library) = (trials(), folder.read(".tune/libmodel.so"));
    folder.ok(&script);
    assert_eq!(trials(), first_trials);
    assert!(library == folder.read("out/libmodel.so"));
    assert!(text(&folder.read("summary.md")).contains("within the tolerance"));

    let zeros = Array::from_f64(DType::F32, &[1, 10], [0.0; 10]);
    write_arrays(&folder.path("expected.npz"), &[("arr_0".into(), zeros)]).unwrap();
    folder.fails(&script, 3, "WRONG");
}
