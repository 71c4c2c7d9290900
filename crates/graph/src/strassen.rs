//! Strassen's algorithm as an alternative to a product with constant weights.
//!
//! Each level makes seven products of halves in place of eight. Rows are halved into even and odd
//! ones, so that a block of neighbouring rows needs no others. Terms and columns are cut in the middle.

use tune_ir::limits::MAX_RANK;
use tune_ir::{BinaryOp, DType, Expr, ReduceOp, Size, Source, Table, Tensor, TensorId};

use crate::dag::{Role, stage};
use crate::draft::{Draft, Entry};
use crate::rewrite::{axes_in, exprs, simplify};
use crate::{Index, with};

pub(crate) const MOST_LEVELS: usize = 2;
/// By level, the least rows. With fewer, reading the enlarged weights costs more than the products saved.
const MIN_ROWS: [i64; MOST_LEVELS] = [64, 192];
/// The sums cost in proportion to `terms + columns`, and the products that they save to
/// `terms * columns`. These are the least ratios at which they may pay.
const MIN_RATIO: [i64; MOST_LEVELS] = [96, 192];
/// The floats in the widest vector of any CPU, of which each part of the columns must have whole ones.
const LANES: i64 = 16;

const PRODUCTS: i64 = 7;
/// For each product, the signs with which the four quarters of a matrix take part in it, by rows.
type Signs = [[i8; 4]; PRODUCTS as usize];
const DATA: Signs = [
    [1, 0, 0, 1],
    [0, 0, 1, 1],
    [1, 0, 0, 0],
    [0, 0, 0, 1],
    [1, 1, 0, 0],
    [-1, 0, 1, 0],
    [0, 1, 0, -1],
];
const WEIGHTS: Signs = [
    [1, 0, 0, 1],
    [1, 0, 0, 0],
    [0, 1, 0, -1],
    [-1, 0, 1, 0],
    [0, 0, 0, 1],
    [1, 1, 0, 0],
    [0, 0, 1, 1],
];
const RESULTS: Signs = [
    [1, 0, 0, 1],
    [0, 0, 1, -1],
    [0, 1, 0, 1],
    [1, 0, 1, 0],
    [-1, 1, 0, 0],
    [0, 0, 0, 1],
    [1, 0, 0, 0],
];

impl Draft {
    /// Returns whether the task has a product that is large enough for so many levels.
    pub fn multiply_by_strassen(&mut self, levels: usize) -> bool {
        let is_anchor = |entry: &Entry| {
            entry.role == Role::Anchor && !entry.is_constant && entry.tensor.compute().is_some()
        };
        let Some(position) = self.entries.iter().rposition(is_anchor) else { return false };
        let Some([data, weights]) = self.large_product(position, levels) else { return false };
        let (mut grid, parts) = (self.entries[position].tensor.axis_extents(), 1 << levels);
        let [columns, terms] = [0, 1].map(|at| grid[grid.len() - 2 + at] / parts);
        grid.truncate(grid.len() - 2);
        let Some(row) = grid.iter().rposition(|extent| extent % parts == 0) else { return false };
        grid[row] /= parts;
        self.cut_results(position, row, levels);

        let mut stages = Stages { draft: self, position, levels };
        let data_at = |[rows, halves]: [Index; 2], at: &[Index]| {
            let (place, term) = at.split_at(grid.len());
            let mut axes = with(place, row, &place[row] * parts + rows);
            axes.extend([0.into(), halves * terms + &term[0]]);
            data.substituted(&exprs(&axes))
        };
        let weight_at = |[halves, sides]: [Index; 2], at: &[Index]| {
            let mut axes = vec![Index::from(0); grid.len()];
            axes.extend([sides * columns + &at[1], halves * terms + &at[0]]);
            weights.substituted(&exprs(&axes))
        };
        let data = stages.transform(&DATA, false, &[&grid[..], &[terms]].concat(), data_at);
        let weights = stages.transform(&WEIGHTS, true, &[terms, columns], weight_at);
        let shape = [&vec![PRODUCTS; levels][..], &grid, &[columns]].concat();
        let products = stages.sum(&shape, &[terms], false, |at| {
            let (outer, [column, term]) = at.split_last_chunk().expect("it has both");
            let (term, column) = (std::slice::from_ref(term), std::slice::from_ref(column));
            load(data, &[outer, term]) * load(weights, &[&at[..levels], term, column])
        });
        stages.combine(products, grid.split_at(row + 1), columns);
        true
    }

    /// The loads of activations and of weights, if the stage is a float32 product whose last axis is
    /// the columns.
    fn large_product(&self, position: usize, levels: usize) -> Option<[Expr; 2]> {
        let tensor = &self.entries[position].tensor;
        let (compute, rank) = (tensor.compute()?, tensor.shape.len());
        let (&[.., columns], &[terms]) = (&tensor.shape[..], &tensor.axis_extents()[rank..]) else {
            return None;
        };
        let (Expr::Binary(BinaryOp::Mul, a, b), ReduceOp::Sum) =
            (&compute.body, compute.reduction.as_ref()?.op)
        else {
            return None;
        };
        let is_constant = |load: &Expr| match load {
            Expr::Load(read, _) => Some(self.entries[read.0].is_constant),
            _ => None,
        };
        let [data, weights] = match [is_constant(a)?, is_constant(b)?] {
            [false, true] => [a, b],
            [true, false] => [b, a],
            _ => return None,
        }
        .map(|load| Expr::clone(load));
        let (all_rows, parts) = (tensor.elements() / columns, 1 << levels);
        // Narrow weights would be stored wide again.
        let is_wide = |entry: &Entry| {
            entry.tensor.source != Source::Constant || entry.tensor.dtype == DType::F32
        };
        let suits = tensor.dtype == DType::F32
            && self.entries[..position].iter().all(is_wide)
            && axes_in(std::slice::from_ref(&weights)) == [rank - 1, rank]
            && !axes_in(std::slice::from_ref(&data)).contains(&(rank - 1))
            && [terms % parts, columns % (parts * LANES)] == [0; 2]
            && rank + 2 * levels + 2 <= MAX_RANK
            && all_rows >= MIN_ROWS[levels - 1]
            && terms * columns >= MIN_RATIO[levels - 1] * (terms + columns)
            && (all_rows.max(terms) * columns).max(all_rows * terms) < i64::from(i32::MAX) / 4;
        suits.then_some([data, weights])
    }

    /// Gives the product and its epilogue an axis for each halving, so that a tile can hold every part.
    fn cut_results(&mut self, product: usize, row: usize, levels: usize) {
        let old = self.entries[product].tensor.shape.clone();
        let (column, parts, halvings) = (old.len() - 1, 1 << levels, vec![2; levels]);
        let cut = |(axis, extent): (usize, &i64)| match axis {
            _ if axis == row => [&[extent / parts], &halvings[..]].concat(),
            _ if axis == column => [&halvings[..], &[extent / parts]].concat(),
            _ => vec![*extent],
        };
        let digits: Vec<Vec<i64>> = old.iter().enumerate().map(cut).collect();
        let shape = digits.concat();
        for position in product..self.entries.len() {
            let Entry { tensor, is_constant, .. } = &self.entries[position];
            if tensor.shape != old || *is_constant || tensor.compute().is_none() {
                continue;
            }
            let reduced = tensor.axis_extents().split_off(old.len());
            let mut new = Index::axes(&[&shape[..], &reduced].concat()).into_iter();
            let join = |extents: &Vec<i64>| {
                Index::flatten(&new.by_ref().take(extents.len()).collect::<Vec<_>>(), extents)
            };
            let mut values: Vec<Index> = digits.iter().map(join).collect();
            values.extend(new);
            self.reshape(position, (&Size::list(&shape), &Size::list(&reduced)), &values, |at| {
                at.iter()
                    .zip(&digits)
                    .flat_map(|(index, extents)| index.unflatten(extents))
                    .collect()
            });
        }
    }
}

/// Inserts stages before the product, which is at `position`.
struct Stages<'a> {
    draft: &'a mut Draft,
    position: usize,
    levels: usize,
}

impl Stages<'_> {
    fn insert(&mut self, tensor: Tensor, role: Role, is_constant: bool) -> TensorId {
        let node = self.draft.entries[self.position].node;
        self.draft.insert(self.position, Entry { tensor, node, role, is_constant, is_kept: false });
        self.position += 1;
        TensorId(self.position - 1)
    }

    fn sum(
        &mut self,
        shape: &[i64],
        reduced: &[i64],
        is_constant: bool,
        term: impl FnOnce(&[Index]) -> Expr,
    ) -> TensorId {
        self.insert(sum_of(shape, reduced, term), Role::Anchor, is_constant)
    }

    /// The signs as a table of `[product, 2, 2]`.
    fn table(&mut self, signs: &Signs) -> TensorId {
        let shape = [PRODUCTS, 2, 2];
        let sign = |at: &[i64]| signs[at[0] as usize][(2 * at[1] + at[2]) as usize];
        let table = Table::new(&shape, |at| Expr::Float(sign(at).into(), DType::F32));
        self.insert(stage(DType::F32, Size::list(&shape), None, &[], table.expr()), Role::Map, true)
    }

    /// An operand's sums, of shape `[7 for each level, rest..]`. `element` is given the part of the
    /// matrix along each of its two sides, and the position within the part.
    fn transform(
        &mut self,
        signs: &Signs,
        is_constant: bool,
        rest: &[i64],
        element: impl Fn([Index; 2], &[Index]) -> Expr,
    ) -> TensorId {
        let (table, levels, mut last) = (self.table(signs), self.levels, None);
        for level in 0..levels {
            // The halvings of later levels wait between the products and the rest.
            let waiting = vec![2; 2 * (levels - level - 1)];
            let shape = [&vec![PRODUCTS; level + 1][..], &waiting, rest].concat();
            last = Some(self.sum(&shape, &[2, 2], is_constant, |at| {
                let (at, quarter) = at.split_at(shape.len());
                let source = match last {
                    Some(last) => load(last, &[&at[..level], quarter, &at[level + 1..]]),
                    None => {
                        let halvings = [quarter, &at[1..=waiting.len()]].concat();
                        let part = |side: usize| {
                            halvings
                                .chunks(2)
                                .fold(0.into(), |part: Index, pair| part * 2 + &pair[side])
                        };
                        element([part(0), part(1)], &at[1 + waiting.len()..])
                    }
                };
                source * load(table, &[&at[level..=level], quarter])
            }));
        }
        last.expect("there is a level")
    }

    /// Adds up the products, the last level's first. The last sum takes the place of the plain product.
    /// The rows' halvings go between the two parts of the grid.
    fn combine(&mut self, products: TensorId, (grid, inner): (&[i64], &[i64]), columns: i64) {
        let (table, levels, mut last) = (self.table(&RESULTS), self.levels, products);
        for level in (0..levels).rev() {
            let halvings = vec![2; levels - level];
            let shape =
                [grid, &vec![PRODUCTS; level], &halvings, inner, &halvings, &[columns]].concat();
            let sums = sum_of(&shape, &[PRODUCTS], |at| {
                let (place, at) = at.split_at(grid.len());
                let (outer, at) = at.split_at(level);
                let (rows, at) = at.split_at(halvings.len());
                let (within, at) = at.split_at(inner.len());
                let (sides, at) = at.split_at(halvings.len());
                let (column, product) = at.split_at(1);
                let source = match last == products {
                    true => load(last, &[outer, product, place, within, column]),
                    false => load(
                        last,
                        &[place, outer, product, &rows[1..], within, &sides[1..], column],
                    ),
                };
                source * load(table, &[product, &rows[..1], &sides[..1]])
            });
            match level {
                0 => self.draft.entries[self.position].tensor = sums,
                _ => last = self.insert(sums, Role::Anchor, false),
            }
        }
    }
}

fn sum_of(shape: &[i64], reduced: &[i64], term: impl FnOnce(&[Index]) -> Expr) -> Tensor {
    let extents = [shape, reduced].concat();
    let body = simplify(&term(&Index::axes(&extents)), &extents);
    stage(DType::F32, Size::list(shape), Some(ReduceOp::Sum), &Size::list(reduced), body)
}

fn load(tensor: TensorId, indices: &[&[Index]]) -> Expr {
    Expr::Load(tensor, exprs(&indices.concat()))
}
