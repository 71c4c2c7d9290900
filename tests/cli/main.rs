//! The `tune` command, as users run it.

mod cuda;
mod folder;
mod libraries;
