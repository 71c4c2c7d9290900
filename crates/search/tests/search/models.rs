use std::sync::LazyLock;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use tune_cost::Conditions;
use tune_schedule::{State, lower};
use tune_search::{
    Accuracy, Donor, Model, ModelError, Options, Scorer, Series, Strategy, Tuner, Verdict,
    accuracy, adapt, cross_validate, train,
};
use tune_sketch::Space;

use crate::simulation::*;

static SERIES: LazyLock<Vec<Series>> =
    LazyLock::new(|| (0..8).map(|n| series(60 + 30 * n, 320 - 32 * n, 64 + 48 * n, 60)).collect());
static TRAINED: LazyLock<Model> = LazyLock::new(|| train(&all(&SERIES), 0).unwrap());

fn series(m: usize, n: usize, k: usize, count: usize) -> Series {
    series_of(matmul(m, n, k), count, m as u64)
}

fn series_of(space: Space, count: usize, seed: u64) -> Series {
    let mut rng = SmallRng::seed_from_u64(seed);
    let sampled = (0..count).map(|_| space.sample(&mut rng));
    let trials = sampled.map(|it| past(&it, Some(true_seconds(space.target(), &it)))).collect();
    Series { device: "simulated".to_owned(), space, conditions: Conditions::default(), trials }
}

fn all(series: &[Series]) -> Vec<&Series> {
    series.iter().collect()
}

#[test]
fn training_improves_the_order_on_tasks_that_were_held_back() {
    let estimate = accuracy(&Model::default(), &all(&SERIES)).unwrap();
    let scores: Vec<_> =
        cross_validate(&all(&SERIES), 0).unwrap().into_iter().map(|it| it.1).collect();
    let held_back = Accuracy::mean(&scores).unwrap();
    assert_eq!((held_back.tasks, held_back.records), (8, 480));
    assert!(held_back.pairwise > estimate.pairwise, "{held_back:?} against {estimate:?}");
    assert!(held_back.pairwise < accuracy(&TRAINED, &all(&SERIES)).unwrap().pairwise);
}

#[test]
fn a_trained_proposer_draws_faster_schedules_for_a_new_task() {
    let mean_log_seconds = |model: &Model| {
        let space = matmul(144, 208, 176);
        let target = space.target().clone();
        let options = Options { strategy: Strategy::Propose, unguided: true, ..trials(40, 0) };
        let tuner = Tuner::new(vec![job(space)], alone(1), model, options, Instant::now());
        let log = run_with(tuner, |it| Verdict::Timed(true_seconds(&target, it))).log;
        log.iter().map(|(_, past)| past.seconds.unwrap().ln()).sum::<f64>() / 40.0
    };
    assert!(mean_log_seconds(&TRAINED) < mean_log_seconds(&Model::default()));
}

#[test]
fn what_a_v100_taught_stays_within_a_smaller_gpus_limits() {
    let small =
        "nvidia/jetson-agx-xavier -max_threads_per_block=64 -max_shared_memory_per_block=4096";
    let (v100, board) =
        (matmul_on("nvidia/nvidia-v100", 512, 512, 256), matmul_on(small, 512, 512, 256));
    let (series, target) = (series_of(v100, 40, 0), board.target().clone());
    let as_they_are =
        series.trials.iter().map(|it| State::replay(board.task(), &it.steps).unwrap());
    assert!(as_they_are.filter(|state| lower(state, &target).is_err()).count() > 20);

    let model = train(&[&series], 0).unwrap();
    let options = Options { strategy: Strategy::Propose, ..trials(24, 0) };
    let mut tuner = Tuner::new(vec![job(board)], alone(1), &model, options, Instant::now());
    tuner.start_from(vec![Donor { task: series.space.task().clone(), trials: series.trials }]);
    let run = run_with(tuner, |candidate| {
        lower(&candidate.state, &target).unwrap();
        Verdict::Timed(true_seconds(&target, candidate))
    });
    assert_eq!(run.progress.trials, 24);
}

#[test]
fn adapting_keeps_the_base_and_records_its_shrinkage() {
    let adapted = adapt(&TRAINED, &[&series(100, 100, 100, 32)], 0).unwrap();
    let trees = |model: &Model| {
        let file: Value = serde_json::from_str(&model.to_string()).unwrap();
        file["cpu"]["trees"].as_array().unwrap().clone()
    };
    assert_eq!(trees(&adapted), trees(&TRAINED));
    let sources: Vec<_> =
        adapted.trained_on().map(|it| (it.records, it.shrinkage.is_some())).collect();
    assert_eq!(sources, [(480, false), (32, true)]);
}

#[test]
fn on_another_instruction_set_the_base_counts_half_and_what_adapted_it_in_full() {
    let mut file: Value = serde_json::from_str(&TRAINED.to_string()).unwrap();
    let constant =
        |value: f32| json!([{"depth": 1, "splits": [[0, 1.0]], "leaves": [value, value]}]);
    (file["cpu"]["trees"], file["cpu"]["adapted"]) = (constant(1.0), constant(0.25));
    let model: Model = file.to_string().parse().unwrap();
    for (target, added) in [(CPU, 1.25), ("llvm -mcpu=carmel", 0.75)] {
        let space = matmul_on(target, 64, 64, 64);
        let seconds = |model| {
            Scorer::new(&space, Conditions::default(), model).seconds(&space.likeliest().state)
        };
        let ratio = seconds(&model) / seconds(&Model::default());
        assert!((ratio.ln() - added).abs() < 1e-4, "{target}: {ratio}");
    }
}

#[test]
fn a_model_survives_its_file() {
    assert_eq!(format!("\u{feff}{}\r\n", *TRAINED).parse::<Model>().unwrap(), *TRAINED);
}

#[test]
fn a_released_model_opens_whole() {
    let text =
        std::fs::read_to_string(tune_testing::repository("tests/frozen/v1.model.json")).unwrap();
    let model: Model = text.parse().unwrap();
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(json(&model.to_string()), json(&text));
    for target in [CPU, "nvidia/nvidia-v100"] {
        let space = matmul_on(target, 64, 64, 64);
        let seconds = |model| {
            Scorer::new(&space, Conditions::default(), model).seconds(&space.likeliest().state)
        };
        assert_ne!(seconds(&model), seconds(&Model::default()));
    }
}

#[test]
fn a_model_from_before_the_newest_feature_opens() {
    let mut file: Value = serde_json::from_str(&TRAINED.to_string()).unwrap();
    file["cpu"]["features"].as_array_mut().unwrap().pop();
    file["cpu"]["trees"] = json!([{"depth": 1, "splits": [[0, 1.0]], "leaves": [0.0, 0.5]}]);
    file.to_string().parse::<Model>().unwrap();
}

#[test]
fn damaged_and_foreign_models_are_refused() {
    let text = TRAINED.to_string();
    let refusal = |place: &str, value: Value| {
        let mut file: Value = serde_json::from_str(&text).unwrap();
        *file.pointer_mut(place).unwrap() = value;
        file.to_string().parse::<Model>().unwrap_err().to_string()
    };
    assert!(refusal("/cpu/feature_version", json!(9999)).contains("train it again"));
    assert!(refusal("/version", json!(2)).contains("upgrade"));
    assert!(refusal("/cpu/trees/0/depth", json!(200)).contains("too deep"));
    assert!(refusal("/cpu/trees/0/leaves", json!([1.0])).contains("incomplete"));
    assert!(refusal("/cpu/trees/0/splits/0/0", json!(60000)).contains("does not exist"));
    let stump = json!([{"depth": 1, "splits": [[60000, 1.0]], "leaves": [0.0, 0.5]}]);
    assert!(refusal("/cpu/adapted", stump).contains("does not exist"));
    assert!(refusal("/cpu/proposer", json!([1.0])).contains("proposer"));
    for foreign in ["", "{}", "[1]", &text[..text.len() / 2]] {
        assert!(matches!(foreign.parse::<Model>(), Err(ModelError::Malformed(_))));
    }
}

#[test]
fn too_few_records_are_refused() {
    assert!(matches!(train(&[&series(8, 8, 8, 1)], 0), Err(ModelError::TooLittleData(_))));
    assert!(matches!(cross_validate(&[&SERIES[0]], 0), Err(ModelError::TooLittleData(_))));
}
