//! Checks CUDA C on the CPU.

use tune_backend::Compiled;
use tune_codegen::{Call, Role};
use tune_records::{Failure, FailureKind};
use tune_toolchain::{EmulatedModule, Emulator, Memory};

use super::launch_of;
use crate::{Executor, Identity, Loaded, POISON, Setup};

/// Keeps one buffer from starting where another ends, which would hide an overrun.
const SLACK_BYTES: usize = 4096;

pub struct EmulatedExecutor(Emulator);

impl EmulatedExecutor {
    pub fn open() -> anyhow::Result<EmulatedExecutor> {
        Ok(EmulatedExecutor(Emulator::new()?))
    }
}

impl Executor for EmulatedExecutor {
    fn identity(&self) -> Identity {
        Identity { name: "CUDA emulator".into(), emulated: true, ..Identity::host() }
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        let module = self.0.compile(&String::from_utf8_lossy(&program.code));
        let module = module.map_err(|error| FailureKind::Wrong.because(error))?;
        let mut buffers = Vec::new();
        for storage in &program.manifest.buffers {
            let memory = Memory::new(storage.bytes + SLACK_BYTES);
            let mut memory = memory.map_err(|error| FailureKind::OverLimit.because(error))?;
            memory.fill(POISON);
            if let Some(data) = setup.given(storage.role) {
                memory[..data.len()].copy_from_slice(data);
            }
            buffers.push(memory);
        }
        let mut loaded = Emulation { program, module, buffers };
        loaded.launch(&program.manifest.prepare)?;
        Ok(Box::new(loaded))
    }
}

struct Emulation<'a> {
    program: &'a Compiled,
    module: EmulatedModule,
    buffers: Vec<Memory>,
}

impl Emulation<'_> {
    fn launch(&mut self, calls: &[Call]) -> Result<(), Failure> {
        for call in calls {
            let (grid, block, shared_bytes) = launch_of(call.launch)?;
            let sized = self.buffers.iter_mut().zip(&self.program.manifest.buffers);
            let mut all: Vec<_> =
                sized.map(|(memory, storage)| &mut memory[..storage.bytes]).collect();
            let mut used: Vec<_> =
                call.buffers.iter().map(|buffer| std::mem::take(&mut all[*buffer])).collect();
            let launched = self.module.launch(
                &call.symbol,
                grid,
                block,
                shared_bytes,
                (&mut used, &call.sizes),
            );
            launched.map_err(|fault| FailureKind::Wrong.because(fault))?;
        }
        Ok(())
    }
}

impl Loaded for Emulation<'_> {
    fn run(&mut self) -> Result<f64, Failure> {
        self.launch(&self.program.manifest.run).map(|()| 0.0)
    }

    fn output(&self, position: usize) -> &[u8] {
        let mut sized = self.buffers.iter().zip(&self.program.manifest.buffers);
        let found = sized.find(|(_, storage)| storage.role == Role::Argument(position));
        found.map_or(&[], |(memory, storage)| &memory[..storage.bytes])
    }

    fn time(&mut self, _: u32) -> Result<f64, Failure> {
        Err(FailureKind::Wrong.because("the emulator gives no times"))
    }
}
