//! An operator of the file as its builder sees it.

use bytes::Bytes;
use tune_graph::{Activation, Graph, Limit, Result, View, invalid};
use tune_ir::Size;

use super::flatbuffer::{Field, Table};
use super::tensor::{Encoding, Operand};

/// A result as the file declares it.
#[derive(Clone)]
pub(super) struct Output {
    pub encoding: Encoding,
    pub shape: Vec<i64>,
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub inputs: Vec<Option<Operand>>,
    /// At least one.
    pub outputs: Vec<Output>,
    pub options: Table<'a>,
    pub custom_options: Bytes,
}

impl<'a> Node<'a> {
    pub fn operand(&self, position: usize) -> Result<&Operand> {
        let operand = self.inputs.get(position).and_then(Option::as_ref);
        operand.ok_or_else(|| invalid!("input {position} is missing"))
    }

    pub fn input(&self, position: usize) -> Result<&View> {
        Ok(&self.operand(position)?.view)
    }

    pub fn optional(&self, position: usize) -> Option<&View> {
        self.input(position).ok()
    }

    pub fn all_inputs(&self) -> Vec<View> {
        self.inputs.iter().flatten().map(|operand| operand.view.clone()).collect()
    }

    /// The encoding of the first result.
    pub fn result(&self) -> &Encoding {
        &self.outputs[0].encoding
    }

    /// The values of an input that must be constant.
    pub fn integers(&self, graph: &mut Graph, position: usize) -> Result<Vec<i64>> {
        graph
            .integer_list(self.input(position)?)
            .map_err(|error| error.at(format!("input {position}")))
    }

    /// Those of an input that may hold sizes or depend on data.
    pub fn sizes(&self, graph: &mut Graph, position: usize, limit: Limit) -> Result<Vec<Size>> {
        let name = format!("input {position}");
        graph
            .size_list(self.input(position)?, &format!("an element of {name}"), limit)
            .map_err(|error| error.at(name))
    }

    pub fn integer(&self, graph: &mut Graph, position: usize) -> Result<i64> {
        match self.integers(graph, position)?.as_slice() {
            [value] => Ok(*value),
            values => Err(invalid!("input {position} has {} values instead of one", values.len())),
        }
    }

    /// The fused activation in this field of the options.
    pub fn activation(&self, field: Field) -> Result<Activation> {
        match self.options.number::<i8>(field)? {
            0 => Ok(Activation::Identity),
            1 => Ok(Activation::Relu),
            2 => Ok(Activation::Clip { low: -1.0, high: 1.0 }),
            3 => Ok(Activation::Clip { low: 0.0, high: 6.0 }),
            4 => Ok(Activation::Tanh),
            code => Err(invalid!("the fused activation number {code} is not supported")),
        }
    }

    /// Runs `build` on the reals that the inputs stand for, and encodes its results.
    pub fn through_reals(
        &self,
        graph: &mut Graph,
        build: impl FnOnce(&mut Graph, &Node<'a>) -> Result<Vec<View>>,
    ) -> Result<Vec<View>> {
        let mut decoded = self.clone();
        for operand in decoded.inputs.iter_mut().flatten() {
            let view = operand.decode(graph)?;
            *operand = Operand { encoding: Encoding { dtype: view.dtype(), affine: None }, view };
        }
        let results = build(graph, &decoded)?;
        results
            .iter()
            .zip(&self.outputs)
            .map(|(reals, output)| output.encoding.encode(graph, reals))
            .collect()
    }

    /// The same for one result.
    pub fn through_real(
        &self,
        graph: &mut Graph,
        build: impl FnOnce(&mut Graph, &Node<'a>) -> Result<View>,
    ) -> Result<View> {
        Ok(self.through_reals(graph, |graph, node| Ok(vec![build(graph, node)?]))?.remove(0))
    }
}
