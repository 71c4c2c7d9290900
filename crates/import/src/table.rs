//! The table from a format's operators to their builders.

/// An operator's name, its builder, and its limits for the docs.
pub(crate) struct Operator<Builder>(pub &'static str, pub Builder, pub &'static str);

/// In parts, so that each file lists the operators that it builds.
pub(crate) struct OperatorTable<Builder: 'static>(pub &'static [&'static [Operator<Builder>]]);

impl<Builder: Copy> OperatorTable<Builder> {
    pub fn builder(&self, name: &str) -> Option<Builder> {
        self.rows().find(|Operator(own, ..)| *own == name).map(|Operator(_, builder, _)| *builder)
    }

    /// Each operator's name and limits.
    pub fn listing(&self) -> Vec<(&'static str, &'static str)> {
        self.rows().map(|Operator(name, _, limits)| (*name, *limits)).collect()
    }

    fn rows(&self) -> impl Iterator<Item = &'static Operator<Builder>> {
        self.0.iter().copied().flatten()
    }
}
