//! Parses expressions, by precedence climbing.

use std::collections::BTreeMap;

use super::lexer::{Kind, Lexer};
use super::operand::Operand;
use super::{INFIX, Level, ParseError};
use crate::limits::{MAX_DEPTH, MAX_NODES};
use crate::{BinaryOp, CompareOp, DType, Expr, MathFn, Symbol, Tensor, TensorId};

/// Parentheses take a level of their own.
const MAX_NESTING: usize = 2 * MAX_DEPTH;

pub(super) const REDUCTION_IS_WHOLE: &str =
    "a reduction must be the whole expression; give it a tensor of its own";

type Parsed = Result<Operand, ParseError>;

pub(super) struct ExpressionParser<'a, 'text> {
    pub lexer: &'a mut Lexer<'text>,
    pub tensors: &'a [Tensor],
    pub tensor_names: &'a BTreeMap<String, TensorId>,
    pub axis_names: &'a [String],
    pub symbols: &'a [Symbol],
    pub nesting: usize,
    /// How many operands chained comparisons have repeated so far.
    pub repeats: usize,
}

impl ExpressionParser<'_, '_> {
    /// An expression whose operators bind at least as tightly as `lowest`.
    pub fn expression(&mut self, lowest: Level) -> Parsed {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            let cause = format!("the expression nests more than {MAX_DEPTH} deep");
            return Err(self.lexer.error(self.lexer.next.offset, cause));
        }
        let mut left = self.prefixed()?;
        loop {
            let token = self.lexer.next;
            let infix = INFIX.iter().find(|(text, _, level, _)| token.is(text) && *level >= lowest);
            if let Some((_, op, _, right_level)) = infix {
                self.lexer.advance();
                let right = self.expression(*right_level)?;
                left = self.binary(token.offset, *op, vec![left, right])?;
            } else if lowest <= Level::Compare && self.comparison_operator().is_some() {
                left = self.comparisons(left)?;
            } else {
                self.nesting -= 1;
                return Ok(left);
            }
        }
    }

    fn comparison_operator(&self) -> Option<CompareOp> {
        CompareOp::ALL.into_iter().find(|op| self.lexer.next.is(op.symbol()))
    }

    /// `a <= b < c` means `a <= b and b < c`. Were `b` allowed to be such a chain too, each level
    /// would double the expression.
    fn comparisons(&mut self, mut left: Operand) -> Parsed {
        let mut all: Option<Operand> = None;
        while let Some(op) = self.comparison_operator() {
            let (at, repeats) = (self.lexer.advance().offset, self.repeats);
            let right = self.expression(Level::BitOr)?;
            if self.comparison_operator().is_some() {
                if self.repeats > repeats {
                    let cause = "the middle of `a < b < c` holds another such chain; use `and`";
                    return Err(self.lexer.error(at, cause.to_string()));
                }
                self.repeats += 1;
            }
            let test =
                self.node(at, vec![left, right.clone()], 0, |[a, b]: [Expr; 2]| a.compare(op, b))?;
            all = Some(match all {
                Some(earlier) => self.binary(at, BinaryOp::And, vec![earlier, test])?,
                None => test,
            });
            left = right;
        }
        Ok(all.unwrap_or(left))
    }

    fn prefixed(&mut self) -> Parsed {
        let at = self.lexer.next.offset;
        if self.lexer.accept("if") {
            self.select(at)
        } else if self.lexer.accept("not") {
            self.inverted(at, Level::Not)
        } else if self.lexer.accept("!") || self.lexer.accept("~") {
            self.inverted(at, Level::Unary)
        } else if self.lexer.accept("-") {
            self.negated(at)
        } else if self.lexer.accept("(") {
            let inner = self.expression(Level::If)?;
            self.lexer.expect(")").map(|()| inner)
        } else if self.lexer.next.is_name() && self.lexer.ahead(1).is("[") {
            self.load()
        } else if self.lexer.next.kind == Kind::Word && self.lexer.ahead(1).is("(") {
            self.call()
        } else {
            self.leaf()
        }
    }

    fn select(&mut self, at: usize) -> Parsed {
        let condition = self.expression(Level::If)?;
        self.lexer.expect("then")?;
        let then = self.expression(Level::If)?;
        self.lexer.expect("else")?;
        let operands = vec![condition, then, self.expression(Level::If)?];
        self.node(at, operands, 1, |[condition, a, b]: [Expr; 3]| condition.select(a, b))
    }

    fn inverted(&mut self, at: usize, level: Level) -> Parsed {
        let operands = vec![self.expression(level)?];
        self.node(at, operands, 0, |[a]: [Expr; 1]| Expr::Not(Box::new(a)))
    }

    fn negated(&mut self, at: usize) -> Parsed {
        if self.lexer.next.kind == Kind::Number {
            return self.number(-1);
        }
        let operand = self.expression(Level::Unary)?;
        match operand.expr {
            Expr::Float(value, _) if operand.is_untyped => Ok(Operand::float(-value)),
            _ => {
                let operands = Operand::integer(0).into_iter().chain([operand]).collect();
                self.binary(at, BinaryOp::Sub, operands)
            }
        }
    }

    fn number(&mut self, sign: i8) -> Parsed {
        let token = self.lexer.next;
        if token.text.contains(['.', 'e', 'E']) {
            return Ok(Operand::float(f64::from(sign) * self.lexer.number::<f64>("a number")?));
        }
        let value = i128::from(sign) * i128::from(self.lexer.number::<u64>("a number")?);
        Operand::integer(value)
            .ok_or_else(|| self.lexer.error(token.offset, "the number is too low"))
    }

    fn leaf(&mut self) -> Parsed {
        let token = self.lexer.next;
        if token.kind == Kind::Number {
            return self.number(1);
        }
        if !token.is_name() {
            return Err(self.lexer.unexpected("an expression"));
        }
        let name = self.lexer.name()?;
        if let Some(axis) = self.axis_names.iter().position(|axis| *axis == name) {
            return Ok(Operand::leaf(Expr::Axis(axis)));
        }
        if let Some(symbol) = self.symbols.iter().find(|symbol| symbol.name == name) {
            return Ok(Operand::leaf(Expr::Size((*symbol).into())));
        }
        let cause = match token.text.to_ascii_lowercase().as_str() {
            "true" => return Ok(Operand::leaf(Expr::Int(1, DType::Bool))),
            "false" => return Ok(Operand::leaf(Expr::Int(0, DType::Bool))),
            "inf" => return Ok(Operand::float(f64::INFINITY)),
            "nan" => return Ok(Operand::float(f64::NAN)),
            _ if self.tensor_names.contains_key(&*name) => {
                format!("`{name}` is a tensor; read an element, as in {name}[...]")
            }
            _ => format!("`{name}` is not an axis of this tensor"),
        };
        Err(self.lexer.error(token.offset, cause))
    }

    fn load(&mut self) -> Parsed {
        let at = self.lexer.next.offset;
        let name = self.lexer.name()?;
        let Some(&tensor) = self.tensor_names.get(&*name) else {
            return Err(self.lexer.error(at, format!("no tensor `{name}` is defined above")));
        };
        let indices = self.list("]")?;
        self.node(at, indices, usize::MAX, |indices| Expr::Load(tensor, indices))
    }

    fn call(&mut self) -> Parsed {
        let token = self.lexer.advance();
        let (at, name) = (token.offset, token.text.to_ascii_lowercase());
        if self.lexer.ahead(2).is(":") {
            return Err(self.lexer.error(at, REDUCTION_IS_WHOLE));
        }
        let mut arguments = self.list(")")?;
        let mut binaries = [BinaryOp::Min, BinaryOp::Max, BinaryOp::Rem].into_iter();
        if let Some(op) = binaries.find(|op| op.symbol() == name) {
            self.binary(at, op, arguments)
        } else if let Some(&function) = MathFn::ALL.iter().find(|f| f.name() == name) {
            let floats = arguments.iter_mut().try_for_each(|argument| argument.adopt(DType::F32));
            floats.map_err(|cause| self.lexer.error(at, cause.to_string()))?;
            self.node(at, arguments, 0, |arguments| Expr::Call(function, arguments))
        } else if let Some(dtype) = DType::from_name(&name) {
            self.cast(at, dtype, arguments)
        } else {
            Err(self.lexer.error(at, format!("there is no function `{}`", token.text)))
        }
    }

    /// A cast of a plain number is that number with that type.
    fn cast(&self, at: usize, dtype: DType, mut arguments: Vec<Operand>) -> Parsed {
        if let [number] = &mut arguments[..]
            && number.is_plain_number()
            && !dtype.is_packed()
            && number.adopt(dtype).is_ok()
        {
            return Ok(Operand::leaf(number.expr.clone()));
        }
        self.node(at, arguments, usize::MAX, |[a]: [Expr; 1]| a.cast(dtype))
    }

    /// The expressions between the next token and `close`.
    fn list(&mut self, close: &str) -> Result<Vec<Operand>, ParseError> {
        let (at, mut items, mut nodes) = (self.lexer.advance().offset, Vec::new(), 0);
        while self.lexer.continues_list(items.len(), close)? {
            let item = self.expression(Level::If)?;
            nodes += item.nodes;
            if nodes > MAX_NODES {
                return Err(self
                    .lexer
                    .error(at, format!("the list has more than {MAX_NODES} nodes")));
            }
            items.push(item);
        }
        Ok(items)
    }

    fn binary(&self, at: usize, op: BinaryOp, operands: Vec<Operand>) -> Parsed {
        self.node(at, operands, 0, |[a, b]: [Expr; 2]| a.binary(op, b))
    }

    fn node<Operands: TryFrom<Vec<Expr>>>(
        &self,
        at: usize,
        operands: Vec<Operand>,
        first_alike: usize,
        make: impl FnOnce(Operands) -> Expr,
    ) -> Parsed {
        Operand::combine(operands, first_alike, self.tensors, make)
            .map_err(|cause| self.lexer.error(at, cause.to_string()))
    }
}
