//! Turns a guard around a serial loop's whole body into the loop's bounds.
//!
//! It runs after specialising, which moves guards out to the loop that decides them.

use crate::loops::{Loop, LoopKind, Ranges, Stmt, Variable};

pub(super) fn tighten_loops(statement: &Stmt, ranges: &Ranges, variables: &[Variable]) -> Stmt {
    // A loop of several digits does not count the values of its variable.
    let is_plain =
        |header: &Loop| header.kind == LoopKind::Serial && variables[header.var.0].digits.len() < 2;
    let (mut header, body) =
        match statement.map_children(|child| tighten_loops(child, ranges, variables)) {
            Stmt::For(header, body) if is_plain(&header) => (header, *body),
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
