//! TFLite, from any converter version. The first subgraph is read.

mod builtins;
mod fixed_point;
mod flatbuffer;
mod node;
mod ops;
mod schema;
mod tensor;

use std::path::Path;

use tune_graph::{Graph, Result, View, check_shape, ensure, invalid};
use tune_ir::Array;

use self::flatbuffer::{FlatBuffer, Table};
use self::node::{Node, Output};
use self::ops::{Builder, OPERATORS};
use self::schema::{Model, Operator, OperatorCode, SubGraph, Tensor};
use self::tensor::{Encoding, Operand, buffer_data, densify};
use crate::error::Refusal;
use crate::file::{MAX_WEIGHT_BYTES, read_file};
use crate::inputs::{Declaration, Dimension, declare};
use crate::options::ImportOptions;
use crate::unsupported::Unsupported;

pub(crate) fn read(path: &Path, options: &ImportOptions) -> std::result::Result<Graph, Refusal> {
    let file = read_file(path, MAX_WEIGHT_BYTES)?;
    if file.get(4..8) != Some(b"TFL3") {
        return Err(invalid!("it is not a TFLite model: the mark TFL3 is missing").into());
    }
    let file = FlatBuffer::new(file);
    let model = file.root()?;
    let subgraph =
        *model.tables(Model::SUBGRAPHS)?.first().ok_or_else(|| invalid!("it has no subgraph"))?;
    let (tensors, buffers) = (subgraph.tables(SubGraph::TENSORS)?, model.tables(Model::BUFFERS)?);
    buffers.iter().try_for_each(|buffer| buffer_data(*buffer).map(drop))?;
    let values = vec![None; tensors.len()];
    let mut reader = Reader { graph: Graph::default(), tensors, buffers, values };

    let codes = model.tables(Model::OPERATOR_CODES)?;
    let names = codes.into_iter().map(operator_name).collect::<Result<Vec<_>>>()?;
    let (mut steps, mut unsupported) = (Vec::new(), Unsupported::default());
    for source in subgraph.tables(SubGraph::OPERATORS)? {
        let operator = names.get(source.number::<u32>(Operator::OPCODE_INDEX)? as usize);
        let operator = operator.ok_or_else(|| invalid!("an operator's code is missing"))?;
        let first_output =
            source.ints(Operator::OUTPUTS)?.first().map(|tensor| reader.name(*tensor));
        let name = first_output.transpose()?.unwrap_or_default();
        match OPERATORS.builder(operator) {
            Some(builder) => steps.push((source, name, operator, builder)),
            None => unsupported.add(operator.clone(), format!("`{name}`")),
        }
    }
    unsupported.check()?;

    let inputs = subgraph.ints(SubGraph::INPUTS)?;
    let declarations =
        inputs.iter().map(|it| reader.declaration(*it)).collect::<Result<Vec<_>>>()?;
    for (tensor, view) in
        inputs.into_iter().zip(declare(&mut reader.graph, &declarations, options)?)
    {
        reader.values[tensor as usize] = Some(Operand { view, encoding: reader.encoding(tensor)? });
    }
    for (source, name, operator, builder) in steps {
        // The converter joins the names of all the nodes that it fused.
        let name = name.rsplit(';').next().unwrap_or_default();
        reader.graph.begin_layer(name, operator);
        reader
            .run(source, builder)
            .map_err(|error| error.at(format!("node `{name}` ({operator})")))?;
    }
    for tensor in subgraph.ints(SubGraph::OUTPUTS)? {
        let (name, Operand { view, encoding }) = (reader.name(tensor)?, reader.operand(tensor)?);
        reader.graph.output(&name, &view)?.quantization = encoding.quantization();
    }
    Ok(reader.graph)
}

pub(crate) fn operators() -> Vec<(&'static str, &'static str)> {
    OPERATORS.listing()
}

/// Codes past 127 are in a newer field, which old converters leave out.
fn operator_name(code: Table) -> Result<String> {
    let old = code.number::<i8>(OperatorCode::DEPRECATED_BUILTIN_CODE)?;
    let number = code.int(OperatorCode::BUILTIN_CODE)?.max(old.into());
    match builtins::name(number as usize) {
        Some("CUSTOM") => code.text(OperatorCode::CUSTOM_CODE),
        Some(name) => Ok(name.into()),
        None => Ok(format!("builtin number {number}")),
    }
}

struct Reader<'a> {
    graph: Graph,
    tensors: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    values: Vec<Option<Operand>>,
}

impl<'a> Reader<'a> {
    fn tensor(&self, number: i64) -> Result<Table<'a>> {
        self.tensors
            .get(number as usize)
            .copied()
            .ok_or_else(|| invalid!("there is no tensor {number}"))
    }

    fn name(&self, number: i64) -> Result<String> {
        let name = self.tensor(number)?.text(Tensor::NAME)?;
        Ok(if name.is_empty() { format!("tensor{number}") } else { name })
    }

    fn encoding(&self, number: i64) -> Result<Encoding> {
        let name = self.name(number)?;
        Encoding::read(self.tensor(number)?).map_err(|error| error.at(format!("tensor `{name}`")))
    }

    fn declaration(&self, number: i64) -> Result<Declaration> {
        let (tensor, encoding) = (self.tensor(number)?, self.encoding(number)?);
        let signature = tensor.ints(Tensor::SHAPE_SIGNATURE)?;
        let dimension = |(axis, extent)| match signature.get(axis) {
            Some(-1) => Dimension::Open { name: String::new(), default: Some(extent) },
            _ => Dimension::Fixed(extent),
        };
        Ok(Declaration {
            name: self.name(number)?,
            dtype: encoding.dtype,
            shape: Some(
                tensor.ints(Tensor::SHAPE)?.into_iter().enumerate().map(dimension).collect(),
            ),
            quantization: encoding.quantization(),
        })
    }

    fn operand(&mut self, number: i64) -> Result<Operand> {
        let (tensor, name) = (self.tensor(number)?, self.name(number)?);
        if let Some(known) = &self.values[number as usize] {
            return Ok(known.clone());
        }
        let encoding = self.encoding(number)?;
        let view = self
            .constant(tensor, &encoding)
            .map_err(|error| error.at(format!("tensor `{name}`")))?;
        Ok(self.values[number as usize].insert(Operand { view, encoding }).clone())
    }

    /// A tensor's data. A variable, which is a recurrent layer's state, starts every run at zero.
    fn constant(&mut self, tensor: Table, encoding: &Encoding) -> Result<View> {
        let (dtype, shape) = (encoding.dtype, tensor.ints(Tensor::SHAPE)?);
        if tensor.flag(Tensor::IS_VARIABLE)? {
            return encoding.zero()?.broadcast(&shape);
        }
        let is_inside = tensor.number::<u32>(Tensor::EXTERNAL_BUFFER)? == 0;
        ensure!(is_inside, "data in other files is not supported");
        let buffer = self.buffers.get(tensor.number::<u32>(Tensor::BUFFER)? as usize);
        let mut data = buffer_data(*buffer.ok_or_else(|| invalid!("its buffer is missing"))?)?;
        let sparsity = tensor.table(Tensor::SPARSITY)?;
        if sparsity.exists() {
            self.graph.reserve_steps(check_shape(&shape)? as f64)?;
            data = densify(sparsity, &shape, &data, dtype.bytes())?;
        }
        ensure!(
            !data.is_empty() || shape.contains(&0),
            "it has no data, and no node before makes it"
        );
        self.graph.constant(Array { dtype, shape, data })
    }

    fn run(&mut self, source: Table, builder: Builder) -> Result<()> {
        let input = |number: i64| (number != -1).then(|| self.operand(number)).transpose();
        let (read, mut numbers) = (source.ints(Operator::INPUTS)?, source.ints(Operator::OUTPUTS)?);
        let inputs = read.iter().copied().map(input).collect::<Result<_>>()?;
        ensure!(!numbers.is_empty(), "it has no outputs");
        let declared = numbers.len();
        for position in builder.states() {
            let state = read.get(*position).filter(|number| **number != -1);
            numbers.push(*state.ok_or_else(|| invalid!("input {position} is missing"))?);
        }
        let output = |number: &i64| {
            let encoding = self.encoding(*number)?;
            Ok(Output { encoding, shape: self.tensor(*number)?.ints(Tensor::SHAPE)? })
        };
        let outputs: Vec<Output> = numbers.iter().map(output).collect::<Result<_>>()?;
        let options = source.table(Operator::BUILTIN_OPTIONS)?;
        let custom_options = source.bytes(Operator::CUSTOM_OPTIONS)?;
        let node = Node { inputs, outputs, options, custom_options };
        if node.outputs.iter().any(|output| output.encoding.is_per_axis()) {
            self.graph.mark_revised();
        }
        let results = builder.build(&mut self.graph, &node)?;
        ensure!(
            results.len() == numbers.len(),
            "it has {declared} outputs instead of {}",
            results.len() - builder.states().len()
        );
        for (position, (view, Output { encoding, .. })) in
            results.into_iter().zip(node.outputs).enumerate()
        {
            let number = numbers[position];
            // Only a variable takes its layer's last state.
            if position >= declared {
                if !self.tensor(number)?.flag(Tensor::IS_VARIABLE)? {
                    continue;
                }
                self.graph.mark_revised();
            }
            ensure!(
                view.dtype() == encoding.dtype,
                "it gives {} for a tensor of {}",
                view.dtype(),
                encoding.dtype
            );
            self.values[number as usize] =
                Some(Operand { view: self.graph.untangle(view)?, encoding });
        }
        Ok(())
    }
}
