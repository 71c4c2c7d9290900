//! The limits that the user has set on this process's memory.

/// Adds the limits to a failure that they may have caused.
pub fn with_memory_limits(failure: &str) -> String {
    let limit = |(resource, flag)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: it only fills the structure.
        unsafe { libc::getrlimit(resource, &mut limit) };
        let kibibytes = (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur >> 10)?;
        Some(format!(", under `ulimit -{flag} {kibibytes}`"))
    };
    let limits = [(libc::RLIMIT_AS, 'v'), (libc::RLIMIT_DATA, 'd')].into_iter().filter_map(limit);
    std::iter::once(failure.to_owned()).chain(limits).collect()
}
