//! Trials of earlier runs.

use std::hash::BuildHasher;

use tune_schedule::{State, Step};
use tune_sketch::{Answer, Candidate, Space};

/// An answer as a log keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredAnswer {
    pub kind: String,
    pub tensor: u16,
    pub axis: u16,
    pub value: i64,
}

impl From<&Answer> for StoredAnswer {
    fn from(Answer { key, value, .. }: &Answer) -> StoredAnswer {
        StoredAnswer {
            kind: key.kind.to_owned(),
            tensor: key.tensor,
            axis: key.axis,
            value: *value,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Past {
    pub steps: Vec<Step>,
    /// Empty for a schedule that our rules did not derive, such as Ansor's.
    pub answers: Vec<StoredAnswer>,
    /// `None` for a failure.
    pub seconds: Option<f64>,
}

impl Past {
    /// The very schedule that was tried, with the nearest answers that today's rules accept.
    pub(crate) fn restore(&self, space: &Space) -> Option<Candidate> {
        let state = State::replay(space.task(), &self.steps).ok()?;
        if self.answers.is_empty() {
            return Some(Candidate { answers: Vec::new(), state });
        }
        let nearest = space.nearest(|key| {
            let asked = (key.kind, key.tensor, key.axis);
            let stored = self.answers.iter().find(|it| (&*it.kind, it.tensor, it.axis) == asked);
            stored.map(|stored| stored.value)
        });
        Some(Candidate { answers: nearest.answers, state })
    }
}

/// The trials that have a time, fastest first.
pub(crate) fn fastest_first(trials: &[Past]) -> Vec<(&Past, f64)> {
    let mut timed: Vec<_> = trials.iter().filter_map(|past| Some((past, past.seconds?))).collect();
    timed.sort_by(|a, b| a.1.total_cmp(&b.1));
    timed
}

/// Tells schedules apart within one run.
pub(crate) fn fingerprint(steps: &[Step]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(steps)
}
