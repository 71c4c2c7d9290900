//! What the rules may use in each kind of space.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpaceKind {
    #[default]
    Full,
    /// Only programs that TVM can build: its steps, and tiles that divide.
    Ansor,
}

/// Rules ask these questions, and never which kind of space they are in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// Tiles whose length does not divide the extent.
    pub uneven_tiles: bool,
    /// Copies of operands in other layouts, and stored views of constants.
    pub packing: bool,
    /// Matrix instructions, and the copies of factors in other types that they need.
    pub dot_products: bool,
    pub double_buffering: bool,
    pub online_softmax: bool,
    /// Vectors along a reduction axis.
    pub vector_reductions: bool,
    /// Accumulators that stay in registers without a cache write.
    pub implicit_accumulators: bool,
    /// A loop of one pass, made by fusing no loops. TVM forgets a stage's other loops when given one.
    pub unit_loops: bool,
    /// Loops of different extents that are bound to the same threads in one kernel.
    pub idle_threads: bool,
    /// Legal values that a rule expects to lose.
    pub long_shots: bool,
}

impl Capabilities {
    pub fn of(kind: SpaceKind) -> Capabilities {
        let is_full = kind == SpaceKind::Full;
        Capabilities {
            uneven_tiles: is_full,
            packing: is_full,
            dot_products: is_full,
            double_buffering: is_full,
            online_softmax: is_full,
            vector_reductions: is_full,
            implicit_accumulators: is_full,
            unit_loops: is_full,
            idle_threads: is_full,
            long_shots: true,
        }
    }

    /// Whether an extent may be cut into tiles of this length.
    pub fn can_tile(self, extent: i64, length: i64) -> bool {
        self.uneven_tiles || extent % length == 0
    }
}
