//! The library API of tune: tuning runs and builds.
