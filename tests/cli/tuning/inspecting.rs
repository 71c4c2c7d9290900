//! `tune show` and `tune verify`.

use serde_json::json;

use super::{folder, trials};
use crate::folder::text;

#[test]
fn show_prints_each_form_of_the_best_record() {
    let folder = folder();
    folder.ok("tune matmul.tasks --estimate --trials 6");
    let shown = folder.json("tune show matmul.tasks --log tune.jsonl");
    assert_eq!(shown["steps"], folder.json("tune best tune.jsonl")[0]["steps"]);
    assert!(shown["program"].as_str().unwrap().contains("for "));
    assert!(folder.ok("tune show matmul.tasks --emit llvm").contains("define void @kernel_"));
    assert!(
        folder
            .ok("tune show matmul.tasks --emit asm --target 'llvm -mcpu=core-avx2'")
            .contains("vfmadd")
    );
    assert!(
        folder
            .ok("tune show matmul.tasks --emit cuda --target nvidia/nvidia-v100")
            .contains("__global__")
    );
    folder.fails("tune show matmul.tasks --emit cuda", 2, "another --target");
    folder.fails("tune show two.tasks", 2, "--task");
}

#[test]
fn verify_counts_every_record_once() {
    let folder = folder();
    folder.ok("tune matmul.tasks --estimate --trials 5; tune two.tasks --estimate --trials 2");
    let mut impossible = trials(&folder, "tune.jsonl").remove(0);
    impossible["steps"] = json!([["SP", 2, 77, 48, [4], 1]]);
    folder.write("tune.jsonl", format!("{}{impossible}\n", text(&folder.read("tune.jsonl"))));
    let result = folder.json("tune verify matmul.tasks --log tune.jsonl");
    let counts = ["records", "ok", "wrong", "refused", "unmatched"]
        .map(|name| result[name].as_u64().unwrap());
    assert_eq!(counts, [8, 5, 0, 1, 2]);
    assert_eq!(result["refusals"].as_object().unwrap().len(), 1);
}
