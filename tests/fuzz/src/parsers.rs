//! Each parser, followed by what the commands do with its result.

use std::path::PathBuf;
use std::sync::LazyLock;

use tempfile::TempDir;
use tune_cost::Conditions;
use tune_files::{LogFormat, export_best, for_each_record};
use tune_import::{ImportOptions, import_model};
use tune_ir::{DType, Workload, parse_tasks};
use tune_loader::Port;
use tune_measure::protocol;
use tune_search::{Model, Scorer};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;

use crate::mutate::{self, Mutation};
use crate::{checks, numpy, shapes};

pub struct Parser {
    pub name: &'static str,
    pub read: fn(&[u8]),
    pub mutate: Mutation,
}

pub const PARSERS: &[Parser] = &[
    Parser { name: "pickle", read: dump, mutate: mutate::word },
    Parser { name: "nodes", read: node_table, mutate: mutate::text },
    Parser { name: "tasks", read: tasks, mutate: mutate::text },
    Parser { name: "schedules", read: schedules, mutate: mutate::text },
    Parser { name: "log", read: log, mutate: mutate::text },
    Parser { name: "ansor", read: ansor_log, mutate: mutate::text },
    Parser { name: "onnx", read: |data| model("model.onnx", data), mutate: mutate::onnx },
    Parser { name: "tflite", read: |data| model("model.tflite", data), mutate: mutate::word },
    Parser { name: "darknet", read: |data| model("model.cfg", data), mutate: mutate::text },
    Parser { name: "flags", read: flags, mutate: mutate::text },
    Parser { name: "frame", read: frame, mutate: mutate::word },
    Parser { name: "npy", read: npy, mutate: mutate::text },
    Parser { name: "model", read: cost_model, mutate: mutate::text },
];

/// What the seeds of Ansor's logs and of cost models are used on.
static MATMUL: LazyLock<Workload> = LazyLock::new(|| {
    let text = "task matmul  tvm_key matmul  input a: float32[512, 512]  input b: float32[512, 512]
                output c[i: 512, j: 512] = sum(k: 512; a[i, k] * b[k, j])";
    parse_tasks(text).unwrap()
});
static TARGETS: LazyLock<[Target; 2]> =
    LazyLock::new(|| ["llvm -mcpu=cascadelake", "cuda -arch=sm_70"].map(|it| it.parse().unwrap()));

fn saved(name: &str, data: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let path = FOLDER.path().join(name);
    std::fs::write(&path, data).unwrap();
    path
}

fn dump(data: &[u8]) {
    if let Ok(tasks) = tune_tvm::read_dump(data) {
        checks::workload(&Workload::from_tasks(tasks.into_iter().map(Into::into).collect()));
    }
}

/// Wraps the table in the smallest pickle of one task.
fn node_table(data: &[u8]) {
    let start = b"\x80\x03]ct\nSearchTask\n)R}(\x8c\x0cworkload_key\x8c\x01k\x8c\x0bcompute_dag\
                  ct\nComputeDAG\n)R}\x8c\x07tensorsX";
    dump(&[start, &(data.len() as u32).to_le_bytes()[..], data, b"sbuba."].concat());
}

fn tasks(data: &[u8]) {
    if let Ok(workload) = parse_tasks(&String::from_utf8_lossy(data)) {
        checks::workload(&workload);
    }
}

/// Any task that parses must get a program, or a refusal, on both kinds of target.
fn schedules(data: &[u8]) {
    let Ok(workload) = parse_tasks(&String::from_utf8_lossy(data)) else { return };
    for (task, target) in workload.tasks.iter().flat_map(|it| TARGETS.each_ref().map(|on| (it, on)))
    {
        let space = Space::new(task.task.clone(), target, SpaceKind::Full);
        checks::program(&space, &space.likeliest().state);
    }
}

fn log(data: &[u8]) {
    read_log(data, None);
}

fn ansor_log(data: &[u8]) {
    read_log(data, Some(&MATMUL));
}

fn read_log(data: &[u8], workload: Option<&Workload>) {
    let logs = [saved("log", data)];
    for format in [LogFormat::Tune, LogFormat::Ansor] {
        drop(export_best(&logs, workload, Some(format), None));
    }
    drop(tune_report::report(&logs, workload));
    drop(for_each_record(&logs, workload, |record| {
        if let (Ok(state), Some(it)) = (record.replay(), &record.task.definition) {
            let space = Space::new(it.task.clone(), &record.device.target, SpaceKind::Full);
            checks::program(&space, &state);
        }
        Ok(())
    }));
}

fn model(name: &str, data: &[u8]) {
    if let Ok(network) = import_model(&saved(name, data), &ImportOptions::default()) {
        checks::network(&network);
    }
}

/// `--target` and `--input-shapes`.
fn flags(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(target) = text.parse::<Target>() {
        target.check().unwrap();
        target.to_string().parse::<Target>().unwrap();
        target.tvm_string().parse::<Target>().unwrap();
    }
    drop(shapes::parse(&text));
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

fn npy(data: &[u8]) {
    let port = Port::new("x", DType::I16, &[2, 3]);
    if let Ok(elements) = numpy::read_array(data, &port) {
        assert_eq!(elements.data.len(), port.bytes());
    }
    for sample in numpy::read_stacked(data, &port, 1 << 20).unwrap_or_default() {
        assert_eq!(sample.data.len(), port.bytes());
    }
}

fn cost_model(data: &[u8]) {
    let Ok(model) = String::from_utf8_lossy(data).parse::<Model>() else { return };
    for target in TARGETS.iter().filter(|target| model.covers(target)) {
        let space = Space::new(MATMUL.tasks[0].task.clone(), target, SpaceKind::Full);
        Scorer::new(&space, Conditions::default(), &model).score(space.likeliest());
    }
}
