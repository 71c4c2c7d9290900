//! One worker's process and its streams.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tune_measure::protocol::{self, Reply};

use crate::options::TICK;

const KEPT_STDERR_LINES: usize = 6;
const LONGEST_STDERR_LINE: u64 = 400;
/// Two heartbeats. It also outlasts the moment by which a suspended job's host resumes first.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);

/// Why a link is of no more use.
#[derive(Debug)]
pub enum Broken {
    /// The run is ending.
    Closing,
    /// The run is ending, and its last request has met this fault.
    Abandoned(String),
    /// The worker is of another version.
    Mismatched(String),
    Lost(String),
}

enum Event {
    Greeted,
    Reply(Reply),
}

pub struct Link {
    child: Child,
    /// A thread writes these, since a stalled link blocks a write for ever.
    frames: Option<Sender<Vec<u8>>>,
    events: Receiver<io::Result<Event>>,
    /// Set whenever bytes arrive, so that a long reply on a slow link is not silence.
    heard: Arc<AtomicBool>,
    stderr: Arc<Mutex<VecDeque<String>>>,
    stderr_reader: JoinHandle<()>,
    closing: Arc<AtomicBool>,
    /// How long the process may take to end after SIGTERM.
    grace: Duration,
    /// Since bytes last arrived during a wait.
    silence: Duration,
}

impl Link {
    /// The process is stopped if the calling thread ends, as it does when `tune` is killed.
    pub fn start(
        mut command: Command,
        closing: Arc<AtomicBool>,
        grace: Duration,
    ) -> Result<Link, Broken> {
        // In a group of its own, so that Ctrl-C reaches only the host, which then ends it in order.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        // SAFETY: `prctl` is async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
                Ok(())
            })
        };
        let mut child = command.spawn().map_err(|error| {
            Broken::Lost(format!("cannot start `{}`: {error}", command.get_program().display()))
        })?;
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut input), Some(output), Some(errors)) = streams else {
            unreachable!("all three streams are piped")
        };
        let (frames, to_write) = channel::<Vec<u8>>();
        thread::spawn(move || to_write.iter().try_for_each(|frame| input.write_all(&frame)));
        let (sender, events) = channel();
        let heard = Arc::new(AtomicBool::new(false));
        let output = BufReader::new(Heard { stream: output, flag: heard.clone() });
        thread::spawn(move || {
            if let Err(error) = read_events(output, &sender) {
                sender.send(Err(error)).ok();
            }
        });
        let stderr = Arc::<Mutex<VecDeque<String>>>::default();
        let kept = stderr.clone();
        let stderr_reader = thread::spawn(move || keep_last_lines(errors, &kept));
        let (frames, silence) = (Some(frames), Duration::ZERO);
        Ok(Link { child, frames, events, heard, stderr, stderr_reader, closing, grace, silence })
    }

    pub fn await_greeting(&mut self, longest_silence: Duration) -> Result<(), Broken> {
        match self.receive(longest_silence)? {
            Event::Greeted => Ok(()),
            Event::Reply(_) => Err(Broken::Lost("it replied to no request".into())),
        }
    }

    pub fn ask(&mut self, frame: Vec<u8>, longest_silence: Duration) -> Result<Reply, Broken> {
        // A failed write shows as the end of the worker's output.
        self.frames.as_ref().map(|frames| frames.send(frame));
        match self.receive(longest_silence) {
            Ok(Event::Reply(reply)) => Ok(reply),
            Ok(Event::Greeted) => Err(Broken::Lost("it greeted in place of a reply".into())),
            Err(Broken::Closing) if self.silence >= SUSPICIOUS_SILENCE || self.is_stopped() => {
                Err(Broken::Abandoned(self.why_silent()))
            }
            Err(broken) => Err(broken),
        }
    }

    fn receive(&mut self, longest_silence: Duration) -> Result<Event, Broken> {
        // Counted in ticks, so that time while the host was suspended is not held against a device.
        self.silence = Duration::ZERO;
        let mut stopped_for = Duration::ZERO;
        while self.silence < longest_silence && stopped_for < SUSPICIOUS_SILENCE {
            match self.events.recv_timeout(TICK) {
                Ok(Ok(event)) => return Ok(event),
                Ok(Err(error)) => return Err(self.explain(&error)),
                Err(RecvTimeoutError::Disconnected) => return Err(Broken::Lost("it ended".into())),
                Err(_) if self.closing.load(Ordering::Relaxed) => return Err(Broken::Closing),
                Err(_) if self.heard.swap(false, Ordering::Relaxed) => {
                    self.silence = Duration::ZERO
                }
                Err(_) => self.silence += TICK,
            }
            stopped_for = if self.is_stopped() { stopped_for + TICK } else { Duration::ZERO };
        }
        Err(Broken::Lost(self.why_silent()))
    }

    /// Known only of the process that the host started. A worker behind it is merely silent.
    fn is_stopped(&self) -> bool {
        has_event(self.child.id(), libc::WSTOPPED).unwrap_or(false)
    }

    fn why_silent(&self) -> String {
        match self.is_stopped() {
            true => format!("its process was stopped by a signal{}", self.last_words()),
            false => format!("it was silent for {:.1?}{}", self.silence, self.last_words()),
        }
    }

    fn explain(&mut self, error: &io::Error) -> Broken {
        match error.kind() {
            io::ErrorKind::Unsupported => Broken::Mismatched(error.to_string()),
            io::ErrorKind::UnexpectedEof => {
                wait_until(Duration::from_millis(500), || self.stderr_reader.is_finished());
                self.stop();
                let status = self.child.wait().map(|it| format!(" ({it})")).unwrap_or_default();
                Broken::Lost(format!("the worker ended{status}{}", self.last_words()))
            }
            _ => Broken::Lost(error.to_string()),
        }
    }

    fn last_words(&self) -> String {
        let lines = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        lines.iter().map(|line| format!("\n  {line}")).collect()
    }

    /// An idle worker ends with its input. `srun` gives up its job on SIGTERM.
    fn stop(&mut self) {
        if self.frames.take().is_none() {
            return;
        }
        let pid = self.child.id();
        // A stopped process acts on SIGTERM only once it continues.
        for (patience, signal) in [
            (Duration::from_millis(200), libc::SIGTERM),
            (Duration::ZERO, libc::SIGCONT),
            (self.grace, libc::SIGKILL),
        ] {
            wait_until(patience, || has_event(pid, libc::WEXITED).unwrap_or(true));
            // SAFETY: the child is not reaped yet, so the group's number is still its own.
            unsafe { libc::killpg(pid as libc::pid_t, signal) };
        }
        self.child.wait().ok();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Whether the child has ended, or is stopped. Looks without reaping.
fn has_event(pid: u32, event: libc::c_int) -> Option<bool> {
    // SAFETY: `waitid` fills the zeroed structure, and leaves its pid zero while the child runs.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = event | libc::WNOHANG | libc::WNOWAIT;
        (libc::waitid(libc::P_PID, pid, &mut info, flags) == 0).then(|| info.si_pid() != 0)
    }
}

fn wait_until(patience: Duration, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline && !is_done() {
        thread::sleep(Duration::from_millis(1));
    }
}

struct Heard<R> {
    stream: R,
    flag: Arc<AtomicBool>,
}

impl<R: Read> Read for Heard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|_| self.flag.store(true, Ordering::Relaxed))
    }
}

fn read_events(mut output: impl BufRead, events: &Sender<io::Result<Event>>) -> io::Result<()> {
    let send = |event| events.send(Ok(event)).map_err(|_| io::ErrorKind::BrokenPipe);
    loop {
        protocol::read_greeting(&mut output)?;
        send(Event::Greeted)?;
        loop {
            match protocol::read(&mut output)? {
                Reply::Busy => {}
                last @ Reply::Fatal(_) => break send(Event::Reply(last))?,
                reply => send(Event::Reply(reply))?,
            }
        }
    }
}

fn keep_last_lines(stream: impl Read, kept: &Mutex<VecDeque<String>>) {
    let mut stream = BufReader::new(stream);
    let mut line = Vec::new();
    while stream
        .by_ref()
        .take(LONGEST_STDERR_LINE)
        .read_until(b'\n', &mut line)
        .is_ok_and(|bytes| bytes > 0)
    {
        let text = String::from_utf8_lossy(&line).replace(char::is_control, " ");
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(Some(text.trim().to_string()).filter(|text| !text.is_empty()));
        if kept.len() > KEPT_STDERR_LINES {
            kept.pop_front();
        }
        line.clear();
    }
}
