//! Fits the constants of a GPU's estimate to measured times.

use super::constants::GpuConstants;
use super::program::GpuProgram;

/// A fit moves each constant by these factors, the large ones first.
const FACTORS: [f64; 4] = [1.6, 1.25, 1.1, 1.04];
const SWEEPS: usize = 3;
/// A constant stays within this factor of its reasoned value.
const LARGEST_FACTOR: f64 = 4.0;
/// Moving a constant by a factor of e must mend as much squared error as one task has when its
/// logarithms are off by the root of this. So a few tasks move the constants little.
const STIFFNESS: f64 = 0.02;
/// The weight of the error that a task's programs share, beside the errors in their order.
const LEVEL_WEIGHT: f64 = 0.1;

/// A measured program, and how much it counts within its task.
pub struct TimedGpuProgram {
    pub program: GpuProgram,
    pub seconds: f64,
    pub weight: f64,
}

impl GpuConstants {
    fn each(&mut self) -> [&mut f64; 14] {
        [
            &mut self.global_wait,
            &mut self.barrier_wait,
            &mut self.lone_issue,
            &mut self.block_start,
            &mut self.issue_cost,
            &mut self.bookkeeping_cost,
            &mut self.wavefront_cost,
            &mut self.line_cost,
            &mut self.spill_cost,
            &mut self.l2_bytes_per_cycle,
            &mut self.l2_speedup,
            &mut self.l2_share,
            &mut self.memory_efficiency,
            &mut self.overlap,
        ]
    }

    /// The logarithm of each constant over its reasoned value.
    fn moves(mut self) -> [f64; 14] {
        let mut reasoned = GpuConstants::default();
        let (own, reasoned) = (self.each(), reasoned.each());
        std::array::from_fn(|index| (*own[index] / *reasoned[index]).ln())
    }

    /// Whether a fit could have given these. No kernel beats the hardware's rates.
    pub fn is_possible(&self) -> bool {
        let is_near = self.moves().iter().all(|moved| moved.abs() <= LARGEST_FACTOR.ln());
        let shares =
            [self.l2_share, self.memory_efficiency, 1.0 / self.issue_cost, 1.0 / self.overlap];
        is_near && shares.iter().all(|share| *share <= 1.0)
    }

    /// Coordinate descent on the squared error of the logarithms. Each task counts alike.
    pub fn fit(tasks: &[Vec<TimedGpuProgram>]) -> GpuConstants {
        let loss = |constants: &GpuConstants| {
            let moved: f64 = constants.moves().iter().map(|moved| moved.powi(2)).sum();
            STIFFNESS * moved + tasks.iter().map(|task| constants.error(task)).sum::<f64>()
        };
        let mut best = (loss(&GpuConstants::default()), GpuConstants::default());
        for factor in FACTORS.into_iter().flat_map(|factor| [factor; SWEEPS]) {
            for index in 0..best.1.each().len() {
                for factor in [factor, 1.0 / factor] {
                    let mut moved = best.1;
                    *moved.each()[index] *= factor;
                    let loss = moved.is_possible().then(|| loss(&moved));
                    if let Some(loss) = loss.filter(|loss| *loss < best.0) {
                        best = (loss, moved);
                        break;
                    }
                }
            }
        }
        best.1
    }

    fn error(&self, task: &[TimedGpuProgram]) -> f64 {
        let (mut weights, mut errors, mut squares) = (f64::MIN_POSITIVE, 0.0, 0.0);
        for TimedGpuProgram { program, seconds, weight } in task {
            let error = (seconds / program.seconds(self)).ln();
            weights += weight;
            errors += weight * error;
            squares += weight * error * error;
        }
        squares / weights - (1.0 - LEVEL_WEIGHT) * (errors / weights).powi(2)
    }
}
