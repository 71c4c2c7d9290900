//! Runs CUDA C on the CPU to check it. It never yields a time.
//!
//! The host's C++ compiler compiles the unchanged text after `device.h`, and links it with
//! `machine.c`, which runs threads as fibers and sees every memory access.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_int, c_void};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use libloading::Library;

use crate::Scratch;

#[cfg(test)]
mod tests;

const DEVICE_HEADER: &str = include_str!("device.h");
const SUPPORT: [(&str, &str); 4] = [
    ("machine.h", include_str!("machine.h")),
    ("machine.c", include_str!("machine.c")),
    ("driver.c", include_str!("driver.c")),
    ("tensor_cores.h", include_str!("tensor_cores.h")),
];

const COMMON_FLAGS: [&str; 5] = ["-O1", "-fPIC", "-fvisibility=hidden", "-pipe", "-w"];
const KERNEL_FLAGS: [&str; 8] = [
    "-std=c++17",
    "-fsanitize=thread,bounds,alignment",
    "-fno-sanitize-recover=all",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fwrapv",
    "-fno-math-errno",
    "-ffp-contract=off",
];

#[derive(Debug, thiserror::Error)]
pub enum EmulatorError {
    #[error("emulation needs a C++ compiler, and `{compiler}` did not start: {cause}; set CXX")]
    NoCompiler { compiler: String, cause: io::Error },
    #[error("the C++ compiler refused the code to emulate:\n{0}")]
    Compile(String),
    #[error("cannot write the emulator's temporary files: {0}")]
    Files(#[from] io::Error),
    #[error("cannot load the emulated kernels: {0}")]
    Load(#[from] libloading::Error),
}

/// Something that a kernel did and a GPU would not forgive, such as a race.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kernel}: {cause}")]
pub struct Fault {
    pub kernel: String,
    pub cause: String,
}

/// Compiles CUDA C for the CPU, with `c++` or the compiler that `CXX` names.
pub struct Emulator {
    compiler: OsString,
    /// `machine.c`, compiled. It is kept in memory so that a killed worker leaves no files.
    machine: Vec<u8>,
}

const AS_DRIVER: &[&str] = &["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-x", "c", "driver.c"];

impl Emulator {
    pub fn new() -> Result<Emulator, EmulatorError> {
        let compiler = std::env::var_os("CXX").unwrap_or_else(|| "c++".into());
        let mut emulator = Emulator { compiler, machine: Vec::new() };
        let folder = folder_with_support()?;
        run(emulator.command(&folder).args(["-c", "-x", "c", "machine.c"]))?;
        emulator.machine = fs::read(folder.path().join("machine.o"))?;
        Ok(emulator)
    }

    pub fn compile(&self, text: &str) -> Result<EmulatedModule, EmulatorError> {
        load(&self.link(&[text], &[])?)
    }

    /// Loads a stand-in for `libcuda.so.1` that runs these kernels in place of any machine code.
    /// A library that opens the driver while the result lives gets the stand-in.
    pub fn stand_in_for_driver(&self, texts: &[&str]) -> Result<EmulatedModule, EmulatorError> {
        load(&self.link(texts, AS_DRIVER)?)
    }

    /// Writes that stand-in as `libcuda.so.1` in a folder, for another process to load.
    pub fn write_stand_in(&self, texts: &[&str], folder: &Path) -> Result<(), EmulatorError> {
        let linked = self.link(texts, AS_DRIVER)?;
        fs::copy(linked.path().join("kernels.so"), folder.join("libcuda.so.1"))?;
        Ok(())
    }

    fn link(&self, texts: &[&str], extra: &[&str]) -> Result<Scratch, EmulatorError> {
        let folder = folder_with_support()?;
        fs::write(folder.path().join("machine.o"), &self.machine)?;
        let mut link = self.command(&folder);
        link.args(["-shared", "-nodefaultlibs", "machine.o"]);
        for (number, text) in texts.iter().enumerate() {
            let source = format!("kernels{number}.cc");
            fs::write(
                folder.path().join(&source),
                format!("{DEVICE_HEADER}{text}\n{}", entry_points(text)),
            )?;
            run(self.command(&folder).args(KERNEL_FLAGS).args(["-c", &source]))?;
            link.arg(format!("kernels{number}.o"));
        }
        run(link.args(extra).args(["-lm", "-lc", "-lgcc", "-o", "kernels.so"]))?;
        Ok(folder)
    }

    fn command(&self, folder: &Scratch) -> Command {
        let mut command = Command::new(&self.compiler);
        command.current_dir(folder).args(COMMON_FLAGS);
        command
    }
}

fn load(folder: &Scratch) -> Result<EmulatedModule, EmulatorError> {
    // SAFETY: the library's initialisers only call the empty `__tsan_init`.
    let library = unsafe { Library::new(folder.path().join("kernels.so")) }?;
    Ok(EmulatedModule { library })
}

fn folder_with_support() -> io::Result<Scratch> {
    let folder = Scratch::new()?;
    SUPPORT.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

fn run(command: &mut Command) -> Result<(), EmulatorError> {
    let compiler = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|cause| EmulatorError::NoCompiler { compiler, cause })?;
    if output.status.success() {
        return Ok(());
    }
    Err(EmulatorError::Compile(String::from_utf8_lossy(&output.stderr).into_owned()))
}

/// For each kernel of the text, a function that calls it with an array of pointers.
fn entry_points(text: &str) -> String {
    let mut entries = String::new();
    for kernel in text.split("extern \"C\" __global__").skip(1) {
        let signature = kernel.split('{').next().unwrap_or(kernel);
        let Some((head, parameters)) = signature.rsplit_once('(') else { continue };
        let name = head.split_whitespace().next_back().unwrap_or(head);
        let count = parameters.split(',').filter(|it| it.contains(char::is_alphabetic)).count();
        let arguments: Vec<String> = (0..count).map(|position| format!("p[{position}]")).collect();
        let _ = writeln!(entries, "EMULATED_ENTRY({name}, {count}, {})", arguments.join(", "));
    }
    entries
}

#[repr(C)]
struct Region {
    start: *mut u8,
    bytes: usize,
}

/// As in `machine.h`.
#[repr(C)]
struct Launch {
    entry: *mut c_void,
    arguments: *const *mut u8,
    regions: *const Region,
    region_count: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    fault: [u8; 256],
}

/// Kernels that are ready to run on the CPU.
pub struct EmulatedModule {
    library: Library,
}

impl EmulatedModule {
    /// Runs a kernel whose parameters are `buffers`, each aligned to 16 bytes as on a GPU, and then
    /// `sizes`. It gets `shared_bytes` beside the shared memory that it declares.
    pub fn launch(
        &mut self,
        kernel: &str,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: usize,
        (buffers, sizes): (&mut [&mut [u8]], &[i64]),
    ) -> Result<(), Fault> {
        let fault = |cause: &str| Fault { kernel: kernel.to_owned(), cause: cause.to_owned() };
        let address = |name: &str| {
            // SAFETY: any symbol has an address.
            let symbol = unsafe { self.library.get::<*mut c_void>(name) };
            symbol.map(|symbol| *symbol).map_err(|_| fault("there is no such kernel"))
        };
        // SAFETY: `EMULATED_ENTRY` defines this int.
        let count = unsafe { *address(&format!("emulated_count_{kernel}"))?.cast::<c_int>() };
        if count as usize != buffers.len() + sizes.len() {
            return Err(fault(&format!(
                "it takes {count} arguments, not {}",
                buffers.len() + sizes.len()
            )));
        }
        let region =
            |buffer: &mut &mut [u8]| Region { start: buffer.as_mut_ptr(), bytes: buffer.len() };
        let regions: Vec<Region> = buffers.iter_mut().map(region).collect();
        let arguments: Vec<*mut u8> = regions
            .iter()
            .map(|region| region.start)
            .chain(sizes.iter().map(|size| crate::size_argument(*size)))
            .collect();
        let mut launch = Launch {
            entry: address(&format!("emulated_entry_{kernel}"))?,
            arguments: arguments.as_ptr(),
            regions: regions.as_ptr(),
            region_count: regions.len(),
            grid,
            block,
            shared_bytes: shared_bytes as u32,
            fault: [0; 256],
        };
        type Run = unsafe extern "C" fn(*mut Launch);
        // SAFETY: the machine stops the kernel before any access outside the buffers, and `&mut
        // self` keeps other threads away from its static state.
        unsafe {
            std::mem::transmute::<*mut c_void, Run>(address("emulated_launch")?)(&mut launch)
        };
        match CStr::from_bytes_until_nul(&launch.fault).unwrap_or_default() {
            none if none.is_empty() => Ok(()),
            cause => Err(fault(&cause.to_string_lossy())),
        }
    }
}
