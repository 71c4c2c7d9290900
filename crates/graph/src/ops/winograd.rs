//! Winograd's F(2, 3) and F(4, 3) as alternatives to a 3 x 3 convolution of stride 1.
//!
//! Each two-dimensional transform is two small sums, one along each axis of a tile.

use tune_ir::{DType, Expr, ReduceOp, Table};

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

type Matrix = &'static [&'static [f64]];

struct Algorithm {
    /// The side of an output tile.
    side: i64,
    input: Matrix,
    weights: Matrix,
    output: Matrix,
}

const SMALL: Algorithm = Algorithm {
    side: 2,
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

impl Algorithm {
    /// How many tiles cover an extent.
    fn tiles(&self, extent: i64) -> i64 {
        (extent + self.side - 1) / self.side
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
        let Ok([batch, filters, height, width]) = direct.dimensions() else { return Ok(()) };
        let is_plain = |window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1);
        let suits = windows.iter().all(is_plain)
            && [x.dtype, weights.dtype] == [DType::F32; 2]
            && self.is_constant(weights)
            && !self.is_constant(x)
            && filters * x.shape[1] >= MIN_CHANNEL_RATIO * (filters + x.shape[1])
            && x.elements().max(direct.elements()).max(weights.elements())
                < i64::from(i32::MAX) / 16;
        let stored = direct.move_axis(1, -1)?;
        let Some(node) = self.dense_node(&stored).filter(|_| suits) else { return Ok(()) };

        let tiles =
            |algorithm: &Algorithm| batch * algorithm.tiles(height) * algorithm.tiles(width);
        let layer = self.dag.note(node).layer.clone();
        for algorithm in [&SMALL, &LARGE] {
            let is_outdone = algorithm.side < LARGE.side && tiles(&LARGE) >= AMPLE_TILES;
            if tiles(algorithm) < MIN_TILES || is_outdone {
                continue;
            }
            self.begin_layer(&layer.name, &format!("winograd{}", algorithm.side));
            let variant = self.winograd(algorithm, x, weights, windows, &stored.shape)?;
            let same_shape = |other: &tune_ir::TensorId| {
                self.dag.tensors[other.0].shape == self.dag.tensors[node.0].shape
            };
            let variant = self.dense_node(&variant).filter(same_shape);
            self.dag.notes[node.0].variants.extend(variant);
        }
        self.begin_layer(&layer.name, &layer.operator);
        Ok(())
    }

    /// The convolution's result, of `shape` with channels last.
    fn winograd(
        &mut self,
        algorithm: &Algorithm,
        x: &View,
        weights: &View,
        windows: &[Window],
        shape: &[i64],
    ) -> Result<View> {
        let (side, span) = (algorithm.side, algorithm.side + 2);
        let (rows, columns) = (algorithm.tiles(shape[1]), algorithm.tiles(shape[2]));
        let margin = |axis: usize, tiles: i64| {
            (windows[axis].before, tiles * side + 2 - windows[axis].before - x.shape[axis + 2])
        };
        let amounts = [(0, 0), (0, 0), margin(0, rows), margin(1, columns)];
        let zero = Padding::Fill(View::scalar(0.0, x.dtype));
        let padded = self.pad_in_order(x, &amounts, &zero, channels_last(1, 2))?;
        let tiles = padded.reindex(&[span, span, shape[0], rows, columns, x.shape[1]], |at| {
            vec![at[2].clone(), at[5].clone(), &at[3] * side + &at[0], &at[4] * side + &at[1]]
        })?;
        let data = self.transform(&tiles, algorithm.input, 0)?;
        let filters = self.transform(&weights.transpose(&[2, 3, 1, 0])?, algorithm.weights, 0)?;

        let products = with(&data.shape, 5, shape[3]);
        let loops = Loops::anchor(&products, ReduceOp::Sum, &data.shape[5..], Order::Verbatim);
        let products = self.add(loops, |at| {
            data.at(&[&at[..5], &at[6..]].concat())
                * filters.at(&[0, 1, 6, 5].map(|n| at[n].clone()))
        })?;
        let tiles =
            self.transform(&products.transpose(&[2, 3, 4, 0, 1, 5])?, algorithm.output, 3)?;
        self.add(Loops::map(shape, Order::Verbatim), |at| {
            let (row, column) = (&at[1], &at[2]);
            tiles.at(&[
                at[0].clone(),
                row / side,
                column / side,
                row % side,
                column % side,
                at[3].clone(),
            ])
        })
    }

    /// Multiplies by `matrix` along `first` and then along the next axis.
    fn transform(&mut self, tiles: &View, matrix: Matrix, first: usize) -> Result<View> {
        let extents = [matrix.len() as i64, matrix[0].len() as i64];
        let entry = |at: &[i64]| matrix[at[0] as usize][at[1] as usize] as f32;
        let table = Table::new(&extents, |at| Expr::Float(entry(at).into(), DType::F32));
        let table = self.add(Loops::map(&extents, Order::Verbatim), |_| table.expr())?;
        let mut result = tiles.clone();
        for axis in [first, first + 1] {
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
