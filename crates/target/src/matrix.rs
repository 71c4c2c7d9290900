//! The instructions that multiply and add several narrow numbers at once.

use tune_ir::DType::{self, BF16, F16, F32, I8, I16, U8};
use tune_ir::limits::HALF_PRODUCT_RUN;

use self::Bit::{Column as C, Row as R, Term as K};
use crate::hardware::{Cpu, Execution, Gpu, Isa, Target};

/// What each term of a sum multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Product {
    /// The types in which the factors are stored.
    pub factors: [DType; 2],
    /// The type that it may be rounded to.
    pub dtype: DType,
}

impl Product {
    /// The type in which such products are added up.
    pub fn sum(self) -> DType {
        if self.dtype.is_float() { F32 } else { DType::I32 }
    }

    pub fn is_of_bytes(self) -> bool {
        self.factors.iter().all(|factor| factor.is_byte())
    }

    /// The product of bytes once one factor has the other signedness.
    pub fn flipped(mut self, factor: usize) -> Product {
        self.factors[factor] = self.factors[factor].other_sign();
        self
    }

    /// How many of the wider factor fill 32 bits. Operands keep so many terms side by side.
    pub fn terms_per_word(self) -> i64 {
        4 / self.factors[0].bytes().max(self.factors[1].bytes()) as i64
    }
}

/// Adds `terms` products to each of its sums: `I32` ones for integers, and else `F32` ones.
#[derive(Debug, PartialEq)]
pub struct MatrixInstruction {
    pub name: &'static str,
    /// Each factor is one of these types. The two may change places.
    factors: [&'static [DType]; 2],
    /// The type that it rounds products to, unless they are exact.
    rounding: Option<DType>,
    pub terms: i64,
    /// About how many float32 multiply-adds, of a whole vector or warp, could run in its time.
    pub cost: f64,
    /// Where the threads of a warp hold its matrices. Without this, each thread or each lane of a
    /// vector has one sum, and its own terms.
    pub fragments: Option<Fragments>,
}

impl Eq for MatrixInstruction {}

/// What one bit of a thread's number, or of an element's number within a thread, selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bit {
    /// That bit of the row, the column or the term.
    Row(u8),
    Column(u8),
    Term(u8),
    /// Nothing: both threads hold the same elements.
    Shared,
}

/// How one matrix is spread over a warp. Both lists start with the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub lanes: [Bit; 5],
    pub elements: &'static [Bit],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragments {
    /// Rows by terms, and columns by terms.
    pub operands: [Fragment; 2],
    pub sums: Fragment,
    /// How many times the instruction is issued, each with its share of the terms.
    pub passes: usize,
    /// Whether the hardware keeps its layouts to itself. Operands are then loaded from evenly spaced
    /// rows, and only their sizes count here. Sums reach this layout by way of shared memory.
    pub is_opaque: bool,
}

impl Bit {
    /// 0 for a row's bit and 1 for a column's, and which of their bits it is.
    pub fn of_side(self) -> Option<(usize, usize)> {
        match self {
            R(bit) => Some((0, bit.into())),
            C(bit) => Some((1, bit.into())),
            K(_) | Bit::Shared => None,
        }
    }
}

impl Fragments {
    /// How many of a warp's threads lie along the rows of the sums, and along their columns.
    pub fn threads(&self) -> [i64; 2] {
        let rows = self.sums.lanes.iter().filter(|bit| matches!(bit, R(_))).count();
        [1 << rows, Gpu::WARP >> rows]
    }

    /// How many rows and how many columns of the sums one thread holds.
    pub fn own_sums(&self) -> [i64; 2] {
        let rows = self.sums.elements.iter().filter(|bit| matches!(bit, R(_))).count();
        [1 << rows, 1 << (self.sums.elements.len() - rows)]
    }
}

const fn per_lane(
    name: &'static str,
    factors: [&'static [DType]; 2],
    terms: i64,
    cost: f64,
) -> MatrixInstruction {
    MatrixInstruction { name, factors, rounding: None, terms, cost, fragments: None }
}

const BYTES: &[DType] = &[I8, U8];
const UP_TO_I16: &[DType] = &[I16, I8, U8];

type Row<Machine> = (fn(&Machine) -> bool, MatrixInstruction);

/// The fastest come first.
#[rustfmt::skip]
static ON_CPUS: &[Row<Cpu>] = &[
    (|cpu| cpu.isa.is_x86() && cpu.dot_product, per_lane("vpdpbusd", [&[U8], &[I8]], 4, 1.0)),
    (|cpu| cpu.isa.is_x86() && cpu.dot_product, per_lane("vpdpwssd", [UP_TO_I16; 2], 2, 1.0)),
    // It does not add to a sum, so an addition follows.
    (|cpu| cpu.isa.is_x86(), per_lane("vpmaddwd", [UP_TO_I16; 2], 2, 1.3)),
    (|cpu| cpu.isa == Isa::Simd128, per_lane("i32x4.dot_i16x8_s", [UP_TO_I16; 2], 2, 1.3)),
    (|cpu| cpu.has_feature("avx512bf16"), per_lane("vdpbf16ps", [&[BF16]; 2], 2, 1.0)),
    (|cpu| cpu.has_feature("dotprod"), per_lane("sdot", [&[I8]; 2], 4, 1.0)),
    (|cpu| cpu.has_feature("dotprod"), per_lane("udot", [&[U8]; 2], 4, 1.0)),
    (|cpu| cpu.has_feature("i8mm"), per_lane("usdot", [&[U8], &[I8]], 4, 1.0)),
    // Each lane has two runs of multiply-adds in halves. Four more instructions widen and add them.
    (|cpu| cpu.has_feature("fullfp16"), MatrixInstruction {
        rounding: Some(F16),
        ..per_lane("fmla.8h", [&[F16]; 2], 2 * HALF_PRODUCT_RUN as i64, HALF_PRODUCT_RUN as f64 + 4.0)
    }),
];

/// The layouts are those of "Matrix multiply-accumulate operation using mma instruction" in the PTX
/// manual. From Turing on, four neighbouring threads share a row, and each has one word of it.
const fn by_quads(
    first_term: u8,
    a: &'static [Bit],
    b: &'static [Bit],
    sums: &'static [Bit],
) -> Fragments {
    let (low, high) = (K(first_term), K(first_term + 1));
    Fragments {
        operands: [
            Fragment { lanes: [low, high, R(0), R(1), R(2)], elements: a },
            Fragment { lanes: [low, high, C(0), C(1), C(2)], elements: b },
        ],
        sums: Fragment { lanes: [C(1), C(2), R(0), R(1), R(2)], elements: sums },
        passes: 1,
        is_opaque: false,
    }
}

const M16N8K8: Fragments = by_quads(1, &[K(0), R(3)], &[K(0)], &[C(0), R(3)]);
const M16N8K16: Fragments = by_quads(1, &[K(0), R(3), K(3)], &[K(0), K(3)], &[C(0), R(3)]);
const BYTE_M8N8K16: Fragments = by_quads(2, &[K(0), K(1)], &[K(0), K(1)], &[C(0)]);
const BYTE_M16N8K32: Fragments =
    by_quads(2, &[K(0), K(1), R(3), K(4)], &[K(0), K(1), K(4)], &[C(0), R(3)]);

/// On Volta, four groups of eight threads each multiply their own matrices, and here those are the
/// quarters of 16 x 16. It is issued twice, so that a thread loads 16 bytes of a row at once.
const M8N8K4_TWICE: Fragments = Fragments {
    operands: [
        Fragment { lanes: [R(0), R(1), Bit::Shared, R(3), R(2)], elements: &[K(0), K(1), K(2)] },
        Fragment { lanes: [C(0), C(1), C(3), Bit::Shared, C(2)], elements: &[K(0), K(1), K(2)] },
    ],
    sums: Fragment { lanes: [R(0), C(1), C(3), R(3), R(2)], elements: &[C(0), R(1), C(2)] },
    passes: 2,
    is_opaque: false,
};

/// Of `wmma`'s shapes this has the fewest rows, so one row of a small image fills them.
const BYTE_M8N32K16: Fragments = Fragments {
    operands: [
        Fragment { lanes: [K(2), K(3), R(0), R(1), R(2)], elements: &[K(0), K(1)] },
        Fragment { lanes: [C(0), C(1), C(2), C(3), C(4)], elements: &[K(0), K(1), K(2), K(3)] },
    ],
    sums: Fragment { lanes: [C(3), C(4), R(0), R(1), R(2)], elements: &[C(0), C(1), C(2)] },
    passes: 1,
    is_opaque: true,
};

const fn per_warp(
    name: &'static str,
    factors: &'static [DType],
    terms: i64,
    cost: f64,
    fragments: Fragments,
) -> MatrixInstruction {
    MatrixInstruction { fragments: Some(fragments), ..per_lane(name, [factors; 2], terms, cost) }
}

/// Tensor Cores have about eight times the float32 rate for halves, and sixteen times for bytes.
#[rustfmt::skip]
static ON_GPUS: &[Row<Gpu>] = &[
    (|gpu| gpu.arch >= 80, per_warp("mma.m16n8k16", &[F16], 16, 8.0, M16N8K16)),
    (|gpu| gpu.arch >= 80, per_warp("mma.m16n8k16", &[BF16], 16, 8.0, M16N8K16)),
    (|gpu| gpu.arch >= 80, per_warp("mma.m16n8k32", BYTES, 32, 8.0, BYTE_M16N8K32)),
    (|gpu| gpu.arch >= 80, per_warp("mma.m16n8k8", &[BF16], 8, 4.0, M16N8K8)),
    (|gpu| gpu.arch >= 75, per_warp("mma.m16n8k8", &[F16], 8, 4.0, M16N8K8)),
    (|gpu| gpu.arch >= 75, per_warp("mma.m8n8k16", BYTES, 16, 2.0, BYTE_M8N8K16)),
    (|gpu| gpu.arch >= 72, per_warp("wmma.m8n32k16", &[I8], 16, 8.0, BYTE_M8N32K16)),
    (|gpu| gpu.arch >= 72, per_warp("wmma.m8n32k16", &[U8], 16, 8.0, BYTE_M8N32K16)),
    // Later GPUs run it slowly, and only for schedules that were made for Volta.
    (|gpu| gpu.arch >= 70, per_warp("mma.m8n8k4", &[F16], 8, 8.0, M8N8K4_TWICE)),
    (|gpu| gpu.arch >= 61, per_lane("dp4a", [BYTES; 2], 4, 1.0)),
];

impl MatrixInstruction {
    fn takes(&self, Product { factors: [a, b], dtype }: Product) -> bool {
        let [first, second] = self.factors;
        let fits = |a, b| first.contains(&a) && second.contains(&b);
        (fits(a, b) || fits(b, a)) && self.rounding.is_none_or(|rounding| rounding == dtype)
    }

    /// How many times as fast as float32 it multiplies.
    pub fn speedup(&self) -> f64 {
        let sums = self.fragments.map_or(1, |fragments| 1 << fragments.sums.elements.len());
        (sums * self.terms) as f64 / self.cost
    }
}

fn rows_for<Machine>(
    rows: &'static [Row<Machine>],
    machine: &Machine,
    product: Product,
) -> impl Iterator<Item = &'static MatrixInstruction> {
    let rows = rows.iter().filter(move |(is_on, it)| it.takes(product) && is_on(machine));
    rows.map(|(_, instruction)| instruction)
}

impl Cpu {
    /// Its fastest instruction for a sum of such products.
    pub fn matrix_instruction(&self, product: Product) -> Option<&'static MatrixInstruction> {
        rows_for(ON_CPUS, self, product).next()
    }
}

impl Gpu {
    /// Its instructions for a sum of such products, the fastest first.
    pub fn matrix_instructions(
        &self,
        product: Product,
    ) -> impl Iterator<Item = &'static MatrixInstruction> {
        rows_for(ON_GPUS, self, product)
    }
}

impl Target {
    /// Its fastest instruction for a sum of such products.
    pub fn matrix_instruction(&self, product: Product) -> Option<&'static MatrixInstruction> {
        match self.execution() {
            Execution::Threads(cpu) => cpu.matrix_instruction(product),
            Execution::Simt(gpu) => gpu.matrix_instructions(product).next(),
        }
    }
}
