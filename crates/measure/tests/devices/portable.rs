//! Holds WebAssembly in Node, and WGSL on Vulkan, to the evaluator.

use std::fmt::Write;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tempfile::NamedTempFile;
use tune_backend::{Backend, Compiled, Tools, backend_for};
use tune_fleet::{DeviceOptions, Devices, Subject};
use tune_ir::{Array, DType, MathFn, Task};
use tune_measure::{Goal, Outcome};
use tune_records::FailureKind;
use tune_schedule::lower;
use tune_sketch::{Space, SpaceKind};
use tune_testing::{
    Case, VALIDATED, cases, has_node, has_vulkan, mismatch, random_inputs, random_sizes,
    random_task, random_varying_task, seeds,
};

use crate::{TIME, WORKER, outcomes};

/// A worker that must print nothing, although Vulkan's validation is on.
struct Rig {
    devices: Devices,
    backend: Box<dyn Backend>,
    printed: NamedTempFile,
}

impl Rig {
    fn open(target: &str) -> Option<Rig> {
        if !if target.starts_with("wasm") { has_node() } else { has_vulkan() } {
            return None;
        }
        let printed = NamedTempFile::new().unwrap();
        let spec = format!("exec:sh -c '{VALIDATED} {WORKER} 2>{}'", printed.path().display());
        let devices = Devices::open(
            &[spec.parse().unwrap()],
            &target.parse().unwrap(),
            DeviceOptions::default(),
        )
        .unwrap();
        Some(Rig { backend: backend_for(devices.target(), Tools::default()), devices, printed })
    }

    fn case(&self, task: Task, seed: Option<u64>) -> Case {
        let space = Space::new(Arc::new(task.clone()), self.devices.target(), SpaceKind::Full);
        let candidate = seed.map_or_else(
            || space.likeliest(),
            |seed| space.sample_evenly(&mut SmallRng::seed_from_u64(seed)),
        );
        Case::new(format!("seed {seed:?}"), &task, self.devices.target(), candidate.state)
    }

    /// Nothing for a program in float64 that the back end refuses.
    fn compile(&self, case: &Case, edit: impl Fn(String) -> String) -> Option<Compiled> {
        let program = lower(&case.state, &case.target).unwrap();
        if let Err(refusal) = self.backend.check(&program) {
            assert!(
                refusal.reason.contains("float64") && case.task.to_string().contains("float64")
            );
            return None;
        }
        let mut source = self.backend.print(&program, "kernel");
        source.text = edit(source.text);
        let code =
            self.backend.compile(&source).unwrap_or_else(|it| panic!("{it}\n{}", source.text));
        Some(Compiled { manifest: source.manifest, code: code.bytes })
    }

    fn assert_right_on(&self, case: &Case, inputs: impl Fn(&Task) -> Vec<Array>) {
        case.check(|case| {
            let Some(Compiled { manifest, code }) = self.compile(case, |text| text) else { return };
            for (sizes, task) in random_sizes(&case.task) {
                let program = Compiled {
                    manifest: manifest.clone().at(std::slice::from_ref(&sizes)),
                    code: code.clone(),
                };
                let inputs = inputs(&task);
                let outputs = self.devices.run(&task, &program, &inputs).unwrap().unwrap();
                assert_eq!(mismatch(&task, &inputs, &outputs), None, "at {sizes:?}");
            }
            assert_eq!(std::fs::read_to_string(&self.printed).unwrap(), "");
        });
    }

    fn assert_right(&self, case: &Case) {
        self.assert_right_on(case, |task| random_inputs(task, 1));
    }
}

fn random_schedules_are_right(targets: &[&str], count: u64) {
    let Some(rigs) = targets.iter().map(|it| Rig::open(it)).collect::<Option<Vec<_>>>() else {
        return;
    };
    for seed in seeds(count) {
        let (rig, make) = (
            &rigs[seed as usize % rigs.len()],
            [random_task, random_varying_task][usize::from(seed % 5 == 4)],
        );
        rig.assert_right(&rig.case(make(seed), Some(seed)));
    }
}

#[test]
fn random_schedules_are_right_in_node() {
    random_schedules_are_right(&["wasm", "wasm -num-cores=3", "wasm -mattr=+relaxed-simd"], 90);
}

#[test]
fn random_schedules_are_right_on_vulkan() {
    random_schedules_are_right(&["vulkan", "webgpu"], 40);
}

#[test]
fn the_pinned_wgsl_is_right() {
    let Some(rig) = Rig::open("webgpu") else { return };
    cases("crates/codegen/tests/kernels/wgsl").iter().for_each(|case| rig.assert_right(case));
}

/// Each pair of some awkward values meets in `a` and `b`.
fn assert_formulas_right(dtype: DType, formulas: &[String], values: &Array) {
    let count = values.len();
    let mut text = format!("task all input a: {dtype}[{count}] input b: {dtype}[{count}]\n");
    for (number, formula) in formulas.iter().enumerate() {
        let formula = formula.replace('A', "a[i]").replace('B', "b[j]");
        writeln!(text, "output y{number}[i: {count}, j: {count}] = {formula}").unwrap();
    }
    let task: Task = text.parse().unwrap();
    thread_local! {
        static RIGS: Vec<Rig> = ["wasm", "vulkan"].into_iter().filter_map(Rig::open).collect();
    }
    RIGS.with(|rigs| {
        for rig in rigs {
            rig.assert_right_on(&rig.case(task.clone(), None), |_| vec![values.clone(); 2]);
        }
    });
}

fn casts() -> impl Iterator<Item = String> {
    DType::ALL
        .into_iter()
        .filter(|to| *to != DType::F64)
        .map(|to| format!("{to}(if j < 1 then A else B)"))
}

#[test]
fn integers_of_every_width_compute_as_tasks_define() {
    let numbers = [
        0,
        1,
        -1,
        2,
        7,
        -7,
        31,
        32,
        33,
        63,
        127,
        -128,
        0x7fff,
        -0x8000,
        0x7fff_ffff,
        -0x8000_0000,
        0x1_0000_0003,
        -0x1234_5678_9abc,
        i64::MAX,
        i64::MIN,
    ];
    let operations = [
        "A + B",
        "A - B",
        "A * B",
        "A / B",
        "A % B",
        "A // B",
        "rem(A, B)",
        "min(A, B)",
        "max(A, B)",
        "A << B",
        "A >> B",
        "A <= B",
        "A == B",
    ];
    let formulas: Vec<String> = operations.map(String::from).into_iter().chain(casts()).collect();
    for dtype in [DType::I8, DType::U16, DType::I32, DType::I64, DType::U64] {
        assert_formulas_right(
            dtype,
            &formulas,
            &Array::from_i64(dtype, &[numbers.len() as i64], numbers),
        );
    }
}

#[test]
fn floats_keep_their_error_bounds_and_their_special_values() {
    let sweep = (-30..30).map(|step| f64::from(step) * 0.137);
    let far = [
        1e-20, 3e-8, 6.1e-5, 0.49999997, 0.5, 1.0, 1.5, 2.0, 2.5, 9.0, 80.0, 1000.1, 2049.0,
        65519.0, 65520.0,
    ];
    let values: Vec<f64> = sweep
        .chain(far)
        .chain(far.map(|it| -it))
        .chain([f64::INFINITY, f64::NEG_INFINITY, f64::NAN])
        .collect();
    let call = |it: &MathFn| {
        format!("{}({})", it.name(), ["if j < 1 then A else B", "A, B"][it.arity() - 1])
    };
    let others =
        ["A % B", "rem(A, B)", "min(A, B)", "max(A, B)", "A != B", "A < B"].map(String::from);
    let near_zero = ["sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf"]
        .map(|name| format!("if abs(B) < 0.5 then {name}(B) / B else 1"));
    let calls = MathFn::ALL.iter().map(call).chain(near_zero);
    let formulas: Vec<String> = calls.chain(others).chain(casts()).collect();
    assert_formulas_right(
        DType::F32,
        &formulas,
        &Array::from_f64(DType::F32, &[values.len() as i64], values.clone()),
    );
    let large =
        values.into_iter().chain([2.2e9, -2.2e9, 5e9, 1e18, 1e19, -1e19, 1e30]).collect::<Vec<_>>();
    for dtype in [DType::F32, DType::F16] {
        assert_formulas_right(
            dtype,
            &Vec::from_iter(casts()),
            &Array::from_f64(dtype, &[large.len() as i64], large.clone()),
        );
    }
}

#[test]
fn float64_is_right_in_node() {
    let Some(rig) = Rig::open("wasm") else { return };
    let formula = |name: &&str| format!("output y_{name}[i: 400] = {name}(x[i] * 4)\n");
    let outputs: String = ["erf", "exp", "tanh", "round"].iter().map(formula).collect();
    rig.assert_right(
        &rig.case(format!("task doubles input x: float64[400] {outputs}").parse().unwrap(), None),
    );
}

#[test]
fn a_kernel_may_read_more_buffers_than_it_can_bind() {
    let Some(rig) = Rig::open("webgpu") else { return };
    let inputs: String = (0..20)
        .map(|n| format!("input x{n}: {}[{}] ", ["float32", "int8"][n % 2], 30 + n))
        .collect();
    let terms: Vec<String> = (0..20).map(|n| format!("float32(x{n}[i + {n}])")).collect();
    let case = rig.case(
        format!("task many {inputs} output y[i: 30] = {}", terms.join(" + ")).parse().unwrap(),
        None,
    );
    assert!(
        rig.compile(&case, |text| text)
            .unwrap()
            .manifest
            .run
            .iter()
            .all(|call| call.buffers.len() <= 8)
    );
    rig.assert_right(&case);
}

#[test]
fn a_grid_may_be_longer_than_one_dispatch() {
    let Some(rig) = Rig::open("vulkan") else { return };
    let text = "task copy input x: float32[70000] output y[i: 70000] = x[i] + 1";
    let mut case = rig.case(text.parse().unwrap(), None);
    case.state = tune_schedule::State::new(&case.task);
    case.state.apply(serde_json::from_str(r#"["AN", 1, 0, 5]"#).unwrap()).unwrap();
    assert_eq!(
        lower(&case.state, &case.target).map(|it| it.gpu_launch(&it.kernels[0].body).grid[0]),
        Ok(70000)
    );
    rig.assert_right(&case);
}

#[test]
fn a_wrong_kernel_gets_no_time_and_the_next_one_does() {
    for (target, right, wrong) in
        [("wasm -num-cores=2", "fadd", "fsub"), ("vulkan", "1.0f", "2.0f")]
    {
        let Some(rig) = Rig::open(target) else { continue };
        let case = rig.case(
            "task next input x: float32[100000] output y[i: 100000] = x[i] + 1".parse().unwrap(),
            None,
        );
        let [good, bad] =
            [right, wrong].map(|by| rig.compile(&case, |text| text.replace(right, by)).unwrap());
        let subject = Subject::new(Arc::new(case.task.clone()), good.clone(), 0);
        let found = outcomes(&rig.devices, &subject, vec![bad, good], TIME);
        assert_eq!(found[0].failure_kind(), Some(FailureKind::Wrong));
        assert!(
            matches!(&found[1], Outcome::Timed(timing) if timing.seconds() > 1e-9),
            "{found:?}"
        );
    }
}

#[test]
fn a_kernel_that_hangs_in_node_is_given_up() {
    let Some(rig) = Rig::open("wasm") else { return };
    let case = rig
        .case("task next input x: float32[64] output y[i: 64] = x[i] + 1".parse().unwrap(), None);
    let good = rig.compile(&case, |text| text).unwrap();
    let endless = rig
        .compile(&case, |text| {
            text.replace("  ret void", "  br label %again\nagain:\n  br label %again")
        })
        .unwrap();
    let subject = Subject::new(Arc::new(case.task.clone()), good.clone(), 0);
    let found = outcomes(&rig.devices, &subject, vec![endless, good], Goal::Glance { best: 1e-6 });
    assert_eq!((found[0].failure_kind(), found[1].is_right()), (Some(FailureKind::TimedOut), true));
}
