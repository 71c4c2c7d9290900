//! Writes distinct legal programs, with no device and no compiler.

use std::collections::HashSet;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::Serialize;
use tune_ir::Workload;
use tune_records::{Device, Outcome, Trial};
use tune_sketch::{Candidate, Grid, Space, SpaceKind};
use tune_target::Target;

use super::DatasetOptions;
use super::sink::{Sink, fingerprint};
use crate::Result;
use crate::logs::logged_decisions;

/// A way of drawing is used up after this many repeats in a row.
const MAX_REPEATS: usize = 100;
/// The walk ends with the space, or after this many repeats in a row.
const MAX_WALK_REPEATS: usize = 100_000;
const PROGRAMS_PER_WRITE: usize = 256;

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
}

/// The same seed gives each task the same programs, whatever the other tasks and the shard.
pub fn sample_programs(
    workload: &Workload,
    dataset: &DatasetOptions,
    options: &SampleOptions,
) -> Result<Sampling> {
    let mut sink = Sink::open(workload, dataset, Device::new("", options.target.clone()), false)?;
    let mut sampling = Sampling::default();
    for &index in &dataset.tasks {
        let task = &workload.tasks[index];
        let space = Space::new(task.task.clone(), &options.target, options.space);
        let mut found = 0;
        for (print, candidate) in distinct(&space, options.seed).take(options.count) {
            let is_ours = dataset.shard.has(index + found);
            found += 1;
            if is_ours && sink.done.contains(&print) {
                sampling.present += 1;
            } else if is_ours {
                let trial = Trial::new(candidate.state.steps().to_vec(), Outcome::Unmeasured);
                sink.add(task, None, &Trial { decisions: logged_decisions(&candidate), ..trial });
                sampling.written += 1;
                if sampling.written % PROGRAMS_PER_WRITE == 0 {
                    sink.flush()?;
                }
            }
        }
        if found < options.count {
            sampling.exhausted.push((index, found));
        }
    }
    sink.flush().map(|()| sampling)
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
