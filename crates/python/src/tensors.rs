//! The caller's values as a library's buffers: checked, and copied only if their layout needs it.

use std::ffi::c_void;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyMapping, PyString};
use tune_loader::{Port, Ports};

use crate::dlpack::{self, Memory};
use crate::errors::{ArgumentError, failed, refused};
use crate::host::{self, Array};

/// A buffer that a library may use while this lives.
pub struct Tensor<'py> {
    pub owner: Bound<'py, PyAny>,
    pub address: *mut c_void,
    pub shape: Vec<i64>,
}

impl<'py> From<Array<'py>> for Tensor<'py> {
    fn from(array: Array<'py>) -> Tensor<'py> {
        Tensor {
            address: host::address(&array),
            shape: host::shape(&array),
            owner: array.into_any(),
        }
    }
}

/// How a call will use its buffers.
#[derive(Clone, Copy)]
pub struct Use {
    pub writes: bool,
    /// Where they are on the GPU, the stream that the run goes on.
    pub stream: Option<usize>,
}

/// A library's inputs, constants or outputs, with their NumPy types.
pub struct Slots {
    pub ports: Ports,
    pub dtypes: Vec<Py<PyArrayDescr>>,
}

impl Slots {
    pub fn new(py: Python<'_>, role: &'static str, list: &[Port]) -> PyResult<Slots> {
        let dtype = |port: &Port| match port.dtype.is_packed() {
            true => Err(failed(format!(
                "{role} {} has two elements to a byte, as no array has",
                Port::listing([port])
            ))),
            false => Ok(host::descriptor(py, port.dtype)?.unbind()),
        };
        let dtypes = list.iter().map(dtype).collect::<PyResult<_>>()?;
        Ok(Slots { ports: Ports::new(role, list), dtypes })
    }

    /// The items of a mapping from names to arrays.
    pub fn named<'py>(
        &self,
        mapping: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<(PyBackedStr, Bound<'py, PyAny>)>> {
        let role = self.ports.role;
        let item = |(name, value): (Bound<'py, PyAny>, _)| match name.cast::<PyString>() {
            Ok(name) => Ok((name.extract()?, value)),
            Err(_) => {
                Err(refused(format!("{role}s are named by strings, not by {}", name.repr()?)))
            }
        };
        if let Ok(dict) = mapping.cast_exact::<PyDict>() {
            return Vec::from_iter(dict).into_iter().map(item).collect();
        }
        let Ok(mapping) = mapping.cast::<PyMapping>() else {
            let (found, wanted) = (mapping.get_type().name()?, Port::listing(&self.ports.list));
            return Err(refused(format!(
                "{role}s come in a dict by name, not in a {found}; the library has {wanted}"
            )));
        };
        mapping.items()?.iter().map(|pair| item(pair.extract()?)).collect()
    }

    pub fn take<'py>(
        &self,
        position: usize,
        value: &Bound<'py, PyAny>,
        usage: Use,
    ) -> PyResult<Tensor<'py>> {
        let py = value.py();
        let slot = Slot {
            role: self.ports.role,
            port: &self.ports.list[position],
            dtype: self.dtypes[position].bind(py),
            usage,
        };
        if let Ok(array) = value.cast::<PyUntypedArray>() {
            return slot.take_array(array);
        }
        match Memory::of(value).map_err(|cause| slot.unreadable(cause))? {
            Some(memory) => slot.take_exported(value, memory),
            None if usage.writes => Err(slot.refusal("is no array")),
            None => {
                let convert = py.import("tensor_tune._arrays")?.getattr("to_array")?;
                let array =
                    convert.call1((value, slot.dtype)).map_err(|cause| slot.unreadable(cause))?;
                slot.take_array(array.cast()?)
            }
        }
    }

    /// An output that a framework has made on the GPU, and that should have this shape.
    pub fn take_new<'py>(
        &self,
        position: usize,
        value: &Bound<'py, PyAny>,
        shape: &[i64],
        stream: usize,
    ) -> PyResult<Tensor<'py>> {
        let (port, dtype) =
            (&self.ports.list[position].at(shape), self.dtypes[position].bind(value.py()));
        let usage = Use { writes: true, stream: Some(stream) };
        Slot { role: self.ports.role, port, dtype, usage }.take_exported(value, Memory::Gpu(0))
    }
}

struct Slot<'a, 'py> {
    role: &'a str,
    port: &'a Port,
    dtype: &'a Bound<'py, PyArrayDescr>,
    usage: Use,
}

impl<'py> Slot<'_, 'py> {
    fn take_array(&self, array: &Array<'py>) -> PyResult<Tensor<'py>> {
        self.check_memory(Memory::Host)?;
        let (found, tensor) = (array.dtype(), Tensor::from(array.clone()));
        let is_native = found.is_equiv_to(self.dtype);
        let is_swapped = || {
            found.is_native_byteorder() == Some(false)
                && (found.kind(), found.itemsize()) == (self.dtype.kind(), self.dtype.itemsize())
        };
        if !(is_native || is_swapped()) || !self.port.takes(&tensor.shape) {
            return Err(refused(self.port.mismatch(self.role, found, &tensor.shape)));
        }
        let is_dense = is_native && array.is_c_contiguous() && array.is_aligned();
        self.check_writable(is_dense, host::is_writable(array))?;
        Ok(if is_dense { tensor } else { host::copy(self.dtype, array)?.into() })
    }

    fn take_exported(&self, value: &Bound<'py, PyAny>, memory: Memory) -> PyResult<Tensor<'py>> {
        self.check_memory(memory)?;
        let tensor =
            dlpack::export(value, self.usage.stream).map_err(|cause| self.unreadable(cause))?;
        self.check_memory(tensor.memory)?;
        if tensor.dtype != self.port.dtype.name() || !self.port.takes(&tensor.shape) {
            return Err(refused(self.port.mismatch(self.role, tensor.dtype, &tensor.shape)));
        }
        if tensor.address.is_null() && !tensor.shape.contains(&0) {
            return Err(self.refusal("has no memory"));
        }
        let is_dense =
            tensor.strides.is_none() && tensor.address.addr() % self.port.dtype.bytes() == 0;
        self.check_writable(is_dense, tensor.is_writable)?;
        match (is_dense, tensor.memory) {
            (true, _) => {
                Ok(Tensor { owner: tensor.capsule, address: tensor.address, shape: tensor.shape })
            }
            (false, Memory::Host) => Ok(host::gather(self.dtype, &tensor)?.into()),
            (false, _) => Err(self.refusal("is on the GPU, where it must be dense and row-major")),
        }
    }

    fn check_memory(&self, memory: Memory) -> PyResult<()> {
        let cause = match (memory, self.usage.stream) {
            (Memory::Host, None) | (Memory::Gpu(0), Some(_)) => return Ok(()),
            (Memory::Host, Some(_)) => {
                "is in the host's memory, but another array of this run is on the GPU".into()
            }
            (Memory::Gpu(_), None) => "is on the GPU, but must be in the host's memory here".into(),
            (Memory::Gpu(number), _) => {
                format!(
                    "is on GPU {number}, but libraries run on GPU 0; choose that with CUDA_VISIBLE_DEVICES"
                )
            }
            (Memory::Other(kind), _) => {
                format!("is on a kind of device that no library uses (DLPack's {kind})")
            }
        };
        Err(self.refusal(&cause))
    }

    fn check_writable(&self, is_dense: bool, is_writable: bool) -> PyResult<()> {
        match (self.usage.writes, is_dense, is_writable) {
            (true, false, _) => Err(self.refusal("must be dense, row-major and aligned")),
            (true, _, false) => Err(self.refusal("is read-only")),
            _ => Ok(()),
        }
    }

    fn refusal(&self, cause: &str) -> PyErr {
        refused(format!("{} {} {cause}", self.role, Port::listing([self.port])))
    }

    /// Names the tensor in another library's error. Ctrl-C passes as it is.
    fn unreadable(&self, cause: PyErr) -> PyErr {
        let py = self.dtype.py();
        if !cause.is_instance_of::<PyException>(py) {
            return cause;
        }
        let error = self.refusal(&format!("cannot be read: {}", cause.value(py)));
        error.set_cause(py, (!cause.is_instance_of::<ArgumentError>(py)).then_some(cause));
        error
    }
}
