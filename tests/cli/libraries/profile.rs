//! `tune bench --profile`. Nothing here depends on how long a task takes.

use serde_json::Value;

use crate::folder::{Folder, text};

const TASKS: &str = "
task MatMul
  input X: float32[32, 64]
  M[i: 32] = max(k: 64; X[i, k])
  E[i: 32, j: 64] = exp(X[i, j] - M[i])
  S[i: 32] = sum(k: 64; E[i, k])
  output Y[i: 32, j: 64] = E[i, j] / S[i]

task dequantised
  input X: int8[32, 64]
  constant W: int8[64, 64]
  output Y[i: 32, j: 64] = sum(k: 64; (float32(X[i, k]) * 0.1) * (float32(W[k, j]) * 0.2))
";

#[test]
fn tasks_are_named_by_what_they_compute_and_the_costliest_is_first() {
    let folder = Folder::new();
    folder.write("t.tasks", TASKS);
    folder.ok("tune build t.tasks -o libt.so");
    let report = folder.json("tune bench libt.so --time 10ms --profile --markdown t.md");
    let tasks = report["profile"].as_array().unwrap();
    let says = |task: usize| {
        let found = tasks.iter().find(|it| it["task"] == task).unwrap();
        ["computes", "types", "arithmetic"].map(|field| found[field].as_str().unwrap())
    };
    assert_eq!(says(0), ["softmax", "float32 -> float32", "float32"]);
    assert_eq!(says(1), ["matmul", "int8 -> float32", "float32"]);

    let shares: Vec<f64> = tasks.iter().map(|it| it["share"].as_f64().unwrap()).collect();
    assert!(shares[0] >= shares[1] && (shares[0] + shares[1] - 1.0).abs() < 1e-9);
    assert!(tasks.iter().all(|it| it["roofline_share"].as_f64().unwrap() > 0.0));

    let printed = folder.ok("tune bench libt.so --time 10ms --profile");
    assert!(printed.starts_with("task  computes"), "{printed}");
    assert!(printed.contains("float32 100% of the time"), "{printed}");
    assert!(text(&folder.read("t.md")).contains("| 0 | softmax | 32x64 |"));
}

#[test]
fn a_network_s_layers_add_up_to_its_tasks() {
    let folder = Folder::new();
    let model = tune_testing::repository("tests/frozen/v1.models/darknet.cfg");
    folder.ok(&format!("tune build {} -o libn.so", model.display()));
    let report = folder.json("tune bench libn.so --time 10ms --profile");
    let sum = |list: &str, value: &dyn Fn(&Value) -> f64| -> f64 {
        report[list].as_array().unwrap().iter().map(value).sum()
    };
    let field = |name: &'static str| move |it: &Value| it[name].as_f64().unwrap();
    assert_eq!(sum("profile", &field("runs")), sum("layers", &|_| 1.0));
    assert!(
        (sum("profile", &field("total_ms")) / sum("layers", &field("median_ms")) - 1.0).abs()
            < 1e-9
    );
}
