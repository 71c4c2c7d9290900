//! ONNX, from opset 7. Values of type float16 become float32, and the graph narrows them again.

mod control;
mod cut;
mod node;
mod ops;
mod order;
mod proto;
mod tensor;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use prost::Message;
use tune_graph::{Graph, Result, ensure, invalid};
use tune_ir::{Array, DType, Interval, Size};

use self::node::{Attributes, Node};
use self::ops::OPERATORS;
use self::tensor::Storage;
use self::value::Value;
use crate::cut::suggest;
use crate::error::{Refusal, Remedy};
use crate::file::read_file;
use crate::inputs::{Boundary, Declaration, Dimension};
use crate::options::ImportOptions;
use crate::unsupported::Unsupported;

const OLDEST_OPSET: i64 = 7;
/// Protobuf's own limit. Larger models keep their weights in other files.
const MAX_FILE_BYTES: u64 = 2 << 30;
/// How deep functions and branches may nest.
const MAX_NESTING: usize = 32;
/// How many nodes a model may have once its functions are expanded.
const MAX_NODES: usize = 1_000_000;

pub(crate) fn read(
    path: &Path,
    options: &ImportOptions,
    data_files: &mut Vec<PathBuf>,
) -> std::result::Result<Graph, Refusal> {
    let mut model = proto::Model::decode(read_file(path, MAX_FILE_BYTES)?)
        .map_err(|error| invalid!("it is cut short, or is not an ONNX model ({error})"))?;
    order::sort_model(&mut model)?;
    let main =
        model.graph.as_ref().ok_or_else(|| invalid!("it is not an ONNX model: it has no graph"))?;
    let storage = Storage::new(path);
    let part = options
        .cuts()
        .then(|| cut::cut(main, &options.model_inputs, &options.model_outputs))
        .transpose()?;
    let part = part.as_ref().unwrap_or(main);
    let declare = |input: &proto::ValueInfo| match options.model_inputs.contains(&input.name) {
        true => Ok(cut_declaration((&model, main), &storage, input, options)),
        false => declaration(input),
    };
    let graph = read_graph((&model, part), &storage, options, &declare)?;
    data_files.extend(storage.paths());
    Ok(graph)
}

/// A tensor at which the model is cut is as the file says, or else as the nodes before it make it. If
/// neither tells, it is of float32.
fn cut_declaration(
    (model, main): (&proto::Model, &proto::Graph),
    storage: &Storage,
    input: &proto::ValueInfo,
    options: &ImportOptions,
) -> Declaration {
    let inferred = || {
        let before = cut::cut(main, &[], std::slice::from_ref(&input.name)).ok()?;
        let mut options = ImportOptions {
            dims: options.dims.clone(),
            input_shapes: options.input_shapes.clone(),
            max_extent: options.max_extent,
            ..ImportOptions::default()
        };
        options.input_shapes.retain(|name, _| before.inputs.iter().any(|it| it.name == *name));
        let graph = read_graph((model, &before), storage, &options, &declaration).ok()?;
        let port = graph.close().outputs().next()?.clone();
        let dimension = |size: Size| Dimension::Open {
            name: if size.varies() { size.to_string() } else { String::new() },
            default: Some(Interval::new(size.range().low.max(0), size.range().high)),
        };
        Some(Declaration {
            shape: Some(port.sizes().into_iter().map(dimension).collect()),
            name: port.name,
            dtype: port.dtype,
            quantization: None,
        })
    };
    let unknown = Declaration {
        name: input.name.clone(),
        dtype: DType::F32,
        shape: None,
        quantization: None,
    };
    match declaration(input) {
        Ok(declared) if declared.shape.is_some() => declared,
        declared => inferred().or(declared.ok()).unwrap_or(unknown),
    }
}

fn read_graph(
    (model, main): (&proto::Model, &proto::Graph),
    storage: &Storage,
    options: &ImportOptions,
    declare: &dyn Fn(&proto::ValueInfo) -> Result<Declaration>,
) -> std::result::Result<Graph, Refusal> {
    let functions =
        model.functions.iter().rev().map(|it| ([&*it.domain, &it.name, &it.overload], it));
    let mut reader = Reader {
        functions: functions.collect(),
        storage,
        graph: Graph::default(),
        nodes_read: 0,
        failing: Vec::new(),
    };
    // Old exporters list every initializer among the inputs too.
    let initialized: BTreeSet<&String> = main.initializers.iter().map(|it| &it.name).collect();
    let inputs: Vec<_> = main.inputs.iter().filter(|it| !initialized.contains(&it.name)).collect();
    let outputs: Vec<String> = main.outputs.iter().map(|it| it.name.clone()).collect();
    let refusal = |cause, failing: &[usize]| {
        let ends = [
            inputs.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(),
            outputs.iter().map(String::as_str).collect(),
        ];
        suggest(cause, &cut::wires(main), failing, [&ends[0], &ends[1]], str::to_owned)
    };
    let (mut unsupported, mut searched) = (Unsupported::default(), BTreeMap::new());
    let mut is_unsupported = |position: &usize| {
        reader.find_unsupported(
            &main.nodes[*position..=*position],
            &mut unsupported,
            (&mut searched, 0),
        )
    };
    let failing: Vec<usize> = (0..main.nodes.len()).filter(&mut is_unsupported).collect();
    unsupported.check().map_err(|cause| refusal(cause, &failing))?;

    let mut scope =
        Scope { opset: opset(&model.opsets).unwrap_or(OLDEST_OPSET), ..Scope::default() };
    let declarations = inputs.iter().map(|input| declare(input)).collect::<Result<Vec<_>>>()?;
    let boundary = Boundary::open(&mut reader.graph, &declarations, &outputs, options)?;
    for (input, view) in inputs.iter().zip(&boundary.inputs) {
        scope.values.insert(&input.name, Value::new(&mut reader.graph, view.clone())?);
    }
    let results =
        reader.run_graph(main, scope).map_err(|cause| match reader.graph.lacks_max_extent() {
            true => Refusal(cause, Some(Remedy::Unbounded)),
            false => refusal(cause, &reader.failing),
        })?;
    let graph = &mut reader.graph;
    for (output, value) in main.outputs.iter().zip(results) {
        let view = value.tensor().map_err(|error| error.at(format!("output `{}`", output.name)))?;
        let is_half = declaration(output).is_ok_and(|declared| declared.dtype == DType::F16);
        if !is_half && value.dtype() == DType::F16 {
            graph.mark_revised();
        }
        let view = graph.cast(view, if is_half { DType::F16 } else { value.dtype() })?;
        boundary.output(graph, &output.name, &view, None)?;
    }
    graph.commit_state()?;
    Ok(reader.graph)
}

pub(crate) fn read_tensor(path: &Path) -> Result<Array> {
    let tensor = proto::Tensor::decode(read_file(path, MAX_FILE_BYTES)?)
        .map_err(|error| invalid!("it is not an ONNX tensor ({error})"))?;
    Storage::new(path).array(&tensor)
}

pub(crate) fn operators() -> Vec<(&'static str, &'static str)> {
    [OPERATORS.listing(), control::OPERATORS.to_vec()].concat()
}

/// The table names the operators of other domains after their domain.
fn builder(node: &proto::Node) -> Option<ops::Builder> {
    match is_standard(&node.domain) {
        true => OPERATORS.builder(&node.operator),
        false => OPERATORS.builder(&format!("{}.{}", node.domain, node.operator)),
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn opset(imports: &[proto::Opset]) -> Option<i64> {
    imports.iter().find(|import| is_standard(&import.domain)).map(|import| import.version)
}

fn declaration(value: &proto::ValueInfo) -> Result<Declaration> {
    let name = value.name.clone();
    let tensor = value.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let tensor = tensor
        .ok_or_else(|| invalid!("input `{name}`: values other than tensors are not supported"))?;
    let dtype = tensor::dtype(tensor.data_type.into())
        .map_err(|error| error.at(format!("input `{name}`")))?;
    ensure!(!dtype.is_packed(), "input `{name}`: only stored tensors can be {dtype}");
    let dimension = |dimension: &proto::Dimension| match dimension.extent {
        Some(extent @ 0..) => Dimension::Fixed(extent),
        _ => Dimension::Open { name: dimension.name.replace('?', ""), default: None },
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dimensions.iter().map(dimension).collect());
    Ok(Declaration { name, dtype, shape, quantization: None })
}

/// A node's name, or else its first output's.
fn name_of(node: &proto::Node) -> &str {
    node.outputs.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name)
}

/// What the nodes of one graph or function can see.
#[derive(Default)]
struct Scope<'a, 'outer> {
    values: BTreeMap<&'a str, Value>,
    /// The graph around a branch.
    outer: Option<&'outer Scope<'a, 'outer>>,
    /// The attributes of the call, inside a function.
    arguments: Attributes<'a>,
    opset: i64,
    depth: usize,
}

impl Scope<'_, '_> {
    fn find(&self, name: &str) -> Option<&Value> {
        self.values.get(name).or_else(|| self.outer?.find(name))
    }

    fn get(&self, name: &str) -> Result<Value> {
        self.find(name).cloned().ok_or_else(|| invalid!("nothing makes the value `{name}`"))
    }
}

struct Reader<'a> {
    /// By domain, name and overload.
    functions: BTreeMap<[&'a str; 3], &'a proto::Function>,
    storage: &'a Storage<'a>,
    graph: Graph,
    nodes_read: usize,
    /// The position of the main graph's node that was refused, if one was.
    failing: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn function(&self, node: &proto::Node) -> Option<&'a proto::Function> {
        self.functions.get(&[&*node.domain, &node.operator, &node.overload]).copied()
    }

    /// Says whether there are any. `searched` has the answer for each function so far.
    fn find_unsupported(
        &self,
        nodes: &'a [proto::Node],
        unsupported: &mut Unsupported,
        (searched, depth): (&mut BTreeMap<[&'a str; 3], bool>, usize),
    ) -> bool {
        let mut has_any = false;
        for node in nodes.iter().filter(|_| depth <= MAX_NESTING) {
            let (is_standard, key) =
                (is_standard(&node.domain), [&*node.domain, &node.operator, &node.overload]);
            let is_built_in = (is_standard
                && control::OPERATORS.iter().any(|(name, _)| *name == node.operator))
                || builder(node).is_some();
            if let Some(function) = self.function(node) {
                if let std::collections::btree_map::Entry::Vacant(slot) = searched.entry(key) {
                    slot.insert(false);
                    let found =
                        self.find_unsupported(&function.nodes, unsupported, (searched, depth + 1));
                    searched.insert(key, found);
                }
                has_any |= searched[&key];
            } else if !is_built_in {
                let domain = if is_standard { String::new() } else { format!("{}.", node.domain) };
                unsupported.add(domain + &node.operator, format!("`{}`", name_of(node)));
                has_any = true;
            }
            for branch in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
                has_any |= self.find_unsupported(&branch.nodes, unsupported, (searched, depth + 1));
            }
        }
        has_any
    }

    fn run_graph(
        &mut self,
        graph: &'a proto::Graph,
        mut scope: Scope<'a, '_>,
    ) -> Result<Vec<Value>> {
        for tensor in &graph.initializers {
            let view = self.storage.array(tensor).and_then(|array| self.graph.constant(array));
            let view = view.map_err(|error| error.at(format!("initializer `{}`", tensor.name)))?;
            scope.values.insert(&tensor.name, Value::new(&mut self.graph, view)?);
        }
        self.run_nodes(&graph.nodes, &mut scope)?;
        graph
            .outputs
            .iter()
            .map(|output| scope.get(&output.name).map_err(|error| error.at("an output")))
            .collect()
    }

    fn run_nodes(&mut self, nodes: &'a [proto::Node], scope: &mut Scope<'a, '_>) -> Result<()> {
        ensure!(scope.depth <= MAX_NESTING, "functions and branches nest over {MAX_NESTING} deep");
        self.nodes_read += nodes.len();
        ensure!(self.nodes_read <= MAX_NODES, "the model has over {MAX_NODES} nodes");
        for (position, node) in nodes.iter().enumerate() {
            self.run_node(node, scope).map_err(|error| {
                // The outermost node is the last to see the error.
                self.failing = vec![position];
                error.at(format!("node `{}` ({})", name_of(node), node.operator))
            })?;
        }
        Ok(())
    }

    fn run_node(&mut self, source: &'a proto::Node, scope: &mut Scope<'a, '_>) -> Result<()> {
        let input = |name: &String| (!name.is_empty()).then(|| scope.get(name)).transpose();
        // A function's optional input that the call leaves out is absent, not an error.
        let inputs = source.inputs.iter().map(|name| {
            input(name).or_else(|error| match scope.outer {
                None if scope.depth > 0 => Ok(None),
                _ => Err(error),
            })
        });
        let attributes =
            source.attributes.iter().filter_map(|attribute| match attribute.reference.as_str() {
                "" => Some((attribute.name.as_str(), attribute)),
                reference => Some((attribute.name.as_str(), *scope.arguments.get(reference)?)),
            });
        let node = Node {
            opset: scope.opset,
            inputs: inputs.collect::<Result<_>>()?,
            output_count: source.outputs.len(),
            storage: self.storage,
            attributes: attributes.collect(),
            asked: Default::default(),
        };
        self.graph.begin_layer(name_of(source), &source.operator);
        if node.inputs.iter().flatten().any(|input| input.dtype() == DType::F16) {
            self.graph.mark_half();
        }
        let results = match (self.function(source), builder(source)) {
            (Some(function), _) => self.call(function, node, scope)?,
            (None, Some(ops::Builder::Values(build))) => {
                let results = build(&mut self.graph, &node)?;
                node.check_attributes().map(|()| results)?
            }
            (None, Some(operator)) => {
                let results = operator.build(&mut self.graph, &node)?;
                node.check_attributes().map_err(|error| match node.opset {
                    old @ ..OLDEST_OPSET => {
                        error.at(format!("opset {old} is older than {OLDEST_OPSET}"))
                    }
                    _ => error,
                })?;
                let typed = |(position, view)| {
                    Value::result(&mut self.graph, view, (&source.operator, &node), position)
                };
                results
                    .into_iter()
                    .take(node.output_count)
                    .enumerate()
                    .map(typed)
                    .collect::<Result<_>>()?
            }
            (None, None) => self.control(&source.operator, &node, scope)?,
        };
        for (position, name) in
            source.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty())
        {
            let value = results
                .get(position)
                .ok_or_else(|| invalid!("the output `{name}` is not supported"))?;
            scope.values.insert(name, value.clone());
        }
        Ok(())
    }

    fn call(
        &mut self,
        function: &'a proto::Function,
        node: Node<'a>,
        caller: &Scope,
    ) -> Result<Vec<Value>> {
        let given = function.inputs.iter().zip(node.inputs);
        let defaults =
            function.defaults.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let mut scope = Scope {
            values: given.filter_map(|(name, value)| Some((name.as_str(), value?))).collect(),
            outer: None,
            arguments: defaults.chain(node.attributes).collect(),
            opset: opset(&function.opsets).unwrap_or(caller.opset),
            depth: caller.depth + 1,
        };
        self.run_nodes(&function.nodes, &mut scope)?;
        function.outputs.iter().map(|name| scope.get(name)).collect()
    }
}
