//! Features of a schedule, an analytic estimate of its time, and boosted trees.

mod cpu;
mod describe;
mod description;

mod gpu;
mod trees;

#[cfg(feature = "xgboost")]
pub use trees::XgBoost;
pub use trees::{BOOSTER, Booster, Boosting, FitError, Forest, Forust, Row};

pub use describe::{describe, feature_names};
pub use description::{Conditions, Description, FEATURE_VERSION};
pub use gpu::{GpuConstants, GpuProgram, TimedGpuProgram};
