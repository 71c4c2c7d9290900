//! HTML in which users' text cannot become markup.

use std::fmt::{self, Display, Write};

/// Escapes what it displays.
pub(super) struct Text<T>(pub T);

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

/// The cells are HTML. The first `text_columns` hold words, and the others numbers.
pub(super) fn table(heading: &[String], rows: &[Vec<String>], text_columns: usize) -> String {
    let row = |cells: &[String], tag: &str| {
        let cell = |(column, cell): (usize, &String)| {
            let class = if column < text_columns { "" } else { " class=number" };
            format!("<{tag}{class}>{cell}</{tag}>")
        };
        format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
    };
    let body: String = rows.iter().map(|cells| row(cells, "td")).collect();
    format!("<div class=scroll><table>\n{}{body}</table></div>\n", row(heading, "th"))
}

/// A number to three significant digits, or whole if it has more.
pub(super) fn short(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 9.0) as usize)
}

/// The class that gives a series its colour.
pub(super) fn colour(series: usize) -> String {
    format!("s{}", series % 6)
}
