//! Timing a batch's programs on their own, against the task's incumbent.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use tune_backend::Compiled;
use tune_files::Result;
use tune_measure::{Goal, Outcome, Timing};
use tune_records::{Control, STEADY};
use tune_search::{Batch, Measured};

use super::batch::{Incumbent, Pass, Trials};
use super::reading::Reading;

/// A kernel that takes longer than this evens out the machine's drift by itself.
const LONGEST_CONTROLLED_SECONDS: f64 = 0.01;
/// Controls that differ by more than this factor saw the machine change in mid-batch.
const SHIFTED: f64 = 1.12;
/// Duels are dear. When this many have been lost, the other challengers of a batch tie.
const DUELS: usize = 2;

impl Trials<'_> {
    pub fn judge(&self, batch: &Batch, report: impl FnOnce(Result<Measured>)) {
        let (began, mut pass) = (Instant::now(), Pass::new(self, batch));
        match pass.compile() {
            Ok(()) => pass.time_alone(began, report),
            Err(error) => report(Err(error)),
        }
    }
}

impl Pass<'_, '_> {
    /// Reports while it holds the incumbent, so that the search sees changes in their order.
    pub fn time_alone(mut self, began: Instant, report: impl FnOnce(Result<Measured>)) {
        let is_controlled = self.is_controlled();
        let mut timed = if is_controlled { Ok(()) } else { self.time_plainly() };
        let mut incumbent = self.task.incumbent();
        if incumbent.is_none() && !self.trials.is_estimating {
            *incumbent = self.resumed_incumbent();
        }
        if is_controlled {
            timed = self.time_with_controls(&mut incumbent);
        }
        if let Some(incumbent) = &mut *incumbent {
            self.hold_to(incumbent);
            timed = timed.and_then(|()| self.challenge(incumbent));
        }
        // What was timed before a failure still goes in the log.
        let settled = timed.and(self.settle(&mut incumbent));
        report(settled.map(|()| self.finish(began.elapsed())));
    }

    /// Several devices share a batch out, and one's drift says nothing of another's.
    fn is_controlled(&self) -> bool {
        let predicted = self.batch.candidates[0].predicted_seconds();
        let seconds = self.batch.incumbent.as_ref().map_or(predicted, |incumbent| incumbent.1);
        let is_alone = self.trials.devices.is_some_and(|devices| devices.count() == 1);
        is_alone && !self.trials.is_estimating && seconds < LONGEST_CONTROLLED_SECONDS
    }

    /// Times the contenders once, and logs at once those that cannot be incumbents.
    fn time_plainly(&mut self) -> Result<()> {
        let best = self.batch.incumbent.as_ref().map(|incumbent| incumbent.1);
        let goal = if self.trials.is_estimating { Goal::Check } else { Goal::Time { best } };
        self.sweep(&self.programs(), goal, |pass, position, outcome| match outcome {
            Outcome::Timed(timing) if best.is_none_or(|best| timing.seconds() < best) => {
                pass.contenders[position].reading = Some(Reading::alone(timing, None, &[]));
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
        if !is_steady && !self.measured.is_postponed && !self.trials.clock.must_stop() {
            self.contenders.retain(|contender| contender.reading.is_some());
            self.controlled_sweep(incumbent)?;
        }
        Ok(())
    }

    /// Returns whether the controls agree.
    fn controlled_sweep(&mut self, incumbent: &mut Option<Incumbent>) -> Result<bool> {
        let control = || incumbent.iter().map(|incumbent| incumbent.code.clone());
        let programs: Vec<_> = control().chain(self.programs()).chain(control()).collect();
        let (first, best) = (control().count(), incumbent.as_ref().map(|it| it.record));
        let (mut timings, mut controls) = (Vec::new(), Vec::new());
        let swept = self.sweep(&programs, Goal::Time { best }, |pass, position, outcome| {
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
        let (mut beside, mut is_steady) = (&[][..], false);
        if let (Some(incumbent), Some(faster), Some(slower)) =
            (&mut *incumbent, controls.first(), controls.last())
        {
            // Each conclusion rests on the control that supports it least.
            self.correct(incumbent, slower)?;
            beside = &faster.samples;
            is_steady = slower.seconds() <= SHIFTED * faster.seconds();
        }
        for (position, timing) in timings {
            let reading = Reading::alone(timing, incumbent.as_ref().map(|it| it.record), beside);
            // Noise only ever adds.
            if reading.apparent_seconds() < self.contenders[position].apparent_seconds() {
                self.contenders[position].reading = Some(reading);
            }
        }
        swept.map(|()| is_steady)
    }

    pub fn sweep(
        &mut self,
        programs: &[Arc<Compiled>],
        goal: Goal,
        mut on_outcome: impl FnMut(&mut Self, usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let Some(checker) = self.checker().filter(|_| !self.contenders.is_empty()) else {
            return Ok(());
        };
        let programs: Vec<Compiled> = programs.iter().map(|code| Compiled::clone(code)).collect();
        let mut handled = Ok(());
        let ended = checker.measure(&programs, goal, |position, outcome| {
            if outcome == Outcome::Unchecked {
                self.postpone();
                return ControlFlow::Break(());
            }
            handled = on_outcome(self, position, outcome);
            match handled.is_err() || self.trials.clock.must_stop() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        handled?;
        ended.or_else(|error| self.survive(error))
    }

    /// Logs the incumbent again if `timing` shows that its record is from a slow period.
    fn correct(&mut self, incumbent: &mut Incumbent, timing: &Timing) -> Result<()> {
        if timing.seconds() * STEADY >= incumbent.record {
            return Ok(());
        }
        incumbent.record = timing.seconds();
        self.measured.incumbent_seconds = Some(incumbent.record);
        self.hold_to(incumbent);
        self.write(&incumbent.entry, Reading::alone(timing.clone(), None, &[]).into_trial())
    }

    /// Makes the incumbent, with its present record, the control of every reading.
    fn hold_to(&mut self, incumbent: &Incumbent) {
        for reading in self.contenders.iter_mut().filter_map(|it| it.reading.as_mut()) {
            reading.control.get_or_insert_default().record = incumbent.record;
        }
    }

    /// Lets the contenders that seem fastest duel with the incumbent, until one wins.
    fn challenge(&mut self, incumbent: &mut Incumbent) -> Result<()> {
        self.contenders.sort_by(|a, b| a.apparent_seconds().total_cmp(&b.apparent_seconds()));
        for position in 0..self.contenders.len().min(DUELS) {
            if self.contenders[position].apparent_seconds() >= incumbent.record {
                break;
            }
            self.duel(incumbent, position)?;
            let reading = self.contenders[position].reading.as_ref();
            if reading.is_some_and(|reading| reading.seconds() < incumbent.record) {
                break;
            }
        }
        Ok(())
    }

    /// Times a contender in turn with the incumbent, so that one lucky run cannot win. If the run stops
    /// first, the contender stays untried.
    fn duel(&mut self, incumbent: &mut Incumbent, position: usize) -> Result<()> {
        let contender = &mut self.contenders[position];
        contender.reading = None;
        let (index, code) = (contender.index, contender.code.clone());
        let Some(checker) = self.checker() else { return Ok(()) };
        let [of_incumbent, of_challenger] = match checker.duel(&incumbent.code, &code) {
            Ok(Ok(timings)) => timings,
            Ok(Err(failure)) => return self.log(index, failure.into()),
            Err(error) => return self.survive(error),
        };
        self.correct(incumbent, &of_incumbent)?;
        let (record, samples) = (incumbent.record, of_incumbent.samples);
        let control = Some(Control { record, samples, in_turn: true, next_layers: Vec::new() });
        self.contenders[position].reading =
            Some(Reading { samples: of_challenger.samples, control, in_network: false });
        Ok(())
    }
}
