//! The code of a network's routines.

use rayon::prelude::*;
use tune_backend::{Compiled, summarise_routine};
use tune_files::{Error, Result};
use tune_graph::{Callee, Network};
use tune_ir::Routine;
use tune_loader::Layer;

use crate::compile::Compiler;
use crate::layout::Module;

pub(crate) fn compile(
    network: &Network,
    compiler: &Compiler,
    library: &str,
) -> Result<Vec<Module>> {
    let compile = |(position, routine): (usize, &Routine)| {
        let (name, backend) = (routine.name(), compiler.backend());
        backend.check_routine(routine).map_err(|it| Error::of_task(name, it))?;
        let source = backend.print_routine(routine, &format!("{library}_routine{position}"));
        let compiled = match backend.capabilities().compiles_routines {
            true => {
                compiler.compile_source(&source).map_err(|it| Error::of_task(name, it))?.program
            }
            false => Compiled { manifest: source.manifest, code: Vec::new() },
        };
        let layer = Layer {
            name: name.to_owned(),
            task: network.tasks.len() + position,
            task_name: name.to_owned(),
            flops: routine.elements().fixed().unwrap_or(0) as f64,
            tuned_ms: None,
        };
        Ok(Module {
            callee: Callee::Routine(position),
            summary: summarise_routine(layer.task, routine),
            layer,
            text: source.text,
            compiled,
            packer: None,
        })
    };
    network.routines.par_iter().enumerate().map(compile).collect()
}
