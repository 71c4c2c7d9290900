//! Default schedules and estimates for more threads than this machine may have.

use std::sync::Arc;

use tune_cost::{Conditions, GpuConstants, describe};
use tune_ir::Task;
use tune_schedule::{Annotation, State, infer_bounds};
use tune_search::default_schedule;
use tune_sketch::{Space, SpaceKind};
use tune_target::{Architecture, Cpu, Target, Topology};

const IN_NETWORK: Conditions = Conditions { cold_constants: true };

fn processor(threads: usize) -> Cpu {
    Cpu { threads, ..Cpu::named(Architecture::X86_64, "icelake-server").unwrap() }
}

fn default_for(task: &Arc<Task>, cpu: Cpu) -> State {
    default_schedule(&Space::new(task.clone(), &Target::Cpu(cpu), SpaceKind::Full), IN_NETWORK)
}

/// Of the last kernel.
fn items(state: &State) -> i64 {
    let stages = infer_bounds(state).unwrap();
    let mut loops = stages.last().unwrap().iter();
    loops
        .find(|(_, annotation)| *annotation == Annotation::Parallel)
        .map_or(1, |(extent, _)| *extent)
}

fn matmul(rows: i64, columns: i64, terms: i64) -> Arc<Task> {
    let text = format!(
        "task t  input a: float32[{rows}, {terms}]  constant b: float32[{terms}, {columns}]
         output c[i: {rows}, j: {columns}] = sum(k: {terms}; a[i, k] * b[k, j])"
    );
    Arc::new(text.parse().unwrap())
}

#[test]
fn default_schedules_divide_evenly_among_the_threads() {
    let text = std::fs::read_to_string(tune_testing::repository("examples/resnet50.tasks"));
    let workload = tune_ir::parse_tasks(&text.unwrap()).unwrap();
    let plain = workload.groups.iter().map(|group| &workload.tasks[group.alternatives[0][0]].task);
    let layers: Vec<_> = plain.filter(|task| task.flops() > 5e7).collect();
    assert!(layers.len() > 15);
    for threads in [6, 8, 10, 16, 64] {
        // The share of the threads that is busy if all items take alike.
        let evenness = |task: &&Arc<Task>| {
            let items = items(&default_for(task, processor(threads))) as usize;
            // Of very many, a layer that waits for its weights may decide to take half.
            let taken = if threads > 32 && items <= threads / 2 { threads / 2 } else { threads };
            items as f64 / items.next_multiple_of(taken) as f64
        };
        let shares: Vec<f64> = layers.iter().map(evenness).collect();
        let (mean, least) = (
            shares.iter().sum::<f64>() / shares.len() as f64,
            shares.iter().copied().fold(1.0, f64::min),
        );
        println!("{threads} threads: {mean:.2} on average, and at least {least:.2}");
        assert!(mean > 0.9 && least >= 0.85, "{threads} threads: {shares:?}");
    }
}

#[test]
fn a_small_kernel_leaves_most_of_many_threads_alone() {
    let [small, large] = [matmul(32, 64, 64), matmul(1024, 1024, 256)]
        .map(|it| items(&default_for(&it, processor(64))));
    assert!(small <= 16 && large >= 64, "{small} and {large}");
}

#[test]
fn unlike_cores_get_finer_items() {
    let topology = Topology { slowest_core_percent: 30, ..Topology::default() };
    let unlike = items(&default_for(&matmul(784, 512, 256), Cpu { topology, ..processor(8) }));
    assert!(unlike >= 8 * 8, "{unlike}");
}

#[test]
fn threads_share_the_memory_and_pay_for_distant_nodes() {
    let seconds = |cpu: Cpu| {
        let state = default_for(&matmul(1, 8192, 4096), cpu.clone());
        describe(&state, &Target::Cpu(cpu), IN_NETWORK, &GpuConstants::default()).estimate_seconds
    };
    let [one, four, sixteen, all] = [1, 4, 16, 64].map(|threads| seconds(processor(threads)));
    assert!(one > 3.0 * four && sixteen < 1.5 * all, "{one} {four} {sixteen} {all}");
    let topology = Topology { memory_nodes: 2, ..Topology::default() };
    assert!(seconds(Cpu { topology, ..processor(64) }) > all);
}
