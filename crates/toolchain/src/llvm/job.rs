//! One module's way through LLVM.
//!
//! LLVM ends the process when its fatal-error handler returns. So each job has a thread of its
//! own, and the handler reports the error and never returns.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow};
use tune_target::{Architecture, Cpu};

use super::api::{Api, Handle, Text};

/// Lowering has vectorised and unrolled, so only stack slots and repeated addresses are left.
const PASSES: &CStr = c"sroa,early-cse";
/// The lowest level with the greedy register allocator, which keeps accumulators in registers.
const CODEGEN_LEVEL_LESS: c_int = 1;
const RELOCATION_STATIC: c_int = 1;
const RELOCATION_PIC: c_int = 2;
const CODE_MODEL_DEFAULT: c_int = 0;
const VERIFIER_RETURNS_STATUS: c_int = 2;
const SEVERITY_ERROR: c_int = 0;
/// Every engine that has WebAssembly's SIMD has these too.
const WASM_BASELINE: &str = ",+sign-ext,+nontrapping-fptoint,+mutable-globals";
const STACK_BYTES: usize = 16 << 20;

type Answer = Result<Vec<u8>>;

thread_local! {
    static REPLY: RefCell<Option<Sender<Answer>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
pub enum FileType {
    Assembly = 0,
    Object = 1,
}

/// Idle target machines. Each caches its tables of instructions, and serves one job at a time.
pub type Machines = Mutex<Vec<Machine>>;

pub struct Machine {
    api: &'static Api,
    handle: Handle,
    /// The triple, the processor to schedule for, and the features.
    names: [CString; 3],
}

// SAFETY: a target machine is tied to no thread.
unsafe impl Send for Machine {}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no job is using it.
        unsafe { (self.api.dispose_machine)(self.handle) }
    }
}

pub struct Job {
    pub api: &'static Api,
    pub machines: Arc<Machines>,
    pub text: String,
    pub cpu: Cpu,
    pub file_type: FileType,
}

impl Job {
    pub fn run(self) -> Answer {
        let (sender, receiver) = channel();
        let work = move || {
            REPLY.set(Some(sender));
            reply(self.compile());
        };
        let builder = thread::Builder::new().name("llvm".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(work).context("cannot start a thread")?;
        let answer = receiver.recv().ok().context("its thread ended early")?;
        // After an error the thread may be stuck for good.
        if answer.is_ok() {
            thread.join().ok();
        }
        answer
    }

    fn compile(&self) -> Answer {
        let idle = || self.machines.lock().unwrap_or_else(PoisonError::into_inner);
        let names = self.machine_names()?;
        let reused = idle().extract_if(.., |machine| machine.names == names).next();
        let machine = reused.map_or_else(|| self.create_machine(names), Ok)?;
        let api = self.api;
        // SAFETY: the context is used by this thread alone, and frees its module when it goes.
        let answer = unsafe {
            let context = (api.create_context)();
            (api.set_diagnostic_handler)(context, on_diagnostic, std::ptr::from_ref(api) as Handle);
            let answer = self.emit(context, &machine);
            (api.dispose_context)(context);
            answer
        };
        idle().push(machine);
        answer
    }

    fn machine_names(&self) -> Result<[CString; 3]> {
        // The features are listed in full, so an older relative loses only its scheduling model.
        let processor = match (self.cpu.name.as_str(), self.api.version) {
            ("x86-64", _) => "generic",
            ("znver4" | "znver5", ..16) => "znver3",
            ("znver5", ..19) => "znver4",
            ("neoverse-v2", ..16) => "neoverse-n2",
            (name, _) => name,
        };
        let triple = self.cpu.architecture().triple().replacen('-', "-unknown-", 1);
        let is_wasm = self.cpu.architecture() == Architecture::Wasm32;
        let features = self.cpu.features.join(",") + if is_wasm { WASM_BASELINE } else { "" };
        Ok([CString::new(triple)?, CString::new(processor)?, CString::new(features)?])
    }

    fn create_machine(&self, names: [CString; 3]) -> Result<Machine> {
        let api = self.api;
        let [triple, _, features] = names.each_ref().map(|name| name.as_ptr());
        // A processor's name would turn on all its instruction sets, such as SSE4A. The code may use
        // only the listed ones, which are those that devices and libraries check.
        let (processor, relocation) = match self.cpu.architecture() {
            Architecture::X86_64 => (c"x86-64".as_ptr(), RELOCATION_PIC),
            Architecture::Aarch64 => (c"generic".as_ptr(), RELOCATION_PIC),
            Architecture::Wasm32 => (c"mvp".as_ptr(), RELOCATION_STATIC),
        };
        let (level, model) = (CODEGEN_LEVEL_LESS, CODE_MODEL_DEFAULT);
        let mut target = null_mut();
        // SAFETY: the strings outlive the calls, and `target` is set when the first succeeds.
        let handle = unsafe {
            checked(api, |message| (api.find_target)(triple, &mut target, message))?;
            (api.create_machine)(target, triple, processor, features, level, relocation, model)
        };
        match handle.is_null() {
            true => Err(anyhow!("it cannot make code for {}", self.cpu.triple)),
            false => Ok(Machine { api, handle, names }),
        }
    }

    /// # Safety
    ///
    /// `context` is a live context that no other thread uses.
    unsafe fn emit(&self, context: Handle, machine: &Machine) -> Answer {
        let api = self.api;
        let (mut module, mut output) = (null_mut(), null_mut());
        // SAFETY: each handle is used after the call that made it succeeded, and is freed once.
        // The parser takes over the source buffer.
        unsafe {
            let source = (api.copy_to_buffer)(
                self.text.as_ptr().cast(),
                self.text.len(),
                c"kernel".as_ptr(),
            );
            checked(api, |message| (api.parse)(context, source, &mut module, message))?;
            checked(api, |message| (api.verify)(module, VERIFIER_RETURNS_STATUS, message))?;
            let layout = (api.create_layout)(machine.handle);
            (api.set_triple)(module, machine.names[0].as_ptr());
            (api.set_layout)(module, layout);
            (api.dispose_layout)(layout);
            let mut function = (api.first_function)(module);
            while !function.is_null() {
                (api.add_attribute)(function, c"tune-cpu".as_ptr(), machine.names[1].as_ptr());
                function = (api.next_function)(function);
            }

            let options = (api.create_pass_options)();
            let error = (api.run_passes)(module, PASSES.as_ptr(), machine.handle, options);
            (api.dispose_pass_options)(options);
            if !error.is_null() {
                (api.consume_error)(error);
                return Err(anyhow!("it lacks the passes {PASSES:?}"));
            }

            let kind = self.file_type as c_int;
            checked(api, |message| (api.emit)(machine.handle, module, kind, message, &mut output))?;
            let (start, size) = ((api.buffer_start)(output), (api.buffer_size)(output));
            let bytes = std::slice::from_raw_parts(start, size).to_vec();
            (api.dispose_buffer)(output);
            Ok(bytes)
        }
    }
}

/// Makes a call that returns true on failure and may leave a message.
///
/// # Safety
///
/// `call` stores nothing in its argument but a message of LLVM's.
unsafe fn checked(api: &Api, call: impl FnOnce(&mut *mut c_char) -> c_int) -> Result<()> {
    let mut message = null_mut();
    let failed = call(&mut message) != 0;
    // SAFETY: the caller vouches for the message.
    let text = unsafe { take_message(api, message) };
    if failed { Err(anyhow!(text)) } else { Ok(()) }
}

/// # Safety
///
/// `message` is null, or a string that LLVM allocated and nobody has freed.
unsafe fn take_message(api: &Api, message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        (api.dispose_message)(message);
        text
    }
}

/// The first answer is the one that counts.
fn reply(answer: Answer) {
    if let Some(sender) = REPLY.take() {
        sender.send(answer).ok();
    }
}

unsafe extern "C" fn on_diagnostic(diagnostic: Handle, api: Handle) {
    // SAFETY: `compile` registers this with a static `Api`, and LLVM passes a live diagnostic.
    unsafe {
        let api = &*api.cast::<Api>();
        if (api.diagnostic_severity)(diagnostic) == SEVERITY_ERROR {
            reply(Err(anyhow!(take_message(api, (api.diagnostic_description)(diagnostic)))));
        }
    }
}

pub unsafe extern "C" fn on_fatal_error(reason: Text) {
    // SAFETY: LLVM passes a C string.
    reply(Err(anyhow!("{}", unsafe { CStr::from_ptr(reason) }.to_string_lossy())));
    loop {
        thread::park();
    }
}
