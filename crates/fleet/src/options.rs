//! How workers are started and kept.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tune_measure::TimingOptions;

/// How often a waiting thread looks whether it should stop.
pub(crate) const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct DeviceOptions {
    /// Replaces the thread count of a CPU target.
    pub threads: Option<usize>,
    pub timing: TimingOptions,
    /// The program that serves local devices when it is given the argument `worker`.
    pub local_worker: PathBuf,
    /// Where `tune` is on the other machine.
    pub worker_path: Option<String>,
    /// A program to copy to each SSH device first, as its worker.
    pub copy_worker: Option<PathBuf>,
    /// How long a failing device is tried: by default 3 minutes over SSH, and else 20 s.
    pub reconnect_for: Option<Duration>,
    /// A busy worker speaks twice a second. One that is silent for this long is lost.
    pub longest_silence: Duration,
    /// Asked while a call waits. When it gives true, the call ends with [`Stopped`](crate::MeasureError::Stopped).
    pub stop: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Takes warnings, from any thread.
    pub notice: Arc<dyn Fn(&str) + Send + Sync>,
}

impl fmt::Debug for DeviceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceOptions").finish_non_exhaustive()
    }
}

impl Default for DeviceOptions {
    fn default() -> DeviceOptions {
        DeviceOptions {
            threads: None,
            timing: TimingOptions::default(),
            local_worker: std::env::current_exe().unwrap_or_else(|_| "tune".into()),
            worker_path: None,
            copy_worker: None,
            reconnect_for: None,
            longest_silence: Duration::from_secs(10),
            stop: Arc::new(|| false),
            notice: Arc::new(|_| {}),
        }
    }
}
