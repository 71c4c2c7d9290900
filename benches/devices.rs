//! How busy one host keeps many devices: `cargo bench --bench devices [-- SECONDS [DEVICES]...]`.
//!
//! The real `tune` searches, and first compiles too. Then it is given a compile worker for every two
//! devices. Each device and each such worker is this program as a simulation, which takes its time
//! without using the CPU. The kernel times that it reports are made up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs, thread};

use tune_backend::{Compiled, MachineCode};
use tune_measure::{Argument, Compile, Executor, Identity, Loaded, Setup};
use tune_records::{Failure, FailureKind};
use tune_target::Cpu;
use tune_toolchain::Llvm;

const TRIAL: Duration = Duration::from_millis(50);
/// About what LLVM takes over one of these tasks' programs.
const COMPILING: Duration = Duration::from_millis(20);

const TASKS: &str = "
task dense
  input X: float32[64, 256]
  constant W: float32[256, 256]
  output Y[i: 64, j: 256] = sum(k: 256; X[i, k] * W[j, k])

task convolution
  input X: float32[30, 30, 64]
  constant W: float32[3, 3, 64, 64]
  S[y: 28, x: 28, f: 64] = sum(r: 3, s: 3, c: 64; X[y + r, x + s, c] * W[r, s, c, f])
  output Y[y: 28, x: 28, f: 64] = max(S[y, x, f], 0)

task depthwise
  input X: float32[30, 30, 96]
  constant W: float32[3, 3, 96]
  output Y[y: 28, x: 28, c: 96] = sum(r: 3, s: 3; X[y + r, x + s, c] * W[r, s, c])
";

/// By argument; an input's is empty.
type Outputs = Rc<Vec<Vec<u8>>>;

/// Runs a task's first program, and gives its outputs for every later one.
struct Simulated {
    real: Box<dyn Executor>,
    outputs: RefCell<HashMap<u64, Outputs>>,
}

struct Trial {
    outputs: Outputs,
    seconds: f64,
}

impl Executor for Simulated {
    fn identity(&self) -> Identity {
        Identity { name: "simulated".into(), boot: "elsewhere".into(), ..self.real.identity() }
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        let mut known = self.outputs.borrow_mut();
        if let Some(outputs) = known.get(&setup.key) {
            let mut hasher = DefaultHasher::new();
            program.hash(&mut hasher);
            let seconds = 1e-3 * (1.0 + (hasher.finish() % 1000) as f64 / 1000.0);
            return Ok(Box::new(Trial { outputs: outputs.clone(), seconds }));
        }
        let program = Compiled { code: really_compiled(&program.code)?, ..program.clone() };
        let mut loaded = self.real.load(&program, setup)?;
        let seconds = loaded.run()?;
        let output = |(position, argument): (usize, &Argument)| match argument {
            Argument::Output => loaded.output(position).to_vec(),
            _ => Vec::new(),
        };
        let outputs = Rc::new(setup.arguments.iter().enumerate().map(output).collect::<Vec<_>>());
        known.insert(setup.key, outputs.clone());
        Ok(Box::new(Trial { outputs, seconds }))
    }
}

/// A simulated compiler hands the text back.
fn simulated_compiler(_real: Compile) -> Compile {
    Box::new(|source| {
        thread::sleep(COMPILING);
        Ok(MachineCode { bytes: source.text.clone().into(), spilled_bytes: 0 })
    })
}

fn really_compiled(code: &[u8]) -> Result<Vec<u8>, Failure> {
    let Some(text) = str::from_utf8(code).ok().filter(|text| text.starts_with("define")) else {
        return Ok(code.into());
    };
    let compiled = Llvm::load(None).and_then(|llvm| llvm.compile(text, &Cpu::host()));
    compiled.map_err(|error| FailureKind::Crashed.because(error))
}

impl Loaded for Trial {
    fn run(&mut self) -> Result<f64, Failure> {
        thread::sleep(TRIAL);
        Ok(self.seconds)
    }

    fn output(&self, position: usize) -> &[u8] {
        &self.outputs[position]
    }

    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        Ok(self.seconds * f64::from(runs))
    }
}

fn trials_per_second(devices: u32, compilers: u32, seconds: u32) -> Result<f64, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("three.tasks"), TASKS)?;
    let mut tune = Command::new(env!("CARGO_BIN_EXE_tune"));
    tune.current_dir(&folder).args(["three.tasks", "--json", "--time", &seconds.to_string()]);
    tune.arg("--worker-path").arg(env::current_exe()?);
    tune.args((0..compilers).map(|_| "--compile-on=exec:env"));
    let output = tune.args((0..devices).map(|_| "--device=exec:env")).output()?;
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
    let number = |name: &str| report[name].as_f64().ok_or("tune's report lacks a field");
    Ok(number("trials")? / number("seconds")?)
}

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().nth(1).as_deref() == Some("worker") {
        let simulate = |real| Box::new(Simulated { real, outputs: RefCell::default() }) as _;
        return Ok(tune_measure::serve_with(simulate, simulated_compiler)?);
    }
    let numbers: Vec<u32> = env::args().filter_map(|argument| argument.parse().ok()).collect();
    let seconds = numbers.first().copied().unwrap_or(30);
    let counts = numbers.get(1..).filter(|rest| !rest.is_empty()).unwrap_or(&[1, 4, 8, 32]);
    println!(
        "| Devices | Compile workers | Trials a second | Busy with trials |\n|---|---|---|---|"
    );
    for &devices in counts {
        for compilers in [0, devices.div_ceil(2)] {
            let rate = trials_per_second(devices, compilers, seconds)?;
            let busy = 100.0 * rate * TRIAL.as_secs_f64() / f64::from(devices);
            println!("| {devices} | {compilers} | {rate:.0} | {busy:.0}% |");
        }
    }
    Ok(())
}
