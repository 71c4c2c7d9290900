//! Holds evolution and fitting to a small share of a run, since trials are what finds fast programs.

use std::time::Duration;

/// The shares of a run's time for evolution and for fitting.
const EVOLUTION_SHARE: f64 = 0.08;
const FITTING_SHARE: f64 = 0.05;
/// Schedules that are scored for one batch.
const LEAST_EFFORT: usize = 120;
const FIXED_EFFORT: usize = 320;
const MOST_EFFORT: usize = 4000;
/// Trees are fitted again after this many new trials, and when the trials have grown by a fifth.
const LEAST_NEW_TRIALS: usize = 16;

#[derive(Default)]
pub(crate) struct Pace {
    fixed: bool,
    evolving: Duration,
    scored: usize,
    fitting: Duration,
    trials_at_fit: usize,
}

impl Pace {
    pub fn new(fixed: bool) -> Pace {
        Pace { fixed, ..Pace::default() }
    }

    /// How many schedules to score for the next batch.
    pub fn effort(&self, elapsed: Duration) -> usize {
        if self.fixed || self.scored == 0 {
            return FIXED_EFFORT;
        }
        let allowance = EVOLUTION_SHARE * elapsed.as_secs_f64() - self.evolving.as_secs_f64();
        let each = self.evolving.as_secs_f64() / self.scored as f64;
        // Half is held back, so that one batch does not starve the next.
        ((0.5 * allowance / each) as usize).clamp(LEAST_EFFORT, MOST_EFFORT)
    }

    pub fn evolved(&mut self, scored: usize, took: Duration) {
        self.scored += scored;
        self.evolving += took;
    }

    pub fn should_fit(&self, elapsed: Duration, trials: usize) -> bool {
        let wanted = (self.trials_at_fit / 5).clamp(LEAST_NEW_TRIALS, 16 * LEAST_NEW_TRIALS);
        let affordable = self.fixed || self.fitting <= elapsed.mul_f64(FITTING_SHARE);
        affordable && trials >= self.trials_at_fit + wanted
    }

    pub fn fitted(&mut self, trials: usize, took: Duration) {
        self.trials_at_fit = trials;
        self.fitting += took;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_overhead_settles_at_its_share() {
        let (mut pace, mut elapsed) = (Pace::new(false), Duration::ZERO);
        for round in 1..=400 {
            let effort = pace.effort(elapsed);
            let mut overhead = Duration::from_micros(40) * effort as u32;
            pace.evolved(effort, overhead);
            if pace.should_fit(elapsed, 8 * round) {
                pace.fitted(8 * round, Duration::from_millis(500));
                overhead += Duration::from_millis(500);
            }
            elapsed += overhead + Duration::from_millis(250);
        }
        let share = (pace.evolving + pace.fitting).div_duration_f64(elapsed);
        assert!((0.10..0.15).contains(&share), "{share}");
    }
}
