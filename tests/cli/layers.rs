//! What each part of the code may know of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tune_testing::repository;

/// The files of Rust at or below `path`.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.into())),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn crates_used_by(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(repository(&format!("crates/{name}/Cargo.toml"))).unwrap();
    let section = manifest.split("\n[").find(|it| it.starts_with("dependencies]")).unwrap();
    let used =
        section.lines().filter_map(|line| line.strip_prefix("tune-")?.split(['.', ' ']).next());
    used.map(String::from).collect()
}

#[test]
fn a_crate_uses_only_those_above_it_in_the_table() {
    let text = fs::read_to_string(repository("ARCHITECTURE.md")).unwrap();
    let table = text.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let rows: Vec<&str> =
        table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();

    let folders = fs::read_dir(repository("crates")).unwrap();
    let folders: BTreeSet<String> =
        folders.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(folders, rows.iter().chain(&["testing"]).map(|name| name.to_string()).collect());

    for (position, name) in rows.iter().enumerate() {
        for used in crates_used_by(name) {
            assert!(
                rows[..position].contains(&&*used),
                "`{name}` uses `{used}`, which is not above it"
            );
        }
    }
}

#[test]
fn a_build_script_compiles_no_worker_link_or_report() {
    let (mut reached, mut waiting) = (BTreeSet::new(), vec!["driver".to_owned()]);
    while let Some(name) = waiting.pop() {
        waiting
            .extend(crates_used_by(&name).into_iter().filter(|used| reached.insert(used.clone())));
    }
    assert!(reached.contains("ir"));
    for name in ["measure", "fleet", "tuning", "bench", "report"] {
        assert!(!reached.contains(name), "`driver` depends on `{name}`");
    }
}

#[test]
fn only_targets_and_back_ends_know_vendors() {
    let knowing = [
        "target",
        "codegen",
        "toolchain",
        "backend",
        "testing",
        "measure/src/cpu",
        "measure/src/cuda",
        "measure/src/library/peak.rs",
    ]
    .map(|part| repository("crates").join(part));
    let crates = fs::read_dir(repository("crates")).unwrap();
    let folders = crates.map(|entry| entry.unwrap().path().join("src")).chain([repository("src")]);
    for file in folders.flat_map(|folder| sources(&folder)) {
        if knowing.iter().any(|part| file.starts_with(part)) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for name in [
            "Target::Cpu",
            "Target::Cuda",
            "Target::Vulkan",
            "Target::WebGpu",
            "print_wgsl",
            "Isa::",
            ".isa",
            "Llvm::",
            "Nvrtc",
            "print_llvm",
            "print_cuda",
        ] {
            assert!(!text.contains(name), "{file:?} has `{name}`; ask for a capability instead");
        }
    }
}

/// For each module of the folder, those beside it that it imports from. `path` is the folder's own,
/// such as `crate::gpu::`.
fn imports(folder: &Path, head: &str, path: &str) -> BTreeMap<String, BTreeSet<String>> {
    let uses = |text: &str| -> Vec<String> {
        let statements =
            text.split(';').filter_map(|it| it.rsplit_once("\nuse ").or(it.rsplit_once(" use ")));
        statements.map(|(_, used)| used.to_owned()).collect()
    };
    let modules: Vec<&str> =
        head.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';')).collect();
    let mut owners: BTreeMap<String, &str> =
        modules.iter().map(|it| (it.to_string(), *it)).collect();
    for used in uses(head) {
        let mut names = words(used.trim_start_matches("self::"));
        if let Some(module) = names.next().and_then(|first| modules.iter().find(|it| **it == first))
        {
            owners.extend(names.map(|name| (name.to_owned(), *module)));
        }
    }
    let imported_by = |module: &str| {
        let own = [folder.join(format!("{module}.rs")), folder.join(module).join("mod.rs")];
        let mut found = BTreeSet::new();
        for file in sources(&folder.join(module)).iter().chain(&own[..1]).filter(|it| it.exists()) {
            let text = fs::read_to_string(file).unwrap();
            for used in uses(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
                let from_parent = used.strip_prefix("super::").filter(|_| own.contains(file));
                let Some(rest) = used.strip_prefix(path).or(from_parent) else { continue };
                let names = words(rest).take(if rest.starts_with('{') { usize::MAX } else { 1 });
                found.extend(names.filter_map(|name| Some(owners.get(name)?.to_string())));
            }
        }
        found.remove(module);
        found
    };
    modules.iter().map(|module| (module.to_string(), imported_by(module))).collect()
}

#[test]
fn modules_do_not_import_each_other_in_circles() {
    let names = [
        "backend", "bench", "cost", "driver", "files", "fleet", "graph", "report", "search",
        "sketch", "tuning",
    ];
    for root in names.map(|name| repository(&format!("crates/{name}/src"))) {
        for head in
            sources(&root).iter().filter(|it| it.ends_with("lib.rs") || it.ends_with("mod.rs"))
        {
            let folder = head.parent().unwrap();
            let parts = folder.strip_prefix(&root).unwrap().iter();
            let path =
                parts.fold("crate::".to_owned(), |path, part| path + part.to_str().unwrap() + "::");
            let mut left = imports(folder, &fs::read_to_string(head).unwrap(), &path);
            while let Some(leaf) =
                left.iter().find(|(_, used)| used.iter().all(|it| !left.contains_key(it)))
            {
                left.remove(&leaf.0.clone());
            }
            assert!(left.is_empty(), "{folder:?} has a circle among {left:?}");
        }
    }
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.rs"), "//!\nuse crate::b::B;").unwrap();
    fs::write(folder.path().join("b.rs"), "//!\nuse super::{A, Other};").unwrap();
    let found = imports(folder.path(), "mod a;\nmod b;\npub use a::A;", "crate::");
    assert!(found["a"].contains("b") && found["b"].contains("a"));
}
