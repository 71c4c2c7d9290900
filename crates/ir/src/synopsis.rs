//! What a task computes, in a few words. Only its formulas decide, since a name is just its first operator's.

use std::collections::BTreeSet;

use crate::expr::{Expr, MathFn};
use crate::flops;
use crate::task::{ReduceOp, Source, Task, Tensor, TensorId};

/// Whatever reads only constants runs once, ahead of time, and is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Synopsis {
    /// Such as `convolution + sigmoid`.
    pub computes: String,
    /// Those of the inputs and the largest constant, then the outputs', as in `uint8, int8 -> uint8`.
    pub types: String,
    pub flops: f64,
    /// The least that a run reads and writes.
    pub bytes: f64,
}

impl Synopsis {
    pub fn of(task: &Task) -> Synopsis {
        let running = running(task);
        let types = |ids: &mut dyn Iterator<Item = TensorId>| {
            distinct(ids.map(|id| task.tensor(id).dtype.name())).join(", ")
        };
        let (inputs, constants): (Vec<_>, Vec<_>) =
            task.inputs().partition(|id| task.tensor(*id).source == Source::Input);
        let weights = constants.into_iter().max_by_key(|id| task.tensor(*id).elements());
        Synopsis {
            computes: operations(task, &running).join(" + "),
            types: format!(
                "{} -> {}",
                types(&mut inputs.into_iter().chain(weights)),
                types(&mut task.outputs())
            ),
            flops: running.iter().map(|tensor| flops::of_tensor(tensor, task.tensors())).sum(),
            bytes: least_bytes(task),
        }
    }
}

/// The tensors that are computed on every run.
fn running(task: &Task) -> Vec<&Tensor> {
    let mut varies: Vec<bool> = Vec::new();
    for tensor in task.tensors() {
        let reads_one = tensor.compute().is_some_and(|it| it.reads().iter().any(|id| varies[id.0]));
        varies.push(reads_one || tensor.source == Source::Input);
    }
    task.tensors().iter().zip(varies).filter_map(|(it, varies)| varies.then_some(it)).collect()
}

/// A gather or a slice reads no more of its source than it has points.
fn least_bytes(task: &Task) -> f64 {
    let mut reads = vec![0.0; task.tensors().len()];
    task.outputs().for_each(|id| reads[id.0] = f64::INFINITY);
    for tensor in task.tensors() {
        let read = tensor.compute().map(|it| it.reads()).unwrap_or_default();
        read.into_iter().for_each(|id| reads[id.0] += flops::points(tensor));
    }
    let bytes = |id: &TensorId| {
        let tensor = task.tensor(*id);
        reads[id.0].min(tensor.elements() as f64) * tensor.dtype.bytes_of(2) as f64 / 2.0
    };
    task.arguments().iter().map(bytes).sum()
}

fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    words.filter(|word| seen.insert(*word)).collect()
}

/// The reductions in order, and then the costly functions.
fn operations(task: &Task, running: &[&Tensor]) -> Vec<&'static str> {
    use MathFn::*;
    let (mut functions, mut gathers, mut computes) = (BTreeSet::new(), false, false);
    for compute in running.iter().filter_map(|tensor| tensor.compute()) {
        compute.body.visit(&mut |expr| match expr {
            Expr::Call(Abs | Floor | Ceil | Trunc | Round | RoundEven, _) => computes = true,
            Expr::Call(function, _) => drop(functions.insert(*function)),
            Expr::Load(_, indices) => gathers |= indices.iter().any(Expr::reads_tensor),
            Expr::Binary(..) | Expr::Compare(..) | Expr::Cast(..) => {
                computes |= expr.reads_tensor()
            }
            _ => {}
        });
    }
    let mut words: Vec<_> = running.iter().filter_map(|it| reduction(task, it)).collect();
    let compounds = [(["max", "sum"], Exp, "softmax"), (["sum", "sum"], Sqrt, "normalisation")];
    for (parts, function, name) in compounds {
        if parts.iter().all(|part| words.contains(part)) && functions.remove(&function) {
            words.iter_mut().filter(|word| parts.contains(word)).for_each(|word| *word = name);
        }
    }
    words.splice(..0, gathers.then_some("gather"));
    words.extend(functions.into_iter().map(MathFn::name));
    match distinct(words.into_iter()) {
        none if none.is_empty() => vec![if computes { "elementwise" } else { "copy" }],
        words => words,
    }
}

fn axes_of(expr: &Expr) -> BTreeSet<usize> {
    let mut axes = BTreeSet::new();
    expr.visit(&mut |part| {
        axes.extend(if let Expr::Axis(axis) = part { Some(*axis) } else { None })
    });
    axes
}

fn reduction(task: &Task, tensor: &Tensor) -> Option<&'static str> {
    let compute = tensor.compute()?;
    let (op, rank, extents) =
        (compute.reduction.as_ref()?.op, tensor.shape.len(), tensor.axis_extents());
    let loops = |expr: &Expr| -> BTreeSet<usize> {
        axes_of(expr).into_iter().filter(|axis| extents[*axis] > 1).collect()
    };
    // A window's index adds a reduced axis to one of the output's.
    let mut window = BTreeSet::new();
    compute.body.visit(&mut |expr| {
        let Expr::Load(_, indices) = expr else { return };
        let sliding = indices.iter().map(loops).filter(|axes| axes.range(..rank).next().is_some());
        sliding.for_each(|axes| window.extend(axes.range(rank..).copied()));
    });
    let factors = compute.body.factors().filter(|[a, b]| op == ReduceOp::Sum && a != b);
    let Some([a, b]) = factors.filter(|[a, b]| a.reads_tensor() && b.reads_tensor()) else {
        return Some(if window.is_empty() { op.name() } else { "pooling" });
    };
    let shares_channel = loops(a).intersection(&loops(b)).any(|axis| *axis < rank);
    let sums_channels = loops(&compute.body).range(rank..).any(|axis| !window.contains(axis));
    let table = compute.reads().into_iter().find(|id| task.table(*id).is_some());
    let table_rank = table.map(|id| task.tensor(id).shape.len());
    Some(match () {
        _ if table_rank == Some(3) => "Strassen transform",
        _ if table_rank.is_some() => "Winograd transform",
        _ if window.is_empty() => "matmul",
        _ if shares_channel && !sums_channels => "depthwise convolution",
        _ => "convolution",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn synopsis(text: &str) -> Synopsis {
        Synopsis::of(&format!("task MatMul\n input X: float32[8, 8]\n {text}").parse().unwrap())
    }

    #[test]
    fn the_formulas_decide_what_a_task_is_called() {
        let w = "constant W: float32[8, 8]\n output";
        for (text, computes) in [
            (format!("{w} Y[i: 8, j: 8] = sum(k: 8; X[i, k] * W[k, j])"), "matmul"),
            (format!("{w} Y[i: 6, f: 8] = sum(r: 3, c: 8; X[i + r, c] * W[f, c])"), "convolution"),
            (format!("{w} Y[i: 6, c: 8] = sum(r: 3; X[i + r, c] * W[r, c])"), "depthwise convolution"),
            ("output Y[i: 4, c: 8] = max(r: 2; X[2 * i + r, c])".into(), "pooling"),
            ("output Y[i: 8, j: 8] = X[j, i]".into(), "copy"),
            ("output Y[i: 8, j: 8] = X[i, j] * 2".into(), "elementwise"),
            ("S[i: 8] = sum(k: 8; X[i, k])\n output Y[i: 8] = tanh(S[i])".into(), "sum + tanh"),
            (
                "S[i: 8] = sum(k: 8; X[i, k] * X[i, k])\n output Y[i: 8, j: 8] = X[i, j] / sqrt(S[i])".into(),
                "normalisation",
            ),
            (
                "M[i: 8] = max(k: 8; X[i, k])\n E[i: 8, j: 8] = exp(X[i, j] - M[i])
                 S[i: 8] = sum(k: 8; E[i, k])\n output Y[i: 8, j: 8] = E[i, j] / S[i]".into(),
                "softmax",
            ),
        ] {
            assert_eq!(synopsis(&text).computes, computes, "{text}");
        }
    }

    #[test]
    fn work_on_constants_and_unread_elements_do_not_count() {
        let found = synopsis(
            "constant Q: int8[8]\n W[k: 8] = float32(Q[k]) * 3\n output Y[k: 8] = X[0, k] + W[k]",
        );
        assert_eq!(found.types, "float32, int8 -> float32");
        assert_eq!((found.flops, found.bytes), (8.0, 32.0 + 8.0 + 32.0));
    }
}
