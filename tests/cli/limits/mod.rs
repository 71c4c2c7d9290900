//! Each limit of docs/limits.md, just past it, under a cap on memory and CPU time.

use crate::folder::Folder;

/// A gigabyte of address space and 30 seconds, for a build with little optimisation. Each thread
/// would take address space of its own.
const CAPS: &str = "export RAYON_NUM_THREADS=2 MALLOC_ARENA_MAX=1; ulimit -v 1000000 -t 30";

/// `tune COMMAND FILE` fails, with a message that has the file and then these parts in turn.
#[track_caller]
fn assert_refused(folder: &Folder, command: &str, file: &str, parts: &[&str]) {
    let output = folder.shell(&format!("{CAPS}; tune {command} {file}"));
    let said = crate::folder::text(&output.stderr);
    assert!(output.status.code() == Some(1) && said.len() < 10_000, "{file}: {said:.1000}");
    let rest =
        [file].iter().chain(parts).try_fold(&*said, |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "{parts:?} are not all in: {said}");
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

/// A sum of `2^levels` ones.
fn wide_sum(levels: usize) -> String {
    (0..levels).fold("1".into(), |half, _| format!("({half} + {half})"))
}

#[test]
fn large_files_are_refused_unread() {
    let folder = Folder::new();
    folder.write("small.cfg", "[net]\nwidth=1\nheight=1\nchannels=1\n[avgpool]");
    for (command, file, cause) in [
        ("tasks", "huge.tasks", "larger than 64 MiB"),
        ("tasks", "huge.pkl", "larger than 2 GiB"),
        ("tasks", "huge.onnx", "larger than 2 GiB"),
        ("tasks", "huge.tflite", "larger than 64 GiB"),
        ("tasks", "huge.cfg", "larger than 16 MiB"),
        ("tasks small.cfg --weights", "huge.weights", "larger than 64 GiB"),
        ("best", "huge.jsonl", "line 1 is longer than 16 MiB"),
        ("two.tasks --estimate --cost-model", "huge.json", "64 MiB"),
    ] {
        folder.ok(&format!("truncate -s 1T {file}"));
        assert_refused(&folder, command, file, &[cause]);
    }
    // It has no end, and states no size.
    assert_refused(&folder, "tasks", "/dev/zero", &["larger than 64 MiB"]);
}

#[test]
fn large_tasks_are_refused() {
    let folder = Folder::new();
    let chained = lines(600, |n| format!("t{}[] = t{n}[] + 1", n + 1));
    for (body, place, cause) in [
        (lines(1025, |n| format!("input x{n}: int8[]")), "line 1026", "at most 1024 tensors"),
        (format!("input x: int8[{}]", "1, ".repeat(5_000_000)), "line 2", "the limit is 16 axes"),
        (lines(65, |n| format!("size n{n}: 1 to 2")), "line 66", "at most 64 sizes"),
        ("input x: int8[0]".into(), "line 2", "at least 1"),
        ("output y[i: 65536, j: 32768] = 1".into(), "line 2", "more than 2147483647 elements"),
        ("output y[] = sum(i: 2147483648; 1)".into(), "line 2", "more than 2147483647 terms"),
        ("output y[i: 33554433] = sum(j: 33554432; 1)".into(), "line 2", "1125899906842624 steps"),
        (format!("output y[] = {}", "(".repeat(10_000_000)), "line 2", "more than 256 deep"),
        (format!("output y[] = 1{}", " + 1".repeat(256)), "line 2", "more than 256 deep"),
        (format!("input t0: int8[]\n{chained}"), "line 515", "more than 1024 deep"),
        (format!("output y[] = {}", wide_sum(16)), "line 2", "more than 100000 nodes"),
        (lines(2, |n| format!("y{n}[] = {}", wide_sum(15))), "line 3", "more than 100000 nodes"),
        (
            "input x: int8[8]\noutput y[i: 2000000000] = x[i - i // 8 * 8]".into(),
            "line 3",
            "may leave dimension 0",
        ),
    ] {
        folder.write("large.tasks", format!("task t\n{body}"));
        assert_refused(&folder, "tasks", "large.tasks", &[place, cause]);
    }
}

#[test]
fn large_dumps_and_models_are_refused() {
    let Some(python) = tune_testing::python() else { return };
    let folder = Folder::new();
    let script = tune_testing::repository("tests/cli/limits/files.py");
    let listing = folder.ok(&format!("{} {}", python.display(), script.display()));
    let cases: Vec<Vec<String>> = serde_json::from_str(&listing).unwrap();
    assert!(cases.len() > 10);
    for case in &cases {
        let parts: Vec<&str> = case[1..].iter().map(String::as_str).collect();
        assert_refused(&folder, "--estimate --trials 1", &case[0], &parts);
    }
}

#[test]
fn large_darknet_layers_are_refused() {
    let folder = Folder::new();
    for (layer, cause) in [
        ("[upsample]\nstride=1048577", "a whole number up to 1048576"),
        ("[upsample]\nstride=65536", "more than 2147483647 elements"),
        ("[convolutional]\nfilters=1024\nsize=1024\npad=1", "over 2147483648 bytes of weights"),
        ("[convolutional]\nsize=65536\ndilation=65536\npad=1", "2147483647 elements"),
    ] {
        folder.write("large.cfg", format!("[net]\nwidth=1\nheight=1\nchannels=1\n{layer}"));
        assert_refused(&folder, "tasks", "large.cfg", &["line 5", cause]);
    }
}

#[test]
fn large_and_impossible_records_are_dropped() {
    let folder = Folder::new();
    folder.ok("tune two.tasks --target 'llvm -num-cores=3' --estimate --trials 2 --log good.jsonl");
    let good = crate::folder::text(&folder.read("good.jsonl"));
    let steps = |many: String| good.replace("\"steps\":[", &format!("\"steps\":[{many}"));
    for (log, cause) in [
        (steps("[\"CR\",2],".repeat(1_000_000)), "8192 steps"),
        (steps("[".repeat(5_000_000)), "dropped"),
        (format!("{{\"i\": {}", "[".repeat(10_000_000)), "dropped"),
        (good.replace("\"threads\":3", "\"threads\":0"), "`threads` is 0"),
        (good.replace("\"+", "\"*/"), "is not one of LLVM's names"),
    ] {
        folder.write("bad.jsonl", log);
        assert_refused(&folder, "build two.tasks --strict -o libx.so --log", "bad.jsonl", &[cause]);
    }
}

#[test]
fn a_long_target_is_refused() {
    let command = "tune two.tasks --target \"llvm -model=$(seq -s . 2000)\"";
    Folder::new().fails(&format!("{CAPS}; {command}"), 2, "longer than 4096 bytes");
}
