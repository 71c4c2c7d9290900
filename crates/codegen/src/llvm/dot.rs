//! Sums of four 8-bit products: VNNI on x86, SDOT and UDOT on NEON, else widening multiplies.

use tune_ir::{BinaryOp, DType};
use tune_schedule::{Access, Value};
use tune_target::{Cpu, Isa};

use super::{Name, Printer, listed};

/// Each lane is an `i32` that holds four bytes.
struct Quads {
    name: Name,
    is_signed: bool,
}

/// The top bit of each byte: flipping it adds 128 to a signed byte, and takes it from an unsigned.
const SIGN_BITS: i64 = 0x8080_8080;

/// The instruction that makes `lanes` dot products of bytes, if the CPU has one.
pub fn dot_instruction_name(cpu: &Cpu, lanes: usize) -> Option<&'static str> {
    let name = match cpu.isa {
        Isa::Neon => (lanes == 4).then_some("sdot"),
        _ => (lanes >= 4).then_some("vpdpbusd"),
    };
    name.filter(|_| cpu.dot_product)
}

impl Printer<'_> {
    pub(super) fn dot(&mut self, addend: &str, a: &[Value; 4], b: &[Value; 4]) -> Name {
        let (a, b) = (self.quads(a), self.quads(b));
        if dot_instruction_name(self.cpu, self.lanes).is_none() {
            return self.widening_dot(addend, &a, &b);
        }
        if self.cpu.dot_product_takes(a.is_signed, b.is_signed) {
            return self.dot_instruction(addend, &a, &b);
        }
        // With `a` moved by 128 into the other signedness, a correction of 128 * sum(b) remains.
        let sign_bits = self.integer(SIGN_BITS, DType::I32);
        let moved = Quads {
            name: self.binary(BinaryOp::Xor, DType::I32, &a.name, &sign_bits),
            is_signed: !a.is_signed,
        };
        let sum = self.dot_instruction(addend, &moved, &b);
        let excess =
            self.dot_instruction("zeroinitializer", &Quads { name: sign_bits, ..moved }, &b);
        self.binary(BinaryOp::Sub, DType::I32, &sum, &excess)
    }

    fn dot_instruction(&mut self, addend: &str, a: &Quads, b: &Quads) -> Name {
        let words = &*self.vector_of("i32");
        if self.cpu.isa == Isa::Neon {
            let [x, y] = [a, b].map(|quads| {
                self.function.compute(format!("bitcast {words} {} to <16 x i8>", quads.name))
            });
            let function =
                format!("llvm.aarch64.neon.{}dot.v4i32.v16i8", if a.is_signed { 's' } else { 'u' });
            return self.call(
                words,
                &function,
                &[(words, addend), ("<16 x i8>", &x), ("<16 x i8>", &y)],
            );
        }
        let (unsigned, signed) = if a.is_signed { (b, a) } else { (a, b) };
        let function = format!("llvm.x86.avx512.vpdpbusd.{}", self.lanes * 32);
        self.call(
            words,
            &function,
            &[(words, addend), (words, &unsigned.name), (words, &signed.name)],
        )
    }

    /// Multiplies the even bytes and the odd bytes as 16-bit pairs, which is `pmaddwd` on x86 and
    /// `smull` on NEON.
    fn widening_dot(&mut self, addend: &str, a: &Quads, b: &Quads) -> Name {
        let (lanes, words) = (self.lanes, self.vector_of("i32"));
        let pairs = format!("<{} x i32>", 2 * lanes);
        let mut sum: Name = addend.into();
        for is_odd in [false, true] {
            self.lanes = 2 * lanes;
            let [x, y] = [a, b].map(|quads| {
                let dtype = if quads.is_signed { DType::I16 } else { DType::U16 };
                let (halves, eight) = (self.vector_of("i16"), self.integer(8, dtype));
                let mut bytes =
                    self.function.compute(format!("bitcast {words} {} to {halves}", quads.name));
                if !is_odd {
                    bytes = self.binary(BinaryOp::ShiftLeft, dtype, &bytes, &eight);
                }
                let bytes = self.binary(BinaryOp::ShiftRight, dtype, &bytes, &eight);
                self.cast(&bytes, DType::I16, DType::I32)
            });
            let products = self.binary(BinaryOp::Mul, DType::I32, &x, &y);
            self.lanes = lanes;
            let [low, high] = [0, 1].map(|first| {
                let picks = listed("i32", (0..lanes as i64).map(|lane| 2 * lane + first));
                self.function.compute(match lanes {
                    1 => format!("extractelement {pairs} {products}, i64 {first}"),
                    _ => {
                        format!("shufflevector {pairs} {products}, {pairs} poison, {words} {picks}")
                    }
                })
            });
            let both = self.binary(BinaryOp::Add, DType::I32, &low, &high);
            sum = self.binary(BinaryOp::Add, DType::I32, &sum, &both);
        }
        sum
    }

    fn quads(&mut self, bytes: &[Value; 4]) -> Quads {
        // A short sum ends in zeros.
        let count = bytes.iter().rposition(|byte| byte.as_number() != Some(0.0));
        let name = self.words(&bytes.each_ref()[..count.map_or(0, |last| last + 1)]);
        Quads { name, is_signed: bytes[0].dtype() == DType::I8 }
    }

    /// Up to four bytes in each lane's `i32`, lowest first, and zeros above them.
    fn words(&mut self, bytes: &[&Value]) -> Name {
        let unflipped: Option<Vec<_>> = bytes.iter().map(|byte| before_flipping(byte)).collect();
        if let Some(unflipped) = unflipped.filter(|bytes| !bytes.is_empty()) {
            let words = self.words(&unflipped);
            let sign_bits = self.integer(SIGN_BITS & low_bytes(bytes.len()), DType::I32);
            return self.binary(BinaryOp::Xor, DType::I32, &words, &sign_bits);
        }
        self.load_words(bytes).unwrap_or_else(|| {
            let mut words = self.integer(0, DType::I32);
            for (position, byte) in bytes.iter().enumerate() {
                let (byte, shift) =
                    (self.value(byte), self.integer(8 * position as i64, DType::I32));
                let wide = self.cast(&byte, DType::U8, DType::I32);
                let placed = self.binary(BinaryOp::ShiftLeft, DType::I32, &wide, &shift);
                words = self.binary(BinaryOp::Or, DType::I32, &words, &placed);
            }
            words
        })
    }

    /// One load, where the bytes are neighbours and the lanes share them or follow each other.
    fn load_words(&mut self, bytes: &[&Value]) -> Option<Name> {
        let Value::Load(access) = bytes.first()? else { return None };
        let after = |offset: i64| Access { index: access.index.clone() + offset, ..*access };
        let are_neighbours = (0..).zip(bytes).all(|(at, byte)| **byte == Value::Load(after(at)));
        if !are_neighbours || self.register(access, 0).is_some() || self.guard.is_some() {
            return None;
        }
        let is_inside = |count: usize| {
            self.is_always_inside(access) && self.is_always_inside(&after(count as i64 - 1))
        };
        match self.ramp(&access.index)? {
            (first, 0) if !self.mask.may_be_empty || is_inside(bytes.len()) => {
                let (address, kind) =
                    (self.address(access, &first), format!("i{}", 8 * bytes.len()));
                let mut word = self.read(access, format!("load {kind}, ptr {address}, align 1"));
                if bytes.len() < 4 {
                    word = self.function.compute(format!("zext {kind} {word} to i32"));
                }
                Some(self.splat("i32", &word))
            }
            (first, 4) if (bytes.len() == 4 && self.mask.lanes.is_none()) || is_inside(4) => {
                let (address, kind) = (self.address(access, &first), self.vector_of("i32"));
                let words = self.read(access, format!("load {kind}, ptr {address}, align 1"));
                if bytes.len() == 4 {
                    return Some(words);
                }
                let wanted = self.integer(low_bytes(bytes.len()), DType::I32);
                Some(self.binary(BinaryOp::And, DType::I32, &words, &wanted))
            }
            _ => None,
        }
    }
}

/// The byte whose sign this one flips.
fn before_flipping(byte: &Value) -> Option<&Value> {
    match byte {
        Value::Binary(BinaryOp::Xor, cast, bit) if bit.as_number()?.abs() == 128.0 => match &**cast
        {
            Value::Cast(_, source) if matches!(source.dtype(), DType::I8 | DType::U8) => {
                Some(source)
            }
            _ => None,
        },
        _ => None,
    }
}

/// A mask of so many bytes.
fn low_bytes(count: usize) -> i64 {
    (1 << (8 * count)) - 1
}
