//! Convolutions of any rank: grouped, dilated and transposed.

use tune_ir::{DType, Expr, ReduceOp};

use super::matmul::product;
use super::window::{channels_last, tap_positions};
use crate::graph::Loops;
use crate::layout::Order;
use crate::{Graph, Index, Result, View, Window, ensure, invalid, sizes};

/// The floats in the widest vector of any CPU.
const LANES: i64 = 16;

/// What an image is convolved with.
#[derive(Clone, Copy)]
pub struct Convolution<'a> {
    pub weights: &'a View,
    pub windows: &'a [Window],
    pub groups: i64,
    /// What the image is padded with.
    pub fill: f64,
}

impl Convolution<'_> {
    /// `channels` gives how many the image must have, from the weights' first two extents.
    fn check(self, x: &View, channels: impl Fn(i64, i64) -> i64) -> Result<()> {
        let Convolution { weights, windows, groups, .. } = self;
        let sizes: Vec<i64> = windows.iter().map(|window| window.size).collect();
        let shape = weights.extents()?;
        let fits = weights.rank() == x.rank()
            && shape.get(2..) == Some(&sizes)
            && groups > 0
            && !shape.contains(&0)
            && shape[0] % groups == 0
            && x.shape[1] == channels(shape[0], shape[1]);
        ensure!(fits, "weights of {:?} in {groups} groups do not fit {:?}", weights.shape, x.shape);
        Ok(())
    }
}

impl Graph {
    /// Convolves with weights of shape `[outputs, channels / groups, window..]`. Integers are
    /// summed as `I32`.
    pub fn convolve(&mut self, x: &View, convolution: Convolution) -> Result<View> {
        let Convolution { weights, windows, groups, fill } = convolution;
        let outputs = self.output_extents(x, windows)?;
        convolution.check(x, |_, depth| depth * groups)?;
        let (filters, depth) = (weights.extent(0)?, weights.extent(1)?);
        let per_group = filters / groups;

        let shape = [&sizes![x.shape[0], groups, per_group], &outputs[..]].concat();
        // Narrow groups cannot fill a vector, so they are stored with the group last.
        let is_interleaved = depth > 1
            && per_group < LANES
            && groups >= LANES
            && windows.iter().any(|window| window.before.range().high > 0);
        let (image, order, [group_step, member_step]) = if is_interleaved {
            let split = [&sizes![x.shape[0], groups, depth], &x.shape[2..]].concat();
            let image = x.reshape(&split)?.move_axis(1, 2)?.reshape(&x.shape)?;
            let order = [0].into_iter().chain(3..shape.len()).chain([2, 1]).collect();
            (image, Order::Given(order), [1, groups])
        } else {
            (x.clone(), channels_last(2, windows.len()), [depth, 1])
        };
        // A dense convolution reads single elements, so any layout of its input will do.
        let layout = if groups == 1 { Order::Follow } else { channels_last(1, windows.len()) };
        let padded = self.pad_for(&image, windows, View::scalar(fill, x.dtype), layout)?;
        let sums =
            self.add(Loops::anchor(&shape, ReduceOp::Sum, &weights.shape[1..], order), |at| {
                let (at, step) = at.split_at(shape.len());
                let channel = [at[0].clone(), &at[1] * group_step + &step[0] * member_step];
                let pixel = padded.at(&[
                    &channel[..],
                    &tap_positions(windows, &at[3..], &step[1..]),
                ]
                .concat());
                let weight = weights.at(&[&[&at[1] * per_group + &at[2]], step].concat());
                product(pixel, weight, [x.dtype, weights.dtype])
            })?;
        let result = sums.reshape(&[&sizes![x.shape[0], filters], &outputs[..]].concat())?;
        if groups == 1 && fill == 0.0 {
            self.offer_winograd(&result, x, weights, windows)?;
        }
        Ok(result)
    }

    /// The gradient of a convolution, with weights of shape `[channels, outputs / groups,
    /// window..]`. The windows' padding is cut from the result.
    ///
    /// Outputs at one phase of the stride use the same few taps, so this is an ordinary convolution
    /// with a filter for each phase, and no product has an inserted zero.
    pub fn convolve_transposed(&mut self, x: &View, convolution: Convolution) -> Result<View> {
        let Convolution { weights, windows, groups, .. } = convolution;
        convolution.check(x, |channels, _| channels)?;
        let (mut outputs, mut phased, mut shifts) = (Vec::new(), Vec::new(), Vec::new());
        for (window, &extent) in windows.iter().zip(&x.shape[2..]) {
            let before =
                window.before.fixed().ok_or_else(|| invalid!("its padding must not vary"))?;
            let count = (extent - 1) * window.stride + window.span() - before - window.after;
            let taps = (window.span() - 1) / window.stride + 1;
            let (first, last) =
                (before.div_euclid(window.stride), (count + before - 1) / window.stride);
            phased.push(Window::new(taps, 1, 1)?.padded(taps - 1 - first, last + 1 - extent)?);
            outputs.push(count);
            shifts.push(before.rem_euclid(window.stride));
        }
        let outputs = self.checked_shape(&outputs)?;
        let strides: Vec<i64> = windows.iter().map(|window| window.stride).collect();
        let filters = self.phase_filters(weights, windows, &phased, groups)?;
        let sums =
            self.convolve(x, Convolution { weights: &filters, windows: &phased, ..convolution })?;

        let per_group = weights.extent(1)?;
        let channels = [&[groups], &strides[..], &[per_group]].concat();
        sums.reindex(&[&sizes![x.shape[0], groups * per_group], &outputs[..]].concat(), |at| {
            let positions: Vec<Index> =
                at[2..].iter().zip(&shifts).map(|(at, shift)| at + *shift).collect();
            let (cells, phases): (Vec<Index>, Vec<Index>) = positions
                .iter()
                .zip(&strides)
                .map(|(at, stride)| (at / *stride, at % *stride))
                .unzip();
            let channel = [&[&at[1] / per_group], &phases[..], &[&at[1] % per_group]].concat();
            [&[at[0].clone(), Index::flatten(&channel, &channels)], &cells[..]].concat()
        })
    }

    /// Weights of shape `[groups * phases * outputs per group, channels / groups, taps..]`.
    fn phase_filters(
        &mut self,
        weights: &View,
        windows: &[Window],
        phased: &[Window],
        groups: i64,
    ) -> Result<View> {
        let (depth, rank) = (weights.extent(0)? / groups, windows.len());
        let strides = windows.iter().map(|window| window.stride);
        let filter: Vec<i64> =
            [depth].into_iter().chain(phased.iter().map(|window| window.size)).collect();
        let shape: Vec<i64> =
            [groups].into_iter().chain(strides).chain([weights.extent(1)?]).collect();
        let filters =
            self.add(Loops::map(&[&shape[..], &filter].concat(), Order::Logical), |at| {
                let (at, step) = at.split_at(shape.len());
                let mut source = vec![&at[0] * depth + &step[0], at[rank + 1].clone()];
                let mut exists = Expr::Int(1, DType::Bool);
                for (axis, window) in windows.iter().enumerate() {
                    let flipped = Index::from(phased[axis].size - 1) - &step[axis + 1];
                    let offset = flipped * window.stride + &at[axis + 1];
                    exists =
                        exists & offset.below(window.span()) & (&offset % window.dilation).below(1);
                    source.push(offset / window.dilation % window.size);
                }
                exists.select(weights.at(&source), Expr::constant(0.0, weights.dtype))
            })?;
        filters.reshape(&[&[-1], &filter[..]].concat())
    }
}
