use tune_driver::{Compiler, CompilerOptions};
use tune_ir::Task;
use tune_schedule::State;
use tune_sketch::{Space, SpaceKind};
use tune_testing::{SPILLING_STEPS, SQUARE, skip};
use tune_tvm::parse_steps;

#[test]
fn a_default_schedule_that_spills_gives_way_to_the_next() {
    if std::env::var_os("TUNE_NVRTC").is_none() {
        return skip("TUNE_NVRTC is not set");
    }
    let (task, target): (Task, _) =
        (SQUARE.parse().unwrap(), "nvidia/nvidia-v100".parse().unwrap());
    let spilling = State::replay(&task, &parse_steps(SPILLING_STEPS).unwrap()).unwrap();
    let space = Space::new(task.into(), &target, SpaceKind::Full);
    let compiler = Compiler::new(&target, &CompilerOptions::default()).unwrap();
    let chosen =
        |defaults: Vec<State>| compiler.first_sound(defaults.into_iter(), "kernel").unwrap();
    assert!(chosen(vec![spilling.clone()]).code.spilled_bytes > 64);

    let defaults: Vec<State> =
        tune_search::default_schedules(&space, Default::default()).take(2).collect();
    assert_ne!(defaults[0].steps(), defaults[1].steps());
    let sound = chosen([vec![spilling], defaults.clone()].concat());
    assert_eq!((sound.state.steps(), sound.code.spilled_bytes), (defaults[0].steps(), 0));
}
