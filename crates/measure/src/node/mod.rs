//! Runs WebAssembly in Node, which the worker starts and talks to through pipes.

mod module;
#[allow(unsafe_code)]
mod process;
mod wasm;

pub use self::module::ModuleEntry;
pub use self::wasm::WasmDevice;
