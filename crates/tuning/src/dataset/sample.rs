//! Writes distinct legal programs, with no device and no compiler.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rayon::prelude::*;
use serde::Serialize;
use tune_files::Result;
use tune_ir::Workload;
use tune_records::{Device, Outcome, Trial};
use tune_sketch::{Candidate, Grid, Space, SpaceKind};
use tune_target::Target;

use super::options::{DatasetOptions, Shard};
use super::sink::{Sink, fingerprint};
use crate::stored::logged_decisions;

/// A way of drawing is used up after this many repeats in a row.
const MAX_REPEATS: usize = 100;
/// The walk ends with the space, or after this many repeats in a row.
const MAX_WALK_REPEATS: usize = 100_000;
/// Evens out tasks that are slow to draw from, and bounds the programs in memory.
const TASKS_PER_THREAD: usize = 4;

#[derive(Clone, Debug)]
pub struct SampleOptions {
    pub target: Target,
    pub space: SpaceKind,
    /// For each task, over all shards.
    pub count: usize,
    pub seed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sampling {
    pub written: usize,
    /// Programs that the output already held.
    pub present: usize,
    /// Each task whose space has fewer programs than were asked for, and how many it has.
    pub exhausted: Vec<(usize, usize)>,
    #[serde(skip)]
    pub warning: Option<String>,
}

/// The same seed gives each task the same programs, whatever the other tasks and the shard.
pub fn sample_programs(
    workload: &Workload,
    dataset: &DatasetOptions,
    options: &SampleOptions,
) -> Result<Sampling> {
    let mut sink = Sink::open(workload, dataset, Device::new("", options.target.clone()), false)?;
    let mut sampling = Sampling::default();
    for batch in dataset.tasks.chunks(TASKS_PER_THREAD * rayon::current_num_threads()) {
        let draw = |index: &usize| drawn(workload, *index, dataset.shard, options);
        for (&index, (found, programs)) in
            batch.iter().zip(batch.par_iter().map(draw).collect::<Vec<_>>())
        {
            for (print, trial) in programs {
                if sink.done.contains(&print) {
                    sampling.present += 1;
                } else {
                    sink.add(&workload.tasks[index], None, &trial);
                    sampling.written += 1;
                }
            }
            sink.flush()?;
            if found < options.count {
                sampling.exhausted.push((index, found));
            }
        }
    }
    Ok(Sampling { warning: sink.finish()?, ..sampling })
}

/// How many programs a task gave, and the shard's part of them with their fingerprints.
fn drawn(
    workload: &Workload,
    index: usize,
    shard: Shard,
    options: &SampleOptions,
) -> (usize, Vec<(u64, Trial)>) {
    let space = Space::new(workload.tasks[index].task.clone(), &options.target, options.space);
    let (mut found, mut programs) = (0, Vec::new());
    for (print, candidate) in distinct(&space, options.seed).take(options.count) {
        if shard.has(index + found) {
            let trial = Trial::new(candidate.state.steps().to_vec(), Outcome::Unmeasured);
            programs.push((print, Trial { decisions: logged_decisions(&candidate), ..trial }));
        }
        found += 1;
    }
    (found, programs)
}

/// Draws by the rules' priors while that finds new programs, then evenly, then walks the rest.
fn distinct(space: &Space, seed: u64) -> impl Iterator<Item = (u64, Candidate)> {
    let mut random = SmallRng::seed_from_u64(seed ^ space.task().identity().0);
    let (mut seen, mut grid, mut way, mut repeats) = (HashSet::new(), Grid::default(), 0, 0);
    std::iter::from_fn(move || {
        loop {
            let (candidate, most_repeats) = match way {
                0 => (space.sample(&mut random), MAX_REPEATS),
                1 => (space.sample_evenly(&mut random), MAX_REPEATS),
                2 => (grid.advance(space)?, MAX_WALK_REPEATS),
                _ => return None,
            };
            let print = fingerprint(space.task(), candidate.state.steps());
            if seen.insert(print) {
                repeats = 0;
                return Some((print, candidate));
            }
            (way, repeats) = if repeats < most_repeats { (way, repeats + 1) } else { (way + 1, 0) };
        }
    })
}
