//! Writes out the unrolled loops that index a table of constants, such as a Winograd matrix.
//!
//! The GPU's compiler would unroll them too, but IEEE rules keep it from dropping a product with
//! zero, and most of such a table is zeros.

use tune_target::Gpu;

use crate::loops::{Index, Interval, LoopKind, Program, Ranges, Stmt, Value, Var};

pub(super) fn fold_tables(body: &Stmt, program: &mut Program, _: &Gpu) -> Stmt {
    fold(body, &mut program.ranges())
}

fn fold(statement: &Stmt, ranges: &mut Ranges) -> Stmt {
    match statement {
        Stmt::For(header, body)
            if header.kind == LoopKind::Unrolled
                && indexes_table(body, header.var)
                && !allocates(body) =>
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

fn indexes_table(statement: &Stmt, var: Var) -> bool {
    let Stmt::Store(_, value) = statement else {
        return statement.children().any(|child| indexes_table(child, var));
    };
    let mut found = false;
    value.visit(&mut |part| {
        if let Value::Select(condition, ..) = part {
            found = found || (condition.any_var(&mut |used| used == var) && !reads_data(part));
        }
    });
    found
}

fn reads_data(value: &Value) -> bool {
    matches!(value, Value::Load(_))
        || value.index().is_some_and(Index::reads_data)
        || value.children().any(reads_data)
}
