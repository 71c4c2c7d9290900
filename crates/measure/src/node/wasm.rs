//! Node as a device, whose memory is WebAssembly's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tune_codegen::Launch;
use tune_records::{Failure, FailureKind};
use tune_target::{Machine, Target};
use tune_toolchain::{WASM_FIRST_PLACE, WASM_MOST_BYTES};

use super::process::{Ended, Node};
use crate::Identity;
use crate::separate::{Arguments, Device, Reused};

const ALIGNMENT: usize = 64;

struct Shared {
    node: Node,
    /// The end of each buffer, by its start.
    taken: RefCell<BTreeMap<usize, usize>>,
    modules_loaded: Cell<usize>,
}

pub struct WasmDevice {
    shared: Rc<Shared>,
    scratch: Reused<Rc<Buffer>>,
}

pub struct Buffer {
    shared: Rc<Shared>,
    start: usize,
}

pub struct Code {
    shared: Rc<Shared>,
    module: usize,
    kernels: Vec<String>,
}

#[derive(Serialize)]
pub struct Bound {
    module: usize,
    kernel: usize,
    table: Vec<i64>,
    items: u64,
    #[serde(skip)]
    scratch_bytes: usize,
    #[serde(skip)]
    _kept: (Rc<Code>, Vec<Rc<Buffer>>),
}

impl WasmDevice {
    pub fn open() -> anyhow::Result<WasmDevice> {
        let shared = Shared {
            node: Node::start()?,
            taken: RefCell::default(),
            modules_loaded: Cell::new(0),
        };
        shared.node.ask::<()>(
            "reserve",
            json!({"bytes": WASM_FIRST_PLACE, "mostBytes": WASM_MOST_BYTES}),
            &[],
        )?;
        Ok(WasmDevice { shared: Rc::new(shared), scratch: Reused::none() })
    }

    /// An error that the script reports is of this `kind`.
    fn ask<T: DeserializeOwned>(
        &self,
        kind: FailureKind,
        operation: &str,
        arguments: Value,
        data: &[u8],
    ) -> Result<(T, Vec<u8>), Failure> {
        let answer = self.shared.node.ask(operation, arguments, data);
        answer.map_err(|error| {
            if error.is::<Ended>() { FailureKind::Crashed } else { kind }.because(error)
        })
    }
}

impl Device for WasmDevice {
    type Buffer = Rc<Buffer>;
    type Code = Rc<Code>;
    type Bound = Bound;

    fn identity(&self) -> Identity {
        let (host, greeting) = (Identity::host(), &self.shared.node.greeting);
        let target = if greeting.has_relaxed_simd { "wasm -mattr=+relaxed-simd" } else { "wasm" };
        let target = target
            .parse::<Target>()
            .expect("a known target")
            .with_threads(host.machine.cpu.threads);
        let cpu = target.cpu().expect("WebAssembly is a CPU").clone();
        Identity {
            name: format!("{}, {}", host.name, greeting.release),
            machine: Machine { cpu, gpu: None },
            ..host
        }
    }

    /// Takes the first gap that is large enough.
    fn allocate(&self, bytes: usize) -> Result<Rc<Buffer>, Failure> {
        let (bytes, mut start) = (bytes.max(1).next_multiple_of(ALIGNMENT), WASM_FIRST_PLACE);
        for (next, end) in self.shared.taken.borrow().iter() {
            if start + bytes <= *next {
                break;
            }
            start = *end;
        }
        if start + bytes > WASM_MOST_BYTES {
            return Err(FailureKind::OverLimit
                .because("it needs more than the 4 GiB of memory that WebAssembly has"));
        }
        self.ask::<()>(FailureKind::OverLimit, "reserve", json!({"bytes": start + bytes}), &[])?;
        self.shared.taken.borrow_mut().insert(start, start + bytes);
        Ok(Rc::new(Buffer { shared: self.shared.clone(), start }))
    }

    fn fill(&self, buffer: &Rc<Buffer>, part: Range<usize>, pattern: &[u8]) -> Result<(), Failure> {
        if !part.is_empty() {
            self.ask::<()>(FailureKind::Wrong, "fill", buffer.addresses(part), pattern)?;
        }
        Ok(())
    }

    fn read(&self, buffer: &Rc<Buffer>, part: Range<usize>) -> Result<Vec<u8>, Failure> {
        Ok(self.ask::<()>(FailureKind::Wrong, "read", buffer.addresses(part), &[])?.1)
    }

    fn load(&self, code: &[u8]) -> Result<Rc<Code>, Failure> {
        let module = self.shared.modules_loaded.replace(self.shared.modules_loaded.get() + 1);
        let (kernels, _) =
            self.ask(FailureKind::NotCompiled, "load", json!({"module": module}), code)?;
        Ok(Rc::new(Code { shared: self.shared.clone(), module, kernels }))
    }

    fn bind(
        &self,
        code: &Rc<Code>,
        symbol: &str,
        launch: Launch,
        Arguments { buffers, sizes }: Arguments<Rc<Buffer>>,
    ) -> Result<Bound, Failure> {
        let (Launch::Cpu { items, scratch_bytes }, Some(kernel)) =
            (launch, code.kernels.iter().position(|name| name == symbol))
        else {
            return Err(
                FailureKind::Wrong.because(format!("the code has no `{symbol}` in WebAssembly"))
            );
        };
        let table = buffers
            .iter()
            .map(|(buffer, offset)| (buffer.start + offset.unwrap_or(0)) as i64)
            .chain(sizes)
            .collect();
        let kept = (code.clone(), buffers.into_iter().map(|(buffer, _)| buffer).collect());
        Ok(Bound { module: code.module, kernel, table, items, scratch_bytes, _kept: kept })
    }

    fn time(&self, layers: &[Vec<Bound>], runs: u32, threads: usize) -> Result<Vec<f64>, Failure> {
        let each = layers
            .iter()
            .flatten()
            .map(|it| it.scratch_bytes.next_multiple_of(ALIGNMENT))
            .max()
            .unwrap_or(0);
        let bytes = each * threads;
        let scratch = self.scratch.at_least(bytes, || Ok((bytes, self.allocate(bytes)?)))?;
        let request = json!({
            "layers": layers, "runs": runs, "threads": threads,
            "scratchAt": scratch.start, "scratchBytes": each,
        });
        Ok(self.ask(FailureKind::Wrong, "time", request, &[])?.0)
    }
}

impl Buffer {
    fn addresses(&self, part: Range<usize>) -> Value {
        json!({"start": self.start + part.start, "end": self.start + part.end})
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.shared.taken.borrow_mut().remove(&self.start);
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        self.shared.node.ask::<()>("unload", json!({"module": self.module}), &[]).ok();
    }
}
