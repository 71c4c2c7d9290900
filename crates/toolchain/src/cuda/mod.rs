//! CUDA without a GPU: NVIDIA's run-time compiler, and an emulator for the text that it compiles.

mod emulator;
mod locate;
mod nvrtc;
mod sass;

pub use emulator::{EmulatedModule, Emulator, EmulatorError, Fault};
pub use nvrtc::{Cubin, KernelUsage, Nvrtc, NvrtcError, NvrtcVersion};
pub use sass::{KernelSass, disassemble};
