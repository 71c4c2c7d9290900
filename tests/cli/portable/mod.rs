//! The targets `wasm`, `vulkan` and `webgpu`: in Node, on a Vulkan driver, and in Chromium.

mod vulkan;
mod web;

const STREAMS: &str =
    r#""$TUNE_TEST_PYTHON" "$REPOSITORY"/crates/import/tests/peers/varying.py tune"#;
