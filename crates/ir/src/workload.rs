//! The tasks of a network, and how often each runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Task, TaskHash};

#[derive(Clone, Debug, PartialEq)]
pub struct WeightedTask {
    pub task: Arc<Task>,
    /// How often the task runs, counting each group as if this task's alternative were chosen.
    pub weight: u64,
    /// The workload keys under which dumps list the task. TVM's versions spell them differently.
    pub tvm_keys: Vec<String>,
}

impl WeightedTask {
    pub fn new(task: impl Into<Arc<Task>>, weight: u64) -> WeightedTask {
        WeightedTask { task: task.into(), weight, tvm_keys: Vec::new() }
    }

    /// Adds the keys that are new.
    pub fn add_keys(&mut self, keys: impl IntoIterator<Item = String>) {
        let mut seen = BTreeSet::new();
        self.tvm_keys.extend(keys);
        self.tvm_keys.retain(|key| seen.insert(key.clone()));
    }
}

/// A piece of a network that can be computed in several ways, of which a build uses the fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// How often the piece runs.
    pub weight: u64,
    /// Each way as a list of positions in [`Workload::tasks`]. The first is the plainest.
    pub alternatives: Vec<Vec<usize>>,
}

/// What a tuning run works on. Its time is the sum over groups of the fastest alternative, and a
/// task with no alternative is a group of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub tasks: Vec<WeightedTask>,
    pub groups: Vec<Group>,
}

impl Workload {
    /// Tasks with no alternatives.
    pub fn from_tasks(tasks: Vec<WeightedTask>) -> Workload {
        Workload::with_groups(tasks, Vec::new())
    }

    /// Gives each task that is in none of `groups` a group of its own.
    pub(crate) fn with_groups(tasks: Vec<WeightedTask>, mut groups: Vec<Group>) -> Workload {
        let mut grouped = vec![false; tasks.len()];
        for member in groups.iter().flat_map(|group| group.alternatives.iter().flatten()) {
            grouped[*member] = true;
        }
        for (position, task) in tasks.iter().enumerate() {
            if !grouped[position] {
                groups.push(Group { weight: task.weight, alternatives: vec![vec![position]] });
            }
        }
        Workload { tasks, groups }
    }

    /// One workload in which equal tasks, and equal groups, are one and their weights add. Tasks
    /// are numbered in order of first appearance.
    pub fn merged(workloads: impl IntoIterator<Item = Workload>) -> Workload {
        let mut merged = Workload::default();
        let mut task_positions: BTreeMap<TaskHash, usize> = BTreeMap::new();
        let mut group_positions: BTreeMap<Vec<Vec<usize>>, usize> = BTreeMap::new();
        let mut keys = BTreeSet::new();
        for workload in workloads {
            let mut moved_to = Vec::with_capacity(workload.tasks.len());
            for WeightedTask { task, weight, tvm_keys } in workload.tasks {
                let position = *task_positions.entry(task.identity()).or_insert_with(|| {
                    merged.tasks.push(WeightedTask::new(task, 0));
                    merged.tasks.len() - 1
                });
                let kept = &mut merged.tasks[position];
                kept.weight = kept.weight.saturating_add(weight);
                kept.tvm_keys.extend(
                    tvm_keys.into_iter().filter(|key| keys.insert((position, key.clone()))),
                );
                moved_to.push(position);
            }
            for Group { weight, mut alternatives } in workload.groups {
                alternatives.iter_mut().flatten().for_each(|member| *member = moved_to[*member]);
                let position = *group_positions.entry(alternatives.clone()).or_insert_with(|| {
                    merged.groups.push(Group { weight: 0, alternatives });
                    merged.groups.len() - 1
                });
                let kept = &mut merged.groups[position];
                kept.weight = kept.weight.saturating_add(weight);
            }
        }
        merged
    }
}
