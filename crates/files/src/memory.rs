//! Tells a failure that a limit on memory caused from a bug.

use tune_toolchain::memory_limit;

/// How the system, the dynamic loader, Rust and the compilers say that memory ran out. A thread
/// whose stack cannot be mapped fails as "temporarily unavailable".
const SYMPTOMS: [&str; 9] = [
    "cannot allocate",
    "temporarily unavailable",
    "failed to map segment",
    "cannot map zero-fill",
    "memory allocation",
    "memory exhausted",
    "out of memory",
    "bad_alloc",
    "sigabrt",
];

/// What to tell the user of a process that has a limit on its memory, when that is used up.
pub fn out_of_memory() -> Option<String> {
    let (bytes, command) = memory_limit()?;
    Some(format!("out of memory: `{command}` allows {} MiB; raise that limit", bytes >> 20))
}

/// `failure` with its true cause, if there is a limit on memory and the failure is typical of one.
pub fn blame_memory_limit(failure: &str) -> Option<String> {
    let lowercase = failure.to_lowercase();
    let is_typical = SYMPTOMS.iter().any(|symptom| lowercase.contains(symptom));
    let cause = out_of_memory().filter(|_| is_typical)?;
    Some(if failure.ends_with(&cause) { failure.into() } else { format!("{failure}\n{cause}") })
}
