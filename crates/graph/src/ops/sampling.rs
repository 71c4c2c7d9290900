//! Reading images between their pixels, at places that are known only at run time.
//!
//! Each axis gets a table of taps and one of weights, and one sum then joins the axes.

use tune_ir::{BinaryOp, DType, Interval, MathFn, ReduceOp, Size};

use crate::{Graph, Index, Interpolation, Limit, Result, Scalar, View, ensure, sizes, with};

/// What a tap beyond the edge reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    Zero,
    Edge,
    /// A mirror image, about the middle of the last pixel or else about its far side.
    Mirror {
        about_middle: bool,
    },
}

/// How regions of interest are pooled.
#[derive(Clone, Copy, Debug)]
pub struct Regions {
    /// The rows and columns of each result.
    pub bins: [i64; 2],
    /// Along each side of a bin. With none, there is about one for each pixel.
    pub samples: Option<i64>,
    pub scale: f64,
    /// Whether a pixel's middle is at a half, and a region may be under a pixel wide.
    pub is_half_pixel: bool,
    /// `Sum` for the mean, or `Max`.
    pub op: ReduceOp,
}

/// Places are clamped to this, so that whole numbers near them are exact.
const FAR: f64 = 4e6;

impl Outside {
    fn inside(self, place: Scalar, extent: &Scalar) -> Scalar {
        let Outside::Mirror { about_middle } = self else { return place.clamp(0.0, extent - 1.0) };
        let margin = if about_middle { 0.0 } else { 0.5 };
        let span = (extent - 1.0 + 2.0 * margin).max(f64::from(f32::MIN_POSITIVE));
        &span - ((place + margin).binary(BinaryOp::FloorMod, &span * 2.0) - &span).abs() - margin
    }
}

impl Graph {
    /// The pixel and the weight of each tap around some places, with the taps as one more axis.
    fn taps(
        &mut self,
        places: &View,
        extent: Size,
        interpolation: Interpolation,
        outside: Outside,
    ) -> Result<[View; 2]> {
        let offsets: &[f64] = match interpolation {
            Interpolation::Nearest => &[0.0],
            Interpolation::Linear => &[0.0, 1.0],
            Interpolation::Cubic(_) => &[-1.0, 0.0, 1.0, 2.0],
        };
        let (offsets, extent) = (
            self.floats(places.dtype, &[offsets.len() as i64], offsets)?,
            View::of_size(extent, places.dtype),
        );
        let places = places.unsqueeze(&[-1])?;
        let taps = self.elementwise([&places, &offsets], |[place, offset]| {
            place.clamp(-FAR, FAR).call(MathFn::Floor) + offset
        })?;
        let weights = self.elementwise([&places, &taps, &extent], |[place, tap, extent]| {
            let distance = (place - &tap).abs();
            let weight = match interpolation {
                Interpolation::Nearest => distance.like(1.0),
                Interpolation::Linear => (distance.like(1.0) - distance).max(0.0),
                Interpolation::Cubic(a) => {
                    let near = (&distance * (a + 2.0) - (a + 3.0)) * &distance * &distance + 1.0;
                    let far = (((&distance - 5.0) * &distance + 8.0) * &distance - 4.0) * a;
                    distance.is_above(1.0).select(far, near)
                }
            };
            let is_inside = tap.is_above(-1.0).binary(BinaryOp::And, tap.is_below(extent));
            if outside == Outside::Zero { is_inside.select(weight, 0.0) } else { weight }
        })?;
        Ok([
            self.elementwise([&taps, &extent], |[tap, extent]| {
                outside.inside(tap, &extent).round_even().cast(DType::I32)
            })?,
            weights,
        ])
    }

    /// [`Graph::resample`] at a vector of places. Nearest ones are whole numbers.
    pub fn resample_at(
        &mut self,
        x: &View,
        axis: usize,
        places: &View,
        interpolation: Interpolation,
    ) -> Result<View> {
        ensure!(
            x.dtype != DType::Bool || interpolation == Interpolation::Nearest,
            "interpolation needs numbers, not {}",
            x.dtype
        );
        let [taps, weights] = self.taps(places, x.shape[axis], interpolation, Outside::Edge)?;
        if interpolation == Interpolation::Nearest {
            return self.take(x, &taps.squeeze(&[1])?, axis);
        }
        let x = self.cast(x, if x.dtype.is_float() { x.dtype } else { DType::F32 })?;
        let weights = self.cast(&weights, x.dtype)?;
        let count = taps.extent(1)?;
        self.map(&with(&x.shape, axis, places.elements()), |at| {
            let term = |tap: i64| {
                let entry = [at[axis].clone(), tap.into()];
                x.at(&with(at, axis, Index::clamped(taps.at(&entry), x.shape[axis])))
                    * weights.at(&entry)
            };
            (1..count).fold(term(0), |sum, tap| sum + term(tap))
        })
    }

    /// Reads `[batch, channel, spatial axes..]` at a grid of `[batch, places.., axis]`. The grid's last axis
    /// lists the spatial axes backwards, and runs from -1 to 1 across the image.
    pub fn grid_sample(
        &mut self,
        [x, grid]: [&View; 2],
        interpolation: Interpolation,
        outside: Outside,
        aligns_corners: bool,
    ) -> Result<View> {
        let (rank, fault) = (x.rank().saturating_sub(2), || {
            format!("a grid of {:?} does not fit {:?}", grid.shape, x.shape)
        });
        ensure!(
            rank > 0 && grid.rank() == x.rank() && grid.shape[rank + 1] == rank as i64,
            "{}",
            fault()
        );
        ensure!(
            x.dtype.is_float() && grid.dtype.is_float(),
            "the image and the grid must be floats"
        );
        let grid = self.conform(grid, &with(&grid.shape, 0, x.shape[0]), fault)?;
        let mut tables = Vec::new();
        for (axis, &extent) in x.shape[2..].iter().enumerate() {
            let operands = [
                &grid.pick(rank + 1, (rank - 1 - axis) as i64)?,
                &View::of_size(extent, grid.dtype),
            ];
            let places = self.elementwise(operands, |[share, extent]| {
                let place = if aligns_corners {
                    (share + 1.0) / 2.0 * (extent - 1.0)
                } else {
                    ((share + 1.0) * extent - 1.0) / 2.0
                };
                if interpolation == Interpolation::Nearest { place.round_even() } else { place }
            })?;
            let [taps, weights] = self.taps(&places, extent, interpolation, outside)?;
            tables.push([taps, self.cast(&weights, x.dtype)?]);
        }
        let shape = [&x.shape[..2], &grid.shape[1..=rank]].concat();
        self.reduce(
            ReduceOp::Sum,
            &shape,
            &vec![tables[0][0].shape[rank + 1]; rank],
            |at, steps| {
                let entries = steps
                    .iter()
                    .map(|step| [&at[..1], &at[2..], std::slice::from_ref(step)].concat());
                let entries: Vec<_> = tables.iter().zip(entries).collect();
                let pixel = entries
                    .iter()
                    .zip(&x.shape[2..])
                    .map(|(([taps, _], entry), extent)| Index::clamped(taps.at(entry), *extent));
                let pixel = x.at(&[&at[..2], &pixel.collect::<Vec<_>>()].concat());
                entries.iter().fold(pixel, |term, ([_, weights], entry)| term * weights.at(entry))
            },
        )
    }

    /// Pools regions of `[batch, channel, row, column]`. `corners` is `[region, 4]`, with columns first,
    /// and `images` says which of the batch each region is in.
    pub fn align_regions(
        &mut self,
        [x, corners, images]: [&View; 3],
        how: Regions,
    ) -> Result<View> {
        let ([batch, channels, height, width], [count]) = (x.dimensions()?, images.dimensions()?);
        let corners = self.conform(corners, &sizes![count, 4], || {
            format!("regions of {:?} do not fit {count} indices", corners.shape)
        })?;
        ensure!(
            x.dtype.is_float() && x.dtype == corners.dtype,
            "the image and the regions must be floats of one type"
        );
        let images = self.checked_indices(images, &[batch])?;
        let [down, across] =
            [(1, height, how.bins[0]), (0, width, how.bins[1])].map(|(side, extent, bins)| {
                self.region_taps(
                    [&corners.pick(1, side)?, &corners.pick(1, side + 2)?],
                    extent,
                    bins,
                    how,
                )
            });
        let ([rows, row_weights], [columns, column_weights]) = (down?, across?);
        let shape = sizes![count, channels, how.bins[0], how.bins[1]];
        self.reduce(
            how.op,
            &shape,
            &[&rows.shape[2..], &columns.shape[2..]].concat(),
            |at, steps| {
                let [down, across] = [0, 1].map(|side| {
                    [&[at[0].clone(), at[2 + side].clone()], &steps[2 * side..][..2]].concat()
                });
                let image = Index::clamped(images.at(&at[..1]), batch);
                let pixel = x.at(&[
                    image,
                    at[1].clone(),
                    Index::clamped(rows.at(&down), height),
                    Index::clamped(columns.at(&across), width),
                ]);
                pixel * (row_weights.at(&down) * column_weights.at(&across))
            },
        )
    }

    /// Along one axis, as `[region, bin, sample, tap]`.
    fn region_taps(
        &mut self,
        [start, end]: [&View; 2],
        extent: Size,
        bins: i64,
        how: Regions,
    ) -> Result<[View; 2]> {
        let (dtype, shift) = (start.dtype, if how.is_half_pixel { 0.5 } else { 0.0 });
        let start = self.elementwise([start], |[start]| start * how.scale - shift)?;
        let step = self.elementwise([&start, end], |[start, end]| {
            let length = end * how.scale - shift - start;
            (if how.is_half_pixel { length } else { length.max(1.0) }) / bins as f64
        })?;
        let samples = self.elementwise([&step], |[step]| {
            how.samples.map_or(step.call(MathFn::Ceil), |it| step.like(it as f64))
        })?;
        let most = match how.samples {
            Some(samples) => samples.into(),
            None => {
                let widest = self.reduce_axes(ReduceOp::Max, &samples, &[0])?;
                let widest = self.elementwise([&widest], |[it]| it.max(1.0))?;
                // A region may overhang the image, but not by several times its size.
                let limit = Limit::Checked(Interval::new(1, 4 * extent.bound() / bins + 4));
                self.size_of(&widest, "the number of samples in a bin", limit)?
            }
        };
        let shape = sizes![start.elements(), bins, most];
        let [bin, sample] = [1, 2].map(|axis| self.map(&shape, |at| at[axis].expr().cast(dtype)));
        let (bin, sample) = (bin?, sample?);
        let [start, step, samples] = [start, step, samples].map(|it| it.along(0, 3));
        let (samples, size) = (samples?, View::of_size(extent, dtype));
        // A bin with fewer samples repeats its last, which changes no maximum.
        let places = self.elementwise(
            [&start?, &step?, &samples, &bin, &sample],
            |[start, step, samples, bin, sample]| {
                start + bin * &step + (sample.min(&samples - 1.0) + 0.5) * step / samples.max(1.0)
            },
        )?;
        let shares = self.elementwise(
            [&places, &samples, &sample, &size],
            |[place, samples, sample, extent]| {
                let is_lost = place
                    .is_below(-1.0)
                    .binary(BinaryOp::Or, place.is_above(extent))
                    .binary(BinaryOp::Or, samples.is_below(1.0));
                let share = if how.op == ReduceOp::Sum {
                    sample.is_below(&samples).select(samples.reciprocal(), 0.0)
                } else {
                    place.like(1.0)
                };
                is_lost.select(place.like(0.0), share)
            },
        )?;
        let places =
            self.elementwise([&places, &size], |[place, extent]| place.clamp(0.0, extent - 1.0))?;
        let [taps, weights] = self.taps(&places, extent, Interpolation::Linear, Outside::Edge)?;
        Ok([taps, self.binary(BinaryOp::Mul, &weights, &shares.unsqueeze(&[-1])?)?])
    }
}
