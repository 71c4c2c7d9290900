//! Other orders in which to store the tensors that pass between layers.
//!
//! The layer that writes such a tensor and the one that reads it both change their loops to suit.

use std::collections::BTreeMap;

use tune_ir::{Size, TensorId};

use crate::Index;
use crate::chains::sole_readers;
use crate::dag::{Dag, Role};
use crate::draft::{Draft, Entry};
use crate::fusion::Cluster;
use crate::rewrite::loads;

/// The channels of one block, if they divide a layer's. Each block is a whole image.
const BLOCKS: [i64; 3] = [64, 48, 32];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arrangement {
    /// Channels in groups of this size, as `[member, group]`.
    Interleaved(i64),
    /// The last so many axes change places with as many before them.
    Transposed(usize),
    /// `[.., channel]` as `[channel / size, .., channel % size]`.
    Blocked(i64),
}

pub(crate) type Arrangements = BTreeMap<TensorId, Arrangement>;

/// Stores the scores of a chain such as attention by columns, so that its row reductions are sums of
/// whole vectors. Empty for any other chain.
pub(crate) fn transposed(dag: &Dag, chain: &[&Cluster]) -> Arrangements {
    let [first, rows, last] = chain else { return Arrangements::new() };
    let scores = &dag.tensors[first.root.0];
    let multiplies_activations = |cluster: &Cluster| {
        cluster
            .anchor
            .is_some_and(|anchor| dag.operands(anchor).all(|read| !dag.note(read).is_constant))
    };
    let reduction = rows
        .members
        .iter()
        .find(|node| dag.note(**node).role == Role::Rows)
        .map(|node| &dag.tensors[node.0]);
    let axes = reduction.map_or(0, |it| it.axis_extents().len() - it.shape.len());
    let matrix = scores.shape.len().checked_sub(2 * axes).map(|first| &scores.shape[first..]);
    let suits = axes > 0
        && rows.anchor.is_none()
        && multiplies_activations(first)
        && multiplies_activations(last);
    let is_like = |node: &&TensorId| {
        let tensor = &dag.tensors[node.0];
        suits
            && tensor.elements() == scores.elements()
            && matrix.is_some_and(|it| tensor.shape.ends_with(it))
    };
    let nodes = first.members.range(first.anchor.unwrap_or(first.root)..).chain(&rows.members);
    nodes.filter(is_like).map(|node| (*node, Arrangement::Transposed(axes))).collect()
}

/// Stores the images inside a chain such as expand, depthwise and project in blocks of channels, so
/// that a window's rows lie close together. Empty for any other chain.
pub(crate) fn blocked(dag: &Dag, chain: &[&Cluster]) -> Arrangements {
    let (Some((last, before)), mut found) = (chain.split_last(), Arrangements::new()) else {
        return Arrangements::new();
    };
    let Some(&[_, _, channels]) = before.first().map(|first| &dag.tensors[first.root.0].shape[..])
    else {
        return found;
    };
    let Some(size) = BLOCKS.into_iter().find(|size| channels > *size && channels % size == 0)
    else {
        return found;
    };
    let is_image = |node: &&TensorId| {
        !dag.note(**node).is_constant
            && matches!(dag.tensors[node.0].sizes()[..], [_, _, last] if last == channels)
    };
    if chain.iter().all(|cluster| {
        cluster.anchor.is_some()
            && dag.tensors[cluster.root.0].varying.last().is_none_or(|it| !it.varies())
    }) {
        let written = before.iter().enumerate().flat_map(|(at, it)| {
            it.members.range(if at == 0 { it.anchor.unwrap_or(it.root) } else { TensorId(0) }..)
        });
        let read = last.members.range(..last.anchor.unwrap_or(last.root));
        found.extend(
            written.chain(read).filter(is_image).map(|node| (*node, Arrangement::Blocked(size))),
        );
    }
    found
}

/// A convolution of many narrow groups vectorises across the groups, so it reads channels as
/// `[member, group]`. The layer before can write them so for nothing, by rearranging its weights.
pub(crate) fn interleavings(dag: &Dag, clusters: &[Cluster]) -> Arrangements {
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
            found.extend(epilogue.map(|node| (*node, Arrangement::Interleaved(size))));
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
        && dag.tensors[node.0].sizes().last().is_some_and(|it| *it == groups * size);
    fits.then_some(size)
}

impl Arrangement {
    /// A tensor's extents in this arrangement, and its old indices in terms of the new.
    fn of(self, shape: &[Size], reduced: &[Size]) -> (Vec<Size>, Vec<Index>) {
        let (last, mut stored) = (shape.len() - 1, shape.to_vec());
        match self {
            Arrangement::Interleaved(size) => {
                drop(stored.splice(last.., [size.into(), shape[last] / size]))
            }
            Arrangement::Transposed(axes) => stored[last + 1 - 2 * axes..=last].rotate_left(axes),
            Arrangement::Blocked(size) => {
                stored = [&[shape[last] / size], &shape[..last], &[size.into()]].concat()
            }
        }
        let mut old = Index::axes(&Size::bounds(&[&stored[..], reduced].concat()));
        match self {
            Arrangement::Interleaved(size) => {
                let member = old.remove(last);
                old[last] = &old[last] * size + member;
            }
            Arrangement::Transposed(axes) => old[last + 1 - 2 * axes..=last].rotate_left(axes),
            Arrangement::Blocked(size) => {
                let block = old.remove(0);
                old[last] = block * size + &old[last];
            }
        }
        (stored, old)
    }

    /// Where the element at these indices is stored.
    fn place(self, mut at: Vec<Index>) -> Vec<Index> {
        let last = at.len() - 1;
        let channel = at[last].clone();
        match self {
            Arrangement::Interleaved(size) => {
                drop(at.splice(last.., [&channel % size, channel / size]))
            }
            Arrangement::Transposed(axes) => at[last + 1 - 2 * axes..=last].rotate_left(axes),
            Arrangement::Blocked(size) => {
                at[last] = &channel % size;
                at.insert(0, channel / size);
            }
        }
        at
    }
}

impl Draft {
    pub fn rearrange(&mut self, arrangements: &Arrangements) {
        for position in 0..self.entries.len() {
            let Entry { tensor, node, .. } = &self.entries[position];
            let Some(arrangement) = arrangements.get(node) else { continue };
            let reduced = tensor.axis_sizes().split_off(tensor.shape.len());
            let (shape, values) = arrangement.of(&tensor.sizes(), &reduced);
            self.reshape(position, (&shape, &reduced), &values, |at| arrangement.place(at));
            if let Arrangement::Blocked(size) = arrangement {
                self.reads_of(position)
                    .into_iter()
                    .for_each(|(reader, _)| self.sum_by_blocks(reader, position, *size));
            }
        }
    }

    /// Splits the reader's reduction over the channels, so that it divides no index.
    fn sum_by_blocks(&mut self, reader: usize, blocked: usize, size: i64) {
        let tensor = &self.entries[reader].tensor;
        let (rank, extents, mut sizes) =
            (tensor.shape.len(), tensor.axis_extents(), tensor.axis_sizes());
        let block = loads(tensor)
            .into_iter()
            .find(|(read, _)| read.0 == blocked)
            .map(|(_, at)| Index::parse(&at[0], &extents));
        let is_divided = |axis: &usize| block == Some(Index::axis(*axis, extents[*axis]) / size);
        let Some(axis) = (rank..extents.len()).find(is_divided) else { return };
        sizes.splice(axis..=axis, [sizes[axis] / size, size.into()]);
        let mut values = Index::axes(&Size::bounds(&sizes));
        let within = values.remove(axis + 1);
        values[axis] = &values[axis] * size + within;
        self.reshape(reader, sizes.split_at(rank), &values, |at| at);
    }
}
