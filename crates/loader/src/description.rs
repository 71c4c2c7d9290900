//! What a library says about itself, so that it can be run with nothing but its file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use object::{Object, ObjectSection, ReadCache};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tune_dtype::DType;

/// The ELF section that holds a [`Description`] as JSON.
pub const SECTION: &str = ".tune_library";
/// How a JavaScript module starts. The rest of that line is its [`Description`] as JSON, and a semicolon.
pub const MODULE_HEAD: &str = "// Written by tune.\nconst description = ";
pub const FORMAT: u32 = 1;

/// A tensor that the caller passes. Its name is the user's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    #[serde(serialize_with = "write_dtype", deserialize_with = "read_dtype")]
    pub dtype: DType,
    /// The largest, where it varies.
    pub shape: Vec<i64>,
    /// For each axis, how it varies. Empty if none does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub varying: Vec<Option<Dimension>>,
    /// The scale and the zero point: `real = scale * (integer - zero_point)`.
    pub quantization: Option<(f32, i32)>,
}

/// An extent that varies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dimension {
    /// The user's text. Inputs' extents of one name and one range are equal.
    pub name: String,
    pub low: i64,
    /// An extent that agrees with the other inputs' examples.
    pub example: i64,
}

fn write_dtype<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(dtype.name())
}

fn read_dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    DType::from_name(&name)
        .ok_or_else(|| serde::de::Error::custom(format!("unknown dtype {name:?}")))
}

/// The format has 0 for none.
fn write_threads<S: Serializer>(threads: &Option<usize>, to: S) -> Result<S::Ok, S::Error> {
    threads.unwrap_or(0).serialize(to)
}

fn read_threads<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    Ok(Some(usize::deserialize(from)?).filter(|threads| *threads > 0))
}

impl Port {
    pub fn new(name: &str, dtype: DType, shape: &[i64]) -> Port {
        Port {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            varying: Vec::new(),
            quantization: None,
        }
    }

    /// The same at one of its shapes.
    pub fn at(&self, shape: &[i64]) -> Port {
        Port { shape: shape.to_vec(), varying: Vec::new(), ..self.clone() }
    }

    pub fn dimension(&self, axis: usize) -> Option<&Dimension> {
        self.varying.get(axis)?.as_ref()
    }

    pub fn takes(&self, shape: &[i64]) -> bool {
        let fits = |(axis, extent): (usize, &i64)| {
            (self.dimension(axis).map_or(self.shape[axis], |it| it.low)..=self.shape[axis])
                .contains(extent)
        };
        shape.len() == self.shape.len() && shape.iter().enumerate().all(fits)
    }

    /// As in `[1, 1..512]`.
    pub fn spelled_shape(&self) -> String {
        let extent = |(axis, high): (usize, &i64)| {
            self.dimension(axis).map_or(high.to_string(), |it| format!("{}..{high}", it.low))
        };
        format!("[{}]", self.shape.iter().enumerate().map(extent).collect::<Vec<_>>().join(", "))
    }

    /// As in `"ids" (int64 [1, 1..512])`, with commas between them.
    pub fn listing<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
        let describe =
            |port: &Port| format!("{:?} ({} {})", port.name, port.dtype, port.spelled_shape());
        ports.into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// Says that an array of this type and shape is not one that it takes.
    pub fn mismatch(&self, role: &str, dtype: impl Display, shape: &[i64]) -> String {
        let (Port { name, dtype: wanted, .. }, range) = (self, self.spelled_shape());
        format!("{role} {name:?} must be {wanted} {range}, but it is {dtype} {shape:?}")
    }

    pub fn example_shape(&self) -> Vec<i64> {
        (0..self.shape.len())
            .map(|axis| self.dimension(axis).map_or(self.shape[axis], |it| it.example))
            .collect()
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes_of(self.shape.iter().product::<i64>() as usize)
    }
}

/// One run of a task, which a profile times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub name: String,
    /// The task's number, as in `tune tasks`. Routines are numbered after the last task.
    pub task: usize,
    pub task_name: String,
    pub flops: f64,
    /// What tuning measured, where the schedule came from a measured record.
    pub tuned_ms: Option<f64>,
}

/// What a profile says of a task or a routine, beside its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSummary {
    /// As [`Layer::task`].
    pub task: usize,
    /// Such as `convolution + sigmoid`.
    pub computes: String,
    /// The shape of its first output.
    pub shape: Vec<i64>,
    /// Such as `uint8, int8 -> uint8`.
    pub types: String,
    /// The type that most of its operations work on.
    pub arithmetic: String,
    /// The commonest of those operations, with its lanes, as in `vfmadd x16`.
    pub instruction: String,
    /// Its operations, scaled to the float32 ones that would take as long at the peak.
    pub peak_flops: f64,
    /// The least that it reads and writes.
    pub bytes: f64,
}

/// How to call one entry point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// What its functions' names start with, as in `PREFIX_run`.
    pub prefix: String,
    /// The task's number, unless it is a whole network.
    pub task: Option<usize>,
    /// How often the task runs in the network that it came from.
    pub weight: u64,
    pub inputs: Vec<Port>,
    pub constants: Vec<Port>,
    pub outputs: Vec<Port>,
    pub layers: Vec<Layer>,
    /// One for each task and routine among the layers. Libraries of the first release have none.
    #[serde(default)]
    pub summaries: Vec<TaskSummary>,
    /// Whether it has `set_shapes`, `output_bytes`, `output_shape` and `reset`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dynamic: bool,
    /// Whether a run depends on the handle's earlier runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_state: bool,
}

impl Interface {
    /// The same with each input at one shape. With no `shapes`, those are their examples.
    pub fn at(&self, shapes: &[Vec<i64>]) -> Result<Interface> {
        let fixed = |(position, port): (usize, &Port)| {
            let shape = shapes.get(position).cloned().unwrap_or_else(|| port.example_shape());
            ensure!(
                port.takes(&shape),
                "input {:?} must be {}, not {shape:?}",
                port.name,
                port.spelled_shape()
            );
            Ok(port.at(&shape))
        };
        Ok(Interface {
            inputs: self.inputs.iter().enumerate().map(fixed).collect::<Result<_>>()?,
            ..self.clone()
        })
    }

    /// The inputs' shapes, given some of them by name. A dimension's extent holds for all that have it.
    pub fn shapes_given(&self, given: &BTreeMap<String, Vec<i64>>) -> Result<Vec<Vec<i64>>> {
        let mut extents = BTreeMap::new();
        for (name, shape) in given {
            let port = self
                .inputs
                .iter()
                .find(|port| port.name == *name)
                .with_context(|| format!("the library has no input {name:?}"))?;
            extents.extend(
                shape
                    .iter()
                    .enumerate()
                    .filter_map(|(axis, extent)| Some((&port.dimension(axis)?.name, *extent))),
            );
        }
        let shape = |port: &Port| {
            let extent = |(axis, example)| {
                port.dimension(axis)
                    .and_then(|it| extents.get(&it.name))
                    .copied()
                    .unwrap_or(example)
            };
            given.get(&port.name).cloned().unwrap_or_else(|| {
                port.example_shape().into_iter().enumerate().map(extent).collect()
            })
        };
        Ok(self.inputs.iter().map(shape).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub name: String,
    pub target: String,
    /// How many of the host's threads the kernels run on, if they run on the host.
    #[serde(serialize_with = "write_threads", deserialize_with = "read_threads")]
    pub threads: Option<usize>,
    pub entries: Vec<Interface>,
    /// For a JavaScript module, the file beside it that has its weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    #[error("the library is a whole network, and has no separate tasks")]
    WholeNetwork,
    #[error("the library has no task {0}")]
    NoSuchTask(usize),
    #[error("the library has {0} tasks")]
    Several(usize),
}

const DAMAGED: &str = "the library is damaged";

fn json_in_library(path: &Path) -> Result<Vec<u8>> {
    let file = ReadCache::new(File::open(path)?);
    let library = object::File::parse(&file).map_err(|_| {
        anyhow!("this is not a whole shared library or a .mjs; make one with `tune build INPUT -o libNAME.so`")
    })?;
    let section =
        library.section_by_name(SECTION).context("this library was not made by `tune build`")?;
    Ok(section.data().context(DAMAGED)?.into())
}

fn json_in_module(path: &Path) -> Result<Vec<u8>> {
    let text = String::from_utf8_lossy(&std::fs::read(path)?).replace("\r\n", "\n");
    let rest = text.trim_start_matches(['\u{feff}', '\n']).strip_prefix(MODULE_HEAD);
    let rest = rest.context("this module was not made by `tune build`, or has been reformatted")?;
    Ok(rest.split_once(";\n").context(DAMAGED)?.0.into())
}

impl Description {
    /// The data file of the module at `path`.
    pub fn data_path(&self, path: &Path) -> Option<PathBuf> {
        Some(path.with_file_name(Path::new(self.data_file.as_ref()?).file_name()?))
    }

    /// Reads a shared library's or a module's description without loading it, whatever machine it is for.
    pub fn read(path: &Path) -> Result<Description> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let json = &if path.extension() == Some("mjs".as_ref()) {
            json_in_module(path)?
        } else {
            json_in_library(path)?
        };
        let Version { format } = serde_json::from_slice(json).context(DAMAGED)?;
        ensure!(format <= FORMAT, "a newer tune made this library (format {format}, not {FORMAT})");
        serde_json::from_slice(json).context(DAMAGED)
    }

    /// The entry point for a task, or the only one.
    pub fn entry(&self, task: Option<usize>) -> Result<&Interface, EntryError> {
        Ok(&self.entries[self.position(task)?])
    }

    pub(crate) fn position(&self, task: Option<usize>) -> Result<usize, EntryError> {
        match (self.entries.as_slice(), task) {
            ([_], None) => Ok(0),
            (all, None) => Err(EntryError::Several(all.len())),
            ([Interface { task: None, .. }], _) => Err(EntryError::WholeNetwork),
            (all, Some(number)) => all
                .iter()
                .position(|entry| entry.task == task)
                .ok_or(EntryError::NoSuchTask(number)),
        }
    }
}
