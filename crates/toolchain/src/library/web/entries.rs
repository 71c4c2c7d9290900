//! An entry point as an `Entry` of the runtime's `plan.d.ts`.

use serde_json::{Value, json};
use tune_codegen::{Launch, entry_point, size_json};
use tune_ir::Size;
use tune_loader::Port;

use crate::library::{Action, Entry, Place, PlannedCall};

/// `locate` gives a place's address, or its buffer's number.
pub(super) fn print(entry: &Entry, locate: &dyn Fn(Place) -> usize) -> Value {
    let (interface, flow) = (&entry.interface, entry.flow.as_ref());
    let ports = |ports: &[Port],
                 place: &dyn Fn(usize) -> Place,
                 shapes: Option<&Vec<Vec<Size>>>|
     -> Vec<Value> {
        let port = |(position, port): (usize, &Port)| {
            let shape = shapes.map_or_else(|| json!(port.shape), |all| sizes(&all[position]));
            json!({"place": locate(place(position)), "shape": shape})
        };
        ports.iter().enumerate().map(port).collect()
    };
    let symbols = flow.iter().flat_map(|flow| &flow.symbols);
    let symbols = symbols.map(|(it, is_state)| json!({"name": it.name, "low": it.low, "high": it.high, "isState": is_state}));
    let used = entry.run.iter().flat_map(|call| call.buffers.iter().zip(&call.bytes));
    let tallies = used.filter(
        |(place, _)| matches!(place, Place::Kept(at) if *at < entry.tallies * size_of::<u32>()),
    );
    let run: Vec<Value> = match flow {
        Some(flow) => flow.actions.iter().map(|it| action(it, entry, locate)).collect(),
        None => entry.run.iter().map(|call| launch(call, None, locate)).collect(),
    };
    json!({
        "symbols": Vec::from_iter(symbols),
        "inputs": ports(&interface.inputs, &Place::Input, flow.map(|it| &it.input_shapes)),
        "constants": ports(&interface.constants, &|at| entry.constants[at], None),
        "outputs": ports(&interface.outputs, &Place::Output, flow.map(|it| &it.output_shapes)),
        "tallies": Vec::from_iter(tallies.map(|(place, bytes)| json!({"place": locate(*place), "bytes": bytes}))),
        "prepare": prepare(entry, locate),
        "run": run,
    })
}

pub(super) fn upload(from: usize, bytes: usize, to: usize) -> Value {
    json!({"kind": "upload", "from": from, "bytes": bytes, "to": to})
}

fn prepare(entry: &Entry, locate: &dyn Fn(Place) -> usize) -> Vec<Value> {
    let uploads = entry
        .uploads
        .iter()
        .map(|it| (it.before_call, upload(it.from.start, it.from.len(), locate(it.to))));
    let mut all: Vec<_> = uploads
        .chain(entry.prepare.iter().map(|call| launch(call, None, locate)).enumerate())
        .collect();
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().map(|(_, action)| action).collect()
}

fn sizes(all: &[Size]) -> Value {
    all.iter().copied().map(size_json).collect()
}

fn launch(call: &PlannedCall, work: Option<&[Size; 3]>, locate: &dyn Fn(Place) -> usize) -> Value {
    let (kernel, fixed) = match call.launch {
        Launch::Cpu { items, .. } => (call.symbol.clone(), json!([items])),
        Launch::Gpu { grid, .. } => (entry_point(&call.symbol), json!(grid)),
    };
    let (mut places, mut numbers) = (Vec::new(), Vec::new());
    for place in &call.buffers {
        match place {
            Place::Size(size) => numbers.push(*size),
            _ => places.push(locate(*place)),
        }
    }
    let call = json!({
        "module": call.module, "kernel": kernel, "places": places, "sizes": sizes(&numbers),
        "work": work.map_or(fixed, |work| sizes(work)), "layer": call.layer,
    });
    json!({"kind": "launch", "call": call})
}

fn action(action: &Action, entry: &Entry, locate: &dyn Fn(Place) -> usize) -> Value {
    match action {
        Action::Launch { call, work } => launch(&entry.run[*call], Some(work), locate),
        Action::Set { symbol, value, what } => {
            json!({"kind": "set", "symbol": symbol.number, "value": size_json(*value), "what": what})
        }
        Action::Read { symbol, from, what } => {
            json!({"kind": "read", "symbol": symbol.number, "from": locate(*from), "what": what})
        }
        Action::Require { smaller, larger, fault, is_of_inputs } => json!({
            "kind": "require", "smaller": size_json(*smaller), "larger": size_json(*larger), "fault": fault, "isOfInputs": is_of_inputs,
        }),
        Action::Copy { from, to, offset, bytes } => json!({
            "kind": "copy", "from": locate(*from), "to": locate(*to), "offset": size_json(*offset), "bytes": size_json(*bytes),
        }),
        Action::JumpUnless { condition, to } => {
            json!({"kind": "jump", "unless": size_json(*condition), "to": to})
        }
    }
}
