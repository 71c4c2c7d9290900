//! The text of a `.cfg`: sections of `key=value` lines.

use std::str::FromStr;

use tune_graph::{Result, ensure, invalid};

/// Integers stay within this, so that products of a few cannot overflow.
const MAX_INTEGER: i64 = 1 << 20;

struct Setting {
    key: String,
    value: String,
    line: usize,
}

pub(super) struct Section {
    pub kind: String,
    pub line: usize,
    settings: Vec<Setting>,
}

/// Reads sections, ignoring comments, letter case and the spaces around names and values.
pub(super) fn parse(text: &str) -> Result<Vec<Section>> {
    // Darknet reads bytes, so a comment may be in any encoding that keeps ASCII as it is.
    ensure!(!text.contains('\0'), "it is not UTF-8 text");
    let mut sections: Vec<Section> = Vec::new();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").to_lowercase();
    for (line, content) in (1..).zip(text.split(['\n', '\r'])) {
        let content = content.split(['#', ';']).next().unwrap_or_default().trim();
        if let Some(kind) = content.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            sections.push(Section { kind: kind.trim().into(), line, settings: Vec::new() });
        } else if !content.is_empty() {
            let shown: String = content.chars().take(60).collect();
            let (key, value) = (content.split_once('=')).ok_or_else(|| {
                invalid!("line {line}: `{shown}` is neither a [section] nor key=value")
            })?;
            let section = sections
                .last_mut()
                .ok_or_else(|| invalid!("line {line}: `{shown}` is before any [section]"))?;
            let (key, value) = (key.trim(), value.trim());
            let is_name = key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            ensure!(is_name, "line {line}: {key:?} is not a key");
            section.settings.push(Setting { key: key.into(), value: value.into(), line });
        }
    }
    Ok(sections)
}

impl Section {
    fn setting(&self, key: &str) -> Result<Option<&Setting>> {
        let mut found = self.settings.iter().filter(|setting| setting.key == key);
        let Some(first) = found.next() else { return Ok(None) };
        match found.find(|other| other.value != first.value) {
            Some(other) => Err(invalid!(
                "lines {} and {} give `{key}` different values",
                first.line,
                other.line
            )),
            None => Ok(Some(first)),
        }
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        Ok(self.setting(key)?.map(|setting| setting.value.as_str()))
    }

    /// Numbers separated by commas. There are none if the key is absent.
    fn list<T: FromStr>(
        &self,
        key: &str,
        is_valid: fn(&T) -> bool,
        wanted: &str,
    ) -> Result<Vec<T>> {
        let Some(Setting { value, line, .. }) = self.setting(key)? else { return Ok(Vec::new()) };
        let number = |item: &str| {
            let parsed = item.trim().parse().ok().filter(is_valid);
            parsed.ok_or_else(|| {
                invalid!("line {line}: `{key}` has `{}` instead of {wanted}", item.trim())
            })
        };
        value.trim_end_matches(',').split(',').map(number).collect()
    }

    pub fn integers(&self, key: &str) -> Result<Vec<i64>> {
        let wanted = format!("a whole number up to {MAX_INTEGER}");
        self.list(key, |value| (-MAX_INTEGER..=MAX_INTEGER).contains(value), &wanted)
    }

    pub fn reals(&self, key: &str) -> Result<Vec<f64>> {
        self.list(key, |value: &f64| value.is_finite(), "a number")
    }

    pub fn integer(&self, key: &str, default: i64) -> Result<i64> {
        single(key, &self.integers(key)?, default)
    }

    pub fn real(&self, key: &str, default: f64) -> Result<f64> {
        single(key, &self.reals(key)?, default)
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.integer(key, 0)? != 0)
    }

    pub fn positive(&self, key: &str, default: i64) -> Result<i64> {
        let value = self.integer(key, default)?;
        ensure!(value > 0, "`{key}` must be given, and positive");
        Ok(value)
    }
}

fn single<T: Copy>(key: &str, values: &[T], default: T) -> Result<T> {
    ensure!(values.len() <= 1, "`{key}` has {} values instead of one", values.len());
    Ok(values.first().copied().unwrap_or(default))
}
