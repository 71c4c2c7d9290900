//! What TVM can dump but the shared dumps do not show, and what it never would.

use serde_json::{Map, Value, json};
use tune_ir::{Array, DType, Task, evaluate};
use tune_tvm::{DumpError, read_dump};

/// A table under construction, whose indices have one type.
struct Table {
    nodes: Vec<Value>,
    index_type: &'static str,
}

impl Table {
    fn new(index_type: &'static str) -> Table {
        Table { nodes: vec![json!({"type_key": ""})], index_type }
    }

    fn push(&mut self, node: Value) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn node(&mut self, kind: &str, dtype: &str, children: &[(&str, usize)]) -> usize {
        let mut attrs: Map<_, _> =
            children.iter().map(|(k, v)| (k.to_string(), json!(v.to_string()))).collect();
        attrs.insert("dtype".into(), json!(dtype));
        attrs.insert("name".into(), json!("n"));
        self.push(json!({"type_key": kind, "attrs": attrs}))
    }

    fn list(&mut self, items: &[usize]) -> usize {
        self.push(json!({"type_key": "Array", "data": items}))
    }

    fn index(&mut self, value: usize) -> usize {
        self.node("IntImm", self.index_type, &[("value", value)])
    }

    /// The variable, and a list of its one axis.
    fn axis(&mut self, min: usize, extent: usize) -> (usize, usize) {
        let var = self.node("tir.Var", self.index_type, &[]);
        let dom = self.node("Range", "", &[("min", min), ("extent", extent)]);
        let axis = self.node("tir.IterVar", "", &[("var", var), ("dom", dom)]);
        (var, self.list(&[axis]))
    }

    /// `y[i: 3]` from `x[8]`, given the tensor `x` and the variable `i`. Node 1 is `y`.
    fn task(
        mut self,
        body: impl FnOnce(&mut Table, usize, usize) -> usize,
    ) -> Result<Task, DumpError> {
        let y = self.node("Tensor", "float32", &[]);
        let (zero, three, eight) = (self.index(0), self.index(3), self.index(8));
        let shape = self.list(&[eight]);
        let placeholder = self.node("PlaceholderOp", "float32", &[("shape", shape)]);
        let x = self.node("Tensor", "float32", &[("op", placeholder)]);
        let (i, axis) = self.axis(zero, three);
        let body = body(&mut self, x, i);
        let body = self.list(&[body]);
        let op = self.node("ComputeOp", "", &[("axis", axis), ("body", body), ("attrs", 0)]);
        self.nodes[y]["attrs"]["op"] = json!(op.to_string());
        let root = self.list(&[x, y]);
        let tasks = read_dump(&protocol_3(&json!({"root": root, "nodes": self.nodes}).to_string()));
        tasks.map(|tasks| Task::clone(&tasks[0].task))
    }

    fn load(&mut self, tensor: usize, index: usize) -> usize {
        let indices = self.list(&[index]);
        self.node("tir.ProducerLoad", "float32", &[("producer", tensor), ("indices", indices)])
    }

    /// Reduces `x[k]` for k from `i`, over `extent` terms.
    fn reduce(&mut self, kind: &str, x: usize, i: usize, extent: usize) -> usize {
        let (k, axis) = self.axis(i, extent);
        let (a, b) = (self.node("tir.Var", "float32", &[]), self.node("tir.Var", "float32", &[]));
        let result = self.node(kind, "float32", &[("a", a), ("b", b)]);
        let zero = self.node("FloatImm", "float32", &[("value", 0)]);
        let parts = [("lhs", a), ("rhs", b), ("result", result), ("identity_element", zero)];
        let parts = parts.map(|(name, node)| (name, self.list(&[node])));
        let (combiner, term) = (self.node("tir.CommReducer", "", &parts), self.load(x, k));
        let (source, always) = (self.list(&[term]), self.node("IntImm", "bool", &[("value", 1)]));
        let fields =
            [("axis", axis), ("combiner", combiner), ("source", source), ("condition", always)];
        self.node("tir.Reduce", "float32", &fields)
    }
}

/// `[SearchTask]`, as Python 3.7 pickles it.
fn protocol_3(table: &str) -> Vec<u8> {
    let text =
        |text: &str| [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat();
    let new =
        |class: &str| [b"ctvm\n_new_object\nq\x01ctvm\n", class.as_bytes(), b"\n\x85R}"].concat();
    let dag = [new("ComputeDAG"), text("tensors"), text(table), b"sb".to_vec()].concat();
    let state = [text("compute_dag"), dag, text("workload_key"), text("[\"key\"]")].concat();
    [&b"\x80\x03]"[..], &new("SearchTask"), b"(", &state, b"uba."].concat()
}

#[test]
fn reductions_may_start_and_end_where_an_axis_says() {
    for index_type in ["int32", "int64"] {
        let task = Table::new(index_type).task(|table, x, i| {
            let two = table.index(2);
            let extent = table.node("tir.Add", index_type, &[("a", i), ("b", two)]);
            table.reduce("tir.Add", x, i, extent)
        });
        let task = task.unwrap();
        assert!(!task.to_string().contains("int64"), "{task}");
        let powers = Array::from_f64(DType::F32, &[8], (0..8).map(|bit| f64::from(1 << bit)));
        let sums = [0b11, 0b1110, 0b111100].map(f64::from);
        assert_eq!(evaluate(&task, &[powers]), [Array::from_f64(DType::F32, &[3], sums)]);
    }
}

#[test]
fn what_cannot_be_a_task_is_refused_with_its_cause() {
    type Body = fn(&mut Table, usize, usize) -> usize;
    let cases: [(Body, &str); 7] = [
        (|table, _, i| table.load(1, i), "a tensor reads itself"),
        (|table, x, _| table.load(x, 9999), "there is no node 9999"),
        (|table, _, _| table.node("tir.Var", "float32", &[]), "tasks need fixed shapes"),
        (|table, _, _| table.node("tir.Ramp", "float32x4", &[]), "float32x4 is not supported"),
        (|table, x, i| table.reduce("tir.Sub", x, i, 3), "only plain sums"),
        (
            |table, _, _| table.node("tir.Cast", "float32", &[("value", table.nodes.len())]),
            "nests more than",
        ),
        (
            |table, _, i| {
                (0..60)
                    .fold(i, |half, _| table.node("tir.Add", "int32", &[("a", half), ("b", half)]))
            },
            "more than 100000 nodes",
        ),
    ];
    for (body, cause) in cases {
        let error = Table::new("int32").task(body).unwrap_err().to_string();
        assert!(error.starts_with("task 0: ") && error.contains(cause), "{error}");
    }
}
