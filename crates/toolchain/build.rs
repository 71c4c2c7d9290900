//! Compiles the runtime, so that the worker times kernels on the pool that libraries use.

fn main() {
    println!("cargo::rerun-if-changed=runtime/runtime.c");
    println!("cargo::rerun-if-changed=runtime/runtime.h");
    cc::Build::new().file("runtime/runtime.c").std("gnu11").opt_level(2).compile("tune_runtime");
}
