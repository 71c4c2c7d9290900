//! The speed and memory of sampling and reading: `cargo bench --bench logs [-- RECORDS]`.
//!
//! The logs are real programs for ResNet-50's tasks, repeated with made-up times.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tune_files::{BestRecords, LogFormat};
use tune_ir::{Workload, parse_tasks};
use tune_sketch::SpaceKind;
use tune_tuning::{DatasetOptions, SampleOptions, Shard, sample_programs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const RESNET: &str = include_str!("../examples/resnet50.tasks");
const PROGRAMS_PER_TASK: usize = 1000;

fn main() -> Result {
    let records = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let folder = tempfile::tempdir()?;
    let mut workload = parse_tasks(RESNET)?;
    for (index, task) in workload.tasks.iter_mut().enumerate() {
        task.tvm_keys = vec![format!("[\"{index:032x}\", [1, 56, 56, 64], [1, 56, 56, 64]]")];
    }
    println!("| Work | Count | Seconds | A second | Peak MB |\n|---|---|---|---|---|");
    for target in ["llvm -mcpu=skylake-avx512", "nvidia/nvidia-v100"] {
        for (format, space) in
            [(LogFormat::Tune, SpaceKind::Full), (LogFormat::Ansor, SpaceKind::Ansor)]
        {
            let (output, log) = (folder.path().join("programs"), folder.path().join("log"));
            let tasks = (0..workload.tasks.len()).collect();
            let dataset = DatasetOptions { tasks, shard: Shard::default(), output, format };
            let options =
                SampleOptions { target: target.parse()?, space, count: PROGRAMS_PER_TASK, seed: 0 };
            let what = format!("{format:?} format, `{target}`");
            row(&format!("Sample, {what}"), || {
                Ok(sample_programs(&workload, &dataset, &options)?.written)
            })?;
            write_with_times(&dataset.output, &log, records)?;
            row(&format!("Read, {what}"), || read(vec![log.clone()], &workload))?;
            if format == LogFormat::Tune && options.target.cpu().is_some() {
                row("The same, ten times over", || read(vec![log.clone(); 10], &workload))?;
            }
            fs::remove_file(dataset.output)?;
        }
    }
    for tasks in [500, 5000] {
        let copy = |number: usize| RESNET.replace("], 0)", &format!("], {number})"));
        let text: String = (0..tasks / workload.tasks.len() + 1).map(copy).collect();
        row("Parse and check tasks", || Ok(parse_tasks(&text)?.tasks.len()))?;
    }
    Ok(())
}

fn read(logs: Vec<PathBuf>, workload: &Workload) -> Result<usize> {
    Ok(BestRecords::read(&logs, Some(workload))?.summary.matched as usize)
}

fn row(what: &str, work: impl FnOnce() -> Result<usize>) -> Result {
    // Resets the kernel's record of the peak.
    fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    let count = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    let megabytes = peak.ok_or("the peak is not stated")?.parse::<u64>()? / 1024;
    println!("| {what} | {count} | {seconds:.2} | {:.0} | {megabytes} |", count as f64 / seconds);
    Ok(())
}

/// Repeats unmeasured programs until there are `records`, each with a time of its own.
fn write_with_times(programs: &Path, log: &Path, records: usize) -> Result {
    let (text, mut file) = (fs::read_to_string(programs)?, BufWriter::new(File::create(log)?));
    let (trials, definitions): (Vec<&str>, Vec<&str>) =
        text.lines().partition(|line| line.contains("\"unmeasured\"") || line.contains("[[0.0],"));
    definitions.iter().try_for_each(|line| writeln!(file, "{line}"))?;
    for (number, line) in trials.iter().cycle().take(records).enumerate() {
        let seconds = 1e-3 + (number * 7919 % 100_003) as f64 * 1e-8;
        let ours =
            format!("\"timed\",\"seconds\":{seconds},\"samples\":[{seconds},{seconds},{seconds}]");
        let timed = line.replacen("\"unmeasured\"", &ours, 1);
        writeln!(file, "{}", timed.replacen("[[0.0],", &format!("[[{seconds}],"), 1))?;
    }
    Ok(file.flush()?)
}
