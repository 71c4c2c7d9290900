//! Where a producer is computed: for each tile of its readers, for each block, or at the root.

use smallvec::SmallVec;
use tune_schedule::{IterKey, Operand, Spans, StageKey, State, volume};
use tune_target::Cpu;

use crate::builder::Builder;

/// Computing more than this multiple of a stage is a long shot.
const LIKELY_REPEATS: f64 = 4.0;
/// These bound a trial's time and its scratch memory: as a multiple of the stage, and of L2.
const MAX_REPEATS: f64 = 16.0;
const MAX_OVERFLOW: f64 = 8.0;
/// Repeating a stage with up to this many terms for each element lowers its prior less.
const LIGHT_TERMS: f64 = 64.0;
/// The prior of the root, and the factors on that of a tile, for a transform and for other stages.
const ROOT_PRIOR: f32 = 0.25;
const TRANSFORM_TILE_PRIOR: f32 = 8.0;
const TILE_PRIOR: f32 = 0.3;

/// What one pass of a loop needs of a stage.
#[derive(Clone, Debug)]
pub(super) struct Need {
    pub host: StageKey,
    pub iter: IterKey,
    /// Over the whole run of the kernel.
    pub passes: f64,
    pub spans: Spans,
}

/// The loops that a stage could be computed in, as every reader seen so far is inside them.
#[derive(Clone, Debug, Default)]
pub(super) struct Demand {
    pub block: Option<Need>,
    pub tile: Option<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Root,
    Block,
    Tile,
}

/// By [`StageKey`]. Absent until a reader has been scheduled.
#[derive(Default)]
pub(super) struct Demands(SmallVec<[Option<Demand>; 8]>);

impl Demands {
    pub fn take(&mut self, key: StageKey) -> Demand {
        self.0.get_mut(key.0).and_then(Option::take).unwrap_or_default()
    }

    /// Passes what is needed of a stage on to the stages that it reads.
    pub fn pass_on(&mut self, state: &State, key: StageKey, demand: &Demand) {
        self.0.resize_with(state.order().len(), || None);
        let inputs = state.stage(key).inputs.iter();
        let mut inputs = inputs.filter(|input| state.stage(**input).formula().is_some()).peekable();
        if inputs.peek().is_none() {
            return;
        }
        let needs = |need: &Need| state.needs(key, need.spans.clone());
        let (in_block, in_tile) =
            (demand.block.as_ref().map(needs), demand.tile.as_ref().map(needs));
        for &input in inputs {
            let passed = |need: &Option<Need>, operands: Option<&[Operand]>| {
                let operand = operands?.iter().find(|operand| operand.source == input)?;
                Some(Need { spans: operand.spans.clone(), ..*need.as_ref()? })
            };
            let block = passed(&demand.block, in_block.as_deref());
            let tile = passed(&demand.tile, in_tile.as_deref());
            self.0[input.0] = Some(match self.0[input.0].take() {
                Some(known) => {
                    Demand { block: merged(known.block, block), tile: merged(known.tile, tile) }
                }
                None => Demand { block, tile },
            });
        }
    }
}

fn merged(a: Option<Need>, b: Option<Need>) -> Option<Need> {
    let (mut a, b) = a.zip(b).filter(|(a, b)| (a.host, a.iter) == (b.host, b.iter))?;
    a.spans.iter_mut().zip(b.spans).for_each(|(span, other)| *span = other.max(*span));
    Some(a)
}

pub(super) fn choose(
    builder: &mut Builder<'_>,
    cpu: &Cpu,
    key: StageKey,
    demand: &Demand,
) -> Level {
    let stage = builder.stage(key);
    if stage.is_output() || stage.is_constant {
        return Level::Root;
    }
    let formula = stage.formula().expect("the stage is computed");
    let (elements, bytes) = (volume(stage.shape()), stage.definition.dtype.bytes() as f64);
    let is_light = formula.iterations() <= LIGHT_TERMS * elements;
    let prior = |need: &Option<Need>, cache_bytes: usize| {
        let need = need.as_ref()?;
        let (repeats, size) =
            (volume(&need.spans) * need.passes / elements, volume(&need.spans) * bytes);
        let fits = (cache_bytes as f64 / size).min(1.0);
        let prior = fits / repeats.max(1.0).powi(if is_light { 2 } else { 6 });
        (repeats <= MAX_REPEATS && size <= MAX_OVERFLOW * cpu.l2_bytes as f64)
            .then_some((prior as f32, repeats <= LIKELY_REPEATS))
    };
    let is_transform = !builder.structure.granules(key).is_empty();
    let tile = prior(&demand.tile, cpu.l1_bytes / 8).map(|(prior, is_likely)| {
        (prior * if is_transform { TRANSFORM_TILE_PRIOR } else { TILE_PRIOR }, is_likely)
    });
    let levels = [Some((ROOT_PRIOR, true)), prior(&demand.block, cpu.l2_bytes / 2), tile];
    let legal = || (0..).zip(levels).filter_map(|(level, prior)| Some((level, prior?)));
    let likely =
        legal().filter_map(|(level, (prior, is_likely))| is_likely.then_some((level, prior)));
    let level = builder.choose_with_long_shots("location", key, likely, legal().map(|it| it.0));
    [Level::Root, Level::Block, Level::Tile][level as usize]
}
