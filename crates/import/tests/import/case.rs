//! A model with inputs and expected outputs, laid out as ONNX's test data is.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tune_graph::{Network, evaluate_network};
use tune_import::{ImportError, ImportOptions, import_model, read_onnx_tensor};
use tune_ir::{Array, Interval};

/// ONNX Runtime's sigmoid is this far out however small its result, and ONNX's tests allow as much.
const FLOOR: f64 = 1e-7;

pub struct Case {
    pub name: String,
    pub model: PathBuf,
    pub options: ImportOptions,
    pub inputs: Vec<Array>,
    pub outputs: Vec<Array>,
}

/// How far a result may be from the expected one.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// For floats, as a share of the expected value.
    pub relative: f64,
    /// For floats, as a share of the largest expected value.
    pub of_largest: f64,
    pub integer_steps: f64,
    /// An expected zero stands for any value.
    pub ignores_zeros: bool,
}

/// The folders in a folder, sorted.
pub fn folders(parent: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = parent.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    found.retain(|path| path.is_dir());
    found.sort();
    found
}

pub fn fixed(shape: &[i64]) -> Vec<Interval> {
    shape.iter().copied().map(Interval::point).collect()
}

impl Case {
    pub fn read(folder: &Path) -> Result<Case, ImportError> {
        let tensors = |kind: &str| -> Result<Vec<Array>, ImportError> {
            let files = (0..).map(|n| folder.join(format!("test_data_set_0/{kind}_{n}.pb")));
            files.take_while(|file| file.exists()).map(|file| read_onnx_tensor(&file)).collect()
        };
        let existing = |name: &str| Some(folder.join(name)).filter(|file| file.exists());
        let model = ["model.onnx", "model.tflite", "model.cfg"].into_iter().find_map(existing);
        let mut options =
            ImportOptions { weights: existing("model.weights"), ..Default::default() };
        let inputs = tensors("input")?;
        // The inputs' names, one a line, by which open dimensions are fixed.
        if let Some(file) = existing("inputs.txt") {
            let names = std::fs::read_to_string(file).unwrap();
            let shapes = inputs.iter().map(|input| fixed(&input.shape));
            options.input_shapes = names.lines().map(String::from).zip(shapes).collect();
        }
        let name = folder.file_name().unwrap().to_string_lossy().into();
        Ok(Case { name, model: model.unwrap(), options, inputs, outputs: tensors("output")? })
    }

    pub fn import(&self) -> Result<Network, ImportError> {
        import_model(&self.model, &self.options)
    }

    /// Evaluates the first alternative of every piece, then the second, and so on.
    pub fn mismatch(&self, network: &Network, tolerance: Tolerance) -> Option<String> {
        let counts = || network.pieces.iter().map(|piece| piece.alternatives.len());
        (0..counts().max().unwrap_or(1)).find_map(|round| {
            let choices: Vec<usize> = counts().map(|count| round.min(count - 1)).collect();
            let outputs = match evaluate_network(network, &choices, &self.inputs) {
                Ok(outputs) => outputs,
                Err(error) => return Some(format!("{}: {error}", self.name)),
            };
            assert_eq!(outputs.len(), self.outputs.len(), "{}", self.name);
            outputs.iter().zip(&self.outputs).enumerate().find_map(|(number, (got, expected))| {
                let difference = difference(got, expected, tolerance)?;
                Some(format!("{}: alternative {round}, output {number}: {difference}", self.name))
            })
        })
    }
}

fn difference(got: &Array, expected: &Array, tolerance: Tolerance) -> Option<String> {
    let form = |array: &Array| format!("{} {:?}", array.dtype, array.shape);
    if form(got) != form(expected) {
        return Some(format!("{} instead of {}", form(got), form(expected)));
    }
    let magnitudes = (0..expected.len()).map(|index| expected.f64_at(index).abs());
    let largest = magnitudes.filter(|value| value.is_finite()).fold(0.0, f64::max);
    (0..got.len()).find_map(|index| {
        let (value, wanted) = (got.f64_at(index), expected.f64_at(index));
        let allowed = match got.dtype.is_float() {
            true => tolerance.relative * wanted.abs() + tolerance.of_largest * largest + FLOOR,
            false => tolerance.integer_steps,
        };
        let is_close = wanted.is_finite() && (value - wanted).abs() <= allowed;
        let is_ignored = tolerance.ignores_zeros && wanted == 0.0;
        let agrees = is_close || is_ignored || value == wanted || value.is_nan() && wanted.is_nan();
        (!agrees).then(|| format!("element {index} is {value}, not {wanted} (largest {largest})"))
    })
}

/// Runs a script of `tests/peers`, which writes cases into a new folder. Skips without Python.
pub fn generate(script: &str, arguments: &[PathBuf]) -> Option<TempDir> {
    let script = tune_testing::repository("crates/import/tests/peers").join(script);
    let out = tempfile::tempdir().unwrap();
    let mut command = Command::new(tune_testing::python()?);
    let result = command.arg(script).arg(out.path()).args(arguments).output().unwrap();
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    Some(out)
}
