//! Models under the reference evaluator, beside their own runtimes.

mod case;
mod darknet;
mod docs;
mod refusals;
mod runtimes;
mod tasks;
