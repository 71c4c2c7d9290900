//! Why a target cannot be read or used.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("target {text:?}: {cause}")]
    Invalid { text: String, cause: String },
    #[error(
        "the target `cuda` means the device's own GPU, and there is none; name a GPU, as in \
         `nvidia/jetson-agx-xavier`, or a device that has one"
    )]
    NoGpuToAsk,
    #[error("the target is `{target}`, but the device has {device}")]
    WrongDevice { target: String, device: String },
}

/// What no processor could have, in a target that was read from a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImpossibleTarget {
    #[error("`{0:.40}` is not one of LLVM's names")]
    Name(String),
    #[error("`isa` does not fit the triple `{0:.40}`")]
    Triple(String),
    #[error("`{field}` is {value}, not from {least} to {most}")]
    Number { field: &'static str, value: usize, least: usize, most: usize },
}
