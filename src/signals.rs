//! Signals that end the process, which first finishes its write and removes its temporary files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::emulate_default_handler;
use tune_files::{Error, Result};
use tune_toolchain::{ignore_file_size_signal, is_ignored, prepare_to_exit};

const STOPPING: [i32; 3] = [SIGHUP, SIGINT, SIGTERM];
const FATAL: [i32; 2] = [SIGQUIT, SIGXCPU];

static WATCHED: OnceLock<Handle> = OnceLock::new();
static STOP_REQUEST: OnceLock<Arc<AtomicBool>> = OnceLock::new();

pub fn watch() -> Result<()> {
    let failed = |cause| Error::failed(format!("cannot watch for signals: {cause}"));
    ignore_file_size_signal();
    let wanted = STOPPING.into_iter().chain(FATAL).filter(|signal| !is_ignored(*signal));
    let mut signals = Signals::new(wanted).map_err(failed)?;
    WATCHED.get_or_init(|| signals.handle());
    let thread = std::thread::Builder::new().name("signals".into());
    thread.spawn(move || signals.forever().for_each(answer)).map(drop).map_err(failed)
}

fn answer(signal: i32) {
    let request = STOP_REQUEST.get().filter(|_| STOPPING.contains(&signal));
    if request.is_none_or(|request| request.swap(true, Ordering::Relaxed)) {
        prepare_to_exit();
        // A shell stops its script only if the command died of the signal.
        let _ = emulate_default_handler(signal);
    }
}

/// From now on the first signal only sets the returned flag, and a second ends the process.
pub fn ask_to_stop_first() -> Result<Arc<AtomicBool>> {
    let request = STOP_REQUEST.get_or_init(Arc::default).clone();
    if let Some(watched) = WATCHED.get() {
        // A script's background jobs start with SIGINT ignored, and can still be stopped by it.
        let added = watched.add_signal(SIGINT).and_then(|()| watched.add_signal(SIGTERM));
        added.map_err(Error::failed)?;
    }
    Ok(request)
}
