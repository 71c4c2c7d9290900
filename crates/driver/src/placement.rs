//! Gives each buffer of a network its place in a library, and lists its calls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use tune_codegen::{Call, Launch, Manifest, Role};
use tune_graph::{Callee, Network, Value, ValueId, plan_arena};
use tune_ir::Size;
use tune_loader::{Interface, Layer};
use tune_toolchain::{Entry, Place, Upload};

use crate::flow::{FlowBuilder, described};
use crate::layout::{
    Footprint, Module, Weights, append, plan_calls, prepared_place, runs_on, uses,
};

/// The entry point of a network under the chosen alternatives, and the weights that it needs.
/// With `has_own_memory`, kernels cannot read the library's data where it lies.
pub(crate) fn network_entry<'a>(
    network: &'a Network,
    choices: &'a [usize],
    modules: &'a [Module],
    has_own_memory: bool,
) -> (Entry, Vec<Weights<'a>>) {
    let example = network.example_values();
    let port = |port: &tune_graph::Port| described(port, |size| size.at(&example));
    let footprints: Vec<_> = modules.iter().map(Module::footprint).collect();
    let Placement { entry, layers, weights, .. } =
        place_network(network, choices, &footprints, has_own_memory, Purpose::Library);
    let layer = |(piece, module): (usize, usize)| Layer {
        name: network.pieces[piece].name.clone(),
        ..modules[module].layer.clone()
    };
    let interface = Interface {
        weight: 1,
        layers: layers.into_iter().map(layer).collect(),
        summaries: modules
            .iter()
            .filter(|it| it.footprint().tallies() == 0)
            .map(|it| it.summary.clone())
            .collect(),
        is_dynamic: !network.is_fixed(),
        has_state: network.values.iter().any(|value| matches!(value, Value::State { .. })),
        inputs: network.inputs.iter().map(port).collect(),
        outputs: network.outputs.iter().map(port).collect(),
        ..Interface::default()
    };
    (Entry { interface, ..entry }, weights)
}

/// A network's calls and buffers.
pub(crate) struct Placement<'a> {
    /// Without its interface.
    pub entry: Entry,
    /// The piece and the module of each layer.
    pub layers: Vec<(usize, usize)>,
    pub weights: Vec<Weights<'a>>,
    pub weight_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Library,
    /// Every task runs once at its samples, whatever the branches and the ranges around it.
    Timing,
}

/// Leaves out the calls of any routine that is not among `modules`.
pub(crate) fn place_network<'a>(
    network: &'a Network,
    choices: &[usize],
    modules: &[Footprint<'_>],
    has_own_memory: bool,
    purpose: Purpose,
) -> Placement<'a> {
    let arena = plan_arena(network, choices);
    let positions: BTreeMap<Callee, usize> =
        modules.iter().enumerate().map(|(position, module)| (module.callee, position)).collect();
    let mut entry = Entry { arena_bytes: arena.bytes, ..Entry::default() };
    let called = network.calls(choices).filter_map(|call| positions.get(&call.callee));
    append(
        &mut entry.kept_bytes,
        called.map(|it| modules[*it].tallies()).sum::<usize>() * size_of::<u32>(),
    );
    let mut layout = NetworkLayout {
        network,
        modules,
        entry,
        layers: Vec::new(),
        activation_bytes: arena.bytes,
        places: arena.offsets.into_iter().map(|(id, offset)| (id, Place::Arena(offset))).collect(),
        has_own_memory,
        stored: BTreeMap::new(),
        prepared: BTreeMap::new(),
        weights: Vec::new(),
        weight_bytes: 0,
        shared: HashMap::new(),
        flow: (purpose == Purpose::Library && !network.is_fixed()).then(FlowBuilder::default),
    };
    let pieces = network.pieces.iter().zip(choices).enumerate();
    let mut calls: Vec<_> = pieces
        .flat_map(|(number, (piece, choice))| {
            piece.alternatives[*choice].iter().map(move |call| (number, call))
        })
        .collect();
    if purpose == Purpose::Timing {
        // One pass for each range of sizes, so that a layer does not find its weights in the cache.
        let lowest = |task: usize| network.tasks[task].symbols().iter().map(|it| it.low).max();
        calls.sort_by_key(|(_, call)| {
            call.task().filter(|_| !call.only_if.is_empty()).and_then(lowest)
        });
    }
    for (piece, call) in calls {
        match (call.callee, positions.get(&call.callee)) {
            (_, Some(module)) => layout.add_layer(piece, *module, call),
            (Callee::Control(control), _) if purpose == Purpose::Library => {
                let places: Vec<Place> =
                    call.values.iter().map(|it| layout.place_of(*it)).collect();
                layout
                    .flow
                    .iter_mut()
                    .for_each(|flow| flow.control(&network.controls[control], &places));
            }
            _ => {}
        }
    }
    let NetworkLayout { entry, layers, weights, weight_bytes, flow, .. } = layout;
    Placement {
        entry: Entry { flow: flow.map(|it| it.finish(network)), ..entry },
        layers,
        weights,
        weight_bytes,
    }
}

/// Weights lie in the order of their first use, so a run reads them as one stream.
struct NetworkLayout<'a, 'm> {
    network: &'a Network,
    modules: &'m [Footprint<'m>],
    entry: Entry,
    layers: Vec<(usize, usize)>,
    /// Buffers that last for one task share the arena past this offset.
    activation_bytes: usize,
    places: BTreeMap<ValueId, Place>,
    has_own_memory: bool,
    /// Where each constant lies in the library's data.
    stored: BTreeMap<ValueId, usize>,
    /// The prepared buffers of a module on some constants, which a recurrent layer's steps share.
    prepared: BTreeMap<(usize, Vec<ValueId>), BTreeMap<usize, Place>>,
    /// The same by their recipes, which the programs for different sizes share.
    shared: HashMap<(u64, Vec<ValueId>), Place>,
    weights: Vec<Weights<'a>>,
    weight_bytes: usize,
    flow: Option<FlowBuilder>,
}

impl<'a> NetworkLayout<'a, '_> {
    fn add_layer(&mut self, piece: usize, position: usize, call: &'a tune_graph::Call) {
        let (module, values) = (self.modules[position], &call.values[..]);
        let manifest = module.manifest;
        let (mut places, mut arena_bytes) = (self.prepare(position, values), self.activation_bytes);
        for (buffer, storage) in manifest.buffers.iter().enumerate() {
            let place = match storage.role {
                Role::Tallies => Place::Kept(self.entry.tallies * size_of::<u32>()),
                Role::Argument(at) if runs_on(manifest, buffer) => self.place_of(values[at]),
                Role::Intermediate => Place::Arena(append(&mut arena_bytes, storage.bytes)),
                Role::Argument(_) | Role::Prepared => continue,
            };
            places.insert(buffer, place);
        }
        let entry = &mut self.entry;
        entry.arena_bytes = entry.arena_bytes.max(arena_bytes);
        let plan =
            |calls: &[Call]| plan_calls(manifest, calls, &places, position, self.layers.len());
        match &mut self.flow {
            None => entry.run.extend(plan(&manifest.run)),
            Some(flow) => {
                let (calls, works): (Vec<Call>, Vec<[Size; 3]>) =
                    general_calls(manifest).into_iter().unzip();
                let in_network = |size: Size| size.substituted(&|symbol| call.sizes[symbol.number]);
                flow.launch(
                    &call.only_if,
                    entry.run.len(),
                    works.into_iter().map(|work| work.map(in_network)).collect(),
                );
                for mut planned in plan(&calls) {
                    planned.buffers.extend(call.sizes.iter().copied().map(Place::Size));
                    entry.run.push(planned);
                }
            }
        }
        entry.tallies += module.tallies();
        // Checking indices is no layer of the model, so its time counts to the next one.
        if module.tallies() == 0 {
            self.layers.push((piece, position));
        }
    }

    fn place_of(&mut self, id: ValueId) -> Place {
        if let Some(place) = self.places.get(&id) {
            return *place;
        }
        let place = match &self.network.values[id.0] {
            Value::Input(position) => Place::Input(*position),
            Value::Output(position) => Place::Output(*position),
            Value::Constant(array) if self.has_own_memory => {
                let kept = Place::Kept(append(&mut self.entry.kept_bytes, array.data.len()));
                self.upload(id, kept)
            }
            Value::Constant(_) => Place::Weights(self.store(id).start),
            Value::State { bytes } => Place::Kept(append(&mut self.entry.kept_bytes, *bytes)),
            Value::Activation { .. } => unreachable!("the arena holds every activation"),
        };
        self.places.insert(id, place);
        place
    }

    /// Puts a constant in the library's data, once.
    fn store(&mut self, id: ValueId) -> Range<usize> {
        let Value::Constant(array) = &self.network.values[id.0] else {
            unreachable!("only constants are stored, and prepare kernels read nothing else")
        };
        let offset = *self.stored.entry(id).or_insert_with(|| {
            let offset = append(&mut self.weight_bytes, array.data.len());
            self.weights.push(Weights::Plain { offset, bytes: &array.data });
            offset
        });
        offset..offset + array.data.len()
    }

    /// Has a constant copied to the device before the next prepare call.
    fn upload(&mut self, id: ValueId, to: Place) -> Place {
        let from = self.store(id);
        self.entry.uploads.push(Upload { from, to, before_call: self.entry.prepare.len() });
        to
    }

    /// Arranges for the module's prepared buffers to be filled, and returns their places.
    fn prepare(&mut self, position: usize, values: &'a [ValueId]) -> BTreeMap<usize, Place> {
        let Footprint { manifest, is_packed_ahead, .. } = self.modules[position];
        let used = (0..manifest.buffers.len()).filter(|buffer| uses(&manifest.prepare, *buffer));
        let (mut constants, mut filled) = (Vec::new(), Vec::new());
        for buffer in used {
            match manifest.buffers[buffer].role {
                Role::Argument(at) => constants.push((buffer, values[at])),
                Role::Prepared | Role::Intermediate | Role::Tallies => filled.push(buffer),
            }
        }
        let key = (position, constants.iter().map(|(_, id)| *id).collect());
        if let Some(places) = self.prepared.get(&key) {
            return places.clone();
        }
        let recipe = |buffer: usize| {
            let recipe = manifest.scaling.as_ref()?.recipes.get(buffer)?.as_ref()?;
            Some((recipe.hash, recipe.arguments.iter().map(|at| values[*at]).collect::<Vec<_>>()))
        };
        let kept: Vec<usize> =
            filled.iter().copied().filter(|buffer| runs_on(manifest, *buffer)).collect();
        let mut places: BTreeMap<usize, Place> = kept
            .iter()
            .filter_map(|buffer| Some((*buffer, *self.shared.get(&recipe(*buffer)?)?)))
            .collect();
        if places.len() == kept.len() && !kept.is_empty() {
            return places;
        }
        if is_packed_ahead {
            let mut offsets = Vec::new();
            for &buffer in &kept {
                if places.contains_key(&buffer) {
                    continue;
                }
                let offset = append(&mut self.weight_bytes, manifest.buffers[buffer].bytes);
                offsets.push((buffer, offset));
                places.insert(buffer, Place::Weights(offset));
            }
            self.weights.push(Weights::Packed { module: position, values, offsets });
        } else {
            // What only these calls use is overwritten by the next layer's, so the device never
            // holds a whole network's weights twice.
            let mut setup_bytes = 0;
            let mut briefly = |buffer: usize| {
                Place::Setup(append(&mut setup_bytes, manifest.buffers[buffer].bytes))
            };
            for (buffer, id) in constants {
                let is_kept = runs_on(manifest, buffer) || self.places.contains_key(&id);
                let place =
                    if is_kept { self.place_of(id) } else { self.upload(id, briefly(buffer)) };
                places.insert(buffer, place);
            }
            for buffer in filled {
                let place = match runs_on(manifest, buffer) {
                    true => prepared_place(&mut self.entry, manifest, buffer),
                    false => briefly(buffer),
                };
                places.insert(buffer, place);
            }
            self.entry.setup_bytes = self.entry.setup_bytes.max(setup_bytes);
            self.entry.prepare.extend(plan_calls(
                manifest,
                &manifest.prepare,
                &places,
                position,
                0,
            ));
        }
        self.shared
            .extend(kept.iter().filter_map(|buffer| Some((recipe(*buffer)?, places[buffer]))));
        self.prepared.insert(key, places.clone());
        places
    }
}

/// The kernels of a run at any sizes, each with its items or its grid.
fn general_calls(manifest: &Manifest) -> Vec<(Call, [Size; 3])> {
    let work = |call: &Call| match call.launch {
        Launch::Cpu { items, .. } => [items as i64, 1, 1].map(Size::from),
        Launch::Gpu { grid, .. } => grid.map(|extent| i64::from(extent).into()),
    };
    let fixed = || manifest.run.iter().map(|call| (call.clone(), work(call))).collect();
    manifest.scaling.as_ref().map_or_else(fixed, |it| it.run.clone())
}
