//! Prints the polynomials of neighbouring vectors abreast.
//!
//! Each is one long chain of dependent operations. A processor looks too little ahead to overlap
//! several such chains when they are printed one after another.

use tune_ir::MathFn;
use tune_schedule::{Access, LoopKind, Stmt, Value, Var};

use super::Printer;

/// More would spill their values from 16 registers.
const MOST_ABREAST: usize = 3;

/// An unmasked vector store of a value with a polynomial in it.
struct Chain<'a> {
    lane: Var,
    destination: &'a Access,
    value: &'a Value,
}

impl Chain<'_> {
    fn of(statement: &Stmt) -> Option<Chain<'_>> {
        let Stmt::For(header, body) = statement else { return None };
        let (LoopKind::Vector, Stmt::Store(destination, value)) = (header.kind, &**body) else {
            return None;
        };
        let mut has_polynomial = false;
        value.visit(&mut |part| {
            use MathFn::{Erf, Exp, Log, Sigmoid, Tanh};
            has_polynomial |= matches!(part, Value::Call(Erf | Exp | Log | Sigmoid | Tanh, _));
        });
        has_polynomial.then_some(Chain { lane: header.var, destination, value })
    }

    fn reads_result_of(&self, other: &Chain) -> bool {
        let mut reads = false;
        self.value.visit(&mut |part| {
            reads |= matches!(part, Value::Load(read) | Value::Horizontal { first: read, .. } if read.buffer == other.destination.buffer);
        });
        reads
    }
}

impl Printer<'_> {
    pub(super) fn block(&mut self, mut statements: &[Stmt]) {
        while !statements.is_empty() {
            let (printed, rest) = statements.split_at(self.work_out_abreast(statements).max(1));
            printed.iter().for_each(|each| self.statement(each));
            statements = rest;
        }
    }

    /// Computes the values of the first few statements, which then find them numbered. Returns how many.
    fn work_out_abreast(&mut self, statements: &[Stmt]) -> usize {
        let chains: Vec<Chain> =
            statements.iter().take(MOST_ABREAST).map_while(Chain::of).collect();
        if chains.len() < 2 || chains.iter().any(|a| chains.iter().any(|b| a.reads_result_of(b))) {
            return 0;
        }
        let start = self.function.mark();
        for Chain { lane, value, .. } in &chains {
            (self.lane, self.lanes) = (Some(*lane), self.program.extent(*lane) as usize);
            self.value(value);
        }
        (self.lane, self.lanes) = (None, 1);
        self.function.order_by_depth(start);
        chains.len()
    }
}
