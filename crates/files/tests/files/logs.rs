use std::collections::BTreeMap;
use std::path::PathBuf;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::Value;
use tempfile::TempDir;
use tune_files::{BestRecords, Hint, LogFormat, Record, export_best, for_each_record};
use tune_ir::{WeightedTask, Workload, parse_tasks};
use tune_records::{Device, Failure, FailureKind, LogText, Outcome, Trial};
use tune_schedule::Step;
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::{random_task, shared_files};
use tune_tvm::{print_record, tvm_refusal};

const TASKS: &str = r#"task mm  tvm_key '["md5", [64, 64], 8]'
    input a: float32[64, 64]  constant b: float32[64, 64]
    output c[i: 64, j: 64] = sum(k: 64; a[i, k] * b[k, j])"#;
const PACK: &str = r#"[["PK",1,2,[[1,16,4],[0,1,64],[1,1,16]]]]"#;

fn workload() -> Workload {
    parse_tasks(TASKS).unwrap()
}

fn task() -> WeightedTask {
    workload().tasks.remove(0)
}

fn cpu(threads: usize) -> Target {
    format!("llvm -mcpu=core-avx2 -num-cores={threads}").parse().unwrap()
}

fn split(length: i64) -> Vec<Step> {
    serde_json::from_str(&format!(r#"[["SP",2,0,64,[{length}],1]]"#)).unwrap()
}

fn timed(seconds: f64) -> Outcome {
    Outcome::Timed { seconds, samples: vec![seconds] }
}

fn ours(target: Target, trials: impl IntoIterator<Item = (Vec<Step>, Outcome)>) -> String {
    let (mut log, task, device) = (LogText::default(), task(), Device::new("board", target));
    trials
        .into_iter()
        .map(|(steps, outcome)| log.trial(&task, &device, &Trial::new(steps, outcome)))
        .collect()
}

fn ansor(steps: &str, result: &str) -> String {
    let head =
        r#"["[\"md5\", 64, 64, 8]", "llvm -keys=cpu -mcpu=core-avx2", [2, 64, 64, 0, 0, 0, 0, 0]]"#;
    format!(
        "{{\"i\": [{head}, [[], {steps}]], \"r\": [{result}, 1.5, 1600000000], \"v\": \"v0.3\"}}\n"
    )
}

fn saved(text: &str) -> (TempDir, [PathBuf; 1]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    std::fs::write(&path, text).unwrap();
    (folder, [path])
}

fn read(text: &str) -> BestRecords {
    BestRecords::read(&saved(text).1, Some(&workload())).unwrap()
}

fn seconds(records: Vec<&Record>) -> Vec<f64> {
    records.iter().map(|record| record.trial.outcome.seconds().unwrap_or(0.0)).collect()
}

fn export(text: &str, target: Option<Target>) -> tune_files::Result<(Vec<Value>, String)> {
    let export = export_best(&saved(text).1, None, Some(LogFormat::Ansor), target.as_ref())?;
    let records = export.text.lines().map(|line| serde_json::from_str(line).unwrap());
    Ok((records.collect(), export.notes.join("\n")))
}

#[test]
fn the_latest_time_counts_and_facts_outrank_guesses() {
    let failed = |kind| Outcome::Failed(Failure { kind, reason: String::new() });
    let trials = [
        (split(1), timed(1.0)),
        (split(2), timed(2.0)),
        (split(4), timed(4.0)),
        (split(8), Outcome::Estimated { seconds: 0.5 }),
        (split(16), Outcome::Unmeasured),
        (split(1), timed(5.0)),
        (split(2), failed(FailureKind::Wrong)),
        (split(4), failed(FailureKind::TimedOut)),
        (split(4), Outcome::Estimated { seconds: 0.25 }),
    ];
    assert_eq!(
        seconds(read(&ours(cpu(2), trials)).for_task(&task().task, &cpu(2))),
        [4.0, 5.0, 0.5, 0.0]
    );
}

#[test]
fn the_exact_device_comes_first_and_the_other_kind_never() {
    let targets = [(cpu(2), 3.0), (cpu(8), 2.0), ("nvidia/nvidia-v100".parse().unwrap(), 1.0)];
    let logs = targets.map(|(target, seconds)| ours(target, [(split(4), timed(seconds))]));
    let best = read(&logs.concat());
    assert_eq!(seconds(best.for_task(&task().task, &cpu(2))), [3.0, 2.0]);
    assert_eq!(seconds(best.for_task(&task().task, &cpu(4))), [2.0, 3.0]);
    assert_eq!(best.sole_target(), None);
    assert_eq!(read(&logs[1]).sole_target(), Some(cpu(8).into()));
}

#[test]
fn a_long_log_leaves_only_a_few_records_in_memory() {
    let trials = (1..2000).map(|length| (split(length), timed(1.0 / length as f64)));
    let best = read(&ours(cpu(2), trials));
    assert_eq!(best.for_task(&task().task, &cpu(2)).len(), 16);
    assert_eq!(seconds(best.winners()), [1.0 / 1999.0]);
}

#[test]
fn faults_are_placed_and_the_other_records_serve() {
    let good = ansor(r#"[["SP", 2, 0, 64, [4], 1]]"#, "[0.25, 0.75], 0");
    let text = [
        "# a comment\r\n\n",
        &ansor(r#"[["CI", 9]]"#, "[0.1], 0"),
        &ansor(r#"[["SP", 2, 0, 64, [-100], 1]]"#, "[0.1], 0"),
        &good.replace("md5", "other"),
        &ansor("[]", "[1e+10], 7"),
        &format!(" {good}"),
        &good[..40],
        good.trim_end(),
        &ansor("[]", "[0], 0"),
        &good[..70],
    ];
    let best = read(&format!("\u{feff}{}", text.concat()));
    assert_eq!(seconds(best.for_task(&task().task, &cpu(2))), [0.5, 0.0]);
    assert_eq!(
        best.summary.to_string(),
        "3 of 6 records matched (1 failed, 1 unmeasured); skipped 1 for tasks that are not in the \
         input, 2 whose steps do not apply, 2 unreadable line(s), 1 commented out by a leading space"
    );
    let places = ["log:3: step 0", "log:4: it is a TLM sketch", "log:8: dropped", "log:9: dropped"];
    for (warning, place) in best.summary.warnings.iter().zip(places) {
        assert!(warning.contains(place), "{warning}");
    }
}

#[test]
fn the_order_of_a_record_s_fields_does_not_matter() {
    let usual = ansor("[]", "[0.5], 0");
    let reordered = usual.replace(", \"v\": \"v0.3\"", "").replacen('{', "{\"v\": \"v0.3\", ", 1);
    assert_eq!(seconds(read(&reordered).winners()), [0.5]);
}

#[test]
fn ansor_s_lowest_time_counts_as_it_does_in_tvm() {
    let repeats = ["[0.5], 0", "[0.25], 0", "[0.75], 0"].map(|result| ansor("[]", result));
    assert_eq!(seconds(read(&repeats.concat()).winners()), [0.25]);
}

#[test]
fn tlm_s_markers_are_dropped_and_references_renumbered() {
    let steps =
        r#"[["PPT"], ["SPC", 2, 0, 64, [4], 1], ["SP", 2, 0, 64, [4], 1], ["FSP", 2, 2, 2, 1]]"#;
    let best = read(&ansor(steps, "[1], 0"));
    let steps = serde_json::to_string(&best.winners()[0].trial.steps).unwrap();
    assert_eq!(steps, r#"[["SP",2,0,64,[4],1],["FSP",2,2,0,1]]"#);
}

#[test]
fn files_that_are_no_logs_are_refused() {
    let refusal = |paths: &[PathBuf]| BestRecords::read(paths, None).err().unwrap().to_string();
    assert!(refusal(&saved(TASKS).1).contains("not a log"));
    assert!(refusal(&saved("{\n  \"v\": 1\n}\n").1).contains("not a log"));
    assert!(refusal(&saved("{\"v\":2}").1).contains("line 1: the log's format is version 2"));
    assert_eq!(read("{\"v\":1,\"ki").summary.damaged, 1);
    let Some(foreign) = shared_files("data/logs/not-ansor", ".json") else { return };
    assert!(refusal(&foreign[..1]).contains("an AutoTVM log"));
    assert!(refusal(&foreign[1..]).contains("a MetaSchedule log"));
}

#[test]
fn every_public_record_is_written_again_with_its_key_steps_and_result() {
    let Some(logs) = shared_files("data/logs/public", "") else { return };
    for log in logs {
        let text = std::fs::read_to_string(&log).unwrap();
        let lines: Vec<&str> = text.lines().collect();
        let summary = for_each_record(std::slice::from_ref(&log), None, |record| {
            let original: Value =
                serde_json::from_str(lines[record.place.line as usize - 1]).unwrap();
            let written = print_record(record.ansor.as_ref().unwrap(), &record.trial);
            let written: Value = serde_json::from_str(&written).unwrap();
            for field in ["/i/0/0", "/i/0/1", "/i/1", "/r/1"] {
                assert_eq!(written.pointer(field), original.pointer(field), "{}", record.place);
            }
            assert_eq!(
                written["r"][0][0].as_f64(),
                original["r"][0][0].as_f64(),
                "{}",
                record.place
            );
            Ok(())
        });
        let records = lines.iter().filter(|line| line.starts_with('{')).count();
        assert_eq!(summary.unwrap().matched, records as u64, "{log:?}");
    }
}

#[test]
fn an_export_falls_back_from_our_steps_and_says_the_cost() {
    let packed = (serde_json::from_str(PACK).unwrap(), timed(0.001));
    let log = ours(cpu(2), [packed.clone(), (split(4), timed(0.0015)), (split(8), timed(0.002))]);
    let (records, notes) = export(&log, None).unwrap();
    let expected = r#"{"i": [
        ["[\"md5\", [64, 64], 8]", "llvm -keys=cpu -mcpu=core-avx2", [2, 64, 64, 0, 0, 0, 0, 0], "", 2, []],
        [[], [["SP", 2, 0, 64, [4], 1]]]], "r": [[0.0015], 0, 0, 0], "v": "v0.6"}"#;
    assert_eq!(records, [serde_json::from_str::<Value>(expected).unwrap()]);
    assert!(
        notes.contains("no step `PK`, so the export takes 1.5000 ms instead of 1.0000 ms (+50%)")
    );

    let (_folder, paths) = saved(&ours(cpu(2), [packed, (split(4), Outcome::Unmeasured)]));
    let export = export_best(&paths, None, Some(LogFormat::Ansor), None).unwrap();
    assert!(export.records.is_empty() && export.notes.concat().contains("is left out"));
    assert_eq!(export.hint, Some(Hint::AnsorSpace));
}

#[test]
fn what_only_we_allow_of_ansor_s_steps_is_not_exported() {
    for (steps, why) in [
        (r#"[["FU",2,[]],["AN",2,1,1]]"#, "unit loop"),
        (r#"[["AN",2,2,2]]"#, "vectorise a reduction"),
        (r#"[["SP",2,0,64,[4],1],["SP",2,3,64,[4],1],["RF",2,4,0]]"#, "`RF` directly after"),
    ] {
        let log = ours(cpu(2), [(serde_json::from_str(steps).unwrap(), timed(1.0))]);
        let (records, notes) = export(&log, None).unwrap();
        assert!(records.is_empty() && notes.contains(why), "{steps}: {notes}");
    }
}

#[test]
fn the_ansor_space_is_all_exported() {
    let (mut random, mut refused) = (SmallRng::seed_from_u64(0), BTreeMap::new());
    for target in [cpu(2), "nvidia/nvidia-v100".parse().unwrap()] {
        for seed in 0..150 {
            let space = Space::new(random_task(seed).into(), &target, SpaceKind::Ansor);
            for _ in 0..10 {
                let state = space.sample_evenly(&mut random).state;
                if let Some(why) = tvm_refusal(space.task(), state.steps()) {
                    let steps = serde_json::to_string(state.steps()).unwrap();
                    refused.insert(why, format!("{steps} for {target} of {}", space.task()));
                }
            }
        }
    }
    assert_eq!(refused, BTreeMap::new());
}

#[test]
fn an_export_holds_one_device() {
    let v100: Target = "nvidia/nvidia-v100".parse().unwrap();
    let log =
        ours(cpu(2), [(split(4), timed(1.0))]) + &ours(v100.clone(), [(split(8), timed(2.0))]);
    assert_eq!(export(&log, None).unwrap_err().hint, Some(Hint::Target));
    let (records, _) = export(&log, Some(v100)).unwrap();
    assert_eq!((records.len(), records[0]["r"][0][0].as_f64()), (1, Some(2.0)));
}

#[test]
fn a_fresh_start_outranks_the_runs_that_it_knew_and_no_others() {
    let line = |run: f64, length: i64, seconds: f64, fresh_start: Option<Option<f64>>| {
        let trial = Trial {
            timestamp: Some(run + length as f64),
            in_network: fresh_start.is_some(),
            continues: fresh_start.flatten(),
            ..Trial::new(split(length), timed(seconds))
        };
        let text = LogText::default().trial(&task(), &Device::new("board", cpu(2)), &trial);
        text.replace("\"time\":", &format!("\"run\":{run},\"time\":"))
    };
    let best = |lines: [&String; 2]| {
        let [forwards, backwards] = [[0, 1], [1, 0]].map(|order| {
            let records = read(&order.map(|at| lines[at].as_str()).concat());
            records.winners()[0].trial.steps.clone()
        });
        assert_eq!(forwards, backwards);
        forwards
    };
    let lucky = line(100.0, 2, 1.0, None);
    assert_eq!(best([&lucky, &line(100.0, 4, 2.0, Some(None))]), split(4));
    assert_eq!(best([&lucky, &line(200.0, 4, 2.0, Some(Some(102.0)))]), split(4));
    assert_eq!(best([&lucky, &line(200.0, 4, 2.0, Some(None))]), split(2));
    assert_eq!(best([&line(100.0, 8, 1.5, None), &line(100.0, 4, 2.0, Some(None))]), split(8));
}
