//! Runs of tasks that are also offered as one, so that what passes between them stays in cache.
//!
//! Examples are MobileNet's expand, depthwise and project layers, attention's two products around
//! its softmax, and a convolution with the pooling after it. Measurement picks.

use std::collections::BTreeMap;

use tune_ir::TensorId;

use crate::dag::Dag;
use crate::fusion::Cluster;
use crate::rewrite::loads;

/// A smaller tensor stays in a core's cache without fusion.
const MIN_PASSED_BYTES: usize = 512 << 10;
/// An anchor that sums at most this many terms is bound by memory rather than arithmetic.
const MAX_LIGHT_TERMS: i64 = 49;
const MAX_LENGTH: usize = 3;

/// Groups the clusters into chains, in an order in which they can run. In a chain, each cluster's
/// result is large and is read by the next alone, and one of the two does little with it.
pub(crate) fn chains<'a>(dag: &Dag, clusters: &'a [Cluster]) -> Vec<Vec<&'a Cluster>> {
    let sole_readers = sole_readers(dag, clusters);
    let mut chains: BTreeMap<TensorId, Vec<&Cluster>> = BTreeMap::new();
    for cluster in clusters {
        let extends = |root: &TensorId| {
            chains.get(root).is_some_and(|chain| {
                let last = chain[chain.len() - 1];
                sole_readers.get(root) == Some(&Some(cluster.root))
                    && dag.tensors[root.0].bytes() >= MIN_PASSED_BYTES
                    && chain.len() < MAX_LENGTH
                    && dag.note(*root).block == dag.note(cluster.root).block
                    && [last, cluster].iter().all(|each| !each.is_step(dag))
                    && [last, cluster].iter().all(|each| !each.has_variants(dag))
                    && [last, cluster].iter().any(|each| is_light(dag, each))
                    && [last, cluster].iter().any(|each| each.anchor.is_some())
                    && !dag.note(*root).is_output
            })
        };
        let previous = cluster.reads(dag).filter(extends).max();
        let mut chain = previous.and_then(|root| chains.remove(&root)).unwrap_or_default();
        chain.push(cluster);
        chains.insert(cluster.root, chain);
    }
    chains.into_values().collect()
}

/// For each node, the root of the cluster that reads it from outside, unless several do.
pub(crate) fn sole_readers(
    dag: &Dag,
    clusters: &[Cluster],
) -> BTreeMap<TensorId, Option<TensorId>> {
    let mut readers = BTreeMap::new();
    for cluster in clusters {
        for read in cluster.reads(dag) {
            let reader = readers.entry(read).or_insert(Some(cluster.root));
            *reader = reader.filter(|root| *root == cluster.root);
        }
    }
    readers
}

/// Whether it is a small window over each channel apart, or has no anchor.
fn is_light(dag: &Dag, cluster: &Cluster) -> bool {
    cluster.anchor.is_none_or(|anchor| {
        let tensor = &dag.tensors[anchor.0];
        let last = tensor.shape.len().checked_sub(1).map(tune_ir::Expr::Axis);
        let keeps_channels =
            loads(tensor).first().is_some_and(|(_, at)| at.last() == last.as_ref());
        let terms: i64 = tensor.axis_extents()[tensor.shape.len()..].iter().product();
        keeps_channels && terms <= MAX_LIGHT_TERMS
    })
}
