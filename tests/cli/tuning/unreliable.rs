//! A simulated device that gives some wrong answers and is four times slower half of the time.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use tune_backend::Compiled;
use tune_measure::{Executor, Identity, Loaded, Setup};
use tune_records::Failure;

use super::{folder, trials};

const SLOWDOWN: f64 = 4.0;
/// How many programs are loaded between changes of speed.
const SPELL: usize = 37;

struct Unreliable {
    real: Box<dyn Executor>,
    loads: Cell<usize>,
}

struct Program<'a> {
    real: Box<dyn Loaded + 'a>,
    loads: &'a Cell<usize>,
    /// From 1 to 2 ms, or very little for a wrong program.
    seconds: f64,
    zeros: Option<Vec<u8>>,
}

impl Executor for Unreliable {
    fn identity(&self) -> Identity {
        self.real.identity()
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        let mut hasher = DefaultHasher::new();
        program.hash(&mut hasher);
        let hash = hasher.finish();
        self.loads.set(self.loads.get() + 1);
        let is_wrong = hash.is_multiple_of(5);
        Ok(Box::new(Program {
            real: self.real.load(program, setup)?,
            loads: &self.loads,
            seconds: if is_wrong { 1e-6 } else { 1e-3 + (hash % 997) as f64 * 1e-6 },
            zeros: is_wrong.then(|| vec![0; 1 << 16]),
        }))
    }
}

impl Loaded for Program<'_> {
    fn run(&mut self) -> Result<f64, Failure> {
        self.real.run()
    }

    fn output(&self, position: usize) -> &[u8] {
        let right = self.real.output(position);
        self.zeros.as_ref().map_or(right, |zeros| &zeros[..right.len()])
    }

    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        let is_slow = self.loads.get() / SPELL % 2 == 1;
        Ok(self.seconds * f64::from(runs) * if is_slow { SLOWDOWN } else { 1.0 })
    }
}

/// The test's own binary, asked for this test alone, is the worker.
#[test]
fn wrong_programs_never_win_and_slow_spells_hide_no_winner() {
    if std::env::var_os("TUNE_TEST_AS_WORKER").is_some() {
        tune_measure::serve_with(
            |real| Box::new(Unreliable { real, loads: Cell::new(0) }),
            |it| it,
        )
        .unwrap();
        std::process::exit(0);
    }
    let (folder, this) = (folder(), std::env::current_exe().unwrap());
    let worker = format!(
        "#!/bin/sh\nTUNE_TEST_AS_WORKER=1 exec {this:?} --nocapture wrong_programs_never_win\n"
    );
    folder.write("worker", worker);
    folder.ok("chmod +x worker");
    let device = "--device exec:env --worker-path ./worker";
    let result =
        folder.json(&format!("tune matmul.tasks --strategy random --trials 60 {device} 2>said"));
    assert!(crate::folder::text(&folder.read("said")).contains("bug in tune"));

    let logged = trials(&folder, "tune.jsonl");
    let wrong = logged.iter().filter(|trial| trial["outcome"] == "wrong").count();
    assert!(wrong > 0 && result["wrong"] == wrong && result["failed"] == wrong, "{result}");
    let samples =
        logged.iter().filter_map(|trial| Some((trial["samples"][0].as_f64()?, &trial["steps"])));
    assert!(samples.clone().any(|(sample, _)| sample > 2e-3));
    let truths = samples
        .map(|(sample, steps)| (if sample > 2e-3 { sample / SLOWDOWN } else { sample }, steps));
    let fastest = truths.clone().map(|truth| truth.0).fold(f64::INFINITY, f64::min);
    let best = &folder.json("tune best tune.jsonl")[0];
    let chosen = truths.clone().find(|(_, steps)| **steps == best["steps"]).unwrap().0;
    assert!(chosen < 1.06 * fastest, "{chosen} against {fastest}");
    assert!(best["best_ms"].as_f64().unwrap() > 0.97 * chosen * 1e3, "{best}");

    folder.fails(&format!("tune verify matmul.tasks {device}"), 3, &format!("{wrong} wrong"));
}
