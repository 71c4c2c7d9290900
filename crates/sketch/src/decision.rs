//! The questions that rules ask, and who answers them.

/// Names a decision, so that an answer can be carried to another schedule, task or target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DecisionKey {
    /// What is decided, such as `"vector_width"`.
    pub kind: &'static str,
    /// The tensor that it is decided for, by its position in the task.
    pub tensor: u16,
    /// Tells apart decisions of one kind for one tensor; usually an axis.
    pub axis: u16,
}

/// One legal answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// A size, or the number of an option. Near values mean similar programs.
    pub value: i64,
    /// How promising the rule finds it, relative to the others. Always positive.
    pub prior: f32,
    /// Whether the rule expects it to lose, and offers it only so that a measurement can disagree.
    pub is_long_shot: bool,
}

/// A question whose answers are all legal, given the answers before it.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub key: DecisionKey,
    /// At least two, by ascending value.
    pub choices: &'a [Choice],
}

/// Sampling, mutation, transfer and enumeration are all ways of answering.
pub trait Chooser {
    /// Returns a position in `decision.choices`.
    fn choose(&mut self, decision: Decision<'_>) -> usize;
}
