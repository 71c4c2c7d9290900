//! The table from ONNX operators to their builders.

mod attention;
mod constants;
mod detection;
mod indexing;
mod layers;
mod math;
mod microsoft;
mod normalization;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sequence;
mod shape;
mod signal;

use tune_graph::{Activation, Graph, Result, Scalar, View};

use super::node::Node;
use super::value::Value;
use crate::table::{Operator, OperatorTable};

#[derive(Clone, Copy)]
pub(super) enum Builder {
    Unary(fn(Scalar) -> Scalar),
    Binary(fn(Scalar, Scalar) -> Scalar),
    /// An activation function, from the node's attributes.
    Activate(fn(&Node) -> Activation),
    /// An operator with one result.
    One(fn(&mut Graph, &Node) -> Result<View>),
    Many(fn(&mut Graph, &Node) -> Result<Vec<View>>),
    /// One whose inputs or results may be sequences.
    Values(fn(&mut Graph, &Node) -> Result<Vec<Value>>),
}

impl Builder {
    pub fn build(self, graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
        let result = match self {
            Builder::Unary(formula) => graph.elementwise(node.operands()?, |[x]| formula(x)),
            Builder::Binary(formula) => graph.elementwise(node.operands()?, |[a, b]| formula(a, b)),
            Builder::Activate(activation) => graph.activate(node.input(0)?, activation(node)),
            Builder::One(build) => build(graph, node),
            Builder::Many(build) => return build(graph, node),
            Builder::Values(build) => {
                return build(graph, node)?.iter().map(|it| it.tensor().cloned()).collect();
            }
        };
        Ok(vec![result?])
    }
}

pub(super) const OPERATORS: OperatorTable<Builder> = OperatorTable(&[
    attention::OPERATORS,
    constants::OPERATORS,
    detection::OPERATORS,
    indexing::OPERATORS,
    random::OPERATORS,
    sequence::OPERATORS,
    signal::OPERATORS,
    layers::OPERATORS,
    math::OPERATORS,
    microsoft::OPERATORS,
    normalization::OPERATORS,
    quantized::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    shape::OPERATORS,
]);
