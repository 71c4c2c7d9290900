//! Gives edge tiles their own code, and writes out unrolled loops.
//!
//! A guard inside a register tile compares a sum of outer loop variables with a limit that moves
//! with the unrolled and vector loops. For most values of that sum the guard is decided for the
//! whole tile, and for a few it is decided lane by lane. Branching on the sum once, as soon as it
//! is known, leaves every tile without a test. This serves tiles that do not divide and padding
//! alike. Unrolling happens in the same walk, because it needs what the branches established.

use std::collections::BTreeSet;

use super::unroll_limit::unrolled_size;
use crate::loops::{Index, Interval, LoopKind, Ranges, Stmt, Value, Var};

/// Edge positions that each get their own code; more than that share one that keeps its tests.
const MAX_EDGE_CASES: i64 = 4;

/// The same for the last rows of a size that varies, any number of which may be left.
const MAX_VARYING_EDGE_CASES: i64 = 8;
/// The statements that all versions of a nest may have together.
const STATEMENT_BUDGET: i64 = 2000;

/// A guarded vector load costs little, so only a nest this small is copied to be rid of one.
const MAX_STATEMENTS_COPIED_FOR_MASKS: i64 = 64;

pub(super) fn specialize(statement: &Stmt, ranges: &mut Ranges) -> Stmt {
    Specializer { known: ranges.symbols().collect(), ranges, settled: Vec::new() }
        .statement(statement, STATEMENT_BUDGET)
}

struct Specializer<'a> {
    ranges: &'a mut Ranges,
    /// The variables of the enclosing loops.
    known: Vec<Var>,
    /// The sums that enclosing branches have dealt with.
    settled: Vec<Index>,
}

impl Specializer<'_> {
    fn statement(&mut self, statement: &Stmt, budget: i64) -> Stmt {
        match statement {
            Stmt::For(header, body) if header.kind == LoopKind::Unrolled => {
                let passes = header.end.constant;
                Stmt::block((0..passes).map(|pass| {
                    self.assuming(&header.var.into(), Interval::point(pass), |inside| {
                        inside.statement(body, budget / passes)
                    })
                }))
            }
            Stmt::For(header, body) if header.kind != LoopKind::Vector => {
                self.known.push(header.var);
                let body = self.versions(&self.ranges.simplify_statement(body), budget);
                self.known.pop();
                header.clone().around(body)
            }
            Stmt::Block(_) | Stmt::Allocate(..) => {
                statement.map_children(|child| self.statement(child, budget))
            }
            _ => self.ranges.simplify_statement(statement),
        }
    }

    fn assuming(
        &mut self,
        sum: &Index,
        range: Interval,
        inside: impl FnOnce(&mut Self) -> Stmt,
    ) -> Stmt {
        let undo = self.ranges.assume(sum, range);
        let result = inside(self);
        self.ranges.retract(undo);
        result
    }

    /// Branches on each sum that is known here and decides conditions in `body`.
    fn versions(&mut self, body: &Stmt, budget: i64) -> Stmt {
        let Some((sum, [mut segments, coarse])) = self.next_branch(body) else {
            return self.statement(body, budget);
        };
        let simplified = |ranges: &mut Ranges, segments: &[Interval]| -> Vec<Stmt> {
            let within = |range: &Interval| {
                ranges.assuming(&sum, *range, |inside| inside.simplify_statement(body))
            };
            segments.iter().map(within).collect()
        };
        let mut bodies = simplified(self.ranges, &segments);
        let is_too_large = |bodies: &[Stmt]| bodies.iter().map(unrolled_size).sum::<i64>() > budget;
        if is_too_large(&bodies) && sum.any_var(&mut |var| self.ranges.is_symbol(var)) {
            segments = coarse;
            bodies = simplified(self.ranges, &segments);
        }
        if is_too_large(&bodies) {
            // One version, for all the values at which there is work.
            let mut busy = segments
                .iter()
                .zip(&bodies)
                .filter(|(_, body)| !body.is_nothing())
                .map(|(range, _)| *range);
            let first = busy.next().expect("something is over the budget");
            segments = vec![Interval { high: busy.next_back().unwrap_or(first).high, ..first }];
            bodies = simplified(self.ranges, &segments);
        }
        let total: i64 = bodies.iter().map(unrolled_size).sum();
        let whole = self.ranges.bounds(&sum);
        self.settled.push(sum.clone());
        let is_exhaustive = segments.len() > 1 && !bodies.iter().any(Stmt::is_nothing);
        let mut chain = Stmt::nothing();
        for (range, body) in
            segments.iter().zip(&bodies).rev().filter(|(_, body)| !body.is_nothing())
        {
            let share = budget * unrolled_size(body) / total.max(1);
            let version = self.assuming(&sum, *range, |inside| inside.versions(body, share));
            let above = (range.low > whole.low && !is_exhaustive).then(|| sum.clone() + -range.low);
            let below = (range.high < whole.high).then(|| sum.below(range.high + 1));
            chain = Stmt::branch(above.into_iter().chain(below).collect(), version, chain);
        }
        self.settled.pop();
        chain
    }

    /// A sum worth branching on, and its range cut into the parts that get their own code. In the second
    /// way, the positions of an edge share theirs.
    fn next_branch(&self, body: &Stmt) -> Option<(Index, [Vec<Interval>; 2])> {
        let mut chosen: Option<Index> = None;
        let (mut starts, mut cases) = (BTreeSet::new(), BTreeSet::new());
        let (conditions, written_out, lanes) = conditions_and_static_variables(body);
        for condition in conditions {
            let (outer, inner) = condition.partition(|atom, _| {
                !atom.reads_data() && !atom.any_var(&mut |var| !self.known.contains(&var))
            });
            let Some((_, leading)) = outer.terms().first() else { continue };
            if inner.reads_data() || inner.any_var(&mut |var| !written_out.contains(&var)) {
                continue;
            }
            let scale = outer.common_factor() * leading.signum();
            let sum = outer.divide_exactly(scale);
            if self.settled.contains(&sum) || *chosen.get_or_insert_with(|| sum.clone()) != sum {
                continue;
            }
            // The condition is `scale * sum + inner >= 0`, and is undecided from `first` to `end`.
            let Interval { low, high } = self.ranges.bounds(&inner);
            let (first, end) = match scale > 0 {
                true => (-high.div_euclid(scale), -low.div_euclid(scale)),
                false => (low.div_euclid(-scale) + 1, high.div_euclid(-scale) + 1),
            };
            let range = self.ranges.bounds(&sum);
            let (first, end) =
                (first.clamp(range.low, range.high + 1), end.clamp(range.low, range.high + 1));
            starts.extend([range.low, first, end, range.high + 1]);
            let most = match sum.any_var(&mut |var| self.ranges.is_symbol(var)) {
                true if inner.any_var(&mut |var| lanes.contains(&var)) => 0,
                true => MAX_VARYING_EDGE_CASES,
                false => MAX_EDGE_CASES,
            };
            if end - first <= most {
                cases.extend(first..end);
            }
        }
        let segments = |starts: BTreeSet<i64>| {
            let ends = starts.iter().skip(1);
            starts.iter().zip(ends).map(|(low, end)| Interval::new(*low, end - 1)).collect()
        };
        Some((chosen?, [&starts | &cases, starts].map(segments)))
    }
}

/// The conditions worth deciding, the variables of unrolled and vector loops, and those of the latter.
fn conditions_and_static_variables(body: &Stmt) -> (Vec<&Index>, Vec<Var>, Vec<Var>) {
    let is_large = unrolled_size(body) > MAX_STATEMENTS_COPIED_FOR_MASKS;
    let (mut conditions, mut variables, mut lanes) = (Vec::new(), Vec::new(), Vec::new());
    body.visit(&mut |statement| match statement {
        Stmt::For(header, _) if matches!(header.kind, LoopKind::Unrolled | LoopKind::Vector) => {
            variables.push(header.var);
            lanes.extend((header.kind == LoopKind::Vector).then_some(header.var));
        }
        Stmt::If { conditions: own, .. } => conditions.extend(own),
        Stmt::Store(_, value) => {
            add_tests(value, if is_large { &lanes } else { &[] }, &mut conditions)
        }
        _ => {}
    });
    (conditions, variables, lanes)
}

/// Leaves out the tests that only mask a load of consecutive elements along one of `lanes`.
fn add_tests<'a>(value: &'a Value, lanes: &[Var], conditions: &mut Vec<&'a Index>) {
    let is_maskable = |branch: &Value| {
        matches!(branch, Value::Load(access)
            if access.dtype.bytes() >= 4 && lanes.iter().any(|lane| access.index.stride(*lane) == Some(1)))
    };
    match value {
        Value::Test(condition) => conditions.push(condition),
        Value::Select(_, then, otherwise)
            if is_maskable(then) && otherwise.as_number().is_some() => {}
        _ => value.children().for_each(|child| add_tests(child, lanes, conditions)),
    }
}
