//! Routines in WGSL. A template reads its buffer N by `loadN` and writes it by `storeN`.

use tune_ir::{Algorithm, CompareOp, DType, Routine, Size};

use super::{INDICES_PER_TALLY, bytes, manifest, tallies};
use crate::size_text::infix_text;
use crate::wgsl::{Layout, binary, binding, cast, compare, entry_head, module, value_type};
use crate::{Call, Launch, Source};

const LANES: i64 = 128;
/// A running sum takes more threads only while each has this many elements.
const LEAST_ADDED_PER_THREAD: i64 = 32;

/// One kernel, `PREFIX_0`, which calls the template's `work` with its block's and its thread's number.
pub fn print_wgsl_routine(routine: &Routine, prefix: &str) -> Source {
    let (dtype, [outer, length, inner]) = (routine.dtype, routine.shape);
    let size =
        |size: Size| infix_text(size, "i", &|symbol| format!("launch.size{}", symbol.number));
    let (template, blocks, own) = match &routine.algorithm {
        Algorithm::TopPositions { count, largest } => {
            let is_nan = |x| compare(CompareOp::Ne, dtype, x, x);
            let is_above = format!(
                "{} | ({} & !({}))",
                compare(CompareOp::Gt, dtype, "a", "b"),
                is_nan("a"),
                is_nan("b")
            );
            let words = vec![
                ("$COUNT", size(*count)),
                ("$LARGEST", largest.to_string()),
                ("$IS_ABOVE", is_above),
            ];
            (include_str!("top_k.wgsl"), routine.elements().div_ceil(LANES), words)
        }
        Algorithm::RunningSum { exclusive, reverse } => {
            let sharers = 1i64 << (length.bound() / LEAST_ADDED_PER_THREAD).clamp(1, LANES).ilog2();
            let words = vec![
                ("$SHARERS", sharers.to_string()),
                ("$EXCLUSIVE", exclusive.to_string()),
                ("$REVERSE", reverse.to_string()),
                ("$JOINED", binary(tune_ir::BinaryOp::Add, dtype, "a", "b")),
            ];
            (include_str!("running_sum.wgsl"), (outer * inner).div_ceil(LANES / sharers), words)
        }
        Algorithm::ClampIndices { extents } => {
            let words = vec![
                ("$EXTENTS", extents.iter().map(|it| size(*it)).collect::<Vec<_>>().join(", ")),
                ("$PART", INDICES_PER_TALLY.to_string()),
                ("$IS_SIGNED", dtype.is_signed_integer().to_string()),
                ("$WIDENED", cast(DType::I64, dtype, "given")),
                ("$NARROWED", cast(dtype, DType::I32, "nearest")),
            ];
            (include_str!("clamp_indices.wgsl"), tallies(routine).into(), words)
        }
        Algorithm::TruePositions => (include_str!("true_positions.wgsl"), Size::ONE, Vec::new()),
        Algorithm::Scatter { count, op } => {
            let joined = op.map_or("b".into(), |op| binary(op.combiner(), dtype, "a", "b"));
            (
                include_str!("scatter.wgsl"),
                Size::ONE,
                vec![("$COUNT", size(*count)), ("$JOINED", joined)],
            )
        }
        Algorithm::Suppress => (include_str!("suppress.wgsl"), outer, Vec::new()),
    };
    let common = [
        ("$VALUE", value_type(dtype).to_owned()),
        ("$OUTER", size(outer)),
        ("$LENGTH", size(length)),
        ("$INNER", size(inner)),
        ("$LANES", LANES.to_string()),
    ];
    let template = own
        .iter()
        .chain(&common)
        .fold(template.to_owned(), |text, (word, by)| text.replace(word, by));
    let symbol = format!("{prefix}_0");
    let kernel = format!(
        "{}\n{template}\n{}  work(block.x, thread.x);\n}}\n",
        accessors(routine),
        entry_head(&symbol, [LANES, 1, 1])
    );
    let [grid, block] = [blocks.bound(), LANES].map(|extent| [extent as u32, 1, 1]);
    let launch = Launch::Gpu { grid, block, shared_bytes: bytes(DType::I64, &[LANES]) };
    let call = |buffers| Call { symbol, buffers, sizes: Vec::new(), launch };
    Source {
        text: module(&kernel, routine.symbols().len()),
        manifest: manifest(routine, call, blocks),
    }
}

fn accessors(routine: &Routine) -> String {
    let operands = routine.operands().into_iter().map(|(dtype, _)| (dtype, false));
    let tallies =
        matches!(routine.algorithm, Algorithm::ClampIndices { .. }).then_some((DType::U32, true));
    let print = |(position, (dtype, is_written)): (usize, (DType, bool))| {
        let (array, layout, kind) =
            (format!("buffer{position}"), Layout::exact(dtype, is_written), value_type(dtype));
        let mut text = binding(position, &array, dtype, layout, is_written);
        text += &format!(
            "fn load{position}(i: i32) -> {kind} {{ return {}; }}\n",
            layout.load(dtype, &array, "i")
        );
        if is_written {
            text += &format!(
                "fn store{position}(i: i32, x: {kind}) {{ {} }}\n",
                layout.store(dtype, &array, "i", "x")
            );
        }
        text
    };
    operands.chain([(routine.result().0, true)]).chain(tallies).enumerate().map(print).collect()
}
