//! Evolution under the cost model, which ends in a shortlist of untried schedules.

use std::collections::HashSet;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use tune_sketch::{Answer, Candidate, Space};

use crate::proposer::SpaceProposer;
use crate::scoring::{Scored, Scorer};

const GENERATIONS: usize = 3;
const SURVIVORS: usize = 48;
const CROSSOVER: f64 = 0.2;
/// How many of the fresh draws and of the elites' children reach the shortlist. They compete only
/// among themselves, since evolution ends wherever the model is most wrong.
const SHORTLISTED: usize = 64;

pub(crate) struct Evolution<'a> {
    pub scorer: Scorer<'a>,
    pub proposer: SpaceProposer<'a>,
    /// The fastest measured schedules, fastest first.
    pub elites: &'a [&'a [Answer]],
    pub is_tried: &'a (dyn Fn(u64) -> bool + Sync),
}

impl Evolution<'_> {
    /// Scores about `effort` schedules, and returns the promising ones, each once.
    pub fn shortlist(
        &self,
        hints: Vec<Candidate>,
        effort: usize,
        rng: &mut SmallRng,
    ) -> Vec<Scored> {
        let space = self.scorer.space;
        let share = effort / (GENERATIONS + 2);
        let mut met = HashSet::new();

        let hinted = hints.into_par_iter().map(|hint| self.scorer.score(hint)).collect();
        let mut shortlist = self.novel(hinted, &mut met);
        let drawn = self.breed(share, rng, |rng| match rng.random_bool(0.5) {
            true => self.proposer.sample(rng),
            false => space.sample(rng),
        });
        shortlist.extend(best(self.novel(drawn, &mut met), SHORTLISTED / 2));
        let children = self.breed(share, rng, |rng| child(space, self.elites, rng));
        shortlist.extend(best(self.novel(children, &mut met), SHORTLISTED));

        let mut evolved = Vec::new();
        for _ in 0..GENERATIONS {
            let mut living: Vec<&Scored> = shortlist.iter().chain(&evolved).collect();
            living.sort_by(|a, b| a.score.total_cmp(&b.score));
            let parents: Vec<&[Answer]> =
                living.iter().take(SURVIVORS).map(|it| &it.candidate.answers[..]).collect();
            let children = self.breed(share, rng, |rng| child(space, &parents, rng));
            evolved.extend(self.novel(children, &mut met));
            evolved = best(evolved, SHORTLISTED);
        }
        shortlist.extend(evolved);
        shortlist
    }

    /// Scores `effort` draws from the proposer alone.
    pub fn proposals(&self, effort: usize, rng: &mut SmallRng) -> Vec<Scored> {
        let drawn = self.breed(effort, rng, |rng| self.proposer.sample(rng));
        best(self.novel(drawn, &mut HashSet::new()), 2 * SHORTLISTED)
    }

    /// Scores the untried schedules that are one small step from the fastest.
    pub fn descent(&self) -> Vec<Scored> {
        let Some(fastest) = self.elites.first() else { return Vec::new() };
        let neighbours = self.scorer.space.neighbours(fastest, 2);
        self.novel(neighbours.map(|it| self.scorer.score(it)).collect(), &mut HashSet::new())
    }

    /// Each candidate has its own seed, so the result does not depend on the number of threads.
    fn breed(
        &self,
        count: usize,
        rng: &mut SmallRng,
        make: impl Fn(&mut SmallRng) -> Candidate + Sync,
    ) -> Vec<Scored> {
        let seeds: Vec<u64> = (0..count).map(|_| rng.random()).collect();
        let one = |seed| self.scorer.score(make(&mut SmallRng::seed_from_u64(seed)));
        seeds.into_par_iter().with_min_len(16).map(one).collect()
    }

    fn novel(&self, mut scored: Vec<Scored>, met: &mut HashSet<u64>) -> Vec<Scored> {
        scored.retain(|it| !(self.is_tried)(it.fingerprint) && met.insert(it.fingerprint));
        scored
    }
}

/// A mutation or a cross of `parents`, favouring those at the front.
pub(crate) fn child(space: &Space, parents: &[&[Answer]], rng: &mut SmallRng) -> Candidate {
    if parents.is_empty() {
        return space.sample(rng);
    }
    let mut parent = || parents[(rng.random::<f64>().powi(2) * parents.len() as f64) as usize];
    let (first, second) = (parent(), parent());
    match first != second && rng.random_bool(CROSSOVER) {
        true => space.crossover(first, second, rng),
        false => space.mutate(first, rng),
    }
}

fn best(mut scored: Vec<Scored>, count: usize) -> Vec<Scored> {
    scored.sort_by(|a, b| a.score.total_cmp(&b.score));
    scored.truncate(count);
    scored
}
