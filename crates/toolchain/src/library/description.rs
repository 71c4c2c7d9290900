//! What a library says about itself, so that it can be run with nothing but its file.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tune_ir::DType;

/// The ELF section that holds a [`Description`] as JSON.
pub(super) const SECTION: &str = ".tune_library";
pub(super) const FORMAT: u32 = 1;

/// A tensor that the caller passes. Its name is the user's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    #[serde(serialize_with = "write_dtype", deserialize_with = "read_dtype")]
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// The scale and the zero point: `real = scale * (integer - zero_point)`.
    pub quantization: Option<(f32, i32)>,
}

fn write_dtype<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(dtype.name())
}

fn read_dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    DType::from_name(&name)
        .ok_or_else(|| serde::de::Error::custom(format!("unknown dtype {name:?}")))
}

impl Port {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.bytes()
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    pub name: String,
    pub target: String,
    pub threads: usize,
    pub entries: Vec<Interface>,
}

impl Description {
    /// Reads a shared library's description without loading it, whatever machine it is for.
    pub fn read(path: &Path) -> Result<Description, String> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        let file = ReadCache::new(File::open(path).map_err(|error| error.to_string())?);
        let library = object::File::parse(&file).map_err(|_| {
            "this is not a whole shared library; make one with `tune build INPUT -o libNAME.so`"
        })?;
        let section =
            library.section_by_name(SECTION).ok_or("this library was not made by `tune build`")?;
        let damaged = |error: &dyn std::fmt::Display| format!("the library is damaged: {error}");
        let json = section.data().map_err(|error| damaged(&error))?;
        let Version { format } = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        if format > FORMAT {
            return Err(format!("a newer tune made this library (format {format}, not {FORMAT})"));
        }
        serde_json::from_slice(json).map_err(|error| damaged(&error))
    }

    /// The entry point for a task, or the only one.
    pub fn entry(&self, task: Option<usize>) -> Result<usize, String> {
        let found = match task {
            None => (self.entries.len() == 1).then_some(0),
            Some(_) => self.entries.iter().position(|entry| entry.task == task),
        };
        found.ok_or_else(|| match (self.entries.as_slice(), task) {
            ([Interface { task: None, .. }], _) => {
                "the library is a whole network, so --task does not apply".to_owned()
            }
            (_, Some(task)) => format!("the library has no task {task}"),
            (all, None) => format!("the library has {} tasks: choose one with --task", all.len()),
        })
    }
}
