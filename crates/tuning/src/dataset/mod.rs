//! The dataset workflow of TenSet and TLM: sample programs anywhere, and measure them on devices.

mod measure;
mod options;
mod sample;
mod sink;

pub use measure::{MeasureOptions, Measurement, measure_programs};
pub use options::{DatasetOptions, Shard};
pub use sample::{SampleOptions, Sampling, sample_programs};
