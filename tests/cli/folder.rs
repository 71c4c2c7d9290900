//! A user's folder, in which tests run shell commands.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const TUNE: &str = env!("CARGO_BIN_EXE_tune");

/// A matrix product with a constant, and a task that cannot work in place.
pub const TASKS: &str = "
task dense
  input X: float32[5, 37]
  constant W: float32[19, 37]
  output Y[i: 5, j: 19] = sum(k: 37; X[i, k] * W[j, k])

task reverse
  input X: float32[5001]
  output Y[i: 5001] = X[5000 - i] + 1
  output Z[i: 5001] = X[i] * 2
";

/// A user's folder, with `two.tasks` in it and `tune` on the path.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("two.tasks", TASKS);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Runs a shell script, in which `$REPOSITORY` and `$SHARED` are set.
    pub fn shell(&self, script: &str) -> Output {
        let path = std::env::var_os("PATH").unwrap();
        let folders = std::env::split_paths(&path);
        let folders = Path::new(TUNE).parent().map(PathBuf::from).into_iter().chain(folders);
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(&self.0)
            .env("PATH", std::env::join_paths(folders).unwrap())
            .env("REPOSITORY", tune_testing::repository(""))
            .env("SHARED", tune_testing::repository("../shared"))
            .output()
            .unwrap()
    }

    /// The stdout of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let output = self.shell(script);
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        assert!(output.status.success(), "{script}\n{stdout}\n{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{script} --json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, message: &str) {
        let output = self.shell(script);
        let said = text(&output.stdout) + &text(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{script}\n{said}");
        assert!(said.contains(message), "{script}\n{said}");
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Whether the programs can be run. Skips the test if not.
pub fn has_tools(programs: &[impl AsRef<OsStr>]) -> bool {
    let missing =
        programs.iter().find(|name| Command::new(name).arg("--version").output().is_err());
    missing.inspect(|name| tune_testing::skip(&format!("{:?} is absent", name.as_ref()))).is_none()
}

/// Whether the environment has these variables. Skips the test if not.
pub fn has_variables(names: &[&str]) -> bool {
    let missing = names.iter().find(|name| std::env::var_os(name).is_none());
    missing.inspect(|name| tune_testing::skip(&format!("{name} is not set"))).is_none()
}
