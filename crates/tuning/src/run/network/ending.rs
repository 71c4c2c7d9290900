//! The end of a run: choosing among alternatives, and comparing the tuned network with the default one.

use std::time::Duration;

use tune_files::Result;
use tune_records::{Comparison, Trial, median, unix_time};

use super::contest::{Contest, Standings};
use super::lineup::{Halt, Lineup, Times, ranked};
use super::{InNetwork, LONGEST_SURVEYED, SURVEY_TURNS};
use crate::run::batch::Incumbent;
use crate::run::reading::Reading;
use crate::run::standing::Ending;

/// One library's speed differs from handle to handle, so the interval is taken over these.
const HANDLES: usize = 6;
const LEAST_HANDLES: usize = 3;
/// About what it takes to make one, and to load the programs.
const HANDLE_SECONDS: f64 = 0.04;
const MOST_TURNS: usize = 40;
/// The comparison's share of the run's time, and the most seconds that this comes to.
const SHARE: f64 = 0.06;
const MOST_SECONDS: f64 = 6.0;
/// An alternative is timed again if its records come to less than this factor of the fastest one's.
const WITHIN_REACH: f64 = 1.15;
/// A round's contests take about this many shortened runs for each rival alternative.
const CONTEST_RUNS: f64 = 8.0;
/// Tuning only gains, so a network that takes this factor longer than in a survey shows a slow spell.
const SLOW_SPELL: f64 = 1.2;

/// A whole network, and the program of each task.
struct Side {
    lineup: Lineup,
    programs: Vec<Option<Incumbent>>,
}

impl InNetwork<'_, '_> {
    /// About how long after its last compile a round ends.
    pub fn time_of_contests(&self) -> Duration {
        Duration::from_secs_f64(CONTEST_RUNS * self.heats_seconds(Contest::Duel.longest_run()))
    }

    /// What the ending needs of the budget.
    pub fn time_to_reserve(&self) -> Duration {
        let handles = HANDLES as f64 * (HANDLE_SECONDS + 3.0 * self.seconds);
        Duration::from_secs_f64(self.last_survey_seconds() + handles.max(self.comparing_seconds()))
    }

    fn last_survey_seconds(&self) -> f64 {
        match self.standings().map_or(1, |it| self.most_rivals(&it)) {
            1 => 0.0,
            _ => (SURVEY_TURNS[0] + 1) as f64 * self.heats_seconds(LONGEST_SURVEYED),
        }
    }

    /// Of one shortened run under each of the close alternatives.
    fn heats_seconds(&self, longest: f64) -> f64 {
        let of = |standings: Standings| {
            self.most_rivals(&standings) as f64 * standings.shortened(longest).1
        };
        self.standings().map_or(0.0, of)
    }

    fn most_rivals(&self, standings: &Standings) -> usize {
        let groups = self.timer.groups.iter();
        groups.map(|group| standings.rivals(group, WITHIN_REACH).len()).max().unwrap_or(1)
    }

    fn comparing_seconds(&self) -> f64 {
        let clock = &self.trials.clock;
        (SHARE * clock.budget.unwrap_or(clock.started.elapsed()).as_secs_f64()).min(MOST_SECONDS)
    }

    /// Logs the programs of the faster network as chosen. `None` if the comparison could not be made.
    pub fn end(&self) -> Result<Option<Ending>> {
        match self.standings().filter(|_| !self.trials.clock.is_interrupted()) {
            Some(standings) => Ok(self.survive(self.compare(standings))?.flatten()),
            None => Ok(None),
        }
    }

    fn compare(&self, standings: Standings) -> Result<Option<Ending>, Halt> {
        let tuned = Side {
            lineup: Lineup { choices: self.fastest_alternatives(&standings)?, ..standings.lineup },
            programs: self.trials.tasks.iter().map(|task| task.incumbent().clone()).collect(),
        };
        let sides = [self.default_side(&tuned), tuned];
        let mut comparison = Comparison::default();
        let Some(times) = self.time_on_handles(&sides, &mut comparison)? else { return Ok(None) };

        let winner = usize::from(comparison.keeps_tuned());
        let journal = self.trials.journal;
        let (batch, timestamp) = (Some(journal.new_batch()), Some(unix_time()));
        let mut seconds = Vec::new();
        for (job, task) in self.trials.tasks.iter().enumerate() {
            let [kept, default] = [winner, 0].map(|side| times[side].of_task(job));
            seconds.push([&kept, &default].map(|samples| samples.as_deref().map(median)));
            if let (Some(samples), Some(program)) = (kept, &sides[winner].programs[job]) {
                let timed = Reading::in_place(samples).into_trial();
                let trial = Trial { is_chosen: true, batch, timestamp, ..timed };
                journal.write(task.task, &program.entry, trial)?;
            }
        }
        journal.write_comparison(&comparison)?;
        if comparison.kept_seconds() > SLOW_SPELL * self.seconds {
            journal.observer.warn(&format!(
                "the machine slowed down for the final comparison, so its times are too long. \
                 Earlier in this run the network took {:.3} ms",
                self.seconds * 1e3
            ));
        }
        Ok(Some(Ending { comparison, choices: sides[winner].lineup.choices.clone(), seconds }))
    }

    /// The records of rival alternatives come from different moments, so close ones are timed in turn.
    fn fastest_alternatives(&self, standings: &Standings) -> Result<Vec<usize>, Halt> {
        let needed = self.last_survey_seconds() + 3.0 * LEAST_HANDLES as f64 * self.seconds;
        if self.most_rivals(standings) == 1 || self.trials.clock.seconds_left() < needed {
            return Ok(standings.lineup.choices.clone());
        }
        let surveyed = self.survey(standings, WITHIN_REACH)?;
        let fastest = |group: usize| {
            let timed = surveyed.iter().map(|(lineup, times)| {
                let places = times.positions(|layer| layer.group == group);
                (lineup.choices[group], median(&times.sums(&places)))
            });
            timed.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(choice, _)| choice)
        };
        Ok((0..self.timer.groups.len()).map(fastest).collect())
    }

    /// What a build with no log makes, but for tasks whose default schedules failed.
    fn default_side(&self, tuned: &Side) -> Side {
        let or_tuned = |(default, tuned): (&Option<Incumbent>, &Option<Incumbent>)| {
            default.clone().or(tuned.clone())
        };
        let programs: Vec<_> = self.defaults.iter().zip(&tuned.programs).map(or_tuned).collect();
        let is_likely = |task: &usize| self.timer.network.suits_default(*task);
        let predicted =
            |task: usize| Some(self.defaults[task].as_ref().filter(|_| is_likely(&task))?.record);
        let groups = self.timer.groups.iter().zip(&tuned.lineup.choices);
        let choices =
            groups.map(|(group, tuned)| ranked(group, predicted).first().map_or(*tuned, |it| it.0));
        let codes = programs.iter().map(|program| Some(program.as_ref()?.code.clone()));
        Side {
            lineup: Lineup { choices: choices.collect(), programs: codes.collect(), places: 1.0 },
            programs,
        }
    }

    /// Fills in the comparison, and returns each side's times on all handles together.
    fn time_on_handles(
        &self,
        sides: &[Side; 2],
        comparison: &mut Comparison,
    ) -> Result<Option<[Times; 2]>, Halt> {
        let (clock, mut all) = (&self.trials.clock, None::<[Times; 2]>);
        let each = self.comparing_seconds().min(clock.seconds_left()) / HANDLES as f64;
        let turns = (((each - HANDLE_SECONDS - self.seconds) / (2.0 * self.seconds)) as usize)
            .clamp(1, MOST_TURNS);
        for handle in 0..HANDLES {
            if handle >= LEAST_HANDLES && clock.seconds_left() <= 0.0 {
                break;
            }
            // Neither side always goes first.
            let order = [handle % 2, 1 - handle % 2];
            let timed =
                match self.timer.time(&order.map(|it| sides[it].lineup.clone()), turns, true) {
                    Err(Halt::Stopped) if handle >= LEAST_HANDLES => break,
                    timed => timed?,
                };
            let Ok(mut timed) = <[Times; 2]>::try_from(timed) else { return Ok(None) };
            timed.swap(0, order[0]);
            comparison.default.push(timed[0].totals());
            comparison.tuned.push(timed[1].totals());
            match &mut all {
                Some(all) => all.iter_mut().zip(timed).for_each(|(all, more)| all.extend(more)),
                None => all = Some(timed),
            }
        }
        Ok(all.filter(|_| comparison.is_whole()))
    }
}
