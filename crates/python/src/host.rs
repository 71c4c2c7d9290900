//! NumPy's C interface, for arrays whose type is known only at run time.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use numpy::npyffi::{
    _PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NPY_ORDER, NpyTypes, PY_ARRAY_API, PyArray_Dims,
    get_type_object, npy_intp,
};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use tune_loader::DType;

use crate::dlpack::Exported;

pub type Array<'py> = Bound<'py, PyUntypedArray>;
type Descriptor<'py> = Bound<'py, PyArrayDescr>;

// Shapes are passed as they are.
const _: () = assert!(size_of::<npy_intp>() == size_of::<i64>());

pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Descriptor<'_>> {
    match dtype {
        DType::BF16 => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr("bfloat16")?),
        _ => PyArrayDescr::new(py, dtype.name()),
    }
}

pub fn address(array: &Array<'_>) -> *mut c_void {
    // SAFETY: it is a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

pub fn is_writable(array: &Array<'_>) -> bool {
    // SAFETY: it is a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags & NPY_ARRAY_WRITEABLE != 0 }
}

pub fn empty<'py>(dtype: &Descriptor<'py>, shape: &[i64]) -> PyResult<Array<'py>> {
    // SAFETY: with no address, NumPy allocates.
    unsafe { new(dtype, shape, null_mut(), null_mut()) }
}

/// A dense and aligned copy of a tensor that is in the host's memory, and has this type.
pub fn gather<'py>(dtype: &Descriptor<'py>, tensor: &Exported<'py>) -> PyResult<Array<'py>> {
    let in_bytes = |stride: &i64| stride.wrapping_mul(dtype.itemsize() as i64) as npy_intp;
    let mut strides: Option<Vec<_>> =
        tensor.strides.as_ref().map(|it| it.iter().map(in_bytes).collect());
    let strides = strides.as_mut().map_or(null_mut(), |it| it.as_mut_ptr());
    // SAFETY: the view describes the tensor, and is gone before the tensor is.
    copy(dtype, &unsafe { new(dtype, &tensor.shape, strides, tensor.address) }?)
}

/// A dense and aligned copy, in this machine's byte order.
pub fn copy<'py>(dtype: &Descriptor<'py>, array: &Array<'py>) -> PyResult<Array<'py>> {
    let py = array.py();
    let copy = empty(dtype, &shape(array))?;
    // SAFETY: both are live arrays.
    match unsafe { PY_ARRAY_API.PyArray_CopyInto(py, copy.as_array_ptr(), array.as_array_ptr()) } {
        0 => Ok(copy),
        _ => Err(PyErr::fetch(py)),
    }
}

pub fn shape(array: &Array<'_>) -> Vec<i64> {
    array.shape().iter().map(|extent| *extent as i64).collect()
}

/// Gives an array that nothing else has seen this shape, and frees the elements past it.
pub fn shrink(array: &Array<'_>, shape: &[i64]) -> PyResult<()> {
    let py = array.py();
    let mut shape =
        PyArray_Dims { ptr: shape.as_ptr().cast_mut().cast(), len: shape.len() as c_int };
    // SAFETY: nothing points into the array, and NumPy only reads the shape.
    unsafe {
        let none = PY_ARRAY_API.PyArray_Resize(
            py,
            array.as_array_ptr(),
            &mut shape,
            0,
            NPY_ORDER::NPY_CORDER,
        );
        Bound::from_owned_ptr_or_err(py, none).map(drop)
    }
}

unsafe fn new<'py>(
    dtype: &Descriptor<'py>,
    shape: &[i64],
    strides: *mut npy_intp,
    data: *mut c_void,
) -> PyResult<Array<'py>> {
    let py = dtype.py();
    // SAFETY: the caller's memory has this layout. NumPy takes the descriptor's reference.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            dtype.clone().into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut().cast(),
            strides,
            data,
            0,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
