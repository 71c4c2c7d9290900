//! What this process inherited from its shell: limits on memory, and ignored signals.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::prepare_to_exit;

/// How long an aborted process may take to remove its temporary files.
const CLEANUP_SECONDS: u32 = 3;

static LAST_WORDS: OnceLock<String> = OnceLock::new();
static HAS_ABORTED: AtomicBool = AtomicBool::new(false);

/// The bytes that this process may map, and the shell's command that limits them.
pub fn memory_limit() -> Option<(u64, &'static str)> {
    let limit = |(resource, command)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only fills the structure.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur != libc::RLIM_INFINITY).then_some((limit.rlim_cur, command))
    };
    let resources = [(libc::RLIMIT_AS, "ulimit -v"), (libc::RLIMIT_DATA, "ulimit -d")];
    resources.into_iter().filter_map(limit).min()
}

/// glibc reserves 64 MiB of addresses for each thread's heap. This allows one heap for each GiB.
pub fn fit_heaps_within(bytes: u64) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call only sets a number that the allocator reads.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, (bytes >> 30).clamp(1, 1024) as c_int)
    };
}

/// Rust and LLVM both abort when an allocation fails. After this call, an abort prints `message`,
/// removes temporary files and exits with 1.
pub fn exit_on_abort(message: String) {
    LAST_WORDS.get_or_init(|| message + "\n");
    // SAFETY: the handler has the signature that `signal` expects, and never returns.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(c_int) as libc::sighandler_t) };
}

extern "C" fn on_abort(_: c_int) {
    // SAFETY: the message lives for ever. The cleanup allocates, so it may abort again or wait for
    // the allocator's lock: the first case exits here, and the alarm ends the second.
    unsafe {
        if HAS_ABORTED.swap(true, Ordering::SeqCst) {
            libc::sleep(CLEANUP_SECONDS);
        } else if let Some(message) = LAST_WORDS.get() {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::alarm(2 * CLEANUP_SECONDS);
            prepare_to_exit();
        }
        libc::_exit(1)
    }
}

/// Whether the signal is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, the call only fills the zeroed structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a write past `ulimit -f` fail like one to a full disk, here and in the tools that we start.
pub fn ignore_file_size_signal() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
