//! HTML in which users' text cannot become markup.

use std::fmt::{self, Display, Write};

pub(crate) const ABSENT: &str = "–";
/// As many as the style sheet has.
const COLOURS: usize = 6;

/// Escapes what it displays.
pub(crate) struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ if character.is_control() && character != '\n' => f.write_char('\u{fffd}'),
            _ => f.write_char(character),
        })
    }
}

pub(crate) fn section(id: &str, title: &str, body: Option<String>) -> String {
    let body = body.as_deref().unwrap_or("<p>None in these logs.</p>");
    format!("<section id={id}><h2>{title}</h2>\n{body}</section>\n")
}

pub(crate) fn table(heading: &str, rows: &str) -> String {
    format!("<div class=scroll><table>\n<thead>{heading}</thead>\n{rows}</table></div>\n")
}

pub(crate) fn heading(cells: &[&str], text_columns: usize) -> String {
    cells_in_row("th", cells, text_columns)
}

pub(crate) fn row(cells: &[String], text_columns: usize) -> String {
    cells_in_row("td", cells, text_columns)
}

/// The cells are HTML. The first `text_columns` hold words, and the others numbers.
fn cells_in_row(tag: &str, cells: &[impl Display], text_columns: usize) -> String {
    let cell = |(column, cell)| {
        let class = if column < text_columns { "" } else { " class=number" };
        format!("<{tag}{class}>{cell}</{tag}>")
    };
    format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
}

pub(crate) fn milliseconds(seconds: Option<f64>, is_estimate: bool) -> String {
    let mark = if is_estimate { " (estimate)" } else { "" };
    seconds.map_or(ABSENT.into(), |seconds| short(seconds * 1e3) + mark)
}

/// How many times faster `after` is.
pub(crate) fn times(before: Option<f64>, after: Option<f64>) -> String {
    before.zip(after).map_or(ABSENT.into(), |(before, after)| format!("{:.2}×", before / after))
}

/// A number to three significant digits, or whole if it has more.
pub(crate) fn short(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 9.0) as usize)
}

/// The class that gives a series its colour.
pub(crate) fn colour(series: usize) -> String {
    format!("s{}", series % COLOURS)
}

/// A dot of the series' colour.
pub(crate) fn key(series: usize) -> String {
    format!("<span class='key {}'></span>", colour(series))
}
