//! Whole commands and the GPU benchmark, on the stand-in driver of `tests/stand_in/`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tune_testing::{SPILLING_STEPS, SQUARE, python, shared};

use crate::folder::{Folder, has_variables, text};

const ON_STAND_IN: &str = r#""$REPOSITORY/tests/stand_in/run""#;
const SCRIPT: &str =
    r#""$TUNE_TEST_TORCH_PYTHON" "$REPOSITORY/benches/gpu.py" --small --archive run.tar.gz"#;
const OPERATORS: [&str; 7] = [
    "dense",
    "batch_matmul",
    "conv_3x3",
    "conv_1x1",
    "conv_7x7_stride_2",
    "depthwise_3x3",
    "softmax",
];

/// Takes compute-sanitizer's options, and finds a hazard if the tool is the one in `$FAULTY`.
const SANITIZER: &str = r#"#!/bin/sh
tool=$2
shift 6
echo "========= COMPUTE-SANITIZER"
"$@" || exit
[ "$tool" != "${FAULTY:-}" ] || { echo "========= RACECHECK SUMMARY: 1 hazard displayed"; exit 1; }
echo "========= ERROR SUMMARY: 0 errors"
"#;

/// It fails to build `dense`, hangs in tuning `batch_matmul`, and builds `conv_1x1` wrongly.
const UNRELIABLE_TUNE: &str = r#"#!/bin/bash
case "$*" in
  build*/dense.jsonl*) echo "the disk is on fire" >&2; exit 1 ;;
  build*/conv_1x1.jsonl*) sed 's/+ bias/- bias/' "$2" >wrong.tasks; exec tune build wrong.tasks "${@:3}" ;;
  */batch_matmul.jsonl*)
    { cat earlier.jsonl; printf '{"torn'; } >"$5"
    trap '' TERM
    set -m
    sleep 600 &
    echo $! >hung.pid
    wait ;;
  *) exec tune "$@" ;;
esac
"#;

/// A folder with both mocks, if the script can run.
fn script_folder() -> Option<Folder> {
    has_variables(&["TUNE_NVRTC", "TUNE_TEST_TORCH_PYTHON"]).then(|| {
        let folder = Folder::new();
        folder.write("compute-sanitizer", SANITIZER);
        folder.write("unreliable", UNRELIABLE_TUNE);
        folder.ok("chmod +x compute-sanitizer unreliable");
        folder.ok(
            "tune two.tasks --target nvidia/nvidia-v100 --estimate --trials 2 --log earlier.jsonl",
        );
        folder
    })
}

/// Unpacks the archive, and gives its results and the names of its logs.
fn unpack(folder: &Folder) -> (Value, Vec<String>) {
    let listing = folder.ok("tar -xvf run.tar.gz");
    let logs = listing.lines().filter(|name| *name != "results.json").map(|name| {
        name.strip_prefix("logs/").and_then(|name| name.strip_suffix(".jsonl")).unwrap().to_owned()
    });
    (serde_json::from_slice(&folder.read("results.json")).unwrap(), logs.collect())
}

fn verdicts(goals: &Value) -> Vec<&str> {
    goals.as_array().unwrap().iter().map(|goal| goal["verdict"].as_str().unwrap()).collect()
}

fn assert_hung_process_ends(folder: &Folder) {
    folder.ok(r#"timeout 30 sh -c 'while grep -qs "(sleep) [^Z]" "/proc/$(cat hung.pid)/stat"; do sleep 0.1; done'"#);
}

#[test]
fn a_model_is_tuned_built_and_timed_and_agrees_with_onnx_runtime() {
    let (Some(_), Some(_)) = (python(), shared("data/onnx")) else { return };
    if !has_variables(&["TUNE_NVRTC"]) {
        return;
    }
    let folder = Folder::new();
    // The second input shows that the stand-in leaves out only the replays that change nothing.
    folder.write(
        "check.py",
        r#"
import json
import numpy as np, onnxruntime
from benches.compare.product import Library
session = onnxruntime.InferenceSession("m.onnx")
(port,) = session.get_inputs()
image = np.empty(port.shape, "float32")
library = Library(json.load(open("built.json")), {port.name: image})
for seed in 0, 0, 1:
    image[:] = np.random.default_rng(seed).random(port.shape)
    library.run()
    (ours,), (theirs,) = library.outputs.values(), session.run(None, {port.name: image})
    assert abs(ours - theirs).max() <= 1e-4 * abs(theirs).max(), seed
"#,
    );
    folder.write(
        "commands",
        r#"
tune m.onnx --target cuda --trials-per-task 2 --json >tuning.json
tune build m.onnx --log tune.jsonl --strict -o libm.so --json >built.json
tune bench libm.so --time 50ms --json >bench.json
PYTHONPATH=$REPOSITORY "$TUNE_TEST_PYTHON" check.py
"#,
    );
    folder.ok(&format!(
        r#"cp "$SHARED/data/onnx/zoo_mnist.onnx" m.onnx; {ON_STAND_IN} bash -e commands"#
    ));
    let printed = |name| serde_json::from_slice::<Value>(&folder.read(name)).unwrap();
    let tuning = printed("tuning.json");
    assert_eq!((&tuning["complete"], &tuning["wrong"]), (&json!(true), &json!(0)), "{tuning}");
    assert_eq!(printed("bench.json")["machine"], "Stand-in GPU (made-up times)");
    assert!(text(&folder.read("tune.jsonl")).contains(r#""driver_version":12090"#));
}

#[test]
fn a_candidate_that_spills_is_not_timed() {
    if !has_variables(&["TUNE_NVRTC"]) {
        return;
    }
    let folder = Folder::new();
    folder.write("square.tasks", SQUARE);
    folder
        .ok("tune square.tasks --target nvidia/nvidia-v100 --estimate --trials 1 --log from.jsonl");
    let log = text(&folder.read("from.jsonl"));
    let (head, trial) = log.trim_end().rsplit_once('\n').unwrap();
    let mut trial: Value = serde_json::from_str(trial).unwrap();
    trial["steps"] = serde_json::from_str(SPILLING_STEPS).unwrap();
    trial.as_object_mut().unwrap().remove("decisions");
    let fields = trial.to_string();
    let fields = fields.replace(r#","v":1"#, "").replacen('{', r#"{"v":1,"#, 1);
    folder.write("from.jsonl", format!("{head}\n{fields}\n"));

    let tune =
        "tune square.tasks --target cuda --from from.jsonl --trials 3 --local-compile-workers 0";
    assert_eq!(folder.json(&format!("{ON_STAND_IN} {tune}"))["failed"], 1);
    assert!(text(&folder.read("tune.jsonl")).contains("a thread spills"));
}

#[test]
fn the_whole_gpu_script_runs_and_claims_no_speed() {
    let Some(folder) = script_folder() else { return };
    folder.ok(
        r#"PYTHONPATH=$REPOSITORY "$TUNE_TEST_TORCH_PYTHON" -m benches.gpu_steps.cpu_libraries \
        cpu --tune tune --models small --threads 1 1024 --seconds 0.5"#,
    );
    let printed = folder
        .ok(&format!("PATH=$PWD:$PATH {ON_STAND_IN} {SCRIPT} --tune tune --cpu-libraries cpu"));
    assert!(printed.contains("this is a stand-in"), "{printed}");
    assert!(!printed.contains("Speed") && !printed.contains("µs"), "{printed}");

    let (results, logs) = unpack(&folder);
    assert_eq!(results["stand_in"], true);
    assert_eq!(verdicts(&results["goals"]), ["not judged"; 5]);
    let steps = results["steps"].as_object().unwrap();
    assert_eq!(steps.len(), 16);
    assert!(steps.values().all(|step| step["status"] == "passed"), "{printed}");
    let libraries = &steps["many_cores"]["libraries"];
    assert_eq!([&libraries[0]["status"], &libraries[1]["status"]], ["passed", "skipped"]);

    let mut tuned = [&OPERATORS[..], &["resnet50", "large_dense", "vulkan"]].concat();
    tuned.sort_unstable();
    assert_eq!(logs, tuned);
    for name in logs {
        let best = folder.json(&format!("tune best logs/{name}.jsonl"));
        assert_eq!(best[0]["outcome"], "timed", "{name}");
    }
    folder.ok("tune model train logs/*.jsonl -o model.json");
}

#[test]
fn the_gpu_script_also_runs_in_float16() {
    let Some(folder) = script_folder() else { return };
    let steps = "dense conv_3x3 softmax resnet50 volta_samples int8_samples";
    let printed =
        folder.ok(&format!("{ON_STAND_IN} {SCRIPT} --tune tune --precision float16 {steps}"));
    assert!(printed.contains("0.8 times cuBLAS and cuDNN in float16"), "{printed}");
    let (results, _) = unpack(&folder);
    let error = results["steps"]["dense"]["error"].as_f64().unwrap();
    assert!((1e-5..1e-2).contains(&error), "{error}");
}

#[test]
fn steps_that_fail_or_hang_stop_no_others_and_keep_their_logs() {
    let Some(folder) = script_folder() else { return };
    let output = folder.shell(&format!(
        "FAULTY=racecheck PATH=$PWD:$PATH {ON_STAND_IN} {SCRIPT} --tune ./unreliable \
         --timeout batch_matmul=5 dense batch_matmul conv_1x1 softmax many_cores racecheck"
    ));
    let printed = text(&output.stdout) + &text(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{printed}");
    assert_hung_process_ends(&folder);

    let (results, logs) = unpack(&folder);
    for (name, status, reason) in [
        ("dense", "failed", "the disk is on fire"),
        ("batch_matmul", "timed_out", "past its 5 s"),
        ("conv_1x1", "failed", "the error is"),
        ("softmax", "passed", ""),
        ("many_cores", "skipped", "--cpu-libraries"),
        ("racecheck", "failed", "1 hazard"),
    ] {
        let step = &results["steps"][name];
        assert_eq!(step["status"], status, "{printed}");
        assert!(step["reason"].as_str().unwrap_or("").contains(reason), "{step}");
    }
    assert_eq!(verdicts(&results["goals"])[..2], ["missed"; 2]);
    assert_eq!(logs, ["batch_matmul", "conv_1x1", "dense", "softmax"]);
    assert_eq!(folder.read("logs/batch_matmul.jsonl"), folder.read("earlier.jsonl"));
}

#[test]
fn a_signal_leaves_an_archive_and_no_process() {
    for signal in ["TERM", "KILL"] {
        let Some(folder) = script_folder() else { return };
        folder.write(
            "commands",
            format!(
                "TMPDIR=$PWD {SCRIPT} --tune ./unreliable batch_matmul softmax &
                until tar -tf run.tar.gz | grep -q logs/ || [ {signal} = TERM -a -s hung.pid ]; do
                  kill -0 $! || exit
                  sleep 0.1
                done
                kill -{signal} $!
                ! wait $!"
            ),
        );
        folder.ok(&format!("{ON_STAND_IN} bash commands"));
        assert_hung_process_ends(&folder);
        let (results, logs) = unpack(&folder);
        let statuses = ["batch_matmul", "softmax"].map(|name| &results["steps"][name]["status"]);
        assert_eq!(statuses, ["interrupted", "not_run"]);
        assert_eq!(logs, ["batch_matmul"]);
    }
}

#[test]
fn steps_that_lack_the_time_or_their_tool_are_passed_over() {
    let Some(folder) = script_folder() else { return };
    let script = format!(
        r#"{ON_STAND_IN} env PATH=empty CUDA_HOME=empty {SCRIPT} --tune "$(command -v tune)" \
        --seconds 1000 dense memcheck"#
    );
    folder.fails(&script, 1, "it needs 1010 s");
    let (results, _) = unpack(&folder);
    let statuses = ["dense", "memcheck"].map(|name| &results["steps"][name]["status"]);
    assert_eq!(statuses, ["not_run", "skipped"]);
}

/// The times are inputs here, since only a real GPU's results reach this part of the report.
#[test]
fn the_goals_are_judged_on_all_operators_beside_the_float32_peer() {
    let Some(_) = python() else { return };
    let folder = Folder::new();
    let timed = |float32: f64| {
        let tuning = json!({"trials": 9, "failed": 0, "complete": true, "total_ms": 0.01});
        let microseconds = json!({"ours": 10, "float32": float32, "default": float32 / 2.0});
        json!({"status": "passed", "tuning": tuning, "microseconds": microseconds})
    };
    let report = |changes: Value| {
        let mut results = json!({
            "device": "A GPU", "stand_in": false, "small": false, "precision": "float32",
            "operator_seconds": 30, "network_seconds": 60,
        });
        let checks = ["samples", "memcheck", "racecheck", "synccheck"];
        checks.iter().for_each(|name| results["steps"][name] = json!({"status": "passed"}));
        OPERATORS.iter().for_each(|name| results["steps"][name] = timed(10.0));
        let vulkan_ms = BTreeMap::from(OPERATORS.map(|name| (name, 0.0125)));
        results["steps"]["vulkan"] =
            json!({"status": "passed", "vulkan_device": "A GPU", "vulkan_ms": vulkan_ms});
        for (name, step) in changes.as_object().unwrap() {
            results["steps"][name] = step.clone();
        }
        folder.write("results.json", results.to_string());
        folder.ok(r#"PYTHONPATH=$REPOSITORY "$TUNE_TEST_PYTHON" -c '
import json
from benches.gpu_steps import goals, report
results = json.load(open("results.json"))
print(report.text(results | {"goals": goals.judge(results)}))'"#)
    };
    let met = report(json!({"softmax": timed(5.0), "resnet50": timed(11.0)}));
    assert_eq!(met.matches(": met;").count(), 5, "{met}");
    assert!(met.contains("0.906, and 0.50 at the lowest (softmax)"), "{met}");
    assert!(met.contains("beside the default settings it is 0.453"), "{met}");
    let slow = report(json!({"softmax": timed(4.0), "resnet50": timed(10.0)}));
    assert_eq!(slow.matches(": missed;").count(), 2, "{slow}");
    let partial = report(json!({"dense": {"status": "failed"}, "memcheck": {"status": "skipped"}}));
    assert_eq!(partial.matches(": not judged;").count(), 5, "{partial}");
    let software = report(json!({"vulkan": {"status": "passed", "is_software": true}}));
    assert!(software.contains("the Vulkan driver runs on the CPU"), "{software}");
}
