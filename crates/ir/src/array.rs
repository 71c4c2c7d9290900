//! Dense arrays of data.

use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Expr};

/// Row-major, little-endian data. Clones share it, and it need not be aligned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub data: Bytes,
}

impl Array {
    /// Rounds each value to `dtype`. Integer types truncate and saturate.
    pub fn from_f64(dtype: DType, shape: &[i64], values: impl IntoIterator<Item = f64>) -> Array {
        if dtype.is_packed() {
            let (low, high) = dtype.integer_range();
            let clamped = values.into_iter().map(|value| (value as i128).clamp(low, high) as i64);
            return Array::packed(dtype, shape, clamped.collect());
        }
        let mut data = Vec::with_capacity(shape.iter().product::<i64>() as usize * dtype.bytes());
        for value in values {
            match dtype {
                DType::Bool => data.push(u8::from(value != 0.0)),
                DType::I8 => data.extend((value as i8).to_le_bytes()),
                DType::U8 => data.push(value as u8),
                DType::I16 => data.extend((value as i16).to_le_bytes()),
                DType::U16 => data.extend((value as u16).to_le_bytes()),
                DType::I32 => data.extend((value as i32).to_le_bytes()),
                DType::U32 => data.extend((value as u32).to_le_bytes()),
                DType::I64 => data.extend((value as i64).to_le_bytes()),
                DType::U64 => data.extend((value as u64).to_le_bytes()),
                DType::F16 => data.extend(f16::from_f64(value).to_le_bytes()),
                DType::F32 => data.extend((value as f32).to_le_bytes()),
                DType::F64 => data.extend(value.to_le_bytes()),
                DType::BF16 => data.extend(bf16::from_f32(value as f32).to_le_bytes()),
                DType::I4 | DType::U4 => unreachable!("those are packed above"),
            }
        }
        Array { dtype, shape: shape.to_vec(), data: data.into() }
    }

    /// Wraps each value into an integer `dtype`, or rounds it to a float one.
    pub fn from_i64(dtype: DType, shape: &[i64], values: impl IntoIterator<Item = i64>) -> Array {
        if dtype.is_float() {
            return Array::from_f64(dtype, shape, values.into_iter().map(|value| value as f64));
        } else if dtype.is_packed() {
            return Array::packed(dtype, shape, values.into_iter().collect());
        }
        let bytes = |value: i64| dtype.wrap(value).to_le_bytes().into_iter().take(dtype.bytes());
        Array { dtype, shape: shape.to_vec(), data: values.into_iter().flat_map(bytes).collect() }
    }

    fn packed(dtype: DType, shape: &[i64], values: Vec<i64>) -> Array {
        let byte =
            |pair: &[i64]| (pair[0] & 15 | pair.get(1).map_or(0, |second| second << 4)) as u8;
        Array { dtype, shape: shape.to_vec(), data: values.chunks(2).map(byte).collect() }
    }

    pub fn len(&self) -> usize {
        match self.dtype.is_packed() {
            true => self.shape.iter().product::<i64>() as usize,
            false => self.data.len() / self.dtype.bytes(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    #[inline]
    /// An element as a constant expression.
    pub fn literal(&self, index: usize) -> Expr {
        match self.dtype.is_float() {
            true => Expr::Float(self.f64_at(index), self.dtype),
            false => Expr::Int(self.dtype.wrap(self.i64_at(index)), self.dtype),
        }
    }

    /// The reverse of [`Array::literal`].
    pub fn from_literals(dtype: DType, shape: &[i64], literals: &[Expr]) -> Array {
        let float = |it: &Expr| if let Expr::Float(value, _) = it { *value } else { 0.0 };
        match dtype.is_float() {
            true => Array::from_f64(dtype, shape, literals.iter().map(float)),
            false => Array::from_i64(
                dtype,
                shape,
                literals.iter().map(|it| it.integer_at(&[]).unwrap_or(0)),
            ),
        }
    }

    pub fn f64_at(&self, index: usize) -> f64 {
        match self.dtype {
            DType::F16 => self.read::<f16>(index).to_f64(),
            DType::BF16 => self.read::<bf16>(index).to_f64(),
            DType::F32 => f64::from(self.read::<f32>(index)),
            DType::F64 => self.read(index),
            DType::U64 => self.read::<u64>(index) as f64,
            _ => self.i64_at(index) as f64,
        }
    }

    /// A `U64` comes back as its bit pattern, and a float truncated.
    #[inline]
    pub fn i64_at(&self, index: usize) -> i64 {
        match self.dtype {
            DType::Bool | DType::U8 => i64::from(self.read::<u8>(index)),
            DType::I8 => i64::from(self.read::<i8>(index)),
            DType::I16 => i64::from(self.read::<i16>(index)),
            DType::U16 => i64::from(self.read::<u16>(index)),
            DType::I32 => i64::from(self.read::<i32>(index)),
            DType::U32 => i64::from(self.read::<u32>(index)),
            DType::I64 | DType::U64 => self.read(index),
            DType::I4 | DType::U4 => {
                self.dtype.wrap(i64::from(self.data[index / 2] >> (index % 2 * 4)))
            }
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => self.f64_at(index) as i64,
        }
    }

    #[inline]
    fn read<T: bytemuck::Pod>(&self, index: usize) -> T {
        bytemuck::pod_read_unaligned(&self.data[index * size_of::<T>()..][..size_of::<T>()])
    }
}
