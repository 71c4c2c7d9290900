//! A node as an operator's builder sees it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use tune_graph::{Graph, Limit, Result, View, ensure, invalid};
use tune_ir::{DType, Size};

use super::proto::Attribute;
use super::tensor::Storage;
use super::value::Value;

pub(super) type Attributes<'a> = BTreeMap<&'a str, &'a Attribute>;

/// Attributes that change nothing in inference, or only the precision of intermediate values.
const HARMLESS: &[&str] = &[
    "is_test",
    "momentum",
    "precision",
    "ratio",
    "round_mode",
    "saturate",
    "seed",
    "stash_type",
    "storage_order",
];

pub(super) struct Node<'a> {
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
    pub output_count: usize,
    pub storage: &'a Storage<'a>,
    pub attributes: Attributes<'a>,
    /// The attributes that the builder has asked for.
    pub asked: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Node<'a> {
    pub fn value(&self, position: usize) -> Result<&Value> {
        let value = self.inputs.get(position).and_then(Option::as_ref);
        value.ok_or_else(|| invalid!("input {position} is missing"))
    }

    pub fn input(&self, position: usize) -> Result<&View> {
        self.value(position)?.tensor()
    }

    pub fn optional(&self, position: usize) -> Option<&View> {
        Some(&self.inputs.get(position)?.as_ref()?.view)
    }

    /// The first `N` inputs.
    pub fn operands<const N: usize>(&self) -> Result<[&View; N]> {
        let views = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| views[position]))
    }

    pub fn all_inputs(&self) -> Result<Vec<View>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position).cloned()).collect()
    }

    pub fn attribute(&self, name: &'static str) -> Option<&'a Attribute> {
        self.asked.borrow_mut().insert(name);
        self.attributes.get(name).copied()
    }

    pub fn required(&self, name: &'static str) -> Result<&'a Attribute> {
        self.attribute(name).ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn int(&self, name: &'static str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.int)
    }

    pub fn flag(&self, name: &'static str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &'static str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float).into()
    }

    pub fn ints(&self, name: &'static str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone())
    }

    pub fn text(&self, name: &'static str, default: &str) -> String {
        self.attribute(name)
            .map_or(default.into(), |found| String::from_utf8_lossy(&found.text).into())
    }

    /// The option that a text attribute names. The first is the default.
    pub fn choice<T: Clone>(&self, name: &'static str, options: &[(&str, T)]) -> Result<T> {
        let text = self.text(name, options[0].0);
        let found = options.iter().find(|(option, _)| *option == text || text.is_empty());
        Ok(found.ok_or_else(|| invalid!("{name} `{text}` is not supported"))?.1.clone())
    }

    /// The axis of the first input that the attribute `axis` names.
    pub fn axis(&self, default: i64) -> Result<usize> {
        self.input(0)?.axis(self.int("axis", default))
    }

    /// Integers that older opsets hold in an attribute, and newer ones in a constant input.
    pub fn integers(
        &self,
        graph: &mut Graph,
        position: usize,
        name: &'static str,
    ) -> Result<Option<Vec<i64>>> {
        let Some(view) = self.optional(position) else { return Ok(self.ints(name)) };
        graph.integer_list(view).map(Some).map_err(|error| error.at(name))
    }

    /// The same, where the input may hold sizes or depend on data.
    pub fn sizes(
        &self,
        graph: &mut Graph,
        position: usize,
        name: &'static str,
        limit: Limit,
    ) -> Result<Option<Vec<Size>>> {
        let Some(view) = self.optional(position) else {
            return Ok(self.ints(name).map(|it| Size::list(&it)));
        };
        graph
            .size_list(view, &format!("an element of `{name}`"), limit)
            .map(Some)
            .map_err(|error| error.at(name))
    }

    pub fn required_sizes(
        &self,
        graph: &mut Graph,
        position: usize,
        name: &'static str,
        limit: Limit,
    ) -> Result<Vec<Size>> {
        self.sizes(graph, position, name, limit)?.ok_or_else(|| invalid!("`{name}` is missing"))
    }

    pub fn required_integers(
        &self,
        graph: &mut Graph,
        position: usize,
        name: &'static str,
    ) -> Result<Vec<i64>> {
        self.integers(graph, position, name)?.ok_or_else(|| invalid!("`{name}` is missing"))
    }

    /// A constant input of one element.
    pub fn number(&self, graph: &mut Graph, position: usize, name: &str) -> Result<f64> {
        let values = self.input(position)?.only_element().and_then(|view| graph.float_list(&view));
        Ok(values.map_err(|error| error.at(name))?[0])
    }

    /// The type that an attribute names.
    pub fn dtype(&self, name: &'static str) -> Result<Option<DType>> {
        let code = self.attribute(name).map(|attribute| attribute.int).filter(|code| *code != 0);
        code.map(super::tensor::dtype).transpose()
    }

    /// Refuses an attribute that the builder did not read, since it may change the result.
    pub fn check_attributes(&self) -> Result<()> {
        for name in self.attributes.keys() {
            let is_known = self.asked.borrow().contains(name) || HARMLESS.contains(name);
            ensure!(is_known, "the attribute `{name}` is not supported");
        }
        Ok(())
    }
}
