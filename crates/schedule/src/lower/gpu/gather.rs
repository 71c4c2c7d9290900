//! A kernel that reads more buffers than it may bind gets some of them copied into one first.

use std::collections::{BTreeMap, BTreeSet};

use tune_ir::DType;

use crate::loops::{
    Access, Buffer, BufferId, Index, IndexOp, Kernel, Loop, LoopKind, Memory, Program, Stmt, Value,
    index_of,
};

const THREADS: i64 = 128;

/// The kernels that replace this one. They pass their copies on in `memory`.
pub(super) fn within(
    most: usize,
    mut kernel: Kernel,
    memory: Memory,
    program: &mut Program,
) -> Vec<Kernel> {
    let mut kernels = Vec::new();
    while let Some(excess @ 1..) = program.parameters(&kernel).len().checked_sub(most) {
        let sources = smallest_of_one_type(&kernel, program, excess + 1);
        if sources.len() < 2 {
            break;
        }
        let (mut starts, mut elements) = (BTreeMap::new(), 0);
        for source in &sources {
            starts.insert(*source, elements);
            // Each starts where a vector does.
            elements += (program.buffer(*source).elements + 15) / 16 * 16;
        }
        let dtype = program.buffer(sources[0]).dtype;
        let buffer = program.add_buffer(Buffer::new("gathered".into(), dtype, elements, memory));
        let moved = |access: &Access| match starts.get(&access.buffer) {
            Some(start) => Access { buffer, dtype, index: access.index.clone() + *start },
            None => access.clone(),
        };
        kernels.extend(sources.chunks(most - 1).map(|some| copying(some, &moved, program)));
        kernel.body = kernel.body.map_accesses(&moved);
    }
    kernels.push(kernel);
    kernels
}

/// Up to `count` buffers that the kernel only reads, and not for an index.
fn smallest_of_one_type(kernel: &Kernel, program: &Program, count: usize) -> Vec<BufferId> {
    let mut fixed = BTreeSet::new();
    let mut note_lookups = |index: &Index| {
        index.visit_ops(&mut |op| {
            if let IndexOp::Data(value) = op {
                value.visit(&mut |part| {
                    if let Value::Load(read) = part {
                        fixed.insert(read.buffer);
                    }
                });
            }
        })
    };
    let mut written = BTreeSet::new();
    kernel.body.visit(&mut |statement| {
        if let Stmt::Store(access, value) = statement {
            written.insert(access.buffer);
            value.visit(&mut |part| part.index().into_iter().for_each(&mut note_lookups));
        }
    });
    let mut by_type: BTreeMap<DType, Vec<BufferId>> = BTreeMap::new();
    for id in program
        .parameters(kernel)
        .into_iter()
        .filter(|id| !fixed.contains(id) && !written.contains(id))
    {
        by_type.entry(program.buffer(id).dtype).or_default().push(id);
    }
    let mut commonest = by_type.into_values().max_by_key(Vec::len).unwrap_or_default();
    commonest.sort_by_key(|id| program.buffer(*id).elements);
    commonest.truncate(count);
    commonest
}

fn copying(
    sources: &[BufferId],
    moved: &dyn Fn(&Access) -> Access,
    program: &mut Program,
) -> Kernel {
    let longest = sources.iter().map(|id| program.buffer(*id).elements).fold(1, i64::max);
    let blocks = (longest + THREADS - 1) / THREADS;
    let (block, thread) = (program.declare("block", blocks), program.declare("thread", THREADS));
    let index = Index::from(block) * THREADS + &thread.into();
    let copy = |id: &BufferId| {
        let source = program.buffer(*id);
        let from = Access { buffer: *id, dtype: source.dtype, index: index.clone() };
        let is_inside = index_of(source.varying.unwrap_or(source.elements.into())) - &index + -1;
        Stmt::guarded(vec![is_inside], Stmt::Store(moved(&from), Value::Load(from)))
    };
    let body = Loop::new(thread, LoopKind::Thread(0), THREADS)
        .around(Stmt::block(sources.iter().map(copy)));
    Kernel { body: Loop::new(block, LoopKind::Block(0), blocks).around(body) }
}
