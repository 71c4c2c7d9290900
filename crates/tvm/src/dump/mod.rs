//! Task dumps: pickles of Ansor's `SearchTask`s, as TenSet and TLM write them.

mod dag;
mod expression;
mod intrinsics;
mod nodes;
mod opcodes;
mod pickle;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tune_ir::limits::MAX_NODES;
use tune_ir::{Task, Tensor, WeightedTask};

use nodes::Table;
use pickle::{Id, Object, Pickle};

const MAX_TASKS: usize = 100_000;
/// Of a workload key or a task's name, which one string in a pickle may give to every task.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct DumpedTask {
    /// Its arguments are named `arg0`, `arg1` and so on, since TVM's names repeat.
    pub task: Arc<Task>,
    pub weight: u64,
    pub key: String,
    /// The stages' names in TVM, in order.
    pub stage_names: Arc<[String]>,
    /// Whether it was extracted for a GPU. That changes which operators a network is made of.
    pub is_for_gpu: bool,
}

impl From<DumpedTask> for WeightedTask {
    fn from(DumpedTask { task, weight, key, .. }: DumpedTask) -> WeightedTask {
        WeightedTask { task, weight, tvm_keys: vec![key] }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("this is {0}, not a dump of Ansor tasks")]
    Foreign(&'static str),
    #[error("{0:#}")]
    Malformed(anyhow::Error),
}

/// Reads `(tasks, weights)`, or a bare list of tasks. Nothing in the pickle is executed.
pub fn read_dump(bytes: &[u8]) -> Result<Vec<DumpedTask>, DumpError> {
    let pickle = Pickle::read(bytes).map_err(DumpError::Malformed)?;
    let foreign = || DumpError::Foreign(what_it_holds(&pickle));
    let top = pickle.items(pickle.root).ok_or_else(foreign)?;
    let (tasks, weights) =
        match top.iter().map(|id| pickle.items(*id)).take(3).collect::<Vec<_>>()[..] {
            [Some(tasks), Some(weights)] => (tasks, Some(weights)),
            _ => (top, None),
        };
    if tasks.len() > MAX_TASKS {
        return Err(DumpError::Malformed(anyhow!("the dump has more than {MAX_TASKS} tasks")));
    }
    if tasks.iter().any(|id| pickle.class(*id) != Some("SearchTask")) {
        return Err(foreign());
    }
    if let Some(weights) = weights.filter(|weights| weights.len() != tasks.len()) {
        let cause = anyhow!("it has {} tasks but {} weights", tasks.len(), weights.len());
        return Err(DumpError::Malformed(cause));
    }
    let mut reader = Reader {
        pickle: &pickle,
        dags: BTreeMap::new(),
        targets: BTreeMap::new(),
        nodes_left: MAX_NODES + bytes.len(),
    };
    let read = |(index, id): (usize, &Id)| {
        let task = reader.task(*id, weights.map(|weights| weights[index]));
        task.with_context(|| format!("task {index}")).map_err(DumpError::Malformed)
    };
    tasks.iter().enumerate().map(read).collect()
}

fn what_it_holds(pickle: &Pickle) -> &'static str {
    let mentions = |text: &str| {
        let is_from = |module: &str, name: &str| {
            module.len() <= MAX_NAME_BYTES && module.contains(text) || name == text
        };
        pickle
            .objects
            .iter()
            .any(|it| matches!(it, Object::Global { module, name } if is_from(module, name)))
    };
    let has_module =
        |it: &Object| matches!(it, Object::Text(text) if text.contains("\"IRModule\""));
    if mentions("meta_schedule") {
        "a list of MetaSchedule tasks"
    } else if mentions("autotvm") {
        "a list of AutoTVM tasks"
    } else if mentions("IRModule") || pickle.objects.iter().any(has_module) {
        "a Relay module (its tasks are in the .task.pkl beside it)"
    } else {
        "a pickle of something else"
    }
}

/// A pickle can name one string many times, so each is converted once.
struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    dags: BTreeMap<Id, (Arc<Task>, Arc<[String]>)>,
    targets: BTreeMap<Id, bool>,
    /// A node table can share a node among many expressions, and so describe far more than its size.
    nodes_left: usize,
}

impl Reader<'_> {
    fn task(&mut self, id: Id, weight: Option<Id>) -> Result<DumpedTask> {
        let pickle = self.pickle;
        let weight = match weight.map(|id| &pickle.objects[id]) {
            None => 1,
            Some(Object::Integer(count @ 0..)) => *count as u64,
            Some(_) => bail!("its weight is not a count"),
        };
        let text = |name: &str| pickle.text(pickle.field(id, name)?);
        let key = text("workload_key").context("it has no workload key")?;
        if key.len() > MAX_NAME_BYTES {
            bail!("its workload key is longer than {MAX_NAME_BYTES} bytes");
        }
        let dag = pickle.field(id, "compute_dag").and_then(|dag| pickle.field(dag, "tensors"));
        let dag = dag.context("it has no `compute_dag`")?;
        if let Entry::Vacant(entry) = self.dags.entry(dag) {
            let (mut task, stage_names) = dag::task(pickle.text(dag).unwrap_or_default())?;
            if let Some(name) = text("desc").and_then(operator_names) {
                task.name = name.to_owned();
            }
            let computes = task.tensors().iter().filter_map(Tensor::compute);
            self.nodes_left = (self
                .nodes_left
                .checked_sub(computes.map(|it| it.body.size()).sum()))
            .context("the tasks so far have more expression nodes than the dump has bytes")?;
            entry.insert((task.into(), stage_names.into()));
        }
        let (task, stage_names) = self.dags[&dag].clone();
        let target = pickle.field(id, "target").and_then(|target| pickle.field(target, "handle"));
        let is_for_gpu = target.is_some_and(|target| {
            *self
                .targets
                .entry(target)
                .or_insert_with(|| has_gpu_key(pickle.text(target)).unwrap_or(false))
        });
        Ok(DumpedTask { task, weight, key: key.into(), stage_names, is_for_gpu })
    }
}

/// `nn_dense_add`, from `vm_mod_fused_nn_dense_add,vm_mod_fused_nn_dense_add_1`.
fn operator_names(description: &str) -> Option<&str> {
    let first = description[..description.floor_char_boundary(MAX_NAME_BYTES)].split(',').next()?;
    Some(first.split_once("fused_").map_or(first, |(_, rest)| rest)).filter(|name| !name.is_empty())
}

fn has_gpu_key(target: Option<&str>) -> Result<bool> {
    let table = Table::parse(target.unwrap_or_default())?;
    Ok(table.root()?.list("keys")?.iter().any(|key| key.text() == "gpu"))
}
