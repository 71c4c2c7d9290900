//! Writes out the unrolled loops that index a table of constants, such as a Winograd matrix.
//!
//! The GPU's compiler would unroll them too, but IEEE rules keep it from dropping a product with
//! zero.

use tune_target::Gpu;

use crate::loops::{Interval, LoopKind, Program, Ranges, Stmt};

pub(super) fn fold_tables(body: &Stmt, program: &mut Program, _: &Gpu) -> Stmt {
    fold(body, &mut program.ranges())
}

fn fold(statement: &Stmt, ranges: &mut Ranges) -> Stmt {
    match statement {
        Stmt::For(header, body)
            if header.kind == LoopKind::Unrolled && header.indexes_table && !allocates(body) =>
        {
            Stmt::block((0..header.end.constant).map(|pass| {
                ranges.assuming(&header.var.into(), Interval::point(pass), |at| {
                    fold(&at.simplify_statement(body), at)
                })
            }))
        }
        _ => statement.map_children(|child| fold(child, ranges)),
    }
}

/// Copies of such a statement would declare one buffer twice.
fn allocates(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Allocate(..)) || statement.children().any(allocates)
}
