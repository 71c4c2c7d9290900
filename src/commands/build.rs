//! `tune build`: replays a log into a library.

use std::path::PathBuf;
use std::sync::Arc;

use tune_driver::{Build, BuildReport};
use tune_files::{Error, Result, Shaping};
use tune_fleet::DeviceOptions;

use crate::commands::Status;
use crate::options::{CompileWorkerFlags, InputFlags, TargetFlags, ask_local_device};
use crate::output::{Output, note, report_logs, warn};

/// Replays the best records into a library and a C header, or a JavaScript module
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tune build resnet50.onnx --log tune.jsonl -o libresnet50.so
  tune build resnet50.tasks --task 3 --log tune.jsonl --strict -o libconv.a
  tune build resnet50.onnx --target wasm -o resnet50.mjs")]
pub struct Args {
    /// A model, a task dump, a folder of dumps or a .tasks file
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The library: libNAME.so, or libNAME.a for a static one. NAME.h is written beside it.
    /// For wasm and webgpu, the module NAME.mjs
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,

    /// Our log or Ansor's; repeatable [default: use default schedules]
    #[arg(long = "log", alias = "tuning-records", value_name = "FILE")]
    logs: Vec<PathBuf>,

    /// Builds only this task
    #[arg(long, value_name = "N")]
    task: Option<usize>,

    /// Fails if a task has no usable record
    #[arg(long, requires = "logs")]
    strict: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    compilers: CompileWorkerFlags,

    /// The C compiler that links the library [default: cc, or ARCH-linux-gnu-gcc]
    #[arg(long, value_name = "PATH", help_heading = "Compilers")]
    cross_compiler: Option<PathBuf>,

    /// More options for it, split and quoted as in a shell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Compilers")]
    cross_compiler_options: Option<String>,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let mut build = Build::default();
    build.inputs = args.inputs;
    build.logs = args.logs;
    build.task = args.task;
    build.strict = args.strict;
    Shaping {
        input_shapes: build.input_shapes,
        dims: build.dims,
        input_values: build.input_values,
        model_inputs: build.model_inputs,
        model_outputs: build.model_outputs,
        state: build.state,
        max_extent: build.max_extent,
    } = args.input.shaping();
    build.weights = args.input.weights;
    build.precision = args.input.precision;
    build.weight_precision = args.input.weight_precision;
    build.calibration = args.input.calibration;
    build.max_error = args.input.max_error;
    build.target = args.target.target;
    build.target_host = args.target.target_host;
    build.threads = args.target.threads;
    let links = DeviceOptions { notice: Arc::new(|text| warn(text)), ..DeviceOptions::default() };
    let compilers = args.compilers.options(links);
    (build.llvm, build.nvrtc) = (compilers.tools.llvm, compilers.tools.nvrtc);
    build.cross_compiler = args.cross_compiler;
    let words = shlex::split(&args.cross_compiler_options.unwrap_or_default());
    build.cross_compiler_options =
        words.ok_or_else(|| Error::usage("--cross-compiler-options has an unclosed quote"))?;

    let read = build.read(&ask_local_device)?;
    read.loaded.notes.iter().for_each(note);
    read.records.iter().for_each(|records| report_logs(&records.summary));
    let report = read.compile(&args.output, compilers.workers, &ask_local_device)?;
    report.warnings.iter().for_each(warn);
    output.result(&report, summary(&report))?;
    Ok(Status::Done)
}

fn summary(report: &BuildReport) -> String {
    let BuildReport { library, header, data, target, tuned, untuned, .. } = report;
    format!(
        "Built {}{} and {} for {target}\nTasks: {} from the log, {} with default schedules",
        library.display(),
        data.as_ref().map(|it| format!(", {}", it.display())).unwrap_or_default(),
        header.display(),
        tuned.len(),
        untuned.len()
    )
}
