//! Printed kernels for fixed steps, so that a worse kernel is a diff.
//!
//! Each `.case` file has its snapshot beside it. `INSTA_UPDATE=always cargo test -p tune-codegen`
//! rewrites the snapshots. The tests of `measure` and `toolchain` run the same cases.

use std::fmt::Write;

use tune_codegen::{Call, Source, print_cuda, print_llvm, print_wgsl};
use tune_schedule::{Program, lower};
use tune_target::Target;
use tune_testing::cases;

fn assert_snapshots(folder: &str, print: impl Fn(&Program, &Target) -> Source) {
    for case in cases(&format!("crates/codegen/tests/kernels/{folder}")) {
        let program =
            lower(&case.state, &case.target).unwrap_or_else(|it| panic!("{}: {it}", case.name));
        let Source { text, manifest } = print(&program, &case.target);
        let mut snapshot = String::new();
        for (phase, calls) in [("prepare", &manifest.prepare), ("run", &manifest.run)] {
            for Call { symbol, buffers, launch, .. } in calls {
                writeln!(snapshot, "{phase} {symbol}, buffers {buffers:?}, {launch:?}").unwrap();
            }
        }
        insta::with_settings!(
            { snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(case.name, format!("{snapshot}\n{text}")) }
        );
    }
}

#[test]
fn llvm_kernels_match_their_snapshots() {
    assert_snapshots("llvm", |program, target| {
        print_llvm(program, target.cpu().unwrap(), "kernel")
    });
}

#[test]
fn cuda_kernels_match_their_snapshots() {
    assert_snapshots("cuda", |program, _| print_cuda(program, "kernel"));
}

#[test]
fn wgsl_kernels_match_their_snapshots() {
    assert_snapshots("wgsl", |program, target| {
        print_wgsl(program, target.gpu().unwrap(), "kernel")
    });
}
