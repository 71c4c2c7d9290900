use tune_ir::{Group, Task, WeightedTask, Workload, parse_tasks, print_tasks};
use tune_testing::{random_task, random_varying_task, repository};

const MATMUL: &str = "task matmul  # a comment
  weight 3
  input a: float32[4, 8]
  constant b: float32[8, 5]
  output c[i: 4, j: 5] = sum(k: 8; a[i, k] * b[k, j])
";

#[test]
fn random_tasks_parse_back() {
    let task = |seed| if seed < 500 { random_task(seed) } else { random_varying_task(seed) };
    let tasks = (0..700).map(|seed| WeightedTask::new(task(seed), seed)).collect();
    let workload = Workload::from_tasks(tasks);
    assert_eq!(parse_tasks(&print_tasks(&workload)).unwrap(), workload);
}

#[test]
fn awkward_names_numbers_and_groups_parse_back() {
    let text = r#"task "a 'b' \"c\" \\ \u{a}"  flops 12.5  tvm_key '["x", 1]'  tvm_key other
        input input: float64[2]  input "if": uint64[]  input größe: float16[2]
        output output["then": 2] = input["then"] * 0.1 + float64(float32(0.1)) - float64(1) / 3
        output big[] = "if"[] + 18446744073709551615 - (uint64(int64(-1)) - 1)
        output low[i: 2] = max(größe[i], -inf) * 0.1 + float16(7.038531e-26 + -0.0)
        output flag[] = (true ^ (1 < 2)) == (not (false or true) and bool(int32(2)))
        arguments (big, input, flag, "if", output, größe, low)
        task second output y[] = ~(1 | 2) & 3
        group 2: [0] or [1, 1]"#;
    let workload = parse_tasks(text).unwrap();
    assert_eq!(workload.tasks[0].task.name, "a 'b' \"c\" \\ \n");
    assert_eq!(workload.tasks[0].task.flops(), 12.5);
    assert_eq!(workload.groups, [Group { weight: 2, alternatives: vec![vec![0], vec![1, 1]] }]);
    assert_eq!(parse_tasks(&print_tasks(&workload)).unwrap(), workload);
}

#[test]
fn saved_and_typed_forms_read_the_same() {
    let forms = [
        format!("\u{feff}{}", MATMUL.replace('\n', "\r\n")),
        MATMUL.replace('\n', "\r"),
        MATMUL.replace(", ", ",\n\t").replace(" * ", "\u{a0}*"),
        MATMUL.replace("task", "TASK").replace("sum", "Sum").replace("float32", "Float32"),
        format!("version 1\n\n{}", MATMUL.replace("8]", "8,]")),
    ];
    for form in forms {
        assert_eq!(parse_tasks(&form), parse_tasks(MATMUL), "{form:?}");
    }
}

#[test]
fn faults_have_a_line_a_column_and_a_cause() {
    for (from, to, error) in [
        ("k: 8", "k: 0", "line 5, column 33: an extent must be at least 1"),
        ("[4, 8]", "[-4, 8]", "line 3, column 20: expected an extent of at least 1, found `-`"),
        ("[4, 8]", "[4x8]", "line 3, column 20: expected an extent of at least 1, found `4x8`"),
        ("b: float32", "b: float", "line 4, column 15: expected a type"),
        ("b: float32", "b: int8", "line 5, column 44: `*` mixes float32 and int8"),
        ("a[i, k]", "z[i, k]", "line 5, column 36: no tensor `z` is defined above"),
        ("a[i, k]", "a[i]", "line 5, column 36: `a` has 2 dimension(s), but is read with 1"),
        ("a[i, k]", "a[i, m]", "line 5, column 41: `m` is not an axis"),
        ("a[i, k]", "a[i * 0.5, k]", "line 5, column 40: 0.5 is not int32"),
        ("a[i, k]", "relu(a[i, k])", "line 5, column 36: there is no function `relu`"),
        ("k: 8", "k: 9", "line 5, column 10: tensor `c`: reads index 8 in dimension 1 of `a`"),
        ("j])", "j]) + 1", "line 5, column 55: a reduction must be the whole expression"),
        ("= sum", "= 2 * sum", "line 5, column 30: a reduction must be the whole expression"),
        ("j])", "j]", "line 6, column 1: expected `)`, found the end of the text"),
        ("output c", "c", "line 5, column 3: tensor `c`: the task has no output"),
        ("constant b", "constant a", "line 4, column 12: `a` is already defined"),
        ("task", "version 2 task", "line 1, column 1: this release reads version 1, not 2"),
    ] {
        let found = parse_tasks(&MATMUL.replace(from, to)).unwrap_err().to_string();
        assert!(found.starts_with(error), "{to}: {found}");
    }
}

#[test]
fn identity_follows_structure_and_never_changes() {
    let identity = |text: &str| text.parse::<Task>().unwrap().identity();
    assert_eq!(identity(MATMUL).to_string(), "9dad96ca808c4a3d");
    assert_eq!(
        identity(MATMUL),
        identity(&MATMUL.replace('k', "r").replace("tasr matmul", "task x"))
    );
    for (from, to) in [("constant", "input"), ("5", "6"), ("sum", "max"), ("*", "+"), ("32", "64")]
    {
        assert_ne!(identity(MATMUL), identity(&MATMUL.replace(from, to)), "{to}");
    }
}

#[test]
fn merging_adds_the_weights_of_equal_tasks() {
    let second = format!("task other output y[] = 1\n{}", MATMUL.replace("matmul", "renamed"));
    let merged = Workload::merged([MATMUL, &second].map(|text| parse_tasks(text).unwrap()));
    let tasks: Vec<_> = merged.tasks.iter().map(|t| (t.task.name.as_str(), t.weight)).collect();
    assert_eq!(tasks, [("matmul", 6), ("other", 1)]);
    assert_eq!(merged, Workload::from_tasks(merged.tasks.clone()));
}

#[test]
fn the_examples_add_up_to_their_networks() {
    let multiply_adds = |name: &str| {
        let text = std::fs::read_to_string(repository(&format!("examples/{name}.tasks"))).unwrap();
        let tasks = parse_tasks(&text).unwrap().tasks;
        tasks.iter().map(|it| it.task.flops() * it.weight as f64 / 2e9).sum::<f64>()
    };
    for (name, billions) in
        [("matmul", 0.134), ("resnet50", 4.1), ("bert_base", 11.2), ("distance_conv", 0.065)]
    {
        assert!(
            (multiply_adds(name) / billions - 1.0).abs() < 0.01,
            "{name}: {}",
            multiply_adds(name)
        );
    }
}
