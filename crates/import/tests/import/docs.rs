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
    tune_testing::assert_page_is("docs/operators.md", &page);
}
