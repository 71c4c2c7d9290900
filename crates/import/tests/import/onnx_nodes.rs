//! ONNX's own node tests, from the `onnx` 1.14.1 wheel.

use std::path::Path;

use rayon::prelude::*;
use tune_graph::Network;
use tune_import::ImportError;

use crate::case::{Case, Tolerance, folders};

const TOLERANCE: Tolerance =
    Tolerance { relative: 1e-3, of_largest: 1e-6, integer_steps: 0.0, ignores_zeros: false };

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    /// It needs an operator, a type or an option that the docs do not claim.
    Refused,
    Failed(String),
}

/// Imports a case, making a constant of each input that turns out to decide a shape.
fn import(case: &mut Case) -> Result<Network, ImportError> {
    let mut names = None;
    loop {
        let error = match case.import() {
            Ok(network) => return Ok(network),
            Err(error) => error,
        };
        let Some((_, rest)) = error.cause.split_once("depends on the input `") else {
            return Err(error);
        };
        let name = rest.trim_end_matches('`');
        let names: &mut Vec<String> = names.get_or_insert_with(|| input_names(case));
        let position = names.iter().position(|known| known == name).unwrap();
        case.options.input_values.insert(names.remove(position), case.inputs.remove(position));
    }
}

/// The error for an unknown input lists the known ones.
fn input_names(case: &Case) -> Vec<String> {
    let mut options = case.options.clone();
    options.input_shapes.insert(String::new(), Vec::new());
    let error = tune_import::import_model(&case.model, &options).unwrap_err();
    error.cause.split('`').skip(3).step_by(2).map(String::from).collect()
}

fn judge(folder: &Path) -> Verdict {
    let model = tune_import::import_model(&folder.join("model.onnx"), &Default::default());
    if model.is_err_and(|error| error.cause.contains("not supported")) {
        return Verdict::Refused;
    }
    let outcome = Case::read(folder).and_then(|mut case| {
        let network = import(&mut case)?;
        Ok(case.mismatch(&network, TOLERANCE))
    });
    match outcome {
        Ok(None) => Verdict::Passed,
        Ok(Some(mismatch)) => Verdict::Failed(mismatch),
        Err(error) if error.cause.contains("not supported") => Verdict::Refused,
        Err(error) => Verdict::Failed(error.to_string()),
    }
}

#[test]
fn every_node_test_passes_or_is_refused_as_unsupported() {
    let Some(root) = std::env::var_os("TUNE_TEST_ONNX_NODES") else {
        return tune_testing::skip("TUNE_TEST_ONNX_NODES is not set");
    };
    let verdicts: Vec<Verdict> =
        folders(root.as_ref()).par_iter().map(|case| judge(case)).collect();
    let failures: Vec<_> =
        verdicts.iter().filter(|each| matches!(each, Verdict::Failed(_))).collect();
    let passed = verdicts.iter().filter(|each| **each == Verdict::Passed).count();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!((passed, verdicts.len()), (874, 1168), "docs/models.md gives these figures");
}
