//! Values, and which of them the model has in float16 while the graph computes them in float32.

use tune_graph::{Graph, Result, View};
use tune_ir::DType;

use super::node::Node;

#[derive(Clone)]
pub(super) struct Value {
    /// Never float16.
    pub view: View,
    is_half: bool,
}

impl Value {
    /// A value whose type in the model is the view's.
    pub fn new(graph: &mut Graph, view: View) -> Result<Value> {
        let is_half = view.dtype() == DType::F16;
        let view = if is_half { graph.cast(&view, DType::F32)? } else { view };
        Ok(Value { view: graph.untangle(view)?, is_half })
    }

    /// The result at `position` of a node.
    pub fn result(
        graph: &mut Graph,
        view: View,
        (operator, node): (&str, &Node),
        position: usize,
    ) -> Result<Value> {
        let follows_half = view.dtype() == DType::F32
            && typing_input(operator, node, position).is_some_and(|input| input.is_half);
        let value = Value::new(graph, view)?;
        Ok(Value { is_half: value.is_half || follows_half, ..value })
    }

    /// Its type in the model.
    pub fn dtype(&self) -> DType {
        if self.is_half { DType::F16 } else { self.view.dtype() }
    }
}

/// The input whose type a float result has, unless an attribute gives that type.
fn typing_input<'a>(operator: &str, node: &'a Node, position: usize) -> Option<&'a Value> {
    let names_type = |name| node.attributes.get(name).is_some_and(|code| code.int != 0);
    match operator {
        _ if ["to", "dtype", "output_dtype"].into_iter().any(names_type) => None,
        "LayerNormalization" if position > 0 => None,
        "CastLike" | "RMSNormalization" => node.value(1).ok(),
        "OneHot" => node.value(2).ok(),
        _ => node.inputs.iter().flatten().find(|input| input.view.dtype().is_float()),
    }
}
