//! The far end of a link: a process that measures on its device, or compiles.

mod compiler;
mod library;
#[allow(unsafe_code)]
mod lifeline;
mod session;

use std::io::{self, BufRead};
use std::time::Duration;

use tune_ir::{Array, Task};

pub use self::compiler::Compile;
use self::session::Session;
use crate::cpu::CpuBackend;
use crate::protocol::{self, Reply, Request, Settings};
use crate::{Backend, BackendKind, Compiled, Outcome};

/// For receiving a request, and for any part of it that sets no time of its own.
const LONGEST_STEP: Duration = Duration::from_secs(3600);
const LONGEST_OPENING: Duration = Duration::from_secs(300);
const LONGEST_COMPILING: Duration = Duration::from_secs(300);

fn open_backend(kind: BackendKind) -> Result<Box<dyn Backend>, String> {
    match kind {
        BackendKind::Cpu => Ok(Box::new(CpuBackend::default())),
        BackendKind::Cuda | BackendKind::Emulate => crate::cuda::open(kind),
    }
}

/// Answers requests on stdin until it closes. This takes over the process: after a crash or a
/// hang it runs the same command again, on the same streams.
pub fn serve() -> io::Result<()> {
    serve_with(|backend| backend, |compile| compile)
}

/// As [`serve`], with each back end and compiler passed through a wrapper, as a simulation needs.
pub fn serve_with(
    wrap: impl Fn(Box<dyn Backend>) -> Box<dyn Backend>,
    wrap_compiler: impl Fn(Compile) -> Compile,
) -> io::Result<()> {
    lifeline::start()?;
    let mut input = io::stdin().lock();
    let (mut session, mut compiler) = (None, None);
    while !input.fill_buf()?.is_empty() {
        lifeline::allow(LONGEST_STEP);
        lifeline::forget_errors();
        let reply = match (protocol::read(&mut input)?, &mut session) {
            (Request::Open(kind), _) => {
                lifeline::allow(LONGEST_OPENING);
                match open_backend(kind).map(&wrap) {
                    Ok(backend) => session.insert(Session::new(kind, backend)).opened(),
                    Err(cause) => Reply::Refused(cause),
                }
            }
            (Request::OpenCompiler(setup), _) => {
                lifeline::allow(LONGEST_OPENING);
                let opened = compiler::open(&setup).map(|it| compiler = Some(wrap_compiler(it)));
                opened.map_or_else(Reply::Refused, |()| Reply::Done)
            }
            (Request::Compile(source), _) => {
                lifeline::allow(LONGEST_COMPILING);
                let closed = || Reply::Refused("the compiler is not open".into());
                compiler.as_ref().map_or_else(closed, |compile| Reply::Compiled(compile(&source)))
            }
            (request, Some(session)) => session.answer(request),
            (_, None) => Reply::Refused("the device is not open".into()),
        };
        match reply {
            // A GPU's context is of no more use after a fault.
            Reply::Outcome(crash @ Outcome::Crashed(_)) => {
                drop(session);
                lifeline::restart(&protocol::encode(&Reply::Fatal(crash))?);
            }
            reply => lifeline::finish(&reply)?,
        }
    }
    Ok(())
}

/// Runs a program once in this process, on inputs in the order of [`Task::inputs`].
///
/// A program that strays from its buffers may end the process. [`crate::Devices::run`] survives that.
pub fn run_here(
    kind: BackendKind,
    threads: usize,
    task: &Task,
    program: &Compiled,
    inputs: &[Array],
) -> Result<Vec<Array>, Outcome> {
    let mut session = Session::new(kind, open_backend(kind).map_err(Outcome::Crashed)?);
    session.answer(Request::Configure(Settings { threads, ..Settings::default() }));
    let inputs: Vec<_> = inputs.iter().map(|input| input.data.clone()).collect();
    Ok(crate::inputs::output_arrays(task, session.run(task, program, &inputs)?))
}
