//! Walking a whole space.

use crate::candidate::Candidate;
use crate::decision::Decision;
use crate::space::Space;

/// A place in the walk over every list of answers. It starts at the likeliest schedule, and the
/// last decision changes fastest.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    /// For each decision, how many likelier values come before the next one to take.
    ranks: Vec<usize>,
    finished: bool,
}

impl Grid {
    /// The next schedule, or `None` after the last. Every call must be given the same space.
    pub fn advance(&mut self, space: &Space) -> Option<Candidate> {
        if self.finished {
            return None;
        }
        let candidate = space.candidate(|decision, before| {
            by_rank(decision, self.ranks.get(before.len()).copied().unwrap_or(0))
        });
        self.ranks.resize(candidate.answers.len(), 0);
        let mut digits = self.ranks.iter().zip(&candidate.answers);
        match digits.rposition(|(rank, answer)| rank + 1 < answer.choices) {
            Some(last) => {
                self.ranks.truncate(last + 1);
                self.ranks[last] += 1;
            }
            None => self.finished = true,
        }
        Some(candidate)
    }
}

fn by_rank(decision: Decision<'_>, rank: usize) -> usize {
    let mut positions: Vec<usize> = (0..decision.choices.len()).collect();
    positions.sort_by(|a, b| decision.choices[*b].prior.total_cmp(&decision.choices[*a].prior));
    positions[rank]
}
