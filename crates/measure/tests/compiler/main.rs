//! Holds the CPU compiler, from steps to machine code, to the evaluator.

mod kernels;
mod math;
mod properties;
mod random_steps;

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, thread};

use tune_backend::Compiled;
use tune_codegen::print_llvm;
use tune_ir::{Array, Task};
use tune_measure::{ExecutorKind, run_here};
use tune_schedule::{LowerError, State, lower};
use tune_target::{Cpu, Isa, Target};
use tune_testing::{Case, mismatch, random_inputs, random_sizes};
use tune_toolchain::Llvm;

static LLVM: LazyLock<Llvm> = LazyLock::new(|| Llvm::load(None).unwrap());

fn cpu(target: &str) -> Cpu {
    target.parse::<Target>().unwrap().with_threads(2).cpu().unwrap().clone()
}

/// This machine's processor, and the narrower ones whose code it can run.
fn runnable_cpus() -> Vec<Cpu> {
    let host = cpu("llvm");
    let narrower = match host.isa {
        Isa::Avx512 => &["llvm -mcpu=core-avx2", "llvm -mcpu=x86-64"][..],
        Isa::Avx2 => &["llvm -mcpu=x86-64"],
        _ => &[],
    };
    std::iter::once(host).chain(narrower.iter().map(|target| cpu(target))).collect()
}

fn compile(state: &State, cpu: &Cpu) -> Result<Compiled, LowerError> {
    let program = lower(state, &Target::Cpu(cpu.clone()))?;
    let source = print_llvm(&program, cpu, "kernel");
    let code = LLVM.compile(&source.text, cpu).unwrap_or_else(|error| panic!("{error}\n{program}"));
    Ok(Compiled { manifest: source.manifest, code })
}

fn run(task: &Task, state: &State, cpu: &Cpu, inputs: &[Array]) -> Result<Vec<Array>, String> {
    let compiled = compile(state, cpu).map_err(|error| error.to_string())?;
    run_here(ExecutorKind::Cpu, 2, task, &compiled, inputs)
        .map_err(|outcome| format!("{outcome:?}"))
}

/// A kernel that leaves its buffers ends the process before anything is printed, so the case is
/// kept in `target/tmp/TEST.case` until it has passed.
fn assert_right(case: &Case) {
    let test = thread::current().name().unwrap_or("main").replace("::", "-");
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test + ".case");
    fs::write(&file, case.to_string()).unwrap();
    case.check(|Case { name, task, target, state }| {
        let Compiled { manifest, code } = compile(state, target.cpu().unwrap()).unwrap();
        for (sizes, task) in random_sizes(task) {
            let compiled = Compiled {
                manifest: manifest.clone().at(std::slice::from_ref(&sizes)),
                code: code.clone(),
            };
            let inputs = random_inputs(&task, 1);
            let fault = run_here(ExecutorKind::Cpu, 2, &task, &compiled, &inputs).map_or_else(
                |it| Some(format!("{it:?}")),
                |outputs| mismatch(&task, &inputs, &outputs),
            );
            if let Some(fault) = fault {
                let loops =
                    lower(state, target).map(|program| program.to_string()).unwrap_or_default();
                panic!("{name} at {sizes:?}: {fault}\n{loops:.5000}");
            }
        }
    });
    fs::remove_file(file).unwrap();
}

fn assert_compiles(case: &Case) {
    case.check(|it| {
        assert!(!compile(&it.state, it.target.cpu().unwrap()).unwrap().code.is_empty())
    });
}
