//! Features and the analytic estimate for CPUs, in units of the hardware.

mod features;
mod issue;
mod stage;
mod tile;
mod traffic;

use tune_schedule::{Geometry, StageKey, State};
use tune_target::Cpu;

use crate::description::{Conditions, Description};
pub(crate) use features::FEATURE_NAMES;
use features::Summary;
use stage::{StageCost, activation_bytes};
use tile::Tile;

/// A judgement, which keeps the estimate of an empty program above zero.
const CYCLES_PER_CALL: f64 = 50.0;

pub(crate) fn describe(state: &State, cpu: &Cpu, conditions: Conditions) -> Description {
    let geometry = Geometry::of(state);
    let runs = |key: &&StageKey| {
        state.stage(**key).is_computed() && !state.stage(geometry.root(**key)).is_prepared()
    };
    let cost = |key: &StageKey| (*key, StageCost::of(&geometry, *key, cpu, conditions));
    let mut costs: Vec<_> = state.order().iter().filter(runs).map(cost).collect();
    costs.sort_by(|a, b| b.1.cycles.total_cmp(&a.1.cycles));
    let total = |of: fn(&StageCost) -> f64| costs.iter().map(|(_, cost)| of(cost)).sum::<f64>();
    let ranked = |rank: usize| costs.get(rank).map(|(_, cost)| cost.clone()).unwrap_or_default();
    let main = costs.first();
    let all = Summary {
        cpu,
        conditions,
        cycles: CYCLES_PER_CALL + total(|cost| cost.cycles),
        crossing_cycles: total(|cost| cost.crossing_cycles),
        stages: costs.len() as f64,
        kernels: total(|cost| f64::from(cost.depth == 0.0)),
        statements: total(|cost| cost.issue.statements),
        code_size: total(|cost| cost.issue.statements * cost.issue.versions),
        main: ranked(0),
        second: ranked(1),
        tile: main.map(|(key, cost)| Tile::of(&geometry, *key, &cost.issue)).unwrap_or_default(),
        activation_bytes: main.map_or(0.0, |(key, _)| activation_bytes(&geometry, *key)),
    };
    Description {
        features: features::features(&all),
        estimate_seconds: all.cycles / (cpu.gigahertz * 1e9),
        gathers_constant: false,
        divides_unevenly: all.main.sharing.is_uneven(cpu),
    }
}
