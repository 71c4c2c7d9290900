//! Compiles the runtime, so that the worker times kernels with the code that libraries use.

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let files = ["runtime/runtime.c", "runtime/vulkan_device.c"];
    cc::Build::new().files(files).std("gnu11").opt_level(2).compile("tune_runtime");
}
