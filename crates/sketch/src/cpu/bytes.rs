//! Sums of 8-bit products, which a processor adds four at a time.

use tune_ir::DType;
use tune_schedule::{DOT_TERMS, Place, StageKey, State};
use tune_target::Cpu;

use super::rewrite::reductions;
use crate::builder::Builder;

/// The shortest axis worth a dot product. With an instruction for it, a colour image's three
/// channels are enough.
pub(super) fn fewest_dot_terms(cpu: &Cpu) -> i64 {
    if cpu.dot_product { DOT_TERMS - 1 } else { DOT_TERMS }
}

/// Gives activations the signedness that the dot-product instruction wants beside their weights.
/// The correction for that reads only the weights, so it is summed ahead of time.
pub(super) fn flip_signs(builder: &mut Builder<'_>, cpu: &Cpu) {
    if !cpu.dot_product || !builder.capabilities.dot_products {
        return;
    }
    for key in reductions(builder) {
        let Some(source) = factor_to_flip(&builder.state, key, cpu) else { continue };
        let flipped = builder.flip_sign(source, key);
        if !builder.stage(key).is_output() {
            builder.inline(key);
        }
        let stage = builder.stage(source);
        let is_elementwise = stage.is_computed() && !stage.is_reduction();
        if stage.place == Place::Inline {
            builder.inline(flipped);
        } else if is_elementwise && !stage.is_output() && builder.state.readers(source).count() == 1
        {
            // It was to be stored anyway, as padding may be, so it is stored flipped.
            builder.inline(source);
        } else if builder.decide("inline", flipped, 0.8) {
            builder.inline(flipped);
        }
    }
}

fn factor_to_flip(state: &State, key: StageKey, cpu: &Cpu) -> Option<StageKey> {
    let (stage, [(a, _), (b, _)]) = (state.stage(key), state.byte_factors(key)?);
    let (source, weights) = if state.stage(b).is_constant { (a, b) } else { (b, a) };
    let [a_is_signed, b_is_signed] =
        [a, b].map(|key| state.stage(key).definition.dtype == DType::I8);
    if !state.stage(weights).is_constant || cpu.dot_product_takes(a_is_signed, b_is_signed) {
        return None;
    }
    // With more reads, an index comes from a tensor.
    let (formula, rank) = (stage.formula()?, stage.shape().len());
    let [first, second] = &formula.reads[..] else { return None };
    let read = if stage.inputs[first.input] == source { first } else { second };
    let is_long = |axis: &usize| formula.axes[*axis].extent > 1;
    let depth = (rank..formula.axes.len()).rfind(is_long)?;
    // A depthwise layer shares no activation between lanes, and gets no dot product.
    let is_shared = (0..rank).filter(is_long).any(|axis| !read.uses(axis));
    (is_shared && formula.axes[depth].extent >= fewest_dot_terms(cpu)).then_some(source)
}
