//! The `tune` command, as users run it.

mod folder;
mod libraries;
