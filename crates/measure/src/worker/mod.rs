//! A process that measures on its device, or compiles.

mod compiler;
mod library;
#[allow(unsafe_code)]
mod lifeline;
mod session;

use std::io::{self, BufRead};
use std::time::Duration;

use tune_backend::Compiled;
use tune_ir::{Array, Task};
use tune_records::{Failure, FailureKind};

pub use self::compiler::Compile;
use self::session::Session;
use crate::cpu::CpuExecutor;
use crate::node::WasmDevice;
use crate::protocol::{self, Reply, Request, Settings};
use crate::separate::Separate;
use crate::vulkan::VulkanDevice;
use crate::{Executor, ExecutorKind};

/// For receiving a request, and for any part of it that sets no time of its own.
const LONGEST_STEP: Duration = Duration::from_secs(3600);
const LONGEST_OPENING: Duration = Duration::from_secs(300);
const LONGEST_COMPILING: Duration = Duration::from_secs(300);

pub(crate) fn open_executor(kind: ExecutorKind) -> anyhow::Result<Box<dyn Executor>> {
    match kind {
        ExecutorKind::Cpu => Ok(Box::new(CpuExecutor::default())),
        ExecutorKind::Cuda | ExecutorKind::Emulate => crate::cuda::open(kind),
        ExecutorKind::Wasm => Ok(Box::new(Separate::new(WasmDevice::open()?))),
        ExecutorKind::Vulkan => Ok(Box::new(Separate::new(VulkanDevice::open()?))),
    }
}

/// Answers requests on stdin until it closes. This takes over the process: after a crash or a
/// hang it runs the same command again, on the same streams.
pub fn serve() -> io::Result<()> {
    serve_with(|executor| executor, |compile| compile)
}

/// As [`serve`], with each executor and compiler passed through a wrapper, as a simulation needs.
pub fn serve_with(
    wrap: impl Fn(Box<dyn Executor>) -> Box<dyn Executor>,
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
                match open_executor(kind).map(&wrap) {
                    Ok(executor) => session.insert(Session::new(kind, executor)).opened(),
                    Err(cause) => Reply::refused(cause),
                }
            }
            (Request::OpenCompiler(setup), _) => {
                lifeline::allow(LONGEST_OPENING);
                let opened = compiler::open(&setup).map(|it| compiler = Some(wrap_compiler(it)));
                opened.map_or_else(Reply::refused, |()| Reply::Done)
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
            Reply::Outcome(crash) if crash.failure_kind() == Some(FailureKind::Crashed) => {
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
/// A program that strays from its buffers may end the process. A worker survives that.
pub fn run_here(
    kind: ExecutorKind,
    threads: usize,
    task: &Task,
    program: &Compiled,
    inputs: &[Array],
) -> Result<Vec<Array>, Failure> {
    let mut session =
        Session::new(kind, open_executor(kind).map_err(|it| FailureKind::Crashed.because(it))?);
    session.answer(Request::Configure(Settings { threads, ..Settings::default() }));
    let inputs: Vec<_> = inputs.iter().map(|input| input.data.clone()).collect();
    Ok(crate::inputs::output_arrays(task, session.run(task, program, &inputs)?))
}
