//! Why a target cannot be read or used.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("target {text:?}: {cause}")]
    Invalid { text: String, cause: String },
    #[error(
        "the target `cuda` means the device's own GPU, and there is none; name a GPU, as in \
         `--target nvidia/jetson-agx-xavier`, or a device that has one, with `--device`"
    )]
    NoGpuToAsk,
    #[error("the target is `{target}`, but the device has {device}")]
    WrongDevice { target: String, device: String },
}
