use std::path::Path;
use std::time::Duration;

use tune_ir::{WeightedTask, Workload};
use tune_records::{
    Control, Decision, Device, Failure, FailureKind, Line, LineError, Lines, LogText, LogWriter,
    MAX_LINE_BYTES, Outcome, Trial,
};
use tune_schedule::Step;
use tune_testing::random_task;

const EVERY_STEP: &str = r#"[["SP",2,0,512,[16,4],1],["FSP",3,0,0,2],["FFSP",1,0,[2,1],1,0],
    ["FU",3,[]],["RE",2,[1,0]],["AN",3,0,10],["PR",2,0,"auto_unroll_max_step$64"],["SA",1,0,32,1],
    ["CA",2,3,1],["CI",1],["CR",1],["CHR",1,"shared",[2]],["CHW",2,"local"],["RF",3,2,1],
    ["PK",1,2,[[1,16,4],[0,1,8]]],["PF",2,1,0,4],["DB",1],["DP",2,5]]"#;

fn device() -> Device {
    Device::new("board", "llvm -mcpu=carmel -num-cores=8".parse().unwrap())
}

fn task() -> WeightedTask {
    WeightedTask::new(random_task(1), 2)
}

fn kinds(path: &Path) -> Vec<&'static str> {
    let kind = |line| match Line::parse(line) {
        Ok(Line::Task { .. }) => "task",
        Ok(Line::Device { .. }) => "device",
        Ok(Line::Run(_)) => "run",
        Ok(Line::Model(_)) => "model",
        Ok(Line::Trial(_)) => "trial",
        Ok(Line::Comparison { .. }) => "comparison",
        Ok(Line::Other) | Err(_) => "torn",
    };
    std::fs::read_to_string(path).unwrap().lines().map(kind).collect()
}

#[test]
fn steps_read_and_write_as_ansor_s_arrays() {
    let steps: Vec<Step> = serde_json::from_str(EVERY_STEP).unwrap();
    assert_eq!(serde_json::to_string(&steps).unwrap(), EVERY_STEP.replace(['\n', ' '], ""));
    for (text, cause) in [
        (r#"["XX",1]"#, "unknown step \"XX\""),
        (r#"["CA",1,2]"#, "`CA` lacks its field `iter`"),
        (r#"["CI",1,2]"#, "`CI` has too many fields"),
        (r#"["CI",-1]"#, "invalid value"),
        (r#"["AN",1,0,11]"#, "unknown annotation 11"),
    ] {
        let error = serde_json::from_str::<Step>(text).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn every_outcome_reads_back() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let outcomes = [
        Outcome::Timed { seconds: 0.1 + 0.2, samples: vec![0.25, 0.5] },
        Outcome::Estimated { seconds: 1e-7 },
        Outcome::Checked,
        Outcome::Unmeasured,
        Outcome::Failed(Failure {
            kind: FailureKind::OverLimit,
            reason: "a \"quoted\"\nreason".into(),
        }),
    ];
    assert!(outcomes.is_sorted_by(|a, b| a.rank(b).is_lt()));
    for outcome in outcomes {
        let trial = Trial {
            in_network: true,
            is_chosen: true,
            batch: Some(3),
            continues: Some(2.5),
            control: None,
            steps: serde_json::from_str(EVERY_STEP).unwrap(),
            outcome,
            decisions: vec![Decision("rows".into(), 2, 0, 8)],
            cold_constants: true,
            is_default: true,
            predicted_seconds: Some(0.5),
            timestamp: Some(17.25),
        };
        LogWriter::open(log.path()).unwrap().write(&task(), &device(), trial.clone()).unwrap();
        let text = std::fs::read_to_string(log.path()).unwrap();
        let Ok(Line::Trial(line)) = Line::parse(text.lines().last().unwrap()) else {
            panic!("{text}")
        };
        let steps = serde_json::from_str(line.steps).unwrap();
        let decisions = serde_json::from_str(line.decisions.unwrap()).unwrap();
        assert_eq!(Trial { steps, decisions, ..line.trial }, trial);
    }
    assert_eq!(kinds(log.path()), ["task", "device", "trial", "trial", "trial", "trial", "trial"]);
}

#[test]
fn a_line_holds_what_was_measured_and_a_reader_allows_for_drift() {
    let control = Control { record: 1.0, samples: vec![2.0], ..Control::default() };
    let outcome = Outcome::Timed { seconds: 1.5, samples: vec![3.0] };
    let trial = Trial { control: Some(control), ..Trial::new(Vec::new(), outcome.clone()) };
    let text = LogText::default().trial(&task(), &device(), &trial);
    let line = text.lines().last().unwrap();
    assert!(
        line.contains(r#""seconds":3.0,"samples":[3.0],"control":{"record":1.0,"samples":[2.0]}"#),
        "{line}"
    );
    assert!(matches!(Line::parse(line), Ok(Line::Trial(read)) if read.trial.outcome == outcome));
    for (whole, damaged) in [("[2.0]", "[0.0]"), ("[3.0]", "[]"), ("[2.0]", "[],\"in_turn\":true")]
    {
        assert!(Line::parse(&line.replace(whole, damaged)).is_err(), "{damaged}");
    }
    let comparison = |times| {
        format!(r#"{{"v":1,"kind":"comparison","device":"d","time":1,"comparison":{times}}}"#)
    };
    assert!(Line::parse(&comparison(r#"{"default":[[1],[1]],"tuned":[[1],[2]]}"#)).is_ok());
    assert!(Line::parse(&comparison(r#"{"default":[[1]],"tuned":[[1],[]]}"#)).is_err());
}

#[test]
fn a_run_goes_on_after_a_torn_line() {
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(log.path(), r#"{"v":1,"kind":"task","task":"12"#).unwrap();
    let mut writer = LogWriter::open(log.path()).unwrap();
    writer.begin_run(&Workload::from_tasks(vec![task()]), &device(), Duration::ZERO).unwrap();
    writer.write(&task(), &device(), Trial::default()).unwrap();
    assert_eq!(kinds(log.path()), ["torn", "task", "device", "run", "trial"]);
}

#[test]
fn runs_that_share_a_log_lose_nothing() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let run = || {
        let (mut writer, task, device) = (LogWriter::open(log.path()).unwrap(), task(), device());
        let outcome =
            Outcome::Failed(Failure { kind: FailureKind::Crashed, reason: "long ".repeat(2000) });
        for _ in 0..100 {
            writer.write(&task, &device, Trial::new(Vec::new(), outcome.clone())).unwrap();
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
    let kinds = kinds(log.path());
    assert_eq!(kinds.iter().filter(|kind| **kind == "trial").count(), 400);
    assert!(!kinds.contains(&"torn"));
}

#[test]
fn a_full_disk_is_an_error() {
    let mut writer = LogWriter::open(Path::new("/dev/full")).unwrap();
    let error = writer.write(&task(), &device(), Trial::default()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
}

#[test]
fn later_versions_and_endless_lines_are_refused() {
    assert_eq!(Line::parse(r#"{"v":2,"kind":[]}"#).err(), Some(LineError::Version(2)));
    assert!(matches!(Line::parse(r#"{"v":1,"kind":"note","more":1}"#), Ok(Line::Other)));
    let error = Lines::new(std::io::repeat(b'x')).next_line().map(drop).unwrap_err();
    assert!(error.to_string().contains(&format!("longer than {} MiB", MAX_LINE_BYTES >> 20)));
}
