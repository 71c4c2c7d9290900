//! A built library's code, loaded into this process.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::Description;

#[derive(Debug, thiserror::Error)]
#[error("a library for `{target}` does not load on this machine ({cause})")]
pub struct Unloadable {
    target: String,
    cause: String,
}

/// Loading runs its code, so it is trusted as any program is.
pub struct Library {
    pub description: Description,
    code: libloading::Library,
}

impl Library {
    pub fn open(path: &Path) -> Result<Arc<Library>> {
        let inode = path.metadata()?.ino();
        let description = Description::read(path)?;
        ensure!(
            description.data_file.is_none(),
            "this is a JavaScript module, which runs in Node or a browser"
        );
        let name = name_for_loader(path, inode)?;
        // SAFETY: the description shows that `tune build` made it.
        let code = unsafe { libloading::Library::new(&name) }.map_err(|error| {
            let cause = error.source().unwrap_or(&error).to_string();
            let cause = match cause.strip_prefix(&format!("{}: ", name.display())) {
                // The loader passes over a file for another architecture as if it were not there.
                Some("cannot open shared object file: No such file or directory") => {
                    "it is for another architecture"
                }
                own => own.unwrap_or(&cause),
            };
            Unloadable { target: description.target.clone(), cause: cause.into() }
        })?;
        ensure!(path.metadata()?.ino() == inode, "the file was replaced while it was being loaded");
        Ok(Arc::new(Library { description, code }))
    }

    /// The type `F` must be the one that the header gives the function.
    pub(crate) unsafe fn function<F: Copy>(&self, prefix: &str, name: &str) -> Result<F> {
        // SAFETY: the caller names the right type.
        let symbol = unsafe { self.code.get::<F>(format!("{prefix}_{name}").as_str()) };
        symbol
            .ok()
            .map(|symbol| *symbol)
            .with_context(|| format!("the library lacks {prefix}_{name}"))
    }
}

/// `dlopen` answers a name that it has seen with the old code, even if the file was built again. So
/// the name spells the file's inode in separators, with `./` for a one and `/` for a zero. It is
/// absolute, since a bare one would be looked for in the system's folders.
fn name_for_loader(path: &Path, inode: u64) -> Result<PathBuf> {
    let mut name = std::ffi::OsString::from("/");
    name.push(format!("{inode:b}").replace('1', "./").replace('0', "/"));
    name.push(std::path::absolute(path)?);
    Ok(name.into())
}
