//! `tune build`, `tune run` and `tune bench`, and the libraries between them.

mod bench;
mod build;
mod examples;
mod expect;
mod guest;
mod loader;
pub mod models;
mod operators;
mod profile;
mod records;
mod varying;
