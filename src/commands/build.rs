//! `tune build`: replays a log into a library.

use std::path::PathBuf;

use tune_driver::logs::BestRecords;
use tune_driver::{BuildOptions, BuildReport, Result, build_library};

use crate::commands::Status;
use crate::options::{CompilerFlags, InputFlags, TargetFlags, check_task_index};
use crate::output::{Output, report_logs, warn};

/// Replays the best records into a library and a C header
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tune build resnet50.onnx --log tune.jsonl -o libresnet50.so
  tune build resnet50.tasks --task 3 --log tune.jsonl --strict -o libconv.a")]
pub struct Args {
    /// A model, a task dump, a folder of dumps or a .tasks file
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The library: libNAME.so, or libNAME.a for a static one. NAME.h is written beside it
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,

    /// Our log or Ansor's; repeatable [default: use default schedules]
    #[arg(long = "log", alias = "tuning-records", value_name = "FILE")]
    logs: Vec<PathBuf>,

    /// Build only this task
    #[arg(long, value_name = "N")]
    task: Option<usize>,

    /// Fail if a task has no usable record
    #[arg(long, requires = "logs")]
    strict: bool,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    compilers: CompilerFlags,

    /// The C compiler that links the library [default: cc, or ARCH-linux-gnu-gcc]
    #[arg(long, value_name = "PATH", help_heading = "Compilers")]
    cross_compiler: Option<PathBuf>,

    /// More options for it, separated by spaces
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Compilers")]
    cross_compiler_options: Option<String>,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let loaded = args.input.load(&args.inputs, args.target.spec(Default::default())?.is_gpu())?;
    if let Some(task) = args.task {
        check_task_index(task, loaded.workload.tasks.len())?;
    }
    let records = match args.logs.is_empty() {
        true => None,
        false => Some(BestRecords::read(&args.logs, Some(&loaded.workload))?),
    };
    records.iter().for_each(|records| report_logs(&records.summary));
    let is_darknet =
        |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("cfg"));
    if args.inputs.iter().any(is_darknet) && args.input.weights.is_none() && args.task.is_none() {
        warn("without --weights the library holds made-up weights, and is good only for timing");
    }
    let words = args.cross_compiler_options.iter().flat_map(|text| text.split_whitespace());
    let options = BuildOptions {
        target: args.target.for_replay(records.as_ref())?,
        task: args.task,
        strict: args.strict,
        compilers: args.compilers.paths(),
        cross_compiler: args.cross_compiler,
        cross_compiler_options: words.map(String::from).collect(),
    };
    let report = build_library(&loaded, records.as_ref(), &options, &args.output)?;
    report.warnings.iter().for_each(warn);
    output.result(&report, summary(&report))?;
    Ok(Status::Done)
}

fn summary(report: &BuildReport) -> String {
    let BuildReport { library, header, target, tuned, untuned, .. } = report;
    format!(
        "Built {} and {} for {target}\nTasks: {} from the log, {} with default schedules",
        library.display(),
        header.display(),
        tuned.len(),
        untuned.len()
    )
}
