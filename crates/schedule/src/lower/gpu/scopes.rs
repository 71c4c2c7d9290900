//! What loops bound to a GPU's blocks and threads mean for memory and barriers.

use crate::LowerError;
use crate::loops::{Memory, Stmt};
use crate::lower::bounds::{BoundLoop, Bounds};
use crate::{Annotation, Scope, Stage, StageKey};

/// Whether the loop's passes are threads or virtual threads of one block.
pub fn is_within_block(each: &BoundLoop) -> bool {
    each.annotation == Annotation::VirtualThread || each.annotation.thread_axis().is_some()
}

/// Where an attached stage lives: as its scope says, else with whoever computes it.
pub fn memory_of(stage: &Stage, enclosing: &[BoundLoop]) -> Result<Memory, LowerError> {
    let refused = |cause: &str| Err(LowerError::Refused(format!("`{}` {cause}", stage.name())));
    let annotations = || stage.loops.iter().map(|iter| stage.iters[iter.0]);
    let memory = match stage.scope {
        Some(Scope::Shared) => Memory::Shared,
        Some(Scope::Local) => Memory::Local,
        _ if annotations()
            .any(|iter| iter.annotation.thread_axis().is_some() && !iter.is_reduction) =>
        {
            Memory::Shared
        }
        _ if enclosing.iter().any(is_within_block) => Memory::Local,
        _ => Memory::Shared,
    };
    let is_taken =
        |annotation: Annotation| enclosing.iter().any(|outer| outer.annotation == annotation);
    if annotations().any(|iter| iter.annotation.block_axis().is_some()) {
        return refused("is attached to another stage, so its loops cannot be blocks");
    }
    let shares_work = |iter: crate::Iter| {
        iter.annotation.thread_axis().is_some() && (!iter.is_reduction || is_taken(iter.annotation))
    };
    if memory == Memory::Local && annotations().any(shares_work) {
        return refused("is local to a thread, so threads cannot share its loops");
    }
    Ok(memory)
}

/// The virtual threads whose work a stage interleaves, each with its own copy of a local buffer.
pub fn virtual_threads(bounds: &Bounds, key: StageKey) -> Vec<BoundLoop> {
    let own = bounds.of(key);
    let is_shared = |stage: StageKey| bounds.of(stage).memory == Some(Memory::Shared);
    if is_shared(key) {
        return Vec::new();
    }
    let start = own.enclosing.iter().position(|outer| is_shared(outer.stage)).unwrap_or(0);
    let is_virtual =
        |outer: &&BoundLoop| outer.annotation == Annotation::VirtualThread && outer.extent > 1;
    own.enclosing[start..].iter().filter(is_virtual).copied().collect()
}

/// Puts barriers among the stages that are computed in one loop: after shared memory is filled,
/// and before a later pass overwrites it.
pub fn with_barriers(bounds: &Bounds, producers: Vec<(StageKey, Stmt)>) -> Vec<Stmt> {
    let mut statements = Vec::new();
    let mut unpublished: Vec<StageKey> = Vec::new();
    let mut has_waited = false;
    for (key, statement) in producers {
        let own = bounds.of(key);
        let is_shared = own.memory == Some(Memory::Shared);
        let is_part = |reader: &StageKey| {
            *reader == key || bounds.of(*reader).enclosing.iter().any(|outer| outer.stage == key)
        };
        let reads_unpublished =
            unpublished.iter().any(|filled| bounds.of(*filled).readers.iter().any(is_part));
        let repeats =
            own.enclosing.iter().any(|outer| !outer.annotation.is_bound() && outer.extent > 1);
        if reads_unpublished || (is_shared && repeats && !has_waited) {
            statements.push(Stmt::Barrier);
            unpublished.clear();
            has_waited = true;
        }
        statements.push(statement);
        unpublished.extend(is_shared.then_some(key));
    }
    statements.extend((!unpublished.is_empty()).then_some(Stmt::Barrier));
    statements
}
