//! Small, valid, awkward tasks for property tests.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tune_ir::{DType, Interval, MathFn, Size, Symbol, Task};

/// No stage has more elements than this, give or take its padding.
const MAX_ELEMENTS: i64 = 2500;
const EXTENTS: [i64; 16] = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 33, 49];

/// Each adds one stage that reads the given tensor, or declines where it does not apply.
type Recipe = fn(&mut Builder, &Value) -> Option<Value>;

const RECIPES: [Recipe; 13] = [
    Builder::arithmetic,
    Builder::arithmetic,
    Builder::function,
    Builder::cast,
    Builder::pad,
    Builder::window,
    Builder::window,
    Builder::matmul,
    Builder::matmul,
    Builder::reduce,
    Builder::rearrange,
    Builder::concatenate,
    Builder::gather,
];

/// A task of one to five stages, the same for the same seed. Most are float32.
pub fn random_task(seed: u64) -> Task {
    task(seed, false)
}

/// The same, with at least one size that varies.
pub fn random_varying_task(seed: u64) -> Task {
    task(seed, true)
}

fn task(seed: u64, varies: bool) -> Task {
    let (random, text) = (SmallRng::seed_from_u64(seed), format!("task random_{seed}\n"));
    let mut builder = Builder { random, text, values: Vec::new(), symbols: Vec::new() };
    let dtype = if builder.chance(0.65) { DType::F32 } else { builder.pick(&DType::ALL[1..]) };
    let mut shape = Vec::new();
    for _ in 0..builder.pick(&[1, 2, 2, 3, 3, 4]) {
        shape.push(builder.extent(most(&shape)));
    }
    if varies {
        let surely = builder.random.random_range(0..shape.len());
        for (dim, extent) in shape.iter_mut().enumerate() {
            if dim == surely || builder.chance(0.25) {
                *extent = builder.symbol(1, extent.bound() + 2);
            }
        }
    }
    let mut last = builder.placeholder("input", dtype, shape);
    let mut remaining = builder.random.random_range(1..=5);
    while remaining > 0 {
        let recipe = builder.pick(&RECIPES);
        let Some(value) = recipe(&mut builder, &last) else { continue };
        remaining -= 1;
        if remaining == 0 || builder.chance(0.1) {
            builder.text = builder
                .text
                .replace(&format!("\n{}[", value.name), &format!("\noutput {}[", value.name));
        }
        last = value;
    }
    builder.text.parse().unwrap_or_else(|error| panic!("{error}, in\n{}", builder.text))
}

/// The most elements that a shape has.
fn most(shape: &[Size]) -> i64 {
    Size::bounds(shape).iter().product()
}

#[derive(Clone)]
struct Value {
    name: String,
    dtype: DType,
    shape: Vec<Size>,
}

impl Value {
    fn axes(&self) -> Vec<String> {
        (0..self.shape.len()).map(|dim| format!("i{dim}")).collect()
    }

    fn at(&self, indices: &[String]) -> String {
        format!("{}[{}]", self.name, indices.join(", "))
    }

    /// A read at the stage's own axes, but for one dimension.
    fn along(&self, dim: usize, index: String) -> String {
        let mut indices = self.axes();
        indices[dim] = index;
        self.at(&indices)
    }

    /// A read that repeats dimensions of extent one.
    fn broadcast(&self) -> String {
        let index = |(axis, extent): (String, &Size)| if *extent == 1 { "0".into() } else { axis };
        self.at(&self.axes().into_iter().zip(&self.shape).map(index).collect::<Vec<_>>())
    }

    fn resized(&self, dim: usize, extent: Size) -> Vec<Size> {
        let mut shape = self.shape.clone();
        shape[dim] = extent;
        shape
    }

    fn elements(&self) -> i64 {
        most(&self.shape)
    }
}

struct Builder {
    random: SmallRng,
    text: String,
    values: Vec<Value>,
    symbols: Vec<Symbol>,
}

impl Builder {
    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.random).expect("there are options").clone()
    }

    fn dim(&mut self, x: &Value) -> Option<usize> {
        (!x.shape.is_empty()).then(|| self.random.random_range(0..x.shape.len()))
    }

    /// An extent that keeps a tensor small, given the product of its others.
    fn extent(&mut self, others: i64) -> Size {
        self.pick(&EXTENTS).min(MAX_ELEMENTS / others).max(1).into()
    }

    fn symbol(&mut self, least: i64, high: i64) -> Size {
        let (number, low) = (self.symbols.len(), self.pick(&[least, least, high / 2]));
        self.symbols.push(Symbol::new(number, &format!("n{number}"), Interval::new(low, high)));
        writeln!(self.text, "size n{number}: {low} to {high}").expect("a string");
        self.symbols[number].into()
    }

    fn declare(&mut self, dtype: DType, shape: Vec<Size>) -> Value {
        let value = Value { name: format!("t{}", self.values.len()), dtype, shape };
        self.values.push(value.clone());
        value
    }

    fn placeholder(&mut self, kind: &str, dtype: DType, shape: Vec<Size>) -> Value {
        let value = self.declare(dtype, shape);
        writeln!(self.text, "{kind} {}: {dtype}{:?}", value.name, value.shape).expect("a string");
        value
    }

    fn weights(&mut self, dtype: DType, shape: Vec<Size>) -> Value {
        let kind = self.pick(&["constant", "constant", "input"]);
        self.placeholder(
            if shape.iter().any(|it| it.varies()) { "input" } else { kind },
            dtype,
            shape,
        )
    }

    fn stage(&mut self, dtype: DType, shape: Vec<Size>, body: String) -> Option<Value> {
        let value = self.declare(dtype, shape);
        let axis = |(axis, extent): (&String, &Size)| format!("{axis}: {extent}");
        let axes: Vec<String> = value.axes().iter().zip(&value.shape).map(axis).collect();
        writeln!(self.text, "{} = {body}", value.at(&axes)).expect("a string");
        Some(value)
    }

    /// An earlier tensor that broadcasts to `x`, which gives it a second reader, or a new one.
    fn partner(&mut self, x: &Value) -> (Value, Vec<Size>) {
        let fits = |y: &&Value| {
            let agree = |(a, b): (&Size, &Size)| a == b || *a == 1 || *b == 1;
            let same_rank = y.shape.len() == x.shape.len();
            let is_small = y.elements() <= x.elements()
                || x.shape.iter().zip(&y.shape).all(|(a, b)| a.bound() <= b.bound());
            y.name != x.name
                && y.dtype == x.dtype
                && same_rank
                && is_small
                && x.shape.iter().zip(&y.shape).all(agree)
        };
        let earlier: Vec<Value> = self.values.iter().filter(fits).cloned().collect();
        let y = if !earlier.is_empty() && self.chance(0.7) {
            self.pick(&earlier)
        } else {
            let shape = x.shape.iter().map(|extent| self.pick(&[Size::ONE, *extent])).collect();
            self.weights(x.dtype, shape)
        };
        let shape: Vec<Size> =
            x.shape.iter().zip(&y.shape).map(|(a, b)| if *a == 1 { *b } else { *a }).collect();
        match most(&shape) > 2 * MAX_ELEMENTS {
            true => (x.clone(), x.shape.clone()),
            false => (y, shape),
        }
    }

    fn arithmetic(&mut self, x: &Value) -> Option<Value> {
        const ANY: [&str; 4] = [
            "max(A, B)",
            "min(A, B)",
            "if A < B then B else A",
            "if A >= B or A == 1 then A else B",
        ];
        const NUMBERS: [&str; 5] = [
            "A + B",
            "A - B",
            "A * B",
            "max(A + B, 0)",
            "if A > 0 and not B > 0 then A * 3 else B",
        ];
        const FLOATS: [&str; 3] =
            ["A / (abs(B) + 0.5)", "A * sigmoid(B)", "atan2(A, abs(B) + 0.5)"];
        const BITS: [&str; 4] = ["A & B", "A | B", "A ^ B", "~A & B"];
        const INTEGERS: [&str; 8] = [
            "A / B",
            "A // B",
            "A % B",
            "rem(A, B)",
            "A << B",
            "A >> B",
            "A // 3 + B % 5",
            "(A >> 2) - B / 7",
        ];
        let forms = match x.dtype {
            DType::Bool => [&ANY[..], &BITS].concat(),
            dtype if dtype.is_float() => [&ANY[..], &NUMBERS, &NUMBERS, &FLOATS].concat(),
            _ => [&ANY[..], &NUMBERS, &BITS, &INTEGERS].concat(),
        };
        let (y, shape) = self.partner(x);
        let body = self.pick(&forms).replace('A', &x.broadcast()).replace('B', &y.broadcast());
        self.stage(x.dtype, shape, body)
    }

    /// Each function gets an argument well inside its domain.
    fn function(&mut self, x: &Value) -> Option<Value> {
        use MathFn::*;
        x.dtype.is_float().then_some(())?;
        let function = match self.chance(0.5) {
            true => self.pick(&[Exp, Tanh, Sigmoid, Erf, Sqrt]),
            false => self.pick(MathFn::ALL),
        };
        let arguments = match function {
            Sqrt | Log | Acosh => "abs(A) + 1.25",
            Asin | Acos | Atanh | Tan => "max(min(A, 0.875), -0.875)",
            Exp | Sinh | Cosh => "max(min(A, 4), -4)",
            Floor | Ceil | Trunc | Round | RoundEven => "A * 4",
            Pow => self.pick(&["abs(A) + 0.5, 1.5", "A, 2", "A, 3"]),
            Atan2 => "A, 2",
            _ => "A",
        };
        let body = format!("{}({})", function.name(), arguments.replace('A', &x.at(&x.axes())));
        self.stage(x.dtype, x.shape.clone(), body)
    }

    fn cast(&mut self, x: &Value) -> Option<Value> {
        let dtype = if self.chance(0.3) { DType::F32 } else { self.pick(&DType::ALL) };
        let read = x.at(&x.axes());
        let body = match (x.dtype.is_float(), dtype) {
            (true, DType::Bool) => format!("{read} > 0.25"),
            (true, _) if !dtype.is_float() => format!("{dtype}({read} * 200)"),
            _ => format!("{dtype}({read})"),
        };
        self.stage(dtype, x.shape.clone(), body)
    }

    fn pad(&mut self, x: &Value) -> Option<Value> {
        let (mut shape, mut indices, mut guards) = (x.shape.clone(), x.axes(), Vec::new());
        let first = self.dim(x)?;
        for dim in first..x.shape.len().min(first + 2) {
            let (before, after) = (self.pick(&[0, 1, 1, 3]), self.pick(&[0, 1, 2]));
            guards.push(format!("{before} <= i{dim} < {}", shape[dim] + before));
            indices[dim] = format!("i{dim} - {before}");
            shape[dim] = shape[dim] + before + after;
        }
        let (guard, fill) = (guards.join(" and "), self.pick(&[0, 0, 1]));
        self.stage(x.dtype, shape, format!("if {guard} then {} else {fill}", x.at(&indices)))
    }

    /// A convolution or a pooling, with a stride, a dilation and perhaps padding of its own.
    fn window(&mut self, x: &Value) -> Option<Value> {
        let dim = self.dim(x).filter(|_| x.dtype != DType::Bool)?;
        let (size, stride) = (self.pick(&[1, 2, 3, 3, 5]), self.pick(&[1, 1, 2, 3]));
        let (dilation, padding) = (self.pick(&[1, 1, 2]), self.pick(&[0, 0, 1, 2]));
        let room = x.shape[dim] + 2 * padding - (size - 1) * dilation;
        let mut shape = x.resized(dim, room.is_at_least(1).then(|| (room - 1) / stride + 1)?);
        let position = format!("i{dim} * {stride} + r * {dilation} - {padding}");
        let (last, is_dense) = (shape.len() - 1, dim + 1 < shape.len() && self.chance(0.6));
        let mut indices = x.axes();
        indices[dim] = position.clone();
        if is_dense {
            indices[last] = "c".into();
        }
        let mut read = x.at(&indices);
        if padding > 0 {
            read = format!("(if 0 <= {position} < {} then {read} else 0)", x.shape[dim]);
        }
        if is_dense {
            shape[last] = self.extent(most(&shape[..last]));
            let weights = self.weights(x.dtype, vec![size.into(), x.shape[last], shape[last]]);
            let (dtype, term) =
                self.product(x.dtype, read, format!("{}[r, c, i{last}]", weights.name));
            self.stage(dtype, shape, format!("sum(r: {size}, c: {}; {term})", x.shape[last]))
        } else if self.chance(0.5) {
            let weights = self.weights(x.dtype, vec![size.into(), shape[last]]);
            let (dtype, term) =
                self.product(x.dtype, read, format!("{}[r, i{last}]", weights.name));
            self.stage(dtype, shape, format!("sum(r: {size}; {term})"))
        } else {
            let op = self.pick(&["max", "sum"]);
            self.stage(x.dtype, shape, format!("{op}(r: {size}; {read})"))
        }
    }

    /// Narrow types are usually widened before they are multiplied.
    fn product(&mut self, dtype: DType, a: String, b: String) -> (DType, String) {
        match dtype {
            DType::I8 | DType::U8 if self.chance(0.8) => {
                (DType::I32, format!("int32({a}) * int32({b})"))
            }
            DType::F16 if self.chance(0.3) => (DType::F32, format!("float32({a} * {b})")),
            DType::F16 | DType::BF16 if self.chance(0.8) => {
                (DType::F32, format!("float32({a}) * float32({b})"))
            }
            _ => (dtype, format!("{a} * {b}")),
        }
    }

    fn matmul(&mut self, x: &Value) -> Option<Value> {
        let chosen = self.dim(x).filter(|_| x.dtype != DType::Bool)?;
        let dim = self.pick(&[chosen, x.shape.len() - 1]);
        let (terms, columns) = (x.shape[dim], self.extent(x.elements() / x.shape[dim].bound()));
        let mut layout = vec![("k".to_owned(), terms), (format!("i{dim}"), columns)];
        layout.shuffle(&mut self.random);
        if dim > 0 && self.chance(0.3) {
            layout.insert(0, ("i0".into(), x.shape[0]));
        }
        let (indices, shape): (Vec<String>, Vec<Size>) = layout.into_iter().unzip();
        let weights = self.weights(x.dtype, shape);
        let (dtype, term) = self.product(x.dtype, x.along(dim, "k".into()), weights.at(&indices));
        self.stage(dtype, x.resized(dim, columns), format!("sum(k: {terms}; {term})"))
    }

    fn reduce(&mut self, x: &Value) -> Option<Value> {
        let (chosen, keeps_rank) = (self.dim(x)?, self.chance(0.5));
        let (mut shape, mut indices, mut axes, mut terms) = (Vec::new(), Vec::new(), Vec::new(), 1);
        for (dim, extent) in x.shape.iter().enumerate() {
            if dim == chosen || self.chance(0.25) {
                indices.push(format!("k{dim}"));
                axes.push(format!("k{dim}: {extent}"));
                shape.extend(keeps_rank.then_some(Size::ONE));
                terms *= extent.bound();
            } else {
                indices.push(format!("i{}", shape.len()));
                shape.push(*extent);
            }
        }
        let op = match x.dtype {
            DType::Bool => self.pick(&["max", "min"]),
            _ if terms <= 4 && self.chance(0.3) => "product",
            _ => self.pick(&["sum", "sum", "max", "min"]),
        };
        self.stage(x.dtype, shape, format!("{op}({}; {})", axes.join(", "), x.at(&indices)))
    }

    /// A transpose, a flattening, a reversal, a strided slice or an upsampling.
    fn rearrange(&mut self, x: &Value) -> Option<Value> {
        let dim = self.dim(x)?;
        let (extent, last, mut indices) = (x.shape[dim], x.shape.len() - 1, x.axes());
        let (shape, body) = match self.random.random_range(0..5) {
            0 => {
                let mut shape = x.shape.clone();
                shape.swap(dim, last);
                indices.swap(dim, last);
                (shape, x.at(&indices))
            }
            1 if dim < last && !x.shape[dim + 1].varies() => {
                let mut shape = x.shape.clone();
                let inner = shape.remove(dim + 1);
                shape[dim] = shape[dim] * inner;
                indices.pop();
                indices
                    .splice(dim..=dim, [format!("i{dim} // {inner}"), format!("i{dim} % {inner}")]);
                (shape, x.at(&indices))
            }
            2 => (x.shape.clone(), x.along(dim, format!("{} - i{dim}", extent - 1))),
            3 if extent.is_at_least(3) => {
                (x.resized(dim, extent / 2), x.along(dim, format!("i{dim} * 2 + 1")))
            }
            4 if x.elements() < MAX_ELEMENTS / 2 => {
                (x.resized(dim, extent * 2), x.along(dim, format!("i{dim} / 2")))
            }
            _ => return None,
        };
        self.stage(x.dtype, shape, body)
    }

    fn concatenate(&mut self, x: &Value) -> Option<Value> {
        let dim = self.dim(x).filter(|_| x.elements() < MAX_ELEMENTS)?;
        let (extent, added) = (x.shape[dim], self.extent(x.elements() / x.shape[dim].bound()));
        // As a cache is, which starts empty.
        let added = if self.symbols.is_empty() || self.chance(0.5) {
            added
        } else {
            self.symbol(0, added.bound() + 1)
        };
        let y = self.placeholder("input", x.dtype, x.resized(dim, added));
        let (first, second) = (x.at(&x.axes()), y.along(dim, format!("i{dim} - ({extent})")));
        let body = format!("if i{dim} < {extent} then {first} else {second}");
        self.stage(x.dtype, x.resized(dim, extent + added), body)
    }

    fn gather(&mut self, x: &Value) -> Option<Value> {
        let dim = self.dim(x)?;
        let (extent, count) = (x.shape[dim], self.extent(x.elements() / x.shape[dim].bound()));
        let dtype = self.pick(&[DType::I32, DType::I64]);
        let dtype = if extent.varies() { DType::I32 } else { dtype };
        let index = format!("{}[i{dim}]", self.placeholder("input", dtype, vec![count]).name);
        let body = match self.chance(0.7) || extent.varies() {
            true => x.along(dim, format!("max(min({index}, {}), 0)", extent - 1)),
            false => x.along(dim, format!("{index} % {extent}")),
        };
        self.stage(x.dtype, x.resized(dim, count), body)
    }
}
