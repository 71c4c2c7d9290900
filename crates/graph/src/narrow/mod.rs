//! Narrow types, by two passes over the nodes. Both see formulas, and no operator's name.
//!
//! The first does what the user asks for: it rounds the operands of float sums to a narrow type and
//! widens them again, which is how a quantised model is written too. The second finds such pairs,
//! stores and multiplies the narrow values, and moves the scales to the end of each sum.

mod coded;
mod contraction;
mod products;
mod rebuild;
mod requantize;
mod rounding;
mod sites;
mod storage;
mod types;
mod weights;

use tune_ir::StableHasher;

use self::sites::Sites;
pub use self::types::{Mix, Precision, Types, WeightPrecision};
use crate::lower::Model;
use crate::{Network, Port, Result};

/// A whole model, from which networks of any [`Mix`] of types are made.
#[derive(Clone, Debug)]
pub struct Narrowable {
    model: Model,
    sites: Sites,
}

impl Narrowable {
    pub(crate) fn new(model: Model) -> Narrowable {
        Narrowable { sites: Sites::of(&model.dag), model }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.model.inputs.iter().map(|(port, _)| port)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.model.outputs.iter().map(|(port, _)| port)
    }

    pub fn network(&self, mix: &Mix) -> Result<Network> {
        let in_float32 = mix.all.products == Some(Precision::Float32);
        if in_float32 && mix.all.weights.is_none() {
            return self.model.lower();
        }
        let rounded = rounding::round(&self.model, &self.sites, mix)?;
        let model = rounded.as_ref().unwrap_or(&self.model);
        match storage::keep_narrow(model, in_float32)? {
            Some(narrow) => Ok(Network { is_narrowed: true, ..narrow.lower()? }),
            None => Ok(Network { is_narrowed: rounded.is_some(), ..model.lower()? }),
        }
    }

    /// The names of the layers in each group of [`Mix::groups`]. Layers that read one activation
    /// are one group, since that activation is stored in one type.
    pub fn groups(&self) -> Vec<Vec<&str>> {
        let mut groups = vec![Vec::new(); self.sites.groups];
        for (node, site) in &self.sites.sums {
            groups[site.group].push(self.model.dag.note(*node).layer.name.as_str());
        }
        groups
    }

    /// How many activations [`Mix::ranges`] describes.
    pub fn activations(&self) -> usize {
        self.sites.activations.len()
    }

    /// The float32 network with those activations as more outputs, and each one's position among
    /// its inputs and then its outputs.
    pub fn observed(&self) -> Result<(Network, Vec<usize>)> {
        let mut model = self.model.clone();
        let mut positions = Vec::new();
        for &node in self.sites.activations.keys() {
            let ports = || model.inputs.iter().chain(&model.outputs);
            let known = ports().position(|(_, port)| *port == node);
            positions.push(known.unwrap_or(ports().count()));
            if known.is_none() {
                let (tensor, note) = (&model.dag.tensors[node.0], &mut model.dag.notes[node.0]);
                note.is_output = true;
                model
                    .outputs
                    .push((Port::new(&note.layer.name, tensor.dtype, &tensor.sizes()), node));
            }
        }
        Ok((model.lower()?, positions))
    }

    /// A hash of the model's ports and sums, which retraining leaves as it is.
    pub fn outline(&self) -> u64 {
        let ports =
            self.model.inputs.iter().chain(&self.model.outputs).map(|(port, _)| &port.shape);
        let shapes = ports.chain(self.sites.sums.values().map(|site| &site.contraction.extents));
        let hash = shapes.fold(StableHasher::default(), |hash, shape| hash.numbers(shape));
        self.model
            .symbols
            .iter()
            .fold(hash, |hash, it| hash.numbers(&[it.symbol.low, it.symbol.high]))
            .finish()
    }

    /// A hash of the weights, on which ranges and errors depend.
    pub fn fingerprint(&self) -> u64 {
        let given = self.model.dag.notes.iter().filter(|note| note.folded.is_none());
        let data = given.filter_map(|note| note.data.as_ref());
        data.fold(StableHasher::default(), |hash, array| hash.bytes(&array.data)).finish()
    }
}
