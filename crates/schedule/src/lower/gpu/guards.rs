//! Takes the tests of overhanging tiles out of the innermost loops.

use tune_target::Gpu;

use crate::loops::{BufferId, Index, LoopKind, Memory, Program, Ranges, Stmt, Var};

/// Lets a thread compute the elements of its tile that lie past the end of a tensor.
///
/// They are never stored, so it does no harm that they come from unfilled shared memory, as long
/// as no read leaves its buffer. A buffer that was cut to the size of its tensor grows to suit.
/// This runs before buffers are doubled.
pub(super) fn compute_whole_tiles(body: &Stmt, program: &mut Program, _: &Gpu) -> Stmt {
    let ranges = program.ranges();
    WholeTiles { program, enclosing: ranges.symbols().collect(), ranges, tiles: Vec::new() }
        .statement(body)
}

struct WholeTiles<'a> {
    program: &'a mut Program,
    ranges: Ranges,
    enclosing: Vec<Var>,
    /// Each of a thread's live buffers, with how many loops enclose it.
    tiles: Vec<(BufferId, usize)>,
}

impl WholeTiles<'_> {
    fn statement(&mut self, statement: &Stmt) -> Stmt {
        let depths = (self.enclosing.len(), self.tiles.len());
        match statement {
            Stmt::For(header, _) => self.enclosing.push(header.var),
            Stmt::Allocate(buffer, _) if self.program.buffer(*buffer).memory != Memory::Shared => {
                self.tiles.push((*buffer, self.enclosing.len()));
            }
            Stmt::If { conditions, then, otherwise } if otherwise.is_nothing() => {
                return Stmt::guarded(self.needed(conditions, then), Stmt::clone(then));
            }
            _ => {}
        }
        let changed = statement.map_children(|child| self.statement(child));
        self.enclosing.truncate(depths.0);
        self.tiles.truncate(depths.1);
        changed
    }

    /// A test of whether an element exists depends on where the tile is, and so on a block or a
    /// thread. Any other keeps a loop within its tile or its reduction.
    fn needed(&mut self, conditions: &[Index], guarded: &Stmt) -> Vec<Index> {
        let Stmt::Store(destination, _) = guarded else { return conditions.to_vec() };
        let Some((_, depth)) = self.tiles.iter().find(|(tile, _)| *tile == destination.buffer)
        else {
            return conditions.to_vec();
        };
        let outside = &self.enclosing[..*depth];
        let is_term = |var: Var| !outside.contains(&var) && !destination.index.uses(var);
        let is_within_tile = |test: &&Index| {
            !test.any_var(&mut |var| outside.contains(&var))
                || test.any_var(&mut |var| is_term(var))
        };
        let needed: Vec<Index> = conditions.iter().filter(is_within_tile).cloned().collect();

        let (mut reaches, mut is_harmless) = (Vec::new(), needed.len() < conditions.len());
        guarded.visit_accesses(&mut |access, _| {
            let (buffer, reach) =
                (self.program.buffer(access.buffer), self.ranges.bounds(&access.index));
            is_harmless &=
                !buffer.memory.is_global() && reach.low >= 0 && reach.high < 2 * buffer.elements;
            reaches.push((access.buffer, reach.high + 1));
        });
        if !is_harmless {
            return conditions.to_vec();
        }
        for (buffer, reach) in reaches {
            let elements = &mut self.program.buffers[buffer.0].elements;
            *elements = reach.max(*elements);
        }
        needed
    }
}

/// Where a reduction's tiles do not divide it, gives the full ones a body with no test.
pub(super) fn separate_last_tile(body: &Stmt, program: &mut Program, _: &Gpu) -> Stmt {
    separate(body, &program.ranges())
}

fn separate(statement: &Stmt, ranges: &Ranges) -> Stmt {
    match statement {
        Stmt::For(header, body) if header.kind == LoopKind::Serial && body.synchronizes() => {
            header.clone().around(separate_last(body, header.var, ranges))
        }
        _ => statement.map_children(|child| separate(child, ranges)),
    }
}

/// Versions the last statement in the loop over `tile`, which is the one that uses what was fetched.
fn separate_last(statement: &Stmt, tile: Var, ranges: &Ranges) -> Stmt {
    match statement {
        Stmt::Allocate(buffer, body) => Stmt::allocate(*buffer, separate_last(body, tile, ranges)),
        Stmt::Block(statements) => {
            let Some((last, before)) = statements.split_last() else { return Stmt::nothing() };
            Stmt::block(before.iter().cloned().chain([separate_last(last, tile, ranges)]))
        }
        _ if statement.synchronizes() => separate(statement, ranges),
        _ => {
            let mut inner = Vec::new();
            statement.visit(&mut |each| {
                if let Stmt::For(header, _) = each {
                    inner.push(header.var);
                }
            });
            let mut is_full = Vec::new();
            let full = without_tests(statement, &mut |test| {
                let (moving, fixed) =
                    test.partition(|atom, _| !atom.any_var(&mut |var| !inner.contains(&var)));
                let is_of_tile = fixed.uses(tile)
                    && !fixed.any_var(&mut |var| var != tile && !ranges.is_symbol(var));
                let at_worst = fixed + ranges.bounds(&moving).low;
                if is_of_tile && !test.reads_data() && !is_full.contains(&at_worst) {
                    is_full.push(at_worst);
                }
                is_of_tile && !test.reads_data()
            });
            Stmt::branch(is_full, full, statement.clone())
        }
    }
}

/// The statement as it is when the tests that `holds` picks all hold.
fn without_tests(statement: &Stmt, holds: &mut dyn FnMut(&Index) -> bool) -> Stmt {
    match statement.map_children(|child| without_tests(child, holds)) {
        Stmt::If { mut conditions, then, otherwise } => {
            conditions.retain(|test| !holds(test));
            Stmt::branch(conditions, *then, *otherwise)
        }
        other => other,
    }
}
