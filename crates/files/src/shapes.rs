//! The two spellings of a model's input shapes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tune_ir::Interval;

const EXAMPLE: &str = "as in \"a:[1,3,224,224] b:[1,8]\" or a:1x3x224x224,b:1x8";

/// `8`, or `1..8` with both ends.
pub(crate) fn range(text: &str) -> Option<Interval> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let range = Interval::new(low.trim().parse().ok()?, high.trim().parse().ok()?);
    (range.low >= 0 && !range.is_empty()).then_some(range)
}

/// A name may hold colons, as TensorFlow's `input:0` does.
pub fn parse(text: &str) -> Result<BTreeMap<String, Vec<Interval>>> {
    let is_separator =
        |character: char| character.is_whitespace() || matches!(character, ',' | ';');
    let mut shapes = BTreeMap::new();
    let mut rest = text.trim_matches(is_separator);
    while !rest.is_empty() || shapes.is_empty() {
        let found = rest.match_indices(':').find_map(|(at, _)| {
            let after = rest[at + 1..].trim_start();
            let (dimensions, tail) = match after.strip_prefix(['[', '(']) {
                Some(inner) => inner.split_once([']', ')'])?,
                None => after.split_at(after.find(is_separator).unwrap_or(after.len())),
            };
            let is_in_name = dimensions.contains(':') || tail.trim_start().starts_with(':');
            let is_shape = !is_in_name && after.len() > tail.len();
            is_shape.then_some((rest[..at].trim().trim_matches(['"', '\'']), dimensions, tail))
        });
        let (name, dimensions, tail) =
            found.with_context(|| format!("expected NAME:SHAPE at `{rest:.40}`, {EXAMPLE}"))?;
        let dimensions = dimensions.split("..").map(str::trim).collect::<Vec<_>>().join("..");
        let extents = dimensions.split(|c| is_separator(c) || matches!(c, 'x' | 'X'));
        let shape: Option<Vec<Interval>> =
            extents.filter(|word| !word.is_empty()).map(range).collect();
        let shape = shape.with_context(|| {
            let kinds = "numbers from 0 or rising ranges such as 1..8";
            format!("the extents of `{name}` must be {kinds}, {EXAMPLE}")
        })?;
        ensure!(
            shapes.insert(name.to_owned(), shape).is_none(),
            "the shape of `{name}` is given twice"
        );
        rest = tail.trim_start_matches(is_separator);
    }
    Ok(shapes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixed(shape: &[i64]) -> Vec<Interval> {
        shape.iter().copied().map(Interval::point).collect()
    }

    #[test]
    fn an_extent_may_be_a_range() {
        for text in ["ids:[1..8,0..512]", "ids:1..8x0..512", "ids: (1 .. 8, 0..512)"] {
            assert_eq!(
                parse(text).unwrap()["ids"],
                [Interval::new(1, 8), Interval::new(0, 512)],
                "{text}"
            );
        }
    }

    #[test]
    fn every_spelling_gives_the_same_shapes() {
        let expected =
            BTreeMap::from([("in:0".into(), fixed(&[1, 3, 8])), ("b/c".into(), fixed(&[2]))]);
        for text in ["in:0:[1,3,8] b/c:[2]", "in:0:1x3x8,b/c:2", " in:0 : (1, 3, 8) , 'b/c':(2,) "]
        {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_extent_may_be_zero() {
        for text in ["past:[1,0,8]", "past:1x0x8"] {
            assert_eq!(parse(text).unwrap()["past"], fixed(&[1, 0, 8]), "{text}");
        }
    }

    #[test]
    fn unclear_shapes_are_refused() {
        for text in [
            "",
            "a",
            "a:",
            "a:1,3,8",
            "a:[-1]",
            "a:[1",
            "a:1 a:2",
            "a:[N,3]",
            "a:[8..1]",
            "a:[1..]",
            "a:[..4]",
            "a:[1..2..3]",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
