//! Layers that sum products with weights, in whichever arithmetic their tensors call for.

use tune_graph::{Activation, Graph, Result, View};
use tune_ir::{BinaryOp, DType, ReduceOp};

use super::Node;
use crate::tflite::fixed_point::Destination;
use crate::tflite::tensor::{Affine, Operand};

/// With at most this many rows, reading the weights takes longer than the arithmetic.
const FEW_ROWS: i64 = 4;

/// Sums of products of an input, padded with a number, and weights. Channels are last.
pub(super) type Products<'a> = &'a dyn Fn(&mut Graph, &View, &View, f64) -> Result<View>;

pub(super) struct Weighted<'a> {
    /// The positions of the input, the weights and the bias among the node's inputs.
    pub positions: [usize; 3],
    /// The weights' axis that is the result's last.
    pub output_axis: usize,
    pub activation: Activation,
    /// Every result uses all the weights of its channel.
    pub uses_all_weights: bool,
    pub products: Products<'a>,
}

impl Weighted<'_> {
    pub fn build(&self, graph: &mut Graph, node: &Node) -> Result<View> {
        let [x, weights, bias] = self.positions;
        let (input, stored) = (node.operand(x)?, node.operand(weights)?);
        let by_channel =
            |affine: &&Affine| affine.scales.len() == 1 || affine.axis == self.output_axis;
        let affine = stored.encoding.affine.as_ref().filter(by_channel);
        if let Some(affine) = affine.filter(|_| stored.view.dtype().bytes() == 1) {
            let result = Destination::new(node.result(), self.activation);
            match (input.encoding.narrow(), result) {
                (Some(mapping), Some(result)) => {
                    return self.in_integers(graph, node, mapping, affine, result);
                }
                _ if input.view.dtype() == DType::F32
                    && affine.zeros.iter().all(|zero| *zero == 0) =>
                {
                    return self.with_narrow_weights(graph, node, affine);
                }
                _ => {}
            }
        }
        node.through_real(graph, |graph, node| {
            let sums = (self.products)(graph, node.input(x)?, node.input(weights)?, 0.0)?;
            self.finish(graph, &sums, node.optional(bias))
        })
    }

    fn finish(&self, graph: &mut Graph, sums: &View, bias: Option<&View>) -> Result<View> {
        let biased = graph.add_bias(sums, bias, -1)?;
        graph.activate(&biased, self.activation)
    }

    /// Floats times 8-bit weights. With few rows the weights stay narrow, and the sums are scaled.
    fn with_narrow_weights(&self, graph: &mut Graph, node: &Node, affine: &Affine) -> Result<View> {
        let [x, weights, bias] = self.positions;
        // Early converters marked such weights as unsigned.
        let signed = graph.cast(node.input(weights)?, DType::I8)?;
        let shape = &node.outputs[0].shape;
        let rows =
            shape.iter().rev().skip(1).fold(1i64, |rows, extent| rows.saturating_mul(*extent));
        let sums = if rows <= FEW_ROWS {
            let steps = (self.products)(graph, node.input(x)?, &signed, 0.0)?;
            let scales = graph.floats(DType::F32, &[affine.scales.len() as i64], &affine.scales)?;
            graph.binary(BinaryOp::Mul, &steps, &scales)?
        } else {
            let reals = Operand { view: signed, ..node.operand(weights)?.clone() }.decode(graph)?;
            (self.products)(graph, node.input(x)?, &reals, 0.0)?
        };
        self.finish(graph, &sums, node.optional(bias))
    }

    /// Multiplies the stored integers. The input's zero point moves into the bias.
    fn in_integers(
        &self,
        graph: &mut Graph,
        node: &Node,
        (scale, zero): (f64, i64),
        affine: &Affine,
        result: Destination,
    ) -> Result<View> {
        let [x, weights, bias] = self.positions;
        let (x, weights) = (node.input(x)?, centred_weights(graph, node.input(weights)?, affine)?);
        let (sums, bias) = if self.uses_all_weights {
            let others: Vec<usize> =
                (0..weights.rank()).filter(|axis| *axis != self.output_axis).collect();
            let wide = graph.cast(&weights, DType::I32)?;
            let totals = graph.reduce_axes(ReduceOp::Sum, &wide, &others)?.reshape(&[-1])?;
            let bias = node
                .optional(bias)
                .map_or(Ok(View::scalar(0.0, DType::I32)), |bias| bias.reshape(&[-1]))?;
            let bias = graph.elementwise([&bias, &totals], |[bias, total]| {
                bias.cast(DType::I32) - total * zero as f64
            })?;
            ((self.products)(graph, x, &weights, zero as f64)?, Some(bias))
        } else {
            let centred = graph.elementwise([x], |[x]| x.cast(DType::I16) - zero as f64)?;
            ((self.products)(graph, &centred, &weights, 0.0)?, node.optional(bias).cloned())
        };
        let sums = graph.add_bias(&sums, bias.as_ref(), -1)?;
        let scales: Vec<f64> = affine.scales.iter().map(|weight| weight * scale).collect();
        result.requantize(graph, &sums, &scales)
    }
}

/// Weights less their zero points: `I8` where that holds them, else `I16`.
fn centred_weights(graph: &mut Graph, weights: &View, affine: &Affine) -> Result<View> {
    let middle = if weights.dtype() == DType::I8 { 0 } else { 128 };
    match affine.zeros.as_slice() {
        zeros if zeros.iter().all(|zero| *zero == middle) => match middle {
            0 => Ok(weights.clone()),
            _ => graph.elementwise([weights], |[weight]| (weight - 128.0).cast(DType::I8)),
        },
        zeros => {
            let zeros = graph.integers(DType::I16, &[zeros.len() as i64], zeros)?;
            let zeros =
                zeros.along(if zeros.elements() == 1 { 0 } else { affine.axis }, weights.rank())?;
            graph.elementwise([weights, &zeros], |[weight, zero]| weight.cast(DType::I16) - zero)
        }
    }
}
