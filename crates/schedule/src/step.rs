//! The schedule language: Ansor's fourteen steps, with its numbering, and our own.

/// A stage's position when a step is applied. Inserting a stage shifts those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId(pub usize);

/// An iterator's position in its stage when a step is applied, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IterId(pub usize);

/// How a loop runs. The discriminants are Ansor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Annotation {
    Serial = 0,
    Unroll = 1,
    Vectorize = 2,
    Parallel = 3,
    VirtualThread = 4,
    BlockX = 5,
    ThreadX = 6,
    BlockY = 7,
    ThreadY = 8,
    BlockZ = 9,
    ThreadZ = 10,
}

impl Annotation {
    /// In the order of their discriminants.
    pub const ALL: [Annotation; 11] = {
        use Annotation::*;
        [
            Serial,
            Unroll,
            Vectorize,
            Parallel,
            VirtualThread,
            BlockX,
            ThreadX,
            BlockY,
            ThreadY,
            BlockZ,
            ThreadZ,
        ]
    };

    /// Whether the loop's passes are a GPU's blocks, threads or virtual threads.
    pub(crate) fn is_bound(self) -> bool {
        self >= Annotation::VirtualThread
    }

    /// Which of x, y and z, for a loop bound to a GPU's blocks.
    pub(crate) fn block_axis(self) -> Option<usize> {
        [Self::BlockX, Self::BlockY, Self::BlockZ].iter().position(|axis| *axis == self)
    }

    /// Which of x, y and z, for a loop bound to a block's threads.
    pub fn thread_axis(self) -> Option<usize> {
        [Self::ThreadX, Self::ThreadY, Self::ThreadZ].iter().position(|axis| *axis == self)
    }
}

/// Where a stage's values live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Global,
    Shared,
    Local,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Scope::Global => "global",
            Scope::Shared => "shared",
            Scope::Local => "local",
        }
    }
}

/// One dimension of a packed tensor: it holds `index[dim] / stride % extent` of the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayoutPart {
    pub dim: usize,
    pub stride: i64,
    pub extent: i64,
}

/// The most statements that unrolling may write out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnrollLimit(pub u32);

/// One change to the loop state. `step` fields count earlier steps of the same schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// `SP`: one loop becomes `lengths.len() + 1`. The lengths are the inner loops', or the outer
    /// loops' without `inner_to_outer`. `extent` only records what was split; 0 is unknown.
    Split { stage: StageId, iter: IterId, extent: i64, lengths: Vec<i64>, inner_to_outer: bool },
    /// `FSP`: splits into `inner_parts + 1` loops by the leading lengths of an earlier split, then
    /// the product of the rest.
    FollowSplit { stage: StageId, iter: IterId, step: usize, inner_parts: usize },
    /// `FFSP`: splits once, by the product of earlier splits' `lengths[level]`.
    FollowFusedSplit {
        stage: StageId,
        iter: IterId,
        steps: Vec<usize>,
        level: usize,
        inner_to_outer: bool,
    },
    /// `FU`: adjacent loops become one. An empty list gives a scalar stage one unit loop.
    Fuse { stage: StageId, iters: Vec<IterId> },
    /// `RE`: lists the old positions in their new order.
    Reorder { stage: StageId, order: Vec<IterId> },
    /// `AN`: says how a loop runs.
    Annotate { stage: StageId, iter: IterId, annotation: Annotation },
    /// `PR`: unrolls the stage's serial loops, from the inside, up to a number of statements.
    UnrollUpTo { stage: StageId, iter: IterId, limit: UnrollLimit },
    /// `SA`: pads the stride of that loop's dimension to `offset` modulo `factor`.
    StorageAlign { stage: StageId, iter: IterId, factor: i64, offset: i64 },
    /// `CA`: computes the part of the stage that one pass of the target loop needs, in that loop.
    ComputeAt { stage: StageId, target: StageId, iter: IterId },
    /// `CI`: readers compute the stage's values where they use them.
    Inline { stage: StageId },
    /// `CR`: computes the whole stage before its readers.
    ComputeRoot { stage: StageId },
    /// `CHR`: inserts a copy after the stage, which `readers` use in its place.
    CacheRead { stage: StageId, scope: Scope, readers: Vec<StageId> },
    /// `CHW`: inserts the computation before the stage, which becomes a copy of it.
    CacheWrite { stage: StageId, scope: Scope },
    /// `RF`: inserts a stage of partial results, with the reduction loop as its dimension
    /// `position`. The old stage combines them.
    FactorReduction { stage: StageId, iter: IterId, position: usize },
    /// `PK`, ours: inserts a copy after the stage, in another layout and padded with zeros, which
    /// `reader` uses in its place. A copy of a constant is made ahead of time.
    Pack { stage: StageId, reader: StageId, layout: Vec<LayoutPart> },
    /// `PF`, ours: the loop's passes share out the prefetching of the tile of `source` that the
    /// stage will read `distance` tiles later.
    Prefetch { stage: StageId, iter: IterId, source: StageId, distance: i64 },
    /// `DB`, ours: a shared stage fetches its next tile while the current one is in use.
    DoubleBuffer { stage: StageId },
    /// `DP`, ours: a short reduction loop over narrow products becomes one of the target's matrix
    /// instructions.
    DotProduct { stage: StageId, iter: IterId },
    /// `FS`, ours: inserts a copy of an 8-bit stage after it, moved by 128 into the other
    /// signedness. `reader`, a sum of its products, becomes the total of two stages inserted before
    /// it: a correction that reads only the other factor, and the sum of the copy's products.
    FlipSign { stage: StageId, reader: StageId },
    /// `WD`, ours: inserts a copy of a narrow stage after it, in the type in which `reader`, a sum of
    /// its products, multiplies.
    Widen { stage: StageId, reader: StageId },
    /// `AC`, ours: double buffering by asynchronous copies, with room for this many tiles.
    AsyncCopy { stage: StageId, tiles: i64 },
    /// `SW`, ours: reorders the vectors in each line of a shared stage, so that Tensor Cores read it
    /// without bank conflicts.
    Swizzle { stage: StageId },
    /// `ON`, ours: computes a softmax's maximum or total in the loop over tiles of the same terms that
    /// `target` sums. Each pass adds its tile, and rescales the sums if the maximum rose. A stage that
    /// came after `target` moves to just before it.
    ComputeOnline { stage: StageId, target: StageId, iter: IterId },
}
