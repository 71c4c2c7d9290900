//! Tuning inside the running network.
//!
//! Timing a layer on its own needs guesses about caches and neighbours. Here the device runs the
//! whole network, made of the best programs so far, with candidates in their places.

mod contest;
mod ending;
mod lineup;
mod round;
mod rounds;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use tune_files::Result;
use tune_graph::Network;
use tune_ir::Group;
use tune_records::Trial;
use tune_search::{Schedules, Tuner};

use self::contest::{Contest, Entrant, Standings};

use self::lineup::{Halt, Lineup, Timer, Times};
pub(super) use self::rounds::Rounds;
use super::batch::{Incumbent, TaskTrials, Trials};
use super::journal::Entry;
use super::reading::Reading;

/// With time for fewer runs of the network than this, its tasks are timed on their own.
const LEAST_RUNS: f64 = 30.0;
/// The turns of a survey of the alternatives, and the seconds that it may spend on more than the least.
const SURVEY_TURNS: [usize; 2] = [3, 15];
const SURVEY_SECONDS: f64 = 0.3;
/// A longer network is surveyed on the first few of the layers that it repeats.
const LONGEST_SURVEYED: f64 = 0.1;

pub(super) struct InNetwork<'a, 'run> {
    trials: &'a Trials<'run>,
    timer: Timer<'a>,
    /// By task: the default program, where it works, with its predicted seconds as the record.
    defaults: Vec<Option<Incumbent>>,
    /// About how long a run takes.
    seconds: f64,
    has_failed: AtomicBool,
}

impl<'a, 'run> InNetwork<'a, 'run> {
    /// Times every task's best program in its places, and tells the search. `None` if the network lacks
    /// a program, or if it does not fit the device or the time.
    pub fn open(
        (network, groups): (&'a Network, &'a [Group]),
        trials: &'a Trials<'run>,
        tuner: &mut Tuner,
    ) -> Result<Option<InNetwork<'a, 'run>>> {
        let Some(devices) = trials.devices.filter(|_| !groups.is_empty()) else { return Ok(None) };
        let progress = tuner.progress();
        if progress.groups_without_result > 0 || trials.clock.must_stop() {
            return Ok(None);
        }
        if trials.clock.seconds_left() < LEAST_RUNS * progress.total_seconds {
            trials.journal.observer.note(
                "There is too little time left to run the whole network, so its tasks are timed on their own",
            );
            return Ok(None);
        }
        let has_own_memory = trials.compiler.backend().capabilities().has_own_memory;
        let mut opened = InNetwork {
            trials,
            timer: Timer::new(network, groups, devices, has_own_memory),
            defaults: gather_programs(trials, tuner),
            seconds: progress.total_seconds,

            has_failed: AtomicBool::new(false),
        };
        let started =
            opened.start_afresh(tuner).and_then(|()| opened.let_defaults_challenge(tuner));
        Ok(opened.survive(started)?.map(|()| opened).filter(|it| it.standings().is_some()))
    }

    /// Rival alternatives are ranked by their records, which the machine's drift pulls apart.
    pub fn survey_again(&mut self, tuner: &mut Tuner) -> Result<()> {
        if self.trials.clock.seconds_left_for_trials() < LEAST_RUNS * self.seconds {
            return Ok(());
        }
        let surveyed = self.start_afresh(tuner);
        self.survive(surveyed).map(drop)
    }

    /// `None` once the device has failed to run the network.
    fn standings(&self) -> Option<Standings> {
        let tasks = self.trials.tasks.iter();
        let programs =
            tasks.map(|task| task.incumbent().as_ref().map(|it| (it.code.clone(), it.record)));
        Standings::new(self.timer.groups, programs.collect())
            .filter(|_| !self.has_failed.load(Ordering::Relaxed))
    }

    /// Only the loss of every device ends the run.
    fn survive<T>(&self, result: Result<T, Halt>) -> Result<Option<T>> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Halt::Fatal(error)) => return Err(error),
            Err(Halt::Unable(cause)) if !self.has_failed.swap(true, Ordering::Relaxed) => {
                self.trials.journal.observer.warn(&format!(
                    "the device cannot run the whole network, so its tasks are timed on their own: {cause}"
                ));
            }
            Err(_) => {}
        }
        Ok(None)
    }

    /// Times the network under each group's first, second and later alternatives, up to `reach` times
    /// the fastest one's seconds.
    fn survey(&self, standings: &Standings, reach: f64) -> Result<Vec<(Lineup, Times)>, Halt> {
        let rivals: Vec<_> =
            self.timer.groups.iter().map(|it| standings.rivals(it, reach)).collect();
        let (shortened, run_seconds) = standings.shortened(LONGEST_SURVEYED);
        let lineup = |rank: usize| Lineup {
            choices: rivals.iter().map(|ranked| *ranked.get(rank).unwrap_or(&ranked[0])).collect(),
            ..shortened.clone()
        };
        let lineups: Vec<Lineup> =
            (0..rivals.iter().map(Vec::len).max().unwrap_or(1)).map(lineup).collect();
        let turns = (SURVEY_SECONDS / (lineups.len() as f64 * run_seconds)) as usize;
        let times =
            self.timer.time(&lineups, turns.clamp(SURVEY_TURNS[0], SURVEY_TURNS[1]), false)?;
        Ok(lineups.into_iter().zip(times).collect())
    }

    /// Gives every incumbent the record that it has in the network, now.
    fn start_afresh(&mut self, tuner: &mut Tuner) -> Result<(), Halt> {
        let Some(standings) = self.standings() else { return Ok(()) };
        let surveyed = self.survey(&standings, f64::INFINITY)?;

        let batch = Some(self.trials.journal.new_batch());
        for (job, task) in self.trials.tasks.iter().enumerate() {
            let samples = surveyed.iter().find_map(|(_, times)| times.of_task(job));
            if let (Some(samples), Some(incumbent)) = (samples, &mut *task.incumbent()) {
                let reading = Reading::in_place(samples);
                incumbent.record = reading.seconds();
                tuner.correct(job, incumbent.record);
                let trial = Trial { batch, ..reading.into_trial() };
                self.trials.journal.write(task.task, &incumbent.entry, trial)?;
            }
        }
        self.seconds = self.standings().map_or(self.seconds, |it| it.seconds());
        Ok(())
    }

    /// An earlier run may have chosen its programs on their own, or in another network.
    fn let_defaults_challenge(&self, tuner: &mut Tuner) -> Result<(), Halt> {
        let Some(standings) = self.standings() else { return Ok(()) };
        let is_displaced = |(task, _): &(usize, &Incumbent)| {
            self.trials.tasks[*task].incumbent().as_ref().is_some_and(|it| !it.entry.is_default)
        };
        let defaults =
            (0..).zip(&self.defaults).filter_map(|(task, it)| Some((task, it.as_ref()?)));
        let displaced: Vec<(usize, &Incumbent)> = defaults.filter(is_displaced).collect();
        let entrants: Vec<Entrant> = displaced
            .iter()
            .map(|(task, it)| Entrant { task: *task, code: it.code.clone() })
            .collect();
        let readings = Contest::Duel.hold(&self.timer, &standings, &entrants)?;
        let batch = Some(self.trials.journal.new_batch());
        for ((job, default), reading) in displaced.into_iter().zip(readings) {
            let (Some(reading), task) = (reading, &self.trials.tasks[job]) else { continue };
            let record = reading.seconds();
            self.trials.journal.write(
                task.task,
                &default.entry,
                Trial { batch, ..reading.into_trial() },
            )?;
            tuner.retime_default(job, record);
            if standings.records[job].is_some_and(|best| record < best) {
                *task.incumbent() = Some(Incumbent { record, ..default.clone() });
            }
        }
        Ok(())
    }
}

/// Compiles the best programs of earlier runs, and returns the default ones.
fn gather_programs(trials: &Trials, tuner: &Tuner) -> Vec<Option<Incumbent>> {
    let gather = |(task, schedules): (&TaskTrials, Schedules)| {
        let known = task.incumbent().clone();
        let best = known
            .or_else(|| trials.resumed(schedules.best?, &schedules.default.as_ref()?.candidate));
        task.incumbent().clone_from(&best);
        let default = schedules.default.filter(|_| schedules.does_default_work)?;
        let code = match best {
            Some(best) if best.entry.is_default => best.code,
            _ => Arc::new(trials.compiler.compile(&default.candidate.state).ok()?),
        };
        let record = default.predicted_seconds();
        let entry =
            Entry { candidate: default.candidate, is_default: true, predicted_seconds: None };
        Some(Incumbent { entry, code, record })
    };
    trials.tasks.par_iter().zip(tuner.schedules()).map(gather).collect()
}
