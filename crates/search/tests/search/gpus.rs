//! The estimate for GPUs, and fitting its constants.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use tune_cost::{Conditions, GpuConstants, describe, feature_names};
use tune_schedule::State;
use tune_search::{Model, Scorer, Series, default_schedule_by, train};
use tune_target::{Gpu, Target};

use crate::simulation::*;

const XAVIER: &str = "nvidia/jetson-agx-xavier";

fn estimate(state: &State, target: &Target, constants: &GpuConstants) -> tune_cost::Description {
    describe(state, target, Conditions::default(), constants)
}

#[test]
fn a_small_l2_sends_repeated_tiles_to_memory() {
    let space = matmul_on(XAVIER, 1024, 1024, 1024);
    let (state, xavier) = (space.likeliest().state, space.target().gpu().unwrap());
    let memory_seconds = |l2_bytes| {
        let target = Target::Cuda(Gpu { l2_bytes, ..xavier.clone() });
        let described = estimate(&state, &target, &GpuConstants::default());
        let share = feature_names(&target).iter().position(|name| *name == "memory_share").unwrap();
        f64::from(described.features[share]) * described.estimate_seconds
    };
    // Neither holds the 12 MB of all three matrices, so each moves them once at least.
    let once = 12.0 * 1024.0 * 1024.0 / 136.5e9;
    assert!(memory_seconds(11 << 20) < 1.5 * once);
    assert!(memory_seconds(xavier.l2_bytes) > 1.8 * once);
}

#[test]
fn training_finds_a_devices_constants_and_stores_them() {
    let mut real = json!(GpuConstants::default());
    real["wavefront_cost"] = json!(2.5);
    let real: GpuConstants = serde_json::from_value(real).unwrap();
    let series = |n: usize| {
        let space = matmul_on("nvidia/nvidia-v100", 512 + 256 * n, 2048 - 128 * n, 64 + 64 * n);
        let mut rng = SmallRng::seed_from_u64(n as u64);
        let timed = |it: tune_sketch::Candidate| {
            past(&it, Some(estimate(&it.state, space.target(), &real).estimate_seconds))
        };
        let trials = (0..30).map(|_| space.sample_evenly(&mut rng)).map(timed).collect();
        Series { device: "simulated".into(), space, conditions: Conditions::default(), trials }
    };
    let series: Vec<Series> = (0..10).map(series).collect();
    let model = train(&series.iter().collect::<Vec<_>>(), 0).unwrap();
    let mut file: Value = serde_json::from_str(&model.to_string()).unwrap();
    let found = file["gpu"]["constants"]["wavefront_cost"].as_f64().unwrap();
    assert!((1.7..3.0).contains(&found), "{}", file["gpu"]["constants"]);
    assert_eq!(file.to_string().parse::<Model>().unwrap(), model);

    file["gpu"]["constants"]["overlap"] = json!(0.0);
    assert!(file.to_string().parse::<Model>().unwrap_err().to_string().contains("out of range"));
}

#[test]
fn other_tuners_programs_guide_a_search_and_leave_the_defaults_alone() {
    let space = matmul_on("nvidia/nvidia-v100", 128, 3072, 768);
    let mut file = json!(Model::shipped());
    (file["format"], file["version"]) = (json!("tune-model"), json!(1));
    file["gpu"]["constants"] = json!(GpuConstants::default());
    (file["gpu"]["trees"], file["gpu"]["proposer"]) = (json!([]), json!([]));
    let reasoned: Model = file.to_string().parse().unwrap();
    file["gpu"] = json!(Model::shipped())["gpu"].take();
    file["gpu"]["proposer"] = json!([]);
    let foreign: Model = file.to_string().parse().unwrap();
    let [first, second] = [&reasoned, &foreign].map(|model| {
        let default = default_schedule_by(&space, Conditions::default(), model);
        (Scorer::new(&space, Conditions::default(), model).seconds(&default.state), default.answers)
    });
    assert!(first.0 != second.0 && first.1 == second.1);
}

#[test]
fn the_shipped_model_has_learned_from_gpus() {
    assert!(Model::shipped().covers(&XAVIER.parse().unwrap()));
}
