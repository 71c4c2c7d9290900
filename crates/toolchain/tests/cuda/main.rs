//! The whole CUDA path without a GPU: rules, lowering and printing, under NVRTC and the emulator.
//!
//! The ignored tests do for every task what the others do for a few.

mod compiled;
mod dumps;
mod harness;
mod online_softmax;
mod opaque_fragments;
mod properties;

mod tensor_cores;
