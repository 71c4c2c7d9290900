//! What a graph under construction knows of its symbols, its open branches and its state.

use std::collections::HashSet;

use tune_ir::{Size, Symbol, TensorId};

use crate::View;
use crate::control::Declared;

#[derive(Debug, Default)]
pub(crate) struct Flow {
    pub symbols: Vec<Declared>,
    /// See [`Note::block`](crate::dag::Note::block).
    pub block: usize,
    pub labels: usize,
    /// How many branches and loops are open, and the counters of those loops.
    pub depth: usize,
    pub turns: Vec<Size>,
    pub states: States,
    pub max_extent: Option<i64>,
    pub lacks_max_extent: bool,
    /// What every run has checked by now.
    pub checked: HashSet<[Size; 2]>,
}

#[derive(Debug, Default)]
pub(crate) struct States {
    pub tensors: Vec<State>,
    pub lengths: Vec<Length>,
    /// Each extent of the inputs that some state has, and its value in the last run.
    pub shared: Vec<(Size, Symbol)>,
    pub runs: Option<Symbol>,
}

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub name: String,
    pub node: TensorId,
    pub start: View,
    /// The one that is stored outermost.
    pub axis: Option<usize>,
    /// What its buffer holds beyond its own elements, after a concatenation.
    pub appended: Option<View>,
    pub next: Option<View>,
}

/// An extent that only states have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Length {
    pub now: Symbol,
    pub kept: Symbol,
}
