//! Reads any INPUT: dumps, folders of them, `.tasks` files and models.

mod folder;

use std::path::{Path, PathBuf};

use tune_graph::{Mix, Narrowable, Network, Types};
use tune_import::{Format, ImportError, ImportOptions, Remedy, read_at_most, read_model};
use tune_ir::{Workload, parse_tasks};
use tune_tvm::{DumpedTask, read_dump};

use crate::error::{Error, Hint, InFile, Result};
use crate::reading::Reading;
use crate::shaping::Shaping;

/// Where TenSet's and TLM's scripts write their dumps.
const DEFAULT_FOLDERS: [&str; 2] = ["network_info", "dataset/network_info"];
const MAX_DUMP_BYTES: u64 = 2 << 30;
const MAX_TEXT_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct InputOptions {
    /// The weights of a Darknet model.
    pub weights: Option<PathBuf>,
    pub shaping: Shaping,
    /// Those of a model's layers, as far as they need no samples.
    pub types: Types,
    /// Which dumps to take from a folder that has them for both CPUs and GPUs.
    pub prefer_gpu: bool,
    /// Whether inputs without a single task are acceptable.
    pub may_be_empty: bool,
}

pub struct Loaded {
    pub workload: Workload,
    /// For a single model. Its calls number tasks as `workload` does.
    pub network: Option<Network>,
    /// The same model, from which networks in other types can be made.
    pub model: Option<Narrowable>,
    /// The types that the network is in, once they have been settled.
    pub reading: Option<Reading>,
    /// What the user should know of how the inputs were read.
    pub notes: Vec<String>,
    /// Every file that was read, which no output may replace.
    pub files: Vec<PathBuf>,
}

/// Reads the inputs, or `network_info/` if there are none. Equal tasks merge and their weights add.
pub fn load_inputs(paths: &[PathBuf], options: &InputOptions) -> Result<Loaded> {
    let paths = if paths.is_empty() { &[default_folder()?] } else { paths };
    let import_options = import_options(paths, options)?;
    let (mut workloads, mut notes) = (Vec::new(), Vec::new());
    let mut files: Vec<PathBuf> = paths.iter().chain(&options.weights).cloned().collect();
    for path in paths {
        let workload = if path.is_dir() {
            folder::read(path, options.prefer_gpu, &mut notes, &mut files)?
        } else if Format::of(path).is_some() {
            let model = read_model(path, &import_options, &mut files).map_err(import_failure)?;
            let network = model.network(&Mix::uniform(options.types)).in_file(path)?;
            if network.tasks.is_empty() && network.routines.is_empty() && !options.may_be_empty {
                return Err(Error::file(
                    path,
                    "none of its outputs has any elements, so there is nothing to compute",
                ));
            }
            if paths.len() == 1 {
                return Ok(Loaded {
                    workload: network.workload(),
                    network: Some(network),
                    model: Some(model),
                    reading: None,
                    notes,
                    files,
                });
            }
            network.workload()
        } else {
            read_file(path)?
        };
        workloads.push(workload);
    }
    let workload = Workload::merged(workloads);
    if workload.tasks.is_empty() && !options.may_be_empty {
        return Err(Error::file(&paths[0], "it holds no tasks"));
    }
    Ok(Loaded { workload, network: None, model: None, reading: None, notes, files })
}

fn import_failure(error: ImportError) -> Error {
    match &error.remedy {
        Some(Remedy::Missing { example }) => {
            Error::failed(&error).hint(Hint::InputShapes(Some(example.clone())))
        }
        Some(Remedy::Unfit { given }) => {
            Error::failed(format!("{error}, but it was given {given}"))
                .hint(Hint::InputShapes(None))
        }
        Some(Remedy::Unbounded) => Error::failed(error).hint(Hint::MaxExtent),
        Some(Remedy::Cut { outputs }) => Error::failed(&error).hint(Hint::Cut(outputs.clone())),
        None => Error::failed(error),
    }
}

pub fn default_folder() -> Result<PathBuf> {
    let found = DEFAULT_FOLDERS.iter().map(PathBuf::from).find(|folder| folder.is_dir());
    found.ok_or_else(|| {
        Error::usage(
            "pass an INPUT: a task dump (.pkl), a folder of dumps, a .tasks file or a model \
             (.onnx, .tflite, .cfg). There is no network_info/ or dataset/network_info/ here",
        )
    })
}

/// Refuses a task number that an input of `count` tasks does not have.
pub fn check_task_index(index: usize, count: usize) -> Result<()> {
    match index < count {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "there is no task {index}: the input has {count}, numbered from 0 (see `tune tasks`)"
        ))),
    }
}

fn import_options(paths: &[PathBuf], options: &InputOptions) -> Result<ImportOptions> {
    let formats: Vec<Format> = paths.iter().filter_map(|path| Format::of(path)).collect();
    if options.weights.is_some() && !formats.contains(&Format::Darknet) {
        return Err(Error::usage("a file of weights goes with a Darknet .cfg").hint(Hint::Weights));
    }
    if options.shaping.input_shapes.is_some() && formats.is_empty() {
        return Err(Error::usage("input shapes go with a model, and tasks have fixed shapes")
            .hint(Hint::InputShapes(None)));
    }
    if options.types != Types::default() && formats.is_empty() {
        return Err(Error::usage("a precision goes with a model, and tasks state their own types")
            .hint(Hint::Precision));
    }
    if !options.shaping.is_empty() && formats.is_empty() {
        return Err(Error::usage(
            "dimensions, values, cuts and state go with a model, and not with tasks",
        ));
    }
    Ok(ImportOptions { weights: options.weights.clone(), ..options.shaping.parse()? })
}

fn read_file(path: &Path) -> Result<Workload> {
    let has_extension =
        |wanted| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted));
    if has_extension("pkl") || has_extension("pickle") {
        return Ok(dump_workload(
            read_dump(&read_at_most(path, MAX_DUMP_BYTES).in_file(path)?).in_file(path)?,
        ));
    }
    let text = String::from_utf8(read_at_most(path, MAX_TEXT_BYTES).in_file(path)?);
    let parsed = text.map_err(|_| "not UTF-8 text".to_owned());
    match parsed.and_then(|text| parse_tasks(&text).map_err(|error| error.to_string())) {
        Err(cause) if !has_extension("tasks") => Err(Error::file(
            path,
            format!("not a .pkl, .onnx, .tflite or .cfg file, and as a .tasks file: {cause}"),
        )),
        parsed => parsed.in_file(path),
    }
}

fn dump_workload(tasks: Vec<DumpedTask>) -> Workload {
    Workload::from_tasks(tasks.into_iter().map(Into::into).collect())
}
