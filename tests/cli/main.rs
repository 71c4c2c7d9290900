//! The `tune` command, as users run it.

mod architecture;
mod cuda;
mod exchange;
mod folder;
mod libraries;
mod remote;
mod report;
mod tuning;
