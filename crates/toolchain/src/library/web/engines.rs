//! The parts of a module that are WebAssembly's, or WebGPU's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tune_codegen::Launch;
use tune_loader::Port;
use tune_target::Cpu;

use super::{entries, joined};
use crate::library::plan::Script;
use crate::library::slots::Slots;
use crate::library::{Entry, Package, Place, Plan};

/// The memory below is the runtime's own.
pub const WASM_FIRST_PLACE: usize = 2 << 20;
pub const WASM_MOST_BYTES: usize = 4 << 30;
/// About the most that Node reads in one piece, and that a browser holds in one array.
const MOST_WEIGHT_BYTES: usize = 2000 << 20;
const ALIGNMENT: usize = 64;

const MATH: &str = include_str!("../../../runtime/web/math.mjs");
const MACHINE: &str = include_str!("../../../runtime/web/machine.mjs");

/// A script together with the runtime's `machine.mjs`, which it imports.
pub fn with_wasm_machine(script: &str) -> String {
    joined([MATH, MACHINE, script])
}

fn check_weights(plan: &Plan) -> Result<()> {
    ensure!(
        plan.weight_bytes <= MOST_WEIGHT_BYTES,
        "the weights take {} MiB, and a JavaScript module's limit is {}; a narrower --weight-precision makes them smaller",
        plan.weight_bytes >> 20,
        MOST_WEIGHT_BYTES >> 20
    );
    Ok(())
}

/// Gives an entry's places their addresses, from `start` on. Returns them with their end.
fn addresses(entry: &Entry, start: usize) -> (impl Fn(Place) -> usize, usize) {
    let mut end = start;
    let mut take = |bytes: usize| {
        // A load that is clamped into an empty input still needs memory.
        let next = end + bytes.max(1).next_multiple_of(ALIGNMENT);
        std::mem::replace(&mut end, next)
    };
    let [arena, kept, setup] =
        [entry.arena_bytes, entry.kept_bytes, entry.setup_bytes].map(&mut take);
    let ports = [&entry.interface.inputs, &entry.interface.outputs];
    let [inputs, outputs] =
        ports.map(|ports| ports.iter().map(Port::bytes).map(&mut take).collect::<Vec<_>>());
    let locate = move |place| match place {
        Place::Weights(at) => WASM_FIRST_PLACE + at,
        Place::Arena(at) => arena + at,
        Place::Kept(at) => kept + at,
        Place::Setup(at) => setup + at,
        Place::Input(at) => inputs[at],
        Place::Output(at) => outputs[at],
        Place::Size(_) => unreachable!("a size has no address"),
    };
    (locate, end)
}

/// `code` has every kernel. `routines` are the printed ones, by their modules.
pub fn wasm_script(
    plan: &Plan,
    cpu: &Cpu,
    code: Vec<u8>,
    routines: BTreeMap<usize, &str>,
) -> Result<Package> {
    check_weights(plan)?;
    let start = WASM_FIRST_PLACE + plan.weight_bytes.next_multiple_of(ALIGNMENT);
    let (mut printed, mut scratch_at) = (Vec::new(), start);
    // A model runs one entry, so they all start at the same address.
    for entry in &plan.entries {
        let (locate, end) = addresses(entry, start);
        let mut entry = entries::print(entry, &locate);
        if let Value::Array(prepare) = &mut entry["prepare"] {
            prepare.insert(0, entries::upload(0, plan.weight_bytes, WASM_FIRST_PLACE));
        }
        printed.push(entry);
        scratch_at = scratch_at.max(end);
    }
    let scratch = plan.calls().map(|call| match call.launch {
        Launch::Cpu { scratch_bytes, .. } => scratch_bytes.next_multiple_of(ALIGNMENT),
        Launch::Gpu { .. } => unreachable!("a CPU's code has CPU launches"),
    });
    let scratch_bytes = scratch.fold(ALIGNMENT, usize::max);
    let needed = scratch_at + cpu.threads * scratch_bytes;
    ensure!(
        needed <= WASM_MOST_BYTES,
        "the model needs {} MiB of memory, and WebAssembly's limit is {}",
        needed >> 20,
        WASM_MOST_BYTES >> 20
    );
    let routines =
        routines.into_iter().map(|(module, text)| Ok((module, serde_json::from_str(text)?)));
    let plan = json!({
        "entries": printed,
        "isRelaxed": cpu.has_feature("relaxed-simd"),
        "scratchAt": scratch_at,
        "scratchBytes": scratch_bytes,
        "routines": routines.collect::<Result<BTreeMap<usize, Value>>>()?,
    });
    let engine = &[
        MATH,
        MACHINE,
        include_str!("../../../runtime/web/routines.mjs"),
        include_str!("../../../runtime/web/wasm.mjs"),
    ];
    Ok(Package::Script(Script { engine, plan, code }))
}

/// `modules` are in WGSL.
pub fn webgpu_script(plan: &Plan, modules: &[&str]) -> Result<Package> {
    check_weights(plan)?;
    let (slots, [threads, shared_bytes]) = (Slots::of(plan), plan.largest_block());
    let buffers: Vec<usize> = slots.all.iter().map(|(_, bytes)| *bytes).collect();
    let largest = buffers.iter().max().unwrap_or(&0);
    let most = |of: &dyn Fn([u32; 3]) -> u32| {
        plan.calls()
            .map(|call| match call.launch {
                Launch::Gpu { block, .. } => of(block),
                Launch::Cpu { .. } => unreachable!("a GPU's code has GPU launches"),
            })
            .fold(1, u32::max)
    };
    let entry = |(position, entry)| entries::print(entry, &|place| slots.number(position, place));
    let plan = json!({
        "entries": Vec::from_iter(plan.entries.iter().enumerate().map(entry)),
        "modules": modules,
        "firstSetup": slots.first_setup(),
        "limits": {
            "maxBufferSize": largest,
            "maxStorageBufferBindingSize": largest,
            "maxStorageBuffersPerShaderStage": plan.calls().map(|call| call.bytes.len()).fold(1, usize::max),
            "maxComputeInvocationsPerWorkgroup": threads,
            "maxComputeWorkgroupSizeX": most(&|block| block[0]),
            "maxComputeWorkgroupSizeY": most(&|block| block[1]),
            "maxComputeWorkgroupStorageSize": shared_bytes,
        },
        "buffers": buffers,
    });
    Ok(Package::Script(Script {
        engine: &[include_str!("../../../runtime/web/webgpu.mjs")],
        plan,
        code: Vec::new(),
    }))
}
