//! Finds the fastest mix of types whose error is within a bound.
//!
//! Types are tried from the widest to the narrowest. Where not all layers can have one, they are
//! ranked by the error that each adds for the time that it saves, and bisection finds how many can.
//! Errors are measured, and times are the cost model's estimates.

use std::collections::BTreeMap;

use rayon::prelude::*;
use tune_cost::Conditions;
use tune_files::{Error, Hint, Result};
use tune_graph::{Mix, Network, Precision, Types};
use tune_ir::TaskHash;
use tune_search::{Model, Scorer, default_schedule};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;

use super::errors::Judge;
use super::{percent, product_of};

const CONDITIONS: Conditions = Conditions { cold_constants: true };
/// A group that saves less than this share of the network's time is ranked as if it saved that.
const LEAST_GAIN: f64 = 1e-4;

struct Search<'a, 'b> {
    judge: &'a mut Judge<'b>,
    target: &'a Target,
    bound: f64,
    estimates: BTreeMap<TaskHash, f64>,
    /// The least error of the narrow mixes that were over the bound.
    least_excess: Option<f64>,
}

/// Returns the mix and its error. Where types were `asked` for, as many layers as can have them do.
pub(super) fn fastest_mix(
    judge: &mut Judge,
    asked: Types,
    bound: f64,
    target: &Target,
) -> Result<(Mix, f64)> {
    let wide = Types { products: Some(Precision::Float32), weights: None };
    let start = Mix {
        all: Types::default(),
        groups: vec![wide; judge.model.groups().len()],
        ranges: judge.ranges.clone(),
    };
    let mut search =
        Search { judge, target, bound, estimates: BTreeMap::new(), least_excess: None };
    let mut best = (start.clone(), search.judge.error(&start)?);
    let ladder = ladder(asked, target);
    for &types in &ladder {
        let is_asked = asked != Types::default() && Some(&types) == ladder.last();
        best = search.narrow(&best.0, types, is_asked)?.unwrap_or(best);
    }
    match search.least_excess.filter(|_| best.0 == start).or((best.1 > bound).then_some(best.1)) {
        Some(least) => {
            let (bound, least) = (percent(bound), percent(least));
            let cause = format!(
                "no mix of narrow types keeps the error within {bound}: the least that was found is {least}"
            );
            Err(Error::failed(cause).hint(Hint::MaxError))
        }
        None => Ok(best),
    }
}

/// The types to try, the widest first: a half that the target multiplies faster, and then bytes.
fn ladder(asked: Types, target: &Target) -> Vec<Types> {
    let is_faster = |it: &Precision| {
        target.matrix_instruction(product_of(*it)).is_some_and(|it| it.speedup() > 1.0)
    };
    let half = [Precision::Float16, Precision::BFloat16].into_iter().find(is_faster);
    let with = |products| Types { products: Some(products), weights: None };
    match asked.products {
        None if asked.weights.is_none() => {
            half.into_iter().chain([Precision::Int8]).map(with).collect()
        }
        Some(Precision::Int8) => half.map(with).into_iter().chain([asked]).collect(),
        _ => vec![asked],
    }
}

fn with_types(base: &Mix, groups: &[usize], types: Types) -> Mix {
    let mut mix = base.clone();
    groups.iter().for_each(|group| mix.groups[*group] = types);
    mix
}

impl Search<'_, '_> {
    /// A mix in which some more groups have `types`. Unless those were asked for, it must be faster.
    fn narrow(&mut self, base: &Mix, types: Types, is_asked: bool) -> Result<Option<(Mix, f64)>> {
        let mut groups: Vec<usize> = (0..base.groups.len()).collect();
        let before = self.seconds(&self.judge.network(base)?);
        let whole = with_types(base, &groups, types);
        let gains = is_asked || self.seconds(&self.judge.network(&whole)?) < before;
        if gains && let Some(found) = self.within_bound(whole)? {
            return Ok(Some(found));
        }

        let wide =
            with_types(base, &groups, Types { products: Some(Precision::Float32), weights: None });
        let (mut ranks, mut savings) = (Vec::new(), Vec::new());
        for &group in &groups {
            let saved =
                before - self.seconds(&self.judge.network(&with_types(base, &[group], types))?);
            let alone = self.judge.network(&with_types(&wide, &[group], types))?;
            savings.push((saved > 0.0 || is_asked) && alone.is_narrowed);
            ranks.push(if savings[group] {
                self.judge.noise(&alone)? / saved.max(LEAST_GAIN * before)
            } else {
                0.0
            });
        }
        groups.retain(|group| savings[*group]);
        groups.sort_by(|a, b| ranks[*a].total_cmp(&ranks[*b]));

        let (mut found, mut fits, mut too_many) = (None, 0, groups.len() + 1);
        while too_many - fits > 1 {
            let count = (fits + too_many) / 2;
            match self.within_bound(with_types(base, &groups[..count], types))? {
                Some(within) => (found, fits) = (Some(within), count),
                None => too_many = count,
            }
        }
        Ok(found)
    }

    fn within_bound(&mut self, mix: Mix) -> Result<Option<(Mix, f64)>> {
        let error = self.judge.error(&mix)?;
        if error > self.bound {
            self.least_excess = Some(self.least_excess.map_or(error, |least| least.min(error)));
        }
        Ok((error <= self.bound).then_some((mix, error)))
    }

    fn seconds(&mut self, network: &Network) -> f64 {
        let likely =
            network.tasks.par_iter().enumerate().filter(|(at, _)| network.suits_default(*at));
        let new = likely
            .map(|(_, task)| task)
            .filter(|task| !self.estimates.contains_key(&task.identity()));
        let estimated: Vec<_> = new
            .map(|task| {
                let space = Space::new(task.clone(), self.target, SpaceKind::Full);
                let state = default_schedule(&space, CONDITIONS);
                (task.identity(), Scorer::new(&space, CONDITIONS, Model::shipped()).seconds(&state))
            })
            .collect();
        self.estimates.extend(estimated);
        let of_task = |task: &usize| match network.suits_default(*task) {
            true => self.estimates[&network.tasks[*task].identity()],
            false => f64::INFINITY,
        };
        let total = |tasks: Vec<usize>| tasks.iter().map(of_task).sum();
        let pieces = network.pieces.iter().filter_map(|piece| piece.tasks());
        pieces.map(|ways| ways.into_iter().map(total).fold(f64::INFINITY, f64::min)).sum()
    }
}
