//! The page, with its overview and its failures.

use crate::markup::{Text, heading, key, milliseconds, row, section, short, table, times};
use crate::series::Series;
use crate::{plots, programs, tasks};

pub(crate) fn page(all: &[Series]) -> String {
    let charts =
        [plots::latency(all), plots::roofline(all), plots::predictions(all), failures(all)]
            .concat();
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <title>Tuning report</title>\n<style>\n{}</style>\n<h1>Tuning report</h1>\n\
         {}{}<div class=charts>\n{charts}</div>\n{}</html>\n",
        include_str!("style.css"),
        overview(all),
        tasks::section_of(all),
        programs::section_of(all),
    )
}

fn overview(all: &[Series]) -> String {
    const HEADING: [&str; 7] =
        ["Log", "Device", "Records", "Failed", "Tuning s", "Latency ms", "Over defaults"];
    let of_series = |(number, series): (usize, &Series)| {
        let (seconds, gain) = match &series.comparison {
            Some(comparison) => (Some(comparison.kept_seconds()), Text(comparison).to_string()),
            None => (series.total_seconds(), times(series.default_seconds, series.total_seconds())),
        };
        let mut total = milliseconds(seconds, series.is_estimate());
        if series.untimed_groups > 0 {
            total += &format!(", without {} untimed", series.untimed_groups);
        }
        let cells = [
            format!("{}{}", key(number), Text(&series.log)),
            Text(&series.device).to_string(),
            series.trials.to_string(),
            series.failures.values().sum::<u64>().to_string(),
            short(series.tuning_seconds),
            total,
            gain,
        ];
        row(&cells, 2)
    };
    table(&heading(&HEADING, 2), &all.iter().enumerate().map(of_series).collect::<String>())
}

fn failures(all: &[Series]) -> String {
    let mut rows = String::new();
    for (number, series) in all.iter().enumerate() {
        let mut causes: Vec<_> = series.failures.iter().collect();
        causes.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        for ((kind, reason), count) in causes {
            let outcome = key(number) + &kind.name().replace('_', "&nbsp;");
            rows += &row(&[outcome, Text(reason).to_string(), count.to_string()], 2);
        }
    }
    let body = (!rows.is_empty()).then(|| {
        table(&heading(&["Outcome", "Cause", "Records"], 2), &rows)
            + "<p>N stands for any number.</p>"
    });
    section("failures", "Failures by cause", body)
}
