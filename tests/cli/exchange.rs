//! `tasks`, `best`, `sample` and `measure`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tune_testing::shared;

use crate::folder::{Folder, text};

const KEYED: &str = r#"task dense  tvm_key '["md5", [16, 32]]'
  input X: float32[16, 32]  constant W: float32[32, 32]
  output Y[i: 16, j: 32] = sum(k: 32; X[i, k] * W[k, j])"#;

fn lines(folder: &Folder, name: &str) -> Vec<Value> {
    text(&folder.read(name)).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each trial's task and steps.
fn programs(folder: &Folder, name: &str) -> Vec<String> {
    let trials = lines(folder, name).into_iter().filter(|line| line["kind"] == "trial");
    trials.map(|trial| format!("{} {}", trial["task"], trial["steps"])).collect()
}

#[test]
fn a_dump_is_listed_and_written_as_text_that_lists_the_same() {
    let Some(_) = shared("data/dumps/ops.task.pkl") else { return };
    let folder = Folder::new();
    folder.fails("tune tasks", 2, "pass an INPUT");
    folder.ok(
        "mkdir -p dataset/network_info; cp $SHARED/data/dumps/ops.task.pkl dataset/network_info",
    );
    let listed = folder.json("tune tasks -o ops.tasks");
    assert_eq!((&listed[0]["index"], &listed[0]["flops"]), (&json!(0), &json!(603_979_776.0)));
    let weights =
        json!({"name": "arg1", "shape": [3072, 768], "dtype": "float32", "constant": true});
    assert_eq!(listed[0]["inputs"][1], weights);
    assert!(listed[0]["tvm_key"].as_str().unwrap().ends_with("[128, 3072]]"));
    assert_eq!(folder.json("tune tasks ops.tasks"), listed);
}

#[test]
fn samples_are_distinct_and_shards_concatenate() {
    let folder = Folder::new();
    folder.write("one.tasks", KEYED);
    let sample = "tune sample one.tasks $REPOSITORY/examples/matmul.tasks --count 40";
    assert_eq!(folder.json(&format!("{sample} -o all"))["written"], 80);
    assert_eq!(folder.json(&format!("{sample} -o all"))["present"], 80);
    folder.ok(&format!(
        "for k in 1 2 3; do {sample} --shard $k/3 -o part$k; done; cat part? > joined"
    ));
    let (all, joined) = (programs(&folder, "all"), programs(&folder, "joined"));
    assert_eq!((BTreeSet::from_iter(&all).len(), joined.len()), (80, 80));
    assert_eq!(BTreeSet::from_iter(all), BTreeSet::from_iter(joined));
    folder.fails(&format!("{sample} --shard 0/3 -o none"), 2, "from 1/N to N/N");
    folder.fails(&format!("{sample} --format ansor -o none"), 2, "task 1 is from no dump");
    folder.fails("tune sample one.tasks --count 1 -o two.tasks", 1, "not a log");
}

#[test]
fn sampling_ends_with_the_space() {
    let folder = Folder::new();
    folder.write("tiny.tasks", "task tiny  input x: float32[1]  output y[i: 1] = x[i] + 1");
    let sampling = folder.json("tune sample tiny.tasks --count 1000 -o all");
    assert_eq!(sampling["exhausted"], json!([[0, programs(&folder, "all").len()]]));
}

#[test]
fn measuring_goes_on_where_it_stopped() {
    let folder = Folder::new();
    folder.write("one.tasks", KEYED);
    folder.ok("tune sample one.tasks --count 6 -o programs");
    let measure = "tune measure one.tasks --log programs -o measured";
    assert_eq!(folder.json(&format!("{measure} --shard 2/2"))["measured"], 3);
    let rest = folder.json(measure);
    assert_eq!([&rest["measured"], &rest["present"], &rest["failed"]], [3, 3, 0]);
    assert_eq!(
        BTreeSet::from_iter(programs(&folder, "measured")),
        BTreeSet::from_iter(programs(&folder, "programs"))
    );

    let best = folder.json("tune best programs measured");
    assert!(best.as_array().unwrap().iter().any(|it| it["best_ms"].as_f64() > Some(0.0)), "{best}");
    folder.fails("tune best measured -o ./measured", 2, "also read");
    folder.fails("tune measure two.tasks --log programs -o other", 1, "no program for these tasks");
}

#[test]
fn the_dataset_workflow_runs_in_ansor_s_format() {
    let folder = Folder::new();
    folder.write("one.tasks", KEYED);
    folder.ok("tune sample one.tasks --count 4 --format ansor -o programs");
    folder.ok(r#"head -1 programs | sed 's/\[\[\],\[/&["CI",9],/' > broken"#);
    let measure = "tune measure one.tasks --log programs --log broken --format ansor -o measured";
    let first = folder.json(measure);
    assert_eq!([&first["measured"], &first["failed"]], [5, 1]);
    assert!(
        first["faults"][0].as_str().unwrap().starts_with("broken:1: refused: step 0"),
        "{first}"
    );
    assert_eq!(folder.json(measure)["measured"], 0);
    folder.fails("tune sample one.tasks --count 5 --format ansor -o measured", 1, "kept apart");

    folder
        .ok("tune best measured --input one.tasks -o ours; tune best ours --format ansor -o again");
    let timed = lines(&folder, "measured").into_iter().filter(|record| record["r"][1] == 0);
    let cost = |record: &Value| record["r"][0][0].as_f64().unwrap();
    let fastest = timed.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap();
    assert_eq!(fastest["i"][0][0], r#"["md5", [16, 32]]"#);
    assert_eq!(lines(&folder, "again")[0]["i"][1], fastest["i"][1]);
}

#[test]
fn a_full_disk_leaves_whole_lines() {
    let folder = Folder::new();
    let sample = "tune sample $REPOSITORY/examples/matmul.tasks -o log --count";
    folder.ok(&format!("{sample} 3"));
    folder.fails(&format!("trap '' XFSZ; ulimit -f 20; {sample} 200"), 1, "log: File too large");
    assert_eq!(programs(&folder, "log").len(), 3);
}
