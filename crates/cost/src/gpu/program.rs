//! A schedule's lowered kernels, surveyed once and then estimated under any constants.

use tune_schedule::{Kernel, State, lower};
use tune_target::{Execution, Gpu, Target};

use super::constants::GpuConstants;
use super::estimate::{Estimate, Occupancy};
use super::survey::Survey;
use super::traffic::Traffic;
use crate::description::Conditions;

/// What is known of a kernel whatever the estimate's constants are.
pub(super) struct Examined {
    pub survey: Survey,
    pub occupancy: Occupancy,
    pub traffic: Traffic,
}

/// A schedule's kernels, ready to be estimated under any constants.
pub struct GpuProgram {
    pub(super) gpu: Gpu,
    pub(super) kernels: Vec<Examined>,
}

impl GpuProgram {
    /// `None` unless the target is a GPU that can run the schedule.
    pub fn of(state: &State, target: &Target, conditions: Conditions) -> Option<GpuProgram> {
        let Execution::Simt(gpu) = target.execution() else { return None };
        let program = lower(state, target).ok()?;
        let examine = |kernel: &Kernel| {
            let mut survey = Survey::of(&program, &kernel.body);
            let occupancy = Occupancy::of(&survey, gpu);
            let wave = survey.blocks.min(occupancy.resident_blocks * gpu.multiprocessors as f64);
            let traffic = Traffic::of((state, &program, kernel), &survey, wave, gpu, conditions);
            // Training holds tens of thousands of these.
            survey.tiles = Vec::new();
            Examined { survey, occupancy, traffic }
        };
        let kernels: Vec<Examined> = program.kernels.iter().map(examine).collect();
        (!kernels.is_empty()).then(|| GpuProgram { gpu: Gpu { host: None, ..*gpu }, kernels })
    }

    pub(super) fn estimates(&self, constants: &GpuConstants) -> impl Iterator<Item = Estimate> {
        self.kernels.iter().map(|Examined { survey, occupancy, traffic }| {
            Estimate::of(survey, *occupancy, traffic, &self.gpu, constants)
        })
    }

    pub(super) fn seconds(&self, constants: &GpuConstants) -> f64 {
        self.estimates(constants).map(|estimate| estimate.seconds).sum()
    }
}
