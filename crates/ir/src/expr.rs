//! Scalar expressions: the body of a compute.

use std::ops;

use crate::{DType, Size, Tensor, TensorId};

/// Both operands have one type, which is also the result's. Integers wrap, and an integer
/// division or remainder by zero gives zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    /// Has the sign of the dividend, as C's `%` and `fmod`.
    Rem,
    FloorDiv,
    /// Has the sign of the divisor.
    FloorMod,
    /// NaN when either operand is, as is `Max`.
    Min,
    Max,
    /// Logical on `Bool` and bitwise on integers, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// The amount is taken modulo the type's width.
    ShiftLeft,
    /// Arithmetic on signed types. The amount is taken modulo the type's width.
    ShiftRight,
}

impl BinaryOp {
    /// The operator, or the function, that stands for it in a `.tasks` file.
    pub fn symbol(self) -> &'static str {
        match self {
            BinaryOp::Add => "+",
            BinaryOp::Sub => "-",
            BinaryOp::Mul => "*",
            BinaryOp::Div => "/",
            BinaryOp::Rem => "rem",
            BinaryOp::FloorDiv => "//",
            BinaryOp::FloorMod => "%",
            BinaryOp::Min => "min",
            BinaryOp::Max => "max",
            BinaryOp::And => "&",
            BinaryOp::Or => "|",
            BinaryOp::Xor => "^",
            BinaryOp::ShiftLeft => "<<",
            BinaryOp::ShiftRight => ">>",
        }
    }

    /// Whether the operation is defined on this type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            BinaryOp::Min | BinaryOp::Max => true,
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => !dtype.is_float(),
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => !dtype.is_float() && dtype != DType::Bool,
            _ => dtype != DType::Bool,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl CompareOp {
    pub const ALL: [CompareOp; 6] =
        [CompareOp::Eq, CompareOp::Ne, CompareOp::Lt, CompareOp::Le, CompareOp::Gt, CompareOp::Ge];

    pub fn symbol(self) -> &'static str {
        match self {
            CompareOp::Eq => "==",
            CompareOp::Ne => "!=",
            CompareOp::Lt => "<",
            CompareOp::Le => "<=",
            CompareOp::Gt => ">",
            CompareOp::Ge => ">=",
        }
    }

    pub fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            CompareOp::Eq => left == right,
            CompareOp::Ne => left != right,
            CompareOp::Lt => left < right,
            CompareOp::Le => left <= right,
            CompareOp::Gt => left > right,
            CompareOp::Ge => left >= right,
        }
    }
}

macro_rules! math_functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal,)*) => {
        /// A function of floats of one type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum MathFn {
            $($(#[$doc])* $variant,)*
        }

        impl MathFn {
            pub const ALL: &[MathFn] = &[$(MathFn::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(MathFn::$variant => $name,)*
                }
            }

            pub fn arity(self) -> usize {
                match self {
                    $(MathFn::$variant => $arity,)*
                }
            }
        }
    };
}

math_functions! {
    Abs "abs" 1,
    Floor "floor" 1,
    Ceil "ceil" 1,
    Trunc "trunc" 1,
    /// Halves go away from zero.
    Round "round" 1,
    /// Halves go to the even neighbour.
    RoundEven "round_even" 1,
    Sqrt "sqrt" 1,
    Exp "exp" 1,
    Log "log" 1,
    Tanh "tanh" 1,
    Sigmoid "sigmoid" 1,
    Erf "erf" 1,
    Sin "sin" 1,
    Cos "cos" 1,
    Tan "tan" 1,
    Asin "asin" 1,
    Acos "acos" 1,
    Atan "atan" 1,
    Sinh "sinh" 1,
    Cosh "cosh" 1,
    Asinh "asinh" 1,
    Acosh "acosh" 1,
    Atanh "atanh" 1,
    Pow "pow" 2,
    Atan2 "atan2" 2,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// An integer or a `Bool`.
    Int(i64, DType),
    Float(f64, DType),
    /// An `I32`: the compute's spatial axes are numbered first, then its reduction axes.
    Axis(usize),
    /// An `I32` that is known only at run time.
    Size(Size),
    /// Indices are of any integer type, and may depend on data.
    Load(TensorId, Vec<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Compare(CompareOp, Box<Expr>, Box<Expr>),
    /// Logical on `Bool` and bitwise on integers.
    Not(Box<Expr>),
    /// Only the chosen branch is evaluated, so the condition guards its loads.
    Select(Box<Expr>, Box<Expr>, Box<Expr>),
    /// Floats truncate and saturate into integers, NaN to zero. Integers wrap.
    Cast(DType, Box<Expr>),
    Call(MathFn, Vec<Expr>),
}

impl Expr {
    /// A constant of the axes' type.
    pub fn index(value: i64) -> Expr {
        Expr::Int(value, DType::I32)
    }

    /// A constant of any type.
    pub fn constant(value: f64, dtype: DType) -> Expr {
        if dtype.is_float() { Expr::Float(value, dtype) } else { Expr::Int(value as i64, dtype) }
    }

    pub fn binary(self, op: BinaryOp, right: Expr) -> Expr {
        Expr::Binary(op, Box::new(self), Box::new(right))
    }

    pub fn compare(self, op: CompareOp, right: Expr) -> Expr {
        Expr::Compare(op, Box::new(self), Box::new(right))
    }

    pub fn select(self, then: Expr, otherwise: Expr) -> Expr {
        Expr::Select(Box::new(self), Box::new(then), Box::new(otherwise))
    }

    pub fn cast(self, dtype: DType) -> Expr {
        Expr::Cast(dtype, Box::new(self))
    }

    /// The type of a well-typed expression whose loads refer to `tensors`.
    pub fn dtype(&self, tensors: &[Tensor]) -> DType {
        match self {
            Expr::Int(_, dtype) | Expr::Float(_, dtype) | Expr::Cast(dtype, _) => *dtype,
            Expr::Axis(_) | Expr::Size(_) => DType::I32,
            Expr::Load(tensor, _) => tensors[tensor.0].dtype,
            Expr::Compare(..) => DType::Bool,
            Expr::Binary(_, operand, _) | Expr::Not(operand) | Expr::Select(_, operand, _) => {
                operand.dtype(tensors)
            }
            Expr::Call(_, arguments) => arguments[0].dtype(tensors),
        }
    }

    /// The direct operands, from left to right.
    pub fn children(&self) -> impl Iterator<Item = &Expr> {
        let (boxed, listed): ([Option<&Expr>; 3], &[Expr]) = match self {
            Expr::Int(..) | Expr::Float(..) | Expr::Axis(_) | Expr::Size(_) => ([None; 3], &[]),
            Expr::Load(_, operands) | Expr::Call(_, operands) => ([None; 3], operands),
            Expr::Binary(_, a, b) | Expr::Compare(_, a, b) => ([Some(a), Some(b), None], &[]),
            Expr::Not(a) | Expr::Cast(_, a) => ([Some(a), None, None], &[]),
            Expr::Select(a, b, c) => ([Some(a), Some(b), Some(c)], &[]),
        };
        boxed.into_iter().flatten().chain(listed)
    }

    /// The two operands, if it is a product. It may be cast to `F32` afterwards.
    pub fn factors(&self) -> Option<[&Expr; 2]> {
        match self {
            Expr::Binary(BinaryOp::Mul, a, b) => Some([a, b]),
            Expr::Cast(DType::F32, product) if matches!(**product, Expr::Binary(..)) => {
                product.factors()
            }
            _ => None,
        }
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        1 + self.children().map(Expr::size).sum::<usize>()
    }

    /// The number of levels.
    pub fn depth(&self) -> usize {
        1 + self.children().map(Expr::depth).max().unwrap_or(0)
    }

    pub fn reads_tensor(&self) -> bool {
        matches!(self, Expr::Load(..)) || self.children().any(Expr::reads_tensor)
    }

    pub fn uses_sizes(&self) -> bool {
        matches!(self, Expr::Size(_)) || self.children().any(Expr::uses_sizes)
    }

    /// Puts `values[n]` in place of axis `n`.
    pub fn substituted(&self, values: &[Expr]) -> Expr {
        self.rewrite(&mut |expr| match expr {
            Expr::Axis(axis) => values[axis].clone(),
            other => other,
        })
    }

    /// The same with each size changed, and with arithmetic on sizes alone as one size.
    pub fn with_sizes(&self, change: &impl Fn(Size) -> Size) -> Expr {
        self.rewrite(&mut |expr| match &expr {
            Expr::Size(size) => change(*size).expr(),
            Expr::Binary(_, a, b) if [a, b].iter().any(|it| matches!(***it, Expr::Size(_))) => {
                Size::of(&expr).map_or(expr, Size::expr)
            }
            _ => expr,
        })
    }

    /// Calls `visitor` on every node, operands before the node that uses them.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        self.children().for_each(|child| child.visit(visitor));
        visitor(self);
    }

    /// Rebuilds the expression from the leaves up, passing each new node through `change`.
    pub fn rewrite(&self, change: &mut impl FnMut(Expr) -> Expr) -> Expr {
        let mut operand = |expr: &Expr| expr.rewrite(change);
        let node = match self {
            Expr::Int(..) | Expr::Float(..) | Expr::Axis(_) | Expr::Size(_) => self.clone(),
            Expr::Load(tensor, indices) => {
                Expr::Load(*tensor, indices.iter().map(operand).collect())
            }
            Expr::Binary(op, a, b) => operand(a).binary(*op, operand(b)),
            Expr::Compare(op, a, b) => operand(a).compare(*op, operand(b)),
            Expr::Not(a) => Expr::Not(Box::new(operand(a))),
            Expr::Select(a, b, c) => operand(a).select(operand(b), operand(c)),
            Expr::Cast(dtype, a) => operand(a).cast(*dtype),
            Expr::Call(function, arguments) => {
                Expr::Call(*function, arguments.iter().map(operand).collect())
            }
        };
        change(node)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl ops::$trait for Expr {
            type Output = Expr;

            fn $method(self, right: Expr) -> Expr {
                self.binary(BinaryOp::$op, right)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    BitAnd bitand And,
    BitOr bitor Or,
}
