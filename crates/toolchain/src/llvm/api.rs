//! The part of LLVM's C API that compiles a module.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use libloading::Library;

use super::OLDEST_VERSION;
use super::job::on_fatal_error;

/// Any of LLVM's opaque references.
pub type Handle = *mut c_void;
pub type Text = *const c_char;
/// Where LLVM leaves a message that the caller frees.
pub type MessageSlot = *mut *mut c_char;

macro_rules! api {
    ($($field:ident = $name:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            pub version: u32,
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            library: Library,
        }

        impl Api {
            fn bind(library: Library, version: u32) -> Result<Api, libloading::Error> {
                // SAFETY: the signatures are those of llvm-c's headers, which keep them stable.
                unsafe { Ok(Api { version, $($field: *library.get($name)?,)* library }) }
            }
        }
    };
}

api! {
    install_fatal_error_handler = "LLVMInstallFatalErrorHandler"(unsafe extern "C" fn(Text));
    parse_options = "LLVMParseCommandLineOptions"(c_int, *const Text, Text);
    dispose_message = "LLVMDisposeMessage"(*mut c_char);
    create_context = "LLVMContextCreate"() -> Handle;
    dispose_context = "LLVMContextDispose"(Handle);
    set_diagnostic_handler = "LLVMContextSetDiagnosticHandler"(Handle, unsafe extern "C" fn(Handle, Handle), Handle);
    diagnostic_severity = "LLVMGetDiagInfoSeverity"(Handle) -> c_int;
    diagnostic_description = "LLVMGetDiagInfoDescription"(Handle) -> *mut c_char;
    copy_to_buffer = "LLVMCreateMemoryBufferWithMemoryRangeCopy"(Text, usize, Text) -> Handle;
    buffer_start = "LLVMGetBufferStart"(Handle) -> *const u8;
    buffer_size = "LLVMGetBufferSize"(Handle) -> usize;
    dispose_buffer = "LLVMDisposeMemoryBuffer"(Handle);
    parse = "LLVMParseIRInContext"(Handle, Handle, *mut Handle, MessageSlot) -> c_int;
    verify = "LLVMVerifyModule"(Handle, c_int, MessageSlot) -> c_int;
    first_function = "LLVMGetFirstFunction"(Handle) -> Handle;
    next_function = "LLVMGetNextFunction"(Handle) -> Handle;
    add_attribute = "LLVMAddTargetDependentFunctionAttr"(Handle, Text, Text);
    set_triple = "LLVMSetTarget"(Handle, Text);
    set_layout = "LLVMSetModuleDataLayout"(Handle, Handle);
    create_layout = "LLVMCreateTargetDataLayout"(Handle) -> Handle;
    dispose_layout = "LLVMDisposeTargetData"(Handle);
    find_target = "LLVMGetTargetFromTriple"(Text, *mut Handle, MessageSlot) -> c_int;
    create_machine = "LLVMCreateTargetMachine"(Handle, Text, Text, Text, c_int, c_int, c_int) -> Handle;
    dispose_machine = "LLVMDisposeTargetMachine"(Handle);
    create_pass_options = "LLVMCreatePassBuilderOptions"() -> Handle;
    dispose_pass_options = "LLVMDisposePassBuilderOptions"(Handle);
    run_passes = "LLVMRunPasses"(Handle, Text, Handle, Handle) -> Handle;
    consume_error = "LLVMConsumeError"(Handle);
    emit = "LLVMTargetMachineEmitToMemoryBuffer"(Handle, Handle, c_int, MessageSlot, *mut Handle) -> c_int;
}

impl Api {
    /// LLVM's start-up is not thread-safe and it cannot be unloaded, so each file loads once.
    pub fn load(path: &Path) -> Result<&'static Api> {
        static LOADED: Mutex<BTreeMap<PathBuf, &'static Api>> = Mutex::new(BTreeMap::new());
        let path = path.canonicalize()?;
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(api) = loaded.get(&path) {
            return Ok(api);
        }
        let describe = |error: libloading::Error| anyhow!("{}", error.source().unwrap_or(&error));
        // SAFETY: the user vouches for the file, or it has libLLVM's name in a system folder.
        let library = unsafe { Library::new(path.as_os_str()) }.map_err(describe)?;
        let version = version(&library);
        let api = Api::bind(library, version).map_err(describe)?;
        ensure!(version >= OLDEST_VERSION, "it is older than version {OLDEST_VERSION}");
        api.initialize();
        Ok(loaded.entry(path).or_insert(Box::leak(Box::new(api))))
    }

    /// A back end that this build lacks is reported when a module asks for it.
    fn initialize(&self) {
        for back_end in ["X86", "AArch64", "WebAssembly"] {
            for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"] {
                let name = format!("LLVMInitialize{back_end}{part}");
                // SAFETY: these take and return nothing.
                if let Ok(initialize) =
                    unsafe { self.library.get::<extern "C" fn()>(name.as_str()) }
                {
                    initialize();
                }
            }
        }
        // Loop strength reduction takes half of LLVM's time, and saves an addition or two beside
        // dozens of multiplies.
        let options = [c"tune".as_ptr(), c"-disable-lsr".as_ptr()];
        // SAFETY: the strings are static, and the count is theirs.
        unsafe { (self.parse_options)(options.len() as c_int, options.as_ptr(), c"".as_ptr()) };
        // SAFETY: the handler lives as long as the program.
        unsafe { (self.install_fatal_error_handler)(on_fatal_error) };
    }
}

fn version(library: &Library) -> u32 {
    type GetVersion = unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint);
    // SAFETY: the signature is that of Core.h. The other symbol is only looked for.
    unsafe {
        if let Ok(get_version) = library.get::<GetVersion>("LLVMGetVersion") {
            let (mut major, mut minor, mut patch) = (0, 0, 0);
            get_version(&mut major, &mut minor, &mut patch);
            return major;
        }
        // `LLVMGetVersion` came in 16, and this one in 15.
        if library.get::<Handle>("LLVMPointerTypeInContext").is_ok() { 15 } else { 0 }
    }
}
