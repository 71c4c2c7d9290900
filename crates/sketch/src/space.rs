//! A task's schedules on one target.

use std::sync::Arc;

use tune_ir::Task;
use tune_schedule::State;
use tune_target::{Execution, Target};

use crate::builder::Builder;
use crate::capabilities::{Capabilities, SpaceKind};
use crate::decision::Chooser;
use crate::structure::Structure;
use crate::{cpu, gpu};

#[derive(Clone, Debug)]
pub struct Space {
    task: Arc<Task>,
    target: Target,
    capabilities: Capabilities,
    structure: Structure,
    gpu_rules: gpu::Rules,
    /// With the steps that every schedule starts with.
    start: State,
}

impl Space {
    pub fn new(task: Arc<Task>, target: &Target, kind: SpaceKind) -> Space {
        let mut start = State::new(&task);
        let capabilities = Capabilities::of(kind);
        let structure = Structure::of(&start, target.is_simt() && capabilities.packing);
        structure.inline_the_certain(&mut start);
        let gpu_rules = match target.execution() {
            Execution::Threads(_) => gpu::Rules::default(),
            Execution::Simt(gpu) => gpu::Rules::new(&start, &structure, gpu, capabilities),
        };
        Space { task, target: target.clone(), capabilities, structure, gpu_rules, start }
    }

    /// The same space without the values that rules expect to lose, for choosing without measuring.
    pub fn without_long_shots(&self) -> Space {
        Space {
            capabilities: Capabilities { long_shots: false, ..self.capabilities },
            ..self.clone()
        }
    }

    pub fn task(&self) -> &Arc<Task> {
        &self.task
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Runs the rules, which put their questions to `chooser`. Any answers give a legal schedule.
    pub fn derive(&self, chooser: &mut dyn Chooser) -> State {
        let mut builder =
            Builder::new(self.start.clone(), &self.structure, self.capabilities, chooser);
        match self.target.execution() {
            Execution::Threads(cpu) => cpu::RULES.iter().for_each(|rule| rule(&mut builder, cpu)),
            Execution::Simt(gpu) => self.gpu_rules.apply(&mut builder, gpu),
        }
        builder.state
    }
}
