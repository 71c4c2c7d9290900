//! What a GPU kernel asks of the device.

use super::{LoopKind, Memory, Program, Stmt};

const WARP: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuLaunch {
    pub grid: [i64; 3],
    pub block: [i64; 3],
    pub shared_bytes: usize,
    /// For each thread.
    pub local_bytes: usize,
}

impl GpuLaunch {
    pub fn threads(&self) -> i64 {
        self.block.iter().fold(1, |threads, extent| threads.saturating_mul(*extent))
    }

    /// How many neighbouring threads of a [`Stmt::AllReduce`] combine by shuffles. These need
    /// whole warps, in which no group spans two rows of the block.
    pub fn shuffle_width(&self) -> i64 {
        if self.threads() % WARP == 0 { WARP.min(1 << self.block[0].trailing_zeros()) } else { 1 }
    }

    /// The elements of shared memory through which those groups combine.
    pub fn reduction_slots(&self) -> i64 {
        let width = self.shuffle_width();
        if width == self.block[0] { 0 } else { self.threads() / width }
    }
}

impl Program {
    /// The launch of a kernel with this body.
    pub fn gpu_launch(&self, body: &Stmt) -> GpuLaunch {
        let mut launch = GpuLaunch { grid: [1; 3], block: [1; 3], shared_bytes: 0, local_bytes: 0 };
        body.visit(&mut |statement| {
            let Stmt::For(header, _) = statement else { return };
            let widest = match header.kind {
                LoopKind::Block(axis) => &mut launch.grid[axis],
                LoopKind::Thread(axis) => &mut launch.block[axis],
                _ => return,
            };
            *widest = self.extent(header.var).max(*widest);
        });
        body.visit(&mut |statement| match statement {
            Stmt::Allocate(id, _) => match self.buffer(*id) {
                shared if shared.memory == Memory::Shared => {
                    launch.shared_bytes += shared.bytes().next_multiple_of(16);
                }
                local => launch.local_bytes += local.bytes(),
            },
            Stmt::AllReduce(_, access) => {
                let bytes =
                    (launch.reduction_slots() as usize).saturating_mul(access.dtype.bytes());
                launch.shared_bytes += bytes.min(1 << 40).next_multiple_of(16);
            }
            _ => {}
        });
        launch
    }
}
