//! Builds `dense.tasks` into a static library, from the log that `TUNE_LOG` names if it is set.

use std::env;
use std::error::Error;
use std::path::PathBuf;

use tune_driver::logs::BestRecords;
use tune_driver::{BuildOptions, InputOptions, build_library, load_inputs};

const TASKS: &str = "../c/dense.tasks";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={TASKS}");
    println!("cargo::rerun-if-env-changed=TUNE_LOG");
    let loaded = load_inputs(&[TASKS.into()], &InputOptions::default())?;
    let mut records = None;
    if let Ok(log) = env::var("TUNE_LOG") {
        println!("cargo::rerun-if-changed={log}");
        records = Some(BestRecords::read(&[log.into()], Some(&loaded.workload))?);
    }

    // `llvm` is this machine's CPU. Name the one that you deploy to: `llvm -mcpu=core-avx2`.
    let options = BuildOptions { strict: records.is_some(), ..BuildOptions::new("llvm".parse()?) };
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let report = build_library(&loaded, records.as_ref(), &options, &folder.join("libdense.a"))?;
    for warning in report.warnings {
        println!("cargo::warning={warning}");
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=dense");
    Ok(())
}
