//! Sums of a few narrow products, by the processor's matrix instructions where it has them.

use tune_ir::{BinaryOp, DType};
use tune_schedule::{Dot, Value};
use tune_target::{Cpu, Isa, MatrixInstruction, Product};

use super::words::SIGN_BITS;
use super::{Name, Printer, listed};

/// Each lane is an `i32` that holds four bytes.
struct Quads {
    name: Name,
    dtype: DType,
}

/// The instruction that makes such dot products in `lanes` lanes, if the CPU has one.
pub fn dot_instruction(
    cpu: &Cpu,
    product: Product,
    lanes: usize,
) -> Option<&'static MatrixInstruction> {
    let fills_vector = lanes >= 4 && lanes * 4 <= cpu.vector_bytes();
    let flipped = product.is_of_bytes().then(|| product.flipped(0));
    let options = [product].into_iter().chain(flipped).filter_map(|it| cpu.matrix_instruction(it));
    options.min_by_key(|instruction| -instruction.terms).filter(|_| fills_vector)
}

impl Printer<'_> {
    pub(super) fn dot(&mut self, addend: Name, dot: &Dot) -> Name {
        let (product, [a, b]) = (dot.product, &dot.factors);
        let instruction = dot_instruction(self.cpu, product, self.lanes);
        let terms = match instruction {
            _ if !product.dtype.is_float() => product.terms_per_word(),
            Some(instruction) => instruction.terms,
            None => 1,
        };
        let parts = a.chunks(terms as usize).zip(b.chunks(terms as usize));
        parts.fold(addend, |sum, (a, b)| match (product.factors[0], instruction) {
            _ if product.is_of_bytes() => self.dot_of_bytes(&sum, [a, b], instruction),
            (DType::BF16, Some(_)) => self.dot_of_bfloats(&sum, [a, b]),
            (DType::F16, Some(_)) => self.dot_of_halves(&sum, [a, b]),
            (DType::F16 | DType::BF16, None) => {
                let (a, b) = (self.value(&a[0]), self.value(&b[0]));
                self.multiply_add(DType::F32, &a, &b, &sum)
            }
            _ => {
                let pairs = [a, b].map(|factors| self.pairs_of_integers(factors));
                self.dot_of_pairs(&sum, &pairs)
            }
        })
    }

    fn dot_of_bytes(
        &mut self,
        addend: &str,
        factors: [&[Value]; 2],
        instruction: Option<&MatrixInstruction>,
    ) -> Name {
        let [a, b] = factors.map(|it| Quads { name: self.words(it, 4), dtype: it[0].dtype() });
        let Some(instruction) = instruction.filter(|instruction| instruction.terms == 4) else {
            return [false, true].into_iter().fold(addend.into(), |sum: Name, is_odd| {
                let pairs = [&a, &b].map(|quads| self.every_other_byte(quads, is_odd));
                self.dot_of_pairs(&sum, &pairs)
            });
        };
        let product = Product { factors: [a.dtype, b.dtype], dtype: DType::I32 };
        if self.cpu.matrix_instruction(product) == Some(instruction) {
            return self.dot_of_quads(instruction, addend, &a, &b);
        }
        // With `a` moved by 128 into the other signedness, a correction of 128 * sum(b) remains.
        let sign_bits = self.integer(SIGN_BITS, DType::I32);
        let moved = Quads {
            name: self.binary(BinaryOp::Xor, DType::I32, &a.name, &sign_bits),
            dtype: a.dtype.other_sign(),
        };
        let sum = self.dot_of_quads(instruction, addend, &moved, &b);
        let excess = self.dot_of_quads(
            instruction,
            "zeroinitializer",
            &Quads { name: sign_bits, ..moved },
            &b,
        );
        self.binary(BinaryOp::Sub, DType::I32, &sum, &excess)
    }

    fn dot_of_quads(
        &mut self,
        instruction: &MatrixInstruction,
        addend: &str,
        a: &Quads,
        b: &Quads,
    ) -> Name {
        let (words, name) = (&*self.vector_of("i32"), instruction.name);
        // An unsigned factor comes before a signed one.
        let operands = if a.dtype == DType::I8 && b.dtype == DType::U8 { [b, a] } else { [a, b] };
        if self.cpu.isa == Isa::Neon {
            let [x, y] = operands.map(|quads| {
                self.function.compute(format!("bitcast {words} {} to <16 x i8>", quads.name))
            });
            let function = format!("llvm.aarch64.neon.{name}.v4i32.v16i8");
            return self.call(
                words,
                &function,
                &[(words, addend), ("<16 x i8>", &x), ("<16 x i8>", &y)],
            );
        }
        let function = format!("llvm.x86.avx512.{name}.{}", self.lanes * 32);
        self.call(
            words,
            &function,
            &[(words, addend), (words, &operands[0].name), (words, &operands[1].name)],
        )
    }

    /// Prints `inside` for vectors that have two elements in each lane.
    fn in_pairs(&mut self, inside: impl FnOnce(&mut Self) -> Name) -> Name {
        self.lanes *= 2;
        let result = inside(self);
        self.lanes /= 2;
        result
    }

    /// Cuts each lane's integer, of type `word`, in two.
    fn cut_in_two(&mut self, words: &str, word: &str, half: &str) -> Name {
        let (from, to) = (self.vector_of(word), format!("<{} x {half}>", 2 * self.lanes));
        self.function.compute(format!("bitcast {from} {words} to {to}"))
    }

    /// Two of each lane's four bytes, as `i16`s.
    fn every_other_byte(&mut self, quads: &Quads, is_odd: bool) -> Name {
        let dtype = if quads.dtype == DType::I8 { DType::I16 } else { DType::U16 };
        let mut bytes = self.cut_in_two(&quads.name, "i32", "i16");
        self.in_pairs(|pairs| {
            let eight = pairs.integer(8, dtype);
            if !is_odd {
                bytes = pairs.binary(BinaryOp::ShiftLeft, dtype, &bytes, &eight);
            }
            pairs.binary(BinaryOp::ShiftRight, dtype, &bytes, &eight)
        })
    }

    /// Two factors in each lane, as `i16`s.
    fn pairs_of_integers(&mut self, factors: &[Value]) -> Name {
        let (words, dtype) = (self.words(factors, 2), factors[0].dtype());
        if dtype == DType::I16 {
            return self.cut_in_two(&words, "i32", "i16");
        }
        let bytes = self.cut_in_two(&words, "i16", "i8");
        self.in_pairs(|pairs| pairs.cast(&bytes, dtype, DType::I16))
    }

    /// Multiplies pairs of `i16`s, and adds both products to each lane's sum.
    fn dot_of_pairs(&mut self, addend: &str, [a, b]: &[Name; 2]) -> Name {
        let (words, pairs) = (&*self.vector_of("i32"), &*format!("<{} x i16>", 2 * self.lanes));
        let product = Product { factors: [DType::I16; 2], dtype: DType::I32 };
        let products = match dot_instruction(self.cpu, product, self.lanes).map(|it| it.name) {
            Some("vpdpwssd") => {
                let [a, b] = [a, b]
                    .map(|it| self.function.compute(format!("bitcast {pairs} {it} to {words}")));
                let function = format!("llvm.x86.avx512.vpdpwssd.{}", self.lanes * 32);
                return self.call(words, &function, &[(words, addend), (words, &a), (words, &b)]);
            }
            Some(_) => {
                let function = match self.lanes {
                    _ if self.is_wasm() => "llvm.wasm.dot",
                    4 => "llvm.x86.sse2.pmadd.wd",
                    8 => "llvm.x86.avx2.pmadd.wd",
                    _ => "llvm.x86.avx512.pmaddw.d.512",
                };
                self.call(words, function, &[(pairs, a), (pairs, b)])
            }
            None => {
                let products = self.in_pairs(|pairs| {
                    let [a, b] = [a, b].map(|it| pairs.cast(it, DType::I16, DType::I32));
                    pairs.binary(BinaryOp::Mul, DType::I32, &a, &b)
                });
                self.sum_of_pairs(&products, DType::I32)
            }
        };
        self.binary(BinaryOp::Add, DType::I32, addend, &products)
    }

    fn sum_of_pairs(&mut self, pairs: &str, dtype: DType) -> Name {
        let (lanes, indices) = (self.lanes, self.vector_of("i32"));
        let kind = format!("<{} x {}>", 2 * lanes, super::computed_as(dtype));
        let [even, odd] = [0, 1].map(|first| {
            let picks = listed("i32", (0..lanes as i64).map(|lane| 2 * lane + first));
            self.function.compute(match lanes {
                1 => format!("extractelement {kind} {pairs}, i64 {first}"),
                _ => format!("shufflevector {kind} {pairs}, {kind} poison, {indices} {picks}"),
            })
        });
        self.binary(BinaryOp::Add, dtype, &even, &odd)
    }

    fn dot_of_bfloats(&mut self, addend: &str, factors: [&[Value]; 2]) -> Name {
        let (floats, words) = (&*self.vector_of("float"), &*self.vector_of("i32"));
        let [a, b] = factors.map(|it| self.words(it, 2));
        let function = format!("llvm.x86.avx512bf16.dpbf16ps.{}", self.lanes * 32);
        self.call(floats, &function, &[(floats, addend), (words, &a), (words, &b)])
    }

    /// Each lane's even terms and its odd terms are two runs, which are added up as halves.
    fn dot_of_halves(&mut self, addend: &str, [a, b]: [&[Value]; 2]) -> Name {
        let halves = &*format!("<{} x half>", 2 * self.lanes);
        let mut runs: Option<Name> = None;
        for (a, b) in a.chunks(2).zip(b.chunks(2)) {
            let [a, b] = [a, b].map(|factors| {
                let words = self.words(factors, 2);
                self.cut_in_two(&words, "i32", "half")
            });
            runs = Some(match runs {
                None => self.function.compute(format!("fmul {halves} {a}, {b}")),
                Some(runs) => {
                    let function = format!("llvm.fma.v{}f16", 2 * self.lanes);
                    self.call(halves, &function, &[(halves, &a), (halves, &b), (halves, &runs)])
                }
            });
        }
        let runs =
            self.in_pairs(|pairs| pairs.widen_half(&runs.expect("there is a term"), DType::F16));
        let both = self.sum_of_pairs(&runs, DType::F32);
        self.binary(BinaryOp::Add, DType::F32, addend, &both)
    }
}
