//! Reads another framework's tensor through DLPack. The structures are those of `dlpack.h`.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::errors::refused;

const UNVERSIONED: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
const MAJOR_VERSION: u32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
/// DLPack's number for the legacy default stream, whose handle is 0.
const DEFAULT_STREAM: usize = 1;

#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct DLManagedTensorVersioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: DLTensor,
}

/// Whose memory holds a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Host,
    Gpu(i32),
    /// By DLPack's number for the kind of device.
    Other(i32),
}

impl Memory {
    /// `None` if the value is no DLPack tensor.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Memory>> {
        let method = value.getattr_opt(intern!(value.py(), "__dlpack_device__"))?;
        method.map(|method| Ok(Memory::new(method.call0()?.extract()?))).transpose()
    }

    fn new([kind, number]: [i32; 2]) -> Memory {
        match kind {
            // Plain and pinned.
            1 | 3 => Memory::Host,
            // The GPU's own, and managed.
            2 | 13 => Memory::Gpu(number),
            _ => Memory::Other(kind),
        }
    }
}

pub struct Exported<'py> {
    /// It is never marked as used, so it frees the tensor when it is dropped.
    pub capsule: Bound<'py, PyAny>,
    pub memory: Memory,
    pub address: *mut c_void,
    /// As NumPy names it.
    pub dtype: String,
    pub shape: Vec<i64>,
    /// In elements. Absent if it is dense and row-major.
    pub strides: Option<Vec<i64>>,
    /// Whether writes reach the caller's tensor.
    pub is_writable: bool,
}

/// With a `stream`, the producer makes that stream wait until the tensor is ready.
pub fn export<'py>(value: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Exported<'py>> {
    let py = value.py();
    let (method, options) = (intern!(py, "__dlpack__"), PyDict::new(py));
    if let Some(stream) = stream {
        options.set_item(intern!(py, "stream"), stream.max(DEFAULT_STREAM))?;
    }
    options.set_item(intern!(py, "max_version"), (MAJOR_VERSION, 0))?;
    let capsule = match value.call_method(method, (), Some(&options)) {
        // The protocol has a consumer ask again, for producers from before versions.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version")?;
            value.call_method(method, (), Some(&options))?
        }
        answer => answer?,
    };
    let named = |name| capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok();
    // SAFETY: a capsule's name gives the type that it points to, and every version starts with its number.
    let (tensor, flags) = unsafe {
        match (named(VERSIONED), named(UNVERSIONED)) {
            (Some(managed), _) if managed.cast::<u32>().read() == MAJOR_VERSION => {
                let managed = managed.cast::<DLManagedTensorVersioned>().as_ref();
                (&managed.tensor, managed.flags)
            }
            (_, Some(managed)) => (managed.cast::<DLTensor>().as_ref(), 0),
            _ => return Err(refused("its __dlpack__ gave no unused tensor of DLPack 0 or 1")),
        }
    };
    let list = |start: *const i64| match tensor.ndim {
        // SAFETY: where there is such a list, it has an entry for each axis.
        rank @ 1.. if !start.is_null() => {
            unsafe { std::slice::from_raw_parts(start, rank as usize) }.to_vec()
        }
        _ => Vec::new(),
    };
    let (shape, strides) = (list(tensor.shape), list(tensor.strides));
    Ok(Exported {
        memory: Memory::new(tensor.device),
        address: tensor.data.wrapping_byte_add(tensor.byte_offset as usize),
        dtype: dtype_name(tensor),
        strides: (!is_dense(&shape, &strides)).then_some(strides),
        shape,
        is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
        capsule,
    })
}

fn dtype_name(&DLTensor { code, bits, lanes, .. }: &DLTensor) -> String {
    match (code, lanes) {
        (0, 1) => format!("int{bits}"),
        (1, 1) => format!("uint{bits}"),
        (2, 1) => format!("float{bits}"),
        (4, 1) => format!("bfloat{bits}"),
        (5, 1) => format!("complex{bits}"),
        (6, 1) if bits == 8 => "bool".into(),
        _ => format!("DLPack's type {code} of {lanes} x {bits} bits"),
    }
}

fn is_dense(shape: &[i64], strides: &[i64]) -> bool {
    let step = |wanted: i64, (extent, stride): (&i64, &i64)| {
        (*extent == 1 || *stride == wanted).then(|| wanted.saturating_mul(*extent))
    };
    shape.contains(&0) || shape.iter().zip(strides).rev().try_fold(1, step).is_some()
}
