//! What a library must respect of glibc: the names that it exports, and its symbols' versions.

use std::fs::File;
use std::io;
use std::path::Path;

use object::read::{ImportFlags, NameOrOrdinal};
use object::{Architecture, Object, ReadCache};

/// A shared library loads under glibc 2.30 and later.
pub(super) const OLDEST_MINOR_VERSION: u32 = 30;

/// glibc's functions that end as a library's do. Those of `header::RESERVED` get another name.
const FUNCTIONS: &str = "__pthread_key_create __pthread_mutex_destroy __pthread_mutexattr_destroy \
    __pthread_rwlock_destroy _dl_catch_error _dl_exception_create _dl_signal_error aio_error \
    argp_error argz_create authdes_create authdes_pk_create authnone_create authunix_create \
    clnt_create clntraw_create clnttcp_create clntudp_create clntunix_create cnd_destroy gai_error \
    mtx_destroy posix_spawn_file_actions_destroy posix_spawnattr_destroy pthread_attr_destroy \
    pthread_barrier_destroy pthread_barrierattr_destroy pthread_cond_destroy \
    pthread_condattr_destroy pthread_key_create pthread_mutex_destroy pthread_mutexattr_destroy \
    pthread_rwlock_destroy pthread_rwlockattr_destroy pthread_spin_destroy sem_destroy svc_run \
    svcfd_create svcraw_create svctcp_create svcudp_create svcunix_create svcunixfd_create \
    timerfd_create xdrmem_create xdrrec_create xdrstdio_create";

/// The function of glibc that a library of this name would replace in its program.
pub(super) fn replaced_function(name: &str) -> Option<&'static str> {
    let has_name = |function: &&str| function.rsplit_once('_').is_some_and(|it| it.0 == name);
    FUNCTIONS.split(' ').find(has_name)
}

/// A function that a library takes in a version which the oldest glibc lacks.
pub(super) struct LateImport {
    pub name: String,
    pub version: String,
    /// The architecture's first version, which is the one that an old function has.
    pub first_version: &'static str,
}

pub(super) fn late_imports(library: &Path) -> io::Result<Vec<LateImport>> {
    let file = ReadCache::new(File::open(library)?);
    let library = object::File::parse(&file).map_err(io::Error::other)?;
    let first_version = match library.architecture() {
        Architecture::X86_64 => "GLIBC_2.2.5",
        _ => "GLIBC_2.17",
    };
    let mut late = Vec::new();
    for import in library.imports().map_err(io::Error::other)? {
        let import = import.map_err(io::Error::other)?;
        if let (NameOrOrdinal::Name(name), ImportFlags::Elf { version: Some(version), .. }) =
            (import.name(), import.flags())
        {
            let [name, version] =
                [name, version].map(|it| String::from_utf8_lossy(it).into_owned());
            let minor = version.strip_prefix("GLIBC_2.").and_then(|it| it.parse::<u32>().ok());
            if minor > Some(OLDEST_MINOR_VERSION) {
                late.push(LateImport { name, version, first_version });
            }
        }
    }
    Ok(late)
}
