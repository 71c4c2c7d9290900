//! Routines for GPUs. Each pass over the data is a kernel that calls one function of the template.

use tune_ir::{Algorithm, DType, Routine};

use super::template::{Function, function};
use super::{arguments, bytes, fill, manifest, parts, tallies, wide};
use crate::{Call, Launch, Manifest, Role, Source, Storage, c_size_functions};

const BLOCK_THREADS: i64 = 128;
const WARP_THREADS: i64 = 32;
/// How many elements one thread sorts before merging starts, and how many it adds in a scan.
const SORTED_PER_THREAD: i64 = 8;
const ADDED_PER_THREAD: i64 = 32;

/// Positions in the manifest.
const OPERAND: usize = 0;
const RESULT: usize = 1;
const TALLIES: usize = 2;

/// One translation unit. Its kernels are named `PREFIX_0`, `PREFIX_1` and so on.
pub fn print_cuda_routine(routine: &Routine, prefix: &str) -> Source {
    let manifest = Manifest { buffers: arguments(routine), ..Manifest::default() };
    let mut passes = Passes { routine, prefix, kernels: String::new(), manifest };
    let (template, words) = match routine.algorithm {
        // The passes below are laid out for fixed sizes.
        _ if !routine.symbols().is_empty() => return one_kernel(routine, prefix),
        Algorithm::TruePositions | Algorithm::Scatter { .. } | Algorithm::Suppress => {
            return one_kernel(routine, prefix);
        }
        Algorithm::TopPositions { count, .. } => {
            passes.merge_sort(count.bound());
            (include_str!("top_k.cu"), Vec::new())
        }
        Algorithm::RunningSum { exclusive, reverse } => {
            passes.scan(routine.shape[1].bound(), [OPERAND, RESULT], exclusive, reverse);
            (include_str!("running_sum.cu"), vec![("$PART", wide(ADDED_PER_THREAD))])
        }
        Algorithm::ClampIndices { .. } => {
            let buffers = [(OPERAND, "const $VALUE"), (RESULT, "$VALUE"), (TALLIES, "unsigned")];
            let shared_bytes = bytes(DType::U32, &[BLOCK_THREADS / WARP_THREADS]);
            passes.launch("clamp_part", tallies(routine) * BLOCK_THREADS, &buffers, shared_bytes);
            (include_str!("clamp_indices.cu"), vec![("$BLOCK", BLOCK_THREADS.to_string())])
        }
    };
    let text = fill(&format!("{template}{}", passes.kernels), routine, &words);
    Source { text, manifest: passes.manifest }
}

/// Gives each item of the routine's function a block if it has lanes, and else a thread.
fn one_kernel(routine: &Routine, prefix: &str) -> Source {
    let threads = BLOCK_THREADS.to_string();
    let words = [
        ("$NAME", "items"),
        ("$KERNEL", "static __device__ void"),
        ("$LANES", &threads),
        ("$LANE", "(int)threadIdx.x"),
        ("$MEET", "__syncthreads()"),
        ("$SHARED", "__shared__"),
        ("uint64_t", "unsigned long long"),
        ("int64_t", "long long"),
        ("uint32_t", "unsigned"),
        ("int32_t", "int"),
    ];
    let Function { text, items, has_lanes, .. } =
        function(routine, true, &words.map(|(word, by)| (word, by.to_owned())));
    let (buffers, sizes) = (arguments(routine).len(), routine.symbols().len());
    let listed = |item: &dyn Fn(usize) -> String| {
        (0..buffers + sizes).map(item).collect::<Vec<_>>().join(", ")
    };
    let (item, blocks) = match has_lanes {
        true => ("blockIdx.x".to_owned(), items),
        false => {
            (format!("blockIdx.x * {BLOCK_THREADS}LL + threadIdx.x"), items.div_ceil(BLOCK_THREADS))
        }
    };
    let symbol = format!("{prefix}_0");
    let text = format!(
        "{}{text}\nextern \"C\" __global__ void __launch_bounds__({BLOCK_THREADS}) {symbol}({}) {{\n  \
void *const buffers[] = {{{}}};\n  \
const long long item = {item};\n  \
if (item < {}) items(buffers, 0, item, item + 1);\n}}\n",
        c_size_functions("static inline __device__"),
        listed(&|at| format!("{}argument{at}", if at < buffers { "char *" } else { "long long " })),
        listed(&|at| format!("(void *)argument{at}")),
        super::spelled(items, routine),
    );
    let [grid, block] = [blocks.bound(), BLOCK_THREADS].map(|extent| [extent as u32, 1, 1]);
    let launch = Launch::Gpu { grid, block, shared_bytes: bytes(DType::I32, &[BLOCK_THREADS]) };
    Source {
        text,
        manifest: manifest(
            routine,
            |buffers| Call { symbol, buffers, sizes: Vec::new(), launch },
            blocks,
        ),
    }
}

struct Passes<'a> {
    routine: &'a Routine,
    prefix: &'a str,
    kernels: String,
    manifest: Manifest,
}

impl Passes<'_> {
    fn runs(&self) -> i64 {
        (self.routine.shape[0] * self.routine.shape[2]).bound()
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
            sizes: Vec::new(),
            buffers: buffers.iter().map(|(buffer, _)| *buffer).collect(),
            launch: Launch::Gpu { grid, block, shared_bytes: shared },
        });
    }

    fn merge_sort(&mut self, count: i64) {
        let length = self.routine.shape[1].bound();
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
