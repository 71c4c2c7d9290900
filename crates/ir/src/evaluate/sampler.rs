//! Single elements of a task's tensors, each with a bound on its error.
//!
//! No element is computed twice, so all samples together cost at most one pass over the task.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::contraction::{self, Products};
use super::node::{Memory, Stage};
use super::rounding::Bounded;
use super::{Sample, Stored, stages, stored_inputs};
use crate::{Array, DType, Task, Tensor, TensorId};

/// A term costs about this many times less in a whole sum of products than in a single element.
const WHOLE_SPEEDUP: f64 = 32.0;
/// Elements that take this many terms in all are too quick to be worth computing whole.
const FEW_TERMS: f64 = 1e6;
/// The clock is read after about this many terms of single elements.
const TERMS_PER_LOOK: f64 = 1e4;

/// Evaluates a task on some inputs, as far as the elements that are asked for need.
pub struct Sampler {
    stages: Vec<Option<Stage>>,
    tensors: Vec<Known>,
    inputs: Vec<Stored>,
}

struct Known {
    dtype: DType,
    elements: usize,
    /// The first elements, in order.
    first: Vec<Bounded>,
    scattered: HashMap<i64, Bounded>,
}

impl Sampler {
    /// `inputs` are in the order of [`Task::inputs`].
    ///
    /// # Panics
    ///
    /// If an input's type or size is not the task's.
    pub fn new(task: &Task, inputs: &[Array]) -> Sampler {
        let nothing = |tensor: &Tensor| Known {
            dtype: tensor.dtype,
            elements: tensor.elements() as usize,
            first: Vec::new(),
            scattered: HashMap::new(),
        };
        let tensors = task.tensors().iter().map(nothing).collect();
        Sampler { stages: stages(task), tensors, inputs: stored_inputs(task, inputs) }
    }

    /// Elements of `tensor` by flat index, or `None` if they take longer than `time`. What has been
    /// computed is kept, so the next call goes on from there.
    pub fn samples(
        &mut self,
        tensor: TensorId,
        indices: &[usize],
        time: Duration,
    ) -> Option<Vec<Sample>> {
        let dtype = self.tensors[tensor.0].dtype;
        let Sampler { stages, tensors, inputs } = self;
        let clock = Clock { time, started: None, terms: 0.0, is_late: false };
        let mut memory = OnDemand { stages, tensors, inputs, clock, is_cut_short: false };
        let sample = |index: &usize| {
            let Bounded { value, error } = memory.load(tensor, *index as i64);
            (!memory.is_cut_short).then_some(Sample { value: value.to_f64(dtype), error })
        };
        indices.iter().map(sample).collect()
    }

    /// The memory that computed elements take.
    pub fn bytes(&self) -> usize {
        let bytes = |known: &Known| {
            known.first.capacity() * size_of::<Bounded>()
                + known.scattered.capacity() * size_of::<(i64, Bounded)>()
        };
        self.tensors.iter().map(bytes).sum()
    }
}

struct Clock {
    time: Duration,
    /// Not before something new is known, so that every call makes progress.
    started: Option<Instant>,
    terms: f64,
    is_late: bool,
}

impl Clock {
    fn count(&mut self, terms: f64) {
        self.terms += terms;
        if self.terms >= TERMS_PER_LOOK {
            self.terms = 0.0;
            self.is_late = self.started.get_or_insert_with(Instant::now).elapsed() > self.time;
        }
    }
}

/// Computes an element when it is first loaded.
struct OnDemand<'a> {
    stages: &'a [Option<Stage>],
    tensors: &'a mut [Known],
    inputs: &'a [Stored],
    clock: Clock,
    /// A load was answered with nothing, so the elements that are under way are void.
    is_cut_short: bool,
}

impl Memory for OnDemand<'_> {
    const TRACKS_ERROR: bool = true;

    fn load(&mut self, tensor: TensorId, index: i64) -> Bounded {
        let known = &self.tensors[tensor.0];
        // Bounding a doubtful select also tries the branch that its guard ruled out.
        if !(0..known.elements as i64).contains(&index) {
            return Bounded { error: f64::INFINITY, ..Bounded::default() };
        }
        let Some(stage) = &self.stages[tensor.0] else {
            return Bounded::exact(self.inputs[tensor.0].at(index as usize));
        };
        if let Some(value) = known.first.get(index as usize).or_else(|| known.scattered.get(&index))
        {
            return *value;
        }
        if self.is_cheaper_whole(tensor, stage) {
            self.complete(tensor);
            return self.tensors[tensor.0].first.get(index as usize).copied().unwrap_or_default();
        }
        let value = self.compute(stage, index);
        self.tensors[tensor.0].scattered.extend(value.map(|value| (index, value)));
        value.unwrap_or_default()
    }
}

impl OnDemand<'_> {
    fn may_go_on(&mut self) -> bool {
        self.is_cut_short |= self.clock.is_late;
        !self.is_cut_short
    }

    fn compute(&mut self, stage: &Stage, index: i64) -> Option<Bounded> {
        let value = self.may_go_on().then(|| stage.element(&mut stage.point(index), self))?;
        self.clock.count(stage.terms());
        (!self.is_cut_short).then_some(value)
    }

    /// Whether single elements of a sum of products have cost what all of it would.
    fn is_cheaper_whole(&self, tensor: TensorId, stage: &Stage) -> bool {
        let known = &self.tensors[tensor.0];
        let spent = known.scattered.len() as f64 * stage.terms();
        spent > FEW_TERMS
            && contraction::operands(stage).is_some_and(|operands| {
                let read: usize = operands.iter().map(|it| self.tensors[it.0].elements).sum();
                spent > known.elements as f64 * stage.terms() / WHOLE_SPEEDUP + read as f64
            })
    }

    /// Computes all of a tensor, or as much as there is time for.
    fn complete(&mut self, tensor: TensorId) {
        let Some(stage) = &self.stages[tensor.0] else { return };
        let elements = self.tensors[tensor.0].elements;
        let mut products = None;
        while self.tensors[tensor.0].first.len() < elements && self.may_go_on() {
            let done = self.tensors[tensor.0].first.len();
            let next = match (contraction::operands(stage), &products) {
                (None, _) => Vec::from_iter(self.compute(stage, done as i64)),
                (Some(operands), None) => {
                    operands.into_iter().for_each(|operand| self.complete(operand));
                    let all = operands.map(|operand| self.all_of(operand));
                    products = (!self.is_cut_short).then(|| Products::new(stage, all));
                    continue;
                }
                (_, Some(products)) => {
                    let next = products.elements_from(done);
                    self.clock.count(next.len() as f64 * stage.terms());
                    next
                }
            };
            self.tensors[tensor.0].first.extend(next);
        }
    }

    fn all_of(&self, tensor: TensorId) -> Vec<Bounded> {
        let given = &self.inputs[tensor.0];
        let given = (0..given.len()).map(|index| Bounded::exact(given.at(index)));
        given.chain(self.tensors[tensor.0].first.iter().copied()).collect()
    }
}
