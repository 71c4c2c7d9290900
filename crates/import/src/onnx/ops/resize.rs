//! Resize, and its older name.

use tune_graph::{Graph, Interpolation, Limit, Result, Scalar, View, ensure, with};
use tune_ir::{DType, Interval, MathFn, Size};

use super::Builder::{self, One};
use super::{Node, Operator};

pub(super) const OPERATORS: &[Operator<Builder>] = &[
    Operator(
        "Resize",
        One(resize),
        "Not tf_crop_and_resize. Where sizes vary: no antialias, exclude_outside or keep_aspect_ratio_policy",
    ),
    Operator("Upsample", One(resize), ""),
];

/// One axis before and after.
#[derive(Clone, Copy)]
struct Scaling {
    from: f64,
    to: f64,
    scale: f64,
}

impl Scaling {
    /// The new extent before it is rounded.
    fn exact(self) -> f64 {
        self.from * self.scale
    }

    fn half_pixel(self, at: f64) -> f64 {
        (at + 0.5) / self.scale - 0.5
    }
}

/// A larger whole factor is looked up as any other is.
const MAX_REPEATS: i64 = 256;

type Transform = fn(Scaling, f64) -> f64;
type Rounding = fn(f64) -> f64;

const ASYMMETRIC: Transform = |axis, at| at / axis.scale;

const TRANSFORMS: &[(&str, Transform)] =
    &[
        ("half_pixel", Scaling::half_pixel),
        ("half_pixel_symmetric", |axis, at| {
            axis.half_pixel(at) + axis.from / 2.0 * (1.0 - axis.to / axis.exact())
        }),
        ("pytorch_half_pixel", |axis, at| if axis.to > 1.0 { axis.half_pixel(at) } else { 0.0 }),
        ("align_corners", |axis, at| {
            if axis.to > 1.0 { at * (axis.from - 1.0) / (axis.to - 1.0) } else { 0.0 }
        }),
        ("asymmetric", ASYMMETRIC),
        ("tf_half_pixel_for_nn", |axis, at| (at + 0.5) / axis.scale),
    ];

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

fn resize(graph: &mut Graph, node: &Node) -> Result<View> {
    let cubic = Interpolation::Cubic(node.float("cubic_coeff_a", -0.75));
    let modes = [
        ("nearest", Interpolation::Nearest),
        ("linear", Interpolation::Linear),
        ("bilinear", Interpolation::Linear),
        ("cubic", cubic),
    ];
    let interpolation = node.choice("mode", &modes)?;
    let (transform, [growing, shrinking]): (Transform, [Rounding; 2]) = match node.opset {
        // These opsets name no rounding, so this is ONNX Runtime's.
        ..11 => (ASYMMETRIC, [f64::floor, f64::ceil]),
        _ => (
            node.choice("coordinate_transformation_mode", TRANSFORMS)?,
            [node.choice("nearest_mode", ROUNDINGS)?; 2],
        ),
    };
    let is_nearest = interpolation == Interpolation::Nearest;
    let (antialias, inside_only) =
        (node.flag("antialias") && !is_nearest, node.flag("exclude_outside"));
    // Only tf_crop_and_resize extrapolates.
    node.attribute("extrapolation_value");

    let is_given = |position: usize| node.optional(position).is_none_or(|it| graph.is_constant(it));
    let is_plain = !antialias
        && !inside_only
        && ["", "stretch"].contains(&node.text("keep_aspect_ratio_policy", "").as_str());
    let is_fixed = is_given(if node.opset < 11 { 1 } else { 2 }) && is_given(3);
    if node.input(0)?.varies() || is_plain && !is_fixed {
        ensure!(
            is_plain,
            "antialias, exclude_outside and keep_aspect_ratio_policy need fixed sizes"
        );
        let x = resize_varying(graph, node, interpolation, (transform, growing))?;
        return restore_integers(
            graph,
            &x,
            node.input(0)?.dtype(),
            interpolation == Interpolation::Linear,
        );
    }
    let (mut x, scalings) = (node.input(0)?.clone(), scalings(graph, node)?);
    // Runtimes copy a tensor whose shape stays, whatever the scales.
    if scalings.iter().all(|(_, axis)| axis.to == axis.from) {
        graph.mark_revised();
        return Ok(x);
    }
    for (axis, scaling) in scalings.into_iter().filter(|(_, axis)| axis.scale != 1.0) {
        if scaling.to != scaling.exact() || node.opset < 11 && scaling.scale < 1.0 {
            graph.mark_revised();
        }
        let rounding = if scaling.scale < 1.0 { shrinking } else { growing };
        let position = |at| match transform(scaling, at) {
            // Runtimes round a float32 position.
            exact if is_nearest => rounding(f64::from(exact as f32)),
            exact => exact,
        };
        let stretch = if antialias { scaling.scale.recip().max(1.0) } else { 1.0 };
        x = graph.resample(
            &x,
            axis,
            scaling.to as i64,
            position,
            (interpolation, stretch, inside_only),
        )?;
    }
    let truncates = interpolation == Interpolation::Linear && !antialias;
    restore_integers(graph, &x, node.input(0)?.dtype(), truncates)
}

/// ONNX Runtime truncates a plain linear interpolation of integers, and rounds the others.
fn restore_integers(graph: &mut Graph, x: &View, dtype: DType, truncates: bool) -> Result<View> {
    if x.dtype() == dtype {
        return Ok(x.clone());
    }
    // A few units in the last place keep a flat area of 255 from becoming 254.
    let unit = if x.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    graph.elementwise([x], |[x]| {
        if truncates { x * (1.0 + 8.0 * unit) } else { x.round_even() }.saturate(dtype)
    })
}

fn scalings(graph: &mut Graph, node: &Node) -> Result<Vec<(usize, Scaling)>> {
    let x = node.input(0)?;
    let axes = x.axes(&node.ints("axes").unwrap_or_else(|| (0..x.rank() as i64).collect()))?;
    let extents: Vec<f64> = axes.iter().map(|axis| x.shape()[*axis].bound() as f64).collect();
    let mut values = |position: usize, name: &'static str| match node.optional(position) {
        Some(view) => graph.float_list(view).map_err(|error| error.at(name)),
        None => Ok(node
            .attribute(name)
            .iter()
            .flat_map(|found| &found.floats)
            .map(|n| f64::from(*n))
            .collect()),
    };
    let (scales, sizes) =
        (values(if node.opset < 11 { 1 } else { 2 }, "scales")?, values(3, "sizes")?);
    ensure!(
        scales.len().max(sizes.len()) == axes.len(),
        "its scales or sizes do not fit {:?}",
        x.shape()
    );

    let ratios = sizes.iter().zip(&extents).map(|(to, from)| to / from);
    let (smallest, largest) = (ratios.clone().reduce(f64::min), ratios.reduce(f64::max));
    let policies = [("stretch", None), ("not_larger", smallest), ("not_smaller", largest)];
    let common = node.choice("keep_aspect_ratio_policy", &policies)?;
    let scaling = |(position, from): (usize, f64)| match (sizes.get(position), common) {
        (Some(_), Some(scale)) => Scaling { from, to: (from * scale).round(), scale },
        (Some(to), None) => Scaling { from, to: *to, scale: to / from },
        (None, _) => {
            let scale = scales[position];
            Scaling { from, to: f64::from(from as f32 * scale as f32).floor(), scale }
        }
    };
    Ok(axes.into_iter().zip(extents.iter().copied().enumerate().map(scaling)).collect())
}

/// Computes each axis's positions as the model runs.
fn resize_varying(
    graph: &mut Graph,
    node: &Node,
    interpolation: Interpolation,
    (transform, rounding): (Transform, Rounding),
) -> Result<View> {
    let mut x = node.input(0)?.clone();
    let axes = x.axes(&node.ints("axes").unwrap_or_else(|| (0..x.rank() as i64).collect()))?;
    let sizes = node.sizes(graph, 3, "sizes", Limit::Open)?.filter(|it| !it.is_empty());
    let scales =
        match (node.optional(if node.opset < 11 { 1 } else { 2 }), node.attribute("scales")) {
            (Some(scales), _) => scales.clone(),
            (None, listed) => {
                let values: Vec<f64> =
                    listed.iter().flat_map(|it| &it.floats).map(|it| f64::from(*it)).collect();
                graph.floats(DType::F32, &[values.len() as i64], &values)?
            }
        };
    let count = sizes.as_ref().map_or(scales.elements(), |it| Size::from(it.len() as i64));
    ensure!(count == axes.len() as i64, "its scales or sizes do not fit {:?}", x.shape());
    for (position, axis) in axes.into_iter().enumerate() {
        let from = x.shape()[axis];
        let float = |size: Size| View::of_size(size, DType::F32);
        let (to, scale) = match &sizes {
            Some(sizes) => (
                sizes[position],
                graph
                    .elementwise([&float(sizes[position]), &float(from)], |[to, from]| to / from)?,
            ),
            None => {
                let scale = scales.reshape(&[-1])?.pick(0, position as i64)?;
                let known =
                    graph.is_constant(&scale).then(|| graph.float_list(&scale)).transpose()?;
                let limit = known.map_or(Limit::Open, |it| {
                    Limit::Checked(Interval::new(
                        0,
                        (from.bound() as f64 * it[0]).ceil().min(i32::MAX.into()) as i64,
                    ))
                });
                let to = graph.elementwise([&float(from), &scale], |[from, scale]| {
                    (from * scale).call(MathFn::Floor)
                })?;
                (graph.size_of(&to, "the new extent", limit)?, scale)
            }
        };
        let times = to
            .divided_exactly(from)
            .and_then(Size::fixed)
            .filter(|times| (1..=MAX_REPEATS).contains(times));
        let repeats = |times: &i64| {
            let scaling = Scaling { from: 64.0, to: 64.0 * *times as f64, scale: *times as f64 };
            let source = |at: i64| rounding(transform(scaling, at as f64)).clamp(0.0, 63.0) as i64;
            interpolation == Interpolation::Nearest
                && (0..64 * times).all(|at| source(at) == at / times)
                && node.text("coordinate_transformation_mode", "") != "align_corners"
        };
        x = match times.filter(|times| *times == 1 || repeats(times)) {
            Some(times) => x.repeat(&with(&vec![1i64; x.rank()], axis, times))?,
            None => {
                let steps = graph.map(&[to], |at| at[0].expr().cast(DType::F32))?;
                let places = graph
                    .elementwise([&steps, &float(from), &float(to), &scale], |operands| {
                        place(node, interpolation, operands)
                    })?;
                graph.resample_at(&x, axis, &places, interpolation)?
            }
        };
    }
    Ok(x)
}

/// [`TRANSFORMS`] and [`ROUNDINGS`] as formulas.
fn place(node: &Node, interpolation: Interpolation, [at, from, to, scale]: [Scalar; 4]) -> Scalar {
    let half_pixel = (&at + 0.5) / &scale - 0.5;
    let exact = match node
        .text("coordinate_transformation_mode", if node.opset < 11 { "asymmetric" } else { "" })
        .as_str()
    {
        "half_pixel_symmetric" => half_pixel + &from / 2.0 * (at.like(1.0) - to / (&from * &scale)),
        "pytorch_half_pixel" => to.is_above(1.0).select(half_pixel, 0.0),
        "align_corners" => at * (from - 1.0) / (to - 1.0).max(1.0),
        "asymmetric" => at / &scale,
        "tf_half_pixel_for_nn" => (at + 0.5) / &scale,
        _ => half_pixel,
    };
    match node.text("nearest_mode", "").as_str() {
        _ if interpolation != Interpolation::Nearest => exact,
        _ if node.opset < 11 => {
            scale.is_below(1.0).select(exact.call(MathFn::Ceil), exact.call(MathFn::Floor))
        }
        "round_prefer_ceil" => (exact + 0.5).call(MathFn::Floor),
        "floor" => exact.call(MathFn::Floor),
        "ceil" => exact.call(MathFn::Ceil),
        _ => (exact - 0.5).call(MathFn::Ceil),
    }
}
