//! The options that shape a model, as their user wrote them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tune_import::ImportOptions;
use tune_ir::limits::MAX_ELEMENTS;

use crate::error::{Error, Hint};
use crate::shapes;

/// The word among the states that keeps TFLite's variable tensors.
const VARIABLES: &str = "variables";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shaping {
    /// `a:[1,3,224,224] b:[1..8,8]`, or `a:1x3x224x224,b:1x8`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_shapes: Option<String>,
    /// `batch=1,tokens=1..512`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dims: Option<String>,
    /// `rate=16000,scales=[0,1,0]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_values: Option<String>,
    /// Names of tensors, with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_inputs: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_outputs: Option<String>,
    /// `present.*=past.*`, or `variables`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_extent: Option<u64>,
}

impl Shaping {
    pub fn is_empty(&self) -> bool {
        *self == Shaping::default()
    }

    /// Whether each option that this one has is the same in `other`.
    pub fn is_part_of(&self, other: &Shaping) -> bool {
        fn texts(it: &Shaping) -> [&Option<String>; 6] {
            [
                &it.input_shapes,
                &it.dims,
                &it.input_values,
                &it.model_inputs,
                &it.model_outputs,
                &it.state,
            ]
        }
        texts(self)
            .into_iter()
            .zip(texts(other))
            .all(|(own, theirs)| own.is_none() || own == theirs)
            && (self.max_extent.is_none() || self.max_extent == other.max_extent)
    }

    pub(crate) fn parse(&self) -> crate::error::Result<ImportOptions> {
        fn parsed<T: Default>(
            text: &Option<String>,
            hint: Hint,
            parse: fn(&str) -> Result<T>,
        ) -> crate::error::Result<T> {
            text.as_deref()
                .map_or(Ok(T::default()), parse)
                .map_err(|cause| Error::usage(cause).hint(hint))
        }
        let (state, keeps_variables) = parsed(&self.state, Hint::State, states)?;
        if self.max_extent.is_some_and(|bound| !(1..=MAX_ELEMENTS as u64).contains(&bound)) {
            return Err(Error::usage(format!("a bound on sizes must be from 1 to {MAX_ELEMENTS}"))
                .hint(Hint::MaxExtent));
        }
        Ok(ImportOptions {
            input_shapes: parsed(&self.input_shapes, Hint::InputShapes(None), shapes::parse)?,
            dims: parsed(&self.dims, Hint::Dims, dims)?,
            input_values: parsed(&self.input_values, Hint::InputValues, values)?,
            model_inputs: parsed(&self.model_inputs, Hint::Cut(Vec::new()), names)?,
            model_outputs: parsed(&self.model_outputs, Hint::Cut(Vec::new()), names)?,
            state,
            keeps_variables,
            max_extent: self.max_extent.map(|bound| bound as i64),
            weights: None,
        })
    }
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | ';')
}

fn unquoted(name: &str) -> &str {
    name.trim_matches(is_separator).trim_matches(['"', '\'', '\u{feff}'])
}

/// Each `NAME=VALUE`. A name may hold spaces, and a value may be a list in brackets.
fn assignments<'a>(text: &'a str, example: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let (mut rest, mut found) = (text, Vec::new());
    while !rest.trim_matches(is_separator).is_empty() || found.is_empty() {
        let expected = || {
            format!(
                "expected NAME=VALUE at `{:.40}`, as in \"{example}\"",
                rest.trim_matches(is_separator)
            )
        };
        let (name, after) = rest
            .split_once('=')
            .filter(|(name, _)| !unquoted(name).is_empty())
            .with_context(expected)?;
        let after = after.trim_start();
        let (value, tail) = match after.strip_prefix(['[', '(']) {
            Some(inner) => inner.split_once([']', ')']).with_context(expected)?,
            None => {
                // Spaces around the dots of a range do not end it.
                let ends = |(at, character): &(usize, char)| {
                    let is_in_range = after[..*at].trim_end().ends_with("..")
                        || after[*at..].trim_start().starts_with("..");
                    is_separator(*character) && !(character.is_whitespace() && is_in_range)
                };
                after.split_at(after.char_indices().find(ends).map_or(after.len(), |(at, _)| at))
            }
        };
        ensure!(
            found.iter().all(|(known, _)| *known != unquoted(name)),
            "`{}` is given twice",
            unquoted(name)
        );
        found.push((unquoted(name), value));
        rest = tail;
    }
    Ok(found)
}

fn dims(text: &str) -> Result<BTreeMap<String, tune_ir::Interval>> {
    let range = |(name, value): (&str, &str)| {
        let range = shapes::range(value).with_context(|| {
            format!(
                "`{name}` must be a number from 0 or a rising range such as 1..8, not `{value}`"
            )
        })?;
        Ok((name.to_owned(), range))
    };
    assignments(text, "batch=1,tokens=1..512")?.into_iter().map(range).collect()
}

fn values(text: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let words = |value: &str| {
        value.split(is_separator).filter(|word| !word.is_empty()).map(String::from).collect()
    };
    Ok(assignments(text, "rate=16000,scales=[0,1,0]")?
        .into_iter()
        .map(|(name, value)| (name.to_owned(), words(value)))
        .collect())
}

/// TFLite's names hold semicolons, so only a comma parts two.
fn names(text: &str) -> Result<Vec<String>> {
    let names: Vec<String> = text
        .split(',')
        .map(|name| name.trim().trim_matches(['"', '\'']))
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect();
    ensure!(!names.is_empty(), "expected names of tensors, with commas between them");
    let repeated = (0..names.len()).find(|at| names[..*at].contains(&names[*at]));
    repeated.map_or(Ok(names.clone()), |at| Err(anyhow::anyhow!("`{}` is given twice", names[at])))
}

fn states(text: &str) -> Result<(Vec<[String; 2]>, bool)> {
    let (words, pairs): (Vec<&str>, Vec<&str>) =
        text.split(',').partition(|it| it.trim().eq_ignore_ascii_case(VARIABLES));
    let pairs = pairs.join(",");
    if !words.is_empty() && pairs.trim_matches(is_separator).is_empty() {
        return Ok((Vec::new(), true));
    }
    let pair = |(output, input): (&str, &str)| {
        let stars = [output, input].map(|it| it.matches('*').count());
        ensure!(
            stars[0] == stars[1] && stars[0] <= 1,
            "`{output}={input}` needs one `*` on each side, or none"
        );
        Ok([output, unquoted(input)].map(String::from))
    };
    Ok((
        assignments(&pairs, "present.*=past.*")?.into_iter().map(pair).collect::<Result<_>>()?,
        !words.is_empty(),
    ))
}
