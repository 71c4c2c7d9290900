//! Workers behind links that break.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tune_fleet::{DeviceOptions, DeviceSpec, Devices, MeasureError};
use tune_measure::{Goal, Outcome};
use tune_records::Failure;
use tune_records::FailureKind::{Crashed, OverLimit};
use tune_target::TargetSpec;

use crate::kernels::{Product, RIGHT};
use crate::{WORKER, open, options, outcomes};

/// A shell script, with a folder as `$0` and the worker as `$1`.
fn script(folder: &Path, text: &str) -> DeviceSpec {
    let words = ["sh", "-c", text, folder.to_str().unwrap(), WORKER, "worker"];
    DeviceSpec::Exec(words.map(String::from).into())
}

fn with_notices(options: DeviceOptions) -> (DeviceOptions, Arc<Mutex<String>>) {
    let notices = Arc::<Mutex<String>>::default();
    let kept = notices.clone();
    let notice = Arc::new(move |text: &str| kept.lock().unwrap().push_str(text));
    (DeviceOptions { notice, ..options }, notices)
}

fn signal(folder: &Path, name: &str) -> bool {
    let kill = format!("kill -{name} $(cat pid) 2>/dev/null");
    Command::new("sh").args(["-c", &kill]).current_dir(folder).status().unwrap().success()
}

#[test]
fn no_program_is_lost_or_blamed_when_a_link_breaks() {
    let subject = RIGHT.subject();
    // The first worker's input ends within a request, some programs into the batch.
    let cut = "dd bs=1 count=9000 2>/dev/null | \"$1\"";
    for (then, cause) in [
        ("exit", "the worker ended"),
        ("exec sleep 60", "silent"),
        ("echo Broadcast message from root; exec sleep 60", "garbage"),
        (r"printf 'TUNE\377\377\377\377'; exec sleep 60", "over the limit"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let text =
            format!("echo Welcome; mkdir \"$0/once\" 2>/dev/null || exec \"$1\"; {cut}; {then}");
        let longest_silence = Duration::from_secs(2);
        let (options, notices) = with_notices(DeviceOptions { longest_silence, ..options() });
        let devices = open(&[script(folder.path(), &text)], options);
        let found = outcomes(&devices, &subject, vec![RIGHT.compile(); 40], Goal::Check);
        assert_eq!(found, vec![Outcome::Checked; 40]);
        assert!(notices.lock().unwrap().contains(cause), "{cause}: {notices:?}");
    }
}

#[test]
fn a_worker_that_is_killed_again_and_again_delivers_everything() {
    let folder = tempfile::tempdir().unwrap();
    let spec = script(folder.path(), "echo $$ >\"$0/pid\"; echo >>\"$0/starts\"; exec \"$1\"");
    let (devices, subject) = (open(&[spec], options()), RIGHT.subject());
    for _ in 0..6 {
        let mut seen = Vec::new();
        let keep = |index, outcome: Outcome| {
            assert!(outcome.is_right(), "{outcome}");
            seen.push(index);
            assert!(index != 2 || signal(folder.path(), "KILL"));
            ControlFlow::Continue(())
        };
        devices.measure(&subject, vec![RIGHT.compile(); 20], crate::TIME, keep).unwrap();
        assert_eq!(seen, Vec::from_iter(0..20));
    }
    assert!(fs::read(folder.path().join("starts")).unwrap().len() >= 6);
    drop(devices);
    assert!(!signal(folder.path(), "0"));
}

#[test]
fn a_dead_devices_programs_go_to_another_until_none_is_left() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let text = "mkdir \"$0/once\" || exit 9; echo $$ >\"$0/pid\"; exec \"$1\"";
    let specs = folders.each_ref().map(|folder| script(folder.path(), text));
    let reconnect_for = Some(Duration::from_millis(100));
    let (devices, subject) =
        (open(&specs, DeviceOptions { reconnect_for, ..options() }), RIGHT.subject());
    assert!(devices.shares_this_cpu());

    assert!(signal(folders[0].path(), "KILL"));
    let found = outcomes(&devices, &subject, vec![RIGHT.compile(); 30], Goal::Check);
    assert_eq!(found, vec![Outcome::Checked; 30]);

    assert!(signal(folders[1].path(), "KILL"));
    let error = devices.measure(&subject, vec![RIGHT.compile()], Goal::Check, |_, _| panic!());
    let error = error.unwrap_err().to_string();
    assert!(error.contains("no device is left") && error.contains("exit status: 9"), "{error}");
}

#[test]
fn links_that_all_die_while_idle_blame_no_program() {
    let folder = tempfile::tempdir().unwrap();
    let spec = script(folder.path(), "echo $$ >>\"$0/pid\"; exec \"$1\"");
    let (devices, subject) = (open(&vec![spec; 6], options()), RIGHT.subject());
    outcomes(&devices, &subject, vec![RIGHT.compile(); 60], Goal::Check);
    assert!(signal(folder.path(), "KILL"));
    assert_eq!(
        outcomes(&devices, &subject, vec![RIGHT.compile()], Goal::Check),
        [Outcome::Checked]
    );
}

#[test]
fn a_program_that_kills_every_worker_is_given_up_and_the_device_is_not() {
    let killer = Product { after_row: "call i32 @raise(i32 9)", ..RIGHT };
    let programs = vec![killer.compile(), RIGHT.compile()];
    let found = outcomes(&open(&[], options()), &RIGHT.subject(), programs, Goal::Check);
    assert!(
        matches!(found[..], [Outcome::Failed(Failure { kind: Crashed, .. }), Outcome::Checked]),
        "{found:?}"
    );
}

#[test]
fn a_device_that_cannot_start_is_an_error_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (spec, target, cause) in [
        ("exec:absent-program".parse().unwrap(), "llvm", "cannot start `absent-program`"),
        (script(folder.path(), "echo no such pod >&2"), "llvm", "no such pod"),
        (
            script(folder.path(), "echo tune-worker-protocol 0.0.1-1; cat"),
            "llvm",
            "version 0.0.1-1",
        ),
        (script(folder.path(), "yes"), "llvm", "no worker's greeting"),
        (DeviceSpec::Emulate, "llvm", "needs an NVIDIA GPU"),
        #[cfg(target_arch = "x86_64")]
        (DeviceSpec::Local, "llvm -mcpu=carmel", "the device has an x86_64 CPU"),
    ] {
        let error = Devices::open(&[spec], &target.parse().unwrap(), options()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_unlike_device_is_left_out() {
    if tune_target::Cpu::host().threads < 2 {
        return tune_testing::skip("this machine has one core");
    }
    let folder = tempfile::tempdir().unwrap();
    let first_core = "$(taskset -cp $$ | sed 's/.*: //; s/[-,].*//')";
    let smaller = script(folder.path(), &format!("exec taskset -c {first_core} \"$1\""));
    let (options, notices) = with_notices(options());
    let devices = open(&[DeviceSpec::Local, smaller], options);
    for _ in (0..3000).take_while(|_| notices.lock().unwrap().is_empty()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let notices = notices.lock().unwrap().clone();
    assert!(notices.contains("is left out") && notices.contains("-num-cores=1"), "{notices}");
    assert_eq!(devices.count(), 1);
}

#[test]
fn stopping_ends_the_wait_and_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let spec = script(folder.path(), "echo $$ >\"$0/p\"; mv \"$0/p\" \"$0/pid\"; exec sleep 60");
    let pid = folder.path().join("pid");
    let stop = Arc::new(move || pid.exists());
    let opened =
        Devices::open(&[spec], &TargetSpec::default(), DeviceOptions { stop, ..options() });
    assert_eq!(opened.unwrap_err(), MeasureError::Stopped);
    assert!(!signal(folder.path(), "0"));
}

#[test]
fn a_stopped_worker_is_reported_and_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (options, notices) = with_notices(options());
    let devices = open(&[script(folder.path(), "echo $$ >\"$0/pid\"; exec \"$1\"")], options);
    assert!(signal(folder.path(), "STOP"));
    let found = outcomes(&devices, &RIGHT.subject(), vec![RIGHT.compile()], Goal::Check);
    assert_eq!(found, [Outcome::Checked]);
    assert!(notices.lock().unwrap().contains("stopped by a signal"), "{notices:?}");
}

#[test]
fn a_worker_that_has_stalled_behind_its_link_is_reported_and_asked_to_end() {
    let folder = tempfile::tempdir().unwrap();
    // The shell leaves its mark once the worker has ended, unless both have to be killed.
    let text = r#"trap ': >"$0/ended"' TERM
        sh -c 'echo $$ >"$0/pid"; exec "$1"' "$0" "$1""#;
    let polls = AtomicUsize::new(0);
    let is_waiting = Arc::new(AtomicBool::new(false));
    let counts = is_waiting.clone();
    let stop = Arc::new(move || counts.load(Relaxed) && polls.fetch_add(1, Relaxed) > 50);
    let (options, notices) = with_notices(DeviceOptions { stop, ..options() });
    let devices = open(&[script(folder.path(), text)], options);
    assert!(signal(folder.path(), "STOP"));
    is_waiting.store(true, Relaxed);
    let ended =
        devices.measure(&RIGHT.subject(), vec![RIGHT.compile()], Goal::Check, |_, _| panic!());
    assert_eq!(ended, Err(MeasureError::Stopped));
    drop(devices);
    let notices = notices.lock().unwrap();
    assert!(notices.contains("had stalled when the run ended: it was silent"), "{notices}");
    assert!(folder.path().join("ended").exists());
}

#[test]
fn a_worker_that_runs_out_of_memory_names_its_limit() {
    let folder = tempfile::tempdir().unwrap();
    let devices = open(&[script(folder.path(), "ulimit -v 1000000; exec \"$1\"")], options());
    // This is what Rust and LLVM do when they cannot allocate.
    let after_row = "%p = call ptr @malloc(i64 2000000000)  store volatile ptr %p, ptr %scratch
        call void @abort()";
    let aborts = Product { after_row: "call void @abort()", ..RIGHT };
    let programs = [Product { after_row, ..RIGHT }, aborts].map(|it| it.compile());
    let found = outcomes(&devices, &RIGHT.subject(), programs.into(), Goal::Check);
    let limit = "the worker ran out of memory, under `ulimit -v 1000000`";
    assert_eq!(found, [OverLimit.because(limit).into(), Crashed.because("SIGABRT").into()]);
}

#[test]
fn memory_and_descriptors_stay_flat() {
    let folder = tempfile::tempdir().unwrap();
    let devices = open(&[script(folder.path(), "echo $$ >\"$0/pid\"; exec \"$1\"")], options());
    let process =
        format!("/proc/{}", fs::read_to_string(folder.path().join("pid")).unwrap().trim());
    let (subject, program) = (RIGHT.subject(), RIGHT.compile());
    let usage_after = |trials| {
        outcomes(&devices, &subject, vec![program.clone(); trials], Goal::Check);
        let sizes = fs::read_to_string(format!("{process}/statm")).unwrap();
        let resident_pages: usize = sizes.split(' ').nth(1).unwrap().parse().unwrap();
        (resident_pages, fs::read_dir(format!("{process}/fd")).unwrap().count())
    };
    let (early, late) = (usage_after(50), usage_after(1000));
    assert!(late.0 < early.0 + 100 && late.1 == early.1, "{early:?} grew to {late:?}");
}

#[test]
fn a_crash_on_any_thread_restarts_the_worker_in_place_and_leaks_no_descriptor() {
    let folder = tempfile::tempdir().unwrap();
    let devices = open(&[script(folder.path(), "echo $$ >\"$0/pid\"; exec \"$1\"")], options());
    let pid = fs::read_to_string(folder.path().join("pid")).unwrap();
    // The last row belongs to a thread of the pool, unless the caller gets there first.
    let after_row = "%is_last = icmp eq i64 %i, 300  br i1 %is_last, label %fault, label %fine
        fault: call i32 @dup(i32 2)  store float 0.0, ptr %x  br label %fine
        fine:";
    let leaky = Product { after_row, ..RIGHT };
    let descriptors_after_a_crash = || {
        let programs = vec![leaky.compile(), RIGHT.compile()];
        let found = outcomes(&devices, &RIGHT.subject(), programs, Goal::Check);
        assert!(
            matches!(found[..], [Outcome::Failed(Failure { kind: Crashed, .. }), Outcome::Checked]),
            "{found:?}"
        );
        fs::read_dir(format!("/proc/{}/fd", pid.trim())).unwrap().count()
    };
    let first = descriptors_after_a_crash();
    (0..10).for_each(|_| assert_eq!(descriptors_after_a_crash(), first));
}
