//! Writes out the unrolled loops that index a table of constants, such as a Winograd matrix.
//!
//! The GPU's compiler would unroll them too, but IEEE rules keep it from dropping a product with
//! zero.

use tune_target::Gpu;

use crate::loops::{LoopKind, Program, Stmt};

pub(super) fn fold_tables(body: &Stmt, program: &mut Program, _: &Gpu) -> Stmt {
    program.ranges().write_out(body, &|header, body| {
        header.kind == LoopKind::Unrolled && header.indexes_table && !allocates(body)
    })
}

/// Copies of such a statement would declare one buffer twice.
fn allocates(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Allocate(..)) || statement.children().any(allocates)
}
