//! The operator tables of the docs come from the code.

use std::fmt::Write;

use tune_import::Format;

const INTRODUCTION: &str = "# Operators

What each format's reader accepts. [Models](models.md) gives the element types and the rules that
hold for all of them. This page is written from the readers' tables by
`TUNE_UPDATE_DOCS=1 cargo test -p tune-import docs`.
";

#[test]
fn the_operator_page_is_current() {
    let mut page = String::from(INTRODUCTION);
    for (title, format) in
        [("ONNX", Format::Onnx), ("TFLite", Format::Tflite), ("Darknet", Format::Darknet)]
    {
        write!(page, "\n## {title}\n\n| Operator | Limits |\n|---|---|\n").unwrap();
        for (name, limits) in format.operators() {
            writeln!(page, "| `{name}` | {limits} |").unwrap();
        }
    }
    let path = tune_testing::repository("docs/operators.md");
    if std::env::var_os("TUNE_UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/operators.md is out of date");
}
