//! The values of `--space` and `--cost-model`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;

use tune_files::Result;
use tune_search::Model;
use tune_sketch::SpaceKind;
use tune_tuning::read_model;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SpaceFlag {
    /// All of them
    Full,
    /// Those that TVM can build
    Ansor,
}

impl From<SpaceFlag> for SpaceKind {
    fn from(flag: SpaceFlag) -> SpaceKind {
        match flag {
            SpaceFlag::Full => SpaceKind::Full,
            SpaceFlag::Ansor => SpaceKind::Ansor,
        }
    }
}

/// The value of `--cost-model`.
#[derive(Clone, PartialEq, Eq)]
pub enum ModelChoice {
    Shipped,
    /// The analytic estimate, and what a run learns.
    Cold,
    /// Nothing ranks candidates.
    None,
    File(PathBuf),
}

impl From<OsString> for ModelChoice {
    fn from(text: OsString) -> ModelChoice {
        match text.to_str() {
            Some("shipped") => ModelChoice::Shipped,
            Some("cold") => ModelChoice::Cold,
            Some("none") => ModelChoice::None,
            _ => ModelChoice::File(text.into()),
        }
    }
}

impl ModelChoice {
    pub fn file(&self) -> Option<&PathBuf> {
        match self {
            ModelChoice::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn load(&self) -> Result<Cow<'static, Model>> {
        Ok(match self {
            ModelChoice::Shipped => Cow::Borrowed(Model::shipped()),
            ModelChoice::Cold | ModelChoice::None => Cow::default(),
            ModelChoice::File(path) => Cow::Owned(read_model(path)?),
        })
    }
}
