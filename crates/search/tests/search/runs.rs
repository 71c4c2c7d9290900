use std::collections::HashSet;
use std::time::Instant;

use tune_cost::Conditions;
use tune_ir::Group;
use tune_search::{
    Budget, Donor, Job, Model, Options, Stop, Strategy, Tuner, Verdict, default_schedule,
    default_schedule_by,
};

use crate::simulation::*;

const STRATEGIES: [Strategy; 4] =
    [Strategy::Evolve, Strategy::Random, Strategy::Grid, Strategy::Propose];

fn distinct(run: &Run) -> usize {
    run.log.iter().map(|(job, past)| (job, &past.steps)).collect::<HashSet<_>>().len()
}

fn within(budget: Budget) -> Options {
    Options { budget, ..trials(0, 0) }
}

#[test]
fn every_strategy_starts_from_the_default_and_spends_its_trials_on_new_schedules() {
    let default =
        default_schedule_by(&matmul(96, 200, 64), Conditions::default(), &Model::default());
    for strategy in STRATEGIES {
        let run = run(vec![job(matmul(96, 200, 64))], Options { strategy, ..trials(23, 1) });
        assert_eq!((run.stop, run.progress.trials, distinct(&run)), (Stop::Trials, 23, 23));
        assert_eq!(run.log[0].1.steps, default.state.steps());
        assert!(run.progress.total_seconds <= run.progress.default_total_seconds.unwrap());
    }
}

#[test]
fn batches_in_flight_share_no_schedule_and_keep_to_the_budget() {
    let (model, jobs) = (Model::default(), vec![job(matmul(96, 200, 64)), job(matmul(64, 64, 64))]);
    let tuner = Tuner::new(jobs, alone(2), &model, trials(50, 0), Instant::now());
    let run = run_in_flight(tuner, 32, |_| Verdict::Timed(1.0));
    assert_eq!((run.stop, run.progress.trials, distinct(&run)), (Stop::Trials, 50, 50));
}

#[test]
fn the_default_schedule_is_always_the_same() {
    let [first, second] =
        [(); 2].map(|()| default_schedule(&matmul(61, 77, 130), Conditions::default()));
    assert_eq!(first.steps(), second.steps());
}

#[test]
fn one_seed_gives_one_search() {
    let log =
        |seed| run(vec![job(matmul(64, 64, 64)), job(matmul(32, 96, 48))], trials(30, seed)).log;
    assert_eq!(log(7), log(7));
    assert_ne!(log(7), log(8));
}

#[test]
fn a_small_space_is_exhausted() {
    for strategy in STRATEGIES {
        let tiny = space("task tiny  input A: float32[1]  output B[i: 1] = A[i] + 1", CPU);
        let run = run(vec![job(tiny)], Options { strategy, ..trials(1000, 0) });
        assert_eq!(run.stop, Stop::SpaceExhausted);
        assert_eq!(distinct(&run), run.progress.trials);
    }
}

#[test]
fn a_task_ends_when_all_its_code_repeats_or_fails() {
    for (verdict, stop) in
        [(Verdict::Repeat, Stop::SpaceExhausted), (Verdict::Failed, Stop::Hopeless)]
    {
        let (model, options) =
            (Model::default(), Options { strategy: Strategy::Random, ..trials(100_000, 0) });
        let tuner =
            Tuner::new(vec![job(matmul(64, 64, 64))], alone(1), &model, options, Instant::now());
        let run = run_with(tuner, |_| verdict);
        assert_eq!((run.stop, run.progress.groups_without_result), (stop, 1));
    }
}

#[test]
fn limits_on_each_task_hold() {
    let jobs = || vec![job(matmul(256, 256, 256)), job(matmul(16, 48, 32))];
    let capped = run(jobs(), within(Budget { trials_per_task: Some(10), ..Budget::default() }));
    assert_eq!(capped.stop, Stop::Trials);
    assert!(capped.progress.tasks.iter().all(|task| task.trials == 10));

    let (model, options) =
        (Model::default(), within(Budget { early_stopping: Some(6), ..Budget::default() }));
    let flat = run_with(Tuner::new(jobs(), alone(2), &model, options, Instant::now()), |_| {
        Verdict::Timed(1.0)
    });
    assert_eq!((flat.stop, flat.progress.trials), (Stop::Plateau, 14));
}

#[test]
fn with_no_budget_the_run_ends_when_gains_dry_up() {
    let run = run(vec![job(matmul(128, 128, 128))], within(Budget::default()));
    assert_eq!(run.stop, Stop::Plateau);
}

#[test]
fn few_trials_go_to_the_defaults_of_the_costliest_tasks() {
    let jobs = [16, 256, 32, 128].map(|size| job(matmul(size, size, size)));
    let run = run(jobs.into(), trials(2, 0));
    assert_eq!(run.progress.tasks.iter().map(|task| task.trials).collect::<Vec<_>>(), [0, 1, 0, 1]);
    assert_eq!(run.progress.groups_without_result, 2);
}

#[test]
fn trials_follow_weight_and_leave_a_losing_alternative() {
    let jobs = [(96, 96), (96, 97), (960, 96)].map(|(m, n)| job(matmul(m, n, 96)));
    let groups = vec![
        Group { weight: 50, alternatives: vec![vec![2], vec![0]] },
        Group { weight: 1, alternatives: vec![vec![1]] },
    ];
    let progress = run_groups(jobs.into(), groups, trials(60, 0)).progress;
    let [leader, light, loser] = &progress.tasks[..] else { panic!() };
    assert!(leader.trials > 40, "{progress:?}");
    assert_eq!([leader.runs, light.runs, loser.runs], [50, 1, 0]);
    let total = 50.0 * leader.best_seconds.unwrap() + light.best_seconds.unwrap();
    assert_eq!(progress.total_seconds, total);
}

#[test]
fn a_resumed_run_repeats_nothing_and_keeps_its_best() {
    let first = run(vec![job(matmul(80, 120, 72))], trials(24, 3));
    let history = first.log.iter().map(|(_, past)| past.clone()).collect();
    let second = run(vec![Job { history, ..job(matmul(80, 120, 72)) }], trials(12, 3));
    assert!(second.log.iter().all(|new| first.log.iter().all(|old| old.1.steps != new.1.steps)));
    assert!(second.progress.total_seconds <= first.progress.total_seconds);
    assert_eq!(second.progress.default_total_seconds, first.progress.default_total_seconds);
    assert_eq!((second.progress.trials, second.progress.tasks[0].earlier_trials), (12, 24));
}

#[test]
fn a_donor_opens_the_search_with_or_without_its_answers() {
    let first = run(vec![job(matmul(80, 120, 72))], trials(40, 3));
    for keeps_answers in [true, false] {
        let mut trials_then: Vec<_> = first.log.iter().map(|(_, past)| past.clone()).collect();
        trials_then.sort_by(|a, b| a.seconds.partial_cmp(&b.seconds).unwrap());
        trials_then.iter_mut().filter(|_| !keeps_answers).for_each(|past| past.answers.clear());
        let (space, model) = (matmul(80, 120, 72), Model::default());
        let donor = Donor { task: space.task().clone(), trials: trials_then };
        let mut tuner =
            Tuner::new(vec![job(space)], alone(1), &model, trials(3, 9), Instant::now());
        tuner.start_from(vec![donor]);
        let second = run_with(tuner, |_| Verdict::Timed(1.0));
        let best =
            first.log.iter().find(|it| it.1.seconds == Some(first.progress.total_seconds)).unwrap();
        assert!(second.log.iter().any(|(_, past)| past.steps == best.1.steps));
    }
}

#[test]
fn evolution_beats_random_draws() {
    let total = |strategy| -> f64 {
        let one =
            |seed| run(vec![job(matmul(196, 256, 320))], Options { strategy, ..trials(48, seed) });
        (0..3).map(|seed| one(seed).progress.total_seconds).sum()
    };
    let (evolved, random) = (total(Strategy::Evolve), total(Strategy::Random));
    assert!(evolved < 0.95 * random, "{evolved} against {random}");
}
