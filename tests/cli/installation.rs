//! What a new user meets first: completions, manual pages, `tune targets`, and slips of the hand.

use crate::folder::Folder;

#[test]
fn bash_completes_commands_and_flags() {
    let completed = Folder::new().ok(r#"
        set +u; . <(tune completions bash)
        complete_line() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _tune tune "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"; }
        complete_line tune ben
        complete_line tune bench --bas
        complete_line tune show --emit p"#);
    assert_eq!(completed, "bench\n--baseline\nptx\n");
}

#[test]
fn every_command_has_a_manual_page() {
    let folder = Folder::new();
    folder.ok(
        "tune man -o pages; grep -q strict pages/tune-build.1; test -e pages/tune-model-train.1",
    );
    assert!(folder.ok("tune man").contains(r"tune\-bench(1)"));
}

#[test]
fn targets_says_how_to_get_what_is_missing() {
    let bare = r#"t=$(command -v tune); PATH=/absent CUDA_VISIBLE_DEVICES= CXX=c++ "$t" targets"#;
    let report = Folder::new().json(&format!("{bare} --llvm absent.so --nvrtc absent"));
    assert_eq!(report["cpu"]["available"], true);
    for (tool, remedy) in [
        ("llvm", "absent.so"),
        ("nvrtc", "pip install"),
        ("linker", "install gcc"),
        ("emulator", "install g++"),
        ("gpu", "--estimate"),
    ] {
        assert_eq!(report[tool]["available"], false, "{tool}");
        assert!(report[tool]["detail"].as_str().unwrap().contains(remedy), "{}", report[tool]);
    }
}

#[test]
fn a_misspelt_or_misplaced_command_is_not_taken_for_a_file() {
    let folder = Folder::new();
    for line in ["biuld two.tasks", "tune two.tasks", "--json tasks two.tasks"] {
        folder.fails(&format!("tune {line}"), 2, "`tune --help` lists them");
    }
}

#[test]
fn no_command_writes_over_what_it_reads() {
    let folder = Folder::new();
    folder.ok("
        tune two.tasks --estimate --trials 2
        tune build two.tasks --task 1 -o libone.so
        tune bench libone.so --time 1ms -o old.json
        sha256sum * >sums");
    for line in [
        "tasks two.tasks -o ./two.tasks",
        "best tune.jsonl --input two.tasks -o two.tasks",
        "report tune.jsonl -o tune.jsonl",
        "run libone.so -o libone.so",
        "bench libone.so --markdown libone.so",
        "bench libone.so --baseline old.json -o old.json",
    ] {
        folder.fails(&format!("tune {line}"), 2, "also read");
    }
    folder.ok("sha256sum -c sums");
}
