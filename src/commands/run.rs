//! `tune run`: runs a library once.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};
use tune_bench::{Expected, LibraryCall, OutputError, Ran, run_library};
use tune_files::{InputFiles, write_arrays};
use tune_files::{Result, check_not_among};
use tune_ir::Array;

use crate::commands::Status;
use crate::options::{DeviceFlags, thread_count};
use crate::output::{Output, table, warn};

const SHOWN_VALUES: usize = 4;

/// Runs a library once on NumPy arrays, and exits with 3 if its outputs are not the expected ones
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tune run libresnet50.so --inputs in.npz --outputs out.npz
  tune run libresnet50.so --inputs in.npz --expect want.npz --tolerance 1e-4")]
pub struct Args {
    /// Where to write the outputs: an .npz, or an .npy if there is one
    #[arg(long, short, value_name = "FILE")]
    outputs: Option<PathBuf>,

    /// The right outputs, to compare with: an .npz, or an .npy if there is one
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,

    /// The error allowed in each output, as a share of its largest expected value
    #[arg(long, value_name = "ERROR", default_value = "1e-3", requires = "expect", value_parser = parse_tolerance)]
    tolerance: f64,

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
    input: Vec<OsString>,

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

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let (number, unit) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 0.01));
    let number = number.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.map(|number| number * unit).ok_or("expected a number such as 1e-3, or 0.1%")
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let call = args.library.call()?;
    if let Some(path) = &args.outputs {
        check_not_among(path, call.files().chain(args.expect.as_deref()))?;
    }
    let expected = args.expect.as_ref().map(|path| Expected::read(path, &call)).transpose()?;
    if let Some(Expected { unused, .. }) = expected.as_ref().filter(|it| !it.unused.is_empty()) {
        warn(format_args!("--expect has arrays that the library does not give: {unused:?}"));
    }
    let Ran { outputs: arrays, clamped_indices } = run_library(&call)?;
    if let Some(count @ 1..) = clamped_indices {
        warn(tune_loader::clamping_warning(count));
    }
    if let Some(path) = &args.outputs {
        write_arrays(path, &arrays)?;
    }
    let described: Vec<Value> = arrays.iter().map(described).collect();
    let (mut result, mut text) =
        (json!({ "outputs": described, "clamped_indices": clamped_indices }), listing(&arrays));
    let mut status = Status::Done;
    if let Some(expected) = expected {
        let errors = expected.compare(&arrays, args.tolerance);
        for (index, OutputError { error, error_at, ok, .. }) in errors.iter().enumerate() {
            let fields = &mut result["outputs"][index];
            (fields["error"], fields["error_at"], fields["ok"]) =
                (json!(error), json!(error_at), json!(ok));
        }
        let ok = errors.iter().all(|error| error.ok);
        (result["tolerance"], result["ok"]) = (json!(args.tolerance), json!(ok));
        text += &format!("\n{}", error_listing(&arrays, &errors, args.tolerance));
        status = if ok { Status::Done } else { Status::CheckFailed };
    }
    output.result(&result, text)?;
    Ok(status)
}

fn error_listing(arrays: &[(String, Array)], errors: &[OutputError], tolerance: f64) -> String {
    let row = |((name, array), error): (&(String, Array), &OutputError)| {
        let verdict = if error.ok { "within" } else { "WRONG, past" };
        let worst = error.error_at.map(|index| {
            let (found, expected) =
                (shown(array, array.f64_at(index)), shown(array, error.expected));
            format!("element {index} is {found}, not {expected}")
        });
        vec![
            name.escape_debug().to_string(),
            format!("{:.2e}", error.error),
            format!("{verdict} {tolerance:e}"),
            worst
                .or(error
                    .expected_shape
                    .as_ref()
                    .map(|it| format!("its shape is {:?}, not {it:?}", array.shape)))
                .unwrap_or_default(),
        ]
    };
    let heading = ["output", "error", "verdict", "worst"].map(String::from).to_vec();
    let rows: Vec<_> = [heading].into_iter().chain(arrays.iter().zip(errors).map(row)).collect();
    table(&rows, &[0, 2, 3])
}

fn shown(array: &Array, value: f64) -> String {
    if array.dtype.is_float() { format!("{:?}", value as f32) } else { value.to_string() }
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
        let first =
            (0..array.len().min(SHOWN_VALUES)).map(|index| shown(array, array.f64_at(index)));
        let more = (array.len() > SHOWN_VALUES).then(|| "...".to_owned());
        vec![
            name.escape_debug().to_string(),
            array.dtype.to_string(),
            format!("{:?}", array.shape),
            largest_at(array).map_or(String::new(), |index| index.to_string()),
            first.chain(more).collect::<Vec<_>>().join(" "),
        ]
    };
    let heading = ["output", "dtype", "shape", "largest at", "values"].map(String::from).to_vec();
    let rows: Vec<_> = [heading].into_iter().chain(arrays.iter().map(row)).collect();
    table(&rows, &[0, 1, 2, 4])
}
