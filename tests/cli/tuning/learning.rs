//! Cost models, and schedules that are carried to other tasks and targets.

use serde_json::Value;
use tune_testing::shared;

use super::{MATMUL, folder, trials};
use crate::folder::{has_tools, text};

#[test]
fn a_model_is_trained_scored_adapted_and_used() {
    let folder = folder();
    folder.ok("tune two.tasks --trials-per-task 8 --strategy random --log a.jsonl");
    folder.ok("tune matmul.tasks --trials 12 --strategy random --threads 1 --log b.jsonl");
    let trained = folder.json("tune model train a.jsonl -o model.json");
    assert_eq!(trained["trained_on"][0]["tasks"].as_array().unwrap().len(), 2);
    assert_eq!(folder.json("tune model show model.json"), trained);

    let split = folder.json("tune model eval a.jsonl b.jsonl");
    assert_eq!((&split["tasks"], &split["held_out"]), (&3.into(), &true.into()));
    assert!(split["top_1"].as_f64() <= split["top_5"].as_f64() && split["pairwise"].is_number());
    assert_eq!(folder.json("tune model eval a.jsonl b.jsonl --cost-model model.json")["tasks"], 1);
    assert_eq!(folder.json("tune model eval a.jsonl --cost-model model.json")["held_out"], false);

    let adapted = folder.json("tune model train b.jsonl --cost-model model.json -o adapted.json");
    assert!(adapted["trained_on"][1]["trust"].is_number());
    folder
        .ok("tune matmul.tasks --estimate --trials 6 --strategy propose --cost-model adapted.json");

    let mut old: Value = serde_json::from_slice(&folder.read("model.json")).unwrap();
    old["cpu"]["features"][0] = "retired".into();
    folder.write("old.json", old.to_string());
    folder.fails("tune matmul.tasks --cost-model old.json", 1, "tune model train");
    folder.fails("tune model train tune.jsonl", 1, "two measured records");
    folder.fails("tune model train a.jsonl -o a.jsonl", 2, "also read");
}

#[test]
fn several_passes_give_each_program_one_record_with_all_its_samples() {
    let folder = folder();
    folder.ok("tune sample two.tasks --count 3 -o first.jsonl");
    folder.ok("tune sample two.tasks --count 5 -o second.jsonl");
    let measure = "tune measure two.tasks --log first.jsonl --log second.jsonl -o timed.jsonl";
    let counts = folder.json(&format!("{measure} --passes 3 --repeat 2 --constants warm"));
    let timed = trials(&folder, "timed.jsonl");
    assert_eq!(timed.len(), trials(&folder, "second.jsonl").len());
    assert_eq!(counts["measured"], timed.len());
    assert_eq!(timed.chunk_by(|a, b| a["task"] == b["task"]).count(), 2);
    for trial in timed {
        let samples = trial["samples"].as_array().unwrap();
        assert!(samples.len() == 6 && samples.contains(&trial["seconds"]), "{trial}");
        assert_ne!(trial["cold_constants"], true);
    }
    folder.fails(&format!("{measure} --passes 0"), 2, "--passes");
}

#[test]
fn a_log_of_one_batch_size_seeds_another() {
    let folder = folder();
    folder.write("wider.tasks", MATMUL.replace("48", "192"));
    folder.ok("tune matmul.tasks --trials 1 --estimate --cost-model none --log small.jsonl");
    let mut best = trials(&folder, "small.jsonl").remove(0);
    // An odd choice, which no search would make by itself.
    best["decisions"] = serde_json::json!([["rows", 2, 0, 1], ["vector_width", 2, 0, 1]]);
    folder.write("small.jsonl", format!("{}{best}\n", text(&folder.read("small.jsonl"))));
    for flags in ["--from small.jsonl --log new.jsonl", "--log small.jsonl"] {
        folder.ok(&format!("tune wider.tasks --trials 2 --estimate {flags}"));
        let opening = trials(&folder, flags.rsplit(' ').next().unwrap()).pop().unwrap();
        assert!(opening["decisions"].to_string().contains(r#"["rows",2,0,1]"#), "{opening}");
    }
}

#[test]
fn programs_carried_from_a_v100_or_proposed_fit_a_xavier_and_are_right() {
    if !has_tools(&["c++"]) {
        return;
    }
    let folder = folder();
    folder
        .ok("tune matmul.tasks --target nvidia/nvidia-v100 --estimate --trials 8 --log v100.jsonl");
    let run = "tune matmul.tasks --target nvidia/jetson-agx-xavier --estimate --from v100.jsonl --strategy propose";
    assert_eq!(folder.json(&format!("{run} --trials 40 --log many.jsonl"))["failed"], 0);
    let checked = folder.json(&format!("{run} --trials 3 --device emulate"));
    assert_eq!((&checked["trials"], &checked["failed"]), (&3.into(), &0.into()));
}

#[test]
fn an_ansor_log_seeds_a_search_and_trains_a_model_and_is_left_as_it_is() {
    let Some(log) = shared("data/logs/replay/bert_base-v100.json") else { return };
    let folder = folder();
    folder.write("ansor.json", std::fs::read(&log).unwrap());
    let dumps = "$SHARED/data/dumps/tlm/v100";
    let tasks = folder.json(&format!("tune best ansor.json --input {dumps}"));
    let run = format!(
        "tune {dumps} --tasks {} --log ansor.json --estimate --trials 4",
        tasks[0]["index"]
    );
    assert_eq!(folder.json(&run)["log"], "ansor.tune.jsonl");
    assert!(
        trials(&folder, "ansor.tune.jsonl").iter().any(|trial| trial["steps"] == tasks[0]["steps"])
    );
    assert_eq!(folder.read("ansor.json"), std::fs::read(log).unwrap());

    let with_time = |(number, line): (usize, &str)| {
        let mut record: Value = serde_json::from_str(line).unwrap();
        record["r"] = serde_json::json!([[1e-4 * (1 + number % 7) as f64], 0, 1.0, 1]);
        format!("{record}\n")
    };
    let timed: String =
        text(&folder.read("ansor.json")).lines().enumerate().map(with_time).collect();
    folder.write("timed.json", timed);
    folder.fails("tune model train timed.json", 1, "--input");
    let trained = folder.json(&format!("tune model train timed.json --input {dumps}"));
    assert!(trained["trained_on"][0]["records"].as_u64() > Some(1));
}
