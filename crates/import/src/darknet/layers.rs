//! The table from Darknet's sections to their builders.

use tune_graph::{Activation, Convolution, Padding, Result, View, Window, ensure, invalid, sizes};
use tune_ir::{BinaryOp, ReduceOp};

use super::config::Section;
use super::{Builder, heads};
use crate::table::{Operator, OperatorTable};

/// Gives a layer's result from its section and the result before it.
pub(super) type Build = fn(&mut Builder, &Section, &View) -> Result<View>;

const LAYERS: OperatorTable<Build> = OperatorTable(&[&[
    Operator("activation", |builder, section, x| activate(builder, section, x, "linear"), ""),
    Operator("avgpool", |builder, _, x| builder.graph.mean(x, &[2, 3]), ""),
    Operator("connected", connected, ""),
    Operator("convolutional", convolution, ""),
    Operator("cost", |_, _, x| Ok(x.clone()), "Passes its input on"),
    Operator("crop", crop, "Takes the centre"),
    Operator("dropout", |_, _, x| Ok(x.clone()), "Passes its input on"),
    Operator("maxpool", max_pool, ""),
    Operator("region", heads::region, "No class tree"),
    Operator("reorg", reorg, ""),
    Operator("route", route, ""),
    Operator("sam", scale_earlier, ""),
    Operator("scale_channels", scale_earlier, ""),
    Operator("shortcut", shortcut, "Not weighted"),
    Operator("softmax", softmax, "No class tree"),
    Operator("upsample", upsample, ""),
    Operator("yolo", heads::yolo, ""),
]]);

const ALIASES: &[(&str, &str)] = &[
    ("avg", "avgpool"),
    ("conn", "connected"),
    ("conv", "convolutional"),
    ("max", "maxpool"),
    ("soft", "softmax"),
];

const ACTIVATIONS: &[(&str, Activation)] = &[
    ("elu", Activation::Elu { alpha: 1.0 }),
    ("gelu", Activation::TanhGelu),
    ("hardtan", Activation::Clip { low: -1.0, high: 1.0 }),
    ("leaky", Activation::LeakyRelu { slope: 0.1 }),
    ("linear", Activation::Identity),
    ("logistic", Activation::Sigmoid),
    ("mish", Activation::Mish),
    ("relie", Activation::LeakyRelu { slope: 0.01 }),
    ("relu", Activation::Relu),
    ("relu6", Activation::Clip { low: 0.0, high: 6.0 }),
    ("swish", Activation::Swish),
    ("tanh", Activation::Tanh),
];

/// As in AlexeyAB's Darknet, which adds it to the variance. OpenCV adds 1e-6.
const BATCH_NORM_EPSILON: f64 = 1e-5;

pub(super) fn find(kind: &str) -> Option<Build> {
    let kind = ALIASES.iter().find(|(alias, _)| *alias == kind).map_or(kind, |(_, name)| name);
    LAYERS.builder(kind)
}

pub(crate) fn operators() -> Vec<(&'static str, &'static str)> {
    LAYERS.listing()
}

fn activate(builder: &mut Builder, section: &Section, x: &View, default: &str) -> Result<View> {
    let name = section.text("activation")?.unwrap_or(default);
    let found = ACTIVATIONS.iter().find(|(known, _)| *known == name);
    builder
        .graph
        .activate(x, found.ok_or_else(|| invalid!("the activation `{name}` is not supported"))?.1)
}

impl Builder<'_> {
    fn vector(&mut self, length: i64, centre: f32) -> Result<View> {
        self.weights.take(&mut self.graph, &[length], centre, 0.1)
    }

    /// Weights whose seeded values keep sums of `depth` products near their inputs' size.
    fn filters(&mut self, shape: &[i64], depth: i64) -> Result<View> {
        self.weights.take(&mut self.graph, shape, 0.0, (3.0 / depth as f32).sqrt())
    }

    /// A batch norm's scale, mean and variance, if the layer has one.
    fn statistics(&mut self, section: &Section, length: i64) -> Result<Option<[View; 3]>> {
        let read = || {
            Ok([self.vector(length, 1.0)?, self.vector(length, 0.0)?, self.vector(length, 1.0)?])
        };
        section.flag("batch_normalize")?.then(read).transpose()
    }

    fn finish_layer(
        &mut self,
        section: &Section,
        sums: &View,
        bias: &View,
        statistics: Option<[View; 3]>,
    ) -> Result<View> {
        let shifted = match &statistics {
            Some([scale, mean, variance]) => {
                // One filter's statistics are literals in its task, and hold the epsilon.
                if variance.elements() == 1 {
                    self.graph.mark_revised();
                }
                self.graph.batch_norm(sums, [scale, bias, mean, variance], BATCH_NORM_EPSILON)?
            }
            None => self.graph.add_bias(sums, Some(bias), 1)?,
        };
        activate(self, section, &shifted, "logistic")
    }
}

/// The strides down and across.
fn strides(section: &Section) -> Result<[i64; 2]> {
    let stride = section.positive("stride", 1)?;
    Ok([section.positive("stride_y", stride)?, section.positive("stride_x", stride)?])
}

fn convolution(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let (filters, size) = (section.positive("filters", 1)?, section.positive("size", 1)?);
    let (groups, channels) = (section.positive("groups", 1)?, x.extent(1)?);
    ensure!(channels % groups == 0, "{groups} groups do not divide {channels} channels");
    let dilation = if size == 1 { 1 } else { section.positive("dilation", 1)? };
    let margin =
        dilation * if section.flag("pad")? { size / 2 } else { section.integer("padding", 0)? };
    let [down, across] =
        strides(section)?.map(|stride| Window::new(size, stride, dilation)?.padded(margin, margin));

    let (bias, statistics) = (builder.vector(filters, 0.0)?, builder.statistics(section, filters)?);
    let depth = (channels / groups).saturating_mul(size * size);
    let weights = builder.filters(&[filters, channels / groups, size, size], depth)?;
    let convolution =
        Convolution { weights: &weights, windows: &[down?, across?], groups, fill: 0.0 };
    let sums = builder.graph.convolve(x, convolution)?;
    builder.finish_layer(section, &sums, &bias, statistics)
}

fn connected(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let (rows, outputs) = (x.reshape(&sizes![x.shape()[0], -1])?, section.positive("output", 1)?);
    let (bias, depth) = (builder.vector(outputs, 0.0)?, rows.extent(1)?);
    let weights = match builder.weights.is_transposed {
        true => builder.filters(&[depth, outputs], depth)?.transpose(&[1, 0])?,
        false => builder.filters(&[outputs, depth], depth)?,
    };
    let statistics = builder.statistics(section, outputs)?;
    let sums = builder.graph.dense_layer(&rows, &weights, None)?.unsqueeze(&[2, 3])?;
    builder.finish_layer(section, &sums, &bias, statistics)
}

fn max_pool(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let size = section.positive("size", section.positive("stride", 1)?)?;
    let padding = section.integer("padding", size - 1)?;
    let window = |stride| Window::new(size, stride, 1)?.padded(padding / 2, padding - padding / 2);
    let [down, across] = strides(section)?.map(window);
    builder.graph.pool(ReduceOp::Max, x, &[down?, across?])
}

fn route(builder: &mut Builder, section: &Section, _: &View) -> Result<View> {
    let (groups, group) = (section.positive("groups", 1)?, section.integer("group_id", 0)?);
    let part = |x: &View| x.slice(1, x.shape()[1] / groups * group, x.shape()[1] / groups, 1);
    let parts = builder.earlier(section, "layers")?.iter().map(part).collect::<Result<Vec<_>>>()?;
    builder.graph.concat(&parts, 1)
}

/// An earlier result that is larger is sampled, and the channels that both have are added.
fn shortcut(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let (own_share, other_share) = (section.real("alpha", 1.0)?, section.real("beta", 1.0)?);
    let mut sum = x.clone();
    for mut other in builder.earlier(section, "from")? {
        for axis in [2, 3] {
            let (from, to) = (other.extent(axis)?, x.extent(axis)?);
            ensure!(from >= to, "cannot add {:?} to {:?}", other.shape(), x.shape());
            other = other.slice(axis, 0, to, from / to)?;
        }
        let amounts = [(0, 0), (0, x.extent(1)? - other.extent(1)?), (0, 0), (0, 0)];
        let other =
            builder.graph.pad(&other, &amounts, &Padding::Fill(View::scalar(0.0, x.dtype())))?;
        sum = builder
            .graph
            .elementwise([&sum, &other], |[own, other]| own * own_share + other * other_share)?;
    }
    activate(builder, section, &sum, "linear")
}

fn scale_earlier(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let earlier = builder.earlier(section, "from")?.remove(0);
    let scaled = builder.graph.binary(BinaryOp::Mul, &earlier, x)?;
    activate(builder, section, &scaled, "linear")
}

fn upsample(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let (stride, scale) = (section.positive("stride", 2)?, section.real("scale", 1.0)?);
    let scaled =
        if scale == 1.0 { x.clone() } else { builder.graph.elementwise([x], |[x]| x * scale)? };
    scaled.repeat(&[1, 1, stride, stride])
}

/// Darknet's reorg reads its input as if it had fewer channels and more pixels, so it is not a
/// space-to-depth.
fn reorg(_: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let ([batch, _, height, width], stride) = (x.dimensions()?, section.positive("stride", 1)?);
    let shape = sizes![batch, -1, height / stride, width / stride];
    ensure!(
        height % stride + width % stride == 0,
        "the stride {stride} does not divide {:?}",
        x.shape()
    );
    x.shuffle(&sizes![batch, -1, stride, width, stride], &[0, 2, 4, 1, 3], &shape)
}

fn softmax(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let temperature = section.real("temperature", 1.0)?;
    let cooled = builder.graph.elementwise([x], |[x]| x / temperature)?;
    let (rows, axis) = match section.flag("spatial")? {
        true => (cooled, 1),
        false => (cooled.reshape(&sizes![x.shape()[0], section.positive("groups", 1)?, -1])?, 2),
    };
    builder.graph.softmax(&rows, &[axis])?.reshape(x.shape())
}

fn crop(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let mut centre = x.clone();
    for (axis, key) in [(2, "crop_height"), (3, "crop_width")] {
        let extent = section.positive(key, 1)?;
        centre = centre.slice(axis, (x.shape()[axis] - extent) / 2, extent, 1)?;
    }
    if section.flag("noadjust")? {
        Ok(centre)
    } else {
        builder.graph.elementwise([&centre], |[x]| x * 2.0 - 1.0)
    }
}
