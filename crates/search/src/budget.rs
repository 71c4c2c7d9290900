//! Where the next trials gain the network the most for each second that they cost.

use tune_ir::{Group, Task};
use tune_target::Target;

use crate::task_search::TaskSearch;

/// The roofline is rough, so a task that seems to have reached it keeps this much headroom.
const LEAST_HEADROOM: f64 = 0.06;
/// Many tasks cannot come near their roofline, so no task is believed to have more than this.
const MOST_HEADROOM: f64 = 0.5;
/// How far behind, as a share of the leader's time, an untuned alternative may still catch up.
const CATCH_UP: f64 = 0.25;

/// A time that no schedule beats, from the arithmetic and from the bytes of the arguments.
pub(crate) fn roofline_seconds(task: &Task, target: &Target) -> f64 {
    if !task.symbols().is_empty() {
        let each = task.samples().into_iter().filter_map(|values| task.at(&values).ok());
        return each.map(|fixed| roofline_seconds(&fixed, target)).sum();
    }
    let narrowest = task.inputs().map(|id| task.tensor(id).dtype.bytes()).min().unwrap_or(4);
    let bytes: usize = task.arguments().iter().map(|id| task.tensor(*id).bytes()).sum();
    target.roofline_seconds(
        task.flops() * narrowest as f64 / 4.0,
        bytes as f64,
        target.peak_gigaflops(),
    )
}

/// Each group's fastest alternative and its seconds, among those whose tasks all have a time.
pub(crate) fn leaders<'a>(
    groups: &'a [Group],
    seconds: impl Fn(usize) -> Option<f64> + 'a,
) -> impl Iterator<Item = (&'a Group, Option<(&'a [usize], f64)>)> {
    groups.iter().map(move |group| {
        let timed = group.alternatives.iter().filter_map(|tasks| {
            Some((&tasks[..], tasks.iter().map(|task| seconds(*task)).sum::<Option<f64>>()?))
        });
        (group, timed.min_by(|a, b| a.1.total_cmp(&b.1)))
    })
}

/// How many seconds the network gains when each task gains one. A task of a losing alternative
/// counts by its chance of catching up, which shrinks as it is tuned and as it nears its roofline.
pub(crate) fn sensitivities(groups: &[Group], tasks: &[TaskSearch]) -> Vec<f64> {
    let mut sensitivities = vec![0.0; tasks.len()];
    for (group, leader) in leaders(groups, |task| Some(tasks[task].expected_seconds())) {
        let Some((_, leading)) = leader else { continue };
        for alternative in &group.alternatives {
            let seconds: f64 = alternative.iter().map(|task| tasks[*task].expected_seconds()).sum();
            for task in alternative {
                let trials = (tasks[*task].trials + tasks[*task].earlier_trials) as f64;
                let reach = CATCH_UP.min(headroom(&tasks[*task])) / (1.0 + trials / 16.0).sqrt();
                sensitivities[*task] += group.weight as f64
                    * emphasis(*task, alternative, tasks)
                    * (-(seconds / leading).ln() / reach).exp();
            }
        }
    }
    sensitivities
}

/// A layer whose sizes vary has a task for each range of them. A deployment may stay in any one range,
/// as generating text stays at one row, so each counts as much as the slowest.
fn emphasis(task: usize, alternative: &[usize], tasks: &[TaskSearch]) -> f64 {
    let name = |task: usize| {
        Some(tasks[task].space.task()).filter(|it| !it.symbols().is_empty()).map(|it| &it.name)
    };
    let ranges =
        alternative.iter().filter(|other| name(task).is_some() && name(**other) == name(task));
    ranges
        .map(|other| tasks[*other].expected_seconds() / tasks[task].expected_seconds())
        .fold(1.0, f64::max)
}

/// The tasks' positions, by their expected shares of the network's time.
pub(crate) fn cheapest_first(groups: &[Group], tasks: &[TaskSearch]) -> Vec<usize> {
    let sensitivities = sensitivities(groups, tasks);
    let share = |task: &usize| sensitivities[*task] * tasks[*task].expected_seconds();
    let mut order: Vec<usize> = (0..tasks.len()).rev().collect();
    order.sort_by(|a, b| share(a).total_cmp(&share(b)));
    order
}

/// The share of its time that the task may yet lose.
fn headroom(task: &TaskSearch) -> f64 {
    (1.0 - task.roofline_seconds / task.expected_seconds()).clamp(LEAST_HEADROOM, MOST_HEADROOM)
}

/// The seconds that the task's next trial is expected to save.
pub(crate) fn expected_gain(task: &TaskSearch) -> f64 {
    let seconds = task.expected_seconds();
    let trials = (task.earlier_trials + task.trials + task.in_flight) as f64;
    // The best of n draws improves by about 1/n of what is left, and less once it has stalled.
    let from_sampling = 0.5 * headroom(task) / (trials + 0.5 * task.stale as f64 + 2.0);
    let momentum = 0.5 * task.recent_gain * 0.9_f64.powi(task.in_flight as i32);
    seconds * (from_sampling + momentum)
}
