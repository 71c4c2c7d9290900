//! The `tune` command, as users run it.

mod cuda;
mod exchange;
mod folder;
mod libraries;
mod remote;
mod report;
mod tuning;
