//! The bytes that a stage moves between caches.
//!
//! Going outwards through the loops, data is reused for as long as one pass fits in a cache. The
//! first loop that does not fit loads its footprint once, and the loops outside it repeat that.

use smallvec::SmallVec;
use tune_schedule::{
    Annotation, Geometry, IterKey, Operand, Place, Spans, StageKey, run_length, volume,
};
use tune_target::Cpu;

use super::issue::Issue;

const LINE_BYTES: f64 = Cpu::LINE_BYTES as f64;

// These constants are judgements.

/// Other data and uneven sets leave about this share of a cache.
const USABLE: f64 = 0.75;
/// Even of what fits a core's cache, this share was written by another layer, or another core.
const FOREIGN_SHARE: f64 = 0.5;
/// A local buffer stays in a cache if it takes at most this share of it.
const RESIDENT_SHARE: f64 = 0.5;
/// A line that is written is fetched first, and goes back later.
const TRIPS_PER_WRITE: f64 = 1.5;
/// Runs of more bytes are no better.
const LONGEST_RUN: f64 = 4096.0;

/// Over all threads. Indices 0, 1 and 2 are the first-, second- and third-level caches.
#[derive(Clone, Debug, Default)]
pub(super) struct Traffic {
    pub bytes_into: [f64; 3],
    /// The footprint of the first loop that does not fit, as a multiple of the cache.
    pub overflow: [f64; 3],
    /// The footprint of the last loop that fits, as a share of the cache.
    pub fill: [f64; 3],
    /// The constants that one thread reads.
    pub constant_bytes: f64,
    /// The shortest run of consecutive bytes among a block's large operands.
    pub shortest_run: f64,
}

/// What one pass of a loop touches.
#[derive(Clone, Copy, Default)]
struct Footprint {
    bytes: f64,
    /// For each cache, the part that is not in a local buffer that stays there.
    fetched: [f64; 3],
    constant_bytes: f64,
    shortest_run: f64,
}

impl Traffic {
    pub fn of(geometry: &Geometry<'_>, key: StageKey, issue: &Issue, cpu: &Cpu) -> Traffic {
        let capacities = [cpu.l1_bytes, cpu.l2_bytes, cpu.l3_bytes.max(cpu.l2_bytes) / cpu.threads]
            .map(|bytes| bytes as f64 * USABLE);
        let mut traffic = Traffic::default();
        let mut is_settled = [false; 3];
        let mut last = Footprint::default();
        let mut sharers = 1.0;
        walk_outwards(geometry, key, issue, cpu, &mut |spans, repeats, threads| {
            let footprint = footprint(geometry, key, spans, &capacities);
            for cache in (0..3)
                .filter(|cache| !is_settled[*cache] && footprint.bytes > capacities[*cache])
                .collect::<SmallVec<[usize; 3]>>()
            {
                is_settled[cache] = true;
                traffic.bytes_into[cache] =
                    footprint.fetched[cache] * repeats / geometry.extent(key).overhang;
                traffic.overflow[cache] = footprint.bytes / capacities[cache];
                traffic.fill[cache] = last.bytes / capacities[cache];
            }
            if !is_settled[1] || last.bytes == 0.0 {
                traffic.shortest_run = footprint.shortest_run;
            }
            (last, sharers) = (footprint, threads);
        });
        for cache in (0..3).filter(|cache| !is_settled[*cache]) {
            traffic.fill[cache] = last.bytes / capacities[cache];
        }
        if !is_settled[1] {
            traffic.bytes_into[1] =
                FOREIGN_SHARE * (last.fetched[1] - last.constant_bytes).max(0.0) * sharers;
        }
        traffic.constant_bytes = last.constant_bytes;
        traffic
    }
}

/// Calls `visit` for each loop around the stage's step, innermost first, with the spans of the
/// stage's axes over the whole loop, how often the loop runs, and how many threads have a share.
/// The last is one thread's share of the parallel loop.
fn walk_outwards(
    geometry: &Geometry<'_>,
    key: StageKey,
    issue: &Issue,
    cpu: &Cpu,
    visit: &mut dyn FnMut(Spans, f64, f64),
) {
    let state = geometry.state;
    let (mut host, mut outer_loops) = (key, issue.dynamic_loops);
    let mut repeats = issue.steps;
    let mut is_first = true;
    loop {
        let (stage, extents) = (state.stage(host), &geometry.extent(host).iters);
        let mut ranging: SmallVec<[IterKey; 16]> = stage.loops[outer_loops..].into();
        let spans_of = |host_spans: Spans| geometry.needed(key, host, host_spans);
        let parts = geometry.unfused_loops(host, &stage.loops[..outer_loops]);
        let is_parallel = stage.place == Place::Root
            && stage
                .loops
                .iter()
                .any(|iter| stage.iters[iter.0].annotation == Annotation::Parallel);
        let threads = if is_parallel { cpu.threads as f64 } else { 1.0 };
        if std::mem::take(&mut is_first) {
            visit(spans_of(geometry.axis_spans(host, &ranging)), repeats, 1.0);
        }
        for part in parts.into_iter().rev() {
            ranging.push(part);
            let (mut spans, passes) = (geometry.axis_spans(host, &ranging), extents[part.0] as f64);
            if repeats / passes >= threads {
                repeats /= passes;
                visit(spans_of(spans), repeats, threads);
                continue;
            }
            let before = geometry.axis_spans(host, &ranging[..ranging.len() - 1]);
            let own_passes = (repeats / threads).ceil().max(1.0) as i64;
            spans
                .iter_mut()
                .zip(before)
                .for_each(|(span, before)| *span = (*span).min(before.saturating_mul(own_passes)));
            return visit(spans_of(spans), repeats.min(threads), threads);
        }
        let Some(next) = state.host(host) else { return };
        (host, outer_loops) = next;
    }
}

fn footprint(
    geometry: &Geometry<'_>,
    key: StageKey,
    spans: Spans,
    capacities: &[f64; 3],
) -> Footprint {
    let written = Operand {
        source: key,
        spans: Spans::from_slice(&spans[..geometry.state.stage(key).shape().len()]),
    };
    let mut footprint = Footprint { shortest_run: LONGEST_RUN, ..Footprint::default() };
    for &Operand { source, ref spans } in geometry.operands(key, spans).iter().chain([&written]) {
        let (stage, shape) = (geometry.state.stage(source), geometry.stored_shape(source));
        let element = stage.definition.dtype.bytes() as f64;
        let partial = spans.iter().zip(shape).rposition(|(span, size)| span < size).unwrap_or(0);
        let run = element * run_length(spans, shape);
        let stored = element * volume(shape);
        let bytes =
            (volume(&spans[..partial]) * (run / LINE_BYTES).ceil() * LINE_BYTES).min(stored);
        footprint.bytes += bytes;
        let is_local = matches!(stage.place, Place::At(..));
        for (fetched, capacity) in footprint.fetched.iter_mut().zip(capacities) {
            let trips = if source == key { TRIPS_PER_WRITE } else { 1.0 };
            *fetched +=
                if is_local && stored <= capacity * RESIDENT_SHARE { 0.0 } else { trips * bytes };
        }
        footprint.constant_bytes += if stage.is_constant { bytes } else { 0.0 };
        if !is_local && stored > capacities[0] {
            footprint.shortest_run = footprint.shortest_run.min(run);
        }
    }
    footprint
}
