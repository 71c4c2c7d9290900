//! ARCHITECTURE.md is true of the code, and the pages' links lead somewhere.

use std::fs;

use tune_testing::repository;

#[test]
fn the_examples_and_paths_are_the_code_s() {
    let text = fs::read_to_string(repository("ARCHITECTURE.md")).unwrap();
    let examples: Vec<&str> =
        text.split("```rust\n// ").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let (path, lines) = example.split_once('\n').unwrap();
        let source = fs::read_to_string(repository(path)).unwrap();
        for line in lines.lines() {
            assert!(source.contains(line.trim()), "{path} lacks `{line}`");
        }
    }
    let folders = ["crates/", "src/", "tests/", "docs/"];
    let is_path = |word: &&str| folders.iter().any(|folder| word.starts_with(folder));
    for path in text.split('`').filter(is_path) {
        assert!(repository(path).exists(), "there is no {path}");
    }
}

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn links_lead_to_a_file_and_a_heading() {
    let folders = ["", "docs", "examples", "benches"].map(repository);
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = files.map(|entry| entry.unwrap().path());
    for page in paths.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&file).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(file.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
