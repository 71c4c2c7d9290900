//! A build as its user asks for it: the stable interface, and what `tune build` calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tune_backend::{CompileWorkers, Tools};
use tune_files::{AskDevice, BestRecords, InputOptions, Loaded, Result, Shaping, TargetRequest};
use tune_graph::{Precision, Types, WeightPrecision};
use tune_import::Format;

use crate::compile::CompilerOptions;
use crate::library::build_library;
use crate::options::BuildOptions;
use crate::precision::{Accuracy, Surroundings, lack_of_instructions, load};
use crate::report::BuildReport;

/// What to build a library from. Each field means what the flag of `tune build` with its name does.
///
/// Start from [`Build::new`] and assign the fields that you need, since releases may add others.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Build {
    /// One model, or any number of `.tasks` files, task dumps and folders of dumps.
    pub inputs: Vec<PathBuf>,
    /// Our logs or Ansor's. A task that has no record in them gets its default schedule.
    pub logs: Vec<PathBuf>,
    /// Builds only this task, whose constants the library's caller brings.
    pub task: Option<usize>,
    /// Fails where a default schedule would be needed.
    pub strict: bool,
    /// The weights of a Darknet model.
    pub weights: Option<PathBuf>,
    /// Shapes of a model's inputs, such as `a:[1,3,224,224] b:[1,8]`.
    pub input_shapes: Option<String>,
    /// Its named dimensions, such as `batch=1,tokens=1..512`. The field before, this one and the next
    /// five are the logs' unless they are set.
    pub dims: Option<String>,
    /// The inputs that become constants, such as `rate=16000`.
    pub input_values: Option<String>,
    /// The tensors at which the model is cut, with commas between them.
    pub model_inputs: Option<String>,
    pub model_outputs: Option<String>,
    /// Outputs that are the next run's inputs, such as `present.*=past.*`.
    pub state: Option<String>,
    /// The bound on a size that depends on data, where the model gives none.
    pub max_extent: Option<u64>,
    /// The type of the products in convolutions and matmuls. This field and the next three are
    /// the logs' unless they are set.
    pub precision: Option<Precision>,
    /// How weights are stored, where a layer is bound by reading them.
    pub weight_precision: Option<WeightPrecision>,
    /// An `.npz` of sample inputs by name, each with one more leading axis.
    pub calibration: Option<PathBuf>,
    /// How far the outputs may be from float32's on those samples, as a share: 0.01 is 1%.
    pub max_error: Option<f64>,
    /// Such as `llvm -mcpu=core-avx2`. Without one it is the logs', or else this machine's CPU.
    pub target: Option<String>,
    /// The CPU that a GPU's library is linked for.
    pub target_host: Option<String>,
    /// How many threads the kernels run on. Without a number it is the logs', or else all cores.
    pub threads: Option<usize>,
    /// The libLLVM to use. Without one, the machine is searched.
    pub llvm: Option<PathBuf>,
    /// The libnvrtc to use. Without one, the machine is searched.
    pub nvrtc: Option<PathBuf>,
    /// The C compiler. Without one it is `cc`, or `ARCH-linux-gnu-gcc` for another architecture.
    pub cross_compiler: Option<PathBuf>,
    /// More arguments for the C compiler.
    pub cross_compiler_options: Vec<String>,
}

/// A build whose inputs and logs have been read.
pub struct ReadBuild<'a> {
    build: &'a Build,
    pub loaded: Loaded,
    pub records: Option<BestRecords>,
}

impl Build {
    /// A build of `input` for this machine, with default schedules.
    pub fn new(input: impl Into<PathBuf>) -> Build {
        Build { inputs: vec![input.into()], ..Build::default() }
    }

    /// Writes the library `output`, which ends in `.so` or `.a`, and its C header beside it. For
    /// `wasm` and `webgpu` it ends in `.mjs`, and its types and its weights go beside it.
    pub fn compile(&self, output: impl AsRef<Path>) -> crate::error::Result<BuildReport> {
        let read = self.read(&|_| None)?;
        let mut report = read.compile(output.as_ref(), None, &|_| None)?;
        let of_logs = read.records.into_iter().flat_map(|records| records.summary.warnings);
        report.warnings.splice(0..0, of_logs);
        Ok(report)
    }

    /// The first half of `compile`, for a caller that says what was read even if the rest fails.
    #[doc(hidden)]
    pub fn read(&self, ask: AskDevice) -> Result<ReadBuild<'_>> {
        let options = InputOptions {
            weights: self.weights.clone(),
            shaping: Shaping {
                input_shapes: self.input_shapes.clone(),
                dims: self.dims.clone(),
                input_values: self.input_values.clone(),
                model_inputs: self.model_inputs.clone(),
                model_outputs: self.model_outputs.clone(),
                state: self.state.clone(),
                max_extent: self.max_extent,
            },
            prefer_gpu: self.target_request().names_gpu()?,
            types: Types { products: self.precision, weights: self.weight_precision },
            ..InputOptions::default()
        };
        let accuracy =
            Accuracy { calibration: self.calibration.clone(), max_error: self.max_error };
        let target = &|| {
            let records =
                (!self.logs.is_empty()).then(|| BestRecords::read(&self.logs, None)).transpose()?;
            self.target_request().for_replay(records.as_ref(), ask)
        };
        let loaded = load(
            &self.inputs,
            &options,
            &accuracy,
            &Surroundings { logs: &self.logs, target, tools: &self.tools() },
        )?;
        let records = match self.logs.is_empty() {
            true => None,
            false => Some(BestRecords::read(&self.logs, Some(&loaded.workload))?),
        };
        Ok(ReadBuild { build: self, loaded, records })
    }

    fn tools(&self) -> Tools {
        Tools { llvm: self.llvm.clone(), nvrtc: self.nvrtc.clone(), driver: None }
    }

    fn target_request(&self) -> TargetRequest<'_> {
        let (target, host) = (self.target.as_deref(), self.target_host.as_deref());
        TargetRequest { target, host, threads: self.threads }
    }

    fn makes_up_weights(&self) -> bool {
        let is_darknet = |path: &PathBuf| Format::of(path) == Some(Format::Darknet);
        matches!(self.inputs.as_slice(), [model] if is_darknet(model))
            && self.weights.is_none()
            && self.task.is_none()
    }
}

impl ReadBuild<'_> {
    /// A `build.rs` has no `tune` to start as a worker, so it passes none.
    pub fn compile(
        &self,
        output: &Path,
        workers: Option<Arc<dyn CompileWorkers>>,
        ask: AskDevice,
    ) -> Result<BuildReport> {
        let (build, records) = (self.build, self.records.as_ref());
        let options = BuildOptions {
            target: build.target_request().for_replay(records, ask)?,
            task: build.task,
            strict: build.strict,
            compilers: CompilerOptions { tools: build.tools(), workers },
            cross_compiler: build.cross_compiler.clone(),
            cross_compiler_options: build.cross_compiler_options.clone(),
        };
        let mut report = build_library(&self.loaded, records, &options, output)?;
        report.error =
            self.loaded.reading.as_ref().and_then(|it| Some(it.calibration.as_ref()?.error));
        report.warnings.extend(lack_of_instructions(&self.loaded, &options.target));
        if build.makes_up_weights() {
            let warning = "no file of weights was given, so the library holds made-up weights and is good only for timing";
            report.warnings.push(warning.into());
        }
        Ok(report)
    }
}
