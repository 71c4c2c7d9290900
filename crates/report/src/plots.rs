//! The three charts.

use crate::chart::{Chart, Mark};
use crate::markup::{key, section, short};
use crate::series::Series;

/// Guides run from this to its inverse, which is past the edges of any chart.
const FAR: f64 = 1e9;

fn captioned(chart: &Chart<'_>, caption: &str) -> Option<String> {
    chart.svg().map(|svg| format!("{svg}<p>{caption}</p>"))
}

pub(crate) fn latency(all: &[Series]) -> String {
    let mut marks = Vec::new();
    for (series, it) in all.iter().enumerate() {
        let points: Vec<_> =
            it.curve.iter().map(|(clock, seconds)| (*clock, seconds * 1e3)).collect();
        // A log of one trial for each task has an end and no line.
        let end = |at: &_| Mark::Dot { series, at: *at, radius: 3.5, label: it.log.clone() };
        marks.extend(points.last().map(end));
        marks.push(Mark::Steps { series, points });
    }
    let chart =
        Chart { x_title: "tuning time (s)", y_title: "latency (ms)", is_logarithmic: false, marks };
    let caption = match all.iter().any(Series::is_estimate) {
        true => {
            "The weighted sum of each task's best. A log marked as an estimate was not measured."
        }
        false => {
            "The weighted sum of each task's best time, from when every task has one. It also \
             falls when a program is timed again and the machine is faster."
        }
    };
    section("latency", "Latency against tuning time", captioned(&chart, caption))
}

pub(crate) fn roofline(all: &[Series]) -> String {
    let mut marks = Vec::new();
    for (number, series) in all.iter().enumerate() {
        let before = marks.len();
        marks.extend(series.tasks.iter().filter_map(|result| {
            let (at, share) = (result.intensity().zip(result.gigaflops())?, series.share(result));
            let (task, percent) = (&result.task, 100.0 * share);
            let label =
                format!("{} {}: {} GFLOPS, {percent:.1}%", task.number, task.name(), short(at.1));
            Some(Mark::Dot { series: number, at, radius: 2.0 + 14.0 * share.sqrt(), label })
        }));
        if marks.len() > before && !series.device.is_guess {
            let target = &series.device.target;
            let (peak, bandwidth) = (target.peak_gigaflops(), target.memory_gigabytes_per_second());
            let points = vec![(1.0 / FAR, bandwidth / FAR), (peak / bandwidth, peak), (FAR, peak)];
            marks.push(Mark::Guide { series: Some(number), points });
        }
    }
    let chart = Chart {
        x_title: "operations per byte of arguments",
        y_title: "GFLOPS",
        is_logarithmic: true,
        marks,
    };
    let caption = "A dot grows with its task's share; point at it for its name. Dashes are the \
                   nominal float32 peak, and the bandwidth of a GPU's memory or a CPU's \
                   second-level caches. A kernel that skips padding can be above them.";
    section("roofline", "Roofline", captioned(&chart, caption))
}

pub(crate) fn predictions(all: &[Series]) -> String {
    let diagonal = vec![(1.0 / FAR, 1.0 / FAR), (FAR, FAR)];
    let mut marks = vec![Mark::Guide { series: None, points: diagonal }];
    let mut caption = String::from("Each dot is a trial. Median miss:");
    for (number, series) in all.iter().enumerate().filter(|(_, it)| !it.predictions.is_empty()) {
        let dot = |(predicted, measured): &(f64, f64)| Mark::Dot {
            series: number,
            at: (predicted * 1e3, measured * 1e3),
            radius: 2.0,
            label: String::new(),
        };
        marks.extend(series.predictions.iter().map(dot));
        let mut misses: Vec<f64> =
            series.predictions.iter().map(|(a, b)| (a / b).max(b / a)).collect();
        misses.sort_by(f64::total_cmp);
        caption += &format!(" {}{:.2}×", key(number), misses[misses.len() / 2]);
    }
    let chart =
        Chart { x_title: "predicted (ms)", y_title: "measured (ms)", is_logarithmic: true, marks };
    section("predictions", "Predicted against measured", captioned(&chart, &caption))
}
