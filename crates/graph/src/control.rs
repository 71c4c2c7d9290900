//! The steps that the host takes between kernels, where a network's sizes or its path vary.

use tune_ir::{Size, Symbol};

/// Its messages may hold the user's text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// The run fails if the value is outside the symbol's range. `what` names the value then.
    Set {
        symbol: Symbol,
        value: Size,
        what: String,
    },
    /// The same with the first `I32` of its one buffer.
    Read {
        symbol: Symbol,
        what: String,
    },
    /// The run fails unless `smaller <= larger`. If only the inputs' shapes decide that, so does
    /// setting them.
    Require {
        smaller: Size,
        larger: Size,
        fault: String,
        is_of_inputs: bool,
    },
    /// From the start of its first buffer, to `offset` in its second.
    Copy {
        offset: Size,
        bytes: Size,
    },
    /// Goes on at a label if the condition is negative.
    JumpUnless {
        condition: Size,
        label: usize,
    },
    Label(usize),
}

/// One of a network's symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declared {
    pub symbol: Symbol,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is an extent of some inputs.
    Input,
    /// It lasts from run to run, and starts as 0.
    State,
    /// A step sets it before it is used.
    Step,
}
