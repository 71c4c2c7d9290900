//! What the host and a worker say to each other.
//!
//! A worker starts by printing its greeting line, so that whatever a login printed before can be
//! skipped. Then each message is a frame: `TUNE`, a 32-bit little-endian length, that many bytes of
//! postcard, and `ENUT`. The host sends one request at a time, and waits for its reply.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tune_backend::{Compiled, MachineCode};
use tune_codegen::Source;
use tune_ir::Task;
use tune_records::Failure;
use tune_target::Target;

use crate::{
    ExecutorKind, Identity, LibraryFiles, LibraryJob, LibraryReport, NetworkJob, NetworkTimes,
    Outcome, Timing, TimingOptions,
};

/// The number rises whenever a message changes within a release.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "-7");
pub const GREETING: &str = "tune-worker-protocol ";
const LONGEST_BANNER: u64 = 64 << 10;
const LONGEST_FRAME: usize = 2 << 30;
const FRAME_START: [u8; 4] = *b"TUNE";
const FRAME_END: [u8; 4] = *b"ENUT";

/// What to find out about a program.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    /// Only whether its answer is right.
    Check,
    /// Also how long the run that was checked took, which shows only a very slow program.
    Glance { best: f64 },
    /// Also its time. One far above `best`, the task's best seconds so far, gets fewer runs.
    Time { best: Option<f64> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub threads: usize,
    pub timing: TimingOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub key: u64,
    pub task: Task,
    pub reference: Compiled,
    pub network_constant_bytes: usize,
}

/// The host's compiler, which a compiling worker must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompilerSetup {
    pub target: Target,
    pub release: String,
    /// Where the host has it. The worker may see the same files.
    pub library: OsString,
    pub driver: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    OpenCompiler(CompilerSetup),
    Compile(Source),
    Open(ExecutorKind),
    Configure(Settings),
    Define(Definition),
    Measure { key: u64, program: Compiled, goal: Goal },
    Duel { key: u64, programs: [Compiled; 2] },
    Network(NetworkJob),
    Run { task: Task, program: Compiled, inputs: Vec<Bytes> },
    Library { job: LibraryJob, libraries: Vec<LibraryFiles>, data: Vec<Bytes> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Sent twice a second during a request, which tells a long job from a dead link.
    Busy,
    Opened(Box<Identity>),
    Done,
    /// The worker has not been sent this task, or has dropped it to save memory.
    Undefined,
    Outcome(Outcome),
    Timings([Timing; 2]),
    NetworkTimes(NetworkTimes),
    Outputs(Vec<Bytes>),
    Library(LibraryReport, Vec<Bytes>),
    Compiled(Result<MachineCode, Failure>),
    Refused(String),
    /// The worker is starting afresh, and will greet again.
    Fatal(Outcome),
}

impl Reply {
    pub(crate) fn refused(cause: anyhow::Error) -> Reply {
        Reply::Refused(format!("{cause:#}"))
    }

    pub fn failed(failure: Failure) -> Reply {
        Reply::Outcome(failure.into())
    }
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

fn check_length(length: usize) -> io::Result<()> {
    match length <= LONGEST_FRAME {
        true => Ok(()),
        false => Err(invalid(format!("a frame of {length} bytes is over the limit of 2 GiB"))),
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let header = [FRAME_START, [0; 4]].concat();
    let mut frame = postcard::to_extend(message, header).map_err(io::Error::other)?;
    let length = frame.len() - 8;
    check_length(length)?;
    frame[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    frame.extend(FRAME_END);
    Ok(frame)
}

pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let start = read_word(stream)?;
    if start != FRAME_START {
        return Err(invalid(format!("garbage on the stream: \"{}\"", start.escape_ascii())));
    }
    let length = u32::from_le_bytes(read_word(stream)?);
    check_length(length as usize)?;
    // Memory grows with what arrives, not with what the header claims.
    let mut body = Vec::new();
    stream.take(length.into()).read_to_end(&mut body)?;
    if read_word(stream)? != FRAME_END {
        return Err(invalid("garbage on the stream, inside a frame"));
    }
    postcard::from_bytes(&body).map_err(|error| invalid(format!("an unreadable frame: {error}")))
}

fn read_word(stream: &mut impl Read) -> io::Result<[u8; 4]> {
    let mut word = [0; 4];
    stream.read_exact(&mut word).map(|()| word)
}

/// Skips to the end of a worker's greeting, and checks its version.
pub fn read_greeting(stream: &mut impl BufRead) -> io::Result<()> {
    let mut banner = stream.take(LONGEST_BANNER);
    let mut line = Vec::new();
    while banner.read_until(b'\n', &mut line)? > 0 {
        if let Some((_, version)) = String::from_utf8_lossy(&line).split_once(GREETING) {
            return match version.strip_suffix('\n').unwrap_or(version) {
                VERSION => Ok(()),
                other if other.ends_with('\r') => {
                    Err(invalid("the link has a terminal, which changes bytes; leave out `-t`"))
                }
                other => Err(io::Error::new(
                    io::ErrorKind::Unsupported,
                    format!("its worker is version {other:.40}, and this is {VERSION}"),
                )),
            };
        }
        line.clear();
    }
    Err(match banner.limit() {
        0 => invalid("it printed 64 KiB, and no worker's greeting"),
        _ => io::ErrorKind::UnexpectedEof.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_changed_frame_is_an_error() {
        let frame = encode(&Reply::Refused("because".into())).unwrap();
        assert!(matches!(read(&mut &frame[..]), Ok(Reply::Refused(cause)) if cause == "because"));
        for position in 0..frame.len() {
            assert!(read::<Reply>(&mut &frame[..position]).is_err());
            let longer = [&frame[..position], b"x", &frame[position..]].concat();
            assert!(read::<Reply>(&mut &longer[..]).is_err());
        }
    }

    #[test]
    fn the_greeting_is_found_after_a_banner_and_checked() {
        let greet = |text: String| read_greeting(&mut text.as_bytes()).map_err(|it| it.to_string());
        assert_eq!(greet(format!("Welcome\r\n\u{1b}[0m{GREETING}{VERSION}\n")), Ok(()));
        assert!(greet(format!("{GREETING}0.0.1-7\n")).unwrap_err().contains("version 0.0.1-7"));
        assert!(greet(format!("{GREETING}{VERSION}\r\n")).unwrap_err().contains("terminal"));
        assert!(greet("y".repeat(1 << 20)).unwrap_err().contains("no worker's greeting"));
    }
}
