//! The `--device` syntax, and the command that each kind starts.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::options::DeviceOptions;
use crate::slurm::{self, Demand};
use crate::ssh::SshHost;

const FORMS: &str = "local, ssh://[USER@]HOST[:PORT], slurm:[SRUN ARGS], exec:COMMAND or emulate";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceSpec {
    Local,
    /// Checks CUDA on this machine's CPU.
    Emulate,
    Ssh(SshHost),
    /// Options for `srun`.
    Slurm(Vec<String>),
    /// A program and its arguments. No shell reads them.
    Exec(Vec<String>),
}

impl FromStr for DeviceSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<DeviceSpec> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let words = || shlex::split(rest).context("a quotation does not end");
        match (kind.to_ascii_lowercase().as_str(), rest) {
            ("local", "") => Ok(DeviceSpec::Local),
            ("emulate", "") => Ok(DeviceSpec::Emulate),
            ("ssh", _) => rest.parse().map(DeviceSpec::Ssh),
            ("slurm", _) => check_srun_options(words()?).map(DeviceSpec::Slurm),
            ("exec", _) if words()?.is_empty() => bail!("`exec:` needs a command"),
            ("exec", _) => Ok(DeviceSpec::Exec(words()?)),
            _ => bail!("expected {FORMS}"),
        }
    }
}

/// `srun` would run a word that belongs to no option, in place of the worker.
fn check_srun_options(words: Vec<String>) -> Result<Vec<String>> {
    let mut may_be_value = false;
    for word in &words {
        let is_option = word.starts_with('-') && word != "--" && word != "-";
        if !is_option && (!may_be_value || word == ":") {
            bail!("`{word}` is not an option for srun, or an option's value");
        }
        may_be_value = is_option && !word.contains('=');
    }
    Ok(words)
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeviceSpec::Local => f.write_str("local"),
            DeviceSpec::Emulate => f.write_str("emulate"),
            DeviceSpec::Ssh(host) => host.fmt(f),
            DeviceSpec::Slurm(words) => write!(f, "slurm:{}", words.join(" ")),
            DeviceSpec::Exec(words) => write!(f, "exec:{}", words.join(" ")),
        }
    }
}

impl DeviceSpec {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, DeviceSpec::Local | DeviceSpec::Emulate)
    }

    /// It may wait for any length of time before its worker starts.
    pub(crate) fn has_queue(&self) -> bool {
        matches!(self, DeviceSpec::Slurm(_))
    }

    pub(crate) fn command(&self, options: &DeviceOptions, demand: Demand) -> Command {
        let far_path = options.worker_path.as_deref();
        let mut command;
        match self {
            DeviceSpec::Ssh(host) => return host.worker_command(far_path),
            DeviceSpec::Local | DeviceSpec::Emulate => {
                command = Command::new(&options.local_worker)
            }
            DeviceSpec::Slurm(words) => {
                command = slurm::srun(words, demand);
                // Nodes usually see the same files as the machine that submits.
                let path = far_path.map_or(options.local_worker.as_path(), Path::new);
                command.arg(path);
            }
            DeviceSpec::Exec(words) => {
                command = Command::new(words.first().map_or("", String::as_str));
                command.args(words.iter().skip(1));
                match words.last().and_then(|word| word.rsplit('/').next()) {
                    Some("worker") => return command,
                    Some("tune" | "tune-worker") if far_path.is_none() => {}
                    _ => _ = command.arg(far_path.unwrap_or("tune")),
                }
            }
        }
        command.arg("worker");
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str, worker_path: Option<&str>) -> Vec<String> {
        let options = DeviceOptions {
            local_worker: "/here/tune".into(),
            worker_path: worker_path.map(String::from),
            ..DeviceOptions::default()
        };
        let demand = Demand { work: slurm::Work::TimeCpu(None), workers: 1 };
        let command = text.parse::<DeviceSpec>().unwrap().command(&options, demand);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        words.map(|word| word.to_str().unwrap().into()).collect()
    }

    #[test]
    fn exec_completes_the_command() {
        assert_eq!(command("exec:docker exec -i box", None)[3..], ["box", "tune", "worker"]);
        assert_eq!(command("exec:env", Some("/a b")), ["env", "/a b", "worker"]);
        assert_eq!(command("exec:qemu-aarch64 ./tune", None), ["qemu-aarch64", "./tune", "worker"]);
        assert_eq!(
            command(" EXEC:'my tool' $HOME;x worker\r\n", None),
            ["my tool", "$HOME;x", "worker"]
        );
    }

    #[test]
    fn slurm_arguments_stay_single_words_before_the_worker() {
        assert_eq!(
            command("slurm:--gres=gpu:v100:1 --comment 'a; $(b)'", Some("-x"))[2..],
            [
                "--gres=gpu:v100:1",
                "--comment",
                "a; $(b)",
                "--unbuffered",
                "--ntasks=1",
                "--",
                "-x",
                "worker"
            ]
        );
        assert_eq!(command("slurm", None)[5..], ["/here/tune", "worker"]);
    }

    #[test]
    fn ssh_names_reach_ssh_as_data() {
        let words = command("ssh://me@[::1]:2222", Some("~/it's $(here)"));
        assert_eq!(words[words.len() - 7..][..6], ["-l", "me", "-p", "2222", "--", "::1"]);
        let remote = shlex::split(words.last().unwrap()).unwrap();
        assert_eq!(remote.last().unwrap(), "./it's $(here)");
    }

    #[test]
    fn bad_devices_are_refused() {
        for text in [
            "",
            "gpu",
            "local:1",
            "exec:",
            "exec:'a",
            "slurm:hostname",
            "slurm:--mem=1G hostname",
            "slurm:-- x",
            "ssh://",
            "ssh:host",
            "ssh://-oProxyCommand=x",
            "ssh://-l@host",
            "ssh://a b",
            "ssh://a;b",
            "ssh://$(x)@host",
            "ssh://host:0",
            "ssh://host:ssh",
            "ssh://host/path",
            "ssh://@host",
        ] {
            assert!(text.parse::<DeviceSpec>().is_err(), "{text}");
        }
    }
}
