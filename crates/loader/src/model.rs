//! A loaded library that runs on `ndarray` arrays.

use std::ffi::c_void;
use std::path::Path;

use ndarray::ArrayViewD;

use crate::arrays::Buffer;
use crate::{Element, Error, Handle, Input, Library, Port, Ports};

/// How to load a library. Start from the default and assign fields, since releases may add others.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Without a number, it uses those that it was built for.
    pub threads: Option<usize>,
    /// Which task to call, in a library of several.
    pub task: Option<usize>,
}

/// A library with one handle. To run on several threads at once, load it once for each.
pub struct Model {
    handle: Handle,
    inputs: Ports,
    constants: Ports,
    outputs: Ports,
    buffers: Vec<Buffer>,
}

impl Model {
    /// Loading runs the library's code, so load only what you trust.
    pub fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
        Model::load_with(path, &Options::default())
    }

    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Model, Error> {
        let path = path.as_ref();
        let handle = Library::open(path)
            .and_then(|library| Handle::for_task(&library, options.threads, options.task))
            .map_err(|cause| Error::load(path, cause))?;
        let interface = handle.interface();
        Ok(Model {
            inputs: Ports::new("input", &interface.inputs),
            constants: Ports::new("constant", &interface.constants),
            outputs: Ports::new("output", &interface.outputs),
            buffers: interface.outputs.iter().map(|_| Buffer::default()).collect(),
            handle,
        })
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs.list
    }

    /// Only a library of tasks has any.
    pub fn constants(&self) -> &[Port] {
        &self.constants.list
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs.list
    }

    /// Copies and packs a task's constants. Call it before the first run.
    pub fn set_constants(&mut self, constants: &[(&str, Input<'_>)]) -> Result<(), Error> {
        let constants = checked(&self.constants, constants)?;
        // SAFETY: they have the constants' types and shapes.
        unsafe { self.handle.set_constants(&addresses(&constants)) }.map_err(failed)
    }

    /// The outputs lie in the model's memory until the next run.
    pub fn run(&mut self, inputs: &[(&str, Input<'_>)]) -> Result<Outputs<'_>, Error> {
        let inputs = checked(&self.inputs, inputs)?;
        let shapes = inputs.iter().map(|input| input.shape.as_slice());
        self.handle.set_shapes(shapes).map_err(|cause| Error::Argument(cause.to_string()))?;
        let buffers = self.buffers.iter_mut().enumerate();
        let outputs: Vec<_> =
            buffers.map(|(output, it)| it.reserve(self.handle.output_bytes(output))).collect();
        // SAFETY: the inputs have the shapes that were set, and the outputs the room that it asked for.
        unsafe { self.handle.run(&addresses(&inputs), &outputs) }.map_err(failed)?;
        let clamped_indices = self.handle.clamped_indices().map_err(failed)?.unwrap_or(0);
        Ok(Outputs { model: self, clamped_indices })
    }

    /// Returns any state to its start.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.handle.reset().map_err(failed)
    }
}

fn failed(cause: anyhow::Error) -> Error {
    Error::Run(cause.to_string())
}

fn checked<'a>(ports: &Ports, named: &'a [(&str, Input<'a>)]) -> Result<Vec<&'a Input<'a>>, Error> {
    let arrays = ports.arrange(named.iter().map(|(name, array)| (name, array)))?;
    for (port, Input { dtype, shape, .. }) in ports.list.iter().zip(&arrays) {
        if port.dtype != *dtype || !port.takes(shape) {
            return Err(Error::Argument(port.mismatch(ports.role, dtype, shape)));
        }
    }
    Ok(arrays)
}

fn addresses(arrays: &[&Input<'_>]) -> Vec<*mut c_void> {
    arrays.iter().map(|array| array.address()).collect()
}

/// What a run gave.
pub struct Outputs<'a> {
    model: &'a Model,
    clamped_indices: u64,
}

impl<'a> Outputs<'a> {
    /// An output at its actual shape.
    pub fn get<T: Element>(&self, name: &str) -> Result<ArrayViewD<'a, T>, Error> {
        let position = self.model.outputs.position(name)?;
        let (found, wanted) = (self.model.outputs.list[position].dtype, T::DTYPE);
        if found != wanted {
            return Err(Error::Argument(format!("output {name:?} is {found}, not {wanted}")));
        }
        // SAFETY: the run wrote it, with this type.
        Ok(unsafe { self.model.buffers[position].view(self.model.handle.output_shape(position)) })
    }

    /// How many indices were out of range, such as token ids past the end of a table. The nearest
    /// valid ones were used.
    pub fn clamped_indices(&self) -> u64 {
        self.clamped_indices
    }
}
