//! Routines for CPUs. Each is one kernel in C, which is compiled with the library's runtime.

use tune_ir::Routine;

use super::manifest;
use super::template::{Function, function};
use crate::{Call, Launch, Source};

/// C that needs `stdint.h`, `string.h` and [`c_size_functions`](crate::c_size_functions). Its names all
/// start with `symbol`.
pub fn print_c_routine(routine: &Routine, symbol: &str) -> Source {
    let words = [
        ("$NAME", symbol),
        ("$KERNEL", "void"),
        ("$LANES", "1"),
        ("$LANE", "0"),
        ("$MEET", "(void)0"),
        ("$SHARED ", ""),
    ];
    let Function { text, items, scratch_bytes, .. } =
        function(routine, false, &words.map(|(word, by)| (word, by.to_owned())));
    let launch = Launch::Cpu { items: items.bound() as u64, scratch_bytes };
    let call = |buffers| Call { symbol: symbol.to_owned(), buffers, sizes: Vec::new(), launch };
    Source { text, manifest: manifest(routine, call, items) }
}
