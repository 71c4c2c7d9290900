//! Turns a guard around a serial loop's whole body into the loop's bounds.
//!
//! It runs after specialising, which moves guards out to the loop that decides them.

use crate::loops::{LoopKind, Ranges, Stmt};

pub(super) fn tighten_loops(statement: &Stmt, ranges: &Ranges) -> Stmt {
    let (mut header, body) = match statement.map_children(|child| tighten_loops(child, ranges)) {
        Stmt::For(header, body) if header.kind == LoopKind::Serial => (header, *body),
        other => return other,
    };
    let (conditions, then) = match body {
        Stmt::If { conditions, then, otherwise } if otherwise.is_nothing() => (conditions, *then),
        other => return header.around(other),
    };
    let (mut outside, mut inside) = (Vec::new(), Vec::new());
    for condition in conditions {
        let Some(stride) = condition.stride(header.var) else {
            inside.push(condition);
            continue;
        };
        let mut rest = condition;
        rest.add_multiple(&header.var.into(), -stride);
        match stride {
            0 => outside.push(rest),
            1.. => header.begin = ranges.max(header.begin, ranges.div(&rest, stride) * -1),
            _ => header.end = ranges.min(header.end, ranges.div(&rest, -stride) + 1),
        }
    }
    Stmt::guarded(outside, header.around(Stmt::guarded(inside, then)))
}
