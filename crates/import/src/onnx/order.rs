//! Puts nodes in an order in which each follows those that it reads.
//!
//! ONNX asks for such an order, but some converters append their nodes, and runtimes accept that.

use std::collections::{BTreeSet, HashMap, HashSet};

use tune_graph::{Result, ensure};

use super::{name_of, proto};

/// Sorts every graph and function. Nodes that are in order stay as they are.
pub(super) fn sort_model(model: &mut proto::Model) -> Result<()> {
    for function in &mut model.functions {
        let given = function.inputs.iter().map(String::as_str).collect();
        sort_nodes(&mut function.nodes, given, &[])
            .map_err(|error| error.at(format!("function `{}`", function.name)))?;
    }
    model.graph.iter_mut().try_for_each(|graph| sort_graph(graph).map(drop))
}

/// Gives the names that the graph takes from those around it.
fn sort_graph(graph: &mut proto::Graph) -> Result<BTreeSet<String>> {
    let inputs = graph.inputs.iter().map(|input| input.name.as_str());
    let given = inputs.chain(graph.initializers.iter().map(|tensor| tensor.name.as_str()));
    sort_nodes(&mut graph.nodes, given.collect(), &graph.outputs)
}

/// Gives the names that are read, and neither `given` nor made.
fn sort_nodes(
    nodes: &mut Vec<proto::Node>,
    given: HashSet<&str>,
    outputs: &[proto::ValueInfo],
) -> Result<BTreeSet<String>> {
    let captures = nodes.iter_mut().map(sort_branches).collect::<Result<Vec<_>>>()?;
    let mut makers = HashMap::new();
    for (number, node) in nodes.iter().enumerate().rev() {
        makers.extend(node.outputs.iter().map(|name| (name.as_str(), number)));
    }
    let is_needed = |name: &&String| !name.is_empty() && !given.contains(name.as_str());
    let reads = |node: usize| nodes[node].inputs.iter().chain(&captures[node]).filter(is_needed);
    let order = depth_first(nodes, |node| reads(node).filter_map(|name| makers.get(&**name)))?;

    let results = outputs.iter().map(|output| &output.name).filter(is_needed);
    let all = (0..nodes.len()).flat_map(reads).chain(results);
    let outer = all.filter(|name| !makers.contains_key(name.as_str())).cloned().collect();
    if !order.is_sorted() {
        *nodes = order.into_iter().map(|node| std::mem::take(&mut nodes[node])).collect();
    }
    Ok(outer)
}

/// Gives the names that the node's branches take from outside them.
fn sort_branches(node: &mut proto::Node) -> Result<BTreeSet<String>> {
    let mut captured = BTreeSet::new();
    for branch in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
        captured.extend(sort_graph(branch)?);
    }
    Ok(captured)
}

/// Each node after its `sources`. The stack is explicit, since a chain may have a million nodes.
fn depth_first<'a, Sources: Iterator<Item = &'a usize>>(
    nodes: &[proto::Node],
    sources: impl Fn(usize) -> Sources,
) -> Result<Vec<usize>> {
    let (mut is_seen, mut is_placed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let (mut order, mut path) = (Vec::new(), Vec::new());
    for first in 0..nodes.len() {
        if !std::mem::replace(&mut is_seen[first], true) {
            path.push((first, sources(first)));
        }
        while let Some((node, rest)) = path.last_mut() {
            let Some(&source) = rest.find(|source| !is_placed[**source]) else {
                is_placed[*node] = true;
                order.push(*node);
                path.pop();
                continue;
            };
            ensure!(
                !std::mem::replace(&mut is_seen[source], true),
                "the nodes form a cycle: `{}` reads a result of `{}`, which depends on it",
                name_of(&nodes[*node]),
                name_of(&nodes[source])
            );
            path.push((source, sources(source)));
        }
    }
    Ok(order)
}
