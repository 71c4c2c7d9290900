//! Routines for GPUs. Each pass over the data is a kernel that calls one function of the template.

use tune_ir::{Algorithm, DType, Routine};

use super::{TALLIES_ARGUMENT, arguments, bytes, fill, parts, tallies, wide};
use crate::{Call, Launch, Manifest, Role, Source, Storage};

const BLOCK_THREADS: i64 = 128;
const WARP_THREADS: i64 = 32;
/// How many elements one thread sorts before merging starts, and how many it adds in a scan.
const SORTED_PER_THREAD: i64 = 8;
const ADDED_PER_THREAD: i64 = 32;

/// Positions in the manifest.
const OPERAND: usize = 0;
const RESULT: usize = 1;

/// One translation unit. Its kernels are named `PREFIX_0`, `PREFIX_1` and so on.
pub fn print_cuda_routine(routine: &Routine, prefix: &str) -> Source {
    let manifest = Manifest { buffers: arguments(routine), ..Manifest::default() };
    let mut passes = Passes { routine, prefix, kernels: String::new(), manifest };
    let (template, words) = match routine.algorithm {
        Algorithm::TopPositions { count, .. } => {
            passes.merge_sort(count);
            (include_str!("top_k.cu"), Vec::new())
        }
        Algorithm::RunningSum { exclusive, reverse } => {
            passes.scan(routine.shape[1], [OPERAND, RESULT], exclusive, reverse);
            (include_str!("running_sum.cu"), vec![("$PART", wide(ADDED_PER_THREAD))])
        }
        Algorithm::ClampIndices { .. } => {
            let buffers =
                [(OPERAND, "const $VALUE"), (RESULT, "$VALUE"), (TALLIES_ARGUMENT, "unsigned")];
            let shared_bytes = bytes(DType::U32, &[BLOCK_THREADS / WARP_THREADS]);
            passes.launch("clamp_part", tallies(routine) * BLOCK_THREADS, &buffers, shared_bytes);
            (include_str!("clamp_indices.cu"), vec![("$BLOCK", BLOCK_THREADS.to_string())])
        }
    };
    let text = fill(&format!("{template}{}", passes.kernels), routine, &words);
    Source { text, manifest: passes.manifest }
}

struct Passes<'a> {
    routine: &'a Routine,
    prefix: &'a str,
    kernels: String,
    manifest: Manifest,
}

impl Passes<'_> {
    fn runs(&self) -> i64 {
        self.routine.shape[0] * self.routine.shape[2]
    }

    /// A buffer with this many elements for each run.
    fn intermediate(&mut self, dtype: DType, length: i64) -> usize {
        let bytes = bytes(dtype, &[self.runs(), length]);
        self.manifest.buffers.push(Storage { bytes, role: Role::Intermediate });
        self.manifest.buffers.len() - 1
    }

    /// Calls `function` with each thread's number, and with buffers of these element types.
    fn launch(&mut self, function: &str, threads: i64, buffers: &[(usize, &str)], shared: usize) {
        let symbol = format!("{}_{}", self.prefix, self.manifest.run.len());
        let list = |item: fn(&(usize, &str)) -> String| {
            buffers.iter().map(item).collect::<Vec<_>>().join(", ")
        };
        self.kernels += &format!(
            "\nextern \"C\" __global__ void __launch_bounds__({BLOCK_THREADS}) {symbol}({}) {{\n  \
             const long long thread = blockIdx.x * {BLOCK_THREADS}LL + threadIdx.x;\n  \
             if (thread < {threads}LL) {function}(thread, {});\n}}\n",
            list(|(buffer, element)| format!("{element} *buffer{buffer}")),
            list(|(buffer, _)| format!("buffer{buffer}")),
        );
        let [grid, block] =
            [parts(threads, BLOCK_THREADS), BLOCK_THREADS].map(|extent| [extent as u32, 1, 1]);
        self.manifest.run.push(Call {
            symbol,
            buffers: buffers.iter().map(|(buffer, _)| *buffer).collect(),
            launch: Launch::Gpu { grid, block, shared_bytes: shared },
        });
    }

    fn merge_sort(&mut self, count: i64) {
        let length = self.routine.shape[1];
        let doubled = |width: &i64| (*width < length).then_some(2 * width);
        let widths: Vec<i64> = std::iter::successors(Some(SORTED_PER_THREAD), doubled).collect();
        let kept = |width: &i64| parts(length, *width) * count.min(*width);
        let most = widths.iter().map(kept).max().unwrap_or(0);
        let spares = [(); 2].map(|()| self.intermediate(DType::I32, most));
        let (x, mut halves) = ((OPERAND, "const $VALUE"), None);
        for (pass, width) in widths.into_iter().enumerate() {
            let sorted = if width >= length { RESULT } else { spares[pass % 2] };
            let threads = self.runs() * parts(length, width);
            match halves.replace(sorted) {
                None => {
                    self.launch(&format!("sort_parts<{width}>"), threads, &[x, (sorted, "int")], 0)
                }
                Some(halves) => {
                    // A thread merges as many elements as its bisection takes steps.
                    let room = count.min(width);
                    let share = i64::from(room.ilog2()).max(1);
                    let buffers = [x, (halves, "const int"), (sorted, "int")];
                    let function = format!("merge_parts<{width}, {share}>");
                    self.launch(&function, threads * parts(room, share), &buffers, 0);
                }
            }
        }
    }

    fn scan(&mut self, length: i64, [from, to]: [usize; 2], exclusive: bool, reverse: bool) {
        let count = parts(length, ADDED_PER_THREAD);
        let (threads, mut buffers) =
            (self.runs() * count, vec![(from, "const $SUM"), (to, "$SUM")]);
        if count > 1 {
            let [totals, before] = [(); 2].map(|()| self.intermediate(self.routine.dtype, count));
            let function = format!("add_parts<{length}, {reverse}>");
            self.launch(&function, threads, &[buffers[0], (totals, "$SUM")], 0);
            self.scan(count, [totals, before], true, false);
            buffers.push((before, "const $SUM"));
        }
        self.launch(&format!("scan_parts<{length}, {reverse}, {exclusive}>"), threads, &buffers, 0);
    }
}
