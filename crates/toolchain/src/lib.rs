//! libLLVM, NVRTC, the linker, the CUDA emulator and the runtime.
