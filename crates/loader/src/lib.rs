//! Loads a library that `tune build` made, and runs it on [`ndarray`] arrays. It needs neither
//! LLVM nor a compiler.
//!
//! ```no_run
//! let mut model = tune_loader::Model::load("libmodel.so")?;
//! let image = ndarray::Array4::<f32>::zeros((1, 3, 224, 224));
//! let outputs = model.run(&[("input", (&image).into())])?;
//! let scores = outputs.get::<f32>("output")?;
//! # Ok::<(), tune_loader::Error>(())
//! ```

#[cfg(feature = "ndarray")]
#[allow(unsafe_code)]
mod arrays;
mod description;
mod error;
#[allow(unsafe_code)]
mod handle;
#[allow(unsafe_code)]
mod library;
#[cfg(feature = "ndarray")]
#[allow(unsafe_code)]
mod model;
mod names;

#[cfg(feature = "ndarray")]
pub use arrays::{Element, Input};
#[doc(hidden)]
pub use description::{
    Description, EntryError, FORMAT, Interface, Layer, MODULE_HEAD, SECTION, TaskSummary,
};
pub use description::{Dimension, Port};
pub use error::Error;
#[doc(hidden)]
pub use error::clamping_warning;
#[doc(hidden)]
pub use handle::{Handle, MAX_THREADS};
#[doc(hidden)]
pub use library::{Library, Unloadable};
#[cfg(feature = "ndarray")]
pub use model::{Model, Options, Outputs};
#[doc(hidden)]
pub use names::Ports;
pub use tune_dtype::DType;
