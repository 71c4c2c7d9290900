//! What the worker makes of right and faulty programs.

use std::sync::Arc;
use std::time::Duration;

use tune_fleet::{DeviceOptions, MeasureError, Subject};
use tune_measure::{ExecutorKind, Goal, Outcome, TimingOptions, run_here};
use tune_records::Failure;
use tune_records::FailureKind::{OverLimit, TimedOut, Wrong};
use tune_testing::{assert_matches, random_inputs};

use crate::kernels::{COLUMNS, Product, RIGHT, ROWS};
use crate::{TIME, open, options, outcomes};

#[test]
fn each_fault_costs_one_candidate_and_is_named() {
    let after = |after_row| Product { after_row, ..RIGHT };
    let faults = [
        (Product { rows: ROWS - 1, ..RIGHT }, "y[300] was never computed"),
        (Product { columns: COLUMNS - 1, ..RIGHT }, "elements differ"),
        (Product { rows: ROWS + 1, ..RIGHT }, "SIGSEGV"),
        (Product { columns: COLUMNS + 1, ..RIGHT }, "SIGSEGV"),
        (after("store float 0.0, ptr %x"), "SIGSEGV"),
        (after("%p = getelementptr i8, ptr %y, i64 -8  store i8 0, ptr %p"), "outside buffer 2"),
        (after("%p = getelementptr i8, ptr %scratch, i64 64  store i8 0, ptr %p"), "past its scratch"),
        (after("%p = load float, ptr %scratch  %q = fadd float %p, %result  store float %q, ptr %to"), "y["),
        (
            after(
                "%is_one = icmp eq i64 %i, 123  %off = select i1 %is_one, float 0.0078125, float 0.0
                 %q = fadd float %off, %result  store float %q, ptr %to",
            ),
            "(1 of 301 elements differ)",
        ),
    ];
    let programs = faults.iter().flat_map(|(faulty, _)| [faulty.compile(), RIGHT.compile()]);
    let found = outcomes(&open(&[], options()), &RIGHT.subject(), programs.collect(), TIME);
    for (pair, (_, cause)) in found.chunks(2).zip(faults) {
        assert!(pair[0].to_string().contains(cause), "{cause}: {}", pair[0]);
        assert!(pair[1].seconds().is_some_and(|seconds| seconds > 0.0), "{cause}: {}", pair[1]);
    }
}

#[test]
fn a_hang_costs_one_candidate() {
    let endless = Product { after_row: "br label %spin  spin: br label %spin  never:", ..RIGHT };
    let goal = Goal::Time { best: Some(1e-5) };
    let programs = vec![endless.compile(), RIGHT.compile()];
    let devices = open(&[], DeviceOptions { threads: Some(1), ..options() });
    let found = outcomes(&devices, &RIGHT.subject(), programs, goal);
    assert!(
        matches!(found[..], [Outcome::Failed(Failure { kind: TimedOut, .. }), Outcome::Timed(_)]),
        "{found:?}"
    );
}

#[test]
fn reordered_sums_pass_under_any_function() {
    let devices = open(&[], options());
    // The logarithm of a signed sum is not finite, so that task needs positive inputs.
    for function in [("sin", "sin"), ("exp", "exp"), ("log", "log"), ("floor", "floor")] {
        let product = Product { function, ..RIGHT };
        let reordered = Product { backwards: true, ..product };
        let short = Product { columns: COLUMNS - 1, ..product };
        let programs = vec![reordered.compile(), short.compile()];
        let found = outcomes(&devices, &product.subject(), programs, Goal::Check);
        assert!(
            matches!(found[..], [Outcome::Checked, Outcome::Failed(Failure { kind: Wrong, .. })]),
            "{function:?}: {found:?}"
        );
    }
}

#[test]
fn a_wrong_reference_is_an_error_and_other_tasks_go_on() {
    let devices = open(&[], options());
    for wrong in [Product { columns: COLUMNS - 1, ..RIGHT }, Product { rows: ROWS - 1, ..RIGHT }] {
        let error = devices.measure(&wrong.subject(), vec![wrong.compile()], TIME, |_, _| panic!());
        assert!(matches!(
            error,
            Err(MeasureError::Reference {
                outcome: Outcome::Failed(Failure { kind: Wrong, .. }),
                ..
            })
        ));
    }
    assert!(outcomes(&devices, &RIGHT.subject(), vec![RIGHT.compile()], TIME)[0].is_right());
}

#[test]
fn a_program_beyond_memory_is_over_a_limit() {
    let mut program = RIGHT.compile();
    let huge = tune_codegen::Storage { bytes: 1 << 46, role: tune_codegen::Role::Intermediate };
    program.manifest.buffers.push(huge);
    let found = outcomes(&open(&[], options()), &RIGHT.subject(), vec![program], TIME);
    assert!(
        matches!(&found[0], Outcome::Failed(Failure { kind: OverLimit, reason }) if reason.contains("GB of memory"))
    );
}

#[test]
fn the_users_timing_holds_with_any_caches() {
    for (flush_cache, network_constant_bytes) in [(true, 0), (false, 3 << 20), (false, 1 << 32)] {
        let timeout = Some(Duration::from_secs(60));
        let timing = TimingOptions {
            number: Some(3),
            repeat: Some(7),
            min_repeat_ms: None,
            timeout,
            flush_cache,
            checking_turn: None,
        };
        let devices = open(&[], DeviceOptions { timing, ..options() });
        let subject = Subject::new(Arc::new(RIGHT.task()), RIGHT.compile(), network_constant_bytes);
        let found = outcomes(&devices, &subject, vec![RIGHT.compile()], TIME);
        assert!(matches!(&found[0], Outcome::Timed(it) if it.number == 3 && it.samples.len() == 7));
        let [a, b] = devices.duel(&subject, &RIGHT.compile(), &RIGHT.compile()).unwrap().unwrap();
        assert!(a.samples.len() == b.samples.len() && a.samples.len() >= 7);
    }
}

#[test]
fn a_program_runs_on_the_callers_inputs() {
    let (task, program) = (RIGHT.task(), RIGHT.compile());
    let inputs = random_inputs(&task, 5);
    let outputs = open(&[], options()).run(&task, &program, &inputs).unwrap().unwrap();
    assert_matches(&task, &inputs, &outputs);
    assert_eq!(run_here(ExecutorKind::Cpu, 1, &task, &program, &inputs), Ok(outputs));
    assert!(run_here(ExecutorKind::Cpu, 1, &task, &program, &inputs[1..]).is_err());
}
