//! A loaded library as Python calls it. `Model` in `_model.py` adds what need not be fast.

use std::ffi::{CString, c_void};
use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyList;
use tune_loader::{EntryError, Error, Handle, Library, Port};

use crate::dlpack::Memory;
use crate::errors::{TuneWarning, failed, refused};
use crate::handles::Handles;
use crate::host;
use crate::tensors::{Slots, Tensor, Use};

type Value<'py> = Bound<'py, PyAny>;
/// A name, a type, the largest shape, each varying axis's name and low end, and the quantisation.
type Described = (String, &'static str, Vec<i64>, Vec<Option<(String, i64)>>, Option<(f32, i32)>);

#[pyclass(frozen, subclass, module = "tensor_tune._native")]
pub struct Session {
    handles: Handles,
    inputs: Slots,
    constants: Slots,
    outputs: Slots,
    takes_device_memory: bool,
    #[pyo3(get)]
    target: String,
}

/// The addresses of tensors, for use without the GIL.
struct Addresses(Vec<*mut c_void>);

// SAFETY: they stay on their thread, and their tensors outlive them.
unsafe impl Sync for Addresses {}

impl Addresses {
    fn of(tensors: &[Tensor<'_>]) -> Addresses {
        Addresses(tensors.iter().map(|tensor| tensor.address).collect())
    }

    fn list(&self) -> &[*mut c_void] {
        &self.0
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        threads: Option<usize>,
        task: Option<usize>,
    ) -> PyResult<Session> {
        let threads = threads.filter(|threads| *threads > 0);
        let open = || Handle::for_task(&Library::open(&path)?, threads, task);
        let handle = py.detach(open).map_err(|cause| match cause.is::<EntryError>() {
            true => refused(format!(
                "{}\nhelp: task=N chooses one task of a library that has several",
                Error::load(&path, cause)
            )),
            false => failed(Error::load(&path, cause)),
        })?;
        let interface = handle.interface();
        Ok(Session {
            inputs: Slots::new(py, "input", &interface.inputs)?,
            constants: Slots::new(py, "constant", &interface.constants)?,
            outputs: Slots::new(py, "output", &interface.outputs)?,
            takes_device_memory: handle.takes_device_memory(),
            target: handle.library().description.target.clone(),
            handles: Handles::new(handle, threads, task),
        })
    }

    /// Runs the model on arrays by name, and returns the named outputs, or all of them for None.
    #[pyo3(signature = (output_names, input_feed, run_options=None, *, out=None, stream=None))]
    fn run<'py>(
        &self,
        output_names: Option<Vec<PyBackedStr>>,
        input_feed: &Value<'py>,
        run_options: Option<&Value<'py>>,
        out: Option<&Value<'py>>,
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = input_feed.py();
        if run_options.is_some() {
            return Err(refused("run_options must be None"));
        }
        let ports = &self.outputs.ports;
        let wanted: Vec<usize> = match output_names.filter(|names| !names.is_empty()) {
            Some(names) => names
                .iter()
                .map(|name| ports.position(name))
                .collect::<Result<_, _>>()
                .map_err(refused)?,
            None => (0..ports.list.len()).collect(),
        };
        let inputs = self.inputs.ports.arrange(self.inputs.named(input_feed)?).map_err(refused)?;
        let given = out.map(|out| self.outputs.named(out)).transpose()?;
        let given = ports.place(given.unwrap_or_default()).map_err(refused)?;
        let framework = self.framework(inputs.iter().chain(given.iter().flatten()))?;
        if stream.is_some() && framework.is_none() {
            return Err(refused("a stream is only for arrays that are on the GPU"));
        }
        let results = self.execute(py, &inputs, &given, framework.as_ref(), stream)?;
        PyList::new(py, wanted.into_iter().map(|position| &results[position]))
    }

    /// Copies and packs a task's constants. Call it before the first run.
    fn set_constants(&self, constants: &Value<'_>) -> PyResult<()> {
        let (py, slots) = (constants.py(), &self.constants);
        let values = slots.ports.arrange(slots.named(constants)?).map_err(refused)?;
        let take =
            |(position, value)| slots.take(position, value, Use { writes: false, stream: None });
        let tensors: Vec<_> = values.iter().enumerate().map(take).collect::<PyResult<_>>()?;
        let addresses = Addresses::of(&tensors);
        let handle = &mut *self.handles.borrow(py).map_err(failed)?;
        // SAFETY: they have the constants' types and shapes.
        py.detach(|| unsafe { handle.set_constants(addresses.list()) }).map_err(failed)
    }

    /// Returns the state to its start.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.handles.borrow(py).and_then(|mut handle| handle.reset()).map_err(failed)
    }

    /// The inputs, the constants and the outputs.
    fn _ports(&self) -> [Vec<Described>; 3] {
        let describe = |port: &Port| {
            let varying = |axis| port.dimension(axis).map(|it| (it.name.clone(), it.low));
            let varying = (0..port.shape.len()).map(varying).collect();
            (port.name.clone(), port.dtype.name(), port.shape.clone(), varying, port.quantization)
        };
        [&self.inputs, &self.constants, &self.outputs]
            .map(|it| it.ports.list.iter().map(describe).collect())
    }
}

impl Session {
    /// If the run is on the GPU's memory, the `Framework` of `_arrays.py` that its first such tensor is from.
    fn framework<'a, 'py: 'a>(
        &self,
        values: impl Iterator<Item = &'a Value<'py>>,
    ) -> PyResult<Option<Value<'py>>> {
        for value in
            values.filter(|it| self.takes_device_memory && !it.is_instance_of::<PyUntypedArray>())
        {
            if let Ok(Some(Memory::Gpu(_))) = Memory::of(value) {
                return value
                    .py()
                    .import("tensor_tune._arrays")?
                    .call_method1("framework_of", (value,))
                    .map(Some);
            }
        }
        Ok(None)
    }

    fn execute<'py>(
        &self,
        py: Python<'py>,
        inputs: &[Value<'py>],
        given: &[Option<Value<'py>>],
        framework: Option<&Value<'py>>,
        stream: Option<usize>,
    ) -> PyResult<Vec<Value<'py>>> {
        let stream =
            framework.map(|it| it.call_method1("stream", (stream,))?.extract()).transpose()?;
        let (reading, writing) = (Use { writes: false, stream }, Use { writes: true, stream });
        let read = |(position, value)| match framework {
            Some(framework) => {
                self.inputs.take(position, &framework.call_method1("dense", (value,))?, reading)
            }
            None => self.inputs.take(position, value, reading),
        };
        let inputs: Vec<_> = inputs.iter().enumerate().map(read).collect::<PyResult<_>>()?;
        let write = |(position, value): (_, &Option<_>)| {
            value.as_ref().map(|value| self.outputs.take(position, value, writing)).transpose()
        };
        let taken: Vec<_> = given.iter().enumerate().map(write).collect::<PyResult<_>>()?;

        let mut lent = self.handles.borrow(py).map_err(failed)?;
        let handle = &mut *lent;
        handle.set_shapes(inputs.iter().map(|input| input.shape.as_slice())).map_err(refused)?;
        let mut results = Vec::with_capacity(given.len());
        let mut outputs = Vec::with_capacity(given.len());
        for (position, (given, taken)) in given.iter().zip(taken).enumerate() {
            let port = &self.outputs.ports.list[position];
            let elements = [(handle.output_bytes(position) / port.dtype.bytes()) as i64];
            let (result, tensor) = match given.clone().zip(taken) {
                Some((_, tensor)) if tensor.shape.iter().product::<i64>() < elements[0] => {
                    let (name, shape) = (&port.name, tensor.shape);
                    return Err(refused(format!(
                        "output {name:?} needs room for {} elements, but it is {shape:?}",
                        elements[0]
                    )));
                }
                Some(own) => own,
                None => self.allocate(
                    py,
                    position,
                    if port.varying.is_empty() { &port.shape } else { &elements },
                    framework.zip(stream),
                )?,
            };
            results.push(result);
            outputs.push(tensor);
        }

        let (from, to) = (Addresses::of(&inputs), Addresses::of(&outputs));
        // SAFETY: the inputs have the shapes that were set, and the outputs the room that it asked for.
        let clamped = py.detach(|| unsafe {
            match stream {
                Some(stream) => {
                    handle.run_device(from.list(), to.list(), stream as *mut c_void).map(|()| None)
                }
                None => handle.run(from.list(), to.list()).and_then(|()| handle.clamped_indices()),
            }
        });
        let clamped = clamped.map_err(failed)?;
        let varying =
            self.outputs.ports.list.iter().enumerate().filter(|(_, port)| !port.varying.is_empty());
        let shapes: Vec<_> = varying
            .map(|(position, _)| (position, handle.output_shape(position).to_vec()))
            .collect();
        drop(lent);

        for (position, shape) in shapes {
            if given[position].is_none() && framework.is_none() {
                host::shrink(results[position].cast()?, &shape)?;
            } else if shape != outputs[position].shape {
                let arrays = py.import("tensor_tune._arrays")?;
                results[position] = arrays.call_method1("leading", (&results[position], shape))?;
            }
        }
        clamped.filter(|count| *count > 0).map_or(Ok(()), |count| warn_of_clamping(py, count))?;
        Ok(results)
    }

    /// An output for the caller, and its buffer.
    fn allocate<'py>(
        &self,
        py: Python<'py>,
        position: usize,
        shape: &[i64],
        device: Option<(&Value<'py>, usize)>,
    ) -> PyResult<(Value<'py>, Tensor<'py>)> {
        let Some((framework, stream)) = device else {
            let tensor = Tensor::from(host::empty(self.outputs.dtypes[position].bind(py), shape)?);
            return Ok((tensor.owner.clone(), tensor));
        };
        let port = &self.outputs.ports.list[position];
        let value = framework.call_method1("empty", (&port.name, shape, port.dtype.name()))?;
        let tensor = self.outputs.take_new(position, &value, shape, stream)?;
        Ok((value, tensor))
    }
}

fn warn_of_clamping(py: Python<'_>, count: u64) -> PyResult<()> {
    let text = tune_loader::clamping_warning(count);
    PyErr::warn(py, &py.get_type::<TuneWarning>(), &CString::new(text)?, 1)
}
