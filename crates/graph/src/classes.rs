//! Gives each task symbols of its own, and a program for each of a few ranges of them.
//!
//! One row wants other tiles than a hundred do. So a task whose sizes vary becomes a task for each
//! range, and a run calls the one whose range holds.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tune_ir::{Atom, Index, IndexOp, Interval, Size, Symbol, Task, Tensor};

use crate::{Call, Callee, Network};

/// Where the ranges of a task with sums end: one row, a register tile or two, and a cache block.
const HEAVY_ENDS: &[i64] = &[1, 16, 128];
/// Other tasks only choose between one thread and several.
const LIGHT_ENDS: &[i64] = &[16];
/// A task of fewer steps than this at its largest gets one program.
const FEWEST_STEPS: f64 = 65536.0;

/// Replaces each formula of symbols that occurs only as a whole, such as `batch * tokens`, by one symbol.
/// Layers that differ only in such formulas are then one task. Gives the value of each new symbol.
pub(crate) fn abstract_sizes(sizes: &mut [Size]) -> Vec<Size> {
    let first_new =
        sizes.iter().flat_map(|it| it.symbols()).map(|it| it.number + 1).max().unwrap_or(0);
    let mut meanings: HashMap<Symbol, Size> = HashMap::new();
    loop {
        let mut parts = Vec::new();
        sizes
            .iter()
            .filter(|size| size.varies())
            .for_each(|size| add_parts(&size.index(), &mut parts));
        parts.sort_by_cached_key(|part| Reverse(part.complexity()));
        let fits = |part: &Size| {
            let symbol = Symbol::new(first_new + meanings.len(), "", part.range());
            let replaced: Vec<Size> =
                sizes.iter().map(|it| replace(&it.index(), &part.index(), symbol)).collect();
            let is_whole = replaced.iter().all(|it| it.symbols().is_disjoint(&part.symbols()));
            (is_whole && part.range().is_within(Interval::new(0, i32::MAX.into())))
                .then_some((symbol, *part, replaced))
        };
        let Some((symbol, part, replaced)) = parts.iter().find_map(fits) else { break };
        meanings.insert(symbol, meaning(part, &meanings));
        sizes.copy_from_slice(&replaced);
    }
    let mut used: Vec<Symbol> = Vec::new();
    for symbol in sizes.iter().flat_map(|it| it.symbols()) {
        if !used.contains(&symbol) {
            used.push(symbol);
        }
    }
    let renamed = |old: Symbol| {
        let number = used.iter().position(|it| *it == old).expect("it is used");
        Symbol::new(number, &format!("n{number}"), Interval::new(old.low, old.high)).into()
    };
    sizes.iter_mut().for_each(|size| *size = size.substituted(&renamed));
    used.iter().map(|symbol| meaning((*symbol).into(), &meanings)).collect()
}

fn meaning(size: Size, meanings: &HashMap<Symbol, Size>) -> Size {
    size.substituted(&|symbol| meanings.get(&symbol).copied().unwrap_or(symbol.into()))
}

/// Adds the sum and those inside it, each without its constant and its common factor. A bare symbol
/// needs no other.
fn add_parts(index: &Index<Symbol>, parts: &mut Vec<Size>) {
    let mut add = |index: &Index<Symbol>| {
        let (terms, _) = index.partition(|_, _| true);
        let part = Size::from(terms.divide_exactly(index.common_factor().max(1)));
        // A count of windows is a quotient plus 1, and its samples should be those of the count.
        let part = part
            + if part.range().low == 0 && index.common_factor() == 1 {
                index.constant.clamp(0, 1)
            } else {
                0
            };
        if part.complexity() > 1 && !parts.contains(&part) {
            parts.push(part);
        }
    };
    add(index);
    index.visit_ops(&mut |op| add(&op.clone().into()));
}

fn replace(index: &Index<Symbol>, part: &Index<Symbol>, by: Symbol) -> Size {
    let (first, factor) = &part.terms()[0];
    let times = index.coefficient(first) / factor;
    let is_there = times != 0
        && part.terms().iter().all(|(atom, factor)| index.coefficient(atom) == factor * times);
    let (rest, whole) = if is_there {
        (index.clone() - &(part.clone() * times), Size::from(by) * times)
    } else {
        (index.clone(), Size::ZERO)
    };
    let inside = |index: &Index<Symbol>| replace(index, part, by);
    let term = |(atom, factor): &(Atom<Symbol>, i64)| {
        let value = match atom.as_op() {
            Some(IndexOp::Div(a, divisor)) => inside(a) / *divisor,
            Some(IndexOp::Min(a, b)) => inside(a).min(inside(b)),
            Some(IndexOp::Max(a, b)) => inside(a).max(inside(b)),
            Some(IndexOp::Product(powers)) => {
                powers.factors().map(|it| inside(&it.clone().into())).product()
            }
            _ => Index::from(atom.clone()).into(),
        };
        value * *factor
    };
    whole + rest.terms().iter().map(term).sum::<Size>() + rest.constant
}

/// [`abstract_sizes`] for the tensors of a task.
pub(crate) fn abstract_tensors(tensors: &mut [Tensor]) -> Vec<Size> {
    let mut old: Vec<Size> = Vec::new();
    for size in tensors.iter().filter(|it| it.varies()).flat_map(Tensor::all_sizes) {
        if size.varies() && !old.contains(&size) {
            old.push(size);
        }
    }
    let mut new = old.clone();
    let values = abstract_sizes(&mut new);
    for tensor in tensors.iter_mut().filter(|it| it.varies()) {
        *tensor = tensor
            .with_sizes(&|size| old.iter().position(|it| *it == size).map_or(size, |at| new[at]));
    }
    values
}

/// One of the tasks that a task becomes.
struct Class {
    task: Task,
    /// The symbol that is cut, with its range here.
    cut: Option<Symbol>,
}

/// The symbol that most axes of the heaviest stage follow, and whether that stage reuses its operands.
fn cut_of(task: &Task) -> Option<(Symbol, bool)> {
    let steps =
        |tensor: &Tensor| tensor.axis_extents().iter().map(|it| *it as f64).product::<f64>();
    let stages = || task.tensors().iter().filter(|it| it.compute().is_some());
    let heaviest = stages()
        .max_by(|a, b| steps(a).total_cmp(&steps(b)))
        .filter(|it| steps(it) >= FEWEST_STEPS)?;
    let sizes = heaviest.axis_sizes();
    let uses =
        |symbol: &Symbol| sizes.iter().filter(|size| size.symbols().contains(symbol)).count();
    // Rows come before columns and terms, and a batch has too few values to be worth ranges.
    let first_use = |symbol: &Symbol| sizes.iter().position(|size| size.symbols().contains(symbol));
    let merit = |it: &&Symbol| (uses(it), it.high > LIGHT_ENDS[0], Reverse(first_use(it)));
    let symbol = task.symbols().iter().filter(|it| uses(it) > 0).max_by_key(merit)?;
    let reuses = task.tensors().iter().all(|it| (it.elements() as f64) < steps(heaviest));
    Some((*symbol, reuses))
}

fn classes(task: &Task, ends: &[i64]) -> Option<Vec<Class>> {
    let (symbol, _) = cut_of(task)?;
    let ends = ends.iter().filter(|end| {
        **end >= symbol.low.max(1)
            && symbol.high > *end + *end / 2
            && (**end == 1 || **end > symbol.low + symbol.low / 2)
    });
    let mut low = symbol.low;
    let class = |high: &i64| {
        let cut = Symbol { low: std::mem::replace(&mut low, high + 1), high: *high, ..symbol };
        let narrowed =
            |size: Size| size.substituted(&|it| if it == symbol { cut } else { it }.into());
        let tensors = task.tensors().iter().map(|tensor| tensor.with_sizes(&narrowed)).collect();
        let narrow = Task::new(&task.name, tensors, task.arguments().to_vec()).ok()?;
        (narrow.symbols().len() == task.symbols().len())
            .then_some(Class { task: narrow, cut: Some(cut) })
    };
    ends.chain([&symbol.high]).map(class).collect()
}

/// Leaves a network of fixed sizes as it is.
pub(crate) fn split_by_size(network: &mut Network) {
    if network.tasks.iter().all(|task| task.symbols().is_empty()) {
        return;
    }
    let (mut tasks, mut numbers) = (Vec::new(), HashMap::new());
    let mut place = |Class { task, cut }: Class| {
        let number = *numbers.entry(task.identity()).or_insert_with(|| {
            tasks.push(Arc::new(task));
            tasks.len() - 1
        });
        (number, cut)
    };
    // Alternatives are compared by their times at the samples, so all of a piece's tasks need the same ranges.
    let reuses: Vec<bool> =
        network.tasks.iter().map(|task| cut_of(task).is_some_and(|(_, reuses)| reuses)).collect();
    let pieces = network.pieces.iter().filter_map(|piece| Some(piece.tasks()?.concat()));
    let heavy: BTreeSet<usize> =
        pieces.filter(|tasks| tasks.iter().any(|task| reuses[*task])).flatten().collect();
    let of_task = |(number, task): (usize, &Arc<Task>)| {
        let ends = if heavy.contains(&number) { HEAVY_ENDS } else { LIGHT_ENDS };
        let all = classes(task, ends)
            .unwrap_or_else(|| vec![Class { task: Task::clone(task), cut: None }]);
        all.into_iter().map(&mut place).collect()
    };
    let moved: Vec<Vec<(usize, Option<Symbol>)>> =
        network.tasks.iter().enumerate().map(of_task).collect();
    let split = |call: Call| match call.callee {
        Callee::Task(task) => {
            let class = |&(task, cut): &(usize, Option<Symbol>)| {
                let margins = cut.iter().flat_map(|cut| {
                    [
                        call.sizes[cut.number] - cut.low,
                        Size::from(cut.high) - call.sizes[cut.number],
                    ]
                });
                Call {
                    callee: Callee::Task(task),
                    only_if: margins.filter(|it| !it.is_at_least(0)).collect(),
                    ..call.clone()
                }
            };
            moved[task].iter().map(class).collect()
        }
        _ => vec![call],
    };
    for calls in network.pieces.iter_mut().flat_map(|piece| &mut piece.alternatives) {
        *calls = calls.drain(..).flat_map(split).collect();
    }
    for set in [&mut network.revised, &mut network.long_shots, &mut network.wasteful] {
        *set = set
            .iter()
            .flat_map(|task| &moved[*task])
            .map(|(task, _)| *task)
            .collect::<BTreeSet<_>>();
    }
    network.tasks = tasks;
}
