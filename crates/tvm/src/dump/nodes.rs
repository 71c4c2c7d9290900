//! TVM's serialised objects: a table of nodes that refer to each other by position.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, anyhow};
use serde::Deserialize;
use tune_ir::DType;

#[derive(Deserialize)]
pub(super) struct Table<'a> {
    root: usize,
    #[serde(borrow)]
    nodes: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    type_key: &'a str,
    #[serde(default, borrow)]
    attrs: BTreeMap<&'a str, Text<'a>>,
    #[serde(default)]
    data: Vec<usize>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    repr_str: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Table<'_> {
    pub fn parse(json: &str) -> Result<Table<'_>> {
        serde_json::from_str(json).context("its node table is damaged")
    }

    pub fn root(&self) -> Result<Node<'_>> {
        self.node(self.root)
    }

    fn node(&self, id: usize) -> Result<Node<'_>> {
        let entry = self.nodes.get(id).with_context(|| format!("there is no node {id}"))?;
        Ok(Node { table: self, entry, id })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    table: &'a Table<'a>,
    entry: &'a Entry<'a>,
    pub id: usize,
}

impl<'a> Node<'a> {
    /// Its type, without TIR's prefix.
    pub fn kind(self) -> &'a str {
        self.entry.type_key.strip_prefix("tir.").unwrap_or(self.entry.type_key)
    }

    pub fn fault(self, cause: impl std::fmt::Display) -> Error {
        anyhow!("node {} ({:.40}): {cause}", self.id, self.kind())
    }

    /// What a string or an operator node says.
    pub fn text(self) -> &'a str {
        &self.entry.repr_str
    }

    pub fn literal(self, field: &str) -> Result<&'a str> {
        let text = self.entry.attrs.get(field).map(|text| &*text.0);
        text.ok_or_else(|| self.fault(format_args!("it has no `{field}`")))
    }

    pub fn number<T: std::str::FromStr>(self, field: &str) -> Result<T> {
        let unreadable = |_| self.fault(format_args!("its `{field}` is not a number"));
        self.literal(field)?.parse().map_err(unreadable)
    }

    pub fn dtype(self) -> Result<DType> {
        let name = self.literal("dtype")?;
        let dtype = if name == "uint1" { Some(DType::Bool) } else { DType::from_name(name) };
        dtype.ok_or_else(|| self.fault(format_args!("the type {name:.40} is not supported")))
    }

    pub fn child(self, field: &str) -> Result<Node<'a>> {
        self.table.node(self.number(field)?)
    }

    /// The items of an array.
    pub fn items(self) -> Result<Vec<Node<'a>>> {
        self.entry.data.iter().map(|id| self.table.node(*id)).collect()
    }

    pub fn list(self, field: &str) -> Result<Vec<Node<'a>>> {
        self.child(field)?.items()
    }

    /// An entry of a map.
    pub fn get(self, key: &str) -> Option<Node<'a>> {
        let position = self.entry.keys.iter().position(|own| own == key)?;
        self.table.node(*self.entry.data.get(position)?).ok()
    }
}
