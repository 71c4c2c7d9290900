//! Tuning runs, datasets of programs, and the verification of logs.

mod checker;
mod dataset;
mod model;
mod run;
mod stored;
mod verify;

pub use dataset::{
    DatasetOptions, MeasureOptions, Measurement, SampleOptions, Sampling, Shard, measure_programs,
    sample_programs,
};
pub use model::{read_model, read_series};
pub use run::{Judge, Observer, Standing, Summary, TaskStanding, TuneOptions, is_ansor_log, tune};
pub use verify::{Verification, verify};
