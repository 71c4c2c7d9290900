//! What a kernel moves between L2 and memory.
//!
//! Blocks start in the order of their numbers, a wave at a time, and those of one wave share what
//! they read. A later wave finds a tile again only if L2 holds what a whole wave touches. Xavier's
//! 512 KB seldom does, so there a tile that several waves read comes from memory each time.

use std::collections::BTreeMap;

use tune_schedule::{BufferId, Index, Kernel, Memory, Program, Ranges, State};
use tune_target::Gpu;

use super::survey::{BlockTile, Survey};
use crate::description::Conditions;

#[derive(Clone, Debug, Default)]
pub(super) struct Traffic {
    /// What must move at least once: all buffers if they outgrow L2, else only cold constants.
    first_bytes: f64,
    /// What one wave touches, and what waves read that an earlier one did.
    pub wave_bytes: f64,
    pub repeated_bytes: f64,
    /// Of a warp's most scattered load from a constant, the share of its sectors that it uses.
    pub constant_sector_use: f64,
}

impl Traffic {
    pub fn of(
        (state, program, kernel): (&State, &Program, &Kernel),
        survey: &Survey,
        wave_blocks: f64,
        gpu: &Gpu,
        conditions: Conditions,
    ) -> Traffic {
        let is_constant = |id: BufferId| {
            let memory = program.buffer(id).memory;
            let mut stages = state.order().iter().map(|key| state.stage(*key));
            let is_this = |argument: Option<usize>| argument.map(Memory::Argument) == Some(memory);
            memory == Memory::Prepared
                || stages.any(|stage| stage.is_constant && is_this(stage.argument))
        };
        let (buffers, size) = (program.parameters(kernel), |id| program.buffer(id).bytes() as f64);
        let is_too_large = buffers.iter().copied().map(size).sum::<f64>() > gpu.l2_bytes as f64;
        let is_cold =
            |id: &BufferId| is_too_large || (conditions.cold_constants && is_constant(*id));
        let of_constants = survey.tiles.iter().filter(|tile| is_constant(tile.buffer));
        let mut traffic = Traffic {
            first_bytes: buffers.into_iter().filter(is_cold).map(size).sum(),
            constant_sector_use: of_constants.map(|tile| tile.sector_use).fold(1.0, f64::min),
            ..Traffic::default()
        };

        let (first_wave, all) = (ranges(program, survey, wave_blocks), program.ranges());
        let mut touched = BTreeMap::<BufferId, (f64, f64)>::new();
        for tile in &survey.tiles {
            let bytes = |ranges, blocks| {
                (tile.bytes * distinct_tiles(tile, ranges).min(blocks)).min(size(tile.buffer))
            };
            let (by_wave, by_all) = touched.entry(tile.buffer).or_default();
            *by_wave = bytes(&first_wave, wave_blocks).max(*by_wave);
            *by_all = bytes(&all, survey.blocks).max(*by_all);
        }
        for (by_wave, by_all) in touched.into_values() {
            traffic.wave_bytes += by_wave;
            if is_too_large {
                traffic.repeated_bytes += (by_wave * survey.blocks / wave_blocks - by_all).max(0.0);
            }
        }
        traffic
    }

    /// When L2 keeps this many bytes from one wave to the next.
    pub fn memory_bytes(&self, kept_bytes: f64) -> f64 {
        let missed = 1.0 - kept_bytes / self.wave_bytes.max(kept_bytes).max(1.0);
        self.first_bytes + missed * self.repeated_bytes
    }
}

/// The values that variables take in the first `blocks` blocks.
fn ranges(program: &Program, survey: &Survey, mut blocks: f64) -> Ranges {
    let mut extents: Vec<i64> = program.variables.iter().map(|it| it.extent).collect();
    for var in survey.block_variables.iter().flatten() {
        let whole = extents[var.0];
        extents[var.0] = whole.min(blocks.ceil() as i64);
        blocks /= whole as f64;
    }
    Ranges::new(extents)
}

fn distinct_tiles(tile: &BlockTile, ranges: &Ranges) -> f64 {
    let values = |part: &Index| {
        let reach = ranges.bounds(part);
        reach.high as f64 - reach.low as f64 + 1.0
    };
    tile.position.iter().map(values).product()
}
