//! Special values, rounding, routines and indices, through built libraries on every back end.

use tune_testing::{VALIDATED, has_node, has_vulkan, python, shared};

use crate::cuda::has_nvrtc;
use crate::folder::{Folder, text};
use crate::remote::emulated_board;

const RUN: &str = "tune run libcases.so --inputs in.npz --outputs out.npz";
const COMPARE: &str = r#""$TUNE_TEST_PYTHON" "$REPOSITORY/tests/cli/edges/compare.py""#;

/// A folder with `cases.onnx`, which holds these groups of `models.py`.
pub fn folder_with(groups: &str) -> Option<Folder> {
    python()?;
    let folder = Folder::new();
    folder.ok(&format!(
        r#"PYTHONPATH="$REPOSITORY/crates/import/tests/peers" \
            "$TUNE_TEST_PYTHON" "$REPOSITORY/tests/cli/edges/models.py" {groups}"#
    ));
    Some(folder)
}

fn all_are_right(target: &str, device_flags: &str) {
    let doubles = if target == "vulkan" { "" } else { "doubles" };
    let Some(folder) = folder_with(&format!("rounding special_values routines indices {doubles}"))
    else {
        return;
    };
    let library = if target == "wasm" { "cases.mjs" } else { "libcases.so" };
    folder.ok(&format!("tune build cases.onnx --target '{target}' -o {library}"));
    let run = RUN.replace("libcases.so", library);
    let ran = folder.shell(&format!("{VALIDATED} {run} {device_flags} --json; {COMPARE}"));
    let (result, warnings) = (text(&ran.stdout), text(&ran.stderr));
    assert!(ran.status.success(), "{warnings}");
    assert!(warnings.contains("7 index(es) were out of range"), "{warnings}");
    assert!(result.contains(r#""clamped_indices": 7"#), "{result}");
    assert!(!result.contains("Validation"), "{result}");
}

#[test]
fn on_wasm() {
    if has_node() {
        all_are_right("wasm", "--device local");
    }
}

#[test]
fn on_vulkan() {
    if has_vulkan() {
        all_are_right("vulkan", "");
    }
}

#[test]
fn on_this_cpu() {
    all_are_right("llvm", "");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn on_avx2() {
    all_are_right("llvm -mcpu=core-avx2", "--device local");
}

#[test]
fn on_neon() {
    if let Some(board) = emulated_board() {
        all_are_right("llvm -mtriple=aarch64-linux-gnu -mcpu=carmel", &board);
    }
}

#[test]
fn on_emulated_cuda() {
    if has_nvrtc() {
        all_are_right("nvidia/nvidia-h100", "--device emulate");
    }
}

#[test]
fn the_evaluator_agrees_with_the_kernels() {
    if let Some(folder) = folder_with("routines indices") {
        assert_eq!(
            folder.json("tune cases.onnx --trials 1 >&2; tune verify cases.onnx")["network"]["ok"],
            true
        );
    }
}

#[test]
fn a_model_of_routines_alone_is_tuned_built_and_profiled() {
    let Some(folder) = folder_with("only_a_routine") else { return };
    assert_eq!(folder.json("tune cases.onnx --time 10s")["trials"], 0);
    folder.ok(
        "tune verify cases.onnx; tune build cases.onnx --log tune.jsonl --strict -o libcases.so",
    );
    assert_eq!(folder.json(RUN)["clamped_indices"], 0);
    folder.ok(COMPARE);
    let profile = folder.json("tune bench libcases.so --profile --time 10ms");
    assert_eq!(profile["layers"][0]["task_name"], "cumulative_sum");
}

#[test]
fn a_caller_learns_of_clamped_indices_run_by_run() {
    let Some(folder) = folder_with("one_table") else { return };
    folder.write(
        "main.c",
        r#"#include <stdio.h>
        #include "cases.h"
        int main(void) {
            long ids[2] = {1, 999999};
            float rows[2];
            const void *inputs[] = {ids};
            void *outputs[] = {rows};
            cases *handle = cases_create(1);
            printf("%ld", cases_clamped_indices(handle));
            for (int run = 0; run < 2; run++, ids[1] = 0) {
                int status = cases_run(handle, inputs, outputs);
                printf(", %d %g %ld", status, rows[1], cases_clamped_indices(handle));
            }
        }"#,
    );
    let printed = folder.ok(
        "tune build cases.onnx -o libcases.a >&2; cc main.c libcases.a -pthread -lm -ldl; ./a.out",
    );
    assert_eq!(printed, "0, 0 12 1, 0 10 0");
}

#[test]
fn a_constant_index_out_of_range_is_an_error() {
    if let Some(folder) = folder_with("constant_outside") {
        folder.fails("tune tasks cases.onnx", 1, "the index 4294967297 is past an axis of 3");
    }
}

#[test]
fn stacked_reductions_chained_views_and_selections_get_their_trials() {
    let (Some(folder), Some(_)) = (folder_with("pooled_convolution"), shared("data/faults")) else {
        return;
    };
    for model in [
        "cases.onnx",
        "$SHARED/data/faults/chained_views.onnx",
        "$SHARED/data/faults/two_top_k.onnx",
    ] {
        let run = folder.json(&format!(r#"tune "{model}" --fresh --trials-per-task 2"#));
        let tasks = run["tasks"].as_array().unwrap();
        assert!(run["failed"] == 0 && tasks.iter().all(|task| task["best_ms"].is_f64()), "{run}");
    }
}

/// Each output of the first task needs ten billion terms that are no plain products.
const SLOW_TO_CHECK: &str = "
task slow
  input x: float32[2048, 2048]
  distance[i: 2048, j: 2048] = sum(k: 2048; abs(x[i, k] - x[k, j]))
  output y[n: 1] = max(i: 2048, j: 2048; distance[i, j])
";

#[test]
fn a_slow_check_is_named_and_holds_up_no_other_task() {
    let folder = Folder::new();
    folder.write("slow.tasks", SLOW_TO_CHECK);
    // The run is stopped once the other tasks have had trials, which come after every default.
    let said = folder.ok(
        r#"tune slow.tasks two.tasks --time 5m > said 2>&1 &
        until [ "$(grep -sc '"kind":"trial"' tune.jsonl)" -ge 6 ] 2> /dev/null; do kill -0 $!; sleep 0.1; done
        kill $!; wait; cat said"#,
    );
    assert!(
        said.contains("task `slow` is slow to check") && said.contains("interrupted"),
        "{said}"
    );
}

#[test]
fn the_time_also_bounds_reading_the_input() {
    let folder = Folder::new();
    let script = "mkfifo stuck.jsonl; tune two.tasks --from stuck.jsonl --time 0.1s";
    folder.fails(script, 1, "--time ran out before");
}

#[test]
fn chained_views_stay_small_on_a_gpu() {
    if shared("data/faults").is_some() {
        let show = r#"ulimit -t 60; tune show "$SHARED/data/faults/chained_views.onnx" --task 0"#;
        let code = Folder::new().ok(&format!("{show} --target nvidia/nvidia-v100 --emit cuda"));
        assert!(code.contains("__global__") && code.len() < 100_000, "{} bytes", code.len());
    }
}

#[test]
fn long_attention_stores_no_matrix_of_scores() {
    const SCORES_KIB: usize = 12 * 1500 * 1500 * 4 / 1024;
    let Some(folder) = folder_with("long_attention") else { return };
    let peak = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    folder.write("peak.py", peak);
    let avx2 = cfg!(target_arch = "x86_64").then_some("llvm -mcpu=core-avx2");
    for target in ["llvm"].into_iter().chain(avx2) {
        folder.ok(&format!("tune build cases.onnx --target '{target}' --threads 2 -o libcases.so"));
        let used = folder.ok(&format!(r#""$TUNE_TEST_PYTHON" peak.py {RUN} --expect right.npz"#));
        assert!(used.trim().parse::<usize>().unwrap() < SCORES_KIB * 3 / 4, "{target}: {used}");
    }
}

#[test]
fn long_attention_is_online_on_a_gpu() {
    let Some(folder) = folder_with("long_attention").filter(|_| has_nvrtc()) else { return };
    for flags in ["jetson-agx-xavier", "nvidia-v100 --precision float16", "nvidia-h100"] {
        let flags = format!("cases.onnx --target nvidia/{flags}");
        let built = folder.json(&format!("tune build {flags} -o libcases.so"));
        let layers = built["entries"][0]["layers"].as_array().unwrap();
        let attention =
            layers.iter().find(|it| it["task_name"].as_str().unwrap().contains("softmax"));
        let attention = attention.unwrap();
        assert_eq!(attention["task_name"], "matmul_then_softmax_then_matmul", "{flags}");
        let loops = folder.ok(&format!("tune show {flags} --task {}", attention["task"]));
        assert!(loops.contains(".decay"), "{flags}: {loops}");
    }
}
