use std::sync::LazyLock;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Value, json};
use tune_cost::Conditions;
use tune_search::{
    Accuracy, Model, ModelError, Options, Series, Strategy, Tuner, Verdict, accuracy, adapt,
    cross_validate, train,
};

use crate::simulation::*;

static SERIES: LazyLock<Vec<Series>> =
    LazyLock::new(|| (0..8).map(|n| series(60 + 30 * n, 320 - 32 * n, 64 + 48 * n, 60)).collect());
static TRAINED: LazyLock<Model> = LazyLock::new(|| train(&all(&SERIES), 0).unwrap());

fn series(m: usize, n: usize, k: usize, count: usize) -> Series {
    let (space, mut rng) = (matmul(m, n, k), SmallRng::seed_from_u64(m as u64));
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
fn adapting_keeps_the_base_and_says_how_far_it_is_trusted() {
    let adapted = adapt(&TRAINED, &[&series(100, 100, 100, 32)], 0).unwrap();
    let trees = |model: &Model| {
        let file: Value = serde_json::from_str(&model.to_string()).unwrap();
        file["cpu"]["trees"].as_array().unwrap().clone()
    };
    assert!(trees(&adapted).starts_with(&trees(&TRAINED)));
    let sources: Vec<_> = adapted.trained_on().map(|it| (it.records, it.trust.is_some())).collect();
    assert_eq!(sources, [(480, false), (32, true)]);
}

#[test]
fn a_model_survives_its_file() {
    assert_eq!(format!("\u{feff}{}\r\n", *TRAINED).parse::<Model>().unwrap(), *TRAINED);
}

#[test]
fn damaged_and_foreign_models_are_refused() {
    let text = TRAINED.to_string();
    let refusal = |place: &str, value: Value| {
        let mut file: Value = serde_json::from_str(&text).unwrap();
        *file.pointer_mut(place).unwrap() = value;
        file.to_string().parse::<Model>().unwrap_err().to_string()
    };
    assert!(refusal("/cpu/feature_version", json!(9999)).contains("tune model train"));
    assert!(refusal("/version", json!(2)).contains("upgrade"));
    assert!(refusal("/cpu/trees/0/depth", json!(200)).contains("too deep"));
    assert!(refusal("/cpu/trees/0/leaves", json!([1.0])).contains("incomplete"));
    assert!(refusal("/cpu/trees/0/splits/0/0", json!(60000)).contains("does not exist"));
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
