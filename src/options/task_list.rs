//! The value of `--tasks`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use tune_files::{Result, check_task_index};
use tune_ir::Workload;

/// Task numbers such as `0,3-5`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskList(Vec<RangeInclusive<usize>>);

impl TaskList {
    /// The numbers in order, each once, given how many tasks there are.
    fn indices(&self, count: usize) -> Result<Vec<usize>> {
        for range in &self.0 {
            check_task_index(*range.end(), count)?;
        }
        Ok((0..count).filter(|index| self.0.iter().any(|range| range.contains(index))).collect())
    }
}

impl FromStr for TaskList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<TaskList, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(first..=last)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(TaskList).ok_or("expected task numbers such as 0,3-5")
    }
}

/// The numbers of the listed tasks, or without a list of them all.
pub fn selected_tasks(list: Option<&TaskList>, workload: &Workload) -> Result<Vec<usize>> {
    let count = workload.tasks.len();
    list.map_or_else(|| Ok((0..count).collect()), |list| list.indices(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_lists_are_sorted_and_checked() {
        let list: TaskList = "4, 0,3 - 5".parse().unwrap();
        assert_eq!(list.indices(6).unwrap(), [0, 3, 4, 5]);
        assert!(list.indices(5).unwrap_err().to_string().contains("no task 5"));
        for text in ["", "5-3", "a", "1,,2", "-1"] {
            assert!(text.parse::<TaskList>().is_err(), "{text}");
        }
    }
}
