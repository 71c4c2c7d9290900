//! Stores a layer's channels in the order in which its one reader wants them.
//!
//! A convolution of many narrow groups vectorises across the groups, so it reads channels as
//! `[member, group]`. The layer before can write them so for nothing, by rearranging its weights.

use std::collections::BTreeMap;

use tune_ir::TensorId;

use crate::Index;
use crate::chains::sole_readers;
use crate::dag::Dag;
use crate::draft::Draft;
use crate::fusion::Cluster;
use crate::rewrite::loads;

/// The nodes whose last axis is to be stored interleaved, each with the size of its groups.
pub(crate) fn interleavings(dag: &Dag, clusters: &[Cluster]) -> BTreeMap<TensorId, i64> {
    let by_root: BTreeMap<TensorId, &Cluster> =
        clusters.iter().map(|each| (each.root, each)).collect();
    let sole_readers = sole_readers(dag, clusters);
    let mut found = BTreeMap::new();
    for cluster in clusters.iter().filter(|cluster| !cluster.has_variants(dag)) {
        let (Some(anchor), Some(Some(reader))) = (cluster.anchor, sole_readers.get(&cluster.root))
        else {
            continue;
        };
        let shape = &dag.tensors[cluster.root.0].shape;
        let is_internal = !dag.note(cluster.root).is_output;
        if let Some(size) = group_size(dag, cluster.root, by_root[reader]).filter(|_| is_internal) {
            let epilogue =
                cluster.members.range(anchor..).filter(|node| dag.tensors[node.0].shape == *shape);
            found.extend(epilogue.map(|node| (*node, size)));
        }
    }
    found
}

/// The size of the groups, if `reader` loads `node` once, as `[.., group * size + member]` from
/// loops that end with `member, group`.
fn group_size(dag: &Dag, node: TensorId, reader: &Cluster) -> Option<i64> {
    let stages = reader.members.iter().map(|member| &dag.tensors[member.0]);
    let all = stages.flat_map(|stage| loads(stage).into_iter().map(move |load| (stage, load)));
    let matching: Vec<_> = all.filter(|(_, (read, _))| *read == node).collect();
    let &[(stage, (_, indices))] = matching.as_slice() else { return None };
    let (outer, &[size, groups]) = stage.shape.split_last_chunk()?;
    let wanted = Index::axis(outer.len() + 1, groups) * size + Index::axis(outer.len(), size);
    let fits = Index::parse(indices.last()?, &stage.axis_extents()) == wanted
        && dag.tensors[node.0].shape.last() == Some(&(groups * size));
    fits.then_some(size)
}

impl Draft {
    pub fn interleave(&mut self, sizes: &BTreeMap<TensorId, i64>) {
        for position in 0..self.entries.len() {
            let entry = &self.entries[position];
            let Some(&size) = sizes.get(&entry.node) else { continue };
            let (last, mut extents) = (entry.tensor.shape.len() - 1, entry.tensor.axis_extents());
            extents[last] /= size;
            extents.insert(last, size);
            let mut values = Index::axes(&extents);
            let member = values.remove(last);
            values[last] = &values[last] * size + member;
            self.reshape(position, extents.split_at(last + 2), &values, |mut at| {
                let channel = at.remove(last);
                at.extend([&channel % size, channel / size]);
                at
            });
        }
    }
}
