//! Changes that keep a file well formed, and so get past its parser. Random bytes rarely do.

use prost::Message;
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use tune_import::Format;

use crate::proto;

pub type Mutation = fn(&[u8], &mut SmallRng) -> Option<Vec<u8>>;

/// `None` leaves the change to libFuzzer.
pub fn sometimes(mutation: Mutation, data: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut rng = SmallRng::seed_from_u64(seed.into());
    rng.random_bool(0.75).then(|| mutation(data, &mut rng))?
}

/// Mostly small, or else at or beside a power of two that some limit or type ends at.
fn number(rng: &mut SmallRng) -> i64 {
    if rng.random_bool(0.7) {
        return rng.random_range(-2..10);
    }
    let power = 1_i64 << [4, 8, 15, 16, 20, 24, 30, 31, 32, 62, 63].choose(rng).unwrap();
    power.wrapping_add(rng.random_range(-1..=1)).wrapping_mul(*[1, 1, -1].choose(rng).unwrap())
}

/// Replaces an aligned 32-bit integer.
pub fn word(data: &[u8], rng: &mut SmallRng) -> Option<Vec<u8>> {
    let mut data = data.to_vec();
    *data.as_chunks_mut().0.choose_mut(rng)? = (number(rng) as i32).to_le_bytes();
    Some(data)
}

/// Replaces a number or a word by another of its kind, or a line by two.
pub fn text(data: &[u8], rng: &mut SmallRng) -> Option<Vec<u8>> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic() || *byte == b'_');
    let by_line = rng.random_bool(0.1);
    let mut parts: Vec<Vec<u8>> = match by_line {
        true => data.split_inclusive(|byte| *byte == b'\n').map(Vec::from).collect(),
        false => data.chunk_by(|a, b| kind(a) == kind(b)).map(Vec::from).collect(),
    };
    let wanted = if rng.random_bool(0.7) { (true, false) } else { (false, true) };
    let alike: Vec<usize> =
        (0..parts.len()).filter(|at| by_line || kind(&parts[*at][0]) == wanted).collect();
    let (place, other) = (*alike.choose(rng)?, parts[*alike.choose(rng)?].clone());
    match by_line {
        true => parts.insert(place, other),
        false if wanted.0 && rng.random() => parts[place] = number(rng).to_string().into(),
        false => parts[place] = other,
    }
    Some(parts.concat())
}

/// Changes a shape, a type, a constant, an attribute, an operator or an edge.
pub fn onnx(data: &[u8], rng: &mut SmallRng) -> Option<Vec<u8>> {
    let mut model = proto::Model::decode(data).ok()?;
    let graph = model.graph.as_mut()?;
    match rng.random_range(0..10) {
        0..3 => input(graph.inputs.choose_mut(rng)?.kind.as_mut()?.tensor.as_mut()?, rng),
        3..5 => tensor(graph.initializers.choose_mut(rng)?, rng),
        5..7 => attribute(graph.nodes.choose_mut(rng)?.attributes.choose_mut(rng)?, rng),
        7 => graph.nodes.choose_mut(rng)?.operator = Format::Onnx.operators().choose(rng)?.0.into(),
        8 => {
            let made = graph.nodes.iter().flat_map(|node| &node.outputs);
            let given = graph.inputs.iter().map(|it| &it.name);
            let names: Vec<String> = made.chain(given).cloned().collect();
            list(&mut graph.nodes.choose_mut(rng)?.inputs, names.choose(rng)?.clone(), rng);
        }
        _ => model.opsets.choose_mut(rng)?.version = rng.random_range(6..24),
    }
    Some(model.encode_to_vec())
}

/// Mostly replaces an item, or else adds or removes one.
fn list<T>(items: &mut Vec<T>, item: T, rng: &mut SmallRng) {
    match (rng.random_range(0..6), items.choose_mut(rng)) {
        (0, _) | (_, None) => items.push(item),
        (1, _) => drop(items.pop()),
        (_, Some(old)) => *old = item,
    }
}

fn input(tensor: &mut proto::TensorType, rng: &mut SmallRng) {
    let dimension = proto::Dimension { extent: Some(number(rng)), name: String::new() };
    match rng.random_bool(0.2) {
        true => tensor.data_type = rng.random_range(1..14),
        false => list(&mut tensor.shape.get_or_insert_default().dimensions, dimension, rng),
    }
}

/// The seeds keep integers in `int64s`.
fn tensor(tensor: &mut proto::Tensor, rng: &mut SmallRng) {
    if tensor.raw.is_empty() {
        list(&mut tensor.int64s, number(rng), rng);
        if let [length] = &mut tensor.shape[..] {
            *length = tensor.int64s.len() as i64;
        }
    } else {
        let mut bytes = tensor.raw.to_vec();
        if let Some(float) = bytes.as_chunks_mut().0.choose_mut(rng) {
            *float = (number(rng) as f32 / number(rng) as f32).to_le_bytes();
        }
        tensor.raw = bytes.into();
    }
}

fn attribute(attribute: &mut proto::Attribute, rng: &mut SmallRng) {
    match &mut attribute.tensor {
        Some(value) => tensor(value, rng),
        None if !attribute.ints.is_empty() => list(&mut attribute.ints, number(rng), rng),
        None => (attribute.int, attribute.float) = (number(rng), number(rng) as f32),
    }
}
