//! A model's tensors: their types, quantisation and data.

use bytes::Bytes;
use tune_graph::{Graph, Quantization, Result, View, check_shape, ensure, invalid};
use tune_ir::{DType, MathFn, Size};

use super::flatbuffer::{Field, Table};
use super::schema::{
    Buffer, DimensionMetadata as Level, QuantizationParameters as Parameters, SparseIndexVector,
    SparsityParameters as Sparsity, Tensor,
};

/// How a tensor's integers stand for reals, as a whole or for each position along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Affine {
    pub scales: Vec<f64>,
    pub zeros: Vec<i64>,
    pub axis: usize,
}

/// What a tensor's elements are.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Encoding {
    pub dtype: DType,
    pub affine: Option<Affine>,
}

/// A tensor's stored elements.
#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub view: View,
    pub encoding: Encoding,
}

impl Encoding {
    pub fn read(tensor: Table) -> Result<Encoding> {
        let dtype = match tensor.number::<i8>(Tensor::TYPE)? {
            0 => DType::F32,
            1 => DType::F16,
            2 => DType::I32,
            3 => DType::U8,
            4 => DType::I64,
            6 => DType::Bool,
            7 => DType::I16,
            9 => DType::I8,
            10 => DType::F64,
            12 => DType::U64,
            15 => DType::U32,
            16 => DType::U16,
            5 => return Err(invalid!("strings are not supported")),
            17 | 20 => return Err(invalid!("4-bit integers are not supported")),
            code => return Err(invalid!("the element type number {code} is not supported")),
        };
        let parameters = tensor.table(Tensor::QUANTIZATION)?;
        let has_details = parameters.flag(Parameters::DETAILS_TYPE)?;
        ensure!(!has_details, "quantisation in blocks is not supported");
        let scales: Vec<f64> =
            parameters.numbers::<f32>(Parameters::SCALE)?.into_iter().map(f64::from).collect();
        if dtype.is_float() || dtype == DType::Bool || scales.iter().all(|scale| *scale == 0.0) {
            return Ok(Encoding { dtype, affine: None });
        }
        let mut zeros = parameters.numbers::<i64>(Parameters::ZERO_POINT)?;
        zeros.resize(scales.len(), zeros.first().copied().unwrap_or(0));
        let is_sane = scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0)
            && zeros.iter().all(|zero| zero.unsigned_abs() <= 1 << 16);
        ensure!(is_sane, "its scale or zero point is out of range");
        let axis = parameters.int(Parameters::QUANTIZED_DIMENSION)? as usize;
        Ok(Encoding { dtype, affine: Some(Affine { scales, zeros, axis }) })
    }

    /// The scale and zero point of a tensor that has one of each.
    pub fn uniform(&self) -> Option<(f64, i64)> {
        let affine = self.affine.as_ref().filter(|affine| affine.scales.len() == 1)?;
        Some((affine.scales[0], affine.zeros[0]))
    }

    /// The same, if it is of 8 bits, for which the integer kernels are defined.
    pub fn narrow(&self) -> Option<(f64, i64)> {
        self.uniform().filter(|_| self.dtype.bytes() == 1)
    }

    pub fn quantization(&self) -> Option<Quantization> {
        self.uniform()
            .map(|(scale, zero)| Quantization { scale: scale as f32, zero_point: zero as i32 })
    }

    /// Whether the scale varies along an axis.
    pub fn is_per_axis(&self) -> bool {
        self.affine.as_ref().is_some_and(|affine| affine.scales.len() > 1)
    }

    /// The stored form of the real 0.
    pub fn zero(&self) -> Result<View> {
        let zeros = self.affine.as_ref().map_or(&[0][..], |affine| &affine.zeros);
        let agree = zeros.iter().all(|zero| *zero == zeros[0]);
        ensure!(agree, "zero points that differ along an axis are not supported here");
        Ok(View::scalar(zeros[0] as f64, self.dtype))
    }

    /// Stores reals in this encoding.
    pub fn encode(&self, graph: &mut Graph, reals: &View) -> Result<View> {
        let dtype = self.dtype;
        if !reals.dtype().is_float() || dtype.is_float() {
            return graph.cast(reals, dtype);
        }
        let affine = self.affine.as_ref();
        let affine = affine.ok_or_else(|| invalid!("its {dtype} result has no scale"))?;
        let [scales, zeros] = affine.spread(graph, reals.dtype(), reals.shape())?;
        graph.elementwise([reals, &scales, &zeros], |[x, scale, zero]| {
            ((x / scale).call(MathFn::Round) + zero).saturate(dtype)
        })
    }
}

impl Affine {
    /// The scale and the zero point of each element of a tensor.
    fn spread(&self, graph: &mut Graph, dtype: DType, shape: &[Size]) -> Result<[View; 2]> {
        // Some converters give a bias the axis of its weights.
        let axis = if shape.len() == 1 { 0 } else { self.axis };
        let mut spread = |values: &[f64]| {
            if values.iter().all(|value| *value == values[0]) {
                return View::scalar(values[0], dtype).broadcast(shape);
            }
            let count = values.len() as i64;
            let fits = shape.get(axis) == Some(&count.into());
            ensure!(fits, "{count} scales do not fit axis {axis} of {shape:?}");
            graph.floats(dtype, &[count], values)?.along(axis, shape.len())?.broadcast(shape)
        };
        let zeros: Vec<f64> = self.zeros.iter().map(|zero| *zero as f64).collect();
        Ok([spread(&self.scales)?, spread(&zeros)?])
    }
}

impl Operand {
    /// The reals that it stands for, or its integers if it is not quantised.
    pub fn decode(&self, graph: &mut Graph) -> Result<View> {
        let view = &self.view;
        let Some(affine) = &self.encoding.affine else {
            return graph
                .cast(view, if view.dtype() == DType::F16 { DType::F32 } else { view.dtype() });
        };
        let [scales, zeros] = affine.spread(graph, DType::F32, view.shape())?;
        graph.elementwise([view, &scales, &zeros], |[x, scale, zero]| {
            (x.cast(DType::F32) - zero) * scale
        })
    }
}

/// A buffer's data. In files over 2 GB it follows the FlatBuffer.
pub(super) fn buffer_data(buffer: Table) -> Result<Bytes> {
    match buffer.number::<u64>(Buffer::OFFSET)? {
        0 | 1 => buffer.bytes(Buffer::DATA),
        start => buffer.span(start as usize, buffer.number::<u64>(Buffer::SIZE)? as usize),
    }
}

/// Expands the stored `values` of a sparse tensor, whose axes, and then its blocks' axes, are each
/// dense or in compressed rows.
pub(super) fn densify(
    sparsity: Table,
    shape: &[i64],
    values: &[u8],
    element_bytes: usize,
) -> Result<Bytes> {
    let damaged = || invalid!("its sparse form is damaged");
    let elements = check_shape(shape)?;

    let order = sparsity.ints(Sparsity::TRAVERSAL_ORDER)?;
    let blocked = sparsity.ints(Sparsity::BLOCK_MAP)?;
    let levels = sparsity.tables(Sparsity::DIM_METADATA)?;
    ensure!(order.len().max(blocked.len()) <= 2 * shape.len(), "{}", damaged());
    let mut strides: Vec<i64> =
        (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    for axis in blocked {
        let level = order.iter().position(|known| *known == strides.len() as i64);
        let level = level.and_then(|level| levels.get(level)).ok_or_else(damaged)?;
        let size = level.int(Level::DENSE_SIZE)?;
        let stride = strides.get_mut(axis as usize).ok_or_else(damaged)?;
        let inner = std::mem::replace(stride, stride.saturating_mul(size));
        strides.push(inner);
    }

    let mut places = vec![0i64];
    for (level, axis) in levels.iter().zip(order) {
        let stride = *strides.get(axis as usize).ok_or_else(damaged)?;
        let is_compressed = level.flag(Level::FORMAT)?;
        let segments = index_vector(*level, Level::ARRAY_SEGMENTS_TYPE, Level::ARRAY_SEGMENTS)?;
        let indices = index_vector(*level, Level::ARRAY_INDICES_TYPE, Level::ARRAY_INDICES)?;
        let size = level.int(Level::DENSE_SIZE)?;
        let mut next = Vec::new();
        for (row, place) in places.iter().enumerate() {
            let step = |index: i64| place.saturating_add(index.saturating_mul(stride));
            if is_compressed {
                let ends = segments.get(row..row + 2).ok_or_else(damaged)?;
                let present =
                    indices.get(ends[0] as usize..ends[1] as usize).ok_or_else(damaged)?;
                next.extend(present.iter().copied().map(step));
            } else {
                next.extend((0..size.min(elements)).map(step));
            }
            ensure!(next.len() as i64 <= elements, "{}", damaged());
        }
        places = next;
    }
    ensure!(places.len() * element_bytes == values.len(), "{}", damaged());
    let mut dense = vec![0; elements as usize * element_bytes];
    for (place, value) in places.iter().zip(values.chunks(element_bytes)) {
        ensure!((0..elements).contains(place), "{}", damaged());
        dense[*place as usize * element_bytes..][..element_bytes].copy_from_slice(value);
    }
    Ok(dense.into())
}

/// A union of vectors of `int`, `ushort` or `ubyte`.
fn index_vector(level: Table, kind: Field, table: Field) -> Result<Vec<i64>> {
    let (vector, values) = (level.table(table)?, SparseIndexVector::VALUES);
    match level.number::<u8>(kind)? {
        2 => Ok(vector.numbers::<u16>(values)?.into_iter().map(i64::from).collect()),
        3 => Ok(vector.numbers::<u8>(values)?.into_iter().map(i64::from).collect()),
        _ => vector.ints(values),
    }
}
