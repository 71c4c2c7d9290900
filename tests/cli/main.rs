//! The `tune` command, as users run it.

mod architecture;
mod cuda;
mod edges;
mod exchange;
mod folder;
mod frozen;
mod installation;
mod layers;
mod libraries;
mod limits;
mod losses;
mod narrow;
mod portable;
mod released_logs;
mod remote;
mod report;
mod stand_in;
mod tuning;
mod worked_example;
