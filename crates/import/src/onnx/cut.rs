//! Cuts an ONNX graph at named tensors.

use std::collections::HashSet;

use tune_graph::{Result, ensure};

use super::proto;
use crate::cut::{Wires, needed};

/// A node also reads whatever its branches name.
pub(super) fn wires(graph: &proto::Graph) -> Vec<Wires<&str>> {
    graph
        .nodes
        .iter()
        .map(|node| Wires { reads: reads(node), writes: named(&node.outputs) })
        .collect()
}

fn named(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty()).collect()
}

fn reads(node: &proto::Node) -> Vec<&str> {
    let mut found = named(&node.inputs);
    for branch in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
        found.extend(
            branch
                .nodes
                .iter()
                .flat_map(reads)
                .chain(branch.outputs.iter().map(|it| it.name.as_str())),
        );
    }
    found
}

/// The part from `inputs` to `outputs`. Its own inputs that it still needs follow those, and with no
/// `outputs` it keeps its own.
pub(super) fn cut(
    graph: &proto::Graph,
    inputs: &[String],
    outputs: &[String],
) -> Result<proto::Graph> {
    let wires = wires(graph);
    let made: HashSet<&str> = wires.iter().flat_map(|it| it.writes.iter().copied()).collect();
    let info = |name: &String| {
        let is_given = graph.inputs.iter().any(|it| it.name == *name)
            || graph.initializers.iter().any(|it| it.name == *name);
        ensure!(is_given || made.contains(name.as_str()), "there is no tensor `{name}` to cut at");
        let mut known = graph.inputs.iter().chain(&graph.outputs).chain(&graph.values);
        Ok(known
            .find(|it| it.name == *name)
            .cloned()
            .unwrap_or(proto::ValueInfo { name: name.clone(), kind: None }))
    };
    let outputs = if outputs.is_empty() {
        graph.outputs.clone()
    } else {
        outputs.iter().map(info).collect::<Result<_>>()?
    };
    let (is_needed, wanted) =
        needed(&wires, &named(inputs), &Vec::from_iter(outputs.iter().map(|it| it.name.as_str())));
    let is_kept = |name: &String| wanted.contains(name.as_str()) && !inputs.contains(name);
    let mut nodes: Vec<proto::Node> =
        graph.nodes.iter().zip(is_needed).filter(|it| it.1).map(|it| it.0.clone()).collect();
    // A node that is needed for another of its outputs must not replace an input.
    nodes
        .iter_mut()
        .flat_map(|node| &mut node.outputs)
        .filter(|name| inputs.contains(name))
        .for_each(String::clear);
    let own = graph.inputs.iter().filter(|it| is_kept(&it.name)).cloned();
    Ok(proto::Graph {
        nodes,
        initializers: graph.initializers.iter().filter(|it| is_kept(&it.name)).cloned().collect(),
        inputs: inputs.iter().map(info).chain(own.map(Ok)).collect::<Result<_>>()?,
        outputs,
        values: Vec::new(),
    })
}
