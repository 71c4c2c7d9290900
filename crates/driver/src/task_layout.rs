//! A network's tasks as a library would lay them out, for timing them without building one.

use tune_codegen::Manifest;
use tune_graph::{Callee, Network};
use tune_toolchain::PlannedCall;

use crate::layout::Footprint;
use crate::placement::{Placement, Purpose, place_network};

pub struct TaskLayout {
    /// A call's module is a position among the given programs.
    pub calls: Vec<PlannedCall>,
    /// The piece and the program of each layer.
    pub layers: Vec<(usize, usize)>,
    pub arena_bytes: usize,
    pub kept_bytes: usize,
    /// Of the weights that kernels read where the library holds them.
    pub weight_bytes: usize,
}

impl TaskLayout {
    /// `programs` has the number and the manifest of each task that the `choices` use.
    pub fn new(
        network: &Network,
        choices: &[usize],
        programs: &[(usize, &Manifest)],
        has_own_memory: bool,
    ) -> TaskLayout {
        let footprints = programs.iter().map(|(task, manifest)| Footprint {
            callee: Callee::Task(*task),
            manifest,
            is_packed_ahead: !has_own_memory,
        });
        let Placement { entry, layers, weight_bytes, .. } = place_network(
            network,
            choices,
            &footprints.collect::<Vec<_>>(),
            has_own_memory,
            Purpose::Timing,
        );
        TaskLayout {
            calls: entry.run,
            layers,
            arena_bytes: entry.arena_bytes,
            kept_bytes: entry.kept_bytes,
            weight_bytes: if has_own_memory { 0 } else { weight_bytes },
        }
    }
}
