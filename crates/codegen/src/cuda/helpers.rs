//! The definitions that printed kernels may use. A program gets only those that it needs.

/// The emulator has its own of those under `__CUDACC__`.
const HELPERS: &str = include_str!("helpers.cu");

pub(super) fn used_by(kernels: &str) -> String {
    crate::simt::helpers_used_by(kernels, HELPERS, name_of)
}

/// The word before a function's or a macro's parameters, or before a structure's members.
fn name_of(helper: &str) -> &str {
    let head = match helper.split_once("__device__").or_else(|| helper.split_once("#define")) {
        Some((_, function)) => function.split('(').next(),
        None => helper.split('{').next(),
    };
    head.and_then(|head| head.split_whitespace().next_back())
        .map(|it| it.trim_start_matches('&'))
        .expect("a helper has a name")
}
