//! Holds a whole built network to the reference evaluator.

use std::sync::Arc;

use serde::Serialize;
use tune_driver::{BuildOptions, build_library};
use tune_files::{BestRecords, Error, Loaded, Result};
use tune_fleet::Devices;
use tune_graph::evaluate_network;
use tune_ir::{Array, DType};
use tune_measure::{LibraryJob, LibraryReport, example_data};

use crate::call::LibraryCall;

/// The output that is furthest from the evaluator's, for what it is allowed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NetworkCheck {
    pub ok: bool,
    pub output: String,
    /// The largest difference of an element.
    pub error: f64,
    pub allowed: f64,
}

/// Builds the model as `tune build` would, runs it on made-up inputs, and compares its outputs
/// with those of the plainest alternatives under the evaluator. `None` if the input is no model.
pub fn verify_network(
    loaded: &Loaded,
    records: Option<&BestRecords>,
    options: &BuildOptions,
    device: Option<Arc<Devices>>,
) -> Result<Option<NetworkCheck>> {
    let Some(network) = loaded.network.as_ref().filter(|_| options.task.is_none()) else {
        return Ok(None);
    };
    let folder = tune_toolchain::Scratch::new().map_err(Error::failed)?;
    let options =
        BuildOptions { target: options.target.clone().outside_browsers(), ..options.clone() };
    let name = if options.target.platform().is_web() { "network.mjs" } else { "libnetwork.so" };
    let built = build_library(loaded, records, &options, &folder.path().join(name))?;
    let interface = built.entries[0].at(&[]).map_err(Error::bug)?;
    let data = example_data(&interface);
    let call = LibraryCall { path: built.library, device, ..LibraryCall::default() };
    let job = LibraryJob::Run { task: None, threads: None, shapes: Vec::new() };
    let (LibraryReport::Ran { output_shapes, .. }, outputs) = call.perform(&job, &[], &data)?
    else {
        return Err(Error::bug("a run gave times"));
    };

    let inputs = interface.inputs.iter().zip(data).map(|(port, data)| Array {
        dtype: port.dtype,
        shape: port.shape.clone(),
        data: data.into(),
    });
    let plainest = vec![0; network.pieces.len()];
    let expected =
        evaluate_network(network, &plainest, &inputs.collect::<Vec<_>>()).map_err(Error::failed)?;
    let found = output_shapes.into_iter().zip(outputs);
    let checks =
        network.outputs.iter().zip(expected).zip(found).map(|((port, right), (shape, data))| {
            compare(
                &port.name,
                &Array { dtype: right.dtype, shape, data: data.into() },
                &right,
                network.is_narrowed,
            )
        });
    let excess = |check: &NetworkCheck| check.error / check.allowed;
    Ok(checks.max_by(|a, b| excess(a).total_cmp(&excess(b))))
}

/// Rounding builds up through the layers, so floats get a share of the largest value. Where layers
/// are narrow, one rounding that goes the other way changes many later ones.
fn compare(name: &str, ours: &Array, right: &Array, is_narrowed: bool) -> NetworkCheck {
    let pairs = || (0..right.len()).map(|index| (ours.f64_at(index), right.f64_at(index)));
    let sizes =
        (0..right.len()).map(|index| right.f64_at(index).abs()).filter(|size| size.is_finite());
    let largest = sizes.fold(f64::from(f32::MIN_POSITIVE), f64::max);
    let allowed = match right.dtype {
        float if float.is_float() && is_narrowed => 0.1 * largest,
        DType::F16 | DType::BF16 => 2e-2 * largest,
        DType::F32 | DType::F64 => 1e-3 * largest,
        DType::I8 | DType::U8 | DType::I16 => 1.0,
        _ => 0.5,
    };
    let difference = |(ours, right): (f64, f64)| match ours == right {
        false if ours.is_nan() != right.is_nan() => f64::INFINITY,
        false if !ours.is_nan() => (ours - right).abs(),
        _ => 0.0,
    };
    let error = if ours.shape == right.shape {
        pairs().map(difference).fold(0.0, f64::max)
    } else {
        f64::INFINITY
    };
    NetworkCheck { ok: error <= allowed, output: name.to_owned(), error, allowed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_is_forgiven() {
        let agrees = |dtype, ours: [f64; 2], right: [f64; 2]| {
            let array = |values| Array::from_f64(dtype, &[2], values);
            compare("y", &array(ours), &array(right), false).ok
        };
        assert!(agrees(DType::F32, [100.0, 0.01], [100.0, 0.0]));
        assert!(!agrees(DType::F32, [100.0, 1.0], [100.0, 0.0]));
        assert!(!agrees(DType::F32, [1.0, f64::NAN], [1.0, 0.0]));
        assert!(!agrees(DType::F32, [f64::INFINITY, 5.0], [f64::INFINITY, 1.0]));
        assert!(agrees(DType::F32, [f64::INFINITY, f64::NAN], [f64::INFINITY, f64::NAN]));
        assert!(agrees(DType::I8, [3.0, -4.0], [4.0, -4.0]));
        assert!(!agrees(DType::I64, [3.0, 0.0], [4.0, 0.0]));
    }
}
