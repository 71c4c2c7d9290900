//! `tune bench`: times a library, and compares it with a baseline.

mod tables;

use std::path::PathBuf;
use std::time::Duration;

use tune_bench::{BenchSettings, Comparison, bench_library, compare_with_baseline};
use tune_files::{Error, Result, check_distinct, check_not_among, write_output};

use crate::commands::Status;
use crate::commands::run::LibraryFlags;
use crate::options::parse_duration;
use crate::output::{Output, warn};

const USUAL_TIME: Duration = Duration::from_secs(2);
/// A report that is saved in a slow period hides regressions for as long as it is the baseline.
const SAVING_TIME: Duration = Duration::from_secs(10);

/// Times a library, and exits with 3 if it is slower than a baseline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tune bench libresnet50.so --profile
  tune bench libresnet50.so --baseline old/libresnet50.so --markdown speed.md")]
pub struct Args {
    /// Also times each layer, and sums the times up by task
    #[arg(long)]
    profile: bool,

    /// The size to time, where the library's vary: "ids:[1,128]" [default: one near the low end]
    #[arg(long, value_name = "SHAPES", conflicts_with_all = ["inputs", "input"])]
    input_shapes: Option<String>,
    /// How long to run the library for [default: 2s, or 10s with -o and no --baseline]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    time: Option<Duration>,

    /// An old library, or the JSON of an earlier run on this device
    #[arg(long, value_name = "OLD.so|OLD.json")]
    baseline: Option<PathBuf>,

    /// The slowdown that is not yet a regression
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_tolerance)]
    tolerance: f64,

    /// Also writes the result as JSON, which can be a later baseline
    #[arg(long, short, value_name = "FILE.json")]
    output: Option<PathBuf>,

    /// Also writes the result as Markdown tables
    #[arg(long, value_name = "FILE.md")]
    markdown: Option<PathBuf>,

    #[command(flatten)]
    library: LibraryFlags,
}

/// A bare number could be a percentage or a fraction, so the sign is required.
fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let percent = percent.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage such as 10%")
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let call = args.library.call()?;
    for path in args.output.iter().chain(&args.markdown) {
        check_not_among(path, call.files().chain(args.baseline.as_deref()))?;
    }
    if let (Some(json), Some(markdown)) = (&args.output, &args.markdown) {
        check_distinct(json, markdown)?;
    }
    let is_saving = args.output.is_some() && args.baseline.is_none();
    let time = args.time.unwrap_or(if is_saving { SAVING_TIME } else { USUAL_TIME });
    let settings = BenchSettings { time, profile: args.profile, input_shapes: args.input_shapes };
    let report = match &args.baseline {
        Some(baseline) => compare_with_baseline(&call, &settings, baseline, args.tolerance)?,
        None => bench_library(&call, &settings)?,
    };
    if report.baseline.as_ref().is_some_and(|old| !old.shapes_checked) {
        warn("the baseline does not record its shapes, so it may be of other work; save it again");
    }
    if args.profile && report.profile.is_empty() {
        warn("this library does not describe its tasks; build it again for a summary by task");
    }
    let tables = tables::of(&report);
    output.result(&report, tables::text(&tables))?;
    if let Some(path) = &args.output {
        let json = serde_json::to_string_pretty(&report).map_err(Error::bug)?;
        write_output(path, json + "\n")?;
    }
    if let Some(path) = &args.markdown {
        write_output(path, tables::markdown(&tables))?;
    }
    Ok(match report.baseline {
        Some(Comparison { regression: true, .. }) => Status::CheckFailed,
        _ => Status::Done,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_is_a_percentage() {
        assert_eq!(parse_tolerance(" 25 %"), Ok(0.25));
        for text in ["0.1", "10", "-5%", "%", "nan%", "inf%"] {
            assert!(parse_tolerance(text).is_err(), "{text}");
        }
    }
}
