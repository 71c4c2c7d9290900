//! TFLite, from any converter version. The first subgraph is the model, and it may call the others.

mod builtins;
mod control;
mod fixed_point;
mod flatbuffer;
mod flexbuffer;
mod node;
mod ops;
mod schema;
mod tensor;

use std::collections::BTreeMap;
use std::path::Path;

use tune_graph::{Graph, Result, StateId, View, check_shape, ensure, invalid};
use tune_ir::{Array, Interval};

use self::control::Variable;
use self::flatbuffer::{FlatBuffer, Table};
use self::node::{Node, Output};
use self::ops::{Builder, OPERATORS};
use self::schema::{Model, Operator, OperatorCode, SubGraph, Tensor};
use self::tensor::{Encoding, Operand, buffer_data, densify};
use crate::cut::{Wires, needed, suggest};
use crate::error::{Refusal, Remedy};
use crate::file::{MAX_WEIGHT_BYTES, read_file};
use crate::inputs::{Boundary, Declaration, Dimension};
use crate::options::ImportOptions;
use crate::unsupported::Unsupported;

pub(crate) fn read(path: &Path, options: &ImportOptions) -> std::result::Result<Graph, Refusal> {
    let file = read_file(path, MAX_WEIGHT_BYTES)?;
    if file.get(4..8) != Some(b"TFL3") {
        return Err(invalid!("it is not a TFLite model: the mark TFL3 is missing").into());
    }
    let file = FlatBuffer::new(file);
    let model = file.root()?;
    let (subgraphs, buffers) = (model.tables(Model::SUBGRAPHS)?, model.tables(Model::BUFFERS)?);
    let subgraph = *subgraphs.first().ok_or_else(|| invalid!("it has no subgraph"))?;
    buffers.iter().try_for_each(|buffer| buffer_data(*buffer).map(drop))?;
    let operators = model
        .tables(Model::OPERATOR_CODES)?
        .into_iter()
        .map(operator_name)
        .collect::<Result<Vec<_>>>()?;
    let mut reader = Reader {
        graph: Graph::default(),
        subgraphs,
        buffers,
        operators,
        frame: Frame::new(subgraph, 0)?,
        variables: BTreeMap::new(),
        variable_tensors: options.keeps_variables.then(Vec::new),
        nodes_read: 0,
    };

    let (sources, [inputs, outputs]) = reader.part(subgraph, options)?;
    let wires = |sources: &[Table]| sources.iter().map(|it| wires(*it)).collect::<Result<Vec<_>>>();
    let refusal =
        |reader: &Reader, cause, sources: &[Table], failing: &[usize]| match wires(sources) {
            _ if reader.graph.lacks_max_extent() => Refusal(cause, Some(Remedy::Unbounded)),
            Ok(wires) => suggest(cause, &wires, failing, [&inputs, &outputs], |it| {
                reader.name(it).unwrap_or_default()
            }),
            Err(_) => cause.into(),
        };
    let (mut unsupported, mut failing) = (Unsupported::default(), Vec::new());
    for (position, source) in sources.iter().enumerate() {
        let (operator, name) = (reader.operator(*source)?, reader.node_name(*source)?);
        if OPERATORS.builder(operator).is_none()
            && control::OPERATORS.iter().all(|it| it.0 != operator)
        {
            unsupported.add(operator.to_owned(), format!("`{name}`"));
            failing.push(position);
        }
    }
    unsupported.check().map_err(|cause| refusal(&reader, cause, &sources, &failing))?;

    let declarations =
        inputs.iter().map(|it| reader.declaration(*it)).collect::<Result<Vec<_>>>()?;
    let names = outputs.iter().map(|it| reader.name(*it)).collect::<Result<Vec<_>>>()?;
    let boundary = Boundary::open(&mut reader.graph, &declarations, &names, options)?;
    for (tensor, view) in inputs.iter().zip(boundary.inputs.clone()) {
        reader.frame.values[*tensor as usize] =
            Some(Operand { view, encoding: reader.encoding(*tensor)? });
    }
    for position in 0..sources.len() {
        // A node that is needed for another of its outputs must not replace an input.
        let given: Vec<_> = inputs
            .iter()
            .map(|it| reader.frame.values[*it as usize].clone())
            .filter(|_| options.cuts())
            .collect();
        reader
            .run_node(sources[position])
            .map_err(|cause| refusal(&reader, cause, &sources, &[position]))?;
        inputs
            .iter()
            .zip(given)
            .for_each(|(tensor, value)| reader.frame.values[*tensor as usize] = value);
    }
    for (tensor, name) in outputs.iter().zip(names) {
        let Operand { view, encoding } = reader.operand(*tensor)?;
        boundary.output(&mut reader.graph, &name, &view, encoding.quantization())?;
    }
    reader.commit_state()?;
    Ok(reader.graph)
}

/// A node with no outputs writes the variable that is its first input.
fn wires(source: Table) -> Result<Wires<i64>> {
    let (reads, writes) = (source.ints(Operator::INPUTS)?, source.ints(Operator::OUTPUTS)?);
    Ok(Wires {
        writes: if writes.is_empty() { reads.iter().take(1).copied().collect() } else { writes },
        reads,
    })
}

pub(crate) fn operators() -> Vec<(&'static str, &'static str)> {
    [OPERATORS.listing(), control::OPERATORS.to_vec()].concat()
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

/// A subgraph as it is read.
struct Frame<'a> {
    tensors: Vec<Table<'a>>,
    values: Vec<Option<Operand>>,
    /// The names of the variables that some tensors stand for.
    handles: BTreeMap<i64, String>,
    depth: usize,
}

impl<'a> Frame<'a> {
    fn new(subgraph: Table<'a>, depth: usize) -> Result<Frame<'a>> {
        let tensors = subgraph.tables(SubGraph::TENSORS)?;
        Ok(Frame { values: vec![None; tensors.len()], tensors, handles: BTreeMap::new(), depth })
    }
}

struct Reader<'a> {
    graph: Graph,
    subgraphs: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    /// The name of each code.
    operators: Vec<String>,
    frame: Frame<'a>,
    variables: BTreeMap<String, Variable>,
    /// The main subgraph's variable tensors so far, if they are to be state.
    variable_tensors: Option<Vec<(i64, StateId)>>,
    nodes_read: usize,
}

impl<'a> Reader<'a> {
    /// The nodes between the tensors at which the model is cut, and its inputs and outputs then.
    fn part(
        &self,
        subgraph: Table<'a>,
        options: &ImportOptions,
    ) -> Result<(Vec<Table<'a>>, [Vec<i64>; 2])> {
        let (sources, own_inputs, own_outputs) = (
            subgraph.tables(SubGraph::OPERATORS)?,
            subgraph.ints(SubGraph::INPUTS)?,
            subgraph.ints(SubGraph::OUTPUTS)?,
        );
        if !options.cuts() {
            return Ok((sources, [own_inputs, own_outputs]));
        }
        let names = (0..self.frame.tensors.len() as i64)
            .map(|it| self.name(it))
            .collect::<Result<Vec<_>>>()?;
        let find = |name: &String| {
            names
                .iter()
                .position(|it| it == name)
                .map(|it| it as i64)
                .ok_or_else(|| invalid!("there is no tensor `{name}` to cut at"))
        };
        let [inputs, outputs] = [&options.model_inputs, &options.model_outputs]
            .map(|names| names.iter().map(find).collect::<Result<Vec<_>>>());
        let (mut inputs, outputs) =
            (inputs?, Some(outputs?).filter(|it| !it.is_empty()).unwrap_or(own_outputs));
        let wires = sources.iter().map(|it| wires(*it)).collect::<Result<Vec<_>>>()?;
        let (is_needed, wanted) = needed(&wires, &inputs, &outputs);
        let kept = (0..sources.len()).filter(|at| is_needed[*at] || wires[*at].writes.is_empty());
        let own: Vec<i64> = own_inputs
            .into_iter()
            .filter(|it| wanted.contains(it) && !inputs.contains(it))
            .collect();
        inputs.extend(own);
        Ok((kept.map(|at| sources[at]).collect(), [inputs, outputs]))
    }

    fn operator(&self, source: Table) -> Result<&str> {
        let operator = self.operators.get(source.number::<u32>(Operator::OPCODE_INDEX)? as usize);
        operator.map(String::as_str).ok_or_else(|| invalid!("an operator's code is missing"))
    }

    fn node_name(&self, source: Table) -> Result<String> {
        Ok(source
            .ints(Operator::OUTPUTS)?
            .first()
            .map(|tensor| self.name(*tensor))
            .transpose()?
            .unwrap_or_default())
    }

    fn run_node(&mut self, source: Table) -> Result<()> {
        let (operator, name) = (self.operator(source)?.to_owned(), self.node_name(source)?);
        // The converter joins the names of all the nodes that it fused.
        let name = name.rsplit(';').next().unwrap_or_default();
        self.graph.begin_layer(name, &operator);
        let result = match OPERATORS.builder(&operator) {
            Some(builder) => self.run(source, builder),
            None => self.control(&operator, source),
        };
        result.map_err(|error| error.at(format!("node `{name}` ({operator})")))
    }

    fn tensor(&self, number: i64) -> Result<Table<'a>> {
        self.frame
            .tensors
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
            Some(-1) => {
                Dimension::Open { name: String::new(), default: Some(Interval::point(extent)) }
            }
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
        if let Some(known) = &self.frame.values[number as usize] {
            return Ok(known.clone());
        }
        let encoding = self.encoding(number)?;
        let mut view = self
            .constant(tensor, &encoding)
            .map_err(|error| error.at(format!("tensor `{name}`")))?;
        if let Some(kept) = self.variable_tensors.as_mut().filter(|_| self.frame.depth == 0)
            && tensor.flag(Tensor::IS_VARIABLE)?
        {
            let layer = self.graph.layer_names();
            let (state, start) =
                self.graph.state(&name, (view.dtype(), view.shape()), Some(&view))?;
            self.graph.begin_layer(&layer[0], &layer[1]);
            kept.push((number, state));
            view = start;
        }
        Ok(self.frame.values[number as usize].insert(Operand { view, encoding }).clone())
    }

    /// A tensor's data. A variable, which is a recurrent layer's state, starts at zero.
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
            self.frame.values[number as usize] =
                Some(Operand { view: self.graph.untangle(view)?, encoding });
        }
        Ok(())
    }
}
