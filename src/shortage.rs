//! Ends with a clear error when memory or threads run out, in place of an abort or a panic.

use tune_files::{Error, ErrorKind, blame_memory_limit, out_of_memory};
use tune_toolchain::{exit_on_abort, fit_heaps_within, memory_limit, prepare_to_exit};

use crate::FAILED;
use crate::output::note;

/// Call it before any thread starts.
pub fn prepare() {
    if let (Some((bytes, _)), Some(cause)) = (memory_limit(), out_of_memory()) {
        fit_heaps_within(bytes);
        exit_on_abort(format!("error: {cause}"));
    }
    let report_bug = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The standard library and rayon panic when a thread cannot start.
        match panic.payload_as_str().and_then(blame_memory_limit) {
            Some(message) => {
                note(format_args!("error: {message}"));
                prepare_to_exit();
                std::process::exit(FAILED.into())
            }
            None => report_bug(panic),
        }
    }));
}

/// The error's message, which blames a limit on memory where that is the likely cause.
pub fn explained(error: &Error) -> String {
    let blamed = match error.kind {
        ErrorKind::Usage => None,
        ErrorKind::Bug => blame_memory_limit(&error.message),
        _ => blame_memory_limit(&error.to_string()),
    };
    blamed.unwrap_or_else(|| error.to_string())
}
