//! Tuning inside a network, on a simulated device whose programs rank one way alone and the other way
//! in their places.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;
use tune_backend::Compiled;
use tune_measure::{Executor, Identity, Loaded, LoadedNetwork, NetworkJob, PlacedCall, Setup};
use tune_records::{Failure, FailureKind};

use super::trials;
use crate::folder::{Folder, text};

/// What the worker pretends, from this variable.
const PRETENCE: &str = "TUNE_TEST_NETWORK_WORKER";
const MODEL: &str = "[net]\nwidth=24\nheight=24\nchannels=8
[convolutional]\nfilters=24\nsize=1\nactivation=leaky
[convolutional]\nfilters=24\nsize=3\npad=1\nactivation=leaky
[convolutional]\nfilters=16\nsize=1\nactivation=linear\n";

/// From 1 to 2.
fn slowness(code: &[u8]) -> f64 {
    1.0 + (BuildHasherDefault::<DefaultHasher>::default().hash_one(code) % 997) as f64 / 997.0
}

struct Simulated {
    real: Box<dyn Executor>,
    pretence: String,
    /// The programs of the first network that it was sent.
    defaults: RefCell<HashSet<Vec<u8>>>,
    handles: Cell<u32>,
}

struct Alone<'a>(Box<dyn Loaded + 'a>, f64);

/// The seconds of each variant's layers.
struct InPlace(Vec<Vec<f64>>);

impl Executor for Simulated {
    fn identity(&self) -> Identity {
        self.real.identity()
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        Ok(Box::new(Alone(self.real.load(program, setup)?, (3.0 - slowness(&program.code)) * 1e-2)))
    }

    fn load_network(
        &self,
        job: &NetworkJob,
        threads: usize,
    ) -> Result<Box<dyn LoadedNetwork + '_>, Failure> {
        let mut defaults = self.defaults.borrow_mut();
        if defaults.is_empty() {
            defaults.extend(job.codes.iter().cloned());
        } else if self.pretence == "short_of_memory" {
            return Err(FailureKind::OverLimit.because("no memory"));
        }
        self.real.load_network(job, threads)?.time(job.variants.len() - 1, 1)?;
        self.handles.set(self.handles.get() + u32::from(job.is_new_handle));
        let for_tuned = match (job.is_new_handle, self.pretence.as_str()) {
            (true, "tuned_loses") => 3.0,
            (true, "noisy") => [0.4, 3.0][self.handles.get() as usize % 2],
            _ => 1.0,
        };
        let is_slow = job.is_new_handle && self.pretence == "slows_down";
        let unit = if is_slow { 2e-3 } else { 1e-3 };
        let seconds = |calls: &Vec<PlacedCall>| {
            let code = &job.codes[calls[0].code];
            unit * if defaults.contains(code) { 1.6 } else { slowness(code) * for_tuned }
        };
        Ok(Box::new(InPlace(
            job.variants.iter().map(|it| it.layers.iter().map(seconds).collect()).collect(),
        )))
    }
}

impl Loaded for Alone<'_> {
    fn run(&mut self) -> Result<f64, Failure> {
        self.0.run().map(|_| 1e-3)
    }

    fn output(&self, position: usize) -> &[u8] {
        self.0.output(position)
    }

    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        Ok(self.1 * f64::from(runs))
    }
}

impl LoadedNetwork for InPlace {
    fn time(&mut self, variant: usize, _: u32) -> Result<Vec<f64>, Failure> {
        Ok(self.0[variant].clone())
    }
}

/// Tunes the model with this test binary as the worker, and returns the summary.
fn tune(pretence: &str) -> (Folder, Value) {
    if let Ok(pretence) = std::env::var(PRETENCE) {
        let simulate = move |real| -> Box<dyn Executor> {
            let (defaults, handles) = Default::default();
            Box::new(Simulated { real, pretence: pretence.clone(), defaults, handles })
        };
        tune_measure::serve_with(simulate, |it| it).unwrap();
        std::process::exit(0);
    }
    let (folder, this) = (Folder::new(), std::env::current_exe().unwrap());
    let test = "the_network_and_not_the_lone_timing_decides";
    folder.write(
        "worker",
        format!("#!/bin/sh\n{PRETENCE}={pretence} exec {this:?} --nocapture {test}\n"),
    );
    folder.write("net.cfg", MODEL);
    let flags = "--trials-per-task 13 --strategy random --device exec:env --worker-path ./worker";
    let summary = folder.json(&format!("chmod +x worker && tune net.cfg {flags} 2>said"));
    (folder, summary)
}

/// Each layer's `tuned_ms` in a strict build, and whether every task's best record is its default.
fn built(folder: &Folder) -> (f64, bool) {
    let built = folder.json("tune build net.cfg --log tune.jsonl --strict -o libnet.so");
    let layers = built["entries"][0]["layers"].as_array().unwrap().iter();
    let lines: Vec<String> = text(&folder.read("tune.jsonl")).lines().map(String::from).collect();
    let best = folder.json("tune best tune.jsonl");
    let is_default = |task: &Value| {
        let record = best.as_array().unwrap().iter().find(|it| it["index"] == *task).unwrap();
        lines[record["line"].as_u64().unwrap() as usize - 1].contains("\"default\":true")
    };
    let are_defaults = built["tuned"].as_array().unwrap().iter().all(is_default);
    (layers.map(|layer| layer["tuned_ms"].as_f64().unwrap()).sum(), are_defaults)
}

fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{value} is not {expected}");
}

#[test]
fn the_network_and_not_the_lone_timing_decides() {
    let (folder, summary) = tune("steady");
    let logged = trials(&folder, "tune.jsonl");
    let placed: Vec<&Value> = logged.iter().filter(|it| it["in_network"] == true).collect();
    for chosen in placed.iter().filter(|it| it["chosen"] == true) {
        let rivals = placed.iter().filter(|it| it["task"] == chosen["task"]);
        let fastest = rivals.map(|it| it["seconds"].as_f64().unwrap()).fold(1.0, f64::min);
        assert!(chosen["seconds"].as_f64().unwrap() < 1.011 * fastest, "{chosen}");
    }
    let candidates = placed.iter().filter(|it| it["control"].is_object());
    assert!(candidates.clone().count() >= 30);
    assert!(candidates.clone().all(|it| it["seconds"] == it["samples"][0] && it["batch"].is_u64()));

    let (comparison, (total, are_defaults)) = (&summary["comparison"], built(&folder));
    assert!(
        !are_defaults && comparison["finding"] == "faster" && comparison["kept"] == "tuned",
        "{summary}"
    );
    assert_near(&summary["total_ms"], total);
    let untuned = folder.json("tune build net.cfg -o libuntuned.so");
    let default_total = untuned["entries"][0]["layers"].as_array().unwrap().len() as f64 * 1.6;
    assert_near(&summary["default_total_ms"], default_total);
    assert_near(&comparison["gain"], default_total / total);

    // Neither the order of a log's lines nor leaving out the losers changes the build.
    let definitions = "grep -v '\"kind\":\"\\(trial\\|comparison\\)\"' tune.jsonl";
    folder.ok(&format!(
        "({definitions}; grep '\"kind\":\"trial\"' tune.jsonl | tac) > reversed.jsonl"
    ));
    folder.ok("tune best tune.jsonl -o best.jsonl && mv libnet.so first.so");
    for log in ["reversed", "best"] {
        folder.ok(&format!(
            "tune build net.cfg --log {log}.jsonl --strict -o libnet.so && cmp libnet.so first.so"
        ));
    }
}

#[test]
fn a_lost_comparison_leaves_builds_with_the_defaults() {
    let (folder, summary) = tune("tuned_loses");
    let comparison = &summary["comparison"];
    assert!(comparison["finding"] == "slower" && comparison["kept"] == "default", "{summary}");
    assert_eq!(summary["total_ms"], summary["default_total_ms"]);
    assert!(built(&folder).1);
}

#[test]
fn a_noisy_machine_is_said_to_be_so() {
    let (folder, summary) = tune("noisy");
    let [low, high] =
        ["gain_low", "gain_high"].map(|it| summary["comparison"][it].as_f64().unwrap());
    assert!(
        summary["comparison"]["finding"] == "too_noisy" && low < 1.0 && high > 1.0,
        "{summary}"
    );
    assert!(
        folder.ok("tune report tune.jsonl -o r.html && cat r.html").contains("too noisy to tell")
    );
    let again = "tune net.cfg --trials-per-task 4 --device exec:env --worker-path ./worker";
    assert!(folder.ok(again).contains("95% interval"));
}

#[test]
fn a_slow_spell_in_the_comparison_is_pointed_out() {
    for (pretence, is_said) in [("slows_down", true), ("tuned_loses", false)] {
        let said = text(&tune(pretence).0.read("said"));
        assert_eq!(said.contains("the machine slowed down"), is_said, "{said}");
    }
}

#[test]
fn a_device_that_cannot_run_the_network_times_tasks_on_their_own() {
    let (folder, summary) = tune("short_of_memory");
    assert!(text(&folder.read("said")).contains("cannot run the whole network"));
    assert!(summary["comparison"].is_null() && summary["trials"].as_u64() >= Some(36), "{summary}");
    built(&folder);
}

#[test]
fn timing_flags_and_chosen_tasks_keep_tasks_on_their_own() {
    let folder = Folder::new();
    folder.write("net.cfg", MODEL);
    for (flags, is_placed) in
        [("", true), ("--repeat 2", false), ("--constants cold", false), ("--tasks 0", false)]
    {
        let summary =
            folder.json(&format!("rm -f tune.jsonl; tune net.cfg --trials-per-task 3 {flags}"));
        assert_eq!(summary["comparison"].is_object(), is_placed, "{flags}");
        assert_eq!(
            trials(&folder, "tune.jsonl").iter().any(|it| it["in_network"] == true),
            is_placed
        );
    }
}
