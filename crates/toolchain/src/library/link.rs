//! Turns a plan, its kernels and its weights into a library and a header, with the C compiler.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::library::glibc::{self, LateImport, OLDEST_MINOR_VERSION};
use crate::library::header::{identifier, print_header};
use crate::library::tables::{DESCRIPTION_FILE, SOURCE_FILE, WEIGHTS_FILE, print_source};
use crate::library::{Plan, Runtime};
use crate::{Scratch, uninterrupted};
use tune_loader::Description;
use tune_loader::FORMAT;

/// How much of a failed tool's output goes into the error.
const QUOTED_LINES: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{}: a library's name ends in .so, or in .a for a static one", .0.display())]
    Extension(PathBuf),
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

/// The C compiler that links libraries.
#[derive(Clone, Debug)]
pub struct Linker {
    pub compiler: PathBuf,
    pub options: Vec<String>,
}

/// The files of a finished library.
#[derive(Clone, Debug)]
pub struct Written {
    pub library: PathBuf,
    pub header: PathBuf,
    pub warning: Option<String>,
}

/// A library in the making. Its files lie in a folder beside the output, so the output appears
/// whole or not at all, and programs that have the old one loaded keep running.
#[derive(Debug)]
pub struct Workshop {
    linker: Linker,
    output: PathBuf,
    name: String,
    shared: bool,
    folder: Scratch,
    weights: File,
}

impl Workshop {
    /// Fails at once if the output cannot be written or the compiler cannot be run.
    pub fn open(output: &Path, linker: &Linker) -> Result<Workshop, LinkError> {
        let extension = output.extension().map(OsStr::to_ascii_lowercase);
        let shared = match extension.as_deref().and_then(OsStr::to_str) {
            Some("so") => true,
            Some("a") => false,
            _ => return Err(LinkError::Extension(output.into())),
        };
        let name = identifier(&output.file_stem().unwrap_or_default().to_string_lossy());
        if let Some(function) = glibc::replaced_function(&name) {
            return Err(LinkError::Name { path: output.into(), function });
        }
        let unwritable = |cause| LinkError::Write { path: output.into(), cause };
        let parent = std::path::absolute(output).map_err(unwritable)?.with_file_name("");
        fs::create_dir_all(&parent).map_err(unwritable)?;
        let folder = Scratch::within(&parent).map_err(unwritable)?;
        let weights = File::create(folder.path().join(WEIGHTS_FILE)).map_err(unwritable)?;
        let mut linker = linker.clone();
        if linker.compiler.components().count() > 1 {
            linker.compiler = std::path::absolute(&linker.compiler).map_err(unwritable)?;
        }
        let workshop = Workshop { linker, output: output.into(), name, shared, folder, weights };
        workshop.run(workshop.compiler().arg("--version"))?;
        Ok(workshop)
    }

    /// The C identifier that the output's name gives.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the header goes.
    pub fn header(&self) -> PathBuf {
        self.output.with_file_name(format!("{}.h", self.name))
    }

    /// Stores the bytes of a [`crate::Place::Weights`].
    pub fn write_weights(&self, offset: usize, bytes: &[u8]) -> Result<(), LinkError> {
        self.weights.write_all_at(bytes, offset as u64).map_err(|cause| self.unwritable(cause))
    }

    pub fn link(self, plan: &Plan, runtime: &Runtime) -> Result<Written, LinkError> {
        self.write_sources(plan, runtime).map_err(|cause| self.unwritable(cause))?;
        let mut compile = self.compiler();
        compile.args(["-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-c", SOURCE_FILE]);
        self.run(compile.args(self.shared.then_some("-DTUNE_SHARED")))?;

        let names = runtime.files.iter().map(|(name, _)| name.as_str());
        let objects = ["library.o"].into_iter().chain(names.filter(|name| name.ends_with(".o")));
        let warning = if self.shared {
            self.link_shared(&objects.collect::<Vec<_>>(), runtime)?
        } else {
            let archiver = self.run(self.compiler().arg("-print-prog-name=ar"))?;
            self.run(Command::new(archiver.trim()).args(["rcsD", "linked"]).args(objects))?;
            None
        };

        let header = self.header();
        self.install([("header.h", &header), ("linked", &self.output)])?;
        Ok(Written { library: self.output, header, warning })
    }

    /// A new glibc gives some old functions, such as `fmodf`, a new version, and the linker takes
    /// that one. The library is then linked again with their first. Gives a warning if they have none.
    fn link_shared(
        &self,
        objects: &[&str],
        runtime: &Runtime,
    ) -> Result<Option<String>, LinkError> {
        let flags = self.shared_flags(runtime);
        let link = |file| self.run(self.compiler().args(objects).args(&flags).args(["-o", file]));
        let late_imports = || glibc::late_imports(&self.folder.path().join("linked"));
        link("linked")?;
        let mut late = late_imports().map_err(|cause| self.unwritable(cause))?;
        if !late.is_empty()
            && self.ask_for_first_versions(objects, &late).is_ok()
            && link("older").is_ok()
        {
            let [older, linked] = ["older", "linked"].map(|file| self.folder.path().join(file));
            let replaced = fs::rename(older, linked).and_then(|()| late_imports());
            late = replaced.map_err(|cause| self.unwritable(cause))?;
        }
        let needs: Vec<_> = late.iter().map(|it| format!("{}@{}", it.name, it.version)).collect();
        Ok((!needs.is_empty()).then(|| {
            let needs = needs.join(", ");
            format!("the library needs {needs}, so it does not load under glibc 2.{OLDEST_MINOR_VERSION}")
        }))
    }

    fn ask_for_first_versions(
        &self,
        objects: &[&str],
        late: &[LateImport],
    ) -> Result<(), LinkError> {
        let objcopy = self.run(self.compiler().arg("-print-prog-name=objcopy"))?;
        let option = |LateImport { name, first_version, .. }: &LateImport| {
            format!("--redefine-sym={name}={name}@{first_version}")
        };
        objects.iter().try_for_each(|object| {
            self.run(Command::new(objcopy.trim()).args(late.iter().map(option)).arg(object))
                .map(drop)
        })
    }

    /// What can fail comes before the first rename, so an old library keeps its own header.
    fn install(&self, files: [(&str, &Path); 2]) -> Result<(), LinkError> {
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

    fn write_sources(&self, plan: &Plan, runtime: &Runtime) -> io::Result<()> {
        let write = |name: &str, bytes: &[u8]| fs::write(self.folder.path().join(name), bytes);
        let description = Description {
            format: FORMAT,
            name: plan.name.clone(),
            target: plan.target.clone(),
            threads: plan.threads,
            entries: plan.entries.iter().map(|entry| entry.interface.clone()).collect(),
        };
        let weight_bytes = self.weights.metadata()?.len() as usize;
        write(DESCRIPTION_FILE, &serde_json::to_vec(&description)?)?;
        write(SOURCE_FILE, print_source(plan, runtime, weight_bytes).as_bytes())?;
        write("header.h", print_header(plan, runtime).as_bytes())?;
        runtime.files.iter().try_for_each(|(name, bytes)| write(name, bytes))
    }

    fn shared_flags(&self, runtime: &Runtime) -> Vec<OsString> {
        let mut soname = OsString::from("-soname=");
        soname.push(self.output.file_name().unwrap_or_default());
        let mut flags = vec!["-Xlinker".into(), soname];
        let fixed = "-shared -Wl,-z,defs,-z,noexecstack,--build-id=none,--as-needed";
        flags.extend(fixed.split(' ').map(OsString::from));
        flags.extend(runtime.link_flags.iter().map(OsString::from));
        // Before 2.34, glibc keeps threads and dlopen in these. Later ones keep the files, empty.
        for library in ["libpthread.so.0", "libdl.so.2"] {
            let found = self.run(self.compiler().arg(format!("-print-file-name={library}")));
            if let Some(path) = found.ok().filter(|path| path.starts_with('/')) {
                flags.extend(["-Wl,--no-as-needed".into(), path.trim().into()]);
            }
        }
        flags
    }

    fn compiler(&self) -> Command {
        let mut command = Command::new(&self.linker.compiler);
        command.args(&self.linker.options);
        command
    }

    /// Files are named relative to the folder, so its random name stays out of the library.
    fn run(&self, command: &mut Command) -> Result<String, LinkError> {
        let program = PathBuf::from(command.get_program());
        match command.current_dir(self.folder.path()).output() {
            Err(cause) => Err(LinkError::Missing { program, cause }),
            Ok(output) if output.status.success() => {
                Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            }
            Ok(output) => {
                let said = String::from_utf8_lossy(&output.stderr);
                let said = said.lines().take(QUOTED_LINES).collect::<Vec<_>>().join("\n");
                Err(LinkError::Failed { program, said })
            }
        }
    }

    fn unwritable(&self, cause: io::Error) -> LinkError {
        LinkError::Write { path: self.output.clone(), cause }
    }
}
