//! One batch's way through the compiler and the devices into the log.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use rayon::prelude::*;
use tune_codegen::Source;
use tune_ir::WeightedTask;
use tune_measure::{Compiled, Devices, Goal, MeasureError, Timing};
use tune_records::Outcome;
use tune_search::{Batch, Measured, Scored, Verdict};

use super::journal::{Entry, Journal};
use crate::compile::{TRIAL_PREFIX, print_source};
use crate::exam::Exam;
use crate::logs::logged_outcome;
use crate::{Compiler, Error, Refusal, Result};

/// A duel that finds the champion this much faster than its record corrects the record.
const UNLUCKY: f64 = 0.95;

/// What all batches of a run share.
pub(super) struct Trials<'a> {
    pub tasks: Vec<TaskTrials<'a>>,
    /// Absent when estimates are all that is wanted.
    pub devices: Option<(&'a Devices, &'a Compiler)>,
    pub is_estimating: bool,
    pub network_constant_bytes: usize,
    pub journal: &'a Journal<'a>,
    pub must_stop: &'a (dyn Fn() -> bool + Sync),
    /// Why a task can have no result at all, for each such task.
    pub faults: Mutex<Vec<String>>,
}

pub(super) struct TaskTrials<'a> {
    task: &'a WeightedTask,
    exam: OnceLock<Exam<'a>>,
    /// The hash of all code that was tried.
    codes: Mutex<HashSet<u64>>,
    /// Held while challenges are settled and reported, so that they are seen in one order.
    champion: Mutex<Option<Champion>>,
}

struct Champion {
    entry: Entry,
    code: Compiled,
    seconds: f64,
}

/// A batch on its way.
struct Pass<'a, 'run> {
    trials: &'a Trials<'run>,
    task: &'a TaskTrials<'run>,
    batch: &'a Batch,
    measured: Measured,
    /// Programs that seem to beat the champion. They are logged once that is settled.
    challengers: Vec<(usize, Compiled, Timing)>,
}

impl<'a> TaskTrials<'a> {
    pub fn new(task: &'a WeightedTask) -> TaskTrials<'a> {
        TaskTrials {
            task,
            exam: OnceLock::new(),
            codes: Mutex::default(),
            champion: Mutex::default(),
        }
    }

    fn is_new(&self, source: &Source) -> bool {
        let mut hasher = DefaultHasher::new();
        (&source.text, &source.manifest).hash(&mut hasher);
        self.codes.lock().unwrap_or_else(PoisonError::into_inner).insert(hasher.finish())
    }
}

impl Trials<'_> {
    pub fn judge(&self, batch: &Batch, report: impl FnOnce(Result<Measured>)) {
        let (began, task) = (Instant::now(), &self.tasks[batch.job]);
        let verdicts = vec![Verdict::Skipped; batch.candidates.len()];
        let measured = Measured { verdicts, ..Measured::default() };
        let mut pass = Pass { trials: self, task, batch, measured, challengers: Vec::new() };
        let tried = pass.try_candidates();
        let mut champion = task.champion.lock().unwrap_or_else(PoisonError::into_inner);
        let settled = tried.and_then(|()| pass.settle(&mut champion));
        report(settled.map(|()| Measured { elapsed: began.elapsed(), ..pass.measured }));
    }
}

impl<'a, 'run> Pass<'a, 'run> {
    fn try_candidates(&mut self) -> Result<()> {
        let sources = self.print()?;
        let Some((_, compiler)) = self.trials.devices else {
            return sources.into_iter().try_for_each(|(index, _)| self.log_estimate(index));
        };
        let must_stop = self.trials.must_stop;
        let compile =
            |(index, source)| (!must_stop()).then(|| (index, compiler.compile_source(source)));
        let (mut indices, mut programs) = (Vec::new(), Vec::new());
        for (index, compiled) in sources.into_par_iter().filter_map(compile).collect::<Vec<_>>() {
            match compiled {
                Ok(code) => {
                    indices.push(index);
                    programs.push(code);
                }
                Err(refusal) => self.log(index, refusal.outcome())?,
            }
        }
        self.measure(&indices, &programs)
    }

    /// The code of each candidate that lowers and that differs from all code tried before.
    fn print(&mut self) -> Result<Vec<(usize, Source)>> {
        let target = &self.trials.journal.device.target;
        let print = |it: &Scored| print_source(&it.candidate.state, target, TRIAL_PREFIX);
        let printed: Vec<Result<Source, Refusal>> =
            self.batch.candidates.par_iter().map(print).collect();
        let mut sources = Vec::new();
        for (index, source) in printed.into_iter().enumerate() {
            match source {
                Ok(source) if self.task.is_new(&source) => sources.push((index, source)),
                Ok(_) => self.measured.verdicts[index] = Verdict::Repeat,
                Err(refusal) => self.log(index, refusal.outcome())?,
            }
        }
        Ok(sources)
    }

    fn measure(&mut self, indices: &[usize], programs: &[Compiled]) -> Result<()> {
        let Some(exam) = self.exam().filter(|_| !programs.is_empty()) else { return Ok(()) };
        if let Some(default) = indices.iter().position(|index| self.entry(*index).is_default) {
            exam.adopt(&programs[default]);
        }
        let best = self.batch.incumbent.as_ref().map(|incumbent| incumbent.1);
        let goal = if self.trials.is_estimating { Goal::Check } else { Goal::Time { best } };
        let mut logged = Ok(());
        let ended = exam.measure(programs, goal, |position, outcome| {
            let index = indices[position];
            match outcome {
                tune_measure::Outcome::Timed(timing)
                    if best.is_none_or(|best| timing.seconds() < best) =>
                {
                    self.challengers.push((index, programs[position].clone(), timing));
                }
                tune_measure::Outcome::Checked => logged = self.log_estimate(index),
                outcome => logged = self.log(index, logged_outcome(&outcome)),
            }
            match logged.is_err() || (self.trials.must_stop)() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        logged?;
        ended.or_else(|error| self.survive(error))
    }

    /// Times each challenger in turn with the champion, so that one lucky run cannot win.
    fn settle(&mut self, champion: &mut Option<Champion>) -> Result<()> {
        let mut challengers = std::mem::take(&mut self.challengers);
        challengers.sort_by(|a, b| a.2.seconds().total_cmp(&b.2.seconds()));
        if champion.is_none() && !challengers.is_empty() {
            *champion = self.resumed_champion();
        }
        let mut crowned = None;
        for (index, code, first) in challengers {
            let outcome = match champion.as_mut().filter(|it| first.seconds() < it.seconds) {
                Some(champion) => self.duel(champion, crowned, &code, first)?,
                None => Some(tune_measure::Outcome::Timed(first)),
            };
            let Some(outcome) = outcome else { continue };
            self.log(index, logged_outcome(&outcome))?;
            let wins = |seconds: &f64| champion.as_ref().is_none_or(|it| *seconds < it.seconds);
            if let Some(seconds) = outcome.seconds().filter(wins) {
                *champion = Some(Champion { entry: self.entry(index), code, seconds });
                crowned = Some(index);
            }
        }
        Ok(())
    }

    /// The challenger's outcome, which is below the champion's record only if it won; `None` if the
    /// run stopped first. `crowned` is the champion's place in this batch, if it has one.
    fn duel(
        &mut self,
        champion: &mut Champion,
        crowned: Option<usize>,
        code: &Compiled,
        first: Timing,
    ) -> Result<Option<tune_measure::Outcome>> {
        let Some(exam) = self.exam() else { return Ok(None) };
        let [defence, attack] = match exam.duel(&champion.code, code) {
            Ok(Ok(timings)) => timings,
            Ok(Err(failure)) => return Ok(Some(failure)),
            Err(error) => return self.survive(error).map(|()| None),
        };
        let (correction, timing) = ruling(champion.seconds, first, defence, attack);
        if let Some(correction) = correction {
            champion.seconds = correction.seconds();
            let outcome = logged_outcome(&tune_measure::Outcome::Timed(correction));
            self.trials.journal.write(self.task.task, &champion.entry, outcome)?;
            match crowned {
                Some(index) => self.measured.verdicts[index] = Verdict::Timed(champion.seconds),
                None => self.measured.incumbent_seconds = Some(champion.seconds),
            }
        }
        Ok(Some(tune_measure::Outcome::Timed(timing)))
    }

    /// The best schedule of the log that the run resumed from.
    fn resumed_champion(&self) -> Option<Champion> {
        let ((candidate, seconds), (_, compiler)) =
            (self.batch.incumbent.clone()?, self.trials.devices?);
        let code = compiler.compile(&candidate.state).ok()?;
        let is_default = candidate.state.steps() == self.batch.default.state.steps();
        Some(Champion {
            entry: Entry { candidate, is_default, predicted_seconds: None },
            code,
            seconds,
        })
    }

    /// Only the loss of every device ends the run.
    fn survive(&mut self, error: MeasureError) -> Result<()> {
        match error {
            MeasureError::Stopped => {}
            MeasureError::Reference { .. } => {
                self.measured.hopeless = true;
                self.trials
                    .faults
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(error.to_string());
            }
            lost => return Err(Error::failed(lost)),
        }
        Ok(())
    }

    fn exam(&self) -> Option<&'a Exam<'run>> {
        let (devices, bytes) = (self.trials.devices?, self.trials.network_constant_bytes);
        let (task, default) = (&self.task.task.task, &self.batch.default.state);
        Some(
            self.task.exam.get_or_init(|| Exam::new(devices, task.clone(), default.clone(), bytes)),
        )
    }

    fn entry(&self, index: usize) -> Entry {
        let scored = &self.batch.candidates[index];
        Entry {
            candidate: scored.candidate.clone(),
            is_default: scored.candidate.state.steps() == self.batch.default.state.steps(),
            predicted_seconds: Some(scored.predicted_seconds()),
        }
    }

    fn log_estimate(&mut self, index: usize) -> Result<()> {
        self.log(
            index,
            Outcome::Estimated { seconds: self.batch.candidates[index].predicted_seconds() },
        )
    }

    fn log(&mut self, index: usize, outcome: Outcome) -> Result<()> {
        self.measured.verdicts[index] = outcome.seconds().map_or(Verdict::Failed, Verdict::Timed);
        self.trials.journal.write(self.task.task, &self.entry(index), outcome)
    }
}

/// Which timings of a duel go in the log: the champion's, if its `record` needs correcting, and the
/// challenger's. The winner ends up with the lower time, and a slow spell raises no record.
fn ruling(record: f64, first: Timing, defence: Timing, attack: Timing) -> (Option<Timing>, Timing) {
    let wins = attack.seconds() < defence.seconds();
    let beats_record = attack.seconds() < record;
    let is_corrected = defence.seconds() < UNLUCKY * record || (!wins && beats_record);
    (is_corrected.then_some(defence), if wins && !beats_record { first } else { attack })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The champion's record and the challenger's, after one with a record of 10 met one timed at 9.
    fn records(defence: f64, attack: f64) -> (f64, f64) {
        let [first, defence, attack] =
            [9.0, defence, attack].map(|it| Timing { samples: vec![it], number: 1 });
        let (correction, challenger) = ruling(10.0, first, defence, attack);
        (correction.map_or(10.0, |it| it.seconds()), challenger.seconds())
    }

    #[test]
    fn one_lucky_run_cannot_win() {
        assert_eq!(records(10.0, 11.0), (10.0, 11.0));
    }

    #[test]
    fn the_duel_decides_whether_the_machine_is_fast_or_slow() {
        assert_eq!(records(10.0, 9.5), (10.0, 9.5));
        assert_eq!(records(20.0, 19.0), (10.0, 9.0));
        assert_eq!(records(9.7, 9.8), (9.7, 9.8));
        assert_eq!(records(8.0, 7.0), (8.0, 7.0));
    }
}
