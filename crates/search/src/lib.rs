//! Search strategies, the models that guide them, and the budget between tasks.

mod accuracy;
mod budget;
mod climb;
mod correction;
mod evolve;
mod limits;
mod local;
mod measure;
mod model;
mod options;
mod outline;
mod pace;
mod past;
mod progress;
mod proposer;
mod scoring;
mod strategy;
mod task_search;
mod training;
mod transfer;
mod tuner;

pub use accuracy::{Accuracy, accuracy, cross_validate};
pub use climb::{default_schedule, default_schedule_by, default_schedules};
pub use measure::{Batch, Measure, Measured, Verdict};
pub use model::{Model, ModelError, Provenance};
pub use options::{Budget, Options, Strategy};
pub use past::{Past, StoredAnswer};
pub use progress::{Progress, Stop, TaskProgress};
pub use scoring::{Scored, Scorer};
pub use task_search::Job;
pub use training::{Series, adapt, train};
pub use transfer::Donor;
pub use tuner::{Schedules, Tuner};
