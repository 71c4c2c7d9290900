//! What a device says about itself.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;

use serde::{Deserialize, Serialize};
use tune_target::{Architecture, Cpu, Machine};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The name of the processor that runs the kernels, such as `Tesla V100-SXM2-16GB`.
    pub name: String,
    pub machine: Machine,
    /// The CUDA driver's version: 11040 for 11.4.
    pub driver_version: Option<u32>,
    /// Settings that move timings, such as a Jetson's power mode.
    pub settings: BTreeMap<String, String>,
    /// An emulator checks answers and gives no times.
    pub emulated: bool,
    pub warnings: Vec<String>,
    /// The same for all processes on one running machine, even in containers.
    pub boot: String,
}

impl Identity {
    /// This machine's CPU.
    pub fn host() -> Identity {
        let emulated = runs_under_emulator();
        let name = match emulated {
            true => format!("emulated {}", Architecture::HOST.name()),
            false => Cpu::host_model(),
        };
        Identity {
            name,
            machine: Machine::host(),
            driver_version: None,
            settings: BTreeMap::new(),
            emulated,
            warnings: Vec::new(),
            boot: boot(),
        }
    }

    /// Why times from `other` cannot be ranked against this device's, if they cannot.
    pub fn difference(&self, other: &Identity) -> Option<String> {
        let same_hardware = match &self.machine.gpu {
            Some(_) => self.machine.gpu == other.machine.gpu,
            None => self.machine.cpu == other.machine.cpu,
        };
        let alike = same_hardware && self.name == other.name && self.settings == other.settings;
        (!alike).then(|| format!("it is {}, and the run is on {}", other.summary(), self.summary()))
    }

    fn summary(&self) -> String {
        let mut parts = vec![match &self.machine.gpu {
            Some(gpu) => format!("{} SMs at {} GHz", gpu.multiprocessors, gpu.gigahertz),
            None => self.machine.cpu.to_string(),
        }];
        parts.extend(self.settings.iter().map(|(name, value)| format!("{name} {value}")));
        format!("{} ({})", self.name, parts.join(", "))
    }
}

/// qemu-user disguises `/proc/self/exe`, but this path still leads to the emulator itself.
fn runs_under_emulator() -> bool {
    let mut header = [0; 20];
    let read =
        fs::File::open("/proc/thread-self/exe").and_then(|mut it| it.read_exact(&mut header));
    read.is_ok() && architecture_of_program(&header) != Some(Architecture::HOST)
}

/// Reads the start of an ELF file.
pub fn architecture_of_program(header: &[u8]) -> Option<Architecture> {
    let machine = header.strip_prefix(b"\x7fELF")?.get(14..)?.first_chunk()?;
    match u16::from_le_bytes(*machine) {
        libc::EM_X86_64 => Some(Architecture::X86_64),
        libc::EM_AARCH64 => Some(Architecture::Aarch64),
        _ => None,
    }
}

/// This machine's [`Identity::boot`].
pub fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
