//! The worker and its devices, which check and time kernels.
