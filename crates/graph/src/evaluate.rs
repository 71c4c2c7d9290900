//! A whole network under the reference evaluator.

use std::borrow::Cow;
use std::collections::BTreeMap;

use tune_ir::{Array, DType, Size, Symbol, evaluate};

use crate::{Call, Callee, Control, Network, Port, Result, Value, ensure};

/// The outputs for `inputs`, which match [`Network::inputs`], under the chosen alternative of each
/// piece.
pub fn evaluate_network(
    network: &Network,
    choices: &[usize],
    inputs: &[Array],
) -> Result<Vec<Array>> {
    Evaluator::new(network, choices).run(inputs)
}

/// Gives the bytes of a task's result from its number, its sizes and its operands.
pub type RunTask<'a> = dyn FnMut(usize, &[i64], &[Array]) -> Result<Vec<u8>> + 'a;

/// Keeps a network's state from run to run, as a library's handle does.
pub struct Evaluator<'a> {
    network: &'a Network,
    calls: Vec<&'a Call>,
    /// The position of each among the calls.
    labels: BTreeMap<usize, usize>,
    symbols: Vec<i64>,
    /// The bytes of each value.
    buffers: Vec<Array>,
    run_task: Option<&'a mut RunTask<'a>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(network: &'a Network, choices: &'a [usize]) -> Evaluator<'a> {
        let calls: Vec<&Call> = network.calls(choices).collect();
        let label = |(position, call): (usize, &&Call)| match call.callee {
            Callee::Control(control) => match network.controls[control] {
                Control::Label(label) => Some((label, position)),
                _ => None,
            },
            _ => None,
        };
        let buffer = |value: &Value| match value {
            Value::Constant(array) => array.clone(),
            _ => Array::from_i64(DType::U8, &[0], []),
        };
        let (labels, buffers) = (
            calls.iter().enumerate().filter_map(label).collect(),
            network.values.iter().map(buffer).collect(),
        );
        Evaluator {
            network,
            calls,
            labels,
            symbols: vec![0; network.symbols.len()],
            buffers,
            run_task: None,
        }
    }

    /// Puts `run_task` in the place of the reference evaluator.
    pub fn running(self, run_task: &'a mut RunTask<'a>) -> Evaluator<'a> {
        Evaluator { run_task: Some(run_task), ..self }
    }

    pub fn run(&mut self, inputs: &[Array]) -> Result<Vec<Array>> {
        let network = self.network;
        for (port, array) in network.inputs.iter().zip(inputs) {
            for (symbol, extent) in port
                .varying
                .iter()
                .zip(&array.shape)
                .filter_map(|(size, extent)| Some((size.as_symbol()?, *extent)))
            {
                self.set(symbol, extent, symbol.name)?;
            }
        }
        for (value, buffer) in network.values.iter().zip(&mut self.buffers) {
            if let Value::Input(position) = value {
                *buffer = inputs[*position].clone();
            }
        }
        let mut next = 0;
        while let Some(call) = self.calls.get(next).copied() {
            next = self.call(call)?.map_or(next + 1, |label| self.labels[&label]);
        }
        let output = |(position, port): (usize, &Port)| {
            let value = network.values.iter().position(|it| *it == Value::Output(position));
            self.read(
                value.expect("an output has a value"),
                port.dtype,
                self.values_of(&port.sizes()),
            )
        };
        Ok(network.outputs.iter().enumerate().map(output).collect())
    }

    fn values_of(&self, sizes: &[Size]) -> Vec<i64> {
        sizes.iter().map(|size| size.at(&self.symbols)).collect()
    }

    fn set(&mut self, symbol: Symbol, value: i64, what: &str) -> Result<()> {
        let Symbol { number, low, high, .. } = symbol;
        ensure!(
            (low..=high).contains(&value),
            "{what} is {value}, but must be from {low} to {high}"
        );
        self.symbols[number] = value;
        Ok(())
    }

    /// The start of a buffer. An empty axis has one position in a task, so a buffer may fall short.
    fn read(&self, value: usize, dtype: DType, shape: Vec<i64>) -> Array {
        let (data, bytes) =
            (&self.buffers[value].data, dtype.bytes_of(shape.iter().product::<i64>() as usize));
        let data = if data.len() >= bytes { data.slice(..bytes) } else { vec![0; bytes].into() };
        Array { dtype, shape, data }
    }

    /// Gives the label to go on at, if it jumps.
    fn call(&mut self, call: &Call) -> Result<Option<usize>> {
        if self.values_of(&call.only_if).iter().any(|margin| *margin < 0) {
            return Ok(None);
        }
        let (sizes, values) = (self.values_of(&call.sizes), call.values.iter().map(|it| it.0));
        match call.callee {
            Callee::Control(control) => return self.control(&self.network.controls[control], call),
            Callee::Routine(routine) => {
                let routine = self.network.routines[routine].at(&sizes);
                let operand = |((dtype, elements), value): ((DType, Size), usize)| {
                    self.read(value, dtype, vec![elements.bound()])
                };
                let operands: Vec<Array> =
                    routine.operands().into_iter().zip(values).map(operand).collect();
                self.buffers[call.values[operands.len()].0] = routine.evaluate(&operands);
            }
            Callee::Task(number) => {
                let task = &*self.network.tasks[number];
                let task = if sizes.is_empty() {
                    Cow::Borrowed(task)
                } else {
                    Cow::Owned(task.at(&sizes)?)
                };
                let arguments = task.arguments().iter().map(|id| task.tensor(*id)).zip(values);
                let (written, read): (Vec<_>, Vec<_>) =
                    arguments.partition(|(tensor, _)| tensor.compute().is_some());
                let read: Vec<Array> = read
                    .iter()
                    .map(|(tensor, value)| self.read(*value, tensor.dtype, tensor.shape.clone()))
                    .collect();
                let results = match &mut self.run_task {
                    Some(run_task) => vec![Array {
                        dtype: written[0].0.dtype,
                        shape: written[0].0.shape.clone(),
                        data: run_task(number, &sizes, &read)?.into(),
                    }],
                    None => evaluate(&task, &read),
                };
                for ((_, value), result) in written.iter().zip(results) {
                    self.buffers[*value] = result;
                }
            }
        }
        Ok(None)
    }

    fn control(&mut self, control: &Control, call: &Call) -> Result<Option<usize>> {
        let at = |size: &Size| size.at(&self.symbols);
        match control {
            Control::Set { symbol, value, what } => self.set(*symbol, at(value), what)?,
            Control::Read { symbol, what } => self.set(
                *symbol,
                self.read(call.values[0].0, DType::I32, Vec::new()).i64_at(0),
                what,
            )?,
            Control::Require { smaller, larger, fault, .. } => {
                ensure!(at(smaller) <= at(larger), "{fault}");
            }
            Control::Copy { offset, bytes } => {
                let (from, to) =
                    (self.read(call.values[0].0, DType::U8, vec![at(bytes)]), call.values[1].0);
                let kept = self.read(to, DType::U8, vec![at(offset)]);
                self.buffers[to].data = [kept.data, from.data].concat().into();
            }
            Control::JumpUnless { condition, label } => {
                return Ok((at(condition) < 0).then_some(*label));
            }
            Control::Label(_) => {}
        }
        Ok(None)
    }
}
