//! docs/example.md shows what its commands print, and what the rules derive.
//!
//! `TUNE_UPDATE_DOCS=1 cargo test --test cli worked_example` rewrites the page's outputs.

use std::fs;

use serde_json::json;
use tune_files::for_each_record;
use tune_sketch::{Space, SpaceKind};
use tune_testing::{assert_page_is, repository};

use crate::folder::{Folder, has_tools};

const PAGE: &str = "docs/example.md";
const FENCE: &str = "```";

/// What every LLVM agrees on: the vector instructions, in no order, with no operands, and without
/// the digits that say which operand of a multiply-add is overwritten.
fn vector_mnemonics(assembly: &str) -> Vec<String> {
    let mnemonics = assembly.lines().filter_map(|line| line.split_whitespace().next());
    let vector = mnemonics.filter(|mnemonic| mnemonic.starts_with('v'));
    let mut all: Vec<String> = vector.map(|it| it.replace(char::is_numeric, "")).collect();
    all.sort();
    all
}

/// Each `sh` block is run. Any other block is the output of the one before it.
#[test]
fn the_commands_print_what_the_page_shows() {
    if !has_tools(&["python3"]) {
        return;
    }
    let folder = Folder::new();
    folder.ok(r#"cp "$REPOSITORY"/examples/convolution/{*.tasks,*.py,*.awk,schedule.jsonl} ."#);
    let page = fs::read_to_string(repository(PAGE)).unwrap();
    let mut parts: Vec<String> = page.split(FENCE).map(String::from).collect();
    let mut printed = None;
    for block in parts.iter_mut().skip(1).step_by(2) {
        let (language, shown) = block.split_once('\n').unwrap();
        if language == "sh" {
            printed = Some(folder.ok(shown));
            continue;
        }
        let printed = printed.take().unwrap_or_else(|| panic!("no command prints\n{shown}"));
        assert!(!printed.is_empty(), "nothing is printed in place of\n{shown}");
        if language != "asm" || vector_mnemonics(&printed) != vector_mnemonics(shown) {
            *block = format!("{language}\n{printed}");
        }
    }
    assert_page_is(PAGE, &parts.join(FENCE));
}

/// The first two cells of each row of the table under this header.
fn table(page: &str, header: &str) -> Vec<[String; 2]> {
    let rows = page.lines().skip_while(|line| !line.starts_with(header)).skip(2);
    let cells = |row: &str| {
        [1, 2].map(|column| row.split('|').nth(column).unwrap().trim_matches([' ', '`']).to_owned())
    };
    rows.take_while(|row| row.starts_with('|')).map(cells).collect()
}

#[test]
fn the_rules_derive_the_steps_from_the_decisions() {
    let mut records = Vec::new();
    for_each_record(&[repository("examples/convolution/schedule.jsonl")], None, |record| {
        records.push(record);
        Ok(())
    })
    .unwrap();
    let [record] = &records[..] else { panic!("the log has {} records", records.len()) };

    let task = record.task.definition.as_ref().unwrap().task.clone();
    let decisions = &record.trial.decisions;
    let derived = Space::new(task, &record.device.target, SpaceKind::Full)
        .nearest(|key| decisions.iter().find(|it| it.0 == key.kind).map(|it| it.3));
    assert_eq!(derived.state.steps(), record.trial.steps);

    let page = fs::read_to_string(repository(PAGE)).unwrap();
    let answers = derived.answers.iter().map(|it| [it.key.kind.to_owned(), it.value.to_string()]);
    assert_eq!(table(&page, "| Decision |"), answers.collect::<Vec<_>>());
    let steps = (1..).zip(derived.state.steps());
    let steps = steps.map(|(number, step)| [number.to_string(), json!(step).to_string()]);
    assert_eq!(table(&page, "| | Step |"), steps.collect::<Vec<_>>());
}
