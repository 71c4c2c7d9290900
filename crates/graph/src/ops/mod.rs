//! The operators that importers share, each as tensor expressions.
//!
//! Images are `[batch, channel, spatial axes..]` here whatever the file's convention, since a
//! transposed view is free. How they are stored is decided apart from that.

mod convolution;
mod detection;
mod einsum;
mod elementwise;
mod fourier;
mod matmul;
mod movement;
mod normalization;
mod pooling;
mod quantize;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod routines;
mod sampling;
mod window;
mod winograd;

pub use convolution::Convolution;
pub use elementwise::Activation;
pub use movement::Padding;
pub use recurrent::{Cell, Recurrence, Sequence};
pub use resize::Interpolation;
pub use sampling::{Outside, Regions};
pub use window::Window;
