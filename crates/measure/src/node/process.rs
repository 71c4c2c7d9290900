//! Node, running `host.mjs`.
//!
//! A message either way is two 32-bit little-endian lengths, and then JSON and bytes of those lengths.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tune_toolchain::with_wasm_machine;

const REMEDY: &str = "the target `wasm` is measured and run in Node 18 or later: install nodejs, or name one in TUNE_NODE";

pub struct Node {
    child: RefCell<Child>,
    pub greeting: Greeting,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Greeting {
    /// Such as `Node 20, V8 11.3`.
    pub release: String,
    pub has_relaxed_simd: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("Node has ended, as when it runs out of memory")]
pub struct Ended;

impl Node {
    pub fn start() -> Result<Node> {
        let program =
            std::env::var_os("TUNE_NODE").filter(|it| !it.is_empty()).unwrap_or("node".into());
        let mut command = Command::new(&program);
        command.args([
            "--input-type=module",
            "--eval",
            &with_wasm_machine(include_str!("host.mjs")),
        ]);
        // Ctrl-C is for the host, which still has programs to compare. A kernel that hangs must end with this process.
        // SAFETY: `prctl` is async-signal-safe.
        unsafe {
            command.process_group(0).pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let child = child.map_err(|cause| {
            anyhow!("`{}` does not start ({cause}); {REMEDY}", program.display())
        })?;
        let mut node = Node { child: child.into(), greeting: Greeting::default() };
        node.greeting = node
            .ask("greet", json!({}), &[])
            .map_err(|_| anyhow!("`{}` does not answer; {REMEDY}", program.display()))?
            .0;
        Ok(node)
    }

    /// Calls one of the script's operations. Gives its result, and any bytes that come with it.
    pub fn ask<T: DeserializeOwned>(
        &self,
        operation: &str,
        arguments: Value,
        data: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        let request = json!([operation, arguments]).to_string();
        let [answer, bytes] = self.exchange([request.as_bytes(), data]).map_err(|_| Ended)?;
        let result: Result<T, String> =
            serde_json::from_slice(&answer).context("Node's answer is unreadable")?;
        Ok((result.map_err(anyhow::Error::msg)?, bytes))
    }

    fn exchange(&self, parts: [&[u8]; 2]) -> io::Result<[Vec<u8>; 2]> {
        let child = &mut *self.child.borrow_mut();
        let (input, output) =
            child.stdin.as_mut().zip(child.stdout.as_mut()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut lengths = parts.map(|part| (part.len() as u32).to_le_bytes());
        input.write_all(&[lengths.as_flattened(), parts[0]].concat())?;
        input.write_all(parts[1])?;
        output.read_exact(lengths.as_flattened_mut())?;
        let mut answer = lengths.map(|length| vec![0; u32::from_le_bytes(length) as usize]);
        answer.iter_mut().try_for_each(|part| output.read_exact(part))?;
        Ok(answer)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        child.kill().and_then(|()| child.wait()).ok();
    }
}
