//! Which tensors are tables, and how a table is written.

use tune_ir::{DType, Expr, Table, Task};

fn task(tensor: &str) -> Task {
    format!("task t  input x: float32[3]  output {tensor}").parse().unwrap()
}

fn table_of(tensor: &str) -> Option<Table> {
    let task = task(tensor);
    task.table(task.outputs().next()?).map(|table| Table::clone(table))
}

#[test]
fn a_table_has_one_form_however_it_is_written() {
    let rows = [[1.0, 0.0, -1.0], [0.5, 0.5, 2.0]];
    let table =
        Table::new(&[2, 3], |at| Expr::Float(rows[at[0] as usize][at[1] as usize], DType::F32));
    let by_rows =
        "y[i: 2, j: 3] = if i == 0 then (if j == 0 then 1.0 else if j == 1 then 0.0 else -1.0)
        else if j == 0 then 0.5 else if j == 1 then 0.5 else 2.0";
    let by_entries = "y[i: 2, j: 3] = if i % 2 == 1 and j % 3 == 2 then 2.0
        else if i % 2 == 1 then 0.5 else float32(1 - j)";
    assert_eq!(table_of(by_rows).as_ref(), Some(&table));
    assert_eq!(table_of(by_entries).as_ref(), Some(&table));
    assert_eq!(task(by_rows).tensors()[0].compute().unwrap().body, table.expr());
    assert!(table.has_zeros());
    assert!(
        !table_of("y[i: 3] = if i == 0 then 4 else if i == 1 then 5 else 7").unwrap().has_zeros()
    );
}

#[test]
fn masks_loads_sums_and_large_tensors_are_not_tables() {
    for tensor in [
        "y[i: 3] = float32(i)",
        "y[i: 3, j: 3] = if j <= i then 0.0 else -inf",
        "y[i: 3] = if i == 0 then 1.0 else if i == 1 then x[i] else 0.0",
        "y[i: 3] = sum(k: 3; if i == 0 then 1.0 else if k == 1 then 2.0 else 0.0)",
        "y[i: 65] = if i == 0 then 1.0 else if i == 1 then 2.0 else 0.0",
    ] {
        assert_eq!(table_of(tensor), None, "{tensor}");
    }
}
