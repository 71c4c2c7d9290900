//! How large a task may be. Code that walks a task may recurse and multiply within these.
//!
//! docs/limits.md states these and the readers' own limits.

/// Tensors in one task.
pub const MAX_TENSORS: usize = 1024;
/// Sizes of one task that are known only at run time.
pub const MAX_SYMBOLS: usize = 64;
/// Dimensions of a tensor, and axes of a reduction.
pub const MAX_RANK: usize = 16;
/// Elements of a tensor, and terms of a reduction. A flat index fits the axes' type.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64;
/// Elements of a tensor times the terms of its reduction.
pub(crate) const MAX_POINTS: i64 = 1 << 50;
/// Levels of one expression.
pub const MAX_DEPTH: usize = 256;
/// Levels of an expression together with those of the computes that it reads, in turn.
pub(crate) const MAX_CHAINED_DEPTH: usize = 1024;
/// Nodes in all the expressions of one task.
pub const MAX_NODES: usize = 100_000;
/// How many `F16` products a kernel may add up in `F16`, before they join an `F32` sum.
pub const HALF_PRODUCT_RUN: usize = 8;
/// A result of more bytes than this fits no cache, so a default avoids storing one between two steps.
pub const VAST_BYTES: usize = 32 << 20;
