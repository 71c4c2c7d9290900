//! Ansor's own programs: our loops are its loops, and they compute what it computed.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::Value;
use tune_driver::{Compiler, CompilerOptions};
use tune_files::{InputOptions, Record, for_each_record, load_inputs};
use tune_measure::{ExecutorKind, run_here};
use tune_schedule::{Annotation, Place, infer_bounds};
use tune_target::{Cpu, Target};
use tune_testing::{expected, shared, shared_files};

fn matched_records(log: &Path, dumps: &str) -> Vec<Record> {
    let workload =
        load_inputs(&[shared(dumps).unwrap()], &InputOptions::default()).unwrap().workload;
    let mut records = Vec::new();
    let summary = for_each_record(&[log.to_owned()], Some(&workload), |record| {
        records.push(record);
        Ok(())
    });
    assert_eq!(summary.unwrap().warnings, [""; 0]);
    records
}

fn replay_logs() -> Option<Vec<(PathBuf, Vec<Record>)>> {
    let with_records = |log: PathBuf| {
        let name = log.file_stem().unwrap().to_str().unwrap();
        let records =
            matched_records(&log, &format!("data/dumps/tlm/{}", name.split('-').nth(1).unwrap()));
        (log, records)
    };
    Some(shared_files("data/logs/replay", ".json")?.into_iter().map(with_records).collect())
}

/// Its name, its place, and each loop's extent and annotation.
type AnsorStage = (String, String, Vec<(i64, usize)>);

fn same_loops(record: &Record, ansor: &Value) -> Result<(), String> {
    let state = record.replay().map_err(|it| it.to_string())?;
    assert_eq!(record.tvm_refusal(), None, "{}", record.place);
    let bounds = infer_bounds(&state).map_err(|error| error.to_string())?;
    let stages: Vec<AnsorStage> = serde_json::from_value(ansor["stages"].clone()).unwrap();
    assert_eq!(stages.len(), bounds.len(), "{}", record.place);
    for ((key, loops), (name, place, known)) in state.order().iter().zip(bounds).zip(stages) {
        let stage = state.stage(*key);
        let own_place = match stage.place {
            Place::Root => "root",
            Place::Inline => "inline",
            Place::At(..) => "at",
        };
        let agrees =
            |((extent, annotation), (known, code)): (&(i64, Annotation), &(i64, usize))| {
                let may_be_tighter = annotation.thread_axis().is_none();
                *annotation as usize == *code
                    && (extent == known || (may_be_tighter && extent < known))
            };
        let is_alike = loops.len() == known.len() && loops.iter().zip(&known).all(agrees);
        let has_name = stage.name().starts_with(&name) || stage.name().starts_with("arg");
        if own_place != place || !has_name || !(is_alike || place == "inline") {
            return Err(format!(
                "{} is {own_place} {loops:?}, not {name} {place} {known:?}",
                stage.name()
            ));
        }
    }
    Ok(())
}

#[test]
fn loops_agree_with_ansor_s() {
    let Some(logs) = replay_logs() else { return };
    let mut faults = Vec::new();
    for (log, records) in logs {
        let known = std::fs::read_to_string(log.with_extension("loops.jsonl")).unwrap();
        assert_eq!(records.len(), known.lines().count());
        for (record, line) in records.iter().zip(known.lines()) {
            let result = same_loops(record, &serde_json::from_str(line).unwrap());
            faults.extend(result.err().map(|cause| format!("{}: {cause}", record.place)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn assert_all_run_right(records: &[Record]) {
    let expected = expected().unwrap();
    let compiler = Compiler::new(&Target::Cpu(Cpu::host()), &CompilerOptions::default()).unwrap();
    let run = |record: &Record| -> Result<(), String> {
        let task = &record.task.definition.as_ref().unwrap();
        let (known, task) = (&expected[&task.tvm_keys[0]], &task.task);
        let compiled = compiler
            .compile(&record.replay().map_err(|it| it.to_string())?)
            .map_err(|it| it.to_string())?;
        let outputs = run_here(ExecutorKind::Cpu, 1, task, &compiled, &known.inputs(task));
        known.check(&outputs.map_err(|outcome| outcome.to_string())?)
    };
    let fault = |record: &Record| Some(format!("{}: {}", record.place, run(record).err()?));
    let faults: Vec<String> = records.par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn ansor_s_random_cpu_programs_run_right() {
    let Some(logs) = replay_logs() else { return };
    let records = logs.into_iter().flat_map(|(_, records)| records);
    let records: Vec<Record> = records.filter(|it| it.device.target.cpu().is_some()).collect();
    assert_eq!(records.len(), 109);
    assert_all_run_right(&records);
}

#[test]
fn a_published_log_runs_right() {
    let Some(log) = shared("data/logs/public/tvm_v0.5_avx2_resnet50.json") else { return };
    let records = matched_records(&log, "data/dumps/tenset/resnet_50-(1,224,224,3).pkl");
    assert_eq!(records.len(), 24);
    assert_all_run_right(&records);
}
