//! Keeps unrolling within a size that compiles quickly.
//!
//! It runs first, since specialising relies on knowing which loops will be unrolled.

use crate::loops::{Loop, LoopKind, Stmt};

/// Enough for the 6 x 6 x 6 x 6 terms of a Winograd transform.
const MAX_STATEMENTS: i64 = 2048;

pub(super) fn limit_unrolling(statement: &Stmt) -> Stmt {
    match statement.map_children(limit_unrolling) {
        whole @ Stmt::For(..) if unrolled_size(&whole) <= MAX_STATEMENTS => whole,
        Stmt::For(header, body) if header.kind == LoopKind::Unrolled => {
            Stmt::For(Loop { kind: LoopKind::Serial, ..header }, body)
        }
        other => other,
    }
}

/// How many statements there will be once the unrolled loops are written out.
pub(super) fn unrolled_size(statement: &Stmt) -> i64 {
    let inner = statement.children().map(unrolled_size).fold(0, i64::saturating_add);
    match statement {
        Stmt::For(header, _) if header.kind == LoopKind::Unrolled => {
            inner.saturating_mul(header.end.constant)
        }
        Stmt::Store(..) | Stmt::Prefetch(_) => 1,
        _ => inner,
    }
}
