use std::path::{Path, PathBuf};

use tune_files::{InputOptions, Loaded, Result, load_inputs};
use tune_ir::{Workload, parse_tasks, print_tasks};
use tune_testing::shared;

fn load(paths: &[&Path], prefer_gpu: bool) -> Result<Loaded> {
    let paths: Vec<PathBuf> = paths.iter().map(PathBuf::from).collect();
    load_inputs(&paths, &InputOptions { prefer_gpu, ..InputOptions::default() })
}

fn workload(paths: &[&Path], prefer_gpu: bool) -> Workload {
    load(paths, prefer_gpu).unwrap().workload
}

#[test]
fn a_folder_gives_its_dumps_of_the_target_s_kind_in_order() {
    let Some(dumps) = shared("data/dumps/tlm") else { return };
    let names = ["bert_base,[1,128]", "mobilenet_v2,[1,3,224,224]", "resnet_50,[1,3,224,224]"];
    let files = names.map(|name| dumps.join(format!("avx512/(({name}),llvm).task.pkl")));
    let for_cpu = workload(&[&dumps], false);
    assert_eq!(for_cpu, workload(&files.each_ref().map(PathBuf::as_path), true));
    assert_eq!(
        workload(&[&dumps], true),
        workload(&[&dumps.join("v100"), &dumps.join("xavier")], false)
    );
    assert_eq!(parse_tasks(&print_tasks(&for_cpu)).unwrap(), for_cpu);
}

#[test]
fn equal_tasks_of_two_tvm_versions_merge_and_keep_both_keys() {
    let Some(dumps) = shared("data/dumps") else { return };
    let old = dumps.join("tenset/((resnet_50,[(1,3,224,224)]),llvm).task.pkl");
    let new = dumps.join("tlm/avx512/((resnet_50,[1,3,224,224]),llvm).task.pkl");
    let weight = |workload: &Workload| workload.tasks.iter().map(|task| task.weight).sum::<u64>();
    let both = workload(&[&old, &new], false);
    assert_eq!(
        weight(&both),
        weight(&workload(&[&old], false)) + weight(&workload(&[&new], false))
    );
    assert!(both.tasks.iter().any(|task| task.tvm_keys.len() == 2));
}

#[test]
fn bad_inputs_name_the_file_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(folder.path(), folder.path().join("loop")).unwrap();
    std::fs::File::create(folder.path().join("huge.tasks")).unwrap().set_len(1 << 40).unwrap();
    for (name, content, cause) in [
        ("", None, "no *.task.pkl is in it"),
        ("missing.tasks", None, "No such file"),
        ("huge.tasks", None, "larger than 64 MiB"),
        ("empty.pkl", Some(&b""[..]), "the file is empty"),
        ("none.pkl", Some(b"\x80\x04]]\x86."), "it holds no tasks"),
        ("notes.tasks", Some(b"# nothing yet"), "it holds no tasks"),
        ("wide.tasks", Some(b"\xff\xfet\0"), "not UTF-8 text"),
        ("model.pt", Some(b"PK"), "not a .pkl, .onnx, .tflite or .cfg file"),
    ] {
        let path = folder.path().join(name);
        content.inspect(|content| std::fs::write(&path, content).unwrap());
        let error = load(&[&path], false).err().unwrap().to_string();
        assert!(error.starts_with(path.to_str().unwrap()) && error.contains(cause), "{error}");
    }
}
