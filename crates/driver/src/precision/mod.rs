//! Reads a model in the types that its user, or else its log, asks for.

mod errors;
mod host;
mod search;

use std::path::{Path, PathBuf};

use tune_backend::Tools;
use tune_files::{
    Calibration, Error, Fingerprint, Hint, InFile, InputOptions, Loaded, LogSummary, Reading,
    Result, Shaping, TaskId, load_inputs, read_entries, read_samples,
};
use tune_graph::{Mix, Narrowable, Network, Precision, Types};
use tune_ir::{Array, DType, Size, StableHasher};
use tune_target::{Product, Target};

use self::errors::Judge;
use crate::flow::described;

/// What the user gave, beside [`InputOptions::types`].
#[derive(Clone, Debug, Default)]
pub struct Accuracy {
    pub calibration: Option<PathBuf>,
    pub max_error: Option<f64>,
}

/// What a command knows besides its inputs.
pub struct Surroundings<'a> {
    /// They say how the model was read when it was tuned.
    pub logs: &'a [PathBuf],
    /// Asked only when the fastest mix is to be found.
    pub target: &'a dyn Fn() -> Result<Target>,
    pub tools: &'a Tools,
}

/// Reads the inputs. A single model gets its [`Loaded::reading`].
pub fn load(
    paths: &[PathBuf],
    options: &InputOptions,
    accuracy: &Accuracy,
    around: &Surroundings,
) -> Result<Loaded> {
    if accuracy.max_error.is_some_and(|bound| !(bound.is_finite() && bound >= 0.0)) {
        return Err(
            Error::usage("a bound on the error must be a number from 0").hint(Hint::MaxError)
        );
    }
    let (mut loaded, shaping, logs) = load_as_logged(paths, options, around.logs)?;
    let Some(model) = loaded.model.take() else {
        return match needs_samples(options.types, accuracy.max_error)
            || accuracy.calibration.is_some()
        {
            true => {
                Err(Error::usage("calibration goes with a single model").hint(Hint::Calibration))
            }
            false => Ok(loaded),
        };
    };
    let outline = Fingerprint(model.outline());
    let (asked, max_error) = (options.types, accuracy.max_error);
    let mut reading = Reading {
        outline,
        shaping: shaping.clone(),
        asked,
        max_error,
        mix: Mix::uniform(asked),
        calibration: None,
    };
    match logs.readings.get(&outline) {
        Some(logged) if agrees(&reading, logged) => reading = Reading { shaping, ..logged.clone() },
        None if asked == Types::default()
            && max_error.is_none()
            && was_tuned_in_float32(&model, &loaded, &logs) =>
        {
            reading.asked.products = Some(Precision::Float32);
            reading.mix = Mix::uniform(reading.asked);
            loaded.notes.push(TUNED_IN_FLOAT32.into());
        }
        _ => {}
    }
    loaded.files.extend(accuracy.calibration.clone());
    settle(&model, &mut reading, accuracy.calibration.as_deref(), around)?;
    if reading.mix != Mix::uniform(asked) {
        let network = model.network(&reading.mix).in_file(&paths[0])?;
        (loaded.workload, loaded.network) = (network.workload(), Some(network));
    }
    loaded.notes.extend(description(&model, &reading, loaded.network.as_ref()));
    Ok(Loaded { reading: Some(reading), ..loaded })
}

/// Reads a model as its user says. Where that is not how the logs have it, and just one of their ways of
/// shaping it has all that the user said, it is read in that way.
fn load_as_logged(
    paths: &[PathBuf],
    options: &InputOptions,
    logs: &[PathBuf],
) -> Result<(Loaded, Shaping, LogSummary)> {
    let outline = |loaded: &Loaded| loaded.model.as_ref().map(|model| Fingerprint(model.outline()));
    let given = load_inputs(paths, options);
    // Only a model needs the logs, which may be pipes.
    let is_model = given.as_ref().map_or(true, |loaded| loaded.model.is_some());
    let logs = read_entries(if is_model { logs } else { &[] }, None, &mut |_| Ok(()));
    let readings = logs.iter().flat_map(|it| it.readings.values());
    let is_settled = given
        .as_ref()
        .is_ok_and(|loaded| readings.clone().any(|it| Some(it.outline) == outline(loaded)));
    let fuller = readings
        .filter(|_| !is_settled && paths.len() == 1)
        .filter(|it| it.shaping != options.shaping && options.shaping.is_part_of(&it.shaping));
    let mut fitting = fuller.filter_map(|logged| {
        let loaded = load_inputs(
            paths,
            &InputOptions { shaping: logged.shaping.clone(), ..options.clone() },
        )
        .ok()?;
        (outline(&loaded) == Some(logged.outline)).then(|| (loaded, logged.shaping.clone()))
    });
    let (loaded, shaping) = match (fitting.next(), fitting.next()) {
        (Some(only), None) => only,
        _ => (given?, options.shaping.clone()),
    };
    Ok((loaded, shaping, logs?))
}

const TUNED_IN_FLOAT32: &str = "The log is from a release that computed this model in float32, so it stays in \
    float32. To get the model's own types, tune it again with a new log";

fn needs_samples(asked: Types, max_error: Option<f64>) -> bool {
    asked.products == Some(Precision::Int8) || max_error.is_some()
}

/// Whether all that the user gave is as the log has it.
fn agrees(given: &Reading, logged: &Reading) -> bool {
    fn is_same<T: PartialEq>(given: Option<T>, logged: Option<T>) -> bool {
        given.is_none() || given == logged
    }
    is_same(given.asked.products, logged.asked.products)
        && is_same(given.asked.weights, logged.asked.weights)
        && is_same(given.max_error, logged.max_error)
}

/// The first release widened quantised and float16 models, and its logs say nothing of types.
fn was_tuned_in_float32(model: &Narrowable, loaded: &Loaded, logs: &LogSummary) -> bool {
    let logged = |network: &Network| {
        network
            .tasks
            .iter()
            .filter(|task| logs.tasks.contains_key(&TaskId::Structure(task.identity())))
            .count()
    };
    let wide = || {
        model.network(&Mix::uniform(Types { products: Some(Precision::Float32), weights: None }))
    };
    let narrow =
        loaded.network.as_ref().filter(|network| network.is_narrowed && !logs.tasks.is_empty());
    narrow.is_some_and(|narrow| wide().is_ok_and(|wide| logged(&wide) > logged(narrow)))
}

/// Measures what the reading lacks, or what it has for other weights or other samples.
fn settle(
    model: &Narrowable,
    reading: &mut Reading,
    given: Option<&Path>,
    around: &Surroundings,
) -> Result<()> {
    let logged = reading.calibration.take();
    if given.is_none() && logged.is_none() {
        let is_needed = reading.max_error.is_some()
            || needs_samples(reading.asked, None) && model.activations() > 0;
        let what = if reading.max_error.is_some() { "a bound on the error" } else { "int8" };
        return if is_needed {
            Err(Error::usage(format!("{what} needs sample inputs")).hint(Hint::Calibration))
        } else {
            Ok(())
        };
    }
    let weights = Fingerprint(model.fingerprint());
    let file = match (given, &logged) {
        (None, Some(same)) if same.weights == weights => {
            reading.calibration = logged;
            return Ok(());
        }
        (None, Some(stale)) if Path::new(&stale.file).is_file() => Path::new(&stale.file),
        (None, _) if !needs_samples(reading.asked, reading.max_error) => return Ok(()),
        (None, _) => {
            return Err(Error::failed(
                "the model's weights have changed since the log's calibration",
            )
            .hint(Hint::Calibration));
        }
        (Some(given), _) => given,
    };
    let ports = Vec::from_iter(model.inputs().map(|it| described(it, Size::bound)));
    let samples = read_samples(file, &ports).map_err(|error| error.hint(Hint::Calibration))?;
    let data = fingerprint(&samples);
    if logged.as_ref().is_some_and(|it| (it.data, it.weights) == (data, weights)) {
        reading.calibration = logged;
        return Ok(());
    }
    let mut judge = Judge::new(model, &samples, file, around.tools)?;
    reading.mix.ranges = judge.ranges.clone();
    let known = (reading.max_error.is_none() || !reading.mix.groups.is_empty())
        .then(|| judge.error(&reading.mix));
    let error = match (known.transpose()?, reading.max_error) {
        (Some(error), bound) if bound.is_none_or(|bound| error <= bound) => error,
        (_, bound) => {
            let bound = bound.expect("without a bound the error is known");
            let (mix, error) =
                search::fastest_mix(&mut judge, reading.asked, bound, &(around.target)()?)?;
            reading.mix = mix;
            error
        }
    };
    if !error.is_finite() {
        return Err(Error::file(file, "on these samples the outputs overflow in the narrow types")
            .hint(Hint::Precision));
    }
    reading.calibration = Some(Calibration {
        file: file.display().to_string(),
        samples: samples.len(),
        data,
        weights,
        error,
    });
    Ok(())
}

fn fingerprint(samples: &[Vec<Array>]) -> Fingerprint {
    let arrays = samples.iter().flatten();
    Fingerprint(
        arrays.fold(StableHasher::default(), |hash, array| hash.bytes(&array.data)).finish(),
    )
}

/// The types in use, and the error that they were measured to have.
fn description(model: &Narrowable, reading: &Reading, network: Option<&Network>) -> Option<String> {
    if reading.asked == Types::default() && reading.calibration.is_none() {
        return None;
    }
    let mut counts: Vec<(Types, usize)> = Vec::new();
    for (group, layers) in model.groups().iter().enumerate() {
        let types = reading.mix.of_group(group);
        match counts.iter_mut().find(|(known, _)| *known == types) {
            Some((_, count)) => *count += layers.len(),
            None => counts.push((types, layers.len())),
        }
    }
    let words = |(types, count): &(Types, usize)| format!("{count} in {types}");
    let mut text = match network.is_some_and(|it| it.is_narrowed) && !counts.is_empty() {
        true => format!(
            "Convolutions and matmuls: {}",
            Vec::from_iter(counts.iter().map(words)).join(", ")
        ),
        false
            if reading.asked.products == Some(Precision::Float32)
                && reading.calibration.is_none() =>
        {
            return None;
        }
        false => "No convolution or matmul has been narrowed further".to_owned(),
    };
    if let Some(Calibration { file, samples, error, .. }) = &reading.calibration {
        text += &format!(
            "\nError against float32: {}, the largest on the {samples} sample(s) of {file}",
            percent(*error)
        );
    }
    Some(text)
}

/// With two significant digits.
fn percent(share: f64) -> String {
    let decimals =
        if share > 0.0 { (-share.log10()).ceil().clamp(1.0, 16.0) as usize - 1 } else { 0 };
    format!("{:.decimals$}%", 100.0 * share)
}

/// The product that a precision asks of a target.
fn product_of(precision: Precision) -> Product {
    match precision {
        Precision::Int8 => Product { factors: [DType::U8, DType::I8], dtype: DType::I32 },
        Precision::Float16 => Product { factors: [DType::F16; 2], dtype: DType::F16 },
        other => Product { factors: [other.dtype(); 2], dtype: DType::F32 },
    }
}

/// What a target does in place of the instructions that the user's precision wants.
pub fn lack_of_instructions(loaded: &Loaded, target: &Target) -> Option<String> {
    let precision =
        loaded.reading.as_ref()?.asked.products.filter(|it| *it != Precision::Float32)?;
    let (product, dtype) = (product_of(precision), precision.dtype());
    let (has_instruction, instead) = match precision {
        Precision::Int8 => {
            let signed = Product { factors: [DType::I8; 2], ..product };
            let mut found =
                [product, signed].into_iter().filter_map(|it| target.matrix_instruction(it));
            (
                found.any(|it| it.terms >= product.terms_per_word()),
                "bytes are widened before they are multiplied",
            )
        }
        _ => (
            target.matrix_instruction(product).is_some(),
            "it is only stored so, and is multiplied in float32. That saves memory, and may be slower",
        ),
    };
    (!has_instruction)
        .then(|| format!("`{target}` has no instructions for {dtype} products: {instead}"))
}
