//! The host's side of workers: it starts them here or elsewhere, keeps them connected, and queues their work.

mod compilers;
mod devices;
mod keeper;
#[allow(unsafe_code)]
mod link;
mod options;
mod pool;
mod roster;
mod slurm;
mod spec;
mod ssh;

pub use compilers::Compilers;
pub use devices::Devices;
pub use options::DeviceOptions;
pub use pool::MeasureError;
pub use roster::Subject;
pub use spec::DeviceSpec;
pub use ssh::SshHost;
