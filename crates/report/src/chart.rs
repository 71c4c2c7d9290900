//! Lines and dots on two axes, as SVG.

use crate::markup::{Text, colour};

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 330.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 44.0;

pub(crate) type Point = (f64, f64);

pub(crate) enum Mark {
    /// Holds each value until the next.
    Steps {
        series: usize,
        points: Vec<Point>,
    },
    /// A dashed line that does not stretch the axes sideways.
    Guide {
        series: Option<usize>,
        points: Vec<Point>,
    },
    Dot {
        series: usize,
        at: Point,
        radius: f64,
        label: String,
    },
}

pub(crate) struct Chart<'a> {
    pub x_title: &'a str,
    pub y_title: &'a str,
    /// Both axes are logarithmic, or both are linear and the horizontal one starts at zero.
    pub is_logarithmic: bool,
    pub marks: Vec<Mark>,
}

impl Chart<'_> {
    /// `None` if there is nothing to show.
    pub fn svg(&self) -> Option<String> {
        let points = || {
            self.marks.iter().flat_map(|mark| match mark {
                Mark::Steps { points, .. } => &points[..],
                Mark::Dot { at, .. } => std::slice::from_ref(at),
                Mark::Guide { series: Some(_), points } => &points[1..2],
                Mark::Guide { series: None, .. } => &[],
            })
        };
        let origin = points().next().filter(|_| !self.is_logarithmic).map(|_| 0.0);
        let across = points().map(|point| point.0).chain(origin);
        let x = Scale::over(across, self.is_logarithmic, (LEFT, RIGHT))?;
        let y = Scale::over(points().map(|point| point.1), self.is_logarithmic, (BOTTOM, TOP))?;
        let marks: String = self.marks.iter().map(|mark| mark.svg(&x, &y)).collect();
        let columns = x.ticks().map(|(at, label)| {
            format!("<path class=grid d='M{at:.1} {TOP}V{BOTTOM}'/><text x={at:.1} y={} text-anchor=middle>{label}</text>", BOTTOM + 16.0)
        });
        let rows = y.ticks().map(|(at, label)| {
            format!("<path class=grid d='M{LEFT} {at:.1}H{RIGHT}'/><text x={} y={:.1} text-anchor=end>{label}</text>", LEFT - 6.0, at + 4.0)
        });
        let (grid, across, up) =
            (columns.chain(rows).collect::<String>(), self.x_title, self.y_title);
        let (width, height) = (RIGHT - LEFT, BOTTOM - TOP);
        // The inner `svg` clips the guides.
        Some(format!(
            "<svg viewBox='0 0 {WIDTH} {HEIGHT}' role=img aria-label='{up} against {across}'>{grid}\n\
             <text x={} y={} text-anchor=middle>{across}</text>\
             <text transform='translate(13 {}) rotate(-90)' text-anchor=middle>{up}</text>\n\
             <svg x={LEFT} y={TOP} width={width} height={height} viewBox='{LEFT} {TOP} {width} {height}'>\n\
             {marks}</svg></svg>\n",
            LEFT + width / 2.0,
            HEIGHT - 6.0,
            TOP + height / 2.0,
        ))
    }
}

impl Mark {
    fn svg(&self, x: &Scale, y: &Scale) -> String {
        let place = |(across, up): &Point| (x.place(*across), y.place(*up));
        let path = |class: String, points: &[Point], segment: fn(Point) -> String| {
            let start = points.first().map(place).map(|(x, y)| format!("M{x:.1} {y:.1}"));
            let rest: String = points.iter().map(place).map(segment).collect();
            format!("<path class='{class}' d='{}{rest}'/>\n", start.unwrap_or_default())
        };
        match self {
            Mark::Steps { series, points } => {
                path(format!("line {}", colour(*series)), points, |(x, y)| {
                    format!("H{x:.1}V{y:.1}")
                })
            }
            Mark::Guide { series, points } => {
                let class = format!("guide {}", series.map(colour).unwrap_or_default());
                path(class, points, |(x, y)| format!("L{x:.1} {y:.1}"))
            }
            Mark::Dot { series, at, radius, label } => {
                let ((x, y), class) = (place(at), colour(*series));
                let title = if label.is_empty() {
                    String::new()
                } else {
                    format!("<title>{}</title>", Text(label))
                };
                format!(
                    "<circle class={class} cx={x:.1} cy={y:.1} r={radius:.1}>{title}</circle>\n"
                )
            }
        }
    }
}

/// For a logarithmic scale, `low` and `high` are exponents.
struct Scale {
    is_logarithmic: bool,
    low: f64,
    high: f64,
    pixels: (f64, f64),
}

impl Scale {
    fn over(
        values: impl Iterator<Item = f64>,
        is_logarithmic: bool,
        pixels: (f64, f64),
    ) -> Option<Scale> {
        let values = values.map(|value| if is_logarithmic { value.log10() } else { value });
        let ends = values.filter(|value| value.is_finite()).map(|value| (value, value));
        let (low, high) = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let (low, high) = match is_logarithmic {
            true => (low - 0.25, high + 0.25),
            false if high < 1e-9 => (0.0, 1.0),
            false => {
                // Tuning often gains a few percent, which an axis from zero would hide.
                let margin = (0.06 * (high - low)).max(0.02 * high);
                ((low - margin).max(0.0), high + margin)
            }
        };
        Some(Scale { is_logarithmic, low, high, pixels })
    }

    fn place(&self, value: f64) -> f64 {
        let value = if self.is_logarithmic { value.log10() } else { value };
        self.pixels.0
            + (value - self.low) / (self.high - self.low) * (self.pixels.1 - self.pixels.0)
    }

    /// About six round values, each with its place and its label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        const ROUND: [f64; 3] = [1.0, 2.0, 5.0];
        let span = self.high - self.low;
        let values: Vec<f64> = if self.is_logarithmic {
            let factors = if span > 2.5 { &ROUND[..1] } else { &ROUND };
            let decades =
                (self.low.floor() as i32..=self.high as i32).step_by(span as usize / 8 + 1);
            let values =
                decades.flat_map(|decade| factors.iter().map(move |it| it * 10_f64.powi(decade)));
            values.filter(|value| (self.low..=self.high).contains(&value.log10())).collect()
        } else {
            let decade = 10_f64.powf((span / 7.0).log10().floor());
            let step = ROUND.iter().map(|factor| factor * decade).find(|step| span / step <= 7.0);
            let step = step.unwrap_or(10.0 * decade);
            (0..8)
                .map(|count| ((self.low / step).ceil() + f64::from(count)) * step)
                .filter(|value| *value <= self.high)
                .collect()
        };
        values.into_iter().map(|value| (self.place(value), (value as f32).to_string()))
    }
}
