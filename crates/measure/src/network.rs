//! Timing whole networks layer by layer, on made-up weights.
//!
//! A kernel's time depends on where its data lies, and hardly on what the data is. So the variants
//! of a network all read one block of filler, laid out as a library lays out its weights. No weights
//! are sent or packed, and going from one variant to the next leaves the caches as they were.

use serde::{Deserialize, Serialize};
use tune_codegen::Launch;
use tune_records::Failure;

/// A network that is shorter than this runs several times for one sample.
const SHORTEST_SAMPLE: f64 = 1e-3;
/// In a shorter network, fetching another variant's code would show in the times.
const LONGEST_WARMED: f64 = 4e-3;

/// The filler repeats after this many bytes.
pub(crate) const FILLER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NetworkJob {
    /// The machine code of every program that a variant calls.
    pub codes: Vec<Vec<u8>>,
    pub variants: Vec<Variant>,
    /// How many samples each variant gets. The variants take turns.
    pub turns: usize,
    /// Whether to take new memory and threads, as a new handle of a library does.
    pub is_new_handle: bool,
}

/// A network with one choice of programs and alternatives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variant {
    pub layers: Vec<Vec<PlacedCall>>,
    pub constant_bytes: usize,
    pub working_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacedCall {
    /// A position in [`NetworkJob::codes`].
    pub code: usize,
    pub symbol: String,
    pub launch: Launch,
    pub buffers: Vec<Offset>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Offset {
    /// In memory that no kernel writes.
    Constant(usize),
    Working(usize),
    /// The value of a symbol, in the place of an address.
    Size(i64),
}

/// For each variant and each turn, the seconds of every layer.
pub type NetworkTimes = Vec<Vec<Vec<f64>>>;

/// A job's variants, ready to run.
pub trait LoadedNetwork {
    /// The mean seconds of each layer over so many runs.
    fn time(&mut self, variant: usize, runs: u32) -> Result<Vec<f64>, Failure>;
}

impl NetworkJob {
    /// The constant and the working bytes that serve every variant.
    pub fn bytes(&self) -> [usize; 2] {
        let most =
            |bytes: fn(&Variant) -> usize| self.variants.iter().map(bytes).max().unwrap_or(0);
        [most(|it| it.constant_bytes), most(|it| it.working_bytes)]
    }

    /// `before_sample` is told how long the last one took.
    pub(crate) fn time(
        &self,
        network: &mut dyn LoadedNetwork,
        before_sample: impl Fn(f64),
    ) -> Result<NetworkTimes, Failure> {
        let seconds: f64 = network.time(0, 1)?.iter().sum();
        let runs = (SHORTEST_SAMPLE / seconds.max(1e-6)).ceil() as u32;
        let mut times = vec![Vec::new(); self.variants.len()];
        let mut order: Vec<usize> = (0..self.variants.len()).collect();
        for _ in 0..self.turns {
            for &variant in &order {
                before_sample(seconds);
                if seconds < LONGEST_WARMED {
                    network.time(variant, 1)?;
                }
                times[variant].push(network.time(variant, runs)?);
            }
            // So a steady drift favours none of them.
            order.reverse();
        }
        Ok(times)
    }
}

/// Numbers of either sign. They are about 0.04 as float32 or bfloat16, and about 1.4 as float16, so
/// none is subnormal.
pub(crate) fn filler() -> Vec<u8> {
    let half = |position: u32| {
        let scattered =
            (position.wrapping_mul(0x9e37_79b9).rotate_left(13)).wrapping_mul(0x85eb_ca6b);
        ((scattered >> 16) as u16 & 0x807f | 0x3d00).to_le_bytes()
    };
    (0..FILLER_BYTES as u32 / 2).flat_map(half).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every variant is the same, on a machine that gets 2% slower with each sample.
    struct Slowing(f64);

    impl LoadedNetwork for Slowing {
        fn time(&mut self, _: usize, _: u32) -> Result<Vec<f64>, Failure> {
            self.0 += 0.02;
            Ok(vec![self.0])
        }
    }

    #[test]
    fn a_steady_drift_touches_all_variants_alike() {
        let job =
            NetworkJob { variants: vec![Variant::default(); 3], turns: 4, ..Default::default() };
        let times = job.time(&mut Slowing(1.0), |_| {}).unwrap();
        let totals: Vec<f64> = times.iter().map(|turns| turns.iter().flatten().sum()).collect();
        assert!(totals.iter().all(|total| (total - totals[0]).abs() < 1e-9), "{totals:?}");
    }
}
