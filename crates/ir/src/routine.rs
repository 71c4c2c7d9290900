//! Steps of a network that are no tensor expression: fixed algorithms, which are never tuned.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::{Array, BinaryOp, DType, Expr, ReduceOp, Size, Symbol};

/// What a routine does with each run of elements along its axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// The `I32` positions of the `count` largest or smallest elements, in order. NaN is above
    /// every number, and of equal elements the first comes first.
    TopPositions {
        count: Size,
        largest: bool,
    },
    RunningSum {
        exclusive: bool,
        reverse: bool,
    },
    /// Replaces each index outside `-extent..extent` by the nearest position, and counts those.
    /// A run has one index for each extent.
    ClampIndices {
        extents: Vec<Size>,
    },
    /// How many of one run of `Bool` are true, and then their positions, all as `I32`.
    TruePositions,
    /// A copy of one run in which each of `count` updates has replaced, or joined, the element at its
    /// position, in turn. The `I32` positions and the updates are two more operands.
    Scatter {
        count: Size,
        op: Option<ReduceOp>,
    },
    /// Which boxes non-maximum suppression keeps, given those that may be kept, best first. The next
    /// operand has four `F32` rows for each run: the low corners' coordinates, and the high ones'. The
    /// last has the most boxes to keep and the greatest overlap, as `F32`.
    Suppress,
}

/// An algorithm along the middle axis of a dense first operand, which is not of halves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub algorithm: Algorithm,
    pub dtype: DType,
    pub shape: [Size; 3],
}

impl Routine {
    pub fn name(&self) -> &'static str {
        match self.algorithm {
            Algorithm::TopPositions { .. } => "top_k",
            Algorithm::RunningSum { .. } => "cumulative_sum",
            Algorithm::ClampIndices { .. } => "clamp_indices",
            Algorithm::TruePositions => "non_zero",
            Algorithm::Scatter { .. } => "scatter",
            Algorithm::Suppress => "non_max_suppression",
        }
    }

    pub fn elements(&self) -> Size {
        self.shape.iter().product()
    }

    /// The type and the elements of each.
    pub fn operands(&self) -> Vec<(DType, Size)> {
        let first = (self.dtype, self.elements());
        match self.algorithm {
            Algorithm::Scatter { count, .. } => {
                vec![first, (DType::I32, count), (self.dtype, count)]
            }
            Algorithm::Suppress => {
                vec![first, (DType::F32, self.elements() * 4), (DType::F32, 2.into())]
            }
            _ => vec![first],
        }
    }

    pub fn result(&self) -> (DType, [Size; 3]) {
        match (&self.algorithm, self.shape) {
            (Algorithm::TopPositions { count, .. }, [outer, _, inner]) => {
                (DType::I32, [outer, *count, inner])
            }
            (Algorithm::TruePositions, [outer, length, inner]) => {
                (DType::I32, [outer, length + 1, inner])
            }
            _ => (self.dtype, self.shape),
        }
    }

    pub fn sizes_mut(&mut self) -> impl Iterator<Item = &mut Size> {
        let own = match &mut self.algorithm {
            Algorithm::TopPositions { count, .. } | Algorithm::Scatter { count, .. } => {
                std::slice::from_mut(count)
            }
            Algorithm::ClampIndices { extents } => extents,
            _ => &mut [],
        };
        self.shape.iter_mut().chain(own)
    }

    /// In the order of their numbers.
    pub fn symbols(&self) -> Vec<Symbol> {
        let all: BTreeSet<Symbol> =
            self.clone().sizes_mut().flat_map(|size| size.symbols()).collect();
        all.into_iter().collect()
    }

    /// With a value for each symbol.
    pub fn at(&self, values: &[i64]) -> Routine {
        let mut routine = self.clone();
        routine.sizes_mut().for_each(|size| *size = size.at(values).into());
        routine
    }

    /// The reference result of one whose sizes are fixed. It shares no code with the kernels.
    pub fn evaluate(&self, operands: &[Array]) -> Array {
        let (x, (dtype, shape)) = (&operands[0], self.result());
        let shape = shape.map(Size::bound);
        match &self.algorithm {
            Algorithm::TopPositions { count, largest } => {
                let positions = |run: Vec<usize>| {
                    let mut order: Vec<usize> = (0..run.len()).collect();
                    order.sort_by(|a, b| match largest {
                        true => compare(x, run[*b], run[*a]),
                        false => compare(x, run[*a], run[*b]),
                    });
                    order[..count.bound() as usize]
                        .iter()
                        .map(|position| *position as i64)
                        .collect()
                };
                Array::from_i64(dtype, &shape, self.for_each_run(positions))
            }
            &Algorithm::RunningSum { exclusive, reverse } if dtype.is_float() => {
                let add = |sum: f64, at| dtype.round(sum + x.f64_at(at));
                let sums = self.for_each_run(|run| running_sums(run, exclusive, reverse, add));
                Array::from_f64(dtype, &shape, sums)
            }
            &Algorithm::RunningSum { exclusive, reverse } => {
                let add = |sum: i64, at| sum.wrapping_add(x.i64_at(at));
                let sums = self.for_each_run(|run| running_sums(run, exclusive, reverse, add));
                Array::from_i64(dtype, &shape, sums)
            }
            Algorithm::ClampIndices { extents } => {
                let extents = Size::bounds(extents);
                let clamp = |(at, extent): (usize, &i64)| match dtype.widen(x.i64_at(at)) {
                    index if index < i128::from(-extent) => 0,
                    index => index.min(i128::from(extent - 1)) as i64,
                };
                let run = |run: Vec<usize>| run.into_iter().zip(&extents).map(clamp).collect();
                Array::from_i64(dtype, &shape, self.for_each_run(run))
            }
            Algorithm::TruePositions => {
                let found: Vec<i64> =
                    (0..shape[1] - 1).filter(|at| x.i64_at(*at as usize) != 0).collect();
                let all = [found.len() as i64].into_iter().chain(found).chain(std::iter::repeat(0));
                Array::from_i64(dtype, &shape, all.take(shape[1] as usize))
            }
            Algorithm::Scatter { count, op } => {
                let mut values: Vec<Expr> =
                    (0..shape[1] as usize).map(|at| x.literal(at)).collect();
                for update in 0..count.bound() as usize {
                    let (slot, new) = (
                        &mut values[operands[1].i64_at(update) as usize],
                        operands[2].literal(update),
                    );
                    let joined =
                        |op: BinaryOp| slot.clone().binary(op, new.clone()).literal_at(&[]);
                    *slot = op.map(ReduceOp::combiner).and_then(joined).unwrap_or(new);
                }
                Array::from_literals(dtype, &shape, &values)
            }
            Algorithm::Suppress => {
                Array::from_i64(dtype, &shape, self.for_each_run(|run| suppress(&run, operands)))
            }
        }
    }

    /// The result's elements, from those that `work` gives for the flat indices of each run.
    fn for_each_run<T: Copy + Default>(&self, work: impl Fn(Vec<usize>) -> Vec<T>) -> Vec<T> {
        let [outer, length, inner] = self.shape.map(|extent| extent.bound() as usize);
        let result_length = self.result().1[1].bound() as usize;
        let mut result = vec![T::default(); outer * result_length * inner];
        for run in 0..outer * inner {
            let index = |length, position| (run / inner * length + position) * inner + run % inner;
            let values = work((0..length).map(|position| index(length, position)).collect());
            for (position, value) in values.into_iter().enumerate() {
                result[index(result_length, position)] = value;
            }
        }
        result
    }
}

fn compare(x: &Array, a: usize, b: usize) -> Ordering {
    if !x.dtype.is_float() {
        return x.dtype.widen(x.i64_at(a)).cmp(&x.dtype.widen(x.i64_at(b)));
    }
    let (a, b) = (x.f64_at(a), x.f64_at(b));
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

fn running_sums<T: Copy + Default>(
    run: Vec<usize>,
    exclusive: bool,
    reverse: bool,
    add: impl Fn(T, usize) -> T,
) -> Vec<T> {
    let (mut sums, mut sum) = (vec![T::default(); run.len()], T::default());
    for step in 0..run.len() {
        let position = if reverse { run.len() - 1 - step } else { step };
        let next = add(sum, run[position]);
        (sums[position], sum) = (if exclusive { sum } else { next }, next);
    }
    sums
}

fn suppress(run: &[usize], operands: &[Array]) -> Vec<i64> {
    let (most, threshold) = (operands[2].f64_at(0), operands[2].f64_at(1) as f32);
    let corners = |place: usize| {
        [0, 1, 2, 3].map(|row| operands[1].f64_at(4 * run[0] + row * run.len() + place) as f32)
    };
    let overlaps = |a: [f32; 4], b: [f32; 4]| {
        let [height, width] =
            [0, 1].map(|axis| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]));
        let area = |it: [f32; 4]| (it[2] - it[0]) * (it[3] - it[1]);
        height > 0.0
            && width > 0.0
            && height * width / (area(a) + area(b) - height * width) > threshold
    };
    let mut kept: Vec<[f32; 4]> = Vec::new();
    let decide = |(place, at): (usize, &usize)| {
        let is_kept = operands[0].i64_at(*at) != 0
            && (kept.len() as f64) < most
            && !kept.iter().any(|it| overlaps(*it, corners(place)));
        kept.extend(is_kept.then(|| corners(place)));
        i64::from(is_kept)
    };
    run.iter().enumerate().map(decide).collect()
}
