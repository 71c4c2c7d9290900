//! How compiling CUDA scales with threads and with processes: `cargo bench --bench compiling`.
//!
//! It compiles the same sampled programs of the operator suite for Xavier each way, in turn.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use tune_codegen::Source;
use tune_driver::{Compiler, CompilerOptions};
use tune_files::{InputOptions, load_inputs};
use tune_fleet::{Compilers, DeviceOptions};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;
use tune_testing::repository;

const PROGRAMS_PER_TASK: usize = 8;
const ROUNDS: usize = 5;

fn programs_per_second(compiler: &Compiler, sources: &[Source]) -> Result<f64, Box<dyn Error>> {
    let began = Instant::now();
    for result in compiler.compile_all(sources, &|| false) {
        result.ok_or("a program was not compiled")??;
    }
    Ok(sources.len() as f64 / began.elapsed().as_secs_f64())
}

fn main() -> Result<(), Box<dyn Error>> {
    let target: Target = "nvidia/jetson-agx-xavier".parse()?;
    let suite = load_inputs(&[repository("benches/operators.tasks")], &InputOptions::default())?;
    let (mut sources, mut rng) = (Vec::new(), SmallRng::seed_from_u64(0));
    for weighted in &suite.workload.tasks {
        let space = Space::new(weighted.task.clone(), &target, SpaceKind::Full);
        for _ in 0..PROGRAMS_PER_TASK {
            sources.push(Compiler::printer(&target).print(&space.sample(&mut rng).state)?);
        }
    }
    let cores = rayon::current_num_threads();
    let ways = [
        (0, format!("{cores} threads")),
        (1, "1 process".into()),
        (cores, format!("{cores} processes")),
    ];
    let mut compilers = Vec::new();
    for (processes, _) in &ways {
        let links =
            DeviceOptions { local_worker: env!("CARGO_BIN_EXE_tune").into(), ..Default::default() };
        let workers =
            Some(Arc::new(Compilers { local: Some(*processes), others: Vec::new(), links }) as _);
        compilers.push((
            Compiler::new(&target, &CompilerOptions { workers, ..Default::default() })?,
            Vec::new(),
        ));
    }
    for _ in 0..ROUNDS {
        for (compiler, rates) in &mut compilers {
            rates.push(programs_per_second(compiler, &sources)?);
        }
    }
    compilers.iter_mut().for_each(|(_, rates)| rates.sort_by(f64::total_cmp));
    println!("{}\n", compilers[0].0.backend().compiler()?.release);
    println!("| On | Programs a second, median | Lowest | Over one process |\n|---|---|---|---|");
    for ((_, way), (_, rates)) in ways.iter().zip(&compilers) {
        let (median, alone) = (rates[ROUNDS / 2], compilers[1].1[ROUNDS / 2]);
        println!("| {way} | {median:.2} | {:.2} | {:.2} |", rates[0], median / alone);
    }
    Ok(())
}
