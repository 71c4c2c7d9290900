use tune_schedule::{Step, UnrollLimit};
use tune_tvm::parse_steps;

#[test]
fn the_unroll_pragma_is_the_only_one_that_is_read() {
    let json = r#"[["PR",1,0,"auto_unroll_max_step$16"]]"#;
    let steps = parse_steps(json).unwrap();
    assert!(matches!(steps[..], [Step::UnrollUpTo { limit: UnrollLimit(16), .. }]));
    assert_eq!(serde_json::to_string(&steps).unwrap(), json);

    for pragma in ["debug_skip_region", "auto_unroll_max_step$many"] {
        let refusal = parse_steps(&format!(r#"[["CI",1],["PR",1,0,"{pragma}"]]"#)).unwrap_err();
        let expected = format!("step 1: the pragma {pragma:?} is not `auto_unroll_max_step$N`");
        assert_eq!(refusal.to_string(), expected);
    }
}

#[test]
fn a_tlm_marker_is_known_by_its_first_item_alone() {
    assert_eq!(parse_steps(r#"[[ "PPT" ], ["SPC", 2, 0, 64, [4], 1]]"#), Ok(Vec::new()));
    let refusal = parse_steps(r#"[["PPT"], [1, "PPT"]]"#).unwrap_err().to_string();
    assert!(refusal.starts_with("step 1: invalid type"), "{refusal}");
}
