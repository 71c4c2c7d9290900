//! Targets: their tags and strings, hardware numbers and limits.

mod hardware;

pub use hardware::{Cpu, Gpu, Isa, Target};
