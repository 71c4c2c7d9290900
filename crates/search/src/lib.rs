//! Search strategies, the models that guide them, and the budget between tasks.

mod budget;
mod climb;
mod evolve;
mod limits;
mod local;
mod measure;
mod model;
mod options;
mod pace;
mod past;
mod progress;
mod scoring;
mod strategy;
mod task_search;
mod transfer;
mod tuner;

pub use climb::{default_schedule, default_schedule_by, default_schedules};
pub use measure::{Batch, Measure, Measured, Verdict};
pub use model::{
    Accuracy, Model, ModelError, Provenance, Series, accuracy, adapt, cross_validate, train,
};
pub use options::{Budget, Options, Strategy};
pub use past::{Past, StoredAnswer};
pub use progress::{Progress, Stop, TaskProgress};
pub use scoring::{Scored, Scorer};
pub use transfer::Donor;
pub use tuner::{Job, Tuner};
