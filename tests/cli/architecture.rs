//! The crates depend on each other only as ARCHITECTURE.md says.

use std::collections::BTreeSet;
use std::fs;

use tune_testing::repository;

#[test]
fn a_crate_uses_only_those_above_it_in_the_table() {
    let text = fs::read_to_string(repository("ARCHITECTURE.md")).unwrap();
    let rows: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();

    let folders = fs::read_dir(repository("crates")).unwrap();
    let folders: BTreeSet<String> =
        folders.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(folders, rows.iter().chain(&["testing"]).map(|name| name.to_string()).collect());

    for (position, name) in rows.iter().enumerate() {
        let manifest =
            fs::read_to_string(repository("crates").join(name).join("Cargo.toml")).unwrap();
        let section =
            manifest.split("\n[").find(|section| section.starts_with("dependencies]")).unwrap();
        for used in
            section.lines().filter_map(|line| line.strip_prefix("tune-")?.split(['.', ' ']).next())
        {
            assert!(
                rows[..position].contains(&used),
                "`{name}` uses `{used}`, which is not above it"
            );
        }
    }
}
