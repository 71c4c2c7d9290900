//! Decides which nodes share a task.
//!
//! A task has one result, its root. A node joins a task only when all its readers are in that task,
//! so nothing is computed twice. Each anchor first takes the elementwise work behind it; what is
//! left joins its readers.

use std::collections::BTreeSet;

use tune_ir::TensorId;

use crate::dag::{Dag, Role};
use crate::rewrite::{is_aligned, loads};

/// Keeps the schedules of long elementwise chains small.
const MAX_NODES_PER_TASK: usize = 32;
/// Keeps a task of wide concatenations within the limit on its tensors.
const MAX_LOADS_PER_TASK: usize = 256;

/// The nodes of one task, or the node of one step.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub root: TensorId,
    pub anchor: Option<TensorId>,
    pub members: BTreeSet<TensorId>,
}

impl Cluster {
    pub fn is_step(&self, dag: &Dag) -> bool {
        dag.note(self.root).role == Role::Step
    }

    /// The nodes that it reads from outside.
    pub fn reads(&self, dag: &Dag) -> impl Iterator<Item = TensorId> {
        let all = self.members.iter().flat_map(|member| dag.operands(*member));
        all.filter(|read| !self.members.contains(read))
    }

    /// Its anchor's variants, of the first release or of later ones.
    pub fn variants(
        &self,
        dag: &Dag,
        are_later: bool,
    ) -> impl Iterator<Item = (TensorId, TensorId)> {
        let all = self
            .anchor
            .into_iter()
            .flat_map(|anchor| dag.note(anchor).variants.iter().map(move |it| (anchor, *it)));
        all.filter(move |(_, variant)| dag.note(*variant).is_later_variant == are_later)
    }

    pub fn has_variants(&self, dag: &Dag) -> bool {
        self.variants(dag, false).next().is_some()
    }
}

/// The tasks that the outputs need, each after those that it reads.
pub(crate) fn partition(dag: &Dag) -> Vec<Cluster> {
    let mut fusion = Fusion::new(dag);
    let nodes: Vec<TensorId> =
        (0..dag.tensors.len()).map(TensorId).filter(|node| fusion.runs(*node)).collect();
    for node in nodes.iter().rev().filter(|node| dag.note(**node).role == Role::Anchor) {
        fusion.claim_epilogue(*node);
    }
    let finishers = fusion.row_finishers(&nodes);
    for node in nodes.iter().rev() {
        if fusion.owners[node.0].is_none() {
            fusion.join_readers(*node, finishers.contains(node));
        }
    }
    fusion.clusters.sort_by_key(|cluster| cluster.root);
    fusion.clusters
}

struct Fusion<'a> {
    dag: &'a Dag,
    /// Each node's readers among those that the outputs need.
    readers: Vec<BTreeSet<TensorId>>,
    load_counts: Vec<usize>,
    /// Each node's position in `clusters`.
    owners: Vec<Option<usize>>,
    clusters: Vec<Cluster>,
}

impl<'a> Fusion<'a> {
    fn new(dag: &'a Dag) -> Fusion<'a> {
        let count = dag.tensors.len();
        let (readers, owners) = (vec![BTreeSet::new(); count], vec![None; count]);
        let load_counts = dag.tensors.iter().map(|tensor| loads(tensor).len()).collect();
        let mut fusion = Fusion { dag, readers, load_counts, owners, clusters: Vec::new() };
        for node in (0..count).rev().map(TensorId) {
            if dag.is_end(node) || !fusion.readers[node.0].is_empty() {
                for read in dag.operands(node) {
                    fusion.readers[read.0].insert(node);
                }
            }
        }
        fusion
    }

    fn is_output(&self, node: TensorId) -> bool {
        self.dag.note(node).is_output
    }

    /// Whether the node is needed, and computed on every run.
    fn runs(&self, node: TensorId) -> bool {
        let is_variable = !self.readers[node.0].is_empty() && !self.dag.note(node).is_constant;
        self.dag.is_computed(node) && (is_variable || self.dag.is_end(node))
    }

    /// Takes the longest run of elementwise readers of which only the last is read elsewhere.
    fn claim_epilogue(&mut self, anchor: TensorId) {
        let mut run = vec![anchor];
        let mut length = 1;
        let mut pending = self.readers[anchor.0].clone();
        while !self.is_output(run[run.len() - 1])
            && let Some(next) = pending.pop_first()
            && self.has_room(&run, next)
            && self.continues(next, &run)
        {
            run.push(next);
            if pending.is_empty() {
                length = run.len();
            }
            pending.extend(&self.readers[next.0]);
        }
        self.start_cluster(&run[..length], Some(anchor));
    }

    fn has_room<'m>(
        &self,
        members: impl IntoIterator<Item = &'m TensorId>,
        node: TensorId,
    ) -> bool {
        let nodes: Vec<TensorId> = members.into_iter().copied().chain([node]).collect();
        nodes.len() <= MAX_NODES_PER_TASK
            && nodes.iter().map(|node| self.load_counts[node.0]).sum::<usize>()
                <= MAX_LOADS_PER_TASK
    }

    /// Whether `node` is free, and reads the nodes of `run` element for element.
    fn continues(&self, node: TensorId, run: &[TensorId]) -> bool {
        let tensors = &self.dag.tensors;
        self.owners[node.0].is_none()
            && self.dag.note(node).role == Role::Map
            && self.dag.note(node).block == self.dag.note(run[0]).block
            && loads(&tensors[node.0]).iter().all(|(read, indices)| {
                !run.contains(read)
                    || is_aligned(indices, &tensors[read.0], &tensors[node.0].sizes())
            })
    }

    /// Row reductions and the work that finishes them, such as LayerNorm's scaling. These stay
    /// together instead of becoming the prologue of an anchor.
    fn row_finishers(&self, nodes: &[TensorId]) -> BTreeSet<TensorId> {
        let tensors = &self.dag.tensors;
        let mut finishers = BTreeSet::new();
        for node in nodes.iter().filter(|node| self.owners[node.0].is_none()) {
            let reads = loads(&tensors[node.0]);
            let grows =
                |(read, _): &(TensorId, _)| tensors[read.0].elements() < tensors[node.0].elements();
            let finishes = reads.iter().any(|(read, _)| {
                finishers.contains(read)
                    && (self.dag.note(*read).role == Role::Rows || self.readers[read.0].len() == 1)
            });
            if self.dag.note(*node).role == Role::Rows || finishes && !reads.iter().all(grows) {
                finishers.insert(*node);
            }
        }
        finishers
    }

    fn join_readers(&mut self, node: TensorId, is_finisher: bool) {
        let owners: BTreeSet<_> = self.readers[node.0].iter().map(|by| self.owners[by.0]).collect();
        if let (1, Some(&Some(owner))) = (owners.len(), owners.first())
            && !self.is_output(node)
            && [node, self.clusters[owner].root]
                .iter()
                .all(|it| self.dag.note(*it).role != Role::Step)
            && self.dag.note(node).block == self.dag.note(self.clusters[owner].root).block
            && self.has_room(&self.clusters[owner].members, node)
            && !(is_finisher && self.clusters[owner].anchor.is_some())
        {
            self.owners[node.0] = Some(owner);
            self.clusters[owner].members.insert(node);
        } else {
            self.start_cluster(&[node], None);
        }
    }

    fn start_cluster(&mut self, members: &[TensorId], anchor: Option<TensorId>) {
        for member in members {
            self.owners[member.0] = Some(self.clusters.len());
        }
        let root = members[members.len() - 1];
        self.clusters.push(Cluster { root, anchor, members: members.iter().copied().collect() });
    }
}
