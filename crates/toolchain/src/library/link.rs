//! Turns a plan, its kernels and its weights into a library and a header, with the C compiler.

use std::ffi::OsString;
use std::fs::{self};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::library::glibc::{self, LateImport, OLDEST_MINOR_VERSION};
use crate::library::header::print_header;
use crate::library::tables::{DESCRIPTION_FILE, SOURCE_FILE, print_source};
use crate::library::workshop::{LinkError, Workshop, has_extension};
use crate::library::{Plan, Runtime};

/// How much of a failed tool's output goes into the error.
const QUOTED_LINES: usize = 12;

/// The C compiler that links libraries.
#[derive(Clone, Debug)]
pub struct Linker {
    pub compiler: PathBuf,
    pub options: Vec<String>,
}

/// The C compiler at work in a workshop's folder.
pub(super) struct Linking<'a> {
    pub linker: &'a Linker,
    pub workshop: &'a Workshop,
}

impl Linking<'_> {
    /// Fails unless the library's name will do, and the compiler runs.
    pub fn check(&self) -> Result<(), LinkError> {
        if let Some(function) = glibc::replaced_function(self.workshop.name()) {
            return Err(LinkError::Name { path: self.workshop.output.clone(), function });
        }
        self.run(self.compiler().arg("--version")).map(drop)
    }

    /// Makes `header.h` and `linked`, and may give a warning.
    pub fn link(&self, plan: &Plan, runtime: &Runtime) -> Result<Option<String>, LinkError> {
        let shared = has_extension(&self.workshop.output, "so");
        self.write_sources(plan, runtime).map_err(|cause| self.workshop.unwritable(cause))?;
        let mut compile = self.compiler();
        compile.args(["-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-c", SOURCE_FILE]);
        self.run(compile.args(shared.then_some("-DTUNE_SHARED")))?;

        let names = runtime.files.iter().map(|(name, _)| name.as_str());
        let objects = ["library.o"].into_iter().chain(names.filter(|name| name.ends_with(".o")));
        Ok(if shared {
            self.link_shared(&objects.collect::<Vec<_>>(), runtime)?
        } else {
            let archiver = self.run(self.compiler().arg("-print-prog-name=ar"))?;
            self.run(Command::new(archiver.trim()).args(["rcsD", "linked"]).args(objects))?;
            None
        })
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
        let late_imports = || glibc::late_imports(&self.workshop.folder.path().join("linked"));
        link("linked")?;
        let mut late = late_imports().map_err(|cause| self.workshop.unwritable(cause))?;
        if !late.is_empty()
            && self.ask_for_first_versions(objects, &late).is_ok()
            && link("older").is_ok()
        {
            let [older, linked] =
                ["older", "linked"].map(|file| self.workshop.folder.path().join(file));
            let replaced = fs::rename(older, linked).and_then(|()| late_imports());
            late = replaced.map_err(|cause| self.workshop.unwritable(cause))?;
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

    fn write_sources(&self, plan: &Plan, runtime: &Runtime) -> io::Result<()> {
        let write =
            |name: &str, bytes: &[u8]| fs::write(self.workshop.folder.path().join(name), bytes);
        write(DESCRIPTION_FILE, &serde_json::to_vec(&plan.description())?)?;
        write(SOURCE_FILE, print_source(plan, runtime).as_bytes())?;
        write("header.h", print_header(plan, runtime).as_bytes())?;
        runtime.files.iter().try_for_each(|(name, bytes)| write(name, bytes))
    }

    fn shared_flags(&self, runtime: &Runtime) -> Vec<OsString> {
        let mut soname = OsString::from("-soname=");
        soname.push(self.workshop.output.file_name().unwrap_or_default());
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
        match command.current_dir(self.workshop.folder.path()).output() {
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
}
