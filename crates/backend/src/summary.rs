//! What a profile says of a task, beside its time.

use tune_ir::{DType, Routine, Size, Synopsis, Task};
use tune_loader::TaskSummary;
use tune_schedule::Program;
use tune_target::{Product, Target};

use crate::contract::Backend;
use crate::operation::{Operation, OperationKind};

pub fn summarise(
    number: usize,
    task: &Task,
    program: &Program,
    target: &Target,
    backend: &dyn Backend,
) -> TaskSummary {
    let Synopsis { computes, types, flops, bytes } = Synopsis::of(task);
    let nothing = Operation { kind: OperationKind::Copy, dtype: DType::U8, lanes: 1 };
    let main = Operation::main(program).unwrap_or(nothing);
    let native = backend.instruction(main);
    let name = native.unwrap_or(main.kind.name());
    let product = match main.kind {
        OperationKind::DotProduct(product) => Some(product),
        OperationKind::Matrices(_) => {
            let dtype = if main.dtype.is_float() { DType::F32 } else { DType::I32 };
            Some(Product { factors: [main.dtype; 2], dtype })
        }
        _ => None,
    };
    // A narrower type has more lanes, if an instruction works on it.
    let width = match product.and_then(|product| target.matrix_instruction(product)) {
        Some(instruction) => 1.0 / instruction.speedup(),
        None if native.is_some() => main.dtype.bytes() as f64 / 4.0,
        None => 1.0,
    };
    TaskSummary {
        task: number,
        computes,
        shape: task.outputs().next().map(|id| task.tensor(id).shape.clone()).unwrap_or_default(),
        types,
        arithmetic: main.dtype.to_string(),
        instruction: if main.lanes > 1 { format!("{name} x{}", main.lanes) } else { name.into() },
        // Work that varies has no one roofline.
        peak_flops: if task.symbols().is_empty() { flops * width } else { 0.0 },
        bytes: if task.symbols().is_empty() { bytes } else { 0.0 },
    }
}

/// A routine is held to one reading of its input.
pub fn summarise_routine(number: usize, routine: &Routine) -> TaskSummary {
    TaskSummary {
        task: number,
        computes: routine.name().into(),
        shape: routine.shape.map(Size::bound).to_vec(),
        types: routine.dtype.to_string(),
        arithmetic: routine.dtype.to_string(),
        instruction: "routine".into(),
        peak_flops: 0.0,
        bytes: routine.elements().fixed().unwrap_or(0) as f64 * routine.dtype.bytes() as f64,
    }
}
