//! Compiling in other processes, here and elsewhere.

use super::servers::{slurm, sshd};
use super::{assert_tuned, assert_verified};
use crate::folder::{Folder, has_variables, text};

/// Leaves the compiling to those that are named.
const ONLY_THERE: &str = "--local-compile-workers 0 --compile-on";
/// A worker that keeps a copy of all that it is sent.
const WATCHED: &str = "tee -a sent | tune worker";

/// Runs a command that must succeed, and gives its report and its warnings.
fn report_and_warnings(folder: &Folder, command: &str) -> (serde_json::Value, String) {
    (folder.json(&format!("{command} 2>warnings")), text(&folder.read("warnings")))
}

#[test]
fn every_command_that_compiles_can_do_so_elsewhere() {
    let folder = Folder::new();
    folder.write("watched.sh", WATCHED);
    let elsewhere = |command: &str| {
        let report =
            folder.json(&format!("rm -f sent; tune {command} {ONLY_THERE} 'exec:sh watched.sh'"));
        (report, text(&folder.read("sent")).matches("attributes #0").count())
    };
    let (tuned, compiled) = elsewhere("two.tasks --trials 10");
    assert_tuned(&tuned, 10);
    assert!(compiled >= 10, "{compiled}");
    let (verified, compiled) = elsewhere("verify two.tasks");
    assert_verified(&verified, 10);
    assert!(compiled >= 10, "{compiled}");
    assert!(elsewhere("measure two.tasks --log tune.jsonl -o again.jsonl").1 >= 10);

    assert_eq!(elsewhere("build two.tasks --log tune.jsonl -o there/libtwo.so").1, 2);
    folder.ok("tune build two.tasks --log tune.jsonl -o libtwo.so; cmp libtwo.so there/libtwo.so");
}

#[test]
fn a_compiler_that_is_lost_costs_no_trial() {
    let folder = Folder::new();
    // It is cut off in the middle of a program, and never starts again.
    folder.write("once.sh", "mkdir started && dd bs=1 count=30000 2>/dev/null | tune worker");
    let tune =
        format!("tune two.tasks --trials 24 --reconnect-for 200ms {ONLY_THERE} 'exec:sh once.sh'");
    let (report, warnings) = report_and_warnings(&folder, &tune);
    assert_tuned(&report, 24);
    assert!(warnings.contains("compiler exec:sh once.sh is left out"), "{warnings}");
}

#[test]
fn a_run_does_not_wait_for_compilers_that_are_away() {
    // So many that the host starts none of its own.
    let flags = "--compile-on exec:false --compile-workers 8 --reconnect-for 1h";
    let tune = format!("RAYON_NUM_THREADS=1 timeout 300 tune two.tasks --trials 4 {flags}");
    assert_tuned(&Folder::new().json(&tune), 4);
}

#[test]
fn a_compiler_of_another_release_is_left_out() {
    if !has_variables(&["TUNE_TEST_NVRTC11", "TUNE_TEST_NVRTC12"]) {
        return;
    }
    let folder = Folder::new();
    // The host's library is gone by the time that the worker looks, as on another machine.
    folder.write("other.sh", "rm -f nvrtc; TUNE_NVRTC=$TUNE_TEST_NVRTC11 exec tune worker");
    let build = format!(
        r#"ln -s "$TUNE_TEST_NVRTC12" nvrtc
        tune build two.tasks --target nvidia/nvidia-v100 --nvrtc "$PWD/nvrtc" -o libtwo.so {ONLY_THERE} 'exec:sh other.sh'"#
    );
    let (_, warnings) = report_and_warnings(&folder, &build);
    assert!(
        warnings.contains("it has NVRTC 11.8, and the library will be built with NVRTC 12"),
        "{warnings}"
    );
}

#[test]
fn only_other_machines_can_be_named() {
    for place in ["local", "emulate", "server", "ssh://-oProxyCommand=x"] {
        Folder::new().fails(&format!("tune two.tasks --compile-on {place}"), 2, "--compile-on");
    }
}

#[test]
fn over_ssh() {
    let folder = Folder::new();
    let Some((_sshd, prelude)) = sshd(&folder) else { return };
    let flags = format!("{ONLY_THERE} ssh://board --compile-workers 3 --copy-worker");
    let (report, warnings) =
        report_and_warnings(&folder, &format!("{prelude} tune two.tasks --trials 8 {flags}"));
    assert_tuned(&report, 8);
    assert!(!warnings.contains("compiler"), "{warnings}");
    assert_eq!(folder.ok("ls home/.cache/tune").lines().count(), 1);
}

#[test]
fn under_slurm() {
    let folder = Folder::new();
    let Some((_slurm, prelude)) = slurm(&folder) else { return };
    folder.write("watched", format!("#!/bin/sh\n{WATCHED}"));
    let flags = format!(r#"{ONLY_THERE} slurm: --compile-workers 3 --worker-path "$PWD/watched""#);
    let report =
        folder.json(&format!("chmod +x watched; {prelude} tune two.tasks --trials 8 {flags}"));
    assert_tuned(&report, 8);
    assert!(text(&folder.read("sent")).matches("attributes #0").count() >= 8);
}
