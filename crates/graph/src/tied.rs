//! Embeddings that a model both looks up and multiplies by.
//!
//! Such a table is stored once, so the product cannot pack it. It lies in panels of rows from the start,
//! which suit the product, and the lookup reads across them.

use std::collections::BTreeSet;

use tune_ir::{Array, BinaryOp, Expr, Size, Source, Tensor, TensorId};

use crate::dag::{Dag, Role};
use crate::rewrite::loads;

/// A smaller table may as well be stored twice.
const MIN_BYTES: usize = 1 << 20;
/// Two of the widest vectors, and a warp.
const PANEL: usize = 32;

/// The large tables that are read at indices from data and by sums of products, and whose order no step needs.
pub(crate) fn tied_tables(dag: &Dag) -> BTreeSet<TensorId> {
    let [mut looked_up, mut multiplied, mut whole] = [const { BTreeSet::new() }; 3];
    for (tensor, note) in dag.tensors.iter().zip(&dag.notes) {
        for (read, at) in loads(tensor) {
            if at.iter().any(Expr::reads_tensor) {
                looked_up.insert(read);
            } else if note.role == Role::Anchor {
                multiplied.insert(read);
            }
        }
        whole.extend(note.step.iter().flat_map(|step| &step.operands));
    }
    let is_large = |node: &TensorId| {
        let note = dag.note(*node);
        !note.is_output && note.data.as_ref().is_some_and(|it| it.data.len() >= MIN_BYTES)
    };
    (&(&looked_up & &multiplied) - &whole).into_iter().filter(is_large).collect()
}

/// Stores `[row, column]` as `[row / PANEL, column, row % PANEL]`, if the table has such a shape.
pub(crate) fn store_in_panels(dag: &mut Dag, table: TensorId) {
    let (tensor, panel) = (&dag.tensors[table.0], PANEL as i64);
    let (&[rows, columns], Some(array)) = (&tensor.shape[..], &dag.note(table).data) else {
        return;
    };
    if rows % panel != 0 || tensor.dtype.is_packed() {
        return;
    }
    let (width, shape) = (tensor.dtype.bytes(), [rows / panel, columns, panel]);
    let (row_bytes, mut data) = (columns as usize * width, Vec::with_capacity(array.data.len()));
    for block in array.data.chunks(PANEL * row_bytes) {
        for column in (0..row_bytes).step_by(width) {
            block.chunks(row_bytes).for_each(|row| data.extend(&row[column..column + width]));
        }
    }
    dag.notes[table.0].data =
        Some(Array { dtype: tensor.dtype, shape: shape.into(), data: data.into() });
    dag.tensors[table.0] =
        Tensor::new(&tensor.name, tensor.dtype, &Size::list(&shape), Source::Constant);
    for reader in &mut dag.tensors[table.0..] {
        let Source::Compute(compute) = &mut reader.source else { continue };
        compute.body = compute.body.rewrite(&mut |expr| match expr {
            Expr::Load(read, at) if read == table => {
                let [block, within] = [BinaryOp::FloorDiv, BinaryOp::FloorMod]
                    .map(|op| at[0].clone().binary(op, Expr::index(panel)));
                Expr::Load(read, vec![block, at[1].clone(), within])
            }
            other => other,
        });
    }
}
