//! The table from TFLite operators to their builders.

mod detection;
mod layers;
mod math;
mod recurrent;
mod reduction;
mod resize;
mod shape;
mod weighted;

use tune_graph::{Activation, Graph, Result, Scalar, View};

use super::node::Node;
use super::tensor::Encoding;
use crate::table::{Operator, OperatorTable};

type Build<T> = fn(&mut Graph, &Node) -> Result<T>;

#[derive(Clone, Copy)]
pub(super) enum Builder {
    /// A formula of reals, as is `Binary`. Quantised tensors are converted on either side.
    Unary(fn(Scalar) -> Scalar),
    Binary(fn(Scalar, Scalar) -> Scalar),
    Activate(Activation),
    /// Any other operator on reals.
    Real(Build<View>),
    /// An operator that only moves or picks elements, and so works on stored integers where its
    /// inputs and outputs share a scale.
    Move(Build<View>),
    /// The same with several results.
    Moves(Build<Vec<View>>),
    /// An operator that deals with quantisation itself.
    Stored(Build<View>),
    /// An operator on reals with several results. It overwrites the inputs at these positions, if any,
    /// and their new values follow its results.
    Stateful(Build<Vec<View>>, &'static [usize]),
}

/// Whether an operator that moves elements can move an input's stored integers.
fn is_moved_as_stored(input: &Encoding, result: &Encoding) -> bool {
    // A move reorders or cuts the scales along an axis, and the result declares the new ones.
    let is_relabelled = result.affine.is_none() || input.is_per_axis() && result.is_per_axis();
    input.affine.is_none() || input == result || input.dtype == result.dtype && is_relabelled
}

impl Builder {
    /// The positions of the inputs that the operator overwrites.
    pub fn states(self) -> &'static [usize] {
        if let Builder::Stateful(_, positions) = self { positions } else { &[] }
    }

    pub fn build(self, graph: &mut Graph, node: &Node) -> Result<Vec<View>> {
        let keeps_scale = || {
            let mut inputs = node.inputs.iter().flatten().map(|operand| &operand.encoding);
            inputs.all(|input| is_moved_as_stored(input, node.result()))
        };
        let mut encodings = node.inputs.iter().flatten().map(|operand| &operand.encoding);
        let drops_scale = node.result().affine.is_none() && encodings.any(|it| it.affine.is_some());
        if drops_scale && matches!(self, Builder::Move(_) | Builder::Moves(_)) {
            graph.mark_revised();
        }
        let result = match self {
            Builder::Unary(formula) => node.through_real(graph, |graph, node| {
                graph.elementwise([node.input(0)?], |[x]| formula(x))
            }),
            Builder::Binary(formula) => node.through_real(graph, |graph, node| {
                graph.elementwise([node.input(0)?, node.input(1)?], |[a, b]| formula(a, b))
            }),
            Builder::Activate(activation) => math::activate(graph, node, activation),
            Builder::Move(build) if keeps_scale() => build(graph, node),
            Builder::Moves(build) if keeps_scale() => return build(graph, node),
            Builder::Real(build) | Builder::Move(build) => node.through_real(graph, build),
            Builder::Moves(build) | Builder::Stateful(build, _) => {
                return node.through_reals(graph, build);
            }
            Builder::Stored(build) => build(graph, node),
        };
        Ok(vec![result?])
    }
}

pub(super) const OPERATORS: OperatorTable<Builder> = OperatorTable(&[
    detection::OPERATORS,
    layers::OPERATORS,
    math::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    shape::OPERATORS,
]);
