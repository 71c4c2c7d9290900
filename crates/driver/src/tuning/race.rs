//! Timing a batch's programs against the task's champion.

use std::ops::ControlFlow;

use tune_measure::{Compiled, Goal, Outcome, Timing};

use super::drift::{beats_own_record, is_shaken, ruling, slowdown};
use super::journal::Entry;
use super::trials::Pass;
use crate::Result;
use crate::logs::logged_outcome;

/// Duels are dear. When this many have been lost, the other challengers of a batch tie.
const DUELS: usize = 2;

/// The fastest program of a task so far.
pub(super) struct Champion {
    pub entry: Entry,
    pub code: Compiled,
    pub record: f64,
}

/// A program of the batch that is not yet in the log.
pub(super) struct Runner {
    /// Its candidate's position in the batch.
    pub index: usize,
    pub code: Compiled,
    pub reading: Option<Reading>,
}

pub(super) struct Reading {
    timing: Timing,
    /// The timing's median, less the machine's drift.
    seconds: f64,
}

impl Runner {
    /// Keeps the lower of its readings, since noise only ever adds.
    fn read(&mut self, timing: Timing, slowdown: f64) {
        let seconds = timing.seconds() / slowdown;
        if self.reading.as_ref().is_none_or(|known| seconds < known.seconds) {
            self.reading = Some(Reading { timing, seconds });
        }
    }
}

impl Pass<'_, '_> {
    /// Times the runners once, and logs at once those that cannot be champions.
    pub fn time_plainly(&mut self) -> Result<()> {
        let best = self.batch.incumbent.as_ref().map(|incumbent| incumbent.1);
        let programs: Vec<Compiled> = self.runners.iter().map(|it| it.code.clone()).collect();
        self.sweep(&programs, best, |pass, position, outcome| match outcome {
            Outcome::Timed(timing) if best.is_none_or(|best| timing.seconds() < best) => {
                pass.runners[position].read(timing, 1.0);
                Ok(())
            }
            Outcome::Checked => pass.log_estimate(pass.runners[position].index),
            outcome => pass.log(pass.runners[position].index, logged_outcome(&outcome)),
        })
    }

    /// Times the runners between two timings of the champion, and again if those disagree. Without
    /// a champion they are always timed twice, as a task's very first timing tends to be slow.
    pub fn time_with_controls(&mut self, champion: &mut Option<Champion>) -> Result<()> {
        let is_trusted = self.controlled_sweep(champion)?;
        if !is_trusted && !self.measured.is_postponed && !(self.trials.must_stop)() {
            self.runners.retain(|runner| runner.reading.is_some());
            self.controlled_sweep(champion)?;
        }
        Ok(())
    }

    /// Returns whether the controls agree.
    fn controlled_sweep(&mut self, champion: &mut Option<Champion>) -> Result<bool> {
        let control = || champion.iter().map(|champion| champion.code.clone());
        let runners = self.runners.iter().map(|runner| runner.code.clone());
        let programs: Vec<Compiled> = control().chain(runners).chain(control()).collect();
        let (first, best) = (control().count(), champion.as_ref().map(|it| it.record));
        let (mut timings, mut controls) = (Vec::new(), Vec::new());
        let swept = self.sweep(&programs, best, |pass, position, outcome| {
            let runner = position.checked_sub(first).filter(|runner| *runner < pass.runners.len());
            match (runner, outcome) {
                (Some(runner), Outcome::Timed(timing)) => timings.push((runner, timing)),
                (Some(runner), failure) => {
                    pass.runners[runner].reading = None;
                    pass.log(pass.runners[runner].index, logged_outcome(&failure))?;
                }
                (None, Outcome::Timed(timing)) => controls.push(timing),
                (None, _) => {}
            }
            Ok(())
        });
        controls.sort_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        let (mut factor, mut is_trusted) = (1.0, false);
        if let (Some(champion), Some(faster), Some(slower)) =
            (champion, controls.first(), controls.last())
        {
            // Each conclusion rests on the control that supports it least.
            self.correct(champion, slower)?;
            factor = slowdown(champion.record, faster.seconds());
            is_trusted = !is_shaken(faster.seconds(), slower.seconds());
        }
        timings.into_iter().for_each(|(runner, timing)| self.runners[runner].read(timing, factor));
        swept.map(|()| is_trusted)
    }

    fn sweep(
        &mut self,
        programs: &[Compiled],
        best: Option<f64>,
        mut on_outcome: impl FnMut(&mut Self, usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let Some(exam) = self.exam().filter(|_| !self.runners.is_empty()) else { return Ok(()) };
        let goal = if self.trials.is_estimating { Goal::Check } else { Goal::Time { best } };
        let mut handled = Ok(());
        let ended = exam.measure(programs, goal, |position, outcome| {
            if outcome == Outcome::Unchecked {
                self.postpone();
                return ControlFlow::Break(());
            }
            handled = on_outcome(self, position, outcome);
            match handled.is_err() || (self.trials.must_stop)() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        handled?;
        ended.or_else(|error| self.survive(error))
    }

    /// Logs the champion again if `timing` shows that its record is from a slow spell.
    fn correct(&mut self, champion: &mut Champion, timing: &Timing) -> Result<()> {
        if !beats_own_record(champion.record, timing.seconds()) {
            return Ok(());
        }
        let factor = timing.seconds() / champion.record;
        let readings = self.runners.iter_mut().filter_map(|runner| runner.reading.as_mut());
        readings.for_each(|reading| reading.seconds *= factor);
        champion.record = timing.seconds();
        self.measured.incumbent_seconds = Some(champion.record);
        self.write(&champion.entry, logged_outcome(&Outcome::Timed(timing.clone())))
    }

    /// Lets the fastest runners challenge the champion, and logs all that have a reading.
    pub fn settle(&mut self, champion: &mut Option<Champion>) -> Result<()> {
        self.runners.retain(|runner| runner.reading.is_some());
        let seconds =
            |runner: &Runner| runner.reading.as_ref().map_or(f64::INFINITY, |it| it.seconds);
        self.runners.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        let (mut challenged, mut crowned) = (Ok(()), None);
        for position in 0..self.runners.len().min(DUELS) {
            let is_behind = |runner, champion: &Option<Champion>| {
                champion.as_ref().is_some_and(|champion| seconds(runner) >= champion.record)
            };
            if is_behind(&self.runners[position], champion) {
                break;
            }
            if let Some(champion) = champion {
                challenged = challenged.and_then(|()| self.duel(champion, position));
            }
            let runner = &self.runners[position];
            if challenged.is_err() {
                self.runners[position].reading = None;
            } else if champion.as_ref().is_none_or(|champion| seconds(runner) < champion.record) {
                let (entry, code) = (self.entry(runner.index), runner.code.clone());
                *champion = Some(Champion { entry, code, record: seconds(runner) });
                crowned = Some(runner.index);
                break;
            }
        }
        let record = champion.as_ref().map_or(0.0, |champion| champion.record);
        self.runners.sort_by_key(|runner| runner.index);
        for Runner { index, reading, .. } in std::mem::take(&mut self.runners) {
            let Some(Reading { timing: Timing { samples, .. }, seconds }) = reading else {
                continue;
            };
            // A tie must not rank first in the log.
            let seconds =
                if crowned == Some(index) { seconds } else { seconds.max(record.next_up()) };
            self.log(index, tune_records::Outcome::Timed { seconds, samples })?;
        }
        challenged
    }

    /// Times a runner in turn with the champion, so that one lucky run cannot win. If the run stops
    /// first, the runner stays untried.
    fn duel(&mut self, champion: &mut Champion, position: usize) -> Result<()> {
        let runner = &mut self.runners[position];
        let (index, code, first) = (runner.index, runner.code.clone(), runner.reading.take());
        let (Some(exam), Some(first)) = (self.exam(), first) else { return Ok(()) };
        let [defence, attack] = match exam.duel(&champion.code, &code) {
            Ok(Ok(timings)) => timings,
            Ok(Err(failure)) => return self.log(index, logged_outcome(&failure)),
            Err(error) => return self.survive(error),
        };
        self.correct(champion, &defence)?;
        let seconds =
            ruling(champion.record, first.timing.seconds(), defence.seconds(), attack.seconds());
        let timing = if seconds == first.timing.seconds() { first.timing } else { attack };
        self.runners[position].reading = Some(Reading { timing, seconds });
        Ok(())
    }
}
