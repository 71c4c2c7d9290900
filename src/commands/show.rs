//! `tune show`: prints a task's program.

use std::cell::LazyCell;
use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::json;
use tune_driver::{Compiler, TRIAL_PREFIX, conditions};
use tune_files::{BestRecords, Error, Result, check_task_index};
use tune_schedule::lower;
use tune_search::{default_schedule, default_schedules};
use tune_sketch::{Space, SpaceKind};

use super::Status;
use crate::options::{CompilerFlags, Context, InputFlags, TargetFlags, ask_local_device};
use crate::output::{Output, note, warn};

/// Prints a task's best program, or its default one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tune show resnet50.onnx --task 3 --log tune.jsonl --emit asm")]
pub struct Args {
    /// A model, a task dump, a folder of dumps or a .tasks file
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The task's number; needed when there are several
    #[arg(long, value_name = "N")]
    task: Option<usize>,

    /// Our log or Ansor's; repeatable [default: show the default schedule]
    #[arg(long = "log", alias = "tuning-records", value_name = "FILE")]
    logs: Vec<PathBuf>,

    /// The form to print
    #[arg(long, default_value = "loops", ignore_case = true)]
    emit: Emit,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    compilers: CompilerFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The lowered loops
    Loops,
    /// LLVM IR, for a CPU
    Llvm,
    /// Assembly, for a CPU
    Asm,
    /// CUDA C, for a GPU
    Cuda,
    /// PTX, for a GPU
    Ptx,
    /// A GPU's machine code, by nvdisasm
    Sass,
    /// WGSL, for Vulkan and WebGPU
    Wgsl,
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let wants_gpu = matches!(args.emit, Emit::Cuda | Emit::Ptx | Emit::Sass | Emit::Wgsl);
    let request = args.target.request();
    let (prefer_gpu, tools) = (wants_gpu || request.names_gpu()?, args.compilers.options().tools);
    let loaded = args.input.load(
        &args.inputs,
        Context {
            logs: &args.logs,
            prefer_gpu,
            target: Some(&|| args.target.find(&args.logs)),
            tools,
            ..Context::default()
        },
    )?;
    let count = loaded.workload.tasks.len();
    let index = args.task.or((count == 1).then_some(0)).ok_or_else(|| {
        Error::usage(format!(
            "the input has {count} tasks; choose one with --task (see `tune tasks`)"
        ))
    })?;
    check_task_index(index, count)?;
    let task = &loaded.workload.tasks[index].task;

    let records = BestRecords::read(&args.logs, Some(&loaded.workload))?;
    records.summary.warnings.iter().for_each(warn);
    let target = request.for_replay(Some(&records), &ask_local_device)?;
    let (printer, form) = (Compiler::printer(&target), args.emit.to_possible_value());
    let (form, capabilities) =
        (form.as_ref().map_or("", |it| it.get_name()), printer.backend().capabilities());
    let forms = [&["loops", capabilities.language], capabilities.listings].concat();
    if !forms.contains(&form) {
        return Err(Error::usage(format!(
            "the target `{target}` has no `{form}`; use --emit {}, or choose another --target",
            forms.join(", ")
        )));
    }
    let driver = records.oldest_driver(&target);
    let compiler =
        LazyCell::new(|| Compiler::for_driver(&target, &args.compilers.options(), driver));
    let recorded = records.for_task(task, &target).into_iter().find_map(|record| {
        Some((record, record.replay().ok().filter(|state| lower(state, &target).is_ok())?))
    });
    let (place, state) = match recorded {
        Some((record, state)) => {
            note(format_args!("The record at {}, from {}", record.place, record.device));
            (Some(record.place.to_string()), state)
        }
        None => {
            if !args.logs.is_empty() {
                warn(format_args!(
                    "no record of task {index} suits {target}; this is its default schedule"
                ));
            }
            let space = Space::new(task.clone(), &target, SpaceKind::Full);
            let conditions = conditions(&loaded, 1);
            // A build passes over a default schedule that its compiler finds fault with.
            let judge = capabilities.reports_resources.then(|| compiler.as_ref().ok()).flatten();
            let sound = judge.and_then(|compiler| {
                compiler.first_sound(default_schedules(&space, conditions), TRIAL_PREFIX).ok()
            });
            (None, sound.map_or_else(|| default_schedule(&space, conditions), |it| it.state))
        }
    };

    let refused = |failure| Error::of_task(&task.name, failure);
    let source = || printer.print(&state).map_err(refused);
    let text = match args.emit {
        Emit::Loops => lower(&state, &target).map_err(|it| refused(it.into()))?.to_string(),
        _ if form == capabilities.language => source()?.text,
        _ => {
            let compiler = compiler.as_ref().map_err(Clone::clone)?;
            compiler.warning().into_iter().for_each(warn);
            compiler.backend().listing(&source()?, form).map_err(refused)?
        }
    };
    let described = json!({
        "index": index,
        "name": task.name,
        "target": target.to_string(),
        "record": place,
        "steps": state.steps(),
        "program": text,
    });
    output.result(&described, &text)?;
    Ok(Status::Done)
}
