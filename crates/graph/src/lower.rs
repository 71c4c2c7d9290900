//! From a graph to a network: fuse, cut out each task, merge equal tasks.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tune_ir::limits::VAST_BYTES;
use tune_ir::{Routine, Size, Source, TaskHash, TensorId};

use crate::arrangement::{Arrangements, blocked, interleavings, transposed};
use crate::chains::chains;
use crate::classes::{abstract_sizes, split_by_size};
use crate::control::{Control, Declared};
use crate::dag::{Action, Dag, Role, Step};
use crate::draft::Draft;
use crate::fusion::{Cluster, partition};
use crate::strassen;
use crate::tied::{store_in_panels, tied_tables};

use crate::{Call, Callee, Network, Piece, Port, Result, Value, ValueId, ensure, with};

/// A task's name lists at most this many operators.
const OPERATORS_IN_NAME: usize = 4;

/// Constants are arranged before inlining, which folds their copies into the stages that make them.
/// Axes are split before they are merged, so that both sides of a load have the same digits.
const PASSES: &[fn(&mut Draft)] =
    &[Draft::arrange_constants, Draft::inline, Draft::split_axes, Draft::merge_axes];

/// The same with what has been learned since the first release. Its tasks stand beside those of
/// [`PASSES`], which released logs name.
const LATER_PASSES: &[fn(&mut Draft)] = &[
    Draft::arrange_constants,
    Draft::inline,
    Draft::defer_normalisation,
    Draft::split_axes,
    Draft::merge_axes_through_constants,
];

/// Nodes, and which of them are the network's inputs and outputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub dag: Dag,
    pub inputs: Vec<(Port, TensorId)>,
    pub outputs: Vec<(Port, TensorId)>,
    pub symbols: Vec<Declared>,
}

impl Model {
    /// Fuses the nodes that the outputs need into tasks.
    pub fn lower(&self) -> Result<Network> {
        ensure!(!self.outputs.is_empty(), "the model has no outputs");
        // Where every size is fixed, tasks stay as released logs know them.
        let tied = if self.symbols.is_empty() { BTreeSet::new() } else { tied_tables(&self.dag) };
        let mut model = Cow::Borrowed(self);
        tied.iter().for_each(|table| store_in_panels(&mut model.to_mut().dag, *table));
        model.lower_with(tied)
    }

    fn lower_with(&self, tied: BTreeSet<TensorId>) -> Result<Network> {
        let clusters = partition(&self.dag);
        let mut lowering = Lowering::new(self, interleavings(&self.dag, &clusters), tied);
        let chains = chains(&self.dag, &clusters);
        let mut layers = Vec::new();
        for chain in &chains {
            let name = self.dag.note(chain[0].anchor.unwrap_or(chain[0].root)).layer.name.clone();
            let alternatives = lowering.alternatives(chain);
            let alternatives = alternatives.map_err(|error| error.at(format!("node `{name}`")))?;
            if !alternatives.is_empty() {
                lowering.network.pieces.push(Piece { name, alternatives });
                layers.extend(
                    (!chain[0].is_step(&self.dag))
                        .then(|| (lowering.network.pieces.len() - 1, chain)),
                );
            }
        }
        // Users name tasks by their numbers, so those of later releases come last.
        for (piece, chain) in layers {
            lowering.add_later_alternatives(piece, chain)?;
        }
        split_by_size(&mut lowering.network);
        Ok(lowering.network)
    }
}

/// An anchor, and the node to compute in its place.
type Variant = Option<(TensorId, TensorId)>;

/// The decisions that make one task of some clusters.
#[derive(Clone, Copy, Default)]
struct Way<'a> {
    variant: Variant,
    /// With a word for the task's name.
    arrangements: Option<(&'static str, &'a Arrangements)>,
    is_later: bool,
}

struct Lowering<'a> {
    dag: &'a Dag,
    interleavings: Arrangements,
    network: Network,
    values: BTreeMap<TensorId, ValueId>,
    tasks: HashMap<TaskHash, usize>,
    routines: HashMap<Routine, usize>,
    /// The revised nodes, and those that they read.
    near_revisions: BTreeSet<TensorId>,
    /// Strassen's algorithm adds neighbouring rows, which must not come from different samples.
    is_one_sample: bool,
    /// The tables that products take as they lie.
    tied: BTreeSet<TensorId>,
}

impl<'a> Lowering<'a> {
    fn new(
        graph: &'a Model,
        interleavings: Arrangements,
        tied: BTreeSet<TensorId>,
    ) -> Lowering<'a> {
        let (mut network, mut values) =
            (Network { symbols: graph.symbols.clone(), ..Network::default() }, BTreeMap::new());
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
        let dag = &graph.dag;
        let revised = (0..dag.notes.len()).map(TensorId).filter(|it| dag.note(*it).is_revised);
        let near_revisions = revised.flat_map(|node| dag.operands(node).chain([node])).collect();
        let (tasks, routines) = Default::default();
        let is_one_sample =
            network.inputs.iter().all(|port| port.shape.len() < 2 || port.shape[0] == 1);

        Lowering {
            tied,
            dag,
            interleavings,
            network,
            values,
            tasks,
            routines,
            near_revisions,
            is_one_sample,
        }
    }

    /// The clusters apart, then with more and more of the last ones fused, then any variants.
    fn alternatives(&mut self, chain: &[&Cluster]) -> Result<Vec<Vec<Call>>> {
        if let Some(step) = &self.dag.note(chain[0].root).step {
            return Ok(self
                .call_step(step, chain[0].root)
                .map(|call| vec![call])
                .into_iter()
                .collect());
        }
        let mut alternatives = Vec::new();
        for apart in (0..chain.len()).rev() {
            let tasks = chain[..apart].chunks(1).chain([&chain[apart..]]);
            alternatives
                .push(tasks.map(|task| self.call(task, Way::default())).collect::<Result<_>>()?);
        }
        for variant in chain[0].variants(self.dag, false) {
            alternatives
                .push(vec![self.call(chain, Way { variant: Some(variant), ..Way::default() })?]);
        }
        Ok(alternatives)
    }

    /// Other algorithms for one cluster, the later passes, and other arrangements between the clusters.
    fn add_later_alternatives(&mut self, piece: usize, chain: &[&Cluster]) -> Result<()> {
        let later = Way { is_later: true, ..Way::default() };
        for (position, cluster) in chain.iter().enumerate() {
            let mut others = Vec::new();
            for variant in cluster.variants(self.dag, true) {
                let call =
                    self.call(&[cluster], Way { variant: Some(variant), ..Way::default() })?;
                others.push((call, self.dag.note(variant.1).is_long_shot));
            }
            if self.is_one_sample && cluster.anchor.is_some() {
                let (plain, name) = self.draft(&[cluster], later)?;
                for levels in (1..=strassen::MOST_LEVELS).take_while(|_| !plain.varies()) {
                    let mut draft = plain.clone();
                    if !draft.multiply_by_strassen(levels) {
                        break;
                    }
                    others.push((
                        self.call_draft(&[cluster], (draft, format!("strassen{levels}_{name}")))?,
                        true,
                    ));
                }
            }
            for (call, is_long_shot) in others {
                self.offer(
                    piece,
                    with(&self.network.pieces[piece].alternatives[0], position, call),
                    is_long_shot,
                );
            }
        }
        let fused = vec![self.call(chain, later)?];
        self.offer(piece, fused.clone(), false);
        let by_columns = transposed(self.dag, chain);
        if !by_columns.is_empty() {
            let scores = &self.dag.tensors[chain[0].root.0];
            if scores.bytes() > VAST_BYTES && !scores.varies() {
                let others =
                    self.network.pieces[piece].alternatives.iter().filter(|it| **it != fused);
                self.network.wasteful.extend(others.filter_map(|calls| calls[0].task()));
            }
            let fused =
                vec![self.call(
                    chain,
                    Way { arrangements: Some(("transposed", &by_columns)), ..later },
                )?];
            self.offer(piece, fused, true);
        }
        let in_blocks = blocked(self.dag, chain);
        if !in_blocks.is_empty()
            && in_blocks.keys().all(|node| !self.interleavings.contains_key(node))
        {
            let way = Way { arrangements: Some(("blocked", &in_blocks)), ..later };
            let apart = chain.chunks(1).map(|task| self.call(task, way)).collect::<Result<_>>()?;
            self.offer(piece, apart, true);
        }
        Ok(())
    }

    fn offer(&mut self, piece: usize, calls: Vec<Call>, is_long_shot: bool) {
        let alternatives = &mut self.network.pieces[piece].alternatives;
        if !alternatives.contains(&calls) {
            let is_new =
                |task: &usize| alternatives.iter().flatten().all(|it| it.task() != Some(*task));
            self.network.long_shots.extend(
                calls.iter().filter_map(Call::task).filter(|it| is_long_shot && is_new(it)),
            );
            alternatives.push(calls);
        }
    }

    /// One task for all of `clusters`.
    fn call(&mut self, clusters: &[&Cluster], way: Way) -> Result<Call> {
        let draft = self.draft(clusters, way)?;
        self.call_draft(clusters, draft)
    }

    /// The task's tensors, and its name.
    fn draft(&self, clusters: &[&Cluster], way: Way) -> Result<(Draft, String)> {
        let (dag, variant) = (self.dag, way.variant);
        let is_root = |node| clusters.iter().any(|cluster| cluster.root == node);
        let is_argument = |node: TensorId| {
            let note = dag.note(node);
            let is_stored = self.values.contains_key(&node) && !is_root(node);
            note.data.is_some() || !note.is_constant && is_stored
        };
        let root = clusters[clusters.len() - 1].root;
        let mut draft = Draft::gather(dag, root, &is_argument, variant)?;
        for entry in &mut draft.entries {
            entry.is_kept = is_root(entry.node);
        }
        for position in 0..draft.entries.len() {
            let is_product = |(reader, _): &(usize, _)| {
                let entry = &draft.entries[*reader];
                entry.role == Role::Anchor && !entry.is_constant
            };
            if self.tied.contains(&draft.entries[position].node)
                && draft.reads_of(position).iter().all(is_product)
            {
                let entry = &mut draft.entries[position];
                (entry.tensor.source, entry.is_constant) = (Source::Input, false);
            }
        }
        draft.rearrange(&self.interleavings);
        let mut name = self.task_name(clusters, variant);
        if let Some((word, arrangements)) = way.arrangements {
            draft.rearrange(arrangements);
            name = format!("{word}_{name}");
        }
        for pass in if way.is_later { LATER_PASSES } else { PASSES } {
            pass(&mut draft);
        }
        Ok((draft, name))
    }

    fn call_draft(
        &mut self,
        clusters: &[&Cluster],
        (draft, name): (Draft, String),
    ) -> Result<Call> {
        let dag = self.dag;
        let (task, nodes, sizes) = draft.into_task(&name)?;
        let tasks = &mut self.network.tasks;
        let task = *self.tasks.entry(task.identity()).or_insert_with(|| {
            tasks.push(Arc::new(task));
            tasks.len() - 1
        });
        let is_revised = |cluster: &&Cluster| {
            cluster.members.iter().any(|member| self.near_revisions.contains(member))
                || cluster.reads(dag).any(|read| dag.note(read).is_revised)
        };
        if clusters.iter().any(is_revised) {
            self.network.revised.insert(task);
        }
        let values = nodes.into_iter().map(|node| self.value(node)).collect();
        Ok(Call { callee: Callee::Task(task), values, sizes, only_if: Vec::new() })
    }

    /// `None` for a step that only names a buffer.
    fn call_step(&mut self, Step { action, operands }: &Step, node: TensorId) -> Option<Call> {
        let mut values: Vec<ValueId> = operands.iter().map(|it| self.value(*it)).collect();
        let (callee, sizes) = match action {
            Action::Alias => {
                self.values.insert(node, values[0]);
                return None;
            }
            Action::Variable { .. } => {
                self.value(node);
                return None;
            }
            Action::Routine(routine) => {
                values.push(self.value(node));
                self.routine(routine.clone())
            }
            Action::Control(control) => {
                if let Control::Copy { offset, bytes: count } = control
                    && let Value::Activation { bytes } | Value::State { bytes } =
                        &mut self.network.values[values[1].0]
                {
                    *bytes = ((*offset + *count).range().high.max(0) as usize).max(*bytes);
                }
                self.network.controls.push(control.clone());
                (Callee::Control(self.network.controls.len() - 1), Vec::new())
            }
        };
        Some(Call { callee, values, sizes, only_if: Vec::new() })
    }

    /// Also gives the value of each of its symbols.
    fn routine(&mut self, mut routine: Routine) -> (Callee, Vec<Size>) {
        let mut sizes: Vec<Size> = routine.sizes_mut().map(|size| *size).collect();
        let values = abstract_sizes(&mut sizes);
        routine.sizes_mut().zip(sizes).for_each(|(old, new)| *old = new);
        let routines = &mut self.network.routines;
        let position = *self.routines.entry(routine).or_insert_with_key(|routine| {
            routines.push(routine.clone());
            routines.len() - 1
        });
        (Callee::Routine(position), values)
    }

    fn value(&mut self, node: TensorId) -> ValueId {
        *self.values.entry(node).or_insert_with(|| {
            let (note, bytes) = (self.dag.note(node), self.dag.tensors[node.0].bytes());
            self.network.values.push(match (&note.data, &note.step) {
                (Some(array), _) => Value::Constant(array.clone()),
                (_, Some(Step { action: Action::Variable { is_state: true }, .. })) => {
                    Value::State { bytes }
                }
                _ => Value::Activation { bytes },
            });
            ValueId(self.network.values.len() - 1)
        })
    }

    /// The operators that the task fuses, such as `conv_add_relu`.
    fn task_name(&self, clusters: &[&Cluster], variant: Variant) -> String {
        if clusters.len() > 1 {
            let names: Vec<String> =
                clusters.chunks(1).map(|one| self.task_name(one, None)).collect();
            return names.join("_then_");
        }
        let mut operators: Vec<&str> = Vec::new();
        for node in variant.map(|(_, variant)| variant).iter().chain(&clusters[0].members) {
            let operator = self.dag.note(*node).layer.operator.as_str();
            if !operator.is_empty()
                && !operators.contains(&operator)
                && operators.len() < OPERATORS_IN_NAME
            {
                operators.push(operator);
            }
        }
        operators.join("_")
    }
}
