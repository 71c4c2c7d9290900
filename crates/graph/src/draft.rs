//! A task being cut out of the graph.

use std::collections::{BTreeMap, BTreeSet};

use tune_ir::limits::{MAX_DEPTH, MAX_TENSORS};
use tune_ir::{Expr, Size, Source, Symbol, Task, Tensor, TensorId};

use crate::classes::abstract_tensors;
use crate::dag::{Dag, Role, stage};
use crate::rewrite::{axes_in, exprs, loads, replace_loads, simplify};
use crate::{Index, Result, ensure};

/// Inlining stops at these, since each stage can deepen its reader and double its indices.
const MAX_INLINED_NODES: usize = 2048;
const MAX_INLINED_DEPTH: usize = MAX_DEPTH * 3 / 4;

/// A tensor of a draft.
#[derive(Clone)]
pub(crate) struct Entry {
    pub tensor: Tensor,
    /// The node that it is, or was made for.
    pub node: TensorId,
    pub role: Role,
    pub is_constant: bool,
    /// It stays a stage of its own.
    pub is_kept: bool,
}

/// Tensors that load each other by position, each after those that it reads. The last is the result.
#[derive(Clone)]
pub(crate) struct Draft {
    pub entries: Vec<Entry>,
}

impl Draft {
    /// Takes `root` and what it reads, as far back as the nodes that are arguments. With a
    /// `variant`, its second node is computed in place of its first.
    pub fn gather(
        dag: &Dag,
        root: TensorId,
        is_argument: &dyn Fn(TensorId) -> bool,
        variant: Option<(TensorId, TensorId)>,
    ) -> Result<Draft> {
        let chosen = |node| variant.filter(|(old, _)| *old == node).map_or(node, |(_, new)| new);
        let mut positions = BTreeMap::new();
        let mut entries = Vec::new();
        // Depth first, so that equal tasks list their tensors in one order.
        let mut pending = vec![root];
        while let Some(&node) = pending.last() {
            ensure!(
                entries.len() + pending.len() <= MAX_TENSORS,
                "with the constant expressions that it reads, it has over {MAX_TENSORS} tensors"
            );
            let (mut tensor, note) = (dag.tensors[chosen(node).0].clone(), dag.note(chosen(node)));
            if node != root && is_argument(node) {
                tensor.source = if note.data.is_some() { Source::Constant } else { Source::Input };
            }
            let reads = loads(&tensor);
            if let Some((read, _)) = reads.iter().find(|(read, _)| !positions.contains_key(read)) {
                pending.push(*read);
                continue;
            }
            tensor.renumber_loads(|read| positions[&read]);
            positions.insert(node, TensorId(entries.len()));
            let (role, is_constant) = (note.role, note.is_constant);
            entries.push(Entry { tensor, node, role, is_constant, is_kept: false });
            pending.pop();
        }
        Ok(Draft { entries })
    }

    pub fn varies(&self) -> bool {
        self.entries.iter().any(|entry| entry.tensor.varies())
    }

    /// Every load of a tensor, with the position of the stage that makes it.
    pub fn reads_of(&self, read: usize) -> Vec<(usize, Vec<Expr>)> {
        let mut found = Vec::new();
        for (reader, entry) in self.entries.iter().enumerate().skip(read + 1) {
            let matching = loads(&entry.tensor).into_iter().filter(|(tensor, _)| tensor.0 == read);
            found.extend(matching.map(|(_, indices)| (reader, indices.to_vec())));
        }
        found
    }

    /// Substitutes each elementwise stage that is loaded once into its reader, unless that would
    /// repeat its work, or move it from build time to run time.
    pub fn inline(&mut self) {
        for position in (0..self.entries.len()).rev() {
            let entry = &self.entries[position];
            let reads = self.reads_of(position);
            let ([(reader, indices)], Some(compute)) = (reads.as_slice(), entry.tensor.compute())
            else {
                continue;
            };
            let target = &self.entries[*reader];
            let is_free = entry.role == Role::Map
                && !entry.is_kept
                && target.role != Role::Anchor
                && entry.is_constant == target.is_constant
                && axes_in(indices).len() == target.tensor.axis_extents().len();
            if !is_free {
                continue;
            }
            let inlined = compute.body.substituted(indices);
            let depth = target.tensor.compute().map_or(0, |it| it.body.depth()) + inlined.depth();
            if inlined.size() <= MAX_INLINED_NODES && depth <= MAX_INLINED_DEPTH {
                let target = &mut self.entries[*reader].tensor;
                replace_loads(target, TensorId(position), |_| inlined.clone());
                self.remove(position);
            }
        }
    }

    /// Gives each constant that a stage would read across its loops a build-time copy in their
    /// order, with the stage's last axes innermost.
    pub fn arrange_constants(&mut self) {
        let mut position = 0;
        while position < self.entries.len() {
            match self.misarranged(position) {
                Some((read, indices, axes)) => self.arrange(position, read, &indices, &axes),
                None => position += 1,
            }
        }
    }

    /// A load of a constant, and the axes that it uses in the order that suits the stage.
    fn misarranged(&self, position: usize) -> Option<(TensorId, Vec<Expr>, Vec<usize>)> {
        let entry = &self.entries[position];
        let body = &entry.tensor.compute().filter(|_| !entry.is_constant)?.body;
        let (extents, rank) = (entry.tensor.axis_extents(), entry.tensor.shape.len());
        let sizes = entry.tensor.axis_sizes();
        let variable =
            loads(&entry.tensor).into_iter().filter(|(read, _)| !self.entries[read.0].is_constant);
        let shared: Vec<usize> = variable.flat_map(|(_, indices)| axes_in(indices)).collect();
        unguarded_loads(body).into_iter().find_map(|(read, indices)| {
            let mut axes = axes_in(indices);
            let is_column =
                |axis: &usize| axes.contains(axis) && (axis + 1 == rank || !shared.contains(axis));
            let columns: Vec<usize> = (0..rank).rev().take_while(is_column).collect();
            axes.sort_by_key(|axis| columns.contains(axis));
            let shape: Vec<i64> = axes.iter().map(|axis| extents[*axis]).collect();
            let in_order: Vec<Index> =
                axes.iter().map(|id| Index::axis(*id, extents[*id])).collect();
            let (constant, parsed) = (&self.entries[read.0], Index::parse_all(indices, &extents));
            let is_misarranged = constant.is_constant
                && !constant.tensor.dtype.is_packed()
                && !axes.is_empty()
                && axes.iter().all(|axis| !sizes[*axis].varies())
                && parsed.iter().all(Index::is_static)
                && shape.iter().map(|n| *n as f64).product::<f64>()
                    <= constant.tensor.elements() as f64
                && Index::flatten(&parsed, &constant.tensor.shape)
                    != Index::flatten(&in_order, &shape);
            is_misarranged.then(|| (read, indices.to_vec(), axes))
        })
    }

    fn arrange(&mut self, position: usize, read: TensorId, indices: &[Expr], axes: &[usize]) {
        let extents = self.entries[position].tensor.axis_extents();
        let shape: Vec<i64> = axes.iter().map(|axis| extents[*axis]).collect();
        let mut values = vec![Expr::index(0); extents.len()];
        for (new, old) in axes.iter().enumerate() {
            values[*old] = Expr::Axis(new);
        }
        let body = simplify(&Expr::Load(read, indices.to_vec()).substituted(&values), &shape);
        let original = &self.entries[read.0];
        let tensor = stage(original.tensor.dtype, Size::list(&shape), None, &[], body);
        let copy = Entry {
            tensor,
            node: original.node,
            role: Role::Map,
            is_constant: true,
            is_kept: false,
        };
        self.insert(position, copy);
        replace_loads(&mut self.entries[position + 1].tensor, read, |at| match at == indices {
            true => Expr::Load(TensorId(position), axes.iter().map(|id| Expr::Axis(*id)).collect()),
            false => Expr::Load(read, at),
        });
    }

    pub fn insert(&mut self, position: usize, new: Entry) {
        for entry in &mut self.entries[position..] {
            entry.tensor.renumber_loads(|id| TensorId(id.0 + usize::from(id.0 >= position)));
        }
        self.entries.insert(position, new);
    }

    /// Drops a tensor that nothing reads.
    fn remove(&mut self, position: usize) {
        self.entries.remove(position);
        for entry in &mut self.entries[position..] {
            entry.tensor.renumber_loads(|id| TensorId(id.0 - usize::from(id.0 > position)));
        }
    }

    /// The task, the node of each of its arguments, and the value of each of its symbols. The arguments
    /// are the inputs, then the constants, then the result.
    pub fn into_task(mut self, name: &str) -> Result<(Task, Vec<TensorId>, Vec<Size>)> {
        let result = self.entries.len() - 1;
        let scalars: BTreeSet<usize> =
            (0..=result).filter(|id| self.entries[*id].tensor.shape.is_empty()).collect();
        for scalar in scalars {
            self.give_one_axis(scalar);
        }
        let mut arguments: Vec<usize> =
            (0..result).filter(|id| self.entries[*id].tensor.compute().is_none()).collect();
        arguments.sort_by_key(|id| self.entries[*id].is_constant);
        arguments.push(result);
        let nodes = arguments.iter().map(|id| self.entries[*id].node).collect();

        let mut counts = BTreeMap::new();
        let mut named = |(position, entry): (usize, Entry)| {
            let kind = match (&entry.tensor.source, entry.role) {
                _ if position == result => "output",
                (Source::Input, _) => "input",
                (Source::Constant, _) => "constant",
                _ if entry.is_constant => "prepared",
                (_, Role::Map) => "mapped",
                _ => "reduced",
            };
            let count = counts.entry(kind).and_modify(|count| *count += 1).or_insert(0);
            let name = if *count == 0 { kind.into() } else { format!("{kind}{count}") };
            Tensor { name, ..entry.tensor }
        };
        let mut tensors: Vec<Tensor> =
            self.entries.into_iter().enumerate().map(&mut named).collect();
        let values = abstract_tensors(&mut tensors);
        let task = Task::new(name, tensors, arguments.into_iter().map(TensorId).collect())?;
        // The task drops a symbol that its formulas turn out not to need, and keeps the others' names.
        let value =
            |symbol: &Symbol| values[symbol.name[1..].parse::<usize>().expect("it is numbered")];
        let values = task.symbols().iter().map(value).collect();
        Ok((task, nodes, values))
    }

    /// Gives a scalar the shape `[1]`, so that every stage has a loop.
    fn give_one_axis(&mut self, position: usize) {
        let sizes = [vec![Size::ONE], self.entries[position].tensor.axis_sizes()].concat();
        let values = Index::axes(&Size::bounds(&sizes)).split_off(1);
        self.reshape(position, sizes.split_at(1), &values, |_| vec![0.into()]);
    }

    /// Gives a tensor new spatial and reduction loops. `values` are its old axes in terms of the
    /// new, and `reindex` gives a reader's new indices from its old ones.
    pub fn reshape(
        &mut self,
        position: usize,
        (shape, reduced): (&[Size], &[Size]),
        values: &[Index],
        reindex: impl Fn(Vec<Index>) -> Vec<Index>,
    ) {
        let tensor = &mut self.entries[position].tensor;
        match tensor.compute() {
            Some(compute) => {
                let op = compute.reduction.as_ref().map(|reduction| reduction.op);
                let body = simplify(
                    &compute.body.substituted(&exprs(values)),
                    &Size::bounds(&[shape, reduced].concat()),
                );
                *tensor = stage(tensor.dtype, shape.to_vec(), op, reduced, body);
            }
            None => *tensor = Tensor::new("", tensor.dtype, shape, tensor.source.clone()),
        }
        for reader in &mut self.entries[position + 1..] {
            let extents = reader.tensor.axis_extents();
            replace_loads(&mut reader.tensor, TensorId(position), |at| {
                let indices = reindex(Index::parse_all(&at, &extents));
                Expr::Load(TensorId(position), exprs(&indices))
            });
        }
    }
}

/// The loads that happen at every position, and so are in bounds at every position.
fn unguarded_loads(expr: &Expr) -> Vec<(TensorId, &[Expr])> {
    match expr {
        Expr::Load(tensor, indices) => vec![(*tensor, indices)],
        Expr::Select(condition, ..) => unguarded_loads(condition),
        _ => expr.children().flat_map(unguarded_loads).collect(),
    }
}
