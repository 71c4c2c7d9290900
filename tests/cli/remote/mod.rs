//! Tuning, verifying and running through SSH, Slurm, a command and an emulated board.

mod compiling;
mod servers;

use std::collections::BTreeSet;

use serde_json::Value;

use self::servers::{installed, slurm, sshd, wait_until};
use crate::folder::Folder;

const CARMEL: &str = "--target 'llvm -mtriple=aarch64-linux-gnu -mcpu=carmel' --threads 2";

#[track_caller]
fn assert_tuned(report: &Value, trials: u64) {
    let counts = ["trials", "failed", "wrong"].map(|name| report[name].as_u64().unwrap());
    assert_eq!(counts, [trials, 0, 0], "{report}");
    assert!(report["total_ms"].as_f64().unwrap() > 0.0, "{report}");
}

#[track_caller]
fn assert_verified(report: &Value, fewest: u64) {
    assert!(report["ok"] == report["records"] && report["ok"].as_u64() >= Some(fewest), "{report}");
}

#[test]
fn ssh_takes_a_bare_host_to_a_benchmarked_library() {
    let folder = Folder::new();
    let Some((_sshd, prelude)) = sshd(&folder) else { return };
    let tune = |arguments: &str| format!("{prelude} tune {arguments} --device ssh://board");
    folder.fails(&tune("two.tasks --trials 4"), 1, "run the same command with `--copy-worker`");
    folder.fails(
        &format!("{prelude} tune two.tasks --device ssh://stranger"),
        1,
        "ssh-copy-id stranger",
    );
    folder.fails("tune two.tasks --device 'ssh://-oProxyCommand=touch x'", 2, "not a host name");

    assert_tuned(&folder.json(&tune("two.tasks --trials 8 --copy-worker")), 8);
    assert_verified(&folder.json(&tune("verify two.tasks --log tune.jsonl")), 8);
    folder.ok("tune build two.tasks --task 0 --log tune.jsonl --strict -o libdense.so");
    assert!(folder.json(&tune("bench libdense.so --time 50ms"))["runs"].as_u64().unwrap() > 0);

    let odd_path = r#"targets --copy-worker --worker-path "~/it's \$(touch ran); here""#;
    assert_eq!(folder.json(&tune(odd_path))["cpu"]["available"], true);
    assert_eq!(folder.ok("ls home"), "it's $(touch ran); here\n");

    folder.ok(
        "printf '#!/bin/sh\\necho tune-worker-protocol 0.0.1-1\\n' >home/old; chmod +x home/old",
    );
    folder.fails(&tune("two.tasks --worker-path ./old"), 1, "version 0.0.1-1");
}

#[test]
fn slurm_workers_join_from_the_queue_and_leave_nothing_behind() {
    let folder = Folder::new();
    let Some((_slurm, prelude)) = slurm(&folder) else { return };
    let queue = || folder.ok(&format!("{prelude} squeue -ho %T | sort | xargs"));
    // The node holds two of the three.
    let tune = "tune two.tasks --threads 1 --workers 3 --device \"slurm:--comment 'a; touch ran'\"";
    assert_tuned(&folder.json(&format!("{prelude} {tune} --trials 12")), 12);
    wait_until(&folder, || queue() == "\n");

    folder.ok(&format!(
        "{prelude} set -m; {tune} --time 2m --log second.jsonl >/dev/null &
        until [ \"$(squeue -ho %T | sort | xargs)\" = 'PENDING RUNNING RUNNING' ]; do kill -0 $!; sleep 0.1; done
        until grep -qs steps second.jsonl; do kill -0 $!; sleep 0.1; done
        kill -INT $!; wait $!"
    ));
    wait_until(&folder, || queue() == "\n");
    assert!(!folder.path("ran").exists());
    workers_share_an_allocation(&folder, prelude);
    folder.fails(&format!("{prelude} tune two.tasks --device 'slurm:-p absent'"), 1, "partition");
}

#[test]
fn settings_for_logins_in_the_ssh_configuration_do_not_matter() {
    let folder = Folder::new();
    let Some((_sshd, prelude)) = sshd(&folder) else { return };
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    // The worker's script sees whether its connection has become a master.
    folder.write("home/worker", "#!/bin/sh\nls ../master >masters; exec ../tune worker");
    folder.ok(&format!(
        r#"chmod +x home/worker; ln -s "$(command -v tune)" tune
        printf '%s\n' "ControlMaster auto" "ControlPath $PWD/master" "LocalForward {taken} {taken}" \
            "ExitOnForwardFailure yes" "PermitLocalCommand yes" "LocalCommand touch $PWD/ran" \
            "StdinNull yes" "SessionType none" "ForkAfterAuthentication yes" >>ssh_config"#
    ));
    let found =
        folder.json(&format!("{prelude} tune targets --device ssh://board --worker-path ./worker"));
    assert_eq!(found["cpu"]["available"], true, "{found}");
    assert!(folder.read("home/masters").is_empty() && !folder.path("ran").exists());
}

/// Part of another test, since a cluster takes seconds to start.
fn workers_share_an_allocation(folder: &Folder, prelude: &str) {
    // Neither worker starts until both steps are running.
    folder.write(
        "paired",
        "#!/bin/sh\necho $SLURM_CPUS_ON_NODE >>shares
        until [ $(wc -l <shares) = 2 ]; do sleep 0.05; done; exec tune worker",
    );
    let tune = r#"tune two.tasks --trials 2 --log steps.jsonl --workers 2 --device slurm: --worker-path "$PWD/paired""#;
    let script = format!("chmod +x paired; {prelude} salloc -n 2 timeout 100 {tune}");
    folder.fails(&script, 0, "Slurm gave it 1 core(s), and kernels run on 1 thread(s)");
    assert_eq!(folder.read("shares"), b"1\n1\n");
}

#[test]
fn a_stopped_compiler_does_not_hold_up_the_run() {
    let folder = Folder::new();
    folder.write("stopped.sh", "kill -STOP $$");
    let flags = "--local-compile-workers 0 --compile-on 'exec:sh stopped.sh' --reconnect-for 1ms";
    folder.fails(&format!("tune two.tasks --trials 2 {flags}"), 0, "stopped by a signal");
}

#[test]
fn a_worker_that_is_killed_over_and_over_still_delivers_the_budget() {
    let folder = Folder::new();
    folder.write("doomed.sh", "echo $$ >>pids; exec tune worker");
    // Each worker is killed once the log has grown by some records, however slow the machine is.
    let report = folder.json(
        "touch tune.jsonl
        for lines in 10 20 30 40; do
            until [ $(wc -l <tune.jsonl) -ge $lines ] || [ -e over ]; do sleep 0.01; done
            kill -KILL $(tail -n 1 pids) || true
        done >/dev/null 2>&1 &
        trap 'touch over; wait' EXIT
        tune two.tasks --tasks 0 --trials 60 --device 'exec:sh doomed.sh'",
    );
    assert_tuned(&report, 60);
    assert!(folder.ok("cat pids").lines().count() >= 3);
    let log = folder.ok("cat tune.jsonl");
    let records = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let schedules: BTreeSet<String> =
        records.filter_map(|it| Some(it.get("steps")?.to_string())).collect();
    assert_eq!(schedules.len(), 60);
}

#[test]
fn the_run_ends_with_its_log_when_the_last_device_is_gone() {
    let folder = Folder::new();
    folder.write("once.sh", "mkdir started && echo $$ >pid && exec tune worker");
    let tune =
        "(until grep -qs steps tune.jsonl; do sleep 0.05; done; kill -KILL $(cat pid)) >&- 2>&- &
        tune two.tasks --time 2m --device 'exec:sh once.sh' --reconnect-for 200ms";
    folder.fails(tune, 1, "no device is left");
    assert_verified(&folder.json("tune verify two.tasks --log tune.jsonl"), 1);
}

/// Flags for the AArch64 worker under qemu, on a core of Carmel's generation.
pub fn emulated_board() -> Option<String> {
    let Ok(worker) = std::env::var("TUNE_TEST_AARCH64_WORKER") else {
        tune_testing::skip(
            "TUNE_TEST_AARCH64_WORKER is not set; see crates/measure/cross-build.sh",
        );
        return None;
    };
    let device = "exec:qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu";
    installed(&["/usr/bin/qemu-aarch64", "/usr/bin/aarch64-linux-gnu-gcc"])
        .then(|| format!("--device '{device}' --worker-path '{worker}'"))
}

#[test]
fn sampled_neon_programs_are_right_under_qemu_and_get_no_times() {
    let (Some(board), folder) = (emulated_board(), Folder::new()) else { return };
    folder.write(
        "neon.tasks",
        "task convolution
           input X: float32[9, 11, 6]
           constant W: float32[3, 3, 6, 10]
           P[y: 11, x: 13, c: 6] = if 1 <= y < 10 and 1 <= x < 12 then X[y - 1, x - 1, c] else 0
           S[y: 9, x: 11, f: 10] = sum(r: 3, s: 3, c: 6; P[y + r, x + s, c] * W[r, s, c, f])
           output Y[y: 9, x: 11, f: 10] = tanh(S[y, x, f]) + sin(S[y, x, f])
         task softmax
           input X: float32[7, 45]
           M[i: 7] = max(j: 45; X[i, j])
           E[i: 7, j: 45] = exp(X[i, j] - M[i])
           S[i: 7] = sum(j: 45; E[i, j])
           output Y[i: 7, j: 45] = float16(E[i, j] / S[i])
         task quantised
           input X: int8[6, 40]
           constant W: int8[18, 40]
           output Y[i: 6, j: 18] = sum(k: 40; int32(X[i, k]) * int32(W[j, k]))",
    );
    folder.ok(&format!("tune neon.tasks --estimate --strategy random --trials-per-task 10 {CARMEL} --log neon.jsonl"));
    let verified = folder.json(&format!("tune verify neon.tasks --log neon.jsonl {board}"));
    assert_verified(&verified, 30);
    folder.fails(&format!("tune neon.tasks --trials 4 {CARMEL} {board}"), 2, "cannot time");
    folder.fails(
        &format!("tune neon.tasks --target 'llvm -mcpu=haswell' {board}"),
        1,
        "an aarch64 CPU",
    );
}

#[test]
fn a_cross_built_model_gives_the_hosts_answer_under_qemu() {
    let model = tune_testing::shared("data/tflite/mlperf_kws_ref_model.tflite");
    let floats = tune_testing::shared("data/onnx/zoo_mnist.onnx");
    let (Some(board), Some(_), Some(model), Some(floats)) =
        (emulated_board(), tune_testing::python(), model, floats)
    else {
        return;
    };
    let folder = Folder::new();
    for (model, input) in [
        (model, "integers(-128, 128, (1, 49, 10, 1), 'i1')"),
        (floats, "random((1, 1, 28, 28), 'f4')"),
    ] {
        folder.ok(&format!(
            r#"tune build {model:?} -o libhost.so
            tune build {model:?} {CARMEL} --cross-compiler aarch64-linux-gnu-gcc -o libboard.so
            "$TUNE_TEST_PYTHON" -c "import numpy; numpy.savez('in', numpy.random.default_rng(1).{input})"
            tune run libhost.so --inputs in.npz --outputs host.npy
            tune run libboard.so --inputs in.npz --outputs board.npy {board}
            "$TUNE_TEST_PYTHON" -c "from numpy import *; a = load('host.npy'); assert ptp(a * 1.0) > 0; \
                testing.assert_allclose(load('board.npy'), a, atol=1e-4)""#
        ));
    }
    folder.fails(&format!("tune bench libboard.so {board}"), 1, "gives no times");
}
