//! Baselines here are a thousand times off, so no result depends on this machine's speed.

use serde_json::json;

use crate::folder::{Folder, text};

#[test]
fn saved_reports_gate_a_library() {
    let folder = Folder::new();
    folder.ok("tune build two.tasks -o libtwo.so");
    let bench = "tune bench libtwo.so --time 10ms";
    let report = folder.json(&format!("{bench} -o saved.json --markdown saved.md"));
    let ms = |field: &str| report[field].as_f64().unwrap();
    assert!(
        0.0 < ms("min_ms") && ms("min_ms") <= ms("median_ms") && ms("median_ms") <= ms("p90_ms")
    );
    assert_eq!(report["tasks"].as_array().unwrap().len(), 2);
    assert!(text(&folder.read("saved.md")).contains("| reverse | 1 |"));

    let gate = format!("{bench} --baseline old.json");
    let save_with = |field: &str, value| {
        let mut old: serde_json::Value =
            serde_json::from_slice(&folder.read("saved.json")).unwrap();
        old["min_ms"] = json!(1e6);
        old[field] = value;
        folder.write("old.json", old.to_string());
    };
    save_with("median_ms", json!(1e6));
    assert_eq!(folder.json(&gate)["baseline"]["regression"], false);
    save_with("median_ms", json!(1e-12));
    folder.fails(&gate, 3, "REGRESSION");
    save_with("machine", json!("carmel"));
    folder.fails(&gate, 1, "another device");
    folder.fails(&format!("{bench} --baseline two.tasks"), 1, "a baseline is a library");
}

#[test]
fn an_old_library_gates_a_new_one() {
    let folder = Folder::new();
    let task = |terms: usize| {
        format!(
            "task t  input X: float32[64]  output Y[i: 64] = sum(k: {terms}; tanh(X[i] * float32(k)))"
        )
    };
    folder.write("light.tasks", task(2));
    folder.write("heavy.tasks", task(200_000));
    folder.ok("
        tune build light.tasks --threads 1 -o light/libt.so
        tune build heavy.tasks --threads 1 -o heavy/libt.so
        tune build two.tasks -o libtwo.so");
    let gate = |new: &str, old: &str| format!("tune bench {new} --time 10ms --baseline {old}");
    folder.fails(&gate("light/libt.so", "heavy/libt.so"), 0, "within the tolerance");
    folder.fails(&gate("heavy/libt.so", "light/libt.so"), 3, "REGRESSION");
    folder.fails(&gate("libtwo.so", "light/libt.so"), 1, "no task 1");
}

#[test]
fn a_baseline_of_other_work_is_refused() {
    let folder = Folder::new();
    let build = |name: &str, body: &str| {
        folder.write("t.tasks", format!("task t {body}"));
        folder.ok(&format!("tune build t.tasks --threads 1 -o lib{name}.so"));
    };
    build("old", "input X: float32[128]  output Y[i: 128] = X[i]");
    folder.ok("tune bench libold.so --time 1ms -o old.json");
    for (body, difference) in [
        ("input X: float32[16]  output Y[i: 16] = X[i]", "float32[128], not float32[16]"),
        ("input X: int8[128]  output Y[i: 128] = X[i]", "float32[128], not int8[128]"),
        ("input X: float32[128]  output Y[i: 128] = X[i]  output Z[] = X[0]", "1 output(s), not 2"),
    ] {
        build("new", body);
        for baseline in ["libold.so", "old.json"] {
            folder.fails(
                &format!("tune bench libnew.so --time 1ms --baseline {baseline}"),
                1,
                difference,
            );
        }
    }
    let gate = "tune bench libold.so --time 1ms --tolerance 100000000% --baseline old.json";
    folder.fails(&format!("sed -i s/signatures/unknown/ old.json; {gate}"), 0, "does not record");
}
