//! Flags for reading inputs.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tune_backend::Tools;
use tune_driver::{Accuracy, Precision, Surroundings, WeightPrecision, load};
use tune_files::{InputOptions, Loaded, Result, Shaping, check_not_among};
use tune_graph::Types;
use tune_ir::{DType, Workload};
use tune_target::Target;

use crate::output::note;

/// How to read a model.
#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The weights of a Darknet .cfg
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// Shapes of a model's inputs: "a:[1,3,224,224] b:[1,1..512]" or a:1x3x224x224,b:1x8
    #[arg(long, value_name = "SHAPES")]
    pub input_shapes: Option<String>,
    /// Named dimensions, each a value or a range that one library serves: "batch=1,tokens=1..512"
    #[arg(long, value_name = "NAME=RANGE,..")]
    pub dims: Vec<String>,
    /// Makes inputs constants: "rate=16000,scales=[0,1,0]"
    #[arg(long, value_name = "NAME=VALUE,..")]
    pub input_values: Vec<String>,
    /// Cuts the model, so that these tensors are inputs
    #[arg(long, value_name = "NAME,..")]
    pub model_inputs: Vec<String>,
    /// Cuts the model, so that these tensors are its outputs
    #[arg(long, value_name = "NAME,..")]
    pub model_outputs: Vec<String>,
    /// Keeps outputs in the handle as the next run's inputs: "present.*=past.*", or TFLite's `variables`
    #[arg(long, value_name = "OUTPUT=INPUT,..")]
    pub state: Vec<String>,
    /// The bound on a size that depends on data, where the model gives none
    #[arg(long, value_name = "N")]
    pub max_extent: Option<u64>,

    /// The type of the products in convolutions and matmuls [default: the log's, else the model's own]
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = one_of(Precision::ALL, Precision::dtype))]
    pub precision: Option<Precision>,

    /// How weights are stored, where a layer is bound by reading them
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = one_of(WeightPrecision::ALL, WeightPrecision::dtype))]
    pub weight_precision: Option<WeightPrecision>,

    /// Sample inputs by name, each with one more leading axis; for int8 and --max-error
    #[arg(long, value_name = "FILE.npz")]
    pub calibration: Option<PathBuf>,

    /// Narrows only as far as the outputs stay within this of float32's, such as 1% or 0.01
    #[arg(long, value_name = "SHARE", value_parser = parse_share, allow_hyphen_values = true)]
    pub max_error: Option<f64>,
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    dtype: fn(T) -> DType,
) -> impl TypedValueParser<Value = T> {
    let find = move |name: String| {
        all.into_iter().find(|it| dtype(*it).name().eq_ignore_ascii_case(&name))
    };
    PossibleValuesParser::new(all.map(|it| dtype(it).name()))
        .map(move |name| find(name).expect("it is one of them"))
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let (number, unit) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    match number.trim().parse::<f64>() {
        Ok(number @ 1.0..) if unit == 1.0 && number.is_finite() => {
            Err("a plain number is a share below 1; write a percentage with its sign, as in 1%")
        }
        Ok(number @ 0.0..) if number.is_finite() => Ok(number / unit),
        _ => Err("expected a share from 0, such as 1% or 0.01"),
    }
}

/// What a command knows besides its inputs.
#[derive(Default)]
pub struct Context<'a> {
    pub logs: &'a [PathBuf],
    pub prefer_gpu: bool,
    pub may_be_empty: bool,
    /// Without a way to find it, the target is this machine.
    pub target: Option<&'a dyn Fn() -> Result<Target>>,
    pub tools: Tools,
}

impl InputFlags {
    /// A flag that is repeated is one list.
    pub fn shaping(&self) -> Shaping {
        let joined = |texts: &[String]| (!texts.is_empty()).then(|| texts.join(","));
        Shaping {
            input_shapes: self.input_shapes.clone(),
            dims: joined(&self.dims),
            input_values: joined(&self.input_values),
            model_inputs: joined(&self.model_inputs),
            model_outputs: joined(&self.model_outputs),
            state: joined(&self.state),
            max_extent: self.max_extent,
        }
    }

    /// Reads the inputs, or `network_info/` if there are none, and says how they were read.
    pub fn load(&self, paths: &[PathBuf], context: Context) -> Result<Loaded> {
        let Context { logs, prefer_gpu, may_be_empty, target, tools } = context;
        let (weights, shaping) = (self.weights.clone(), self.shaping());
        let types = Types { products: self.precision, weights: self.weight_precision };
        let options = InputOptions { weights, shaping, types, prefer_gpu, may_be_empty };
        let accuracy =
            Accuracy { calibration: self.calibration.clone(), max_error: self.max_error };
        let around = Surroundings {
            logs,
            target: target.unwrap_or(&|| Ok(Target::typical(false))),
            tools: &tools,
        };
        load(paths, &options, &accuracy, &around)
            .inspect(|loaded| loaded.notes.iter().for_each(note))
    }

    /// For commands that work on logs, and need an input only for Ansor's.
    /// Refuses an `output` that is one of the input's files.
    pub fn load_if_given(
        &self,
        paths: &[PathBuf],
        context: Context,
        output: Option<&Path>,
    ) -> Result<Option<Workload>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let loaded = self.load(paths, context)?;
        output.map_or(Ok(()), |output| check_not_among(output, &loaded.files))?;
        Ok(Some(loaded.workload))
    }
}
