//! A round: batches of many tasks, checked one by one and then timed together.

use std::time::Instant;

use tune_files::{Error, Result};
use tune_measure::{Goal, Outcome};
use tune_search::{Batch, Measured};

use super::InNetwork;
use super::contest::{Contest, Entrant, Standings};
use super::lineup::Halt;
use crate::run::batch::Pass;
use crate::run::reading::Reading;

/// A candidate stays out of the network if its checked run took this many times the incumbent's time,
/// and this much more for starting cold.
const HOPELESS: f64 = 3.0;
const COLD_START_SECONDS: f64 = 1e-3;
/// A candidate gets a duel if the screening gave it less than this share of the incumbent's time.
const PROMISING: f64 = 0.99;

/// A pass, and one of its contenders.
type Place = (usize, usize);

impl InNetwork<'_, '_> {
    /// Reports each batch by its position.
    pub fn judge(&self, batches: &[Batch], report: &mut dyn FnMut(usize, Measured)) -> Result<()> {
        let began = Instant::now();
        let mut passes: Vec<Pass> = batches.iter().map(|it| Pass::new(self.trials, it)).collect();
        // Waiting for one's compiler or device leaves the others' free.
        in_parallel(&mut passes, Pass::compile)?;
        let (mut placed, mut alone) = (Vec::new(), Vec::new());
        let standings = self.standings();
        for (position, pass) in passes.into_iter().enumerate() {
            let home =
                standings.as_ref().and_then(|it| it.home_of(self.timer.groups, pass.batch.job));
            if home.is_some() { &mut placed } else { &mut alone }.push((position, pass));
        }
        let (positions, mut passes): (Vec<usize>, Vec<Pass>) = placed.into_iter().unzip();
        let timed = match self.trials.shares_this_cpu() {
            true => passes.iter_mut().try_for_each(Pass::check),
            false => in_parallel(&mut passes, Pass::check),
        };
        let timed = timed.map_err(Halt::from).and_then(|()| self.time(&mut passes));
        let candidates: usize = passes.iter().map(|pass| pass.batch.candidates.len()).sum();
        let each = began.elapsed() / candidates.max(1) as u32;
        let is_unable = matches!(timed, Err(Halt::Unable(_)));
        for (position, mut pass) in positions.into_iter().zip(passes) {
            if is_unable {
                alone.push((position, pass));
                continue;
            }
            let mut incumbent = pass.task.incumbent();
            pass.settle(&mut incumbent)?;
            let share = each * pass.batch.candidates.len() as u32;
            report(position, pass.finish(share));
        }
        self.survive(timed)?;
        alone.into_iter().try_for_each(|(position, pass)| {
            let mut outcome = Ok(());
            pass.time_alone(Instant::now(), |result| {
                outcome = result.map(|it| report(position, it))
            });
            outcome
        })
    }

    fn time(&self, passes: &mut [Pass]) -> Result<(), Halt> {
        let Some(standings) = self.standings() else { return Ok(()) };
        let of_pass =
            |(at, pass): (usize, &Pass)| (0..pass.contenders.len()).map(move |it| (at, it));
        let all: Vec<Place> = passes.iter().enumerate().flat_map(of_pass).collect();
        self.hold(Contest::Screening, &standings, passes, &all)?;
        let share = |(pass, contender): &Place| {
            let reading = passes[*pass].contenders[*contender].reading.as_ref()?;
            Some(reading.control.as_ref()?.share(&reading.samples))
        };
        let mut challengers: Vec<(f64, Place)> = all
            .iter()
            .filter_map(|place| Some((share(place).filter(|it| *it < PROMISING)?, *place)))
            .collect();
        let task_of = |(_, (pass, _)): &(f64, Place)| passes[*pass].batch.job;
        challengers.sort_by(|a, b| task_of(a).cmp(&task_of(b)).then(a.0.total_cmp(&b.0)));
        challengers.dedup_by_key(|it| task_of(it));
        let challengers: Vec<Place> = challengers.into_iter().map(|(_, place)| place).collect();
        self.hold(Contest::Duel, &standings, passes, &challengers)
    }

    /// If the run stops first, those contenders stay untried.
    fn hold(
        &self,
        contest: Contest,
        standings: &Standings,
        passes: &mut [Pass],
        places: &[Place],
    ) -> Result<(), Halt> {
        let mut entrants = Vec::new();
        for (pass, contender) in places {
            let Pass { batch, contenders, .. } = &mut passes[*pass];
            contenders[*contender].reading = None;
            entrants.push(Entrant { task: batch.job, code: contenders[*contender].code.clone() });
        }
        let readings = contest.hold(&self.timer, standings, &entrants)?;
        for ((pass, contender), reading) in places.iter().zip(readings) {
            passes[*pass].contenders[*contender].reading = reading;
        }
        Ok(())
    }
}

fn in_parallel<'a, 'run>(
    passes: &mut [Pass<'a, 'run>],
    work: impl Fn(&mut Pass<'a, 'run>) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = passes.iter_mut().map(|pass| scope.spawn(|| work(pass))).collect();
        let panicked = |_| Err(Error::bug("a trial could not be finished"));
        threads.into_iter().map(|it| it.join().unwrap_or_else(panicked)).fold(Ok(()), Result::and)
    })
}

impl Pass<'_, '_> {
    /// Keeps the contenders that are right and not hopeless, and logs the others.
    fn check(&mut self) -> Result<()> {
        let Some(incumbent) = self.task.incumbent().clone() else { return Ok(()) };
        let (best, mut kept) = (incumbent.record, Vec::new());
        self.sweep(&self.programs(), Goal::Glance { best }, |pass, position, outcome| {
            let index = pass.contenders[position].index;
            match outcome {
                Outcome::Timed(timing)
                    if timing.seconds() < HOPELESS * best + COLD_START_SECONDS =>
                {
                    kept.push(index);
                    Ok(())
                }
                Outcome::Timed(timing) => pass.log_trial(
                    index,
                    Reading::alone(timing, Some(incumbent.record), &[]).into_trial(),
                ),
                failure => pass.log(index, failure.into()),
            }
        })?;
        self.contenders.retain(|contender| kept.contains(&contender.index));
        Ok(())
    }
}
