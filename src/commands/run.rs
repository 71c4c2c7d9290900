//! `tune run`: runs a library once.

use std::path::PathBuf;

use serde_json::{Value, json};
use tune_driver::logs::check_not_among;
use tune_driver::{InputFiles, LibraryCall, Result, run_library, write_arrays};
use tune_ir::Array;

use crate::commands::Status;
use crate::options::{DeviceFlags, thread_count};
use crate::output::{Output, table};

const SHOWN_VALUES: usize = 4;

/// Runs a library once on NumPy arrays
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tune run libresnet50.so --inputs in.npz --outputs out.npz")]
pub struct Args {
    /// Where to write the outputs: an .npz, or an .npy if there is one
    #[arg(long, short, value_name = "FILE")]
    outputs: Option<PathBuf>,

    #[command(flatten)]
    library: LibraryFlags,
}

/// A library, and how to call it.
#[derive(clap::Args)]
pub struct LibraryFlags {
    /// A shared library from `tune build`
    #[arg(value_name = "LIB")]
    library: PathBuf,

    /// An .npz with an array for each input, and for each constant of a task
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,

    /// One input; repeatable
    #[arg(long, value_name = "NAME=FILE.npy")]
    input: Vec<String>,

    /// Which task, in a library of several
    #[arg(long, value_name = "N")]
    task: Option<usize>,

    /// How many threads to run on [default: as built]
    #[arg(long, value_name = "N", value_parser = thread_count())]
    threads: Option<usize>,

    #[command(flatten)]
    device: DeviceFlags,
}

impl LibraryFlags {
    pub fn call(self) -> Result<LibraryCall> {
        let mut call = LibraryCall {
            path: self.library,
            task: self.task,
            threads: self.threads,
            inputs: InputFiles { archive: self.inputs, named: self.input },
            device: None,
        };
        if !self.device.devices.is_empty() {
            call.connect(&self.device.specs(), self.device.options())?;
        }
        Ok(call)
    }
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let call = args.library.call()?;
    if let Some(path) = &args.outputs {
        check_not_among(path, std::slice::from_ref(&call.path))?;
    }
    let arrays = run_library(&call)?;
    if let Some(path) = &args.outputs {
        write_arrays(path, &arrays)?;
    }
    let described: Vec<Value> = arrays.iter().map(described).collect();
    output.result(&json!({ "outputs": described }), listing(&arrays))?;
    Ok(Status::Done)
}

/// The flat index of the largest value, and of equal ones the first.
fn largest_at(array: &Array) -> Option<usize> {
    // `max_by` gives the last of equals.
    (0..array.len()).rev().max_by(|a, b| array.f64_at(*a).total_cmp(&array.f64_at(*b)))
}

fn described((name, array): &(String, Array)) -> Value {
    let (dtype, argmax) = (array.dtype.name(), largest_at(array));
    json!({"name": name, "shape": array.shape, "dtype": dtype, "argmax": argmax})
}

fn listing(arrays: &[(String, Array)]) -> String {
    let row = |(name, array): &(String, Array)| {
        let shown = (0..array.len().min(SHOWN_VALUES)).map(|index| match array.dtype.is_float() {
            true => format!("{:?}", array.f64_at(index) as f32),
            false => array.f64_at(index).to_string(),
        });
        let more = (array.len() > SHOWN_VALUES).then(|| "...".to_owned());
        vec![
            name.escape_debug().to_string(),
            array.dtype.to_string(),
            format!("{:?}", array.shape),
            largest_at(array).map_or(String::new(), |index| index.to_string()),
            shown.chain(more).collect::<Vec<_>>().join(" "),
        ]
    };
    let heading = ["output", "dtype", "shape", "largest at", "values"].map(String::from).to_vec();
    let rows: Vec<_> = [heading].into_iter().chain(arrays.iter().map(row)).collect();
    table(&rows, &[0, 1, 2, 4])
}
