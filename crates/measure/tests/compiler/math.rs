//! The vector polynomials keep their stated error, and the special values of the functions.

use std::sync::Arc;

use tune_ir::{Array, DType, Task, evaluate};
use tune_sketch::{Space, SpaceKind};
use tune_target::Target;

use crate::{run, runnable_cpus};

#[test]
fn polynomials_are_within_their_error() {
    let sweep = (-4000..4000).map(|step| f64::from(step) / 47.0);
    let fine = (-4000..4000).map(|step| f64::from(step) / 997.0);
    let powers = (-149..128).flat_map(|power| [1.0, -1.3].map(|scale| scale * 2f64.powi(power)));
    let special = [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 88.7, 88.8, -103.0, -1e4];
    let points: Vec<f64> = sweep.chain(fine).chain(powers).chain(special).collect();
    let count = points.len();
    let inputs = [Array::from_f64(DType::F32, &[count as i64], points)];
    for function in ["exp", "log", "tanh", "erf", "sigmoid"] {
        let text =
            format!("task f input x: float32[{count}] output y[i: {count}] = {function}(x[i])");
        let task = Arc::new(text.parse::<Task>().unwrap());
        let expected = &evaluate(&task, &inputs)[0];
        for cpu in runnable_cpus() {
            let state = Space::new(task.clone(), &Target::Cpu(cpu.clone()), SpaceKind::Full)
                .likeliest()
                .state;
            let computed = &run(&task, &state, &cpu, &inputs).unwrap()[0];
            for at in 0..count {
                let (x, got, want) =
                    (inputs[0].f64_at(at), computed.f64_at(at), expected.f64_at(at));
                let allowed = 5e-7 * want.abs() + f64::from(f32::MIN_POSITIVE);
                let is_right =
                    got == want || (got - want).abs() <= allowed || (got.is_nan() && want.is_nan());
                assert!(is_right, "{function}({x}) is {got} and not {want} on {}", cpu.name);
            }
        }
    }
}
