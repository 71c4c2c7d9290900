//! How a block's threads and their registers cover the results of a contraction.

use tune_schedule::Spans;

use super::loads::volume;

/// Some of a tiling's spatial axes. The others have lengths of 1.
#[derive(Clone)]
pub(super) struct Part {
    pub registers: Spans,
    pub threads: Spans,
}

impl Part {
    pub fn joined(&self, other: &Part) -> Part {
        let times = |a: &Spans, b: &Spans| a.iter().zip(b).map(|(a, b)| a * b).collect();
        Part {
            registers: times(&self.registers, &other.registers),
            threads: times(&self.threads, &other.threads),
        }
    }

    /// The smaller tiles with which the threads of all slices add up their sums. Some threads have
    /// none if the tile is too small to go round.
    pub fn adding_up(&self, slices: i64) -> Part {
        let (mut part, mut spare) = (self.clone(), slices);
        for (registers, threads) in part.registers.iter_mut().zip(&mut part.threads) {
            let factor = (1..=spare).rfind(|factor| *registers % factor == 0).unwrap_or(1);
            (*registers, *threads, spare) =
                (*registers / factor, *threads * factor, spare / factor);
        }
        part
    }

    pub fn leaves_threads_idle(&self, slices: i64) -> bool {
        volume(&self.adding_up(slices).threads) != slices * volume(&self.threads)
    }

    /// With the given lengths along the reduction.
    pub fn tile(&self, reduction: &[i64]) -> Spans {
        let spatial = self
            .registers
            .iter()
            .zip(&self.threads)
            .map(|(registers, threads)| registers * threads);
        spatial.chain(reduction.iter().copied()).collect()
    }
}
