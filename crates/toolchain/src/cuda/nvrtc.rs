//! NVRTC, loaded at run time: CUDA C in, machine code and resource use out.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::Library;
use tune_codegen::{Launch, Manifest};
use tune_target::Gpu;

use super::locate;

type Handle = *mut c_void;
type Strings = *const *const c_char;

/// The newest driver that JetPack ships for Xavier, as `cuDriverGetVersion` counts.
const XAVIER_DRIVER: u32 = 11_040;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NvrtcError {
    #[error(
        "no NVRTC that compiles for sm_{arch} was found{rejected}; install the CUDA toolkit or run \
         `pip install nvidia-cuda-nvrtc-cu{major}`, or name the library in TUNE_NVRTC"
    )]
    NotFound { arch: u32, major: u32, rejected: String },
    #[error("NVRTC refused the generated CUDA C, which is a bug in tune:\n{0}")]
    Compile(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NvrtcVersion {
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for NvrtcVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// What the assembler gave one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelUsage {
    pub symbol: String,
    /// For each thread, as are the stack and the spills.
    pub registers: usize,
    pub stack_bytes: usize,
    pub spilled_bytes: usize,
    pub shared_bytes: usize,
}

/// Machine code for one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cubin {
    pub image: Vec<u8>,
    pub ptx: String,
    pub kernels: Vec<KernelUsage>,
}

impl Cubin {
    /// Names the first limit of `gpu` that a call of the manifest exceeds.
    pub fn exceeded_limit(&self, manifest: &Manifest, gpu: &Gpu) -> Option<String> {
        manifest.prepare.iter().chain(&manifest.run).find_map(|call| {
            let Launch::Gpu { block, .. } = call.launch else { return None };
            let usage = self.kernels.iter().find(|usage| usage.symbol == call.symbol)?;
            let threads = block.iter().product::<u32>() as usize;
            // Registers go to warps in units of 8 a thread, from four equal register files.
            let registers = threads.next_multiple_of(128) * usage.registers.next_multiple_of(8);
            [
                ("threads", threads, gpu.threads_per_block),
                ("registers", registers, gpu.registers_per_block),
                ("bytes of shared memory", usage.shared_bytes, gpu.shared_bytes_per_block),
            ]
            .into_iter()
            .find(|(_, used, limit)| used > limit)
            .map(|(what, used, limit)| format!("a block needs {used} {what}, of {limit} allowed"))
        })
    }
}

/// A loaded NVRTC. Threads may compile with it at the same time, but before CUDA 12 they take turns.
pub struct Nvrtc {
    /// Never unloaded: NVRTC leaves thread-local destructors behind.
    library: ManuallyDrop<Library>,
    path: PathBuf,
    version: NvrtcVersion,
}

impl Nvrtc {
    /// Finds an NVRTC that compiles for `arch`, preferring one whose output the driver loads.
    ///
    /// It looks at the paths in `TUNE_NVRTC` if that is set, else in CUDA installs and NVIDIA's
    /// wheels. `driver` is the device's CUDA version, such as 11040, where it is known.
    pub fn find(arch: u32, driver: Option<u32>) -> Result<Nvrtc, NvrtcError> {
        match std::env::var_os("TUNE_NVRTC") {
            Some(paths) => {
                let paths: Vec<PathBuf> = std::env::split_paths(&paths).collect();
                Nvrtc::find_in(&paths, arch, driver)
            }
            None => Nvrtc::choose(locate::installed_libraries(), arch, driver),
        }
    }

    /// As [`Nvrtc::find`], among the given libraries and folders.
    pub fn find_in(paths: &[PathBuf], arch: u32, driver: Option<u32>) -> Result<Nvrtc, NvrtcError> {
        let libraries = paths.iter().flat_map(|path| match locate::libraries_at(path) {
            none if none.is_empty() => vec![path.clone()],
            found => found,
        });
        Nvrtc::choose(libraries, arch, driver)
    }

    fn choose(
        libraries: impl Iterator<Item = PathBuf>,
        arch: u32,
        driver: Option<u32>,
    ) -> Result<Nvrtc, NvrtcError> {
        let (mut too_new, mut rejected) = (None, String::new());
        for path in libraries {
            match Nvrtc::open(&path) {
                Ok(nvrtc) if !nvrtc.architectures().contains(&arch) => {
                    rejected += &format!(" ({} is version {})", path.display(), nvrtc.version);
                }
                Ok(nvrtc) if nvrtc.driver_warning(arch, driver).is_none() => return Ok(nvrtc),
                Ok(nvrtc) => too_new = too_new.or(Some(nvrtc)),
                // A bare soname is only a guess that the loader knows it.
                Err(_) if path.parent() == Some(Path::new("")) => {}
                Err(_) => rejected += &format!(" ({} does not load as NVRTC)", path.display()),
            }
        }
        let major = driver_major(arch, driver).unwrap_or(12).min(12);
        too_new.ok_or(NvrtcError::NotFound { arch, major, rejected })
    }

    fn open(path: &Path) -> Result<Nvrtc, libloading::Error> {
        // NVRTC opens its builtins by soname, which fails in a wheel unless they are loaded already.
        let folder = path.parent().unwrap_or(path);
        for builtins in locate::entries_named(folder, "libnvrtc-builtins.so.") {
            // SAFETY: the library holds only data.
            std::mem::forget(unsafe { Library::new(builtins) });
        }
        let (mut major, mut minor) = (0, 0);
        // SAFETY: NVRTC's initialisers have no preconditions, and the signature is from nvrtc.h.
        let library = unsafe {
            let library = ManuallyDrop::new(Library::new(path)?);
            type Version = unsafe extern "C" fn(*mut u32, *mut u32) -> c_int;
            library.get::<Version>("nvrtcVersion")?(&mut major, &mut minor);
            // The youngest function that we call, from CUDA 11.2.
            library.get::<Handle>("nvrtcGetSupportedArchs")?;
            library
        };
        Ok(Nvrtc { library, path: path.to_owned(), version: NvrtcVersion { major, minor } })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn version(&self) -> NvrtcVersion {
        self.version
    }

    /// Says why the device's driver may refuse this NVRTC's output, if it may. A driver loads
    /// machine code from its own major release and older ones.
    pub fn driver_warning(&self, arch: u32, driver: Option<u32>) -> Option<String> {
        let major = driver_major(arch, driver).filter(|major| *major < self.version.major)?;
        Some(format!(
            "NVRTC {} makes code that a CUDA {major} driver may refuse; \
             run `pip install nvidia-cuda-nvrtc-cu{major}`",
            self.version
        ))
    }

    /// The compute capabilities that it compiles for, such as 72.
    fn architectures(&self) -> Vec<u32> {
        type Query = unsafe extern "C" fn(*mut u32) -> c_int;
        let mut count = 0;
        // SAFETY: the signatures are from nvrtc.h, and the list has the length that NVRTC gave.
        unsafe {
            self.function::<Query>("nvrtcGetNumSupportedArchs")(&mut count);
            let mut architectures = vec![0; count as usize];
            self.function::<Query>("nvrtcGetSupportedArchs")(architectures.as_mut_ptr());
            // NVRTC 11.2 lists Xavier, and then fails to load its built-in functions.
            architectures
                .retain(|arch| *arch != 72 || self.version > NvrtcVersion { major: 11, minor: 2 });
            architectures
        }
    }

    pub fn compile(&self, text: &str, arch: u32) -> Result<Cubin, NvrtcError> {
        type Create = unsafe extern "C" fn(
            *mut Handle,
            *const c_char,
            *const c_char,
            c_int,
            Strings,
            Strings,
        ) -> c_int;
        type Compile = unsafe extern "C" fn(Handle, c_int, Strings) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;

        let text = CString::new(text).map_err(|error| NvrtcError::Compile(error.to_string()))?;
        let options = self.options(arch);
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, name, none) = (ptr::null_mut(), c"kernels.cu".as_ptr(), ptr::null());
        // SAFETY: the signatures are from nvrtc.h, the strings outlive the calls, and NVRTC answers
        // a null program with an error.
        let (status, [log, image, ptx]) = unsafe {
            let create = self.function::<Create>("nvrtcCreateProgram");
            create(&mut program, text.as_ptr(), name, 0, none, none);
            let compile = self.function::<Compile>("nvrtcCompileProgram");
            let status = compile(program, options.len() as c_int, options.as_ptr());
            let outputs = ["ProgramLog", "CUBIN", "PTX"].map(|what| self.output(program, what));
            self.function::<Destroy>("nvrtcDestroyProgram")(&mut program);
            (status, outputs)
        };
        let as_text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        if status != 0 {
            return Err(NvrtcError::Compile(as_text(&log)));
        }
        Ok(Cubin { image, ptx: as_text(&ptx), kernels: parse_usage(&as_text(&log)) })
    }

    fn options(&self, arch: u32) -> Vec<CString> {
        let mut options = vec![
            format!("--gpu-architecture=sm_{arch}"),
            "--std=c++14".into(),
            // NVRTC 11.2 and 11.3 know no other spelling of this.
            "-Xptxas".into(),
            "-v".into(),
        ];
        if self.version >= (NvrtcVersion { major: 12, minor: 4 }) {
            // Leaves out declarations for textures and the runtime, which take time to parse.
            options.push("--minimal".into());
        }
        if self.version >= (NvrtcVersion { major: 12, minor: 9 }) {
            // A cached result has no report from the assembler, and candidates never repeat.
            options.push("--no-cache".into());
        }
        options.into_iter().flat_map(CString::new).collect()
    }

    /// Calls a pair of functions such as `nvrtcGetPTXSize` and `nvrtcGetPTX`.
    unsafe fn output(&self, program: Handle, what: &str) -> Vec<u8> {
        type Size = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
        type Get = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
        let mut size = 0;
        // SAFETY: the signatures are from nvrtc.h, and the buffer has the size that NVRTC gave.
        unsafe {
            self.function::<Size>(&format!("nvrtcGet{what}Size"))(program, &mut size);
            let mut bytes = vec![0; size];
            if size > 0 {
                self.function::<Get>(&format!("nvrtcGet{what}"))(program, bytes.as_mut_ptr());
            }
            bytes
        }
    }

    unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller names the function's type.
        *unsafe { self.library.get::<F>(name) }.expect("NVRTC has had it since CUDA 11.2")
    }
}

fn driver_major(arch: u32, driver: Option<u32>) -> Option<u32> {
    driver.or((arch == 72).then_some(XAVIER_DRIVER)).map(|version| version / 1000)
}

/// Reads the report that `ptxas -v` prints.
fn parse_usage(log: &str) -> Vec<KernelUsage> {
    let parse = |report: &str| {
        let number_before = |unit: &str| {
            let (before, _) = report.split_once(unit)?;
            before.split_whitespace().next_back()?.parse().ok()
        };
        Some(KernelUsage {
            symbol: report.split_once('\'')?.0.to_owned(),
            registers: number_before(" registers")?,
            stack_bytes: number_before(" bytes stack frame").unwrap_or(0),
            spilled_bytes: number_before(" bytes spill stores").unwrap_or(0),
            shared_bytes: number_before(" bytes smem").unwrap_or(0),
        })
    };
    log.split("Compiling entry function '").skip(1).filter_map(parse).collect()
}
