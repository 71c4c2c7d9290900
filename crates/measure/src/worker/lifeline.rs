//! The worker's output, and what keeps it alive through a kernel's crash or hang.
//!
//! The worker reports either one itself, so the host can blame the program and not the link. Then
//! it replaces itself by `exec`, which keeps an SSH session or a Slurm allocation.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use tune_records::FailureKind;

use crate::cpu::with_memory_limits;
use crate::protocol::{self, GREETING, Reply, VERSION};

const TICK: Duration = Duration::from_millis(50);
const TICKS_PER_HEARTBEAT: u64 = 10;
const FAULTS: [(c_int, &str); 6] = [
    (libc::SIGSEGV, "SIGSEGV, from an access outside its buffers"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL, from an instruction that this processor lacks"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGABRT, "SIGABRT"),
];

/// All that a signal handler needs, made ahead since it cannot allocate.
struct Lifeline {
    output: File,
    reports: Vec<(c_int, Vec<u8>)>,
    out_of_memory: Vec<u8>,
    arguments: Arguments,
    /// The cores that the process started with. The pool keeps its threads off one of them.
    cores: Option<libc::cpu_set_t>,
}

/// A null-terminated list of strings that are never freed.
struct Arguments(Vec<*const c_char>);

// SAFETY: nothing changes the strings.
unsafe impl Send for Arguments {}
// SAFETY: as above.
unsafe impl Sync for Arguments {}

static LIFELINE: OnceLock<Lifeline> = OnceLock::new();
static WRITING: Mutex<()> = Mutex::new(());
static IS_RESTARTING: AtomicBool = AtomicBool::new(false);
/// Zero while idle. Ticks, unlike a clock, stand still while the process is suspended.
static TICKS_LEFT: AtomicU64 = AtomicU64::new(0);

/// Greets the host, and starts to watch for crashes and hangs.
pub fn start() -> io::Result<()> {
    let report = |(signal, cause): &(c_int, &str)| {
        Ok((*signal, protocol::encode(&Reply::Fatal(FailureKind::Crashed.because(cause).into()))?))
    };
    let arguments =
        std::env::args_os().filter_map(|argument| CString::new(argument.into_vec()).ok());
    let out_of_memory =
        FailureKind::OverLimit.because(with_memory_limits("the worker ran out of memory"));
    let lifeline = Lifeline {
        out_of_memory: protocol::encode(&Reply::Fatal(out_of_memory.into()))?,
        output: io::stdout().as_fd().try_clone_to_owned()?.into(),
        reports: FAULTS.iter().map(report).collect::<io::Result<_>>()?,
        arguments: Arguments(
            arguments.map(|it| it.into_raw().cast_const()).chain([null()]).collect(),
        ),
        cores: allowed_cores(),
    };
    LIFELINE.set(lifeline).map_err(|_| io::Error::other("a worker is already running"))?;
    // SAFETY: the structures are zeroed and then filled, and the handler is async-signal-safe.
    unsafe {
        // Whatever a driver prints must stay off the stream.
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as extern "C" fn(c_int) as usize;
        // A signal that is blocked in the handler would stay blocked after `exec`.
        action.sa_flags = libc::SA_ONSTACK | libc::SA_NODEFER;
        for (signal, _) in FAULTS {
            libc::sigaction(signal, &action, null_mut());
        }
        let mut none: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, null_mut());
    }
    send(format!("{GREETING}{VERSION}\n").as_bytes())?;
    let (busy, timed_out) = (Reply::Busy, Reply::Fatal(FailureKind::TimedOut.because("").into()));
    let (busy, timed_out) = (protocol::encode(&busy)?, protocol::encode(&timed_out)?);
    thread::Builder::new().name("watchdog".into()).spawn(move || watch(&busy, &timed_out))?;
    Ok(())
}

fn allowed_cores() -> Option<libc::cpu_set_t> {
    // SAFETY: the set is zeroed, and has the size that is passed with it.
    unsafe {
        let mut cores = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut cores) == 0).then_some(cores)
    }
}

/// Gives what comes next this long to finish.
pub fn allow(time: Duration) {
    let ticks = time.div_duration_f64(TICK).ceil() as u64;
    TICKS_LEFT.store(ticks.saturating_add(1), Ordering::Relaxed);
}

/// Keeps an earlier request's lack of memory from explaining a later abort.
pub fn forget_errors() {
    // SAFETY: it is this thread's own error number.
    unsafe { *libc::__errno_location() = 0 };
}

/// Ends a request.
pub fn finish(reply: &Reply) -> io::Result<()> {
    TICKS_LEFT.store(0, Ordering::Relaxed);
    let refusal = |error: io::Error| protocol::encode(&Reply::Refused(error.to_string()));
    send(&protocol::encode(reply).or_else(refusal)?)
}

fn send(bytes: &[u8]) -> io::Result<()> {
    let _turn = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    if IS_RESTARTING.load(Ordering::SeqCst) {
        return Ok(());
    }
    (&LIFELINE.wait().output).write_all(bytes)
}

fn watch(busy: &[u8], timed_out: &[u8]) {
    let mut busy_ticks = 0;
    loop {
        thread::sleep(TICK);
        let count_down = |left: u64| left.checked_sub(1);
        match TICKS_LEFT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count_down) {
            Ok(1) => restart(timed_out),
            Ok(_) => busy_ticks += 1,
            Err(_) => continue,
        }
        if busy_ticks % TICKS_PER_HEARTBEAT == 0 && send(busy).is_err() {
            // SAFETY: the host is gone, and a kernel that is still running must end too.
            unsafe { libc::_exit(1) };
        }
    }
}

extern "C" fn on_fault(signal: c_int) {
    // Rust, C++ and LLVM all abort when `malloc` fails, and leave its error number behind.
    let lacks_memory = io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
    let Some(Lifeline { reports, out_of_memory, .. }) = LIFELINE.get() else { restart(&[]) };
    if signal == libc::SIGABRT && lacks_memory {
        restart(out_of_memory);
    }
    restart(reports.iter().find(|(fault, _)| *fault == signal).map_or(&[], |(_, frame)| frame))
}

/// Sends a last frame and starts the worker again. Where that fails, the host starts it.
pub fn restart(frame: &[u8]) -> ! {
    // SAFETY: these calls are async-signal-safe, and their arguments live for ever.
    unsafe {
        // Every thread of a kernel may fault at once.
        if IS_RESTARTING.swap(true, Ordering::SeqCst) {
            loop {
                libc::pause();
            }
        }
        if let Some(Lifeline { output, arguments, cores, .. }) = LIFELINE.get() {
            libc::write(output.as_raw_fd(), frame.as_ptr().cast(), frame.len());
            libc::dup2(output.as_raw_fd(), libc::STDOUT_FILENO);
            // A GPU's context lasts while its descriptors do, and NVIDIA does not promise that they
            // close on `exec`.
            libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, c_uint::MAX, 0);
            if let Some(cores) = cores {
                libc::sched_setaffinity(0, size_of_val(cores), cores);
            }
            libc::execv(c"/proc/self/exe".as_ptr(), arguments.0.as_ptr());
        }
        libc::_exit(1)
    }
}
