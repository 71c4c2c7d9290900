//! When trials must stop.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(super) struct Clock<'a> {
    pub started: Instant,
    pub budget: Option<Duration>,
    /// The end of the budget that is kept for the final comparison.
    pub reserved: OnceLock<Duration>,
    pub interrupted: &'a AtomicBool,
    pub has_failed: AtomicBool,
}

impl Clock<'_> {
    /// Of the whole budget. Without one it is infinite.
    pub fn seconds_left(&self) -> f64 {
        let left = |budget: Duration| budget.as_secs_f64() - self.started.elapsed().as_secs_f64();
        self.budget.map_or(f64::INFINITY, left)
    }

    pub fn seconds_left_for_trials(&self) -> f64 {
        self.seconds_left() - self.reserved.get().map_or(0.0, Duration::as_secs_f64)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed) || self.has_failed.load(Ordering::Relaxed)
    }

    pub fn must_stop(&self) -> bool {
        self.seconds_left_for_trials() <= 0.0 || self.is_interrupted()
    }
}
