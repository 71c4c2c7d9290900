//! Real workers, given hand-written kernels with known faults and links with known faults.

mod answers;
mod kernels;
mod links;
mod portable;

use std::ops::ControlFlow;

use tune_backend::Compiled;
use tune_fleet::{DeviceOptions, DeviceSpec, Devices, Subject};
use tune_measure::{Goal, Outcome};
use tune_target::TargetSpec;

const WORKER: &str = env!("CARGO_BIN_EXE_tune-worker");
const TIME: Goal = Goal::Time { best: None };

fn options() -> DeviceOptions {
    DeviceOptions { local_worker: WORKER.into(), threads: Some(2), ..DeviceOptions::default() }
}

fn open(specs: &[DeviceSpec], options: DeviceOptions) -> Devices {
    Devices::open(specs, &TargetSpec::default(), options).unwrap()
}

/// In the order of the programs. Each must come exactly once.
fn outcomes(
    devices: &Devices,
    subject: &Subject,
    programs: Vec<Compiled>,
    goal: Goal,
) -> Vec<Outcome> {
    let mut found = vec![None; programs.len()];
    let keep = |index: usize, outcome| {
        assert_eq!(found[index].replace(outcome), None);
        ControlFlow::Continue(())
    };
    devices.measure(subject, programs, goal, keep).unwrap();
    found.into_iter().map(Option::unwrap).collect()
}
