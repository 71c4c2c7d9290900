//! A cubin's machine code as text, by NVIDIA's `nvdisasm`.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use super::locate;

/// `nvdisasm` 13 has dropped Volta, whose instructions Turing encodes alike.
const OLDEST_IN_EVERY_VERSION: u32 = 75;

/// One kernel's instructions. Addresses count on from the kernel before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSass {
    pub symbol: String,
    /// Each with its address, and such as `@P0 LDG.E.128 R4, [R2]`.
    pub instructions: Vec<(usize, String)>,
}

/// Runs the `nvdisasm` that `TUNE_NVDISASM` names, or else one from where NVRTC is looked for.
/// It takes a third of a second to start, so one run lists the kernels of all the cubins.
pub fn disassemble(cubins: &[&[u8]], arch: u32) -> Result<Vec<Vec<KernelSass>>> {
    let program = locate::disassembler().context(
        "SASS needs nvdisasm, and none was found; install the CUDA toolkit or run \
         `pip install nvidia-cuda-nvdisasm`, or name the program in TUNE_NVDISASM",
    )?;
    let mut code = Vec::new();
    let gathered = cubins.iter().map(|cubin| append_kernels(cubin, &mut code));
    let modules =
        gathered.collect::<object::Result<Vec<_>>>().context("the cubin is unreadable")?;
    let failed = || program.display().to_string();
    let folder = crate::Scratch::new().with_context(failed)?;
    let file = folder.path().join("code");
    std::fs::write(&file, &code).with_context(failed)?;
    let read_as = if matches!(arch, 70 | 72) { OLDEST_IN_EVERY_VERSION } else { arch };
    let mut command = Command::new(&program);
    let output = command.arg(format!("--binary=SM{read_as}")).arg(&file).output();
    let output = output.with_context(failed)?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}: {}", failed(), said.trim());
    let listing = String::from_utf8_lossy(&output.stdout);
    let instructions: Vec<(usize, String)> = listing.lines().filter_map(instruction).collect();
    let position = |address| instructions.partition_point(|it| it.0 < address);
    let kernel = |(symbol, Range { start, end })| KernelSass {
        symbol,
        instructions: instructions[position(start)..position(end)].to_vec(),
    };
    Ok(modules.into_iter().map(|symbols| symbols.into_iter().map(kernel).collect()).collect())
}

/// Gives each kernel's name and its addresses in `code`.
fn append_kernels(cubin: &[u8], code: &mut Vec<u8>) -> object::Result<Vec<(String, Range<usize>)>> {
    let mut symbols = Vec::new();
    for section in object::File::parse(cubin)?.sections() {
        if let Some(symbol) = section.name()?.strip_prefix(".text.") {
            let start = code.len();
            code.extend(section.data()?);
            symbols.push((symbol.to_owned(), start..code.len()));
        }
    }
    symbols.sort_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)));
    Ok(symbols)
}

/// Reads a line such as `/*0020*/ S2R R6, SR_CTAID.X ;`.
fn instruction(line: &str) -> Option<(usize, String)> {
    let (address, text) = line.trim().strip_prefix("/*")?.split_once("*/")?;
    Some((usize::from_str_radix(address, 16).ok()?, text.trim_end_matches(';').trim().to_owned()))
}

impl std::fmt::Display for KernelSass {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{}:", self.symbol)?;
        let mut instructions = self.instructions.iter();
        instructions.try_for_each(|(address, text)| writeln!(f, "  /*{address:04x}*/  {text} ;"))
    }
}
