//! The end of a network's tuning run: the whole network, tuned against default.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::control::median;

/// Student's t for a two-sided 95% interval, from two handles up.
const STUDENT: [f64; 9] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
/// An interval that includes 1 says "no gain" if it reaches no further than this factor either way.
const TELLING: f64 = 1.03;

/// The seconds of whole runs, by handle. On each handle the two networks took turns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub default: Vec<Vec<f64>>,
    pub tuned: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Faster,
    Slower,
    Same,
    TooNoisy,
}

impl Finding {
    /// Its word in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Finding::Faster => "faster",
            Finding::Slower => "slower",
            Finding::Same => "same",
            Finding::TooNoisy => "too_noisy",
        }
    }
}

fn logarithms(handles: &[Vec<f64>]) -> impl Iterator<Item = f64> {
    handles.iter().map(|samples| median(samples).ln())
}

fn typical(handles: &[Vec<f64>]) -> f64 {
    (logarithms(handles).sum::<f64>() / handles.len() as f64).exp()
}

impl Comparison {
    /// Whether both networks have times on each of at least two handles.
    pub fn is_whole(&self) -> bool {
        let is_timed =
            |samples: &Vec<f64>| !samples.is_empty() && samples.iter().all(|it| *it > 0.0);
        self.handles() >= 2
            && self.default.len() == self.tuned.len()
            && self.default.iter().chain(&self.tuned).all(is_timed)
    }

    pub fn handles(&self) -> usize {
        self.tuned.len()
    }

    /// The geometric mean of the handles' medians.
    pub fn default_seconds(&self) -> f64 {
        typical(&self.default)
    }

    pub fn tuned_seconds(&self) -> f64 {
        typical(&self.tuned)
    }

    pub fn gain(&self) -> f64 {
        self.default_seconds() / self.tuned_seconds()
    }

    pub fn keeps_tuned(&self) -> bool {
        self.gain() >= 1.0
    }

    /// The time of the network that builds use.
    pub fn kept_seconds(&self) -> f64 {
        self.tuned_seconds().min(self.default_seconds())
    }

    /// The gain's 95% confidence interval, from its spread among the handles.
    pub fn interval(&self) -> [f64; 2] {
        let (count, mean) = (self.handles() as f64, self.gain().ln());
        let gains = logarithms(&self.default).zip(logarithms(&self.tuned)).map(|(a, b)| a - b);
        let variance = gains.map(|gain| (gain - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let student = STUDENT[self.handles().clamp(2, STUDENT.len() + 1) - 2];
        [-1.0, 1.0].map(|side| (mean + side * student * (variance / count).sqrt()).exp())
    }

    pub fn finding(&self) -> Finding {
        match self.interval() {
            [low, _] if low > 1.0 => Finding::Faster,
            [_, high] if high < 1.0 => Finding::Slower,
            [low, high] if high / low <= TELLING * TELLING => Finding::Same,
            _ => Finding::TooNoisy,
        }
    }
}

/// Such as `1.08x (95% interval 1.06 to 1.10)`.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = self.interval();
        write!(f, "{:.2}x (95% interval {low:.2} to {high:.2})", self.gain())?;
        match self.finding() {
            Finding::TooNoisy => f.write_str(", but the machine was too noisy to tell"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_gains(gains: &[f64]) -> Comparison {
        // Handles differ from each other by more than the networks do.
        let speeds = || (1..=gains.len()).map(|handle| handle as f64);
        Comparison {
            default: speeds().zip(gains).map(|(speed, gain)| vec![speed * gain]).collect(),
            tuned: speeds().map(|speed| vec![speed, speed, 9.0 * speed]).collect(),
        }
    }

    #[test]
    fn the_interval_is_that_of_the_handles_gains() {
        let comparison = with_gains(&[1.0_f64.exp(), 2.0_f64.exp(), 3.0_f64.exp()]);
        let [low, high] = comparison.interval().map(f64::ln);
        assert!((low + 0.484).abs() < 1e-3 && (high - 4.484).abs() < 1e-3, "{low} {high}");
    }

    #[test]
    fn no_gain_is_told_from_too_much_noise() {
        let finding = |gains: [f64; 4]| with_gains(&gains).finding();
        assert_eq!(finding([1.05, 1.06, 1.04, 1.05]), Finding::Faster);
        assert_eq!(finding([0.95, 0.96, 0.94, 0.95]), Finding::Slower);
        assert_eq!(finding([1.0, 1.01, 0.99, 1.0]), Finding::Same);
        assert_eq!(finding([1.6, 1.0, 0.9, 1.3]), Finding::TooNoisy);
    }
}
