//! Has a warp's threads compute their dot products together.
//!
//! A schedule only says what each thread sums: `c[i, j] += dot(a[i, ..], b[j, ..])`, over its tile. If
//! the threads that share a row in the instruction read the same `a`, and those that share a column
//! the same `b`, then the instruction computes just those sums. Which rows of the tensors these are
//! does not matter, so pixels of a convolution serve as well as rows of a matrix. Only an opaque
//! instruction needs them evenly spaced. Any other dot product stays as it is.

use tune_ir::{BinaryOp, ReduceOp};
use tune_target::{Bit, Fragment, Gpu, MatrixInstruction};

use super::opaque_sums;
use crate::loops::{
    Access, Dot, Index, LoadKind, Loop, LoopKind, Memory, OperandLoad, Program, Ranges, Stmt,
    Value, Var, WarpProduct, evaluate,
};

const LANE_BITS: usize = Gpu::WARP.ilog2() as usize;
/// A thread has no registers for more.
const MAX_SUMS: i64 = 256;

pub(super) fn multiply_by_warps(body: &Stmt, program: &mut Program, gpu: &Gpu) -> Stmt {
    let [threads, 1, 1] = program.gpu_launch(body).block else { return body.clone() };
    if threads % Gpu::WARP != 0 || threads > gpu.threads_per_block as i64 {
        return body.clone();
    }
    let joined = |program: &Program, may_be_opaque| {
        Warps { program, gpu, threads, may_be_opaque, ranges: program.ranges() }
            .statement(body, None)
    };
    opaque_sums::distribute(joined(program, true), program, gpu)
        .unwrap_or_else(|| joined(program, false))
}

struct Warps<'a> {
    program: &'a Program,
    gpu: &'a Gpu,
    threads: i64,
    may_be_opaque: bool,
    ranges: Ranges,
}

/// How far a step moves in an operand, and in the thread's sums.
#[derive(Clone, Copy, Default)]
struct Move {
    operand: i64,
    sum: i64,
}

/// Where one factor's fragments lie.
struct Side {
    /// The first term of the warp's first row.
    first: Access,
    term_stride: i64,
    /// For each bit of a fragment's row.
    bits: [Move; LANE_BITS],
    fragments: Vec<Move>,
    is_flipped: bool,
}

impl Warps<'_> {
    /// Looks only where all threads take part.
    fn statement(&mut self, statement: &Stmt, mut thread: Option<Var>) -> Stmt {
        match (statement, thread) {
            (Stmt::For(Loop { var, kind: LoopKind::Thread(axis), .. }, _), _) => {
                // A shared stage's loop over the threads takes the place of its host's.
                if *axis > 0 || self.program.extent(*var) != self.threads {
                    return statement.clone();
                }
                thread = Some(*var);
            }
            (Stmt::If { conditions, .. }, Some(thread))
                if conditions.iter().any(|test| test.uses(thread) || test.reads_data()) =>
            {
                return statement.clone();
            }
            (Stmt::For(..), Some(thread)) => {
                if let Some(product) = self.tile(statement, thread) {
                    return product;
                }
            }
            _ => {}
        }
        statement.map_children(|child| self.statement(child, thread))
    }

    /// The product that a nest of loops over a thread's sums is part of.
    fn tile(&mut self, mut statement: &Stmt, thread: Var) -> Option<Stmt> {
        let mut loops = Vec::new();
        while let Stmt::For(header, body) = statement {
            matches!(header.kind, LoopKind::Serial | LoopKind::Unrolled).then_some(())?;
            loops.push(header.var);
            statement = body;
        }
        let Stmt::Store(sum, value) = statement else { return None };
        let term = match value {
            Value::Binary(BinaryOp::Add, so_far, term) if **so_far == Value::Load(sum.clone()) => {
                term
            }
            whole => whole,
        };
        let Value::Dot(dot) = term else { return None };
        let Dot { product, factors } = &**dot;
        let count =
            loops.iter().fold(1i64, |count, var| count.saturating_mul(self.program.extent(*var)));
        let moves_sum = |var: &Var| sum.index.stride(*var).is_some_and(|stride| stride != 0);
        if !self.is_own(sum)
            || sum.index.uses(thread)
            || !loops.iter().all(moves_sum)
            || count > MAX_SUMS
        {
            return None;
        }
        let fits = |it: &&MatrixInstruction| it.terms == factors[0].len() as i64;
        let mut instructions: Vec<_> =
            self.gpu.matrix_instructions(*product).filter(fits).collect();
        // Only a schedule that was made for an opaque one fits it, and so any later GPU can check that.
        instructions.sort_by_key(|it| it.fragments.is_none_or(|it| !it.is_opaque));
        let mut ways = instructions.into_iter().flat_map(|it| [(it, [0, 1]), (it, [1, 0])]);
        let (instruction, fragments, sides, operands) = ways.find_map(|(instruction, order)| {
            let fragments =
                instruction.fragments.filter(|it| self.may_be_opaque || !it.is_opaque)?;
            let mut side =
                |it: usize| self.side(&factors[order[it]], it, fragments.sums, sum, &loops, thread);
            let sides = [side(0)?, side(1)?];
            let loads = |it: usize| match fragments.is_opaque {
                true => self.opaque_loads(&sides[it], fragments.operands[it]),
                false => Some(self.loads(&sides[it], fragments.operands[it], thread)),
            };
            let operands = [loads(0)?, loads(1)?];
            Some((instruction, fragments, sides, operands))
        })?;
        // Otherwise some loop moves both factors, or neither.
        let reads = |side: usize, var: &Var| factors[side][0].any_var(&mut |used| used == *var);
        if loops.iter().any(|var| reads(0, var) == reads(1, var)) {
            return None;
        }

        let first_sum = at_start(sum, &loops);
        let within = offsets(
            fragments
                .sums
                .elements
                .iter()
                .filter_map(|bit| bit.of_side().map(|(side, bit)| sides[side].bits[bit].sum)),
        );
        let mut sums = Vec::new();
        for row in &sides[0].fragments {
            for column in &sides[1].fragments {
                sums.extend(within.iter().map(|own| moved(&first_sum, row.sum + column.sum + own)));
            }
        }
        let flips = sides.map(|side| side.is_flipped);
        let clear =
            |sum: &Access| Stmt::Store(sum.clone(), Value::identity(ReduceOp::Sum, sum.dtype));
        let cleared: Vec<Stmt> = sums.iter().filter(|_| term == value).map(clear).collect();
        let product = Stmt::Multiply(WarpProduct { instruction, operands, flips, sums }.into());
        Some(Stmt::block(cleared.into_iter().chain([product])))
    }

    fn is_own(&self, access: &Access) -> bool {
        matches!(self.program.buffer(access.buffer).memory, Memory::Local | Memory::Accumulator)
    }

    /// A factor as the rows (side 0) or the columns of the instruction, if threads read it so.
    fn side(
        &mut self,
        terms: &[Value],
        side: usize,
        sums: Fragment,
        sum: &Access,
        loops: &[Var],
        thread: Var,
    ) -> Option<Side> {
        let terms: Vec<(&Access, bool)> = terms.iter().map(stored_term).collect::<Option<_>>()?;
        let [(first, is_flipped), (second, _), ..] = terms[..] else { return None };
        let term_stride = (second.index.clone() - &first.index).as_constant()?;
        let is_even = |(term, number): (&(&Access, bool), i64)| {
            *term == (&moved(first, number * term_stride), is_flipped)
        };
        if !terms.iter().zip(0..).all(is_even) || self.is_own(first) || first.index.reads_data() {
            return None;
        }
        let own_bit = |bit: &Bit| bit.of_side().filter(|it| it.0 == side).map(|it| it.1);
        let mut bits = [Move::default(); LANE_BITS];
        for (lane, stride) in sums.lanes.iter().zip(self.lane_strides(&first.index, thread)?) {
            match own_bit(lane) {
                Some(bit) => bits[bit].operand = stride,
                None => (stride == 0).then_some(())?,
            }
        }
        let mut steps = Vec::new();
        for &var in loops.iter().filter(|var| first.index.uses(**var)) {
            let step = Move { operand: first.index.stride(var)?, sum: sum.index.stride(var)? };
            steps.push((step, self.program.extent(var)));
        }
        // The nearest rows go in one fragment.
        steps.sort_by_key(|(step, _)| step.operand.abs());
        for bit in sums.elements.iter().filter_map(own_bit) {
            let (step, extent) = steps.iter_mut().find(|(_, extent)| extent % 2 == 0)?;
            bits[bit] = *step;
            (*step, *extent) = (Move::default().plus(*step, 2), *extent / 2);
        }
        let fragments = steps.iter().fold(vec![Move::default()], |so_far, (step, extent)| {
            (0..*extent)
                .flat_map(|pass| so_far.iter().map(move |it| it.plus(*step, pass)))
                .collect()
        });
        let warp = self.ranges.div(&thread.into(), Gpu::WARP) * Gpu::WARP;
        let first =
            self.ranges.replacing(thread, warp, |at| at.simplify_access(&at_start(first, loops)));
        Some(Side { first, term_stride, bits, fragments, is_flipped })
    }

    /// What each bit of a thread's number in its warp adds to an index, if that is always the same.
    fn lane_strides(&self, index: &Index, thread: Var) -> Option<[i64; LANE_BITS]> {
        let (own, _) = index.partition(|atom, _| atom.any_var(&mut |var| var == thread));
        (!own.any_var(&mut |var| var != thread)).then_some(())?;
        let at = |number: i64| evaluate(&own, &|_| number);
        let strides = std::array::from_fn(|bit| at(1 << bit) - at(0));
        let lanes = offsets(strides);
        let is_linear = |number: i64| {
            let lane = number % Gpu::WARP;
            at(number) == at(number - lane) + lanes[lane as usize]
        };
        (0..self.threads).all(is_linear).then_some(strides)
    }

    /// The widest loads that give a thread its part of each fragment.
    fn loads(&self, side: &Side, fragment: Fragment, thread: Var) -> Vec<OperandLoad> {
        let element_bytes = side.first.dtype.bytes() as i64;
        let (per_word, per_vector) =
            (Gpu::WORD_BYTES / element_bytes, Gpu::VECTOR_BYTES / element_bytes);
        let stride = |bit: &Bit| match *bit {
            Bit::Row(bit) | Bit::Column(bit) => side.bits[usize::from(bit)].operand,
            Bit::Term(bit) => side.term_stride << bit,
            Bit::Shared => 0,
        };
        let (in_word, of_word) = fragment.elements.split_at(per_word.ilog2() as usize);
        let (in_word, within) =
            (offsets(in_word.iter().map(stride)), offsets(of_word.iter().map(stride)));
        let starts = side.fragments.iter().map(|it| it.operand);
        let words: Vec<i64> =
            starts.flat_map(|start| within.iter().map(move |it| start + it)).collect();
        let lanes = fragment.lanes.each_ref().map(stride);
        let access = |lanes: &[i64], offset: i64| {
            let index = self.by_lane(lanes, thread) + &side.first.index + offset;
            Access { index, ..side.first }
        };

        let is_shared = self.program.buffer(side.first.buffer).memory == Memory::Shared;
        let is_by_quads = is_shared && matches!(fragment.lanes[0], Bit::Term(_));
        let is_transposed = side.term_stride != 1;
        let vectors = match is_transposed {
            false => Some([lanes[2], lanes[3], lanes[4]]),
            true => (per_word == 2 && lanes[2..] == [1, 2, 4])
                .then(|| [1, 2, 4].map(|terms| terms * side.term_stride)),
        };
        let together = |words: &[i64]| {
            let steps: Vec<i64> =
                (0..words.len().ilog2()).map(|bit| words[1 << bit] - words[0]).collect();
            let is_even =
                offsets(steps.clone()).iter().zip(words).all(|(it, word)| words[0] + it == *word);
            let matrices = vectors.filter(|_| is_by_quads && is_even).and_then(|vectors| {
                let row = access(&[&vectors[..], &steps].concat(), words[0]);
                row.index
                    .is_multiple_of(per_vector)
                    .then_some((LoadKind::Matrices { is_transposed }, row))
            });
            let (kind, first) = matrices.or_else(|| {
                let is_run =
                    words.iter().zip(0..).all(|(word, it)| *word == words[0] + it * per_word);
                let first = access(&lanes, words[0]);
                (is_run
                    && !is_transposed
                    && first.index.is_multiple_of(words.len() as i64 * per_word))
                .then_some((LoadKind::Vector, first))
            })?;
            Some(OperandLoad { kind, words: words.len(), accesses: vec![first] })
        };
        let (mut loads, mut left) = (Vec::new(), &words[..]);
        while let [word, ..] = left {
            let widest = [4, 2, 1].into_iter().find_map(|count| together(left.get(..count)?));
            let load = widest.unwrap_or_else(|| OperandLoad {
                kind: LoadKind::Elements,
                words: 1,
                accesses: in_word.iter().map(|element| access(&lanes, word + element)).collect(),
            });
            left = &left[load.words..];
            loads.push(load);
        }
        loads
    }

    /// One load for each fragment, if its lines are evenly spaced and aligned in shared memory.
    fn opaque_loads(&self, side: &Side, fragment: Fragment) -> Option<Vec<OperandLoad>> {
        let row_bits = fragment.lanes.iter().filter_map(|bit| bit.of_side()).count();
        let (row_stride, is_transposed) = (side.bits[0].operand, side.term_stride != 1);
        let (stride, line) = match is_transposed {
            true => (side.term_stride, 1 << row_bits),
            false => (row_stride, Gpu::VECTOR_BYTES),
        };
        let buffer = self.program.buffer(side.first.buffer);
        let is_matrix = buffer.memory == Memory::Shared
            && !buffer.staging.is_swizzled
            && (0..row_bits).all(|bit| side.bits[bit].operand == row_stride << bit)
            && (row_stride == 1 || !is_transposed)
            && stride >= line
            && stride % Gpu::VECTOR_BYTES == 0;
        let load = |start: &Move| {
            let first = moved(&side.first, start.operand);
            first.index.is_multiple_of(line.min(Gpu::VECTOR_BYTES)).then(|| OperandLoad {
                kind: LoadKind::Fragment { is_transposed, stride },
                words: (1 << fragment.elements.len()) / Gpu::WORD_BYTES as usize,
                accesses: vec![first],
            })
        };
        is_matrix.then(|| side.fragments.iter().map(load).collect())?
    }

    /// The sum of the strides of the bits that are set in the thread's number.
    fn by_lane(&self, strides: &[i64], thread: Var) -> Index {
        let (mut sum, mut lower) = (Index::default(), 1);
        for run in strides.chunk_by(|low, high| *high == 2 * low) {
            let field = self.ranges.modulo(&self.ranges.div(&thread.into(), lower), 1 << run.len());
            sum.add_multiple(&field, run[0]);
            lower <<= run.len();
        }
        sum
    }
}

impl Move {
    fn plus(self, step: Move, times: i64) -> Move {
        Move { operand: self.operand + times * step.operand, sum: self.sum + times * step.sum }
    }
}

/// The load that a term is, and whether it is a byte that `FS` gave the other signedness.
fn stored_term(term: &Value) -> Option<(&Access, bool)> {
    match term {
        Value::Load(access) => Some((access, false)),
        Value::Binary(BinaryOp::Xor, cast, mask) => match (&**cast, &**mask) {
            (Value::Cast(to, byte), Value::Int(128 | -128, _)) if to.is_byte() => match &**byte {
                Value::Load(it) if it.dtype.is_byte() && it.dtype != *to => Some((it, true)),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

/// For each number, the sum of the strides of its set bits.
fn offsets(strides: impl IntoIterator<Item = i64>) -> Vec<i64> {
    strides.into_iter().fold(vec![0], |lower, stride| {
        lower.iter().copied().chain(lower.iter().map(|offset| offset + stride)).collect()
    })
}

fn moved(access: &Access, offset: i64) -> Access {
    Access { index: access.index.clone() + offset, ..*access }
}

/// The access in the first pass of loops that move it by fixed strides.
fn at_start(access: &Access, loops: &[Var]) -> Access {
    let (_, index) =
        access.index.partition(|atom, _| atom.any_var(&mut |var| loops.contains(&var)));
    Access { index, ..*access }
}
