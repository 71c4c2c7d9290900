//! Writing a GPU kernel's loops out, pass by pass.

use super::{Interval, Loop, LoopKind, Program, Ranges, Stmt};

impl Program {
    /// The body with no loop left that asks to be unrolled. A buffer may then be allocated several times.
    pub fn unrolled(&self, body: &Stmt) -> Stmt {
        self.ranges().write_out(body, &|header, _| {
            matches!(header.kind, LoopKind::Unrolled | LoopKind::Vector)
        })
    }
}

impl Ranges {
    /// Replaces each chosen loop, whose bounds must be constant, by its passes.
    pub(crate) fn write_out(
        &mut self,
        statement: &Stmt,
        is_chosen: &dyn Fn(&Loop, &Stmt) -> bool,
    ) -> Stmt {
        match statement {
            Stmt::For(header, body) if is_chosen(header, body) => {
                Stmt::block((0..header.end.constant).map(|pass| {
                    self.assuming(&header.var.into(), Interval::point(pass), |at| {
                        at.write_out(&at.simplify_statement(body), is_chosen)
                    })
                }))
            }
            _ => statement.map_children(|child| self.write_out(child, is_chosen)),
        }
    }
}
