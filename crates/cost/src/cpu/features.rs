//! The numbers that trees see. Stored models refer to them by position, so new ones go at the end.

use tune_target::Cpu;

use super::stage::StageCost;
use super::tile::Tile;
use crate::description::Conditions;

/// The whole program's numbers, with the stage that takes longest and the next.
pub(super) struct Summary<'a> {
    pub cpu: &'a Cpu,
    pub conditions: Conditions,
    pub cycles: f64,
    pub crossing_cycles: f64,
    pub stages: f64,
    pub kernels: f64,
    pub statements: f64,
    pub code_size: f64,
    pub main: StageCost,
    pub second: StageCost,
    /// These two are the main stage's.
    pub tile: Tile,
    pub activation_bytes: f64,
}

impl Summary<'_> {
    fn registers(&self) -> f64 {
        self.cpu.vector_registers() as f64
    }
}

macro_rules! features {
    ($all:ident, $main:ident, $issue:ident: $($name:ident = $value:expr,)*) => {
        pub(crate) const FEATURE_NAMES: &[&str] = &[$(stringify!($name),)*];

        pub(super) fn features($all: &Summary<'_>) -> Vec<f32> {
            let ($main, $issue) = (&$all.main, &$all.main.issue);
            vec![$(finite(f64::from($value)),)*]
        }
    };
}

features! { all, main, issue:
    vector_bytes = all.cpu.vector_bytes() as f64,
    registers = all.registers(),
    fma_per_cycle = all.cpu.fma_per_cycle,
    threads = all.cpu.threads as f64,
    cold_constants = all.conditions.cold_constants,
    cycles = all.cycles,
    stages = all.stages,
    kernels = all.kernels,
    statements = all.statements,
    code_size = all.code_size,
    crossing_share = all.crossing_cycles / all.cycles,
    main_share = main.cycles / all.cycles,
    memory_share = main.memory_cycles / all.cycles,
    cold_share = main.cold_cycles / all.cycles,
    items_per_thread = main.sharing.items / all.cpu.threads as f64,
    thread_use = main.sharing.threads / all.cpu.threads as f64,
    repeats = main.repeats,
    overhang = main.overhang,
    depth = main.depth,
    buffer_in_l1 = main.buffer_bytes / all.cpu.l1_bytes as f64,
    prefetches = main.prefetches,
    reads_packed = main.reads_packed,
    vectors = issue.vectors,
    rows = issue.accumulators / issue.vectors,
    lane_use = issue.lane_use,
    reduces_lanes = issue.reduces_lanes,
    register_use = issue.accumulators / all.registers(),
    unrolled_terms = issue.unrolled_terms,
    innermost_passes = issue.innermost_passes,
    steps_per_accumulation = issue.steps_per_accumulation,
    operations = issue.operations,
    guards = issue.guards,
    vector_loads_per_statement = issue.vector_loads / issue.statements.max(1.0),
    broadcasts_per_statement = issue.broadcasts / issue.statements.max(1.0),
    gathered_per_statement = issue.gathered_lanes / issue.statements.max(1.0),
    spills = issue.spills,
    set_pressure = issue.set_pressure,
    l1_bytes_per_cycle = main.traffic.bytes_into[0] / issue.cycles.max(1.0),
    l2_bytes_per_cycle = main.traffic.bytes_into[1] / issue.cycles.max(1.0),
    l3_bytes_per_cycle = main.traffic.bytes_into[2] / issue.cycles.max(1.0),
    l1_fill = main.traffic.fill[0],
    l2_fill = main.traffic.fill[1],
    l1_overflow = main.traffic.overflow[0],
    l2_overflow = main.traffic.overflow[1],
    shortest_run = main.traffic.shortest_run,
    second_share = all.second.cycles / all.cycles,
    second_memory_share = all.second.memory_cycles / all.cycles,
    second_depth = all.second.depth,
    second_repeats = all.second.repeats,
    second_statements = all.second.issue.statements,
    second_gathers = all.second.issue.gathered_lanes > 0.0,
    second_buffer_in_l1 = all.second.buffer_bytes / all.cpu.l1_bytes as f64,
    second_shortest_run = all.second.traffic.shortest_run,
    efficiency = main.least_cycles / main.cycles,
    step_efficiency = issue.statements * issue.operations / all.cpu.fma_per_cycle / issue.cycles_per_step,
    issue_share = issue.cycles / main.sharing.threads / main.cycles,
    loop_overhead = issue.cycles * main.overhang / issue.steps / issue.cycles_per_step,
    main_statements = issue.statements,
    versions = issue.versions,
    main_code_size = issue.statements * issue.versions,
    loads_per_register = (issue.vector_loads + issue.broadcasts) / all.registers(),
    register_need = (issue.accumulators + issue.vector_loads / issue.unrolled_terms + 1.0) / all.registers(),
    cycles_per_item = main.cycles * main.sharing.threads / main.sharing.items,
    cycles_per_run = issue.cycles / main.runs,
    item_run = main.sharing.item_run,
    activations_in_l2 = all.activation_bytes / all.cpu.l2_bytes as f64,
    constants_in_l2 = main.traffic.constant_bytes / all.cpu.l2_bytes as f64,
    write_run = all.tile.write_run,
    scalar_panel_in_l1 = all.tile.scalar.bytes / all.cpu.l1_bytes as f64,
    scalar_operand_in_l2 = all.tile.scalar.whole_bytes / all.cpu.l2_bytes as f64,
    scalar_run = all.tile.scalar.run,
    scalar_row_alignment = all.tile.scalar.row_alignment,
    scalar_reuse = all.tile.scalar.reuse,
    vector_panel_in_l1 = all.tile.vector.bytes / all.cpu.l1_bytes as f64,
    vector_operand_in_l2 = all.tile.vector.whole_bytes / all.cpu.l2_bytes as f64,
    vector_run = all.tile.vector.run,
    vector_row_alignment = all.tile.vector.row_alignment,
    vector_reuse = all.tile.vector.reuse,
    second_code_size = all.second.issue.statements * all.second.issue.versions,
    second_efficiency = all.second.least_cycles / all.second.cycles,
    chains_per_pipe = issue.accumulators / all.cpu.fma_per_cycle,
    loads_per_statement = (issue.vector_loads + issue.broadcasts) / issue.statements.max(1.0),
    spare_registers = all.registers() - issue.accumulators - issue.vector_loads / issue.unrolled_terms,
    cycles_per_step = issue.cycles_per_step,
    cycles_per_accumulation = issue.cycles_per_step * issue.steps_per_accumulation,
}

fn finite(value: f64) -> f32 {
    if value.is_nan() { 0.0 } else { value.clamp(0.0, 1e30) as f32 }
}
