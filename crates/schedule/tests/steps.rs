//! Each step beside its refusals, and what lowering makes of tiles and padding.

use tune_ir::Task;
use tune_schedule::{LowerError, State, Step, StepError, infer_bounds, lower};
use tune_target::Target;

/// Stages: 0 `a`, 1 `padded`, 2 `w`, 3 `product`, 4 `c`.
const TASK: &str = "task example
    input a: float32[10, 12]
    constant w: float32[12, 20]
    padded[i: 12, k: 12] = if 1 <= i < 11 then a[i - 1, k] else 0
    product[i: 12, j: 20] = sum(k: 12; padded[i, k] * w[k, j])
    output c[i: 12, j: 20] = max(product[i, j], 0)";

fn replay(steps: &str) -> Result<State, StepError> {
    let steps: Vec<Step> = serde_json::from_str(&format!("[{steps}]")).unwrap();
    State::replay(&TASK.parse::<Task>().unwrap(), &steps)
}

/// Each computed stage as `name extent extent ..`.
fn loops(steps: &str) -> String {
    let state = replay(steps).unwrap();
    let stages = state.order().iter().zip(infer_bounds(&state).unwrap());
    let computed =
        stages.filter(|(key, _)| state.stage(**key).is_computed()).map(|(key, loops)| {
            let extents = loops.iter().map(|(extent, _)| format!(" {extent}"));
            state.stage(*key).name().to_owned() + &extents.collect::<String>()
        });
    computed.collect::<Vec<_>>().join(", ")
}

fn lowered(steps: &str) -> Result<String, LowerError> {
    let target: Target = "llvm -mcpu=core-avx2".parse().unwrap();
    Ok(lower(&replay(steps).unwrap(), &target)?.to_string())
}

#[test]
fn steps_make_the_loops_that_they_document() {
    let cases = [
        (r#"["SP",4,1,20,[2,3],1]"#, "padded 12 12, product 12 20 12, c 12 4 2 3"),
        (r#"["SP",4,1,20,[3],0]"#, "padded 12 12, product 12 20 12, c 12 3 7"),
        (r#"["SP",4,1,20,[64],1]"#, "padded 12 12, product 12 20 12, c 12 1 20"),
        (
            r#"["SP",3,1,20,[2,5],1],["FSP",4,1,0,1]"#,
            "padded 12 12, product 12 2 2 5 12, c 12 2 10",
        ),
        (
            r#"["SP",3,1,20,[2,5],1],["FFSP",1,1,[0,0],0,1]"#,
            "padded 12 3 4, product 12 2 2 5 12, c 12 20",
        ),
        (r#"["FU",4,[0,1]]"#, "padded 12 12, product 12 20 12, c 240"),
        (r#"["RE",3,[2,0,1]]"#, "padded 12 12, product 12 12 20, c 12 20"),
        (r#"["CI",1]"#, "product 12 20 12, c 12 20"),
        (r#"["CA",3,4,0],["CA",1,4,0]"#, "padded 1 12, product 1 20 12, c 12 20"),
        (r#"["CA",3,4,0],["SP",4,0,12,[4],1]"#, "padded 12 12, product 1 20 12, c 3 4 20"),
        (r#"["CA",3,4,0],["CR",3]"#, "padded 12 12, product 12 20 12, c 12 20"),
        (r#"["CHR",2,"local",[3]]"#, "padded 12 12, w.local 12 20, product 12 20 12, c 12 20"),
        (r#"["CHW",3,"local"]"#, "padded 12 12, product.local 12 20 12, product 12 20, c 12 20"),
        (
            r#"["SP",3,2,12,[5],1],["RF",3,3,0]"#,
            "padded 12 12, product.rf 5 12 20 3, product.repl 12 20 5, c 12 20",
        ),
        (
            r#"["PK",2,3,[[1,8,3],[0,1,12],[1,1,8]]]"#,
            "padded 12 12, w.packed 3 12 8, product 12 20 12, c 12 20",
        ),
    ];
    for (steps, expected) in cases {
        assert_eq!(loops(steps), expected, "{steps}");
    }
}

#[test]
fn a_step_that_cannot_apply_says_why() {
    let cases = [
        (r#"["SP",9,0,1,[2],1]"#, "no stage 9"),
        (r#"["SP",0,0,1,[2],1]"#, "is an input"),
        (r#"["SP",4,2,1,[2],1]"#, "no loop 2"),
        (r#"["SP",4,0,12,[0],1]"#, "length is 0"),
        (r#"["SP",4,0,12,[100000,100000],1]"#, "multiply to more than"),
        (r#"["FSP",4,0,0,1]"#, "not an earlier split"),
        (r#"["SP",3,1,20,[2],1],["FFSP",4,0,[0],1,1]"#, "no length at level 1"),
        (r#"["FU",3,[0,2]]"#, "adjacent"),
        (r#"["FU",3,[1,2]]"#, "with a reduction loop"),
        (r#"["CA",3,4,0],["FU",4,[0,1]]"#, "innermost"),
        (r#"["RE",3,[0,0,1]]"#, "each of the stage's 3 loops once"),
        (r#"["AN",3,2,3]"#, "would race"),
        (r#"["PR",3,9,"auto_unroll_max_step$16"]"#, "no loop 9"),
        (r#"["SA",4,0,8,1]"#, "intermediate stage"),
        (r#"["CA",3,1,0]"#, "inside a later stage"),
        (r#"["CI",3]"#, "is a reduction"),
        (r#"["CI",4]"#, "is an output"),
        (r#"["CR",0]"#, "is an input"),
        (r#"["CHR",0,"shared",[3]]"#, "does not read"),
        (r#"["SP",3,0,12,[2],1],["CHW",3,"local"]"#, "before other steps"),
        (r#"["RF",3,0,0]"#, "only a reduction loop"),
        (r#"["PK",2,3,[[1,1,8],[0,1,12]]]"#, "covers 8 of 20"),
        (r#"["PK",2,3,[[1,4,5],[1,1,8],[0,1,12]]]"#, "do not nest"),
        (r#"["PF",3,0,0,1]"#, "does not read"),
        (r#"["DB",1]"#, "only a shared stage"),
        (r#"["AC",1,3]"#, "only a shared stage"),
        (r#"["CHR",1,"shared",[3]],["AC",2,9]"#, "room for 2 to 8 tiles"),
        (r#"["SW",1]"#, "only a shared stage"),
        (r#"["ON",1,3,2]"#, "not a reduction over one axis"),
        (r#"["ON",3,4,0]"#, "only a reduction's loop"),
        (r#"["DP",4,0]"#, "needs a sum of products"),
        (r#"["DP",3,0]"#, "needs a reduction loop"),
        (r#"["WD",1,3]"#, "only a narrow factor"),
        (r#"["FS",1,3]"#, "sum of 8-bit products"),
    ];
    for (steps, cause) in cases {
        let error = replay(steps).unwrap_err().to_string();
        assert!(error.contains(cause), "{steps}: {error}");
    }
}

#[test]
fn a_stage_cannot_be_computed_where_a_reader_does_not_see_it() {
    let error = lowered(r#"["CA",1,4,0]"#).unwrap_err().to_string();
    assert!(error.contains("`product` reads it outside that loop"), "{error}");
}

#[test]
fn gpu_loops_are_refused_on_a_cpu() {
    assert!(matches!(lowered(r#"["AN",4,0,5]"#), Err(LowerError::Refused(_))));
}

#[test]
fn edge_tiles_get_code_without_tests() {
    let text = lowered(r#"["CI",1],["SP",3,0,12,[5],1],["RE",3,[0,2,3,1]],["AN",3,3,1]"#).unwrap();
    assert!(!text.contains("select"), "{text}");
    // Ten of the twelve rows are not padding: four in the first tile, five, and one in the last.
    assert_eq!(text.matches(" * w[").count(), 10, "{text}");
}

#[test]
fn a_copy_of_a_constant_is_made_ahead_of_time() {
    let text = lowered(r#"["PK",2,3,[[1,8,3],[0,1,12],[1,1,8]]]"#).unwrap();
    let (prepare, run) = text.split_once("kernel 0").unwrap();
    assert!(prepare.contains(" w[") && !run.contains(" w["), "{text}");
}

#[test]
fn the_correction_for_a_flipped_sign_is_summed_ahead_of_time() {
    let task: Task = "task bytes
        input a: int8[5, 3]
        constant w: int8[3, 7]
        output c[i: 5, j: 7] = sum(k: 3; int32(a[i, k]) * int32(w[k, j]))"
        .parse()
        .unwrap();
    let replay =
        |steps: &str| State::replay(&task, &serde_json::from_str::<Vec<Step>>(steps).unwrap());
    let state = replay(r#"[["FS",0,2],["DP",4,2]]"#).unwrap();
    let text = lower(&state, &"llvm -mcpu=cascadelake".parse().unwrap()).unwrap().to_string();
    let (prepare, run) = text.split_once("kernel 0").unwrap();
    assert!(prepare.contains("c.correction[j] = ") && run.contains("dot(a.flipped["), "{text}");

    let late = replay(r#"[["SP",2,0,5,[2],1],["FS",0,2]]"#).unwrap_err();
    assert!(late.cause.contains("before other steps"), "{late}");
}

#[test]
fn a_loop_that_computes_another_stage_stays_a_loop() {
    let task: Task = "task bytes
        input a: uint8[5, 4]
        halved[i: 5, k: 4] = a[i, k] // 2
        constant w: int8[4, 7]
        output c[i: 5, j: 7] = sum(k: 4; int32(halved[i, k]) * int32(w[k, j]))"
        .parse()
        .unwrap();
    for (before, has_dot) in [
        (r#"["CA",1,3,0]"#, true),
        (r#"["CA",1,3,2]"#, false),
        (r#"["RE",3,[0,2,1]],["CA",1,3,2]"#, false),
    ] {
        let steps: Vec<Step> = serde_json::from_str(&format!(r#"[["DP",3,2],{before}]"#)).unwrap();
        let state = State::replay(&task, &steps).unwrap();
        let text = lower(&state, &"llvm -mcpu=cascadelake".parse().unwrap()).unwrap().to_string();
        assert_eq!(text.contains("dot("), has_dot, "{text}");
    }
}

#[test]
fn no_step_adds_loops_without_end() {
    for step in [r#"["FU",4,[]]"#, r#"["SP",4,0,1,[1],1]"#] {
        let error = replay(&vec![step; 1000].join(",")).unwrap_err().to_string();
        assert!(error.contains("iterators"), "{step}: {error}");
    }
}

#[test]
fn a_gpu_kernel_keeps_no_product_with_the_zeros_of_an_unrolled_table() {
    let task: Task = "task transform
        input x: float32[32, 3]
        matrix[k: 3] = if k == 0 then 2.0 else if k == 1 then 0.0 else 3.0
        output y[i: 32] = sum(k: 3; x[i, k] * matrix[k])"
        .parse()
        .unwrap();
    let steps = r#"[["CI",1],["AN",2,0,6],["AN",2,1,1]]"#;
    let state = State::replay(&task, &serde_json::from_str::<Vec<Step>>(steps).unwrap()).unwrap();
    let text = lower(&state, &"nvidia/nvidia-v100".parse().unwrap()).unwrap().to_string();
    assert_eq!(text.matches("x[").count(), 2, "{text}");
}

#[test]
fn a_widened_factor_is_converted_once() {
    let task: Task = "task t  input a: float16[4, 8]  constant b: float16[8, 16]
        output c[i: 4, j: 16] = sum(k: 8; float32(a[i, k]) * float32(b[k, j]))"
        .parse()
        .unwrap();
    let steps: Vec<Step> = serde_json::from_str(r#"[["WD",0,2]]"#).unwrap();
    let program =
        lower(&State::replay(&task, &steps).unwrap(), &"llvm -mcpu=core-avx2".parse().unwrap());
    let text = program.unwrap().to_string();
    assert!(text.contains("] = float32(a[") && text.contains("(a.wide["), "{text}");
}
