//! Gives each buffer of a task its place in a library.

use std::collections::BTreeMap;

use tune_backend::Compiled;
use tune_codegen::{Call, Manifest, Role};
use tune_graph::{Callee, ValueId};
use tune_ir::{Source, Task, TensorId};
use tune_loader::{Layer, Port, TaskSummary};
use tune_toolchain::{Entry, Place, PlannedCall};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// The code of a task or a routine in a library.
pub(crate) struct Module {
    pub callee: Callee,
    /// What a profile says of each of its runs, but for the layer's name.
    pub layer: Layer,
    pub summary: TaskSummary,
    pub text: String,
    pub compiled: Compiled,
    /// The prepare kernels as an object for this machine, if they are to run during the build.
    pub packer: Option<Vec<u8>>,
}

/// What decides where a module's buffers lie.
#[derive(Clone, Copy)]
pub(crate) struct Footprint<'a> {
    pub callee: Callee,
    pub manifest: &'a Manifest,
    /// Whether its prepare kernels run during the build.
    pub is_packed_ahead: bool,
}

impl Module {
    pub(crate) fn footprint(&self) -> Footprint<'_> {
        Footprint {
            callee: self.callee,
            manifest: &self.compiled.manifest,
            is_packed_ahead: self.packer.is_some(),
        }
    }
}

impl Footprint<'_> {
    /// How many `u32` it counts clamped indices in.
    pub(crate) fn tallies(&self) -> usize {
        self.manifest
            .buffers
            .iter()
            .find(|it| it.role == Role::Tallies)
            .map_or(0, |it| it.bytes / size_of::<u32>())
    }
}

/// What must be written among a library's weights.
pub(crate) enum Weights<'a> {
    Plain {
        offset: usize,
        bytes: &'a [u8],
    },
    /// A module's prepare kernels run on a call's `values`. Each pair is a buffer and its offset.
    Packed {
        module: usize,

        values: &'a [ValueId],
        offsets: Vec<(usize, usize)>,
    },
}

/// Takes room at the end of a region, and returns its offset.
pub(crate) fn append(region_bytes: &mut usize, bytes: usize) -> usize {
    let offset = *region_bytes;
    *region_bytes += bytes.next_multiple_of(ALIGNMENT);
    offset
}

pub(crate) fn uses(calls: &[Call], buffer: usize) -> bool {
    calls.iter().any(|call| call.buffers.contains(&buffer))
}

/// Whether a run uses the buffer at some size.
pub(crate) fn runs_on(manifest: &Manifest, buffer: usize) -> bool {
    let mut general = manifest.scaling.iter().flat_map(|it| &it.run);
    uses(&manifest.run, buffer) || general.any(|(call, _)| call.buffers.contains(&buffer))
}

/// `places` has an entry for each buffer that the calls use.
pub(crate) fn plan_calls(
    manifest: &Manifest,
    calls: &[Call],
    places: &BTreeMap<usize, Place>,
    module: usize,
    layer: usize,
) -> Vec<PlannedCall> {
    let most_bytes = |buffer: &usize| {
        let varying = manifest.scaling.as_ref().and_then(|it| it.bytes.get(*buffer));
        varying.map_or(manifest.buffers[*buffer].bytes, |size| size.bound().max(0) as usize)
    };
    let plan = |call: &Call| PlannedCall {
        bytes: call.buffers.iter().map(most_bytes).collect(),
        module,
        symbol: call.symbol.clone(),
        buffers: call
            .buffers
            .iter()
            .map(|buffer| places[buffer])
            .chain(call.sizes.iter().map(|it| Place::Size(it.into())))
            .collect(),
        launch: call.launch,
        layer,
    };
    calls.iter().map(plan).collect()
}

/// Room for what the prepare calls read or write, which outlives them only if `run` uses it.
pub(crate) fn prepared_place(entry: &mut Entry, manifest: &Manifest, buffer: usize) -> Place {
    let bytes = manifest.buffers[buffer].bytes;
    match runs_on(manifest, buffer) {
        true => Place::Kept(append(&mut entry.kept_bytes, bytes)),
        false => Place::Setup(append(&mut entry.setup_bytes, bytes)),
    }
}

/// An entry point for the task of `modules[position]`, whose caller brings the constants.
pub(crate) fn task_entry(task: &Task, modules: &[Module], position: usize) -> Entry {
    let (module, mut entry) = (&modules[position], Entry::default());
    let manifest = &module.compiled.manifest;
    let port = |id: &TensorId| {
        let tensor = task.tensor(*id);
        Port::new(&tensor.name, tensor.dtype, &tensor.shape)
    };
    let mut places = BTreeMap::new();
    for (argument, id) in task.arguments().iter().enumerate() {
        let buffer = manifest.buffers.iter().position(|b| b.role == Role::Argument(argument));
        let interface = &mut entry.interface;
        let place = match task.tensor(*id).source {
            Source::Input => {
                interface.inputs.push(port(id));
                Place::Input(interface.inputs.len() - 1)
            }
            Source::Compute(_) => {
                interface.outputs.push(port(id));
                Place::Output(interface.outputs.len() - 1)
            }
            Source::Constant => {
                interface.constants.push(port(id));
                let place = match buffer {
                    Some(buffer) => prepared_place(&mut entry, manifest, buffer),
                    None => Place::Setup(append(&mut entry.setup_bytes, task.tensor(*id).bytes())),
                };
                entry.constants.push(place);
                place
            }
        };
        places.extend(buffer.map(|buffer| (buffer, place)));
    }
    for (buffer, storage) in manifest.buffers.iter().enumerate() {
        let place = match storage.role {
            Role::Argument(_) | Role::Tallies => continue,
            Role::Prepared => prepared_place(&mut entry, manifest, buffer),
            Role::Intermediate => Place::Arena(append(&mut entry.arena_bytes, storage.bytes)),
        };
        places.insert(buffer, place);
    }
    entry.prepare = plan_calls(manifest, &manifest.prepare, &places, position, 0);
    entry.run = plan_calls(manifest, &manifest.run, &places, position, 0);
    entry.interface.task = Some(module.layer.task);
    entry.interface.layers = vec![module.layer.clone()];
    entry.interface.summaries = vec![module.summary.clone()];
    entry
}
