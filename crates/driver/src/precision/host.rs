//! Runs networks on this machine's CPU, with default schedules and without building a library.

use std::collections::BTreeMap;
use std::iter::zip;

use rayon::prelude::*;
use tune_backend::{Compiled, Tools};
use tune_cost::Conditions;
use tune_files::{Error, Result};
use tune_graph::{Callee, Evaluator, GraphError, Network, Value};
use tune_ir::{Array, DType, Size, TaskHash};
use tune_search::default_schedule;
use tune_sketch::{Space, SpaceKind};
use tune_target::Cpu;
use tune_toolchain::{Pool, run_on_each};

use crate::compile::{Compiler, CompilerOptions};

pub(super) struct Host {
    compiler: Compiler,
    pool: Pool,
    programs: BTreeMap<TaskHash, Compiled>,
}

impl Host {
    pub fn new(tools: &Tools) -> Result<Host> {
        let cpu = Cpu::host();
        let pool = Pool::new(cpu.threads).map_err(Error::failed)?;
        let options = CompilerOptions { tools: tools.clone(), workers: None };
        Ok(Host {
            compiler: Compiler::new(&cpu.into(), &options)?,
            pool,
            programs: BTreeMap::new(),
        })
    }

    fn compile(&mut self, network: &Network, choices: &[usize]) -> Result<()> {
        let called = network.calls(choices).filter_map(|call| Some(&network.tasks[call.task()?]));
        let mut new: BTreeMap<_, _> = called.map(|task| (task.identity(), task)).collect();
        new.retain(|identity, _| !self.programs.contains_key(identity));
        let compiler = &self.compiler;
        let compiled = new.into_par_iter().map(|(identity, task)| {
            let space = Space::new(task.clone(), compiler.target(), SpaceKind::Full);
            let program =
                compiler.compile(&default_schedule(&space, Conditions { cold_constants: true }));
            Ok((identity, program.map_err(|failure| Error::of_task(&task.name, failure))?))
        });
        self.programs.extend(compiled.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    /// One sample from the initial state, where its sizes and values decide the calls.
    fn run_in_order(
        &mut self,
        network: &Network,
        choices: &[usize],
        inputs: &[Array],
    ) -> Result<Vec<Array>> {
        let mut run_task = |task: usize, sizes: &[i64], operands: &[Array]| {
            let Compiled { manifest, code } = &self.programs[&network.tasks[task].identity()];
            let (manifest, list) = (
                manifest.clone().at(&[sizes.to_vec()]),
                operands.iter().map(|it| &it.data[..]).collect(),
            );
            // No kernel runs for a result that is empty.
            if manifest.run.is_empty() {
                return Ok(Vec::new());
            }
            let results = run_on_each(code, &manifest, &mut self.pool, &[list]);
            Ok(results.map_err(|cause| GraphError(cause.to_string()))?.remove(0))
        };
        Evaluator::new(network, choices).running(&mut run_task).run(inputs).map_err(Error::failed)
    }

    /// The outputs for each sample, by the plainest alternatives. It goes layer by layer, so that
    /// weights are packed once for all the samples.
    pub fn run(&mut self, network: &Network, samples: &[Vec<Array>]) -> Result<Vec<Vec<Array>>> {
        let choices = vec![0; network.pieces.len()];
        self.compile(network, &choices)?;
        if !network.is_fixed() {
            return samples
                .iter()
                .map(|inputs| self.run_in_order(network, &choices, inputs))
                .collect();
        }
        let calls: Vec<_> = network.calls(&choices).collect();
        let uses = calls
            .iter()
            .enumerate()
            .flat_map(|(time, call)| call.values.iter().map(move |id| (id.0, time)));
        let last_uses: BTreeMap<usize, usize> = uses.collect();
        let mut computed: Vec<Vec<Vec<u8>>> = vec![Vec::new(); network.values.len()];
        for (time, call) in calls.iter().enumerate() {
            let (result, operands) = call.values.split_last().expect("a call has a result");
            let bytes = |sample: usize, value: usize| match &network.values[value] {
                Value::Input(position) => &samples[sample][*position].data[..],
                Value::Constant(array) => &array.data[..],
                _ => &computed[value][sample][..],
            };
            let list = |sample| operands.iter().map(|id| bytes(sample, id.0)).collect();
            let lists: Vec<Vec<&[u8]>> = (0..samples.len()).map(list).collect();
            computed[result.0] = match call.callee {
                Callee::Task(task) => {
                    let Compiled { manifest, code } =
                        &self.programs[&network.tasks[task].identity()];
                    run_on_each(code, manifest, &mut self.pool, &lists).map_err(Error::failed)?
                }
                Callee::Routine(routine) => {
                    let routine = &network.routines[routine];
                    let array = |((dtype, elements), data): ((DType, Size), &&[u8])| Array {
                        dtype,
                        shape: vec![elements.bound()],
                        data: data.to_vec().into(),
                    };
                    let arrays = |list| Vec::from_iter(zip(routine.operands(), list).map(array));
                    lists.iter().map(|list| routine.evaluate(&arrays(list)).data.into()).collect()
                }
                Callee::Control(_) => unreachable!("a fixed network has no controls"),
            };
            for id in operands.iter().filter(|id| last_uses[&id.0] == time) {
                if let Value::Activation { .. } = network.values[id.0] {
                    computed[id.0].clear();
                }
            }
        }
        let mut outputs = vec![Vec::new(); samples.len()];
        for (value, mut results) in network.values.iter().zip(computed) {
            let Value::Output(position) = value else { continue };
            let port = &network.outputs[*position];
            // Nothing computes an output with no elements.
            results.resize(samples.len(), Vec::new());
            for (arrays, data) in outputs.iter_mut().zip(results) {
                arrays.push(Array {
                    dtype: port.dtype,
                    shape: port.shape.clone(),
                    data: data.into(),
                });
            }
        }
        Ok(outputs)
    }
}
