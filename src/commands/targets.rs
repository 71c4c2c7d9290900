//! `tune targets`: known targets, and what this machine can compile and run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::process::Command;
use std::sync::Arc;

use serde::Serialize;
use tune_backend::{Tools, backend_for};
use tune_files::{Error, Hint, Result};
use tune_fleet::{DeviceOptions, Devices};
use tune_target::{Architecture, Execution, Target, cpu_names, tags};

use crate::commands::Status;
use crate::hints::advice;
use crate::options::{CompilerFlags, DeviceFlags};
use crate::output::{Output, table};

/// Its compiler is looked for where no GPU is found.
const USUAL_GPU: &str = "nvidia/nvidia-v100";
const PORTABLE_TARGETS: &str = "
wasm [-mattr=+relaxed-simd] [-num-cores=N]
  A JavaScript module for Node and browsers. Building needs libLLVM, and measuring needs Node.
vulkan [-max-threads-per-block=N] [-max-shared-memory-per-block=BYTES]
  A C library for any vendor's GPU. Building needs a C compiler, and running needs a driver for Vulkan 1.1.
webgpu, with the same options
  A JavaScript module for a browser's GPU. Building needs nothing more, and measuring needs Vulkan.
";
const NAMES_PER_LINE: usize = 6;

/// Lists known targets, and what this machine can compile and run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tune targets\n  tune targets --device ssh://jetson")]
pub struct Args {
    #[command(flatten)]
    compilers: CompilerFlags,

    #[command(flatten)]
    device: DeviceFlags,
}

#[derive(Serialize)]
struct Report {
    tags: BTreeMap<String, Target>,
    /// The values of `-mcpu`, by architecture.
    processors: BTreeMap<&'static str, Vec<&'static str>>,
    llvm: Ability,
    nvrtc: Ability,
    /// The C compiler that links libraries for this machine.
    linker: Ability,
    /// The C++ compiler behind `--device emulate`.
    emulator: Ability,
    cpu: Ability,
    gpu: Ability,
    /// Whether these can be measured. Building for them needs no device.
    wasm: Ability,
    vulkan: Ability,
    webgpu: Ability,
}

#[derive(Serialize)]
struct Ability {
    available: bool,
    /// What it is, or why it is missing.
    detail: String,
}

impl From<Result<String>> for Ability {
    fn from(found: Result<String>) -> Ability {
        let explained = |error: Error| match error.hint.clone() {
            Some(hint) => format!("{error}; {}", advice(hint)),
            None => error.to_string(),
        };
        Ability { available: found.is_ok(), detail: found.unwrap_or_else(explained) }
    }
}

pub fn run(args: Args, output: &Output) -> Result<Status> {
    let open = |kind: &str, options| args.device.open(&kind.parse().map_err(Error::bug)?, options);
    let describe = |devices: Devices| format!("{}: {}", devices.identity().name, devices.target());
    let cpu = open("llvm", args.device.options())?;
    let quietly =
        DeviceOptions { notice: Arc::new(|_| {}), copy_worker: None, ..args.device.options() };
    let [gpu, wasm, vulkan] = ["cuda", "wasm", "vulkan"].map(|kind| open(kind, quietly.clone()));
    let webgpu = Ability {
        available: vulkan.is_ok(),
        detail: format!(
            "it is measured {} `vulkan`, and runs in a browser",
            if vulkan.is_ok() { "on the device of" } else { "only with a device for" }
        ),
    };
    let compiler = |target: &Target, driver| -> Ability {
        let found =
            backend_for(target, Tools { driver, ..args.compilers.options().tools }).compiler();
        let found = found.map_err(|cause| Error::failed(cause).hint(Hint::CompilerLibrary));
        found.map(|it| format!("{}, {}", it.release, it.library.display())).into()
    };
    let nvrtc = match &gpu {
        Ok(gpu) => compiler(gpu.target(), gpu.identity().driver_version),
        Err(_) => compiler(&USUAL_GPU.parse().map_err(Error::bug)?, None),
    };
    let cxx = std::env::var_os("CXX").unwrap_or("c++".into());
    let with_target = |tag: String| Ok((tag.clone(), tag.parse().map_err(Error::bug)?));
    let with_names = |it: Architecture| (it.name(), cpu_names(it).collect());
    let report = Report {
        tags: tags().map(with_target).collect::<Result<_>>()?,
        processors: [Architecture::X86_64, Architecture::Aarch64].map(with_names).into(),
        llvm: compiler(cpu.target(), None),
        nvrtc,
        linker: compiler_version("cc".as_ref(), "install gcc, or name one with --cross-compiler"),
        emulator: compiler_version(&cxx, "install g++, or name one in CXX"),
        cpu: Ability { available: true, detail: describe(cpu) },
        gpu: gpu.map(describe).into(),
        wasm: wasm.map(describe).into(),
        vulkan: vulkan.map(describe).into(),
        webgpu,
    };
    output.result(&report, text(&report))?;
    Ok(Status::Done)
}

fn compiler_version(program: &OsStr, remedy: &str) -> Ability {
    let first_line = |said: &[u8]| String::from_utf8_lossy(said).lines().take(1).collect();
    let asked = Command::new(program).arg("--version").output();
    asked
        .map(|output| first_line(&output.stdout))
        .map_err(|cause| format!("`{}` does not start: {cause}; {remedy}", program.display()))
        .map_err(Error::failed)
        .into()
}

fn text(report: &Report) -> String {
    let row = |(tag, target): (&String, &Target)| match target.execution() {
        Execution::Threads(cpu) => {
            vec![tag.clone(), format!("{}, {} core(s)", cpu.name, cpu.threads)]
        }
        Execution::Simt(gpu) => {
            let host = gpu.host.as_ref().map(|host| format!(", {} host", host.name));
            let (instructions, count) = (target.instruction_set(), gpu.multiprocessors);
            vec![tag.clone(), format!("{instructions}, {count} SM(s){}", host.unwrap_or_default())]
        }
    };
    let mut text = table(&report.tags.iter().map(row).collect::<Vec<_>>(), &[0, 1]);
    for (architecture, names) in &report.processors {
        let lines: Vec<String> = names.chunks(NAMES_PER_LINE).map(|line| line.join(" ")).collect();
        let _ = writeln!(text, "\nllvm -mcpu=NAME, for {architecture}:\n  {}", lines.join("\n  "));
    }
    text += PORTABLE_TARGETS;
    let abilities = [
        ("compiles for CPUs", &report.llvm),
        ("compiles for GPUs", &report.nvrtc),
        ("builds libraries", &report.linker),
        ("emulates GPUs", &report.emulator),
        ("runs `llvm`", &report.cpu),
        ("runs `cuda`", &report.gpu),
        ("runs `wasm`", &report.wasm),
        ("runs `vulkan`", &report.vulkan),
        ("measures `webgpu`", &report.webgpu),
    ];
    let row = |(what, ability): (&str, &Ability)| {
        vec![
            what.into(),
            if ability.available { "yes" } else { "no" }.into(),
            ability.detail.clone(),
        ]
    };
    text + "\n" + &table(&abilities.map(row), &[0, 1, 2])
}
