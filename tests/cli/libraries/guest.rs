//! A library in someone else's program: its forks, its settings and its C library.

use std::collections::BTreeSet;

use crate::folder::{Folder, has_tools, has_variables, text};

const CARMEL: &str = "--target 'llvm -mtriple=aarch64-linux-gnu -mcpu=carmel'";

/// Holds `guest.tasks`, the task that the C programs call.
fn folder_with_product(length: usize) -> Folder {
    let folder = Folder::new();
    let inputs = format!("input A: float32[{length}]  input B: float32[{length}]");
    folder.write(
        "guest.tasks",
        format!("task product {inputs}  output Y[i: {length}] = A[i] * B[i]"),
    );
    folder
}

/// A folder with the program `guest`, whose kernel is large enough to be shared among threads.
fn folder_with_guest(flags: &str, compiler: &str) -> Folder {
    let folder = folder_with_product(1 << 17);
    folder.ok(&format!(
        r#"tune build guest.tasks --task 0 --threads 2 {flags} -o libguest.a
        {compiler} -Wall -Werror "$REPOSITORY/tests/cli/libraries/guest.c" -I. libguest.a -pthread -lm \
            -Wl,--wrap=pthread_mutex_unlock -o guest"#
    ));
    folder
}

#[test]
fn a_forked_child_can_run_destroy_and_create() {
    folder_with_guest("", "cc").ok("./guest forks");
}

#[test]
fn the_host_s_affinity_stands() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return tune_testing::skip("this machine has one core");
    }
    folder_with_guest("", "cc").ok("./guest affinity");
}

#[test]
fn the_caller_s_float_mode_changes_no_output_and_is_kept() {
    folder_with_guest("", "cc").ok("./guest float-modes");
    if has_tools(&["aarch64-linux-gnu-gcc", "qemu-aarch64"]) {
        folder_with_guest(CARMEL, "aarch64-linux-gnu-gcc")
            .ok("qemu-aarch64 -L /usr/aarch64-linux-gnu ./guest float-modes");
    }
}

#[test]
fn a_cuda_library_refuses_a_child_that_was_forked_after_its_first_use() {
    if !has_variables(&["TUNE_NVRTC"]) {
        return;
    }
    let folder = folder_with_product(64);
    folder.ok("tune build guest.tasks --task 0 --target nvidia/nvidia-v100 -o libguest.so");
    let printed = crate::cuda::run_on_stand_in(&folder, "guest", "libraries/forked_cuda.c");
    assert_eq!(printed.matches("CUDA does not survive fork").count(), 2, "{printed}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_for_zen_runs_on_an_intel_processor_with_the_checked_instructions() {
    if !has_tools(&["qemu-x86_64"]) {
        return;
    }
    let folder = Folder::new();
    folder.write(
        "conv.tasks",
        "task conv
           input X: int8[7, 7, 1]
           input W: int8[3, 3, 1, 2]
           S[y: 5, x: 5, f: 2] = sum(r: 3, s: 3, c: 1; int32(X[y + r, x + s, c]) * int32(W[r, s, c, f]))
           output Y[y: 5, x: 5, f: 2] = int8(S[y, x, f])",
    );
    folder.write(
        "main.c",
        r#"#include "conv.h"
        char x[CONV_INPUT_0_BYTES], w[CONV_INPUT_1_BYTES], y[CONV_OUTPUT_0_BYTES];
        int main(void) { return conv_run(conv_create(1), (const void *[]){x, w}, (void *[]){y}); }"#,
    );
    folder.ok("tune build conv.tasks --task 0 --target 'llvm -mcpu=znver3' -o libconv.a
        cc main.c libconv.a -pthread -lm -o conv
        qemu-x86_64 -cpu Haswell ./conv");
}

#[test]
fn overlaps_are_found_among_many_buffers_in_any_order() {
    let folder = Folder::new();
    let inputs = (0..9).map(|port| format!("input X{port}: float32[4]\n"));
    let outputs = (0..9).map(|port| format!("output Y{port}[i: 4] = X{port}[3 - i] + {port}\n"));
    folder.write("many.tasks", format!("task many {}", inputs.chain(outputs).collect::<String>()));
    folder.ok(r#"tune build many.tasks --task 0 -o libmany.a
        cc -Wall -Werror "$REPOSITORY/tests/cli/libraries/overlaps.c" -I. libmany.a -pthread -lm -o check
        ./check"#);
}

#[test]
fn a_function_that_a_new_glibc_has_twice_is_taken_in_its_old_version() {
    let folder = Folder::new();
    folder.write(
        "rem.tasks",
        "task rem  input X: float32[9]  output Y[i: 9] = rem(X[i], 3)
         task wave  input X: float32[9]  output Y[i: 9] = sin(X[i])",
    );
    // A math library as in glibc 2.38, with a `sinf` that has only the new version.
    let first = if cfg!(target_arch = "x86_64") { "GLIBC_2.2.5" } else { "GLIBC_2.17" };
    folder.write("versions", format!("{first} {{}}; GLIBC_2.38 {{ global: sinf; }} {first};"));
    folder.write(
        "m.c",
        format!(
            r#"void old(void) {{}}  void new(void) {{}}  void sinf(void) {{}}
            __asm__(".symver old, fmodf@{first}; .symver new, fmodf@@GLIBC_2.38");"#
        ),
    );
    folder.ok("mkdir new; cc -fno-builtin -shared -fPIC m.c -Wl,--version-script=versions,-soname=libm.so.6 -o new/libm.so");
    let build = |task: usize| {
        let flags = format!(r#"--task {task} --cross-compiler-options="-L$PWD/new""#);
        folder.json(&format!("tune build rem.tasks {flags} -o librem.so"))["warnings"].to_string()
    };
    assert!(!build(0).contains("GLIBC"));
    assert!(folder.ok("nm -D librem.so").contains(&format!(" fmodf@{first}")));
    folder.ok("tune bench --time 1ms librem.so");
    assert!(build(1).contains("needs sinf@GLIBC_2.38, so it does not load under glibc 2.30"));
}

#[test]
fn no_library_replaces_a_function_of_the_c_library() {
    let folder = Folder::new();
    folder.fails("tune build two.tasks -o libsem.so", 2, "`sem_destroy`");
    let exported = folder.ok("for name in libc.so.6 libm.so.6 libpthread.so.0; do
            nm -D --defined-only --format=just-symbols $(cc -print-file-name=$name)
        done");
    let functions = exported.lines().filter_map(|line| line.split('@').next()?.rsplit_once('_'));
    let endings = ["create", "destroy", "error", "run", "profile"];
    let names: BTreeSet<&str> =
        functions.filter(|it| endings.contains(&it.1)).map(|it| it.0).collect();
    assert!(names.contains("pthread_mutex"));
    let linker = tune_toolchain::Linker { compiler: "true".into(), options: Vec::new() };
    for name in names {
        match tune_toolchain::Workshop::open(
            &folder.path(&format!("lib{name}.a")),
            tune_target::Platform::Native,
            &linker,
        ) {
            Ok(workshop) => assert_ne!(workshop.name(), name),
            Err(error) => assert!(error.to_string().contains("would replace"), "{error}"),
        }
    }
}

#[test]
fn the_extension_may_be_in_capitals() {
    let folder = Folder::new();
    folder.ok("for output in LIBM.SO two.A; do tune build two.tasks --task 1 -o $output; done");
    folder.ok("tune bench --time 1ms LIBM.SO; ar t two.A");
    assert!(text(&folder.read("LIBM.h")).contains("LIBM_create"));
}
