//! How many runs a time is worth.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use tune_records::Failure;

use crate::Timing;

/// A shorter sample shows the clock and the thread pool more than the kernel.
const SHORTEST_SAMPLE: f64 = 1e-4;
/// An interrupt, or the host reading the last reply, can spoil a shorter stretch in whole.
const SHORTEST_SAMPLING: f64 = 1e-3;
/// Sampling ends when the median is this near the fastest sample, or when its time is spent.
const STEADY_SPREAD: f64 = 0.02;
const SAMPLING_SECONDS: f64 = 4e-3;
/// A run this long has no warm-up to speak of, and evens out its own noise.
const LONG_RUN: f64 = 0.1;
/// A program this many times slower than the best gets one sample, and then two.
const HOPELESS: f64 = 3.0;
const BEHIND: f64 = 1.2;
const DUEL_SECONDS: f64 = 0.02;
const MOST_RUNS: f64 = 1e8;

/// The user's settings, as in TVM. Each is adaptive when absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimingOptions {
    /// Runs that are averaged into one sample.
    pub number: Option<u32>,
    /// Samples for each program.
    pub repeat: Option<u32>,
    /// Raises `number` until a sample lasts this long.
    pub min_repeat_ms: Option<u32>,
    /// For all that is done with one program.
    pub timeout: Option<Duration>,
    pub flush_cache: bool,
    /// How long the evaluator works on one request before it answers [`Outcome::Unchecked`].
    ///
    /// [`Outcome::Unchecked`]: crate::Outcome::Unchecked
    pub checking_turn: Option<Duration>,
}

/// Gives the seconds that so many runs take.
pub type Stopwatch<'a> = dyn FnMut(u32) -> Result<f64, Failure> + 'a;

impl TimingOptions {
    /// Times a program whose first run took `first` seconds.
    pub(crate) fn time(
        &self,
        stopwatch: &mut Stopwatch,
        first: f64,
        best: Option<f64>,
    ) -> Result<Timing, Failure> {
        let is_adaptive = self.repeat.or(self.number).or(self.min_repeat_ms).is_none();
        let best = best.unwrap_or(f64::INFINITY);
        if is_adaptive && first > LONG_RUN && first > HOPELESS * best {
            return Ok(Timing { samples: vec![first], number: 1 });
        }
        let mut timing = self.first_sample(stopwatch)?;
        while !self.has_enough(&timing, best) {
            timing.add_sample(stopwatch)?;
        }
        Ok(timing)
    }

    /// Times two programs in turn, so that the machine's drift touches both alike.
    pub(crate) fn duel(
        &self,
        mut stopwatches: [&mut Stopwatch; 2],
    ) -> Result<[Timing; 2], Failure> {
        let mut timings = [self.first_sample(stopwatches[0])?, self.first_sample(stopwatches[1])?];
        let round: f64 = timings.iter().map(Timing::total_seconds).sum();
        let rounds =
            ((DUEL_SECONDS / round) as u32).clamp(if round > LONG_RUN { 3 } else { 5 }, 15);
        timings.iter_mut().for_each(|timing| timing.samples.clear());
        for _ in 0..self.repeat.unwrap_or(0).max(rounds) {
            for (timing, stopwatch) in timings.iter_mut().zip(&mut stopwatches) {
                // The other program has had the caches.
                if round < LONG_RUN {
                    stopwatch(1)?;
                }
                timing.add_sample(stopwatch)?;
            }
        }
        Ok(timings)
    }

    /// Finds how many runs make a sample.
    fn first_sample(&self, stopwatch: &mut Stopwatch) -> Result<Timing, Failure> {
        let shortest = match (self.min_repeat_ms, self.number) {
            (Some(milliseconds), _) => f64::from(milliseconds) * 1e-3,
            (None, Some(_)) => 0.0,
            (None, None) => SHORTEST_SAMPLE,
        };
        let mut number = self.number.unwrap_or(1).max(1);
        loop {
            let seconds = stopwatch(number)?.max(1e-9);
            let runs = f64::from(number);
            if seconds >= shortest || runs >= MOST_RUNS {
                return Ok(Timing { samples: vec![seconds / runs], number });
            }
            number = (1.2 * runs * shortest / seconds).ceil().min(MOST_RUNS) as u32;
        }
    }

    fn has_enough(&self, timing: &Timing, best: f64) -> bool {
        let count = timing.samples.len();
        if let Some(repeat) = self.repeat {
            return count >= repeat as usize;
        }
        let fastest = timing.fastest();
        match count {
            _ if timing.total_seconds() < SHORTEST_SAMPLING => false,
            1 => fastest > HOPELESS * best,
            2 => fastest > BEHIND * best || fastest > LONG_RUN,
            _ => timing.spread() < STEADY_SPREAD || timing.total_seconds() > SAMPLING_SECONDS,
        }
    }
}

impl Timing {
    fn add_sample(&mut self, stopwatch: &mut Stopwatch) -> Result<(), Failure> {
        self.samples.push(stopwatch(self.number)?.max(1e-9) / f64::from(self.number));
        Ok(())
    }

    fn total_seconds(&self) -> f64 {
        self.samples.iter().sum::<f64>() * f64::from(self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times a pretended program whose samples take these seconds a run, over and over.
    fn time(options: TimingOptions, seconds: &[f64], best: Option<f64>) -> (Timing, u32) {
        let (mut script, mut all_runs) = (seconds.iter().cycle(), 0);
        let mut stopwatch = |runs| {
            all_runs += runs;
            Ok(script.next().unwrap() * f64::from(runs))
        };
        (options.time(&mut stopwatch, seconds[0], best).unwrap(), all_runs)
    }

    #[test]
    fn a_contender_gets_more_runs_than_a_loser() {
        let runs = |seconds| time(TimingOptions::default(), &[seconds], Some(1e-3)).1;
        assert_eq!([1e-3, 1.5e-3, 4e-3, 1.0].map(runs), [3, 2, 1, 0]);
    }

    #[test]
    fn a_short_kernel_repeats_until_it_is_steady() {
        let (timing, _) = time(TimingOptions::default(), &[1e-7], None);
        assert!(timing.number >= 1000);
        let (noisy, _) = time(TimingOptions::default(), &[6e-4, 4e-4, 8e-4, 4e-4], None);
        assert_eq!((noisy.samples.len(), noisy.seconds(), noisy.spread()), (4, 4e-4, 0.0));
        let (interrupted, _) = time(TimingOptions::default(), &[5e-4, 1e-4, 1e-4], Some(1e-4));
        assert_eq!(interrupted.seconds(), 1e-4);
    }

    #[test]
    fn the_users_settings_hold_even_for_a_loser() {
        let options = TimingOptions { number: Some(4), repeat: Some(5), ..Default::default() };
        let (timing, runs) = time(options, &[1.0], Some(1e-3));
        assert_eq!((timing.number, timing.samples.len(), runs), (4, 5, 20));
        let (timing, _) =
            time(TimingOptions { min_repeat_ms: Some(100), ..options }, &[1e-3], None);
        assert!(timing.number >= 100);
    }

    #[test]
    fn a_duel_is_fair_on_a_machine_that_slows_down() {
        let slowdown = std::cell::Cell::new(1.0);
        let program = |seconds: f64| {
            let slowdown = &slowdown;
            move |runs| Ok(seconds * f64::from(runs) * slowdown.replace(slowdown.get() * 1.02))
        };
        let timings = TimingOptions::default().duel([&mut program(1e-3), &mut program(0.9e-3)]);
        let [incumbent, challenger] = timings.unwrap();
        assert!(challenger.seconds() < incumbent.seconds());
    }
}
