//! Sliding windows, which convolutions and pooling share.

use tune_ir::{Interval, Size};

use crate::layout::Order;
use crate::{Extent, Graph, Index, Padding, Result, View, ensure};

/// Keeps window arithmetic far from overflow.
const MAX_EXTENT: i64 = 1 << 24;

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
    /// Padding before the first element.
    pub before: Size,
    /// Padding after the last element.
    pub after: Size,
}

impl Window {
    /// A window with no padding.
    pub fn new(size: i64, stride: i64, dilation: i64) -> Result<Window> {
        for (name, value) in [("size", size), ("stride", stride), ("dilation", dilation)] {
            let fits = (1..=MAX_EXTENT).contains(&value);
            ensure!(fits, "a window's {name} is {value}, but must be from 1 to {MAX_EXTENT}");
        }
        Ok(Window { size, stride, dilation, before: Size::ZERO, after: Size::ZERO })
    }

    pub fn padded(self, before: impl Extent, after: impl Extent) -> Result<Window> {
        let (before, after): (Size, Size) = (before.into(), after.into());
        let fits = [before, after]
            .iter()
            .all(|it| it.range().is_within(Interval::new(-MAX_EXTENT, MAX_EXTENT)));
        ensure!(fits, "the padding {before}, {after} is over {MAX_EXTENT}");
        Ok(Window { before, after, ..self })
    }

    /// Pads so that the result has `extent / stride` elements, rounded up. An odd one goes last.
    pub fn same(self, extent: Size) -> Window {
        let last_start = (extent - 1) / self.stride * self.stride;
        let total = (last_start + self.span() - extent).max(0);
        Window { before: total / 2, after: total - total / 2, ..self }
    }

    /// The distance from its first element to its last, with both.
    pub fn span(self) -> i64 {
        (self.size - 1) * self.dilation + 1
    }

    /// How many places it takes within a padded axis.
    pub fn outputs(self, extent: Size) -> Size {
        (extent + self.before + self.after - self.span()) / self.stride + 1
    }
}

/// The spatial position in a padded image of each window's `taps`.
pub(crate) fn tap_positions(windows: &[Window], outputs: &[Index], taps: &[Index]) -> Vec<Index> {
    (windows.iter().zip(outputs).zip(taps))
        .map(|((window, output), tap)| output * window.stride + tap * window.dilation)
        .collect()
}

/// The storage order of an image whose channels take `channel_axes` axes after the batch.
pub(crate) fn channels_last(channel_axes: usize, spatial_axes: usize) -> Order {
    let spatial = (0..spatial_axes).map(|axis| 1 + channel_axes + axis);
    Order::Given([0].into_iter().chain(spatial).chain(1..=channel_axes).collect())
}

impl Graph {
    /// The spatial extents of the result of sliding `windows` over an image.
    pub(crate) fn output_extents(&mut self, x: &View, windows: &[Window]) -> Result<Vec<Size>> {
        let (shape, count) = (&x.shape, windows.len());
        ensure!(x.rank() == count + 2, "a window of {count} axes cannot slide over {shape:?}");
        let spans: Vec<i64> = windows.iter().map(|window| window.span()).collect();
        let outputs = |(window, extent): (&Window, &Size)| {
            let count = window.outputs(*extent);
            self.require_at_most(Size::ONE, count, || {
                format!("a window of {spans:?} is larger than {shape:?}")
            })?;
            Ok(count.max(0))
        };
        windows.iter().zip(&shape[2..]).map(outputs).collect()
    }

    /// Pads an image as far as the windows reach.
    pub(crate) fn pad_for(
        &mut self,
        x: &View,
        windows: &[Window],
        fill: View,
        order: Order,
    ) -> Result<View> {
        let mut amounts = vec![(Size::ZERO, Size::ZERO); 2];
        for (window, extent) in windows.iter().zip(&x.shape[2..]) {
            let reach = (window.outputs(*extent) - 1) * window.stride + window.span();
            let after = (reach - window.before - *extent).max(0);
            amounts.push((window.before, if after.varies() { window.after.max(0) } else { after }));
        }
        self.pad_in_order(x, &amounts, &Padding::Fill(fill), order)
    }
}
