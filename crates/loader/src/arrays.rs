//! `ndarray` arrays as a library's buffers.

use std::ffi::c_void;

use half::{bf16, f16};
use ndarray::{ArrayBase, ArrayView, ArrayViewD, CowArray, Data, Dimension, IxDyn};
use tune_dtype::DType;

mod sealed {
    pub trait Sealed {}
}

/// A type of element that libraries take and give. The 16-bit floats are those of the `half` crate.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    bool: Bool, i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64,
    f16: F16, bf16: BF16, f32: F32, f64: F64
);

/// Dense elements of any type.
trait Dense: Send + Sync {
    fn address(&self) -> *mut c_void;
}

impl<T: Element> Dense for CowArray<'_, T, IxDyn> {
    fn address(&self) -> *mut c_void {
        self.as_ptr().cast_mut().cast()
    }
}

/// An array for a run, made with `into()` from a view or a reference. It is copied only if it is not
/// dense and row-major.
pub struct Input<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<i64>,
    elements: Box<dyn Dense + 'a>,
}

impl Input<'_> {
    pub(crate) fn address(&self) -> *mut c_void {
        self.elements.address()
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Input<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Input<'a> {
        let view = view.into_dyn();
        let shape = view.shape().iter().map(|extent| *extent as i64).collect();
        let elements = match view.is_standard_layout() {
            true => CowArray::from(view),
            false => CowArray::from(view.as_standard_layout().into_owned()),
        };
        Input { dtype: T::DTYPE, shape, elements: Box::new(elements) }
    }
}

impl<'a, S: Data<Elem: Element>, D: Dimension> From<&'a ArrayBase<S, D>> for Input<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Input<'a> {
        array.view().into()
    }
}

/// An output's memory, aligned for every element.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u64>);

impl Buffer {
    /// The address of at least so many bytes.
    pub fn reserve(&mut self, bytes: usize) -> *mut c_void {
        let words = bytes.div_ceil(size_of::<u64>());
        if self.0.len() < words {
            self.0 = vec![0; words];
        }
        self.0.as_mut_ptr().cast()
    }

    /// # Safety
    /// A run has written an array of this type and shape.
    pub unsafe fn view<T: Element>(&self, shape: &[i64]) -> ArrayViewD<'_, T> {
        let shape: Vec<usize> = shape.iter().map(|extent| *extent as usize).collect();
        // SAFETY: by the caller.
        unsafe { ArrayViewD::from_shape_ptr(shape, self.0.as_ptr().cast()) }
    }
}
