//! Feeds the parser that `FUZZ_PARSER` names. One binary serves them all, since each costs a link.
//!
//! A panic does not end the run. The first input to panic at each place is saved in `artifacts/`.

#![no_main]

mod checks;
mod mutate;
mod parsers;

// These are private to their crates.
#[allow(dead_code)]
#[path = "../../../crates/files/src/arrays/numpy.rs"]
mod numpy;
#[path = "../../../crates/import/src/onnx/proto.rs"]
mod proto;
#[path = "../../../crates/files/src/shapes.rs"]
mod shapes;

use std::panic::{self, PanicHookInfo};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use parsers::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_PARSER").expect("FUZZ_PARSER is set");
    let parser = PARSERS.iter().find(|it| it.name == name).expect("FUZZ_PARSER names a parser");
    panic::set_hook(Box::new(save_input));
    parser
});
static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    data.clone_into(&mut INPUT.lock().unwrap());
    let read = PARSER.read;
    drop(panic::catch_unwind(|| read(data)));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match mutate::sometimes(PARSER.mutate, &data[..size], seed) {
        Some(changed) if changed.len() <= max_size => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
});

fn save_input(panic: &PanicHookInfo) {
    let place = panic.location().unwrap();
    let file = place.file().rsplit("crates/").next().unwrap().replace('/', "-");
    let path = format!("artifacts/{}-{file}-{}", PARSER.name, place.line());
    if !Path::new(&path).exists() {
        eprintln!("FAULT {path}: {:.500}", panic.payload_as_str().unwrap_or_default());
        std::fs::write(path, &*INPUT.lock().unwrap()).unwrap();
    }
}
