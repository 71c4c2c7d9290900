//! What the GPU is, and on a Jetson how it is clocked.

use std::fs;
use std::path::Path;

use tune_target::Gpu;

use super::api::Attribute;
use super::driver::{Device, DriverError};
use crate::Identity;

/// The device's numbers. The driver does not tell the lanes of an SM, which go by architecture.
pub fn describe(device: &Device) -> Result<Option<Gpu>, DriverError> {
    use Attribute::*;
    let get = |attribute| device.attribute(attribute);
    let arch = 10 * get(Major)? + get(Minor)?;
    let (multiprocessors, gigahertz) = (get(Multiprocessors)?, get(Kilohertz)? as f64 * 1e-6);
    let Some(typical) = Gpu::most_like(arch as u32, multiprocessors, gigahertz) else {
        return Ok(None);
    };
    // Memory transfers twice a cycle.
    let memory_bits_per_second = 2e3 * get(MemoryKilohertz)? as f64 * get(MemoryBusBits)? as f64;
    let memory_gigabytes_per_second = match get(IsIntegrated)? {
        0 if memory_bits_per_second > 0.0 => memory_bits_per_second / 8e9,
        // A Jetson's driver does not report the clock of the memory that it shares with the CPU.
        _ => typical.memory_gigabytes_per_second,
    };
    Ok(Some(Gpu {
        multiprocessors,
        gigahertz,
        memory_gigabytes_per_second,
        l2_bytes: get(L2Bytes)?,
        shared_bytes_per_block: get(SharedBytesPerBlock)?,
        shared_bytes_per_multiprocessor: get(SharedBytesPerMultiprocessor)?,
        registers_per_block: get(RegistersPerBlock)?,
        threads_per_block: get(ThreadsPerBlock)?,
        threads_per_multiprocessor: get(ThreadsPerMultiprocessor)?,
        ..typical
    }))
}

/// The devfreq devices of the GPUs of Xavier, and of Orin under JetPack 5 and 6.
const JETSON_GPUS: [&str; 3] = ["17000000.gv11b", "17000000.ga10b", "17000000.gpu"];

/// The settings that move a Jetson's timings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JetsonClocks {
    /// The number that `nvpmodel -m` set.
    pub power_mode: Option<u32>,
    /// The range that the governor may move the GPU's clock in. `jetson_clocks` closes it.
    pub lowest_megahertz: u64,
    pub highest_megahertz: u64,
}

impl JetsonClocks {
    /// Reads them below the file system's `root`. Any other machine has none.
    pub fn read(root: &Path) -> Option<JetsonClocks> {
        let folders = JETSON_GPUS.map(|name| root.join("sys/class/devfreq").join(name));
        let folder = folders.into_iter().find(|folder| folder.exists())?;
        let megahertz = |file: &str| {
            let hertz: u64 = fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()?;
            Some(hertz / 1_000_000)
        };
        let status = fs::read_to_string(root.join("var/lib/nvpmodel/status")).unwrap_or_default();
        let mode = status.split_whitespace().find_map(|field| field.strip_prefix("pmode:"));
        Some(JetsonClocks {
            power_mode: mode.and_then(|mode| mode.parse().ok()),
            lowest_megahertz: megahertz("min_freq")?,
            highest_megahertz: megahertz("max_freq")?,
        })
    }

    /// Logs them with the device, and warns if the clock can move.
    pub fn add_to(&self, identity: &mut Identity) {
        let JetsonClocks { power_mode, lowest_megahertz: low, highest_megahertz: high } = self;
        identity.settings.extend(power_mode.map(|mode| ("power mode".into(), mode.to_string())));
        identity.settings.insert("GPU clock".into(), format!("{low} to {high} MHz"));
        if low != high {
            identity.warnings.push(format!(
                "the GPU's clock moves between {low} and {high} MHz, so times will vary; \
                 run `sudo jetson_clocks` to pin it"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_reports_its_mode_and_warns_until_its_clock_is_pinned() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        assert_eq!(JetsonClocks::read(root.path()), None);

        write("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet");
        write("sys/class/devfreq/17000000.gv11b/max_freq", "1377000000\n");
        for (lowest, clock, warnings) in
            [("114750000\n", "114 to 1377 MHz", 1), ("1377000000\n", "1377 to 1377 MHz", 0)]
        {
            write("sys/class/devfreq/17000000.gv11b/min_freq", lowest);
            let mut identity = Identity::host();
            JetsonClocks::read(root.path()).unwrap().add_to(&mut identity);
            assert_eq!(identity.settings["power mode"], "2");
            assert_eq!(identity.settings["GPU clock"], clock);
            assert_eq!(identity.warnings.len(), warnings);
        }
    }
}
