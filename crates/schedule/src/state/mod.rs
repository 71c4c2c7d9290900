//! The loop state: stages and their loops, as steps have left them.

mod accuracy;
mod definition;
mod insertion;
mod loop_steps;
mod online;
mod placement;
mod products;
mod read;
mod slack;
mod stage;
mod staging;
mod storage;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tune_ir::limits::VAST_BYTES;
use tune_ir::{Size, Symbol, Task, TensorId};

use crate::{IterId, StageId, Step};
pub use definition::{Definition, Formula, Work};
pub(crate) use online::LOWEST_PEAK;
pub use online::Scaled;
pub use products::StoredFactor;
pub(crate) use products::is_narrow;
pub use read::{DimensionTerm, Read, Spans};
pub use stage::{Factor, Iter, IterKey, Place, Prefetch, Relation, Stage, StageKey};
pub(crate) use storage::widens;

/// Why a step cannot apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("step {step} cannot apply: {cause}")]
pub struct StepError {
    /// The step's position in its schedule, from 0.
    pub step: usize,
    pub cause: String,
}

/// Limits that keep a log from making lowering slow. Ansor's largest schedules have about a tenth.
const MAX_STEPS: usize = 8192;
const MAX_ITERS_PER_STAGE: usize = 512;

/// A task under a schedule.
#[derive(Clone, Debug)]
pub struct State {
    /// By [`StageKey`].
    stages: Vec<Stage>,
    /// By [`StageId`].
    order: Vec<StageKey>,
    steps: Vec<Step>,
    /// How many of the stages are the task's own.
    tensors: usize,
    symbols: Arc<[Symbol]>,
}

impl State {
    /// Every stage at the root, with one serial loop for each axis. A tensor's [`StageKey`] is its
    /// position in the task.
    pub fn new(task: &Task) -> State {
        let mut stages: Vec<Stage> = Vec::with_capacity(task.tensors().len());
        let mut tensors = accuracy::accurate(task);
        // A symbol of one value only says that the task has siblings for other values.
        let settled = |it: Symbol| if it.low == it.high { Size::from(it.low) } else { it.into() };
        for tensor in tensors.iter_mut().filter(|tensor| tensor.varies()) {
            *tensor = tensor.with_sizes(&|size| size.substituted(&settled));
        }
        storage::unpack_nibbles(&mut tensors);
        storage::keep_factors_narrow(&mut tensors, task.arguments());
        for (tensor, slack) in tensors.iter().zip(slack::slacks(task)) {
            let (definition, inputs) =
                Definition::of_tensor(tensor, task.table(TensorId(stages.len())));
            let is_constant = match tensor.compute() {
                Some(_) => {
                    !tensor.varies() && inputs.iter().all(|input| stages[input.0].is_constant)
                }
                None => tensor.source == tune_ir::Source::Constant,
            };
            stages.push(Stage::new(
                Arc::new(Definition { slack, ..definition }),
                inputs,
                is_constant,
            ));
        }
        for (position, id) in task.arguments().iter().enumerate() {
            stages[id.0].argument = Some(position);
        }
        let tensors = stages.len();
        State {
            order: (0..tensors).map(StageKey).collect(),
            stages,
            steps: Vec::new(),
            tensors,
            symbols: task.symbols().into(),
        }
    }

    /// The task's, by number.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The same loops at fixed sizes, for estimates.
    pub fn at(&self, values: &[i64]) -> State {
        let mut state = State { symbols: Arc::default(), ..self.clone() };
        for stage in &mut state.stages {
            stage.definition = Arc::new(stage.definition.at(values));
            let axes = stage.formula().into_iter().flat_map(|formula| &formula.axes);
            let extents = stage.extents(&axes.map(|axis| axis.extent).collect::<Vec<_>>());
            stage.iters.iter_mut().zip(extents).for_each(|(iter, extent)| iter.extent = extent);
        }
        state
    }

    pub fn replay(task: &Task, steps: &[Step]) -> Result<State, StepError> {
        let mut state = State::new(task);
        steps.iter().try_for_each(|step| state.apply(step.clone()))?;
        Ok(state)
    }

    /// Gives a step its meaning. A refused step changes nothing.
    pub fn apply(&mut self, step: Step) -> Result<(), StepError> {
        let position = self.steps.len();
        self.dispatch(&step)
            .map_err(|cause| StepError { step: position, cause: cause.to_string() })?;
        self.steps.push(step);
        Ok(())
    }

    fn dispatch(&mut self, step: &Step) -> Result<()> {
        ensure!(self.steps.len() < MAX_STEPS, "a schedule has at most {MAX_STEPS} steps");
        match step {
            Step::Split { stage, iter, lengths, inner_to_outer, .. } => {
                self.split(*stage, *iter, lengths, *inner_to_outer)
            }
            Step::FollowSplit { stage, iter, step, inner_parts } => {
                self.follow_split(*stage, *iter, *step, *inner_parts)
            }
            Step::FollowFusedSplit { stage, iter, steps, level, inner_to_outer } => {
                self.follow_fused_split(*stage, *iter, steps, *level, *inner_to_outer)
            }
            Step::Fuse { stage, iters } => self.fuse(*stage, iters),
            Step::Reorder { stage, order } => self.reorder(*stage, order),
            Step::Annotate { stage, iter, annotation } => self.annotate(*stage, *iter, *annotation),
            Step::UnrollUpTo { stage, iter, limit } => self.unroll_up_to(*stage, *iter, limit.0),
            Step::StorageAlign { stage, iter, factor, offset } => {
                self.storage_align(*stage, *iter, *factor, *offset)
            }
            Step::ComputeAt { stage, target, iter } => self.compute_at(*stage, *target, *iter),
            Step::ComputeOnline { stage, target, iter } => {
                self.compute_online(*stage, *target, *iter)
            }
            Step::Inline { stage } => self.inline(*stage),
            Step::ComputeRoot { stage } => self.compute_root(*stage),
            Step::CacheRead { stage, scope, readers } => self.cache_read(*stage, *scope, readers),
            Step::CacheWrite { stage, scope } => self.cache_write(*stage, *scope),
            Step::FactorReduction { stage, iter, position } => {
                self.factor_reduction(*stage, *iter, *position)
            }
            Step::Pack { stage, reader, layout } => self.pack(*stage, *reader, layout),
            Step::Prefetch { stage, iter, source, distance } => {
                self.prefetch(*stage, *iter, *source, *distance)
            }
            Step::DoubleBuffer { stage } => self.double_buffer(*stage),
            Step::AsyncCopy { stage, tiles } => self.copy_asynchronously(*stage, *tiles),
            Step::Swizzle { stage } => self.swizzle(*stage),
            Step::DotProduct { stage, iter } => self.dot_product(*stage, *iter),
            Step::FlipSign { stage, reader } => self.flip_sign(*stage, *reader),
            Step::Widen { stage, reader } => self.widen(*stage, *reader),
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The stages by [`StageId`]: each after those that it reads.
    pub fn order(&self) -> &[StageKey] {
        &self.order
    }

    pub fn stage(&self, key: StageKey) -> &Stage {
        &self.stages[key.0]
    }

    /// How many intermediate results are stored whole, though no cache could hold them.
    pub fn vast_results(&self) -> usize {
        let is_vast = |stage: &&Stage| {
            let elements = stage.shape().iter().product::<i64>() as usize;
            stage.place == Place::Root
                && stage.argument.is_none()
                && !stage.is_constant
                && elements * stage.definition.dtype.bytes() > VAST_BYTES
        };
        self.order().iter().map(|key| self.stage(*key)).filter(is_vast).count()
    }

    /// How the next step names a stage.
    pub fn position(&self, key: StageKey) -> StageId {
        StageId(
            self.order.iter().position(|other| *other == key).expect("stages are never removed"),
        )
    }

    /// The stages whose formulas read this one directly.
    pub fn readers(&self, key: StageKey) -> impl Iterator<Item = StageKey> {
        self.order.iter().copied().filter(move |reader| self.stage(*reader).inputs.contains(&key))
    }

    /// The stages computed in a loop.
    pub fn attached_at(&self, key: StageKey, iter: IterKey) -> impl Iterator<Item = StageKey> {
        let place = Place::At(key, iter);
        self.order.iter().copied().filter(move |other| self.stage(*other).place == place)
    }

    /// The stage in whose loops this one is computed, and how many of those loops are around it.
    pub fn host(&self, key: StageKey) -> Option<(StageKey, usize)> {
        let Place::At(host, iter) = self.stage(key).place else { return None };
        Some((host, self.stage(host).position(iter).0 + 1))
    }

    fn has_attachments(&self, key: StageKey) -> bool {
        self.stages.iter().any(|stage| matches!(stage.place, Place::At(host, _) if host == key))
    }

    fn key(&self, id: StageId) -> Result<StageKey> {
        let count = self.order.len();
        self.order
            .get(id.0)
            .copied()
            .with_context(|| format!("there is no stage {}, only {count}", id.0))
    }

    /// A stage that has a formula.
    fn computed(&self, id: StageId) -> Result<StageKey> {
        let key = self.key(id)?;
        match self.stage(key).formula() {
            Some(_) => Ok(key),
            None => bail!("stage {} (`{}`) is an input", id.0, self.stage(key).name()),
        }
    }

    /// A stage that reads `source`.
    fn reader_of(&self, source: StageKey, id: StageId) -> Result<StageKey> {
        let reader = self.key(id)?;
        if self.stage(reader).inputs.contains(&source) {
            return Ok(reader);
        }
        let [reader, source] = [reader, source].map(|key| self.stage(key).name());
        bail!("`{reader}` does not read `{source}`")
    }

    fn iter(&self, id: StageId, iter: IterId) -> Result<(StageKey, IterKey)> {
        let key = self.computed(id)?;
        let stage = self.stage(key);
        let count = stage.loops.len();
        match stage.loops.get(iter.0) {
            Some(found) => Ok((key, *found)),
            None => {
                bail!("stage {} (`{}`) has no loop {}, only {count}", id.0, stage.name(), iter.0)
            }
        }
    }
}
