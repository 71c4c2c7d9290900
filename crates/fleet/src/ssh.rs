//! Devices behind the user's own `ssh`, with its configuration and keys.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::num::NonZeroU16;
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use tune_measure::architecture_of_program;
use tune_measure::protocol::VERSION;
use tune_target::Architecture;

use crate::options::TICK;

/// What the far shell prints when it finds no worker.
pub const NO_WORKER: &str = "no tune worker is installed";

/// `$0` is where a worker of this version is copied to. A login without a terminal often lacks
/// Cargo's folder in its PATH.
const FIND_WORKER: &str = "PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin; \
    for program in \"$0\" tune tune-worker; do \
    command -v \"$program\" >/dev/null && exec \"$program\" worker; done";
const RUN_WORKER: &str = "command -v \"$0\" >/dev/null && exec \"$0\" worker";
const RECEIVE_WORKER: &str = "mkdir -p \"$(dirname \"$0\")\" && cat >\"$0.$$\" && chmod +x \"$0.$$\" && mv -f \"$0.$$\" \"$0\"";

/// These override the user's configuration, which is written for logins. A worker's connection may
/// share a master connection but never becomes one, since it is killed when the run ends.
const OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "RemoteCommand=none",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "PermitLocalCommand=no",
];
/// OpenSSH refuses these before 8.7.
const NEWER_OPTIONS: [&str; 3] =
    ["StdinNull=no", "ForkAfterAuthentication=no", "SessionType=default"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshHost {
    user: Option<String>,
    host: String,
    port: Option<NonZeroU16>,
}

/// Reads `//[USER@]HOST[:PORT]`.
impl FromStr for SshHost {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<SshHost> {
        let address = text.strip_prefix("//").context("expected ssh://[USER@]HOST[:PORT]")?;
        let address = address.strip_suffix('/').unwrap_or(address);
        let (user, rest) = address.rsplit_once('@').map_or((None, address), |(a, b)| (Some(a), b));
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') => (host, Some(port)),
            _ => (rest, None),
        };
        let port = port.map(|port| port.parse().map_err(|_| anyhow!("`{port}` is not a port")));
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(bracketed) => plain_name(bracketed, ":%", "an address")?,
            None => plain_name(host, "", "a host name")?,
        };
        let user = user.map(|user| plain_name(user, "@", "a user name")).transpose()?;
        Ok(SshHost { user, host, port: port.transpose()? })
    }
}

/// A `ProxyCommand` in the user's configuration puts these names into shell text.
fn plain_name(name: &str, also: &str, kind: &str) -> Result<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "._-".contains(c) || also.contains(c);
    match !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain) {
        true => Ok(name.into()),
        false => bail!("{name:?} is not {kind}"),
    }
}

impl fmt::Display for SshHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        match self.host.contains(':') {
            true => write!(f, "ssh://{user}[{}]{port}", self.host),
            false => write!(f, "ssh://{user}{}{port}", self.host),
        }
    }
}

impl SshHost {
    pub(crate) fn worker_command(&self, worker_path: Option<&str>) -> Command {
        let start = if worker_path.is_some() { RUN_WORKER } else { FIND_WORKER };
        let script = format!("{start}; echo {NO_WORKER} on this $(uname -m) machine >&2; exit 127");
        self.command(&script, worker_path)
    }

    /// Copies `program` to where [`SshHost::worker_command`] looks first, unless `closing` is set.
    pub(crate) fn install(
        &self,
        program: &Path,
        worker_path: Option<&str>,
        closing: &AtomicBool,
    ) -> Result<()> {
        let unreadable = || program.display().to_string();
        let mut header = Vec::new();
        File::open(program)
            .and_then(|file| file.take(64).read_to_end(&mut header))
            .with_context(unreadable)?;
        let built_for = architecture_of_program(&header)
            .with_context(|| format!("{} is not a program for Linux", program.display()))?;
        let machine = output(self.command("uname -m", None).stdin(Stdio::null()), closing)?;
        let machine = machine.split_whitespace().next_back().unwrap_or_default();
        if machine != built_for.name() {
            let (program, own) = (program.display(), built_for.name());
            bail!("it is {machine}, and {program} is for {own}. {}", install_advice(Some(machine)));
        }
        let file = File::open(program).with_context(unreadable)?;
        output(self.command(RECEIVE_WORKER, worker_path).stdin(file), closing).map(drop)
    }

    /// How to let `ssh` in without a question, which a background process cannot answer.
    pub(crate) fn login_advice(&self) -> String {
        let port = self.port.map(|port| format!("-p {port} ")).unwrap_or_default();
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("To log in without a prompt, run: ssh-copy-id {port}{user}{}", self.host)
    }

    /// Runs a POSIX script, with the worker's path as its `$0`, whatever the login shell is.
    fn command(&self, script: &str, worker_path: Option<&str>) -> Command {
        let path = match worker_path {
            // A command starts in the home folder.
            Some(path) if path.starts_with("~/") => path.replacen('~', ".", 1),
            Some(path) if path.starts_with('-') => format!("./{path}"),
            Some(path) => path.into(),
            None => format!(".cache/tune/worker-{VERSION}"),
        };
        let mut command = Command::new("ssh");
        let options = OPTIONS.iter().chain(NEWER_OPTIONS.iter().filter(|_| *HAS_NEWER_OPTIONS));
        command.args(["-T", "-e", "none"]).args(options.flat_map(|option| ["-o", option]));
        command.args(self.user.iter().flat_map(|user| ["-l", user]));
        command.args(self.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(["--", &self.host, &format!("exec sh -c {} {}", quote(script), quote(&path))]);
        command
    }
}

/// `ssh` checks its options before it prints its version.
static HAS_NEWER_OPTIONS: LazyLock<bool> = LazyLock::new(|| {
    let options = NEWER_OPTIONS.iter().flat_map(|option| ["-o", option]);
    Command::new("ssh").args(options).arg("-V").output().is_ok_and(|it| it.status.success())
});

/// How to get a matching worker onto a machine, which `uname -m` may have named.
pub(crate) fn install_advice(machine: Option<&str>) -> String {
    let copy = "To copy this program there, run the same command with `--copy-worker`";
    let cross_build = "Run `crates/measure/cross-build.sh` in tune's source folder, then the same \
                       command with `--copy-worker=target/cross/tune-worker`";
    let build_there =
        "run `cargo install --path crates/measure` in tune's source folder on the device";
    match machine {
        None => copy.into(),
        Some(machine) if machine == Architecture::HOST.name() => copy.into(),
        Some("aarch64") => format!("{cross_build}; or {build_there}"),
        Some(_) => format!("To get a worker, {build_there}"),
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// What the command prints. It is killed once `closing` is set, since a login can stall for ever.
fn output(command: &mut Command, closing: &AtomicBool) -> Result<String> {
    let mut run = || -> io::Result<Result<String>> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        while child.try_wait()?.is_none() && !closing.load(Ordering::Relaxed) {
            std::thread::sleep(TICK);
        }
        child.kill()?;
        Ok(if child.wait()?.success() {
            Ok(text_of(stdout)?)
        } else {
            Err(anyhow!(text_of(stderr)?))
        })
    };
    run().context("cannot start ssh")?
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}
