//! Feeds the parser that `FUZZ_PARSER` names. One binary serves them all, since each costs a link.

#![no_main]

// The protocol is private to its crate, and these are the names that it takes from there.
#[allow(dead_code)]
#[path = "../../../crates/measure/src/protocol.rs"]
mod protocol;
use tune_measure::{
    BackendKind, Compiled, Identity, LibraryJob, LibraryReport, Outcome, Timing, TimingOptions,
};

use std::path::PathBuf;
use std::sync::LazyLock;

use tempfile::TempDir;
use tune_driver::logs::{LogFormat, export_best};
use tune_import::{ImportOptions, import_model};
use tune_ir::{Array, Workload, evaluate, parse_tasks, print_tasks};
use tune_target::Target;

type Parser = fn(&[u8]);

const PARSERS: [(&str, Parser); 9] = [
    ("pickle", |data| drop(tune_tvm::read_dump(data))),
    ("nodes", node_table),
    ("tasks", tasks),
    ("log", log),
    ("onnx", |data| model("model.onnx", data)),
    ("tflite", |data| model("model.tflite", data)),
    ("darknet", |data| model("model.cfg", data)),
    ("target", target),
    ("frame", frame),
];

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_PARSER").expect("FUZZ_PARSER is set");
    PARSERS.iter().find(|(own, _)| *own == name).expect("FUZZ_PARSER names a parser").1
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| PARSER(data));

fn saved(name: &str, data: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a folder"));
    let path = FOLDER.path().join(name);
    std::fs::write(&path, data).expect("the folder is writable");
    path
}

/// Wraps the table in the smallest pickle of one task.
fn node_table(data: &[u8]) {
    let start = b"\x80\x03]ct\nSearchTask\n)R}(\x8c\x0cworkload_key\x8c\x01k\x8c\x0bcompute_dag\
                  ct\nComputeDAG\n)R}\x8c\x07tensorsX";
    let length = (data.len() as u32).to_le_bytes();
    if let Ok(tasks) = tune_tvm::read_dump(&[start, &length[..], data, b"sbuba."].concat()) {
        check(&Workload::from_tasks(tasks.into_iter().map(Into::into).collect()));
    }
}

fn tasks(data: &[u8]) {
    if let Ok(workload) = parse_tasks(&String::from_utf8_lossy(data)) {
        check(&workload);
    }
}

/// What is accepted must print and parse back, and must stay in bounds when it is evaluated.
fn check(workload: &Workload) {
    let text = print_tasks(workload);
    assert_eq!(parse_tasks(&text).map(|again| print_tasks(&again)), Ok(text));
    for task in workload.tasks.iter().map(|it| &it.task) {
        let points = task.tensors().iter().map(|it| it.axis_extents().iter().product::<i64>());
        if points.sum::<i64>() < 2000 {
            let input = |id| {
                let tensor = task.tensor(id);
                let values = (0..tensor.elements()).map(|index| (index - 2).pow(5));
                Array::from_i64(tensor.dtype, &tensor.shape, values)
            };
            evaluate(task, &task.inputs().map(input).collect::<Vec<_>>());
        }
    }
}

/// A report replays and lowers each best record.
fn log(data: &[u8]) {
    let logs = [saved("log", data)];
    drop(export_best(&logs, None, Some(LogFormat::Ansor), None));
    drop(tune_driver::report(&logs, None));
}

fn model(name: &str, data: &[u8]) {
    drop(import_model(&saved(name, data), &ImportOptions::default()));
}

fn target(data: &[u8]) {
    if let Ok(target) = String::from_utf8_lossy(data).parse::<Target>() {
        target.to_string().parse::<Target>().expect("a printed target parses");
    }
}

/// As it is, and as the body of a frame, which random changes would rarely leave whole.
fn frame(data: &[u8]) {
    drop(protocol::read_greeting(&mut &*data));
    let framed = [b"TUNE", &(data.len() as u32).to_le_bytes(), data, b"ENUT"].concat();
    for bytes in [data, &framed] {
        drop(protocol::read::<protocol::Request>(&mut &*bytes));
        drop(protocol::read::<protocol::Reply>(&mut &*bytes));
    }
}
