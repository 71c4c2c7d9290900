//! Budgets, resuming, and what a run prints.

use super::{folder, schedules, trials};

/// Starts an endless run, and waits until it has logged ten trials.
const UNDER_WAY: &str = "
    tune matmul.tasks --time 1h --json >result.json &
    until [ \"$(grep -sc '\"kind\":\"trial\"' tune.jsonl)\" -ge 10 ] 2>/dev/null; do
        kill -0 $!
        sleep 0.05
    done
";

#[test]
fn the_default_schedule_competes_and_the_printed_command_builds() {
    let folder = folder();
    let output = folder.shell("tune matmul.tasks --trials 8");
    assert!(!output.stdout.contains(&0x1b) && !output.stderr.contains(&0x1b));
    let said = crate::folder::text(&output.stdout);
    assert!(
        said.contains("GFLOPS") && said.contains("8 trial(s)") && said.contains("gained"),
        "{said}"
    );
    assert_eq!(trials(&folder, "tune.jsonl")[0]["default"], true);
    folder.ok(&format!("{} --strict", said.split("Next: ").nth(1).unwrap().trim()));
}

#[test]
fn the_json_agrees_with_the_log() {
    let folder = folder();
    let result = folder.json("tune two.tasks --trials 10");
    assert_eq!(
        (&result["trials"], &result["failed"], &result["wrong"]),
        (&10.into(), &0.into(), &0.into())
    );
    assert_eq!((&result["estimated"], &result["stop"]), (&false.into(), &"trials".into()));
    assert_eq!(schedules(&folder, "tune.jsonl"), 10);
    let best = folder.json("tune best tune.jsonl");
    let mut total = 0.0;
    for (index, task) in result["tasks"].as_array().unwrap().iter().enumerate() {
        assert_eq!((&task["index"], &task["best_ms"]), (&index.into(), &best[index]["best_ms"]));
        assert!(task["best_ms"].as_f64() <= task["default_ms"].as_f64());
        total += task["best_ms"].as_f64().unwrap();
    }
    assert!((result["total_ms"].as_f64().unwrap() / total - 1.0).abs() < 1e-9);
}

#[test]
fn a_task_without_a_trial_has_no_time() {
    let result = folder().json("tune two.tasks --trials 1");
    let untried =
        result["tasks"].as_array().unwrap().iter().filter(|task| task["best_ms"].is_null());
    assert_eq!((untried.count(), &result["complete"]), (1, &false.into()));
}

#[test]
fn a_time_budget_ends_the_run() {
    let folder = folder();
    assert_eq!(
        folder.json("tune matmul.tasks --estimate --time 300ms --log guesses")["stop"],
        "time"
    );
    // Timing one program this often would take days.
    folder.ok("tune matmul.tasks --trials 1");
    let endless = folder.json("tune matmul.tasks --time 2s --repeat 4000000000");
    assert_eq!((&endless["stop"], &endless["trials"]), (&"time".into(), &0.into()));
    folder.ok("tune build matmul.tasks --log tune.jsonl --strict -o libmatmul.so");
}

#[test]
fn a_one_element_task_exhausts_its_space() {
    let folder = folder();
    folder.write("one.tasks", "task one  input A: float32[1]  output B[i: 1] = A[i] + 1");
    assert!(folder.ok("tune one.tasks --trials 1000").contains("the space is exhausted"));
    assert!(schedules(&folder, "tune.jsonl") < 20);
}

#[test]
fn a_second_run_goes_on_and_a_fresh_one_deletes_nothing() {
    let folder = folder();
    folder.ok("tune matmul.tasks --trials 5");
    let second = folder.json("tune matmul.tasks --trials 4");
    assert_eq!(
        (&second["tasks"][0]["earlier_trials"], schedules(&folder, "tune.jsonl")),
        (&5.into(), 9)
    );
    let before = folder.read("tune.jsonl");
    assert_eq!(
        folder.json("tune matmul.tasks --trials 1 --fresh")["tasks"][0]["earlier_trials"],
        0
    );
    assert!(folder.read("tune.jsonl").starts_with(&before));
}

#[test]
fn only_new_tasks_are_tuned_on_request() {
    let folder = folder();
    folder.ok("tune two.tasks --trials 2");
    let result = folder.json("tune two.tasks matmul.tasks --only-new --trials 2");
    assert_eq!(result["tasks"].as_array().unwrap().len(), 1);
    assert_eq!((&result["tasks"][0]["index"], &result["trials"]), (&2.into(), &2.into()));
    assert!(folder.ok("tune two.tasks matmul.tasks --only-new").contains("already has a result"));
}

#[test]
fn a_network_is_timed_cold_and_one_operator_warm() {
    let folder = folder();
    folder.ok("tune two.tasks --trials 2 --log all.jsonl; tune two.tasks --tasks 0 --trials 1 --log one.jsonl");
    assert!(trials(&folder, "all.jsonl").iter().all(|trial| trial["cold_constants"] == true));
    assert_ne!(trials(&folder, "one.jsonl")[0]["cold_constants"], true);
}

#[test]
fn ctrl_c_stops_cleanly() {
    let folder = folder();
    folder.ok(&format!("{UNDER_WAY} kill -INT $!; wait $!"));
    let result: serde_json::Value = serde_json::from_slice(&folder.read("result.json")).unwrap();
    assert_eq!(result["stop"], "interrupted");
    assert_eq!(result["trials"], schedules(&folder, "tune.jsonl"));
}

#[test]
fn a_killed_run_with_a_torn_line_keeps_its_records_and_repeats_none() {
    let folder = folder();
    folder.ok(&format!("{UNDER_WAY} kill -KILL $!; wait $! || true; tail -n 1 tune.jsonl | head -c 90 >torn; cat torn >>tune.jsonl"));
    let kept = schedules(&folder, "tune.jsonl");
    assert_eq!(folder.json("tune matmul.tasks --trials 4")["tasks"][0]["earlier_trials"], kept);
    assert_eq!(schedules(&folder, "tune.jsonl"), kept + 4);
}

#[test]
fn a_full_disk_stops_a_run_and_the_next_goes_on() {
    let folder = folder();
    let limited = "trap '' XFSZ; ulimit -f 12; tune matmul.tasks --trials 1000";
    folder.fails(limited, 1, "tune.jsonl: File too large");
    assert!(folder.read("tune.jsonl").ends_with(b"}\n"));
    let kept = schedules(&folder, "tune.jsonl");
    assert!(kept > 0);
    assert_eq!(folder.json("tune matmul.tasks --trials 4")["tasks"][0]["earlier_trials"], kept);
    assert_eq!(schedules(&folder, "tune.jsonl"), kept + 4);
}

#[test]
fn a_short_kernel_is_sampled_several_times() {
    let folder = folder();
    folder.write("add.tasks", "task add  input A: float32[1024]  output B[i: 1024] = A[i] + 1");
    folder.ok("tune add.tasks --trials 1");
    assert!(trials(&folder, "tune.jsonl")[0]["samples"].as_array().unwrap().len() >= 3);
}

#[test]
fn two_runs_share_one_log() {
    let folder = folder();
    let run = "tune two.tasks --estimate --trials-per-task 12 --tasks";
    folder.ok(&format!("{run} 0 --json >a & {run} 1 --json >b; wait $!"));
    let count = |name| {
        serde_json::from_slice::<serde_json::Value>(&folder.read(name)).unwrap()["trials"].as_u64()
    };
    assert_eq!(
        trials(&folder, "tune.jsonl").len() as u64,
        count("a").unwrap() + count("b").unwrap()
    );
}

#[test]
fn a_reordered_sum_is_not_taken_for_a_wrong_answer() {
    let folder = folder();
    let task = "task sine  input A: float32[8, 100]  S[i: 8] = sum(k: 100; A[i, k])  output B[i: 8] = sin(S[i])";
    folder.write("sine.tasks", task);
    assert_eq!(folder.json("tune sine.tasks --strategy random --trials 12")["failed"], 0);
}

#[test]
fn estimates_are_marked_repeatable_and_need_no_compiler() {
    let folder = folder();
    for log in ["a", "b"] {
        let result = folder.json(&format!(
            "tune matmul.tasks --estimate --trials 12 --llvm /none --seed 3 --log {log}"
        ));
        assert_eq!(result["estimated"], true);
    }
    let steps =
        |log| trials(&folder, log).iter().map(|trial| trial["steps"].clone()).collect::<Vec<_>>();
    assert_eq!(steps("a"), steps("b"));
    assert!(trials(&folder, "a").iter().all(|trial| trial["outcome"] == "estimated"));
    assert_eq!(
        folder.json("tune matmul.tasks --trials 1 --log a")["tasks"][0]["earlier_trials"],
        0
    );
}

#[test]
fn every_strategy_runs_in_both_spaces() {
    let folder = folder();
    for strategy in ["evolve", "random", "grid", "propose"] {
        for space in ["full", "ansor"] {
            let run = format!(
                "tune matmul.tasks --estimate --fresh --trials 6 --strategy {strategy} --space {space} --log {space}"
            );
            assert_eq!(folder.json(&run)["trials"], 6);
        }
    }
    let has_own_step = |trial: &serde_json::Value| {
        ["PK", "PF"].iter().any(|tag| trial["steps"].to_string().contains(tag))
    };
    assert!(!trials(&folder, "ansor").iter().any(has_own_step));
}
