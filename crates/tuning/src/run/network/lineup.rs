//! Whole networks made of chosen programs, and their times on a device.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tune_backend::Compiled;
use tune_driver::TaskLayout;
use tune_files::Error;
use tune_fleet::{Devices, MeasureError};
use tune_graph::Network;
use tune_ir::Group;
use tune_measure::{NetworkJob, Offset, PlacedCall, Variant};
use tune_toolchain::Place;

/// That of a GPU's own allocations, which also keeps to cache lines.
const ALIGNMENT: usize = 256;

/// One way to make up the network.
#[derive(Clone)]
pub(super) struct Lineup {
    /// Each group's alternative.
    pub choices: Vec<usize>,
    /// By task. Every task of those alternatives has one.
    pub programs: Vec<Option<Arc<Compiled>>>,
    /// The share of each group's places that run, from its first. At 1 it is the whole network.
    pub places: f64,
}

/// Why a network has no times.
pub(super) enum Halt {
    /// The run is over.
    Stopped,
    /// The device cannot run it, though it may still time tasks on their own.
    Unable(String),
    Fatal(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Fatal(error)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub group: usize,
    pub task: usize,
}

/// What one lineup's layers took in each turn.
pub(super) struct Times {
    pub layers: Vec<Layer>,
    turns: Vec<Vec<f64>>,
}

impl Times {
    /// For each turn, the sum over the layers at these positions.
    pub fn sums(&self, positions: &[usize]) -> Vec<f64> {
        self.turns.iter().map(|turn| positions.iter().map(|at| turn[*at]).sum()).collect()
    }

    pub fn positions(&self, is_wanted: impl Fn(Layer) -> bool) -> Vec<usize> {
        (0..self.layers.len()).filter(|at| is_wanted(self.layers[*at])).collect()
    }

    pub fn totals(&self) -> Vec<f64> {
        self.turns.iter().map(|turn| turn.iter().sum()).collect()
    }

    /// For each turn, the mean of the task's calls. `None` if the lineup does not run it.
    pub fn of_task(&self, task: usize) -> Option<Vec<f64>> {
        let places = self.positions(|layer| layer.task == task);
        let mean = |sum: f64| (sum / places.len() as f64).max(1e-9);
        (!places.is_empty()).then(|| self.sums(&places).into_iter().map(mean).collect())
    }

    /// Adds the turns of another timing of the same lineup.
    pub fn extend(&mut self, more: Times) {
        self.turns.extend(more.turns);
    }
}

/// Times lineups of one network.
pub(super) struct Timer<'a> {
    pub network: &'a Network,
    pub groups: &'a [Group],
    /// By piece. A routine is in no group.
    groups_of_pieces: Vec<Option<usize>>,
    devices: &'a Devices,
    has_own_memory: bool,
}

impl<'a> Timer<'a> {
    pub fn new(
        network: &'a Network,
        groups: &'a [Group],
        devices: &'a Devices,
        has_own_memory: bool,
    ) -> Timer<'a> {
        let positions: BTreeMap<_, usize> =
            groups.iter().map(|it| &it.alternatives).zip(0..).collect();
        let pieces = network.pieces.iter();
        let groups_of_pieces =
            pieces.map(|piece| positions.get(&piece.tasks()?).copied()).collect();
        Timer { network, groups, groups_of_pieces, devices, has_own_memory }
    }

    /// The tasks that the network runs, in order.
    pub fn tasks_in_order(&self, choices: &[usize]) -> impl Iterator<Item = usize> {
        let groups = self.groups_of_pieces.iter().flatten();
        groups.flat_map(|group| &self.groups[*group].alternatives[choices[*group]]).copied()
    }

    /// The lineups take turns.
    pub fn time(
        &self,
        lineups: &[Lineup],
        turns: usize,
        is_new_handle: bool,
    ) -> Result<Vec<Times>, Halt> {
        let mut job = NetworkJob { turns, is_new_handle, ..NetworkJob::default() };
        let (mut positions, mut all_layers) = (HashMap::new(), Vec::new());
        for lineup in lineups {
            let (variant, layers) = self.lay_out(lineup, |program| {
                *positions.entry(Arc::as_ptr(program)).or_insert_with(|| {
                    job.codes.push(program.code.clone());
                    job.codes.len() - 1
                })
            });
            job.variants.push(variant);
            all_layers.push(layers);
        }
        match self.devices.time_network(job) {
            Ok(Ok(times)) => Ok(all_layers
                .into_iter()
                .zip(times)
                .map(|(layers, turns)| Times { layers, turns })
                .collect()),
            Ok(Err(outcome)) => Err(Halt::Unable(format!("it {outcome}"))),
            Err(MeasureError::Refused(cause)) => Err(Halt::Unable(cause)),
            Err(MeasureError::Stopped) => Err(Halt::Stopped),
            Err(lost) => Err(Halt::Fatal(Error::failed(lost))),
        }
    }

    /// `code_of` gives a program's position in the job.
    fn lay_out(
        &self,
        lineup: &Lineup,
        mut code_of: impl FnMut(&Arc<Compiled>) -> usize,
    ) -> (Variant, Vec<Layer>) {
        let choice = |group: &Option<usize>| group.map_or(0, |group| lineup.choices[group]);
        let choices: Vec<usize> = self.groups_of_pieces.iter().map(choice).collect();
        let programs: Vec<(usize, &Arc<Compiled>)> = (0..)
            .zip(&lineup.programs)
            .filter_map(|(task, it)| Some((task, it.as_ref()?)))
            .collect();
        let manifests: Vec<_> = programs.iter().map(|(task, it)| (*task, &it.manifest)).collect();
        let layout = TaskLayout::new(self.network, &choices, &manifests, self.has_own_memory);

        let (mut constant_bytes, mut working_bytes) = (0, 0);
        let append = |region: &mut usize, bytes: usize| {
            std::mem::replace(region, (*region + bytes).next_multiple_of(ALIGNMENT))
        };
        let weights = append(&mut constant_bytes, layout.weight_bytes);
        let kept = append(&mut constant_bytes, layout.kept_bytes);
        let arena = append(&mut working_bytes, layout.arena_bytes);
        let Network { inputs, outputs, .. } = self.network;
        let inputs: Vec<_> =
            inputs.iter().map(|it| append(&mut constant_bytes, it.bytes())).collect();
        let outputs: Vec<_> =
            outputs.iter().map(|it| append(&mut working_bytes, it.bytes())).collect();
        let offset = |place: Place| match place {
            Place::Weights(offset) => Offset::Constant(weights + offset),
            Place::Kept(offset) => Offset::Constant(kept + offset),
            Place::Input(position) => Offset::Constant(inputs[position]),
            Place::Arena(offset) => Offset::Working(arena + offset),
            Place::Output(position) => Offset::Working(outputs[position]),
            Place::Size(size) => Offset::Size(size.bound()),
            Place::Setup(_) => unreachable!("only prepare calls use that memory"),
        };

        let mut calls = vec![Vec::new(); layout.layers.len()];
        for call in layout.calls {
            calls[call.layer].push(PlacedCall {
                code: code_of(programs[call.module].1),
                symbol: call.symbol,
                launch: call.launch,
                buffers: call.buffers.into_iter().map(offset).collect(),
            });
        }
        let runs = self.pieces_that_run(lineup.places);
        let layer = |(piece, program): (usize, usize)| Layer {
            group: self.groups_of_pieces[piece].expect("a task's piece is in a group"),
            task: programs[program].0,
        };
        let kept = layout.layers.into_iter().zip(calls).filter(|((piece, _), _)| runs[*piece]);
        let (layers, calls) = kept.map(|(place, calls)| (layer(place), calls)).unzip();
        (Variant { layers: calls, constant_bytes, working_bytes }, layers)
    }

    fn pieces_that_run(&self, share: f64) -> Vec<bool> {
        let mut seen = vec![0.0; self.groups.len()];
        let mut runs = |group: usize| {
            seen[group] += 1.0;
            seen[group] - 1.0 < share * self.groups[group].weight as f64
        };
        self.groups_of_pieces.iter().map(|group| group.is_some_and(&mut runs)).collect()
    }
}

/// The group's alternatives whose tasks all have seconds, with their sums, the fastest first.
pub(super) fn ranked(group: &Group, seconds: impl Fn(usize) -> Option<f64>) -> Vec<(usize, f64)> {
    let sum = |(position, tasks): (usize, &Vec<usize>)| {
        Some((position, tasks.iter().map(|task| seconds(*task)).sum::<Option<f64>>()?))
    };
    let mut timed: Vec<_> = group.alternatives.iter().enumerate().filter_map(sum).collect();
    timed.sort_by(|a, b| a.1.total_cmp(&b.1));
    timed
}
