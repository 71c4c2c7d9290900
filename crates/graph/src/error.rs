//! Why operators do not make a network.

use tune_ir::TaskError;

/// A cause in the user's terms. An importer adds the file and the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GraphError(pub String);

pub type Result<T> = std::result::Result<T, GraphError>;

impl GraphError {
    /// Puts the place in front of the cause.
    pub fn at(self, place: impl std::fmt::Display) -> GraphError {
        GraphError(format!("{place}: {}", self.0))
    }
}

impl From<TaskError> for GraphError {
    fn from(error: TaskError) -> GraphError {
        GraphError(error.cause)
    }
}

/// Formats a [`GraphError`].
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::GraphError(format!($($message)*)) };
}

/// Returns a [`GraphError`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)*));
        }
    };
}
