//! Values, and which of them the model has in float16 while the graph computes them in float32.

use std::sync::Arc;

use tune_graph::{Graph, Result, View, ensure, invalid};
use tune_ir::DType;

use super::node::Node;

#[derive(Clone)]
pub(super) struct Value {
    /// Never float16.
    pub view: View,
    is_half: bool,
    /// If it is a sequence, whose view then means nothing.
    items: Option<Items>,
}

/// The tensors of a sequence.
#[derive(Clone)]
pub(super) enum Items {
    Listed(Arc<[Value]>),
    /// They lie along the first axis, so their number may vary.
    Stacked(Box<Value>),
    /// Inside a loop: those that this turn has added to the earlier turns'.
    Growing(Arc<[Value]>),
}

impl Value {
    /// A value whose type in the model is the view's.
    pub fn new(graph: &mut Graph, view: View) -> Result<Value> {
        let is_half = view.dtype() == DType::F16;
        let view = if is_half { graph.cast(&view, DType::F32)? } else { view };
        Ok(Value { view: graph.untangle(view)?, is_half, items: None })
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

    pub fn sequence(items: Items) -> Value {
        Value { view: View::scalar(0.0, DType::F32), is_half: false, items: Some(items) }
    }

    /// Another tensor that has this one's type in the model.
    pub fn with(&self, view: View) -> Value {
        Value { view, is_half: self.is_half, items: None }
    }

    pub fn tensor(&self) -> Result<&View> {
        ensure!(self.items.is_none(), "a sequence is not supported here");
        Ok(&self.view)
    }

    pub fn items(&self) -> Result<&Items> {
        self.items.as_ref().ok_or_else(|| invalid!("it needs a sequence, not a tensor"))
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
