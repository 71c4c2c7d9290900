//! Telling a faster program from a faster moment.
//!
//! A shared or throttled machine runs one program at speeds that differ by more than the gains of
//! tuning. So a candidate is timed beside a control, which is its task's best program so far. The
//! log holds both measurements, and the time that ranks the candidate is derived from them here.

use serde::{Deserialize, Serialize};

/// A control within this factor of its record shows no drift.
pub const STEADY: f64 = 1.03;
/// A win needs this many turns, and may lose one in four of them.
const LEAST_TURNS: usize = 3;
const TURNS_PER_LOSS: usize = 4;
/// A winner takes at most this share of the control's time.
const WINNING_SHARE: f64 = 0.995;
/// A machine that is this much slower than at the record may favour other programs, so a win there
/// takes a wider margin.
const CROWDED: f64 = 1.25;
const CROWDED_WINNING_SHARE: f64 = 0.95;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Control {
    /// The time by which the log ranked the control until then.
    pub record: f64,
    /// Its seconds beside the candidate. None if it was not timed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<f64>,
    /// Whether the two took turns, with a sample of each in every turn, to decide between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_turn: bool,
    /// For each turn, how much longer the next layers took after the candidate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next_layers: Vec<f64>,
}

/// The median, or the lower of the two middle values, since noise only ever adds.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN)
}

impl Control {
    /// Why it cannot belong to a candidate with these samples, if it cannot.
    pub(crate) fn fault(&self, candidate: &[f64]) -> Option<&'static str> {
        let mut times = candidate.iter().chain(&self.samples).chain([&self.record]);
        if candidate.is_empty() || !times.all(|seconds| *seconds > 0.0) {
            return Some("a trial with a control needs positive times");
        }
        let is_uneven = self.in_turn && self.samples.len() != candidate.len();
        is_uneven
            .then_some("a trial and its control took turns, but their samples differ in number")
    }

    /// What the candidate would take while the control takes its record.
    pub fn without_drift(&self, candidate: &[f64]) -> f64 {
        match self.slowdown() {
            slowdown if (1.0 / STEADY..=STEADY).contains(&slowdown) => median(candidate),
            _ => self.record * self.share(candidate),
        }
    }

    /// The candidate's time as a share of the control's.
    pub fn share(&self, candidate: &[f64]) -> f64 {
        match self.in_turn {
            true => median(&candidate.iter().zip(&self.samples).map(ratio).collect::<Vec<_>>()),
            false => median(candidate) / (self.slowdown() * self.record),
        }
    }

    /// The time that ranks the candidate. It is below the record only if the candidate won.
    pub fn estimate(&self, candidate: &[f64]) -> f64 {
        let (seconds, slowdown) = (self.without_drift(candidate), self.slowdown());
        match self.is_beaten_by(candidate) {
            false => seconds.max(self.record.next_up()),
            // Programs can win in turn as the machine changes, so crediting each would lower the
            // record without end. It falls only to a time that was measured.
            true if slowdown > STEADY => median(candidate).min(self.record.next_down()),
            true => seconds.min(self.record.next_down()),
        }
    }

    /// One lucky run cannot win, nor can a program that leaves its work to the next layer.
    pub fn is_beaten_by(&self, candidate: &[f64]) -> bool {
        let passed_on = self.next_layers.iter().chain(std::iter::repeat(&0.0));
        let costs: Vec<f64> =
            candidate.iter().zip(passed_on).map(|(own, next)| own + next).collect();
        let losses = costs.iter().zip(&self.samples).filter(|turn| ratio(*turn) >= 1.0).count();
        let winning = if self.slowdown() > CROWDED { CROWDED_WINNING_SHARE } else { WINNING_SHARE };
        self.in_turn
            && costs.len() >= LEAST_TURNS
            && losses <= costs.len() / TURNS_PER_LOSS
            && self.share(&costs) < winning
    }

    fn slowdown(&self) -> f64 {
        if self.samples.is_empty() { 1.0 } else { median(&self.samples) / self.record }
    }
}

fn ratio((candidate, control): (&f64, &f64)) -> f64 {
    candidate / control
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(samples: &[f64]) -> Control {
        Control { record: 10.0, samples: samples.into(), in_turn: true, next_layers: Vec::new() }
    }

    #[test]
    fn only_a_program_that_wins_its_turns_ranks_first() {
        let tie = 10.0_f64.next_up();
        assert_eq!(turns(&[10.0; 4]).estimate(&[9.0, 9.0, 9.0, 12.0]), 9.0);
        assert_eq!(turns(&[10.0; 4]).estimate(&[9.0, 9.0, 11.0, 12.0]), tie);
        assert_eq!(turns(&[10.0; 2]).estimate(&[9.0; 2]), tie);
        assert_eq!(Control { in_turn: false, ..turns(&[10.0; 4]) }.estimate(&[9.0; 4]), tie);
        assert_eq!(Control { in_turn: false, ..turns(&[]) }.estimate(&[9.0]), tie);
    }

    #[test]
    fn a_gain_that_the_next_layer_pays_for_is_none() {
        let beats =
            |lost| Control { next_layers: vec![lost; 3], ..turns(&[10.0; 3]) }.estimate(&[9.0; 3]);
        assert_eq!([beats(0.5), beats(1.5)], [9.0, 10.0_f64.next_up()]);
    }

    #[test]
    fn a_slow_spell_hides_no_clear_winner_and_makes_no_narrow_one() {
        assert_eq!(turns(&[20.0; 3]).estimate(&[16.0; 3]), 10.0_f64.next_down());
        assert_eq!(turns(&[12.0; 3]).estimate(&[9.0; 3]), 9.0);
        assert_eq!(turns(&[20.0; 3]).estimate(&[19.5; 3]), 10.0_f64.next_up());
        assert_eq!(turns(&[20.0; 3]).estimate(&[24.0; 3]), 12.0);
        assert_eq!(turns(&[10.2; 3]).estimate(&[11.0; 3]), 11.0);
    }
}
