//! FlatBuffers tables, with every access checked.
//!
//! The `flatbuffers` crate needs generated code and `unsafe` for the same.

use std::cell::Cell;
use std::ops::Range;

use bytes::Bytes;
use tune_graph::{Result, ensure, invalid};

/// A field's position in its table.
#[derive(Clone, Copy)]
pub(super) struct Field(pub usize);

/// A little-endian number.
pub(super) trait Number: Copy + Default {
    fn read(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|position| bytes[position]))
            }
        }
    )*};
}

numbers!(i8, u8, u16, i32, u32, i64, u64, f32);

/// Tables may share a vector, so a small file can describe a huge model. Copying stops at this many
/// times the file's size, or for a small file at the floor.
const MAX_COPIES: usize = 16;
const COPIED_BYTES_FLOOR: usize = 16 << 20;

pub(super) struct FlatBuffer {
    bytes: Bytes,
    copied_bytes: Cell<usize>,
}

impl FlatBuffer {
    pub fn new(bytes: Bytes) -> FlatBuffer {
        FlatBuffer { bytes, copied_bytes: Cell::new(0) }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        let table = Table { file: self, start: None };
        Ok(Table { start: Some(table.follow(0)?), ..table })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    file: &'a FlatBuffer,
    /// `None` for an absent table, all of whose fields have their defaults.
    start: Option<usize>,
}

impl<'a> Table<'a> {
    pub fn exists(self) -> bool {
        self.start.is_some()
    }

    pub fn number_or<T: Number>(self, field: Field, default: T) -> Result<T> {
        self.field(field)?.map_or(Ok(default), |place| self.read(place))
    }

    pub fn number<T: Number>(self, field: Field) -> Result<T> {
        self.number_or(field, T::default())
    }

    /// An `int` field.
    pub fn int(self, field: Field) -> Result<i64> {
        self.number::<i32>(field).map(i64::from)
    }

    pub fn flag(self, field: Field) -> Result<bool> {
        Ok(self.number::<u8>(field)? != 0)
    }

    pub fn table(self, field: Field) -> Result<Table<'a>> {
        let start = self.field(field)?.map(|place| self.follow(place)).transpose()?;
        Ok(Table { start, ..self })
    }

    pub fn tables(self, field: Field) -> Result<Vec<Table<'a>>> {
        let table = |place| Ok(Table { start: Some(self.follow(place)?), ..self });
        self.copied_vector(field, 4)?.step_by(4).map(table).collect()
    }

    pub fn numbers<T: Number>(self, field: Field) -> Result<Vec<T>> {
        let bytes = &self.file.bytes[self.copied_vector(field, size_of::<T>())?];
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::read).collect())
    }

    /// A vector of `int`.
    pub fn ints(self, field: Field) -> Result<Vec<i64>> {
        Ok(self.numbers::<i32>(field)?.into_iter().map(i64::from).collect())
    }

    pub fn bytes(self, field: Field) -> Result<Bytes> {
        Ok(self.file.bytes.slice(self.vector(field, 1)?))
    }

    pub fn text(self, field: Field) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.numbers::<u8>(field)?).into())
    }

    /// Bytes anywhere in the file.
    pub fn span(self, start: usize, length: usize) -> Result<Bytes> {
        Ok(self.file.bytes.slice(self.range(start, length)?))
    }

    fn range(self, start: usize, length: usize) -> Result<Range<usize>> {
        match (start.saturating_add(length), self.file.bytes.len()) {
            (end, size) if end <= size => Ok(start..end),
            (end, size) => Err(invalid!(
                "it is cut short or damaged: it has {size} bytes, but refers to byte {end}"
            )),
        }
    }

    fn read<T: Number>(self, place: usize) -> Result<T> {
        Ok(T::read(&self.file.bytes[self.range(place, size_of::<T>())?]))
    }

    fn follow(self, place: usize) -> Result<usize> {
        Ok(place + self.read::<u32>(place)? as usize)
    }

    /// Where a field is, if it is present.
    fn field(self, field: Field) -> Result<Option<usize>> {
        let Some(start) = self.start else { return Ok(None) };
        let directory = start.wrapping_add_signed(-(self.read::<i32>(start)? as isize));
        let entry = 4 + 2 * field.0;
        if entry >= self.read::<u16>(directory)?.into() {
            return Ok(None);
        }
        let offset = usize::from(self.read::<u16>(directory + entry)?);
        Ok((offset != 0).then_some(start + offset))
    }

    fn copied_vector(self, field: Field, item_bytes: usize) -> Result<Range<usize>> {
        let (range, FlatBuffer { bytes, copied_bytes }) =
            (self.vector(field, item_bytes)?, self.file);
        copied_bytes.set(copied_bytes.get() + range.len());
        let fits = copied_bytes.get() <= (MAX_COPIES * bytes.len()).max(COPIED_BYTES_FLOOR);
        ensure!(
            fits,
            "its tables share names and lists that add up to over {MAX_COPIES} times its size"
        );
        Ok(range)
    }

    /// The bytes of a vector's items, which are none if it is absent.
    fn vector(self, field: Field, item_bytes: usize) -> Result<Range<usize>> {
        let Some(place) = self.field(field)? else { return Ok(0..0) };
        let start = self.follow(place)?;
        self.range(start + 4, self.read::<u32>(start)? as usize * item_bytes)
    }
}
