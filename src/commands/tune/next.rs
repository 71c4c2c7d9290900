//! The command that turns a run's log into a library.

use std::path::PathBuf;

use tune_files::default_folder;
use tune_tuning::TuneOptions;

use super::Args;

/// As a POSIX shell must be given it.
pub(super) fn build_command(args: &Args, options: &TuneOptions<'_>) -> String {
    let text = |path: &PathBuf| path.display().to_string();
    let mut words = vec!["tune".to_owned(), "build".to_owned()];
    match args.inputs.is_empty() {
        true => words.extend(default_folder().ok().as_ref().map(text)),
        false => words.extend(args.inputs.iter().map(text)),
    }
    let only_task = match (&args.search.tasks, options.tasks.as_slice()) {
        (Some(_), [task]) => Some(task.to_string()),
        _ => None,
    };
    let is_web =
        args.target.request().spec(Default::default()).is_ok_and(|it| it.platform().is_web());
    let flags = [
        ("--weights", args.input.weights.as_ref().map(text)),
        ("--input-shapes", args.input.input_shapes.clone()),
        ("--task", only_task),
        ("--target", args.target.target.clone()),
        ("--target-host", args.target.target_host.clone()),
        ("--threads", args.target.threads.map(|threads| threads.to_string())),
        ("--llvm", args.compilers.libraries.llvm.as_ref().map(text)),
        ("--nvrtc", args.compilers.libraries.nvrtc.as_ref().map(text)),
        ("--log", Some(text(&options.log))),
        ("-o", Some(if is_web { "tuned.mjs" } else { "libtuned.so" }.to_owned())),
    ];
    for (flag, value) in flags {
        words.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value]));
    }
    // Only a NUL cannot be quoted, and no argument holds one.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
