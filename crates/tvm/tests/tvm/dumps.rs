use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tune_ir::{Source, Task, evaluate_at};
use tune_testing::{expected, shared, shared_files};
use tune_tvm::{DumpedTask, read_dump};

pub fn dump(path: &Path) -> Vec<DumpedTask> {
    read_dump(&std::fs::read(path).unwrap()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

fn refusal(bytes: &[u8]) -> String {
    read_dump(bytes).unwrap_err().to_string()
}

#[test]
fn every_dumped_task_is_what_tvm_computed() {
    let Some(expected) = expected() else { return };
    let mut tasks = BTreeMap::new();
    for folder in ["", "tenset", "tlm/avx512", "tlm/v100", "tlm/xavier"] {
        for path in shared_files(&format!("data/dumps/{folder}"), ".pkl").unwrap() {
            for dumped in dump(&path) {
                let name = path.to_string_lossy();
                assert_eq!(
                    dumped.is_for_gpu,
                    ["cuda", "v100", "224,3)."].iter().any(|mark| name.contains(mark)),
                    "{name}"
                );
                tasks.insert((dumped.key.clone(), dumped.task.identity()), dumped);
            }
        }
    }
    let keys: BTreeSet<&String> = tasks.keys().map(|(key, _)| key).collect();
    assert_eq!(keys, expected.keys().collect());
    for DumpedTask { task, key, stage_names, .. } in tasks.values() {
        let known = &expected[key];
        assert_eq!(**stage_names, known.stages, "{key}");
        for (tensor, name) in task.tensors().iter().zip(stage_names.iter()) {
            assert!(tensor.name.starts_with(name) || tensor.name.starts_with("arg"), "{key}");
        }
        // Ansor gives -1 where a reduction's extent is an expression, as in adaptive pooling.
        assert!(task.flops() == known.flops || known.flops == -1.0, "{task}");
        assert_eq!(task.to_string().parse::<Task>().as_ref(), Ok(&**task));
        let inputs = known.inputs(task);
        for (number, output) in task.outputs().enumerate() {
            let samples = evaluate_at(task, &inputs, output, &known.indices(number));
            let values: Vec<f64> = samples.iter().map(|sample| sample.value).collect();
            assert_eq!(known.check_samples(number, &values), Ok(()), "{task}");
        }
    }
}

#[test]
fn a_dump_keeps_its_order_weights_and_constants() {
    let Some(path) = shared("data/dumps/ops.task.pkl") else { return };
    let tasks = dump(&path);
    assert_eq!(tasks.len(), 7);
    let convolution = &tasks[2].task;
    let arguments = convolution.arguments().iter().map(|id| convolution.tensor(*id));
    let described: Vec<_> =
        arguments.map(|it| (&*it.name, it.source == Source::Constant)).collect();
    assert_eq!(described, [("arg0", false), ("arg1", true), ("arg2", false), ("arg3", false)]);
    assert_eq!(convolution.name, "nn_conv2d_add_nn_relu_2");
}

#[test]
fn look_alikes_are_named() {
    let Some(paths) = shared_files("data/dumps/not-ansor", ".pkl") else { return };
    let refusals: Vec<_> =
        paths.iter().map(|path| refusal(&std::fs::read(path).unwrap())).collect();
    assert!(refusals[0].contains("MetaSchedule") && refusals[1].contains("Relay"), "{refusals:?}");
}

#[test]
fn bad_pickles_are_refused() {
    assert_eq!(refusal(b""), "the file is empty");
    assert_eq!(refusal(b"task matmul"), "not a pickle of protocol 2 to 5");
    assert_eq!(refusal(b"\x80\x04\x8c\x09short"), "at byte 2: the pickle is cut short");
    assert!(refusal(b"\x80\x03]K\x01a.").contains("a pickle of something else"));
    assert!(refusal(b"\x80\x04]\x94h\x00a.").contains("a pickle of something else"));
    assert!(refusal(&[&b"\x80\x04"[..], &vec![b'('; 10_000_002]].concat()).contains("more than"));
    assert_eq!(read_dump(b"\x80\x03]]\x86.").unwrap(), []);
}
