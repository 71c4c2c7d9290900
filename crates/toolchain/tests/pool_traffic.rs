//! The thread pool's own work on many threads, by counting, which needs no machine with that many cores.

use std::process::Command;

/// For each thread. A share of 16 chunks is dealt once, taken in at most 16 parts, and reported.
const MOST_WRITES: usize = 24;
const MOST_FOREIGN_READS: usize = 20;

#[test]
fn one_call_costs_each_thread_the_same_however_many_there_are() {
    let (folder, root) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let program = folder.path().join("count");
    let mut compile = Command::new("cc");
    compile.current_dir(root).args(["-O1", "-pthread", "-Iruntime", "tests/pool_traffic.c", "-o"]);
    assert!(compile.arg(&program).status().unwrap().success());
    for threads in [2, 8, 16, 64, 256] {
        let printed = Command::new(&program).arg(threads.to_string()).output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        let counts: Vec<usize> = printed.split_whitespace().map(|it| it.parse().unwrap()).collect();
        println!("{threads} threads: {} writes, {} reads of others' shares", counts[0], counts[1]);
        assert!((threads..=MOST_WRITES * threads).contains(&counts[0]), "{threads}: {counts:?}");
        assert!((1..=MOST_FOREIGN_READS * threads).contains(&counts[1]), "{threads}: {counts:?}");
    }
}
