//! Timing a batch's programs against the task's incumbent.

use std::ops::ControlFlow;
use std::sync::PoisonError;
use std::time::Instant;

use tune_backend::Compiled;
use tune_files::Result;
use tune_measure::{Goal, Outcome, Timing};
use tune_search::{Batch, Measured};

use super::batch::{Contender, Incumbent, Pass, Reading, Trials};
use super::drift::{beats_own_record, has_shifted, seconds_to_log, slowdown};

/// A kernel that takes longer than this evens out the machine's drift by itself.
const LONGEST_CONTROLLED_SECONDS: f64 = 0.01;
/// Duels are dear. When this many have been lost, the other challengers of a batch tie.
const DUELS: usize = 2;

impl Trials<'_> {
    pub fn judge(&self, batch: &Batch, report: impl FnOnce(Result<Measured>)) {
        let (began, mut pass) = (Instant::now(), Pass::new(self, batch));
        let is_controlled = self.is_controlled(batch);
        let mut timed = pass.compile();
        if !is_controlled {
            timed = timed.and_then(|()| pass.time_plainly());
        }
        let mut incumbent = pass.task.incumbent.lock().unwrap_or_else(PoisonError::into_inner);
        if incumbent.is_none() && !self.is_estimating {
            *incumbent = pass.resumed_incumbent();
        }
        if is_controlled {
            timed = timed.and_then(|()| pass.time_with_controls(&mut incumbent));
        }
        // What was timed before a failure still goes in the log.
        let settled = timed.and(pass.settle(&mut incumbent));
        pass.release_skipped_code();
        report(settled.map(|()| Measured { elapsed: began.elapsed(), ..pass.measured }));
    }

    /// Several devices share a batch out, and one's drift says nothing of another's.
    fn is_controlled(&self, batch: &Batch) -> bool {
        let predicted = batch.candidates[0].predicted_seconds();
        let seconds = batch.incumbent.as_ref().map_or(predicted, |incumbent| incumbent.1);
        let is_alone = self.devices.is_some_and(|devices| devices.count() == 1);
        is_alone && !self.is_estimating && seconds < LONGEST_CONTROLLED_SECONDS
    }
}

impl Contender {
    /// Keeps the lower of its readings, since noise only ever adds.
    fn read(&mut self, timing: Timing, slowdown: f64) {
        let seconds = timing.seconds() / slowdown;
        if self.reading.as_ref().is_none_or(|known| seconds < known.seconds) {
            self.reading = Some(Reading { timing, seconds });
        }
    }
}

impl Pass<'_, '_> {
    /// Times the contenders once, and logs at once those that cannot be incumbents.
    fn time_plainly(&mut self) -> Result<()> {
        let best = self.batch.incumbent.as_ref().map(|incumbent| incumbent.1);
        let programs: Vec<Compiled> = self.contenders.iter().map(|it| it.code.clone()).collect();
        self.sweep(&programs, best, |pass, position, outcome| match outcome {
            Outcome::Timed(timing) if best.is_none_or(|best| timing.seconds() < best) => {
                pass.contenders[position].read(timing, 1.0);
                Ok(())
            }
            Outcome::Checked => pass.log_estimate(pass.contenders[position].index),
            outcome => pass.log(pass.contenders[position].index, outcome.into()),
        })
    }

    /// Times the contenders between two timings of the incumbent, and again if those disagree. Without
    /// an incumbent they are always timed twice, as a task's very first timing tends to be slow.
    fn time_with_controls(&mut self, incumbent: &mut Option<Incumbent>) -> Result<()> {
        let is_steady = self.controlled_sweep(incumbent)?;
        if !is_steady && !self.measured.is_postponed && !(self.trials.must_stop)() {
            self.contenders.retain(|contender| contender.reading.is_some());
            self.controlled_sweep(incumbent)?;
        }
        Ok(())
    }

    /// Returns whether the controls agree.
    fn controlled_sweep(&mut self, incumbent: &mut Option<Incumbent>) -> Result<bool> {
        let control = || incumbent.iter().map(|incumbent| incumbent.code.clone());
        let contenders = self.contenders.iter().map(|contender| contender.code.clone());
        let programs: Vec<Compiled> = control().chain(contenders).chain(control()).collect();
        let (first, best) = (control().count(), incumbent.as_ref().map(|it| it.record));
        let (mut timings, mut controls) = (Vec::new(), Vec::new());
        let swept = self.sweep(&programs, best, |pass, position, outcome| {
            let contender =
                position.checked_sub(first).filter(|contender| *contender < pass.contenders.len());
            match (contender, outcome) {
                (Some(contender), Outcome::Timed(timing)) => timings.push((contender, timing)),
                (Some(contender), failure) => {
                    pass.contenders[contender].reading = None;
                    pass.log(pass.contenders[contender].index, failure.into())?;
                }
                (None, Outcome::Timed(timing)) => controls.push(timing),
                (None, _) => {}
            }
            Ok(())
        });
        controls.sort_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        let (mut factor, mut is_steady) = (1.0, false);
        if let (Some(incumbent), Some(faster), Some(slower)) =
            (incumbent, controls.first(), controls.last())
        {
            // Each conclusion rests on the control that supports it least.
            self.correct(incumbent, slower)?;
            factor = slowdown(incumbent.record, faster.seconds());
            is_steady = !has_shifted(faster.seconds(), slower.seconds());
        }
        timings
            .into_iter()
            .for_each(|(contender, timing)| self.contenders[contender].read(timing, factor));
        swept.map(|()| is_steady)
    }

    fn sweep(
        &mut self,
        programs: &[Compiled],
        best: Option<f64>,
        mut on_outcome: impl FnMut(&mut Self, usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let Some(checker) = self.checker().filter(|_| !self.contenders.is_empty()) else {
            return Ok(());
        };
        let goal = if self.trials.is_estimating { Goal::Check } else { Goal::Time { best } };
        let mut handled = Ok(());
        let ended = checker.measure(programs, goal, |position, outcome| {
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

    /// Logs the incumbent again if `timing` shows that its record is from a slow period.
    fn correct(&mut self, incumbent: &mut Incumbent, timing: &Timing) -> Result<()> {
        if !beats_own_record(incumbent.record, timing.seconds()) {
            return Ok(());
        }
        let factor = timing.seconds() / incumbent.record;
        let readings =
            self.contenders.iter_mut().filter_map(|contender| contender.reading.as_mut());
        readings.for_each(|reading| reading.seconds *= factor);
        incumbent.record = timing.seconds();
        self.measured.incumbent_seconds = Some(incumbent.record);
        self.write(&incumbent.entry, Outcome::Timed(timing.clone()).into())
    }

    /// Lets the fastest contenders challenge the incumbent, and logs all that have a reading.
    fn settle(&mut self, incumbent: &mut Option<Incumbent>) -> Result<()> {
        self.contenders.retain(|contender| contender.reading.is_some());
        let seconds = |contender: &Contender| {
            contender.reading.as_ref().map_or(f64::INFINITY, |it| it.seconds)
        };
        self.contenders.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        let (mut challenged, mut winner) = (Ok(()), None);
        for position in 0..self.contenders.len().min(DUELS) {
            let is_behind = |contender, incumbent: &Option<Incumbent>| {
                incumbent.as_ref().is_some_and(|incumbent| seconds(contender) >= incumbent.record)
            };
            if is_behind(&self.contenders[position], incumbent) {
                break;
            }
            if let Some(incumbent) = incumbent {
                challenged = challenged.and_then(|()| self.duel(incumbent, position));
            }
            let contender = &self.contenders[position];
            if challenged.is_err() {
                self.contenders[position].reading = None;
            } else if incumbent
                .as_ref()
                .is_none_or(|incumbent| seconds(contender) < incumbent.record)
            {
                let (entry, code) = (self.entry(contender.index), contender.code.clone());
                *incumbent = Some(Incumbent { entry, code, record: seconds(contender) });
                winner = Some(contender.index);
                break;
            }
        }
        let record = incumbent.as_ref().map_or(0.0, |incumbent| incumbent.record);
        self.contenders.sort_by_key(|contender| contender.index);
        for Contender { index, reading, .. } in std::mem::take(&mut self.contenders) {
            let Some(Reading { timing: Timing { samples, .. }, seconds }) = reading else {
                continue;
            };
            // A tie must not rank first in the log.
            let seconds =
                if winner == Some(index) { seconds } else { seconds.max(record.next_up()) };
            self.log(index, tune_records::Outcome::Timed { seconds, samples })?;
        }
        challenged
    }

    /// Times a contender in turn with the incumbent, so that one lucky run cannot win. If the run stops
    /// first, the contender stays untried.
    fn duel(&mut self, incumbent: &mut Incumbent, position: usize) -> Result<()> {
        let contender = &mut self.contenders[position];
        let (index, code, first) =
            (contender.index, contender.code.clone(), contender.reading.take());
        let (Some(checker), Some(first)) = (self.checker(), first) else { return Ok(()) };
        let [of_incumbent, of_challenger] = match checker.duel(&incumbent.code, &code) {
            Ok(Ok(timings)) => timings,
            Ok(Err(failure)) => return self.log(index, failure.into()),
            Err(error) => return self.survive(error),
        };
        self.correct(incumbent, &of_incumbent)?;
        let seconds = seconds_to_log(
            incumbent.record,
            first.timing.seconds(),
            of_incumbent.seconds(),
            of_challenger.seconds(),
        );
        let timing = if seconds == first.timing.seconds() { first.timing } else { of_challenger };
        self.contenders[position].reading = Some(Reading { timing, seconds });
        Ok(())
    }
}
