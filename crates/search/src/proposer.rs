//! A learned generator of schedules, which answers one decision at a time.
//!
//! It is a softmax over the legal values alone, so whatever it has learned, and on whichever
//! device, it cannot propose an illegal program. A value's logit is the log of the rule's prior plus
//! one weight for each pairing of the value with a fact about the task, the hardware or an earlier
//! answer. The pairings are hashed into one table.

use rand::Rng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use tune_sketch::{Answer, Candidate, Decision, Space, answer_to};
use tune_target::Execution;

use crate::outline::Outline;

const TABLE: usize = 1 << 15;
/// How many of the latest answers a decision is conditioned on.
const MEMORY: usize = 3;
const EPOCHS: usize = 6;
const LEARNING_RATE: f32 = 0.04;
const REFINING_RATE: f32 = 0.02;
/// A schedule this much slower than its task's best has 1/e of its weight in training.
const TOLERANCE: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Proposer {
    /// Empty before any training, when the proposer draws by the priors.
    weights: Vec<f32>,
}

/// A proposer that has been told the task and the hardware.
pub(crate) struct SpaceProposer<'a> {
    weights: &'a [f32],
    space: &'a Space,
    outline: Outline,
    facts: Vec<u64>,
}

/// One decision of a fast schedule, which the proposer is trained to imitate.
pub(crate) struct Demonstration {
    /// Each legal value's prior, and its places in the table.
    values: Vec<(f32, Vec<usize>)>,
    chosen: usize,
    weight: f32,
}

impl Proposer {
    pub fn is_trained(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Nearer to the priors, for a `share` below 1.
    pub fn scaled(&self, share: f32) -> Proposer {
        Proposer { weights: self.weights.iter().map(|weight| share * weight).collect() }
    }

    pub fn for_space<'a>(&'a self, space: &'a Space) -> SpaceProposer<'a> {
        let outline = Outline::of(space.task());
        let octave = |size: i64| u64::from(size.max(1).ilog2());
        let hardware = match space.target().execution() {
            Execution::Threads(cpu) => {
                [(cpu.vector_bytes() * cpu.vector_registers()) as u64, octave(cpu.threads as i64)]
            }
            Execution::Simt(gpu) => [gpu.arch.into(), octave(gpu.multiprocessors as i64)],
        };
        let task = [
            mix(outline.spatial.len() as u64, outline.reduced.len() as u64),
            outline.dtype.bytes() as u64,
            octave(outline.reduced.iter().product()),
            octave(outline.spatial.iter().product()) / 2,
            octave(outline.spatial.last().copied().unwrap_or(1)),
        ];
        let facts = [0].into_iter().chain(hardware).chain(task).collect();
        SpaceProposer { weights: &self.weights, space, outline, facts }
    }

    /// The decisions of a task's fastest schedules. They come fastest first, with their seconds.
    pub fn demonstrations(space: &Space, elites: &[(&[Answer], f64)]) -> Vec<Demonstration> {
        let untrained = Proposer::default();
        let reader = untrained.for_space(space);
        let reward = |seconds: f64| ((1.0 - seconds / elites[0].1) / TOLERANCE).exp();
        // Many equally good schedules count for more than one, but not in proportion.
        let scale = elites.iter().map(|elite| reward(elite.1)).sum::<f64>().sqrt();
        let mut demonstrations = Vec::new();
        for (answers, seconds) in elites.iter().filter(|elite| reward(elite.1) > 0.02) {
            space.candidate(|decision, before| {
                let Some(value) = answer_to(answers, decision.key) else {
                    return decision.likeliest();
                };
                let mut values: Vec<_> =
                    decision.choices.iter().map(|it| (it.prior, Vec::new())).collect();
                reader.visit_places(decision, before, |position, place| {
                    values[position].1.push(place)
                });
                let chosen = decision.nearest(value);
                demonstrations.push(Demonstration {
                    values,
                    chosen,
                    weight: (reward(*seconds) / scale) as f32,
                });
                chosen
            });
        }
        demonstrations
    }

    pub fn train(&mut self, mut demonstrations: Vec<Demonstration>, rng: &mut impl Rng) {
        if demonstrations.is_empty() {
            return;
        }
        for epoch in 0..EPOCHS {
            demonstrations.shuffle(rng);
            self.learn(&demonstrations, LEARNING_RATE / (1.0 + epoch as f32 / 2.0));
        }
        // More digits would only fill the file.
        self.weights.iter_mut().for_each(|weight| *weight = (*weight * 1e3).round() / 1e3);
    }

    /// One gentle pass over a task's latest elites, between rounds.
    pub fn refine(&mut self, space: &Space, elites: &[(&[Answer], f64)]) {
        self.learn(&Proposer::demonstrations(space, elites), REFINING_RATE);
    }

    /// Stochastic gradient descent on the cross-entropy.
    fn learn(&mut self, demonstrations: &[Demonstration], rate: f32) {
        self.weights.resize(TABLE, 0.0);
        for Demonstration { values, chosen, weight } in demonstrations {
            let logit = |(prior, places): &(f32, Vec<usize>)| {
                prior.ln() + places.iter().map(|place| self.weights[*place]).sum::<f32>()
            };
            let probabilities = softmax(values.iter().map(logit).collect());
            for (position, ((_, places), probability)) in
                values.iter().zip(probabilities).enumerate()
            {
                let step = rate * weight * (f32::from(position == *chosen) - probability);
                places.iter().for_each(|place| self.weights[*place] += step);
            }
        }
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let is_sane = self.weights.iter().all(|weight| weight.abs() < 1e6);
        match is_sane && [0, TABLE].contains(&self.weights.len()) {
            true => Ok(()),
            false => Err("its proposer is damaged"),
        }
    }
}

impl SpaceProposer<'_> {
    pub fn sample(&self, rng: &mut impl Rng) -> Candidate {
        self.space.candidate(|decision, before| {
            let probabilities = self.probabilities(decision, before);
            decision.draw(rng, |position, _| probabilities[position])
        })
    }

    pub fn likeliest(&self) -> Candidate {
        self.space.candidate(|decision, before| {
            let probabilities = self.probabilities(decision, before).into_iter().enumerate();
            probabilities.min_by(|a, b| b.1.total_cmp(&a.1)).map_or(0, |(position, _)| position)
        })
    }

    fn probabilities(&self, decision: Decision<'_>, before: &[Answer]) -> Vec<f32> {
        let mut logits: Vec<f32> =
            decision.choices.iter().map(|choice| choice.prior.ln()).collect();
        if !self.weights.is_empty() {
            self.visit_places(decision, before, |position, place| {
                logits[position] += self.weights[place]
            });
        }
        softmax(logits)
    }

    /// Calls `visit` with each legal value's position and each of its places in the table.
    fn visit_places(
        &self,
        decision: Decision<'_>,
        before: &[Answer],
        mut visit: impl FnMut(usize, usize),
    ) {
        let Decision { key, choices } = decision;
        let kind = name_hash(key.kind);
        // Long shots change nothing that is known of the other values.
        let likely_from =
            |position: usize| choices[position..].iter().filter(|it| !it.is_long_shot);
        let largest = likely_from(0).next_back().map_or(0, |choice| choice.value);
        let top_prior = choices[decision.likeliest()].prior;
        let own = [
            key.axis.into(),
            u64::from(usize::from(key.tensor) == self.outline.anchor),
            bucket(largest),
        ];
        let facts = (0..).zip(self.facts.iter().chain(&own)).map(|(which, fact)| mix(which, *fact));
        let earlier = before
            .iter()
            .rev()
            .filter(|it| !it.is_foregone)
            .take(MEMORY)
            .map(|it| mix(name_hash(it.key.kind), bucket(it.value)));
        let contexts: Vec<u64> = facts.chain(earlier).map(|context| mix(kind, context)).collect();

        for (position, choice) in choices.iter().enumerate() {
            let value = bucket(choice.value);
            // What holds of a value whatever the task's sizes, and so carries over to any.
            let traits = [
                likely_from(position).take(4).count() as u64,
                u64::from(choice.value > 0 && largest % choice.value == 0),
                (top_prior / choice.prior).log2().min(8.0).ceil() as u64,
            ];
            let paired = contexts.iter().map(|context| mix(*context, value));
            let general = (0..).zip(traits).map(|(which, it)| mix(mix(!kind, which), it));
            paired.chain(general).for_each(|hash| visit(position, hash as usize % TABLE));
        }
    }
}

fn softmax(mut logits: Vec<f32>) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - highest).exp());
    let sum: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|probability| *probability /= sum);
    logits
}

/// Small values stand for themselves, and larger ones for their half octave.
fn bucket(value: i64) -> u64 {
    match value {
        ..=16 => value as u64,
        _ => 16 + (2.0 * (value as f64).log2()) as u64,
    }
}

/// Model files depend on these two hashes, which is why they are not the standard library's.
fn mix(a: u64, b: u64) -> u64 {
    let product = (a.rotate_left(23) ^ b).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

fn name_hash(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}
