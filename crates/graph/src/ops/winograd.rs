//! Winograd's F(2, 3) and F(4, 3) as alternatives to a convolution with windows of 3.
//!
//! It transforms along one or two axes, each by one small sum. The windows along any other axes are
//! summed as they are.

use std::ops::Range;

use tune_ir::{DType, Expr, ReduceOp, Size, Table};

use super::window::channels_last;
use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Padding, Result, View, Window, with};

/// The transforms cost in proportion to `inputs + outputs` channels, and the products that they
/// save to `inputs * outputs`. This is the least ratio at which they may pay.
const MIN_CHANNEL_RATIO: i64 = 8;
/// With fewer tiles, reading the enlarged weights costs more than the products saved.
const MIN_TILES: i64 = 9;
/// With this many large tiles, small ones are not worth the time to tune.
const AMPLE_TILES: i64 = 64;

/// A third would double the weights again, and multiply the rounding errors.
const MOST_AXES: usize = 2;

type Matrix = &'static [&'static [f64]];

struct Algorithm {
    /// The side of an output tile.
    side: i64,
    stride: i64,
    input: Matrix,
    weights: Matrix,
    output: Matrix,
}

const SMALL: Algorithm = Algorithm {
    side: 2,
    stride: 1,
    input: &[
        &[1.0, 0.0, -1.0, 0.0],
        &[0.0, 1.0, 1.0, 0.0],
        &[0.0, -1.0, 1.0, 0.0],
        &[0.0, 1.0, 0.0, -1.0],
    ],
    weights: &[&[1.0, 0.0, 0.0], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0.0, 0.0, 1.0]],
    output: &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, -1.0]],
};

const LARGE: Algorithm = Algorithm {
    side: 4,
    stride: 1,
    input: &[
        &[4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
        &[0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
        &[0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
        &[0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
        &[0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
        &[0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
    ],
    weights: &[
        &[1.0 / 4.0, 0.0, 0.0],
        &[-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        &[-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        &[1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        &[1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        &[0.0, 0.0, 1.0],
    ],
    output: &[
        &[1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
        &[0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
        &[0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
        &[0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
    ],
};

/// F(2, 2) for the two outer taps, on the even pixels. The middle tap reads the odd ones as they are.
const STRIDED: Algorithm = Algorithm {
    side: 2,
    stride: 2,
    input: &[
        &[1.0, 0.0, -1.0, 0.0, 0.0],
        &[0.0, 0.0, 1.0, 0.0, 0.0],
        &[0.0, 0.0, -1.0, 0.0, 1.0],
        &[0.0, 1.0, 0.0, 0.0, 0.0],
        &[0.0, 0.0, 0.0, 1.0, 0.0],
    ],
    weights: &[
        &[1.0, 0.0, 0.0],
        &[1.0, 0.0, 1.0],
        &[0.0, 0.0, 1.0],
        &[0.0, 1.0, 0.0],
        &[0.0, 1.0, 0.0],
    ],
    output: &[&[1.0, 1.0, 0.0, 1.0, 0.0], &[0.0, 1.0, 1.0, 0.0, 1.0]],
};

impl Algorithm {
    /// The last axes along which it can take the windows' place.
    fn axes(&self, windows: &[Window]) -> Vec<usize> {
        let suits = |it: &Window| (it.size, it.stride, it.dilation) == (3, self.stride, 1);
        let mut axes: Vec<usize> =
            (0..windows.len()).filter(|axis| suits(&windows[*axis])).collect();
        axes.split_off(axes.len().saturating_sub(MOST_AXES))
    }

    /// How many tiles cover an extent.
    fn tiles(&self, extent: Size) -> Size {
        extent.div_ceil(self.side)
    }

    /// The batch and the spatial extents of a result of `shape`, in tiles along `axes`.
    fn grid(&self, shape: &[Size], axes: &[usize]) -> Vec<Size> {
        let mut grid = shape[..shape.len() - 1].to_vec();
        axes.iter().for_each(|axis| grid[axis + 1] = self.tiles(grid[axis + 1]));
        grid
    }
}

impl Graph {
    /// Adds variants of `direct`, an ungrouped convolution of `x`, where they may be faster.
    pub(super) fn offer_winograd(
        &mut self,
        direct: &View,
        x: &View,
        weights: &View,
        windows: &[Window],
    ) -> Result<()> {
        let (axes, algorithms) = match (LARGE.axes(windows), STRIDED.axes(windows)) {
            (axes, _) if !axes.is_empty() => (axes, &[&SMALL, &LARGE][..]),
            // Along one axis it would save only a sixth of the products.
            (_, axes) if axes.len() == MOST_AXES => (axes, &[&STRIDED][..]),
            _ => return Ok(()),
        };
        let (axes, filters) = (&axes[..], direct.extent(1)?);
        let (channels, largest) =
            (x.extent(1)?, [x, direct, weights].map(|it| it.elements().bound()));
        let suits = [x.dtype, weights.dtype] == [DType::F32; 2]
            && self.is_constant(weights)
            && !self.is_constant(x)
            && filters * channels >= MIN_CHANNEL_RATIO * (filters + channels)
            && largest.iter().all(|elements| *elements < i64::from(i32::MAX) / 16);
        let stored = direct.move_axis(1, -1)?;
        let Some(node) = self.dense_node(&stored).filter(|_| suits) else { return Ok(()) };

        let tiles = |algorithm: &Algorithm| {
            algorithm.grid(&stored.shape, axes).iter().product::<Size>().bound()
        };
        let layer = self.dag.note(node).layer.clone();
        for &algorithm in algorithms {
            let is_strided = algorithm.stride > 1;
            let is_outdone =
                !is_strided && algorithm.side < LARGE.side && tiles(&LARGE) >= AMPLE_TILES;
            if tiles(algorithm) < MIN_TILES || is_outdone {
                continue;
            }
            self.begin_layer(&layer.name, &format!("winograd{}", algorithm.side));
            let variant = self.winograd((algorithm, axes), x, weights, windows, &stored.shape)?;
            let same_shape = |other: &tune_ir::TensorId| {
                self.dag.tensors[other.0].sizes() == self.dag.tensors[node.0].sizes()
            };
            let variant = self.dense_node(&variant).filter(same_shape);
            if let Some(variant) = variant {
                let note = &mut self.dag.notes[variant.0];
                note.is_later_variant = is_strided || [axes.len(), windows.len()] != [2, 2];
                note.is_long_shot = is_strided;
                self.dag.notes[node.0].variants.push(variant);
            }
        }
        self.begin_layer(&layer.name, &layer.operator);
        Ok(())
    }

    /// The convolution's result, of `shape` with channels last.
    fn winograd(
        &mut self,
        (algorithm, axes): (&Algorithm, &[usize]),
        x: &View,
        weights: &View,
        windows: &[Window],
        shape: &[Size],
    ) -> Result<View> {
        let (side, count, rank) = (algorithm.side, axes.len(), windows.len());
        let (span, step) = (algorithm.input.len() as i64, side * algorithm.stride);
        let others: Vec<usize> = (0..rank).filter(|axis| !axes.contains(axis)).collect();
        let (grid, spans) = (algorithm.grid(shape, axes), vec![Size::from(span); count]);
        let (mut amounts, mut padded_grid) = (vec![(Size::ZERO, Size::ZERO); 2], grid.clone());
        for (axis, window) in windows.iter().enumerate() {
            let reach = match axes.contains(&axis) {
                true => (grid[axis + 1] - 1) * step + span,
                false => {
                    padded_grid[axis + 1] = (grid[axis + 1] - 1) * window.stride + window.span();
                    padded_grid[axis + 1]
                }
            };
            amounts.push((window.before, reach - window.before - x.shape[axis + 2]));
        }
        let zero = Padding::Fill(View::scalar(0.0, x.dtype));
        let padded = self.pad_in_order(x, &amounts, &zero, channels_last(1, rank))?;
        // From here on, a tensor's axes are those within a tile, the grid's, and the channels.
        let channel = count + 1 + rank;
        let tiles = padded.reindex(&[&spans[..], &padded_grid, &[x.shape[1]]].concat(), |at| {
            let mut positions = at[count + 1..channel].to_vec();
            for (within, axis) in axes.iter().enumerate() {
                positions[*axis] = &positions[*axis] * step + &at[within];
            }
            [&[at[count].clone(), at[channel].clone()], &positions[..]].concat()
        })?;
        let data = self.transform(&tiles, algorithm.input, 0..count)?;
        let taps = axes.iter().chain(&others).map(|axis| axis + 2);
        let filters = weights.transpose(&taps.chain([1, 0]).collect::<Vec<_>>())?;
        let filters = self.transform(&filters, algorithm.weights, 0..count)?;

        let products = [&spans[..], &grid, &[shape[rank + 1]]].concat();
        let loops =
            Loops::anchor(&products, ReduceOp::Sum, &filters.shape[count..=rank], Order::Verbatim);
        let products = self.add(loops, |at| {
            let (at, step) = at.split_at(channel + 1);
            let mut source = with(at, channel, step[others.len()].clone());
            for (axis, tap) in others.iter().zip(step) {
                let (window, position) = (windows[*axis], &mut source[count + 1 + axis]);
                *position = &*position * window.stride + tap * window.dilation;
            }
            data.at(&source) * filters.at(&[&at[..count], step, &at[channel..]].concat())
        })?;
        let by_tile: Vec<usize> = (count..channel).chain(0..count).chain([channel]).collect();
        let tiles =
            self.transform(&products.transpose(&by_tile)?, algorithm.output, rank + 1..channel)?;
        self.add(Loops::map(shape, Order::Verbatim), |at| {
            let mut source = at[..=rank].to_vec();
            for axis in axes {
                source[axis + 1] = &at[axis + 1] / side;
                source.push(&at[axis + 1] % side);
            }
            tiles.at(&[&source[..], &at[rank + 1..]].concat())
        })
    }

    /// Multiplies by `matrix` along each of `axes` in turn.
    fn transform(&mut self, tiles: &View, matrix: Matrix, axes: Range<usize>) -> Result<View> {
        let extents = [matrix.len() as i64, matrix[0].len() as i64];
        let entry = |at: &[i64]| matrix[at[0] as usize][at[1] as usize] as f32;
        let table = Table::new(&extents, |at| Expr::Float(entry(at).into(), DType::F32));
        let table = self.add(Loops::map(&extents, Order::Verbatim), |_| table.expr())?;
        let mut result = tiles.clone();
        for axis in axes {
            let shape = with(&result.shape, axis, extents[0]);
            let loops = Loops::anchor(&shape, ReduceOp::Sum, &extents[1..], Order::Verbatim);
            result = self.add(loops, |at| {
                let (step, at) = (&at[shape.len()], &at[..shape.len()]);
                result.at(&with(at, axis, step.clone()))
                    * table.at(&[at[axis].clone(), step.clone()])
            })?;
        }
        Ok(result)
    }
}
