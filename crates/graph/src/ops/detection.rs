//! Operators whose results are as long as their data makes them.

use tune_ir::{Algorithm, BinaryOp, CompareOp, DType, Routine, Size};

use crate::{Graph, Index, Padding, Result, View, ensure, sizes, with};

impl Graph {
    /// The `I64` coordinates of flat positions in a tensor of `shape`, as `[axis, position]`.
    pub fn coordinates(&mut self, positions: &View, shape: &[Size]) -> Result<View> {
        let along = |axis: usize| {
            let stride =
                View::of_size(shape[axis + 1..].iter().product::<Size>().max(1), DType::I32);
            let extent = View::of_size(shape[axis].max(1), DType::I32);
            self.elementwise([positions, &stride, &extent], |[flat, stride, extent]| {
                let quotient = flat / stride;
                if axis == 0 { quotient } else { quotient.binary(BinaryOp::Rem, extent) }
                    .cast(DType::I64)
            })
        };
        let rows = (0..shape.len()).map(along).collect::<Result<Vec<_>>>()?;
        match rows.is_empty() {
            true => View::scalar(0.0, DType::I64).broadcast(&sizes![0, positions.elements()]),
            false => self.stack(&rows, 0),
        }
    }

    /// The elements along an axis at `I32` positions that are known to be inside it.
    pub fn take(&mut self, x: &View, positions: &View, axis: usize) -> Result<View> {
        self.map(&with(&x.shape, axis, positions.elements()), |at| {
            x.at(&with(at, axis, Index::clamped(positions.at(&at[axis..=axis]), x.shape[axis])))
        })
    }

    /// Of a vector: its distinct values, the first position of each, each element's position among
    /// them, and how often each occurs. Unless they are `sorted`, they are in order of first appearance.
    pub fn unique(&mut self, x: &View, sorted: bool) -> Result<[View; 4]> {
        let [length] = x.dimensions()?;
        let order = self.top_positions(x, 0, length, false)?;
        let rising = self.take(x, &order, 0)?;
        let is_first = self.map(&[length], |at| {
            let before = rising.at(&[Index::clamped((&at[0] - 1).expr(), length)]);
            at[0].below(1) | rising.at(at).compare(CompareOp::Ne, before)
        })?;
        let starts = self.true_positions(&is_first, length)?;
        let ends =
            self.pad(&starts, &[(-1, 1)], &Padding::Fill(View::of_size(length, DType::I32)))?;
        let (mut firsts, mut counts) =
            (self.take(&order, &starts, 0)?, self.binary(BinaryOp::Sub, &ends, &starts)?);
        let flags = self.cast(&is_first, DType::I32)?;
        let seen = self.cumulative_sum(&flags, 0, false, false)?;
        let mut groups = self.elementwise([&seen], |[seen]| seen - 1.0)?;
        if !sorted {
            let by_appearance = self.top_positions(&firsts, 0, starts.elements(), false)?;
            let numbers = self.positions(&starts.shape)?;
            let renumbered = self.scatter(&numbers, &by_appearance, &numbers, None)?;
            groups = self.take(&renumbered, &groups, 0)?;
            (firsts, counts) =
                (self.take(&firsts, &by_appearance, 0)?, self.take(&counts, &by_appearance, 0)?);
        }
        let inverse = self.scatter(&groups, &order, &groups, None)?;
        Ok([
            self.take(x, &firsts, 0)?,
            self.cast(&firsts, DType::I64)?,
            self.cast(&inverse, DType::I64)?,
            self.cast(&counts, DType::I64)?,
        ])
    }

    /// The batch, class and box of each that is kept, as `[kept, 3]`, best first within a class.
    ///
    /// `corners` is `[batch, box, 4]`, and has two opposite corners. `scores` and `is_candidate` are
    /// `[batch, class, box]`. `limits` are the most boxes of a class, and the greatest overlap.
    pub fn non_max_suppression(
        &mut self,
        corners: &View,
        [scores, is_candidate]: [&View; 2],
        limits: [&View; 2],
    ) -> Result<View> {
        let [batch, classes, count] = scores.dimensions()?;
        let fault =
            || format!("boxes of {:?} do not fit scores of {:?}", corners.shape, scores.shape);
        ensure!(
            corners.dtype.is_float() && scores.dtype.is_float(),
            "boxes and scores must be floats"
        );
        let corners = self.conform(corners, &sizes![batch, count, 4], fault)?;
        let corners = self.cast(&corners, DType::F32)?;
        let order = self.top_positions(scores, 2, count, true)?;
        let ranked = |at: &[Index]| Index::clamped(order.at(at), count);
        let rows = self.map(&sizes![batch, classes, 4, count], |at| {
            let place = ranked(&[at[0].clone(), at[1].clone(), at[3].clone()]);
            let [a, b] = [0, 2]
                .map(|corner| corners.at(&[at[0].clone(), place.clone(), &at[2] % 2 + corner]));
            at[2]
                .below(2)
                .select(a.clone().binary(BinaryOp::Min, b.clone()), a.binary(BinaryOp::Max, b))
        })?;
        let may_stay = self.map(&scores.shape, |at| is_candidate.at(&with(at, 2, ranked(at))))?;
        let most = self
            .known_size(&limits[0].only_element()?.element)
            .map_or(count, |most| most.max(0).min(count));
        let limits = limits
            .iter()
            .map(|it| self.cast(&it.reshape(&[1])?, DType::F32))
            .collect::<Result<Vec<_>>>()?;
        let limits = self.concat(&limits, 0)?;
        let routine = Routine {
            algorithm: Algorithm::Suppress,
            dtype: DType::Bool,
            shape: [batch * classes, count, Size::ONE],
        };
        let is_kept = self.apply(routine, &[&may_stay, &rows, &limits], &scores.shape)?;
        let kept = self.true_positions(&is_kept, batch * classes * most)?;
        let places = self.coordinates(&kept, &scores.shape)?;
        self.map(&sizes![kept.elements(), 3], |at| {
            let place = |axis: usize| {
                Index::clamped(
                    places.at(&[(axis as i64).into(), at[0].clone()]),
                    scores.shape[axis],
                )
            };
            let number = order.at(&[0, 1, 2].map(place)).cast(DType::I64);
            at[1].below(2).select(places.at(&[at[1].clone(), at[0].clone()]), number)
        })
    }
}
