//! A task's schedules on one target.

use std::sync::Arc;

use tune_ir::Task;
use tune_schedule::State;
use tune_target::Target;

use crate::builder::Builder;
use crate::structure::Structure;
use crate::{Chooser, cpu, gpu};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpaceKind {
    #[default]
    Full,
    /// Only programs that TVM can build: its steps, and tiles that divide.
    Ansor,
}

#[derive(Clone, Debug)]
pub struct Space {
    task: Arc<Task>,
    target: Target,
    kind: SpaceKind,
    structure: Structure,
    gpu_rules: gpu::Rules,
    /// With the steps that every schedule starts with.
    start: State,
}

impl Space {
    pub fn new(task: Arc<Task>, target: &Target, kind: SpaceKind) -> Space {
        let mut start = State::new(&task);
        let structure = Structure::of(&start, target.gpu().is_some() && kind == SpaceKind::Full);
        structure.inline_the_certain(&mut start);
        let gpu_rules = target.gpu().map(|gpu| gpu::Rules::new(&start, &structure, gpu, kind));
        let gpu_rules = gpu_rules.unwrap_or_default();
        Space { task, target: target.clone(), kind, structure, gpu_rules, start }
    }

    pub fn task(&self) -> &Arc<Task> {
        &self.task
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn kind(&self) -> SpaceKind {
        self.kind
    }

    /// Runs the rules, which put their questions to `chooser`. Any answers give a legal schedule.
    pub fn derive(&self, chooser: &mut dyn Chooser) -> State {
        let mut builder = Builder::new(self.start.clone(), &self.structure, self.kind, chooser);
        match &self.target {
            Target::Cpu(cpu) => cpu::RULES.iter().for_each(|rule| rule(&mut builder, cpu)),
            Target::Cuda(gpu) => self.gpu_rules.apply(&mut builder, gpu),
        }
        builder.state
    }
}
