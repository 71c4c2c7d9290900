use tune_ir::{Compute, DType, Expr, ParseError, Source, Task, Tensor, TensorId};

/// A stage `y[i: 8, j: 3]` that may read `x`, of 8 floats, and `at`, of 8 integers.
fn with_body(body: &str) -> Result<Task, ParseError> {
    format!("task t\ninput x: float32[8]\ninput at: int32[8]\noutput y[i: 8, j: 3] = {body}")
        .parse::<Task>()
}

#[test]
fn guarded_reads_are_accepted() {
    for body in [
        "if 1 <= i + j < 9 then x[i + j - 1] else 0",
        "if i + j < 1 or i + j > 8 then 0 else x[j + i - 1]",
        "if not (2 * i + 2 * j >= 16) then x[i + j] else 0",
        "if i != 0 then x[i - 1] else 0",
        "if i < 2 then x[i + 6] else if i < 5 then x[i - 2] else x[i - 5]",
        "if i * 2 + j - 1 >= 0 then x[(i * 2 + j - 1) // 2] else 0",
        "x[(i * 3 + j) / 3] + x[(i * 3 + j) % 8] + x[i * j & 7]",
        "x[i - i // 4 * 4 + 4]",
        "x[if i + j < 8 then i + j else 14 - i - j]",
        "x[int32(floor(float32(i) * 0.9))]",
        "x[max(min(at[i], 7), 0)] + x[at[i] % 8] + x[int64(min(uint8(at[i]), 7))]",
        "if 0 <= at[i] < 8 then x[at[i]] else 0",
        "if i > 9 then x[100] else 0",
    ] {
        assert_eq!(with_body(body).err(), None, "{body}");
    }
}

#[test]
fn stray_reads_are_refused_with_a_point() {
    for (body, cause) in [
        ("x[i + j]", "reads index 8 in dimension 0 of `x`, whose extent is 8, when i = 6, j = 2"),
        ("x[-1]", "reads index -1"),
        ("if 1 <= i + j <= 9 then x[i + j - 1] else 0", "reads index 8"),
        ("if i > 0 or j > 0 then x[i - 1] else 0", "when i = 0, j = 1"),
        ("x[rem(i - 3, 8)]", "reads index -3"),
        ("if int8(i * 32) < 100 then x[i * 2] else 0", "reads index 8"),
        ("x[at[i]]", "depends on data"),
        ("x[min(at[i], 7)]", "depends on data"),
        ("if at[i] + 1 < 8 and at[i] >= 0 then x[at[i]] else 0", "depends on data"),
    ] {
        let error = with_body(body).unwrap_err().to_string();
        assert!(error.starts_with("line 4,") && error.contains(cause), "{error}");
    }
}

#[test]
fn limits_are_refused() {
    let deep = format!("{}x[i]{}", "exp(".repeat(100_000), ")".repeat(100_000));
    assert!(with_body(&deep).unwrap_err().cause.contains("nests more than 256"));
    assert!(with_body(&vec!["x[i]"; 100_000].join(" + ")).unwrap_err().cause.contains("nests"));
    let doubling = (0..40).fold("true".to_owned(), |inner, _| format!("(true == {inner} == true)"));
    assert!(with_body(&doubling).unwrap_err().cause.contains("holds another such chain"));
    let wide = (0..17).fold("1".to_owned(), |half, _| format!("({half} + {half})"));
    assert!(with_body(&wide).unwrap_err().cause.contains("100000 nodes"));
    assert!(with_body("sum(a: 65536, b: 65536; x[i])").unwrap_err().cause.contains("terms"));
    let slow = "sum(k: 2000000000; x[k - k // 8 * 8])";
    assert!(with_body(slow).unwrap_err().cause.contains("may leave"));
    let huge = "task t input x: int8[65536, 65536] output y[] = 1".parse::<Task>();
    assert!(huge.unwrap_err().cause.contains("more than 2147483647 elements"));
}

#[test]
fn tensors_built_in_code_are_checked() {
    let tensor = |body: Expr| {
        let source = Source::Compute(Compute { axis_names: Vec::new(), reduction: None, body });
        Tensor::new("y", DType::I32, &[], source)
    };
    for (body, cause) in [
        (Expr::Axis(0), "has no axis 0"),
        (Expr::Load(TensorId(0), Vec::new()), "reads a tensor that is not before it"),
        (Expr::constant(1.0, DType::F32), "is int32 but its expression is float32"),
    ] {
        assert_eq!(Task::new("t", vec![tensor(body)], vec![TensorId(0)]).unwrap_err().cause, cause);
    }
    let twins = vec![tensor(Expr::index(1)), tensor(Expr::index(2))];
    let task = Task::new("t", twins, vec![TensorId(1), TensorId(0)]).unwrap();
    assert_eq!(task.to_string(), "task t\n  output y[] = 2\n  output y_1[] = 1\n");
}
