//! What a build is for, and with which tools.

use std::path::PathBuf;

use tune_target::{Architecture, Cpu, Target};
use tune_toolchain::Linker;

use crate::compile::CompilerOptions;

#[derive(Clone, Debug)]
pub struct BuildOptions {
    pub target: Target,
    /// One task of the input, whose caller brings its constants.
    pub task: Option<usize>,
    /// Fails where a default schedule would be needed.
    pub strict: bool,
    pub compilers: CompilerOptions,
    /// The C compiler. Without one it is `cc`, or `TRIPLE-gcc` for another architecture.
    pub cross_compiler: Option<PathBuf>,
    pub cross_compiler_options: Vec<String>,
}

impl BuildOptions {
    pub fn new(target: Target) -> BuildOptions {
        BuildOptions {
            target,
            task: None,
            strict: false,
            compilers: CompilerOptions::default(),
            cross_compiler: None,
            cross_compiler_options: Vec::new(),
        }
    }

    pub(crate) fn linker(&self) -> Linker {
        let usual = match self.target.host().map_or(Architecture::HOST, Cpu::architecture) {
            architecture if architecture == Architecture::HOST => "cc".to_owned(),
            architecture => format!("{}-linux-gnu-gcc", architecture.name()),
        };
        let compiler = self.cross_compiler.clone().unwrap_or(usual.into());
        Linker { compiler, options: self.cross_compiler_options.clone() }
    }
}
