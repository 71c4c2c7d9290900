//! The `.tasks` text format, which docs/tasks.md describes.

mod expression;
mod lexer;
mod operand;
mod parse;
mod print;

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{BinaryOp, Task};
pub use parse::parse_tasks;
pub use print::print_tasks;

/// The newest version of the format. A file that states none is version 1.
const VERSION: u64 = 1;

/// Words that an expression reserves, in any letter case. A name spelled like one is quoted.
const RESERVED: [&str; 10] =
    ["if", "then", "else", "and", "or", "not", "true", "false", "inf", "nan"];

/// How tightly operators bind, loosest first, as in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    If,
    Or,
    And,
    Not,
    Compare,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Unary,
}

/// Each infix operator's spelling and level, and the level of its right operand.
const INFIX: [(&str, BinaryOp, Level, Level); 15] = [
    ("or", BinaryOp::Or, Level::Or, Level::And),
    ("||", BinaryOp::Or, Level::Or, Level::And),
    ("and", BinaryOp::And, Level::And, Level::Not),
    ("&&", BinaryOp::And, Level::And, Level::Not),
    ("|", BinaryOp::Or, Level::BitOr, Level::BitXor),
    ("^", BinaryOp::Xor, Level::BitXor, Level::BitAnd),
    ("&", BinaryOp::And, Level::BitAnd, Level::Shift),
    ("<<", BinaryOp::ShiftLeft, Level::Shift, Level::Sum),
    (">>", BinaryOp::ShiftRight, Level::Shift, Level::Sum),
    ("+", BinaryOp::Add, Level::Sum, Level::Product),
    ("-", BinaryOp::Sub, Level::Sum, Level::Product),
    ("*", BinaryOp::Mul, Level::Product, Level::Unary),
    ("/", BinaryOp::Div, Level::Product, Level::Unary),
    ("//", BinaryOp::FloorDiv, Level::Product, Level::Unary),
    ("%", BinaryOp::FloorMod, Level::Product, Level::Unary),
];

/// A fault in a text. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct ParseError {
    pub line: usize,
    pub column: usize,
    pub cause: String,
}

impl FromStr for Task {
    type Err = ParseError;

    /// Parses a text that defines exactly one task.
    fn from_str(text: &str) -> Result<Task, ParseError> {
        match <[_; 1]>::try_from(parse_tasks(text)?.tasks) {
            Ok([only]) => Ok(std::sync::Arc::unwrap_or_clone(only.task)),
            Err(tasks) => {
                let cause = format!("expected one task, found {}", tasks.len());
                Err(ParseError { line: 1, column: 1, cause })
            }
        }
    }
}

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Task {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Task, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
