//! Rules for GPUs. From the outputs backwards, each stage that is still at the root becomes the
//! host of a kernel, and takes in the producers that suit that kind of kernel.

mod any_tiling;
mod contraction;
mod cycles;
mod direct;
mod loads;
mod online;
mod packing;
mod part;
mod rows;
mod staging;
mod steps;

mod tiled;
mod tilings;
mod warps;

use std::collections::{BTreeMap, BTreeSet};

use tune_schedule::{Annotation, Place, StageKey, State};
use tune_target::Gpu;

use crate::builder::{Builder, Loops};
use crate::capabilities::Capabilities;
use crate::lengths::tiles_in;
use crate::structure::{Inlining, Structure, fusable_producer};
use contraction::Contraction;
use direct::Direct;
use loads::{is_read_once, stored_loads, terms, volume};
use online::Online;
use rows::Rows;
use steps::{near, powers_of_two, spread};

use tiled::Tiled;
use tilings::Tiling;

/// Another kernel costs microseconds, so repeating work is this much likelier to pay than on a CPU.
const INLINING_BONUS: f32 = 10.0;
/// An online softmax saves traffic to memory, but its tiles are smaller.
const ONLINE_PRIOR: f32 = 0.5;
const PREPARING_THREADS: usize = 128;
/// A shorter reduction is never shared among blocks.
const MIN_SPLIT_TERMS: i64 = 2048;
/// A longer one is best cut into this many blocks for each SM, if each keeps this many terms.
const IDEAL_BLOCKS: f64 = 4.0;
const TERMS_PER_BLOCK: f64 = 8192.0;

/// What is worked out once for a task: each contraction, with its promising tilings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    contractions: BTreeMap<StageKey, (Contraction, Vec<Tiling>)>,
    /// The same for those that Tensor Cores can compute.
    by_warps: BTreeMap<StageKey, (Contraction, Vec<Tiling>)>,
    online: Vec<Online>,
}

impl Rules {
    pub fn new(
        state: &State,
        structure: &Structure,
        gpu: &Gpu,
        capabilities: Capabilities,
    ) -> Rules {
        let plain = state.order().iter().filter(|key| structure.granules(**key).is_empty());
        let ranked = |key: StageKey, tensor_cores: Option<&Gpu>| {
            let contraction = Contraction::of(state, key, capabilities, tensor_cores)?;
            let tilings = tilings::promising(&contraction, gpu, capabilities);
            (!tilings.is_empty()).then_some((key, (contraction, tilings)))
        };
        let outputs = state.order().iter().filter(|key| state.stage(**key).is_output());
        let online = outputs
            .filter(|_| capabilities.online_softmax && state.symbols().is_empty())
            .filter_map(|key| Online::of(state, structure, *key, gpu, capabilities));
        Rules {
            online: online.collect(),
            contractions: plain.clone().filter_map(|key| ranked(*key, None)).collect(),
            by_warps: plain.filter_map(|key| ranked(*key, Some(gpu))).collect(),
        }
    }

    pub fn apply(&self, builder: &mut Builder<'_>, gpu: &Gpu) {
        let mut kernels = Kernels { tiled: BTreeMap::new(), partials: BTreeSet::new() };
        let mut hosts = BTreeSet::new();
        for online in &self.online {
            if builder.decide("online_softmax", online.host, ONLINE_PRIOR) {
                online.schedule(builder);
                hosts.extend(online.stages());
            }
        }
        for key in
            (0..builder.structure.tensors()).rev().map(StageKey).filter(|key| !hosts.contains(key))
        {
            if let Inlining::Optional(probability) = builder.structure.inlining(key) {
                if builder.decide("inline", key, 1.0 - (1.0 - probability) / INLINING_BONUS) {
                    builder.inline(key);
                }
            } else if let Some(by_threads) = self.contractions.get(&key)
                && builder.decide("shared_tiles", key, 0.97)
            {
                let by_warps =
                    self.by_warps.get(&key).filter(|_| builder.expect("tensor_cores", key, true));
                let (contraction, tilings) = by_warps.unwrap_or(by_threads);
                let tiling = match builder.expect("any_tiling", key, false) {
                    true => any_tiling::choose(builder, key, contraction, &tilings[0], gpu),
                    false => tilings::choose(builder, key, contraction, tilings).clone(),
                };
                let tiled = Tiled::new(builder, key, contraction, tiling).staged(builder, gpu);
                kernels.tiled.insert(tiled.split_depth(builder), tiled);
            } else {
                kernels.partials.extend(split_long_reduction(builder, key, gpu));
            }
        }
        while let Some(&host) = builder
            .state
            .order()
            .iter()
            .rfind(|key| is_unplaced(&builder.state, **key) && !hosts.contains(*key))
        {
            hosts.insert(host);
            kernels.schedule(builder, host, gpu);
        }
    }
}

fn is_unplaced(state: &State, key: StageKey) -> bool {
    state.stage(key).is_computed() && state.stage(key).place == Place::Root
}

/// The stages that must have kernels of their own.
struct Kernels<'a> {
    tiled: BTreeMap<StageKey, Tiled<'a>>,
    partials: BTreeSet<StageKey>,
}

impl Kernels<'_> {
    fn schedule(&self, builder: &mut Builder<'_>, host: StageKey, gpu: &Gpu) {
        let stage = builder.stage(host);
        if stage.is_prepared() {
            // It runs once, so any kernel will do.
            let spatial = Loops::from_slice(&stage.loops[..stage.shape().len()]);
            spread(
                builder,
                host,
                &spatial,
                gpu.threads_per_block.min(PREPARING_THREADS) as i64,
                Annotation::ThreadX,
            );
            return;
        }
        let own_sum = stage.is_reduction().then(|| builder.cache_write(host));
        if let Some((tiled, sum)) = self.tiled.get(&host).zip(own_sum) {
            tiled.schedule(builder, host, sum);
            return;
        }
        if let Some(sum) = fusable_producer(&builder.state, host)
            && let Some(tiled) = self.tiled.get(&sum)
            && is_read_once(&stored_loads(&builder.state, host), sum)
        {
            tiled.schedule(builder, host, sum);
            return;
        }

        let state = &builder.state;
        let is_free = |key: &StageKey| {
            // Placing a stage in its reader's threads composes their indices, as inlining does.
            let is_taken = self.tiled.contains_key(key)
                || self.partials.contains(key)
                || builder.structure.is_tangled(*key);
            let stage = state.stage(*key);
            is_unplaced(state, *key) && !is_taken && !stage.is_output() && !stage.is_prepared()
        };
        let free: BTreeSet<StageKey> = state.order().iter().copied().filter(is_free).collect();
        let is_free = |key: StageKey| free.contains(&key);
        let is_transform = !builder.structure.granules(host).is_empty();
        let mut wanted: Vec<StageKey> = own_sum.into_iter().collect();
        if let Some(rows) = Rows::of(state, host, &is_free).filter(|_| !is_transform)
            && (rows.length == 1
                || builder.decide("whole_rows", host, if rows.fill(gpu) { 0.97 } else { 0.1 }))
        {
            let sharing = rows.choose_sharing(builder, gpu);
            if sharing.lanes > 1 || rows.length > 1 {
                return rows.schedule(builder, gpu, sharing);
            }
            wanted = rows.members;
        }
        Direct { host, wanted: &wanted, is_free: &is_free }.schedule(builder, gpu);
    }
}

/// Where there are too few results to fill the device, blocks share each reduction, and the stage
/// adds up their partial results.
fn split_long_reduction(builder: &mut Builder<'_>, key: StageKey, gpu: &Gpu) -> Option<StageKey> {
    let stage = builder.stage(key);
    let terms =
        stage.formula().filter(|_| !stage.is_constant).map(|_| terms(&builder.state, key))?;
    let (results, multiprocessors) = (volume(stage.shape()), gpu.multiprocessors as i64);
    if !(MIN_SPLIT_TERMS..1 << 30).contains(&terms) || results >= 16 * multiprocessors {
        return None;
    }
    let reduction = Loops::from_slice(&stage.loops[stage.shape().len()..]);
    let ideal = (IDEAL_BLOCKS * multiprocessors as f64 / results as f64)
        .min(terms as f64 / TERMS_PER_BLOCK)
        .max(1.0);
    let capabilities = builder.capabilities;
    let options = powers_of_two(1, (terms / 256).min(1024))
        .filter(|parts| capabilities.can_tile(terms, *parts));
    let parts = builder.choose("depth_split", key, options.map(|parts| near(parts, ideal)));
    (parts > 1).then(|| {
        let fused = builder.fuse(key, &reduction);
        let loops = builder.split(key, fused, &[tiles_in(terms, parts)]);
        builder.factor_reduction(key, loops[0], 0)
    })
}
