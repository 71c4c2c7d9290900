//! The code of a network's routines.

use rayon::prelude::*;
use tune_codegen::{print_c_routine, print_cuda_routine};
use tune_graph::{Callee, Network};
use tune_ir::Routine;
use tune_measure::Compiled;
use tune_target::Target;
use tune_toolchain::Layer;

use super::layout::Module;
use crate::{Compiler, Result};

/// Each routine's module and printed code. A CPU's module is empty, since its text is compiled with
/// the library's runtime.
pub(super) fn compile(
    network: &Network,
    compiler: &Compiler,
    library: &str,
) -> Vec<Result<(Module, String)>> {
    let compile = |(position, routine): (usize, &Routine)| {
        let (name, prefix) = (routine.name(), format!("{library}_routine{position}"));
        let (compiled, text) = match compiler.target() {
            Target::Cpu(_) => {
                let source = print_c_routine(routine, &prefix);
                (Compiled { manifest: source.manifest, code: Vec::new() }, source.text)
            }
            Target::Cuda(_) => {
                let source = print_cuda_routine(routine, &prefix);
                let code = compiler.compile_source(&source).map_err(|it| it.into_error(name))?;
                (code.program, source.text)
            }
        };
        let layer = Layer {
            name: name.to_owned(),
            task: network.tasks.len() + position,
            task_name: name.to_owned(),
            flops: routine.shape.iter().product::<i64>() as f64,
            tuned_ms: None,
        };
        Ok((Module { callee: Callee::Routine(position), layer, compiled, packer: None }, text))
    };
    network.routines.par_iter().enumerate().map(compile).collect()
}
