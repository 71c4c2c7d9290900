//! Targets: their tags and strings, hardware numbers and limits.
//!
//! ```
//! use tune_target::Target;
//!
//! let xavier: Target = "nvidia/jetson-agx-xavier".parse()?;
//! assert_eq!(xavier.gpu().map(|gpu| gpu.arch), Some(72));
//! # Ok::<(), tune_target::TargetError>(())
//! ```

mod check;
mod cores;
mod cpus;
mod error;
mod gpus;
mod hardware;
mod linux;
mod machine;
mod matrix;
mod microarchitecture;
mod occupancy;
mod portable;
mod print;
mod spec;

pub use cpus::cpu_names;
pub use error::{ImpossibleTarget, TargetError};
pub use hardware::{Architecture, Cpu, Execution, Gpu, Isa, Platform, Target, Topology};
pub use machine::Machine;
pub use matrix::{Bit, Fragment, Fragments, MatrixInstruction, Product};
pub use spec::{TargetSpec, tags};
