//! The search against a simulated device, whose times are exact and cost nothing.

mod gpus;
mod many_cores;
mod models;
mod runs;
mod simulation;
mod variation;
