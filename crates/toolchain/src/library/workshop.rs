//! The files of a library while it is being made.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tune_target::Platform;

use crate::library::header::identifier;
use crate::library::link::{Linker, Linking};
use crate::library::tables::WEIGHTS_FILE;
use crate::library::{Package, Plan, web};
use crate::{Scratch, uninterrupted};

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{}: a library's name ends in .so, or in .a for a static one; a .mjs is for the targets `wasm` and `webgpu`", .0.display())]
    Extension(PathBuf),
    #[error("{}: the target `{platform}` builds a JavaScript module, whose name ends in .mjs", path.display())]
    ModuleExtension { path: PathBuf, platform: &'static str },
    #[error(
        "{}: a library of this name would replace the C library's `{function}` in every program \
         that links it; choose another name", path.display()
    )]
    Name { path: PathBuf, function: &'static str },
    #[error("{}: cannot write the library: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(
        "cannot run `{}`: {cause}. Building needs a C compiler: install gcc", program.display()
    )]
    Missing { program: PathBuf, cause: io::Error },
    #[error("`{}` failed:\n{said}", program.display())]
    Failed { program: PathBuf, said: String },
}

/// The files of a finished library.
#[derive(Clone, Debug)]
pub struct Written {
    pub library: PathBuf,
    /// A C header, or a module's types.
    pub header: PathBuf,
    /// The file that a module loads.
    pub data: Option<PathBuf>,
    pub warning: Option<String>,
}

/// A library in the making. Its files lie in a folder beside the output, so the output appears
/// whole or not at all, and programs that have the old one loaded keep running.
#[derive(Debug)]
pub struct Workshop {
    linker: Linker,
    platform: Platform,
    name: String,
    pub(super) output: PathBuf,
    pub(super) folder: Scratch,
    weights: File,
}

pub(super) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted))
}

impl Workshop {
    /// Fails at once if the output cannot be written, or a compiler that it needs cannot be run.
    pub fn open(output: &Path, platform: Platform, linker: &Linker) -> Result<Workshop, LinkError> {
        // Node takes no other case.
        if platform.is_web() && output.extension() != Some("mjs".as_ref()) {
            return Err(LinkError::ModuleExtension {
                path: output.into(),
                platform: platform.name(),
            });
        } else if !platform.is_web() && !has_extension(output, "so") && !has_extension(output, "a")
        {
            return Err(LinkError::Extension(output.into()));
        }
        let name = identifier(&output.file_stem().unwrap_or_default().to_string_lossy());
        let unwritable = |cause| LinkError::Write { path: output.into(), cause };
        let parent = std::path::absolute(output).map_err(unwritable)?.with_file_name("");
        fs::create_dir_all(&parent).map_err(unwritable)?;
        let folder = Scratch::within(&parent).map_err(unwritable)?;
        let weights = File::create(folder.path().join(WEIGHTS_FILE)).map_err(unwritable)?;
        let mut linker = linker.clone();
        if linker.compiler.components().count() > 1 {
            linker.compiler = std::path::absolute(&linker.compiler).map_err(unwritable)?;
        }
        let workshop = Workshop { linker, platform, output: output.into(), name, folder, weights };
        if !platform.is_web() {
            workshop.linking().check()?;
        }
        Ok(workshop)
    }

    fn linking(&self) -> Linking<'_> {
        Linking { linker: &self.linker, workshop: self }
    }

    /// The C identifier that the output's name gives.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each file's name in the folder, and where it goes. The header is first, and the library last.
    pub fn files(&self) -> Vec<(&'static str, PathBuf)> {
        let beside = |extension| self.output.with_extension(extension);
        match self.data_file() {
            // TypeScript looks for the types of a `.mjs` only in a `.d.mts`.
            Some(data) => vec![
                (web::TYPES, beside("d.ts")),
                (web::MODULE_TYPES, beside("d.mts")),
                (web::DATA, data),
                (web::MODULE, self.output.clone()),
            ],
            None => vec![
                ("header.h", self.output.with_file_name(format!("{}.h", self.name))),
                ("linked", self.output.clone()),
            ],
        }
    }

    fn data_file(&self) -> Option<PathBuf> {
        // A Darknet model's own file is `NAME.weights`.
        let extension = if self.platform == Platform::Wasm { "wasm" } else { "weights.bin" };
        self.platform.is_web().then(|| self.output.with_extension(extension))
    }

    /// Stores the bytes of a [`crate::Place::Weights`].
    pub fn write_weights(&self, offset: usize, bytes: &[u8]) -> Result<(), LinkError> {
        self.weights.write_all_at(bytes, offset as u64).map_err(|cause| self.unwritable(cause))
    }

    /// How many have been stored.
    pub fn weight_bytes(&self) -> Result<usize, LinkError> {
        Ok(self.weights.metadata().map_err(|cause| self.unwritable(cause))?.len() as usize)
    }

    pub fn finish(self, plan: &Plan, package: Package) -> Result<Written, LinkError> {
        let (files, data) = (self.files(), self.data_file());
        let warning = match package {
            Package::Native(runtime) => self.linking().link(plan, &runtime)?,
            Package::Script(script) => {
                let data_name = data
                    .iter()
                    .flat_map(|it| it.file_name())
                    .map(|it| it.to_string_lossy())
                    .collect::<String>();
                web::write_files(self.folder.path(), plan, script, &data_name)
                    .map_err(|cause| self.unwritable(cause))?;
                None
            }
        };
        self.install(&files)?;
        Ok(Written { library: self.output, header: files[0].1.clone(), data, warning })
    }

    /// What can fail comes before the first rename, so an old library keeps its own header.
    fn install(&self, files: &[(&str, PathBuf)]) -> Result<(), LinkError> {
        let each = |step: &dyn Fn(PathBuf, &Path) -> io::Result<()>| {
            files.iter().try_for_each(|(made, path)| {
                step(self.folder.path().join(made), path)
                    .map_err(|cause| LinkError::Write { path: path.into(), cause })
            })
        };
        each(&|made, path| match path.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => File::open(made)?.sync_all(),
        })?;
        uninterrupted(|| each(&|made, path| fs::rename(made, path)))
    }

    pub(super) fn unwritable(&self, cause: io::Error) -> LinkError {
        LinkError::Write { path: self.output.clone(), cause }
    }
}
