//! Builds `dense.tasks` into a static library, from the log that `TUNE_LOG` names if it is set.

use std::env;
use std::error::Error;

use tune_driver::Build;

const TASKS: &str = "../c/dense.tasks";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={TASKS}");
    println!("cargo::rerun-if-env-changed=TUNE_LOG");
    // The library is for the CPU that was tuned, or with no log for this one. To name another:
    // `build.target = Some("llvm -mcpu=core-avx2".into())`.
    let mut build = Build::new(TASKS);
    if let Ok(log) = env::var("TUNE_LOG") {
        println!("cargo::rerun-if-changed={log}");
        build.logs.push(log.into());
        build.strict = true;
    }

    let folder = env::var("OUT_DIR")?;
    let report = build.compile(format!("{folder}/libdense.a"))?;
    for warning in report.warnings {
        println!("cargo::warning={warning}");
    }
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rustc-link-lib=static=dense");
    Ok(())
}
