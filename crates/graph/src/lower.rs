//! From a graph to a network: fuse, cut out each task, merge equal tasks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tune_ir::{TaskHash, TensorId};

use crate::draft::Draft;
use crate::fusion::{Cluster, partition};
use crate::{Call, Graph, Network, Piece, Result, Value, ValueId, ensure};

/// A task's name lists at most this many operators.
const OPERATORS_IN_NAME: usize = 4;

/// Constants are arranged before inlining, which folds their copies into the stages that make them.
/// Axes are split before they are merged, so that both sides of a load have the same digits.
const PASSES: &[fn(&mut Draft)] =
    &[Draft::arrange_constants, Draft::inline, Draft::split_axes, Draft::merge_axes];

impl Graph {
    /// Fuses the nodes that the outputs need into tasks.
    pub fn finish(self) -> Result<Network> {
        ensure!(!self.outputs.is_empty(), "the model has no outputs");
        let mut lowering = Lowering::new(&self);
        for cluster in partition(&self) {
            let name = self.note(cluster.anchor.unwrap_or(cluster.root)).layer.name.clone();
            let alternatives = lowering.alternatives(&cluster);
            let alternatives = alternatives.map_err(|error| error.at(format!("node `{name}`")))?;
            lowering.network.pieces.push(Piece { name, alternatives });
        }
        Ok(lowering.network)
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    network: Network,
    values: BTreeMap<TensorId, ValueId>,
    tasks: HashMap<TaskHash, usize>,
}

impl<'a> Lowering<'a> {
    fn new(graph: &'a Graph) -> Lowering<'a> {
        let (mut network, mut values) = (Network::default(), BTreeMap::new());
        for (position, (port, node)) in graph.inputs.iter().enumerate() {
            values.insert(*node, ValueId(network.values.len()));
            network.values.push(Value::Input(position));
            network.inputs.push(port.clone());
        }
        for (position, (port, node)) in graph.outputs.iter().enumerate() {
            values.insert(*node, ValueId(network.values.len()));
            network.values.push(Value::Output(position));
            network.outputs.push(port.clone());
        }
        Lowering { graph, network, values, tasks: HashMap::new() }
    }

    fn alternatives(&mut self, cluster: &Cluster) -> Result<Vec<Vec<Call>>> {
        let mut alternatives = vec![vec![self.call(cluster, None)?]];
        if let Some(anchor) = cluster.anchor {
            for variant in &self.graph.note(anchor).variants {
                alternatives.push(vec![self.call(cluster, Some((anchor, *variant)))?]);
            }
        }
        Ok(alternatives)
    }

    fn call(&mut self, cluster: &Cluster, variant: Option<(TensorId, TensorId)>) -> Result<Call> {
        let graph = self.graph;
        let is_argument = |node: TensorId| {
            let note = graph.note(node);
            note.data.is_some() || !note.is_constant && self.values.contains_key(&node)
        };
        let mut draft = Draft::gather(graph, cluster.root, &is_argument, variant);
        for pass in PASSES {
            pass(&mut draft);
        }
        let (task, nodes) = draft.into_task(&self.task_name(cluster, variant))?;
        let tasks = &mut self.network.tasks;
        let task = *self.tasks.entry(task.identity()).or_insert_with(|| {
            tasks.push(Arc::new(task));
            tasks.len() - 1
        });
        Ok(Call { task, values: nodes.into_iter().map(|node| self.value(node)).collect() })
    }

    fn value(&mut self, node: TensorId) -> ValueId {
        *self.values.entry(node).or_insert_with(|| {
            self.network.values.push(match &self.graph.note(node).data {
                Some(array) => Value::Constant(array.clone()),
                None => Value::Activation { bytes: self.graph.tensors[node.0].bytes() },
            });
            ValueId(self.network.values.len() - 1)
        })
    }

    /// The operators that the task fuses, such as `conv_add_relu`.
    fn task_name(&self, cluster: &Cluster, variant: Option<(TensorId, TensorId)>) -> String {
        let mut operators: Vec<&str> = Vec::new();
        for node in variant.map(|(_, variant)| variant).iter().chain(&cluster.members) {
            let operator = self.graph.note(*node).layer.operator.as_str();
            if !operators.contains(&operator) && operators.len() < OPERATORS_IN_NAME {
                operators.push(operator);
            }
        }
        operators.join("_")
    }
}
