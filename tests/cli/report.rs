//! `tune report`, as a browser sees it.

use serde_json::json;

use crate::folder::{Folder, has_tools, text};

const MARKUP: &str =
    "</pre></title><img src=x onerror=alert(1)><script>document.title='run'</script>";

/// Two tasks of weights 3 and 1, and trials at 1, 2, 3, ... seconds into a run.
fn log(trials: &[(usize, Option<f64>)]) -> String {
    let text =
        |size| format!("task \"{MARKUP}\" input x: float32[{size}] output y[i: {size}] = x[i] + 1");
    let tasks = [text(64), text(128)];
    let identity = |task: usize| tasks[task].parse::<tune_ir::Task>().unwrap().identity();
    let target: tune_target::Target = "llvm -mcpu=core-avx2".parse().unwrap();
    let run = json!({"started": 100, "tasks": [[identity(0), 3], [identity(1), 1]], "groups": [[3, [[0]]], [1, [[1]]]]});
    let mut lines = vec![
        json!({"v": 1, "kind": "task", "task": "0", "text": tasks[0]}),
        json!({"v": 1, "kind": "task", "task": "1", "text": tasks[1]}),
        json!({"v": 1, "kind": "device", "device": "d", "identity": {"name": MARKUP, "target": target}}),
        json!({"v": 1, "kind": "run", "workload": run}),
    ];
    lines.extend(trials.iter().zip(1..).map(|((task, seconds), number)| {
        json!({
            "v": 1, "kind": "trial", "task": task.to_string(), "device": "d", "run": 100, "time": 100 + number,
            "outcome": if seconds.is_some() { "timed" } else { "crashed" }, "seconds": seconds, "reason": MARKUP,
            "predicted": seconds.map(|it| it * 2.0), "default": number <= 2, "steps": [["SP", 1, 0, 0, [number], 1]],
        })
    }));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn two_logs_reported() -> Folder {
    let folder = Folder::new();
    folder.write(
        "a",
        log(&[(0, Some(0.004)), (1, Some(0.004)), (1, None), (0, Some(0.002)), (1, Some(0.002))]),
    );
    folder.write("<b>", log(&[(0, Some(0.001))]));
    assert_eq!(folder.json("tune report a '<b>' -o page.html")["records"], 6);
    folder
}

#[test]
fn the_figures_are_the_log_s() {
    let page = text(&two_logs_reported().read("page.html"));
    let words: String = page
        .split('<')
        .filter_map(|part| Some(part.split_once('>')?.1))
        .map(|it| it.trim().to_owned() + " ")
        .collect();
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    // A task's output and types, then for each log its instruction, records, ms, GFLOPS, gain,
    // share and share of its roofline.
    let largest_task = "64 float32 -&gt; float32 float32 add 2 2.00 0.0000320 2.00× 75.0% 0% \
                        float32 add 1 1.00 0.0000640 2.00× 100.0% 0%";
    for expected in [
        ") 5 1 5.00 8.00 2.00×",
        "3.00, without 1 untimed",
        "Median miss: 2.00×",
        largest_task,
        "25.0%",
    ] {
        assert!(words.contains(expected), "{expected} is not in {words}");
    }
}

#[test]
fn a_browser_shows_users_names_as_text() {
    if !has_tools(&["chromium"]) {
        return;
    }
    let page = two_logs_reported().ok(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile \
         $([ $(id -u) != 0 ] || echo --no-sandbox) --dump-dom file://$PWD/page.html",
    );
    assert!(
        page.contains("<title>Tuning report</title>") && page.contains("&lt;img src=x"),
        "{page}"
    );
    assert!(!["<img", "<script", "<b>"].iter().any(|tag| page.contains(tag)), "{page}");
    let count = |tag: &str| page.matches(tag).count();
    assert_eq!([count("role=\"img\""), count("<circle"), count("<details>")], [3, 10, 3]);
    for link in page.split("href=\"#").skip(1) {
        let anchor = link.split('"').next().unwrap();
        assert_eq!(count(&format!("<pre id=\"{anchor}\">")), 1, "{anchor}");
    }
    assert_eq!(count("href="), 3);
}
