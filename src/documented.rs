//! Tests that the command lines in the help and the docs are real, and that none stops working.

use std::collections::BTreeSet;
use std::fs;

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};
use tune_testing::repository;

use crate::Cli;

/// Every command under the words that name it, such as `tune model train`.
fn commands(command: &Command, parent: &str) -> Vec<(String, Command)> {
    let words = format!("{parent}{}", command.get_name());
    let below = command.get_subcommands().flat_map(|it| commands(it, &format!("{words} ")));
    below.chain([(words.clone(), command.clone())]).collect()
}

#[track_caller]
fn assert_parses(line: &str) {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{line} has an unclosed quote"));
    let words = words.iter().take_while(|word| ![">", "|", "&&", "&"].contains(&word.as_str()));
    if let Err(error) = Cli::try_parse_from(words) {
        assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{line}\n{error}");
    }
}

#[test]
fn every_help_has_an_example_that_parses() {
    for (words, command) in commands(&Cli::command(), "") {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (_, examples) =
            help.split_once("Example").unwrap_or_else(|| panic!("`{words}` has no example"));
        let examples: Vec<&str> = examples.lines().skip(1).map(str::trim).collect();
        assert!(examples.iter().any(|line| line.contains(&words)), "{words}: {examples:?}");
        examples.into_iter().for_each(assert_parses);
    }
}

#[test]
fn every_flag_is_explained() {
    for (words, command) in commands(&Cli::command(), "") {
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{words}: {}", argument.get_id());
        }
    }
}

#[test]
fn the_command_lines_of_the_docs_parse() {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut count = 0;
    for page in pages.chain(["README.md", "examples/README.md"].map(repository)) {
        let text = fs::read_to_string(page).unwrap().replace("\\\n", "");
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("tune ")) {
            assert_parses(line);
            count += 1;
        }
    }
    assert!(count > 40, "only {count} command lines were found");
}

/// Such as `tune build -o`, and `tune show --emit asm` for each value of a flag that has a few.
fn spellings() -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (words, command) in commands(&Cli::command(), "") {
        for flag in command.get_arguments() {
            let names =
                flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
            all.extend(names.map(|name| format!("{words} --{name}")));
            all.extend(flag.get_short().map(|letter| format!("{words} -{letter}")));
            if let Some(name) = flag.get_long().filter(|_| flag.get_action().takes_values()) {
                let values = flag.get_possible_values();
                all.extend(values.iter().map(|it| format!("{words} --{name} {}", it.get_name())));
            }
        }
        all.extend(command.get_all_aliases().map(|alias| format!("tune {alias}")));
        all.insert(words);
    }
    all
}

/// The lines of the first release's list and of the additions to it.
fn frozen(extension: &str) -> Vec<String> {
    let read = |name| fs::read_to_string(repository(&format!("tests/frozen/{name}.{extension}")));
    let lists = ["v1", "added"].map(|name| read(name).unwrap());
    lists.iter().flat_map(|list| list.lines()).map(String::from).collect()
}

#[test]
fn released_commands_and_flags_remain() {
    let now = spellings();
    for spelling in frozen("flags") {
        assert!(now.contains(&spelling), "`{spelling}` is gone");
    }
}

#[test]
fn every_command_and_flag_is_frozen() {
    let listed = frozen("flags");
    let new: Vec<String> = spellings().into_iter().filter(|it| !listed.contains(it)).collect();
    assert!(new.is_empty(), "add to tests/frozen/added.flags:\n{}", new.join("\n"));
}

/// `tests/cli/frozen.rs` runs those lines, and holds the JSON to them.
#[test]
fn every_command_that_prints_json_has_frozen_fields() {
    let without_json = ["tune completions", "tune man", "tune model", "tune worker"];
    let listed = frozen("fields");
    for (words, _) in commands(&Cli::command(), "") {
        let is_listed = listed.iter().any(|line| line.starts_with(&format!("{words} ")));
        assert!(
            is_listed || without_json.contains(&words.as_str()),
            "add to tests/frozen/added.fields:\n{words} ARGUMENTS =>"
        );
    }
}
