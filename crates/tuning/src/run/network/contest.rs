//! Times candidates of many tasks in their places, in as few variants of the network as will do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tune_backend::Compiled;
use tune_ir::Group;
use tune_records::Control;

use super::lineup::{Halt, Lineup, Timer, Times, ranked};
use crate::run::reading::Reading;

/// How many turns each kind of contest gets, and the seconds that it may spend on more than the least.
const SCREENING_TURNS: [usize; 2] = [1, 3];
const SCREENING_SECONDS: f64 = 0.25;
const DUEL_TURNS: [usize; 2] = [4, 12];
const DUEL_SECONDS: f64 = 0.3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contest {
    /// Finds the candidates that are worth a duel. Any of them may run side by side.
    Screening,
    /// Decides. Each challenger runs between incumbents, so what it costs the next layer shows.
    Duel,
}

pub(super) struct Entrant {
    pub task: usize,
    pub code: Arc<Compiled>,
}

/// The network of the incumbents, with their records by task.
pub(super) struct Standings {
    pub lineup: Lineup,
    pub records: Vec<Option<f64>>,
    /// By group: its places, and the seconds of one.
    groups: Vec<[f64; 2]>,
}

impl Standings {
    /// `None` unless every group has an alternative whose tasks all have a program.
    pub fn new(groups: &[Group], programs: Vec<Option<(Arc<Compiled>, f64)>>) -> Option<Standings> {
        let (programs, records): (Vec<_>, Vec<Option<f64>>) =
            programs.into_iter().map(Option::unzip).unzip();
        let leader = |group| ranked(group, |task| records[task]).first().copied();
        let (choices, sums): (Vec<usize>, Vec<f64>) =
            groups.iter().map(leader).collect::<Option<_>>()?;
        let groups: Vec<_> =
            groups.iter().zip(sums).map(|(it, sum)| [it.weight as f64, sum]).collect();
        Some(Standings { lineup: Lineup { choices, programs, places: 1.0 }, records, groups })
    }

    pub fn seconds(&self) -> f64 {
        self.groups.iter().map(|[places, each]| places * each).sum()
    }

    /// The network with so few of the layers that it repeats that it takes about `longest`, and the
    /// seconds that it does take. Every group keeps one place.
    pub fn shortened(&self, longest: f64) -> (Lineup, f64) {
        let places = (longest / self.seconds()).min(1.0);
        let seconds = self.groups.iter().map(|[all, each]| (places * all).ceil() * each).sum();
        (Lineup { places, ..self.lineup.clone() }, seconds)
    }

    /// The group's alternatives that take at most `reach` times the fastest one's seconds, from that one on.
    pub fn rivals(&self, group: &Group, reach: f64) -> Vec<usize> {
        let ranked = ranked(group, |task| self.records[task]);
        ranked.iter().filter(|it| it.1 <= reach * ranked[0].1).map(|it| it.0).collect()
    }

    /// A group and its alternative in which to time the task: one that is in use if there is any,
    /// and then the one that runs most often.
    pub fn home_of(&self, groups: &[Group], task: usize) -> Option<(usize, usize)> {
        let homes = groups.iter().enumerate().filter_map(|(position, group)| {
            let has_task = |choice: &usize| group.alternatives[*choice].contains(&task);
            (0..group.alternatives.len()).find(has_task)?;
            let choices = ranked(group, |task| self.records[task]).into_iter();
            Some((position, choices.map(|(choice, _)| choice).find(has_task)?))
        });
        homes.max_by_key(|(group, choice)| {
            (self.lineup.choices[*group] == *choice, groups[*group].weight)
        })
    }
}

/// Entrants that can all run under one choice of alternatives.
#[derive(Default)]
struct Heat {
    choices: BTreeMap<usize, usize>,
    entrants: Vec<usize>,
}

fn heats(homes: impl Iterator<Item = Option<(usize, usize)>>) -> Vec<Heat> {
    let mut heats: Vec<Heat> = Vec::new();
    for (entrant, (group, choice)) in homes.enumerate().filter_map(|(at, home)| Some((at, home?))) {
        let suits = |heat: &Heat| heat.choices.get(&group).is_none_or(|fixed| *fixed == choice);
        let position = heats.iter().position(suits).unwrap_or_else(|| {
            heats.push(Heat::default());
            heats.len() - 1
        });
        heats[position].choices.insert(group, choice);
        heats[position].entrants.push(entrant);
    }
    heats
}

/// For each of `tasks`, the first variant that holds neither that task nor one that it is kept
/// `apart` from.
fn variants_of(tasks: &[usize], apart: &BTreeSet<[usize; 2]>) -> Vec<usize> {
    let mut variants: Vec<usize> = Vec::new();
    for task in tasks {
        let clashes = |other: &usize| {
            other == task || apart.contains(&[*task, *other]) || apart.contains(&[*other, *task])
        };
        let taken: Vec<usize> =
            tasks.iter().zip(&variants).filter(|it| clashes(it.0)).map(|it| *it.1).collect();
        variants.extend((0..=taken.len()).find(|variant| !taken.contains(variant)));
    }
    variants
}

impl Contest {
    /// A longer network runs only the first few of the layers that it repeats.
    pub fn longest_run(self) -> f64 {
        match self {
            Contest::Screening => 0.025,
            Contest::Duel => 0.05,
        }
    }

    /// A reading for each entrant, unless no alternative that can run holds its task.
    pub fn hold(
        self,
        timer: &Timer,
        standings: &Standings,
        entrants: &[Entrant],
    ) -> Result<Vec<Option<Reading>>, Halt> {
        let (shortened, run_seconds) = standings.shortened(self.longest_run());
        // Each entrant's lineup and its control's.
        let (mut lineups, mut places) = (Vec::new(), vec![None; entrants.len()]);
        for heat in heats(entrants.iter().map(|it| standings.home_of(timer.groups, it.task))) {
            let mut control = shortened.clone();
            heat.choices.iter().for_each(|(group, choice)| control.choices[*group] = *choice);
            let order: Vec<usize> = timer.tasks_in_order(&control.choices).collect();
            let neighbours =
                order.array_windows().copied().filter(|_| self == Contest::Duel).collect();
            let tasks: Vec<usize> = heat.entrants.iter().map(|it| entrants[*it].task).collect();
            let (first, variants) = (lineups.len(), variants_of(&tasks, &neighbours));
            lineups.resize(first + 2 + variants.iter().max().unwrap_or(&0), control);
            for (entrant, variant) in heat.entrants.into_iter().zip(variants) {
                let Entrant { task, code } = &entrants[entrant];
                lineups[first + 1 + variant].programs[*task] = Some(code.clone());
                places[entrant] = Some([first + 1 + variant, first]);
            }
        }
        if lineups.is_empty() {
            return Ok(vec![None; entrants.len()]);
        }
        let ([least, most], seconds) = match self {
            Contest::Screening => (SCREENING_TURNS, SCREENING_SECONDS),
            Contest::Duel => (DUEL_TURNS, DUEL_SECONDS),
        };
        let turns = (seconds / (lineups.len() as f64 * run_seconds)) as usize;
        let times = timer.time(&lineups, turns.clamp(least, most), false)?;
        let read = |(entrant, place): (&Entrant, Option<[usize; 2]>)| {
            self.reading(
                entrant.task,
                standings.records[entrant.task]?,
                place?.map(|it| &times[it]),
            )
        };
        Ok(entrants.iter().zip(places).map(read).collect())
    }

    fn reading(self, task: usize, record: f64, [own, beside]: [&Times; 2]) -> Option<Reading> {
        let mut control = Control { record, samples: beside.of_task(task)?, ..Control::default() };
        if self == Contest::Duel {
            let places = own.positions(|layer| layer.task == task);
            let is_another =
                |at: &usize| own.layers.get(*at).is_some_and(|layer| layer.task != task);
            let next: Vec<usize> = places.iter().map(|at| at + 1).filter(is_another).collect();
            let lost = own.sums(&next).into_iter().zip(beside.sums(&next));
            control.next_layers =
                lost.map(|(after, usual)| (after - usual) / places.len() as f64).collect();
            control.in_turn = true;
        }
        Some(Reading { samples: own.of_task(task)?, control: Some(control), in_network: true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_variant_tries_a_candidate_of_every_task_unless_neighbours_must_stay_apart() {
        assert_eq!(variants_of(&[0, 0, 1, 2, 2, 2], &BTreeSet::new()), [0, 1, 0, 0, 1, 2]);
        assert_eq!(
            variants_of(&[0, 1, 2, 4], &[[0, 1], [2, 1], [2, 3], [3, 4]].into()),
            [0, 1, 0, 0]
        );
    }

    #[test]
    fn only_rival_alternatives_need_heats_of_their_own() {
        let homes = [Some((0, 0)), Some((1, 2)), None, Some((0, 1)), Some((0, 0)), Some((1, 0))];
        let entrants: Vec<_> = heats(homes.into_iter()).into_iter().map(|it| it.entrants).collect();
        assert_eq!(entrants, [vec![0, 1, 4], vec![3, 5]]);
    }
}
