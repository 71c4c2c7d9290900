//! How far a library's outputs are from the expected ones.

use std::path::Path;

use serde::Serialize;
use tune_files::{Result, read_expected};
use tune_ir::{Array, DType};
use tune_loader::Port;

use crate::call::LibraryCall;

/// An array for each output of a library.
pub struct Expected {
    outputs: Vec<(Port, Array)>,
    /// The file's arrays that are neither outputs nor inputs.
    pub unused: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutputError {
    /// The largest difference of an element. For floats and quantised integers, it is a share of
    /// the largest expected value. Infinite, or null in JSON, if a NaN or an infinity is misplaced.
    pub error: f64,
    /// That element's flat index, unless all are equal.
    pub error_at: Option<usize>,
    /// Its expected value.
    #[serde(skip)]
    pub expected: f64,
    /// If the output has another.
    #[serde(skip)]
    pub expected_shape: Option<Vec<i64>>,
    pub ok: bool,
}

impl Expected {
    pub fn read(path: &Path, call: &LibraryCall) -> Result<Expected> {
        let interface = call.interface()?;
        let (arrays, mut unused) = read_expected(path, &interface.outputs)?;
        let given = || interface.inputs.iter().chain(&interface.constants);
        unused.retain(|name| given().all(|port| port.name != *name));
        Ok(Expected { outputs: interface.outputs.into_iter().zip(arrays).collect(), unused })
    }

    /// One for each of `outputs`, which are in the library's order.
    pub fn compare(&self, outputs: &[(String, Array)], tolerance: f64) -> Vec<OutputError> {
        let pairs = self.outputs.iter().zip(outputs);
        pairs.map(|((port, wanted), (_, found))| compare(port, found, wanted, tolerance)).collect()
    }
}

fn compare(port: &Port, found: &Array, wanted: &Array, tolerance: f64) -> OutputError {
    if found.shape != wanted.shape {
        return OutputError {
            error: f64::INFINITY,
            error_at: None,
            expected: 0.0,
            expected_shape: Some(wanted.shape.clone()),
            ok: false,
        };
    }
    let (mut largest, mut error_at) = (0.0, None);
    for index in 0..wanted.len() {
        let difference = difference(found, wanted, index);
        if difference > largest {
            (largest, error_at) = (difference, Some(index));
        }
    }
    let error = largest / scale(port, wanted);
    let expected = error_at.map_or(0.0, |index| wanted.f64_at(index));
    OutputError { error, error_at, expected, expected_shape: None, ok: error <= tolerance }
}

fn difference(found: &Array, wanted: &Array, index: usize) -> f64 {
    if !wanted.dtype.is_float() {
        // A float64 cannot tell large integers apart.
        let whole = |array: &Array| match array.dtype {
            DType::U64 => i128::from(array.i64_at(index) as u64),
            _ => i128::from(array.i64_at(index)),
        };
        return whole(found).abs_diff(whole(wanted)) as f64;
    }
    match (found.f64_at(index), wanted.f64_at(index)) {
        (found, wanted) if found == wanted || (found.is_nan() && wanted.is_nan()) => 0.0,
        (found, wanted) if found.is_finite() && wanted.is_finite() => (found - wanted).abs(),
        _ => f64::INFINITY,
    }
}

/// Rounding grows with the largest values. Plain integers are indices or counts, and have none.
fn scale(port: &Port, wanted: &Array) -> f64 {
    let zero = match port.quantization {
        _ if port.dtype.is_float() => 0.0,
        Some((_, zero_point)) => f64::from(zero_point),
        None => return 1.0,
    };
    let sizes = (0..wanted.len()).map(|index| (wanted.f64_at(index) - zero).abs());
    sizes.filter(|size| size.is_finite() && *size > 0.0).reduce(f64::max).unwrap_or(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(found: Array, wanted: Array, quantization: Option<(f32, i32)>) -> f64 {
        let port = Port { quantization, ..Port::new("y", found.dtype, &[2]) };
        compare(&port, &found, &wanted, 0.0).error
    }

    #[test]
    fn floats_are_off_by_a_share_of_the_largest_and_special_values_must_agree() {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        for (found, wanted, right) in [
            ([-8.0, 1.0], [-8.0, 0.0], 0.125),
            ([0.5, -0.0], [0.0, 0.0], 0.5),
            ([inf, nan], [inf, nan], 0.0),
            ([inf, 3.0], [inf, 2.0], 0.5),
            ([nan, 1.0], [1.0, 1.0], inf),
            ([1.0, 1.0], [nan, 1.0], inf),
            ([inf, 1.0], [-inf, 1.0], inf),
            ([inf, 1.0], [nan, 1.0], inf),
        ] {
            let array = |dtype, values| Array::from_f64(dtype, &[2], values);
            assert_eq!(error(array(DType::F32, found), array(DType::F64, wanted), None), right);
        }
    }

    #[test]
    fn integers_are_exact_unless_quantised() {
        let array = |dtype, values: [i64; 2]| Array::from_i64(dtype, &[2], values);
        let off = |dtype, found, wanted| error(array(dtype, found), array(dtype, wanted), None);
        assert_eq!(off(DType::I64, [i64::MAX, 0], [i64::MAX - 1, 0]), 1.0);
        assert_eq!(off(DType::U64, [i64::MIN, 0], [i64::MAX, 0]), 1.0);
        assert_eq!(off(DType::Bool, [1, 0], [1, 1]), 1.0);
        let (found, wanted) = (array(DType::I8, [1, -128]), array(DType::I8, [0, -128]));
        assert_eq!(error(found, wanted, Some((0.1, -128))), 1.0 / 128.0);
    }
}
