//! If, Loop and Scan.

use std::collections::BTreeMap;

use tune_graph::{Loop, Result, Turn, View, ensure, invalid};
use tune_ir::{DType, Size};

use super::node::Node;
use super::value::{Items, Value};
use super::{Reader, Scope, proto};

pub(super) const OPERATORS: &[(&str, &str)] = &[
    (
        "If",
        "Both branches give tensors of one type and rank, unless the condition is known at build time",
    ),
    (
        "Loop",
        "Collected values have the same shape in every turn, and need a bound on the turns. \
         A carried sequence gains one tensor a turn, unless the count is fixed",
    ),
    ("Scan", "From opset 9"),
];

/// A loop that carries a sequence is written out, up to this many turns.
const MAX_UNROLLED_TURNS: i64 = 4096;

fn tensors(values: &[Value]) -> Result<Vec<View>> {
    values.iter().map(|value| value.tensor().cloned()).collect()
}

fn typed_like(values: &[Value], views: Vec<View>) -> Vec<Value> {
    values.iter().zip(views).map(|(value, view)| value.with(view)).collect()
}

impl<'a> Reader<'a> {
    pub(super) fn control(
        &mut self,
        operator: &str,
        node: &Node<'a>,
        outer: &Scope<'a, '_>,
    ) -> Result<Vec<Value>> {
        let results = match operator {
            "If" => self.branch(node, outer),
            "Loop" => self.repeat(node, outer),
            _ => self.scan(node, outer),
        };
        results.and_then(|results| {
            if operator == "If" { Ok(results) } else { node.check_attributes().map(|()| results) }
        })
    }

    /// Reads the graph in an attribute, and then goes back to the node's own layer.
    fn inner(
        &mut self,
        (node, outer): (&Node<'a>, &Scope<'a, '_>),
        name: &'static str,
        given: &[Value],
    ) -> Result<Vec<Value>> {
        let graph: &proto::Graph = node
            .required(name)?
            .graph
            .as_ref()
            .ok_or_else(|| invalid!("`{name}` is not a graph"))?;
        ensure!(
            graph.inputs.len() >= given.len(),
            "`{name}` takes {} values, not {}",
            graph.inputs.len(),
            given.len()
        );
        let values: BTreeMap<&str, Value> =
            graph.inputs.iter().map(|it| it.name.as_str()).zip(given.iter().cloned()).collect();
        let (arguments, layer) = (outer.arguments.clone(), self.graph.layer_names());
        let results = self.run_graph(
            graph,
            Scope {
                values,
                outer: Some(outer),
                arguments,
                opset: outer.opset,
                depth: outer.depth + 1,
            },
        )?;
        self.graph.begin_layer(&layer[0], &layer[1]);
        Ok(results)
    }

    fn branch(&mut self, node: &Node<'a>, outer: &Scope<'a, '_>) -> Result<Vec<Value>> {
        let holds =
            self.graph.condition(node.input(0)?).map_err(|error| error.at("the condition"))?;
        if let Some(holds) = holds.fixed() {
            return self.inner(
                (node, outer),
                if holds != 0 { "then_branch" } else { "else_branch" },
                &[],
            );
        }
        let mut branch = self.graph.begin_branch(holds);
        let first = self.inner((node, outer), "then_branch", &[])?;
        self.graph.otherwise(&mut branch, &tensors(&first)?)?;
        let second = self.inner((node, outer), "else_branch", &[])?;
        Ok(typed_like(&first, self.graph.end_branch(branch, &tensors(&second)?)?))
    }

    /// `body` gives a turn's condition, its carried values and then its collected ones.
    fn turns(
        &mut self,
        (count, goes_on): (Option<Size>, Option<&View>),
        initial: &[Value],
        body: impl Fn(&mut Self, &Loop, Vec<Value>) -> Result<(Option<View>, Vec<Value>)>,
    ) -> Result<Vec<Value>> {
        let mut growing = Vec::new();
        loop {
            let open = self.graph.begin_loop(count, goes_on, &tensors(initial)?, growing)?;
            let (goes_on, results) = body(self, &open, typed_like(initial, open.carried()))?;
            ensure!(
                results.len() >= initial.len(),
                "its body gives {} values, but carries {}",
                results.len(),
                initial.len()
            );
            let (carried, collected) = results.split_at(initial.len());
            let turn = Turn { goes_on, carried: tensors(carried)?, collected: tensors(collected)? };
            match self.graph.restart_loop(&open, &turn) {
                Some(wider) => growing = wider,
                None => return Ok(typed_like(&results, self.graph.end_loop(open, &turn)?)),
            }
        }
    }

    /// One turn of a `Loop`: its condition, and its other results.
    fn turn(
        &mut self,
        place: (&Node<'a>, &Scope<'a, '_>),
        number: Size,
        carried: &[Value],
    ) -> Result<(View, Vec<Value>)> {
        let [number, holds] = [View::of_size(number, DType::I64), View::scalar(1.0, DType::Bool)]
            .map(|it| Value::new(&mut self.graph, it));
        let mut results = self.inner(place, "body", &[&[number?, holds?], carried].concat())?;
        ensure!(
            results.len() > carried.len(),
            "its body gives {} values, but needs a condition and {} more",
            results.len(),
            carried.len()
        );
        Ok((results.remove(0).tensor()?.clone(), results))
    }

    fn repeat(&mut self, node: &Node<'a>, outer: &Scope<'a, '_>) -> Result<Vec<Value>> {
        let count = node.optional(0).map(|count| self.graph.turn_count(count)).transpose()?;
        let initial: Vec<Value> =
            (2..node.inputs.len()).map(|at| node.value(at).cloned()).collect::<Result<_>>()?;
        let (sequences, plain): (Vec<usize>, Vec<usize>) =
            (0..initial.len()).partition(|at| initial[*at].items().is_ok());
        let holds = node.optional(1).map_or(Ok(Size::ONE), |it| self.graph.condition(it))?;
        if let Some(count @ 1..=MAX_UNROLLED_TURNS) =
            count.and_then(Size::fixed).filter(|_| holds == 1 && !sequences.is_empty())
        {
            return self.unroll((node, outer), count, initial);
        }
        let is_empty = |at: &usize| {
            let items = initial[*at].items();
            matches!(items, Ok(Items::Listed(items)) if items.is_empty())
        };
        ensure!(
            sequences.iter().all(is_empty),
            "a sequence that a loop carries must start empty, unless the count is fixed"
        );
        let carried: Vec<Value> = plain.iter().map(|at| initial[*at].clone()).collect();
        // Without a first condition, the body's is ignored.
        let goes_on = node.optional(1).map(|_| View::of_size(holds, DType::I32));
        let mut results =
            self.turns((count, goes_on.as_ref()), &carried, |reader, open, carried| {
                let mut given = vec![Value::sequence(Items::Growing([].into())); initial.len()];
                plain.iter().zip(carried).for_each(|(at, value)| given[*at] = value);
                let (goes_on, results) = reader.turn((node, outer), open.turn(), &given)?;
                let added = |at: &usize| match results[*at].items()? {
                    Items::Growing(added) if added.len() == 1 => Ok(added[0].clone()),
                    _ => {
                        Err(invalid!("each turn must add one tensor to a sequence that it carries"))
                    }
                };
                let others = results[initial.len()..].iter().cloned().map(Ok);
                let all = plain
                    .iter()
                    .map(|at| Ok(results[*at].clone()))
                    .chain(sequences.iter().map(added))
                    .chain(others);
                Ok((Some(goes_on), all.collect::<Result<_>>()?))
            })?;
        let mut finals = initial.clone();
        for (at, value) in plain.iter().chain(&sequences).zip(results.drain(..initial.len())) {
            finals[*at] = if plain.contains(at) {
                value
            } else {
                Value::sequence(Items::Stacked(value.into()))
            };
        }
        Ok([finals, results].concat())
    }

    fn unroll(
        &mut self,
        place: (&Node<'a>, &Scope<'a, '_>),
        count: i64,
        mut carried: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let mut rows = Vec::new();
        for number in 0..count {
            let (goes_on, mut results) = self.turn(place, number.into(), &carried)?;
            rows.push(results.split_off(carried.len()));
            carried = results;
            match place
                .0
                .optional(1)
                .map_or(Ok(Size::ONE), |_| self.graph.condition(&goes_on))?
                .fixed()
            {
                Some(0) => break,
                Some(_) => {}
                None => {
                    return Err(invalid!(
                        "a loop of a fixed count that carries a sequence cannot stop on data"
                    ));
                }
            }
        }
        for column in 0..rows[0].len() {
            let parts =
                rows.iter().map(|row| row[column].tensor().cloned()).collect::<Result<Vec<_>>>()?;
            carried.push(rows[0][column].with(self.graph.stack(&parts, 0)?));
        }
        Ok(carried)
    }

    fn scan(&mut self, node: &Node<'a>, outer: &Scope<'a, '_>) -> Result<Vec<Value>> {
        ensure!(node.opset >= 9, "the Scan of opset {} is not supported", node.opset);
        let inputs: Vec<Value> =
            (0..node.inputs.len()).map(|at| node.value(at).cloned()).collect::<Result<_>>()?;
        let count = node.required("num_scan_inputs")?.int;
        ensure!((1..=inputs.len() as i64).contains(&count), "num_scan_inputs is {count}");
        let (initial, scanned) = inputs.split_at(inputs.len() - count as usize);
        let [axes_in, ways_in, axes_out, ways_out] = [
            "scan_input_axes",
            "scan_input_directions",
            "scan_output_axes",
            "scan_output_directions",
        ]
        .map(|name| node.ints(name).unwrap_or_default());
        let listed = |list: &[i64], position: usize| list.get(position).copied().unwrap_or(0);
        let forwards =
            |x: View, way: i64| if way == 0 { Ok(x) } else { x.python_slice(0, -1, i64::MIN, -1) };
        let rows = |(position, value): (usize, &Value)| {
            forwards(
                value.tensor()?.move_axis(listed(&axes_in, position), 0)?,
                listed(&ways_in, position),
            )
        };
        let rows: Vec<View> = scanned.iter().enumerate().map(rows).collect::<Result<_>>()?;
        let length = rows[0].shape()[0];
        for other in &rows {
            self.graph.require_equal(length, other.shape()[0], || {
                format!("it scans {length} rows of one input and {} of another", other.shape()[0])
            })?;
        }
        let mut results =
            self.turns((Some(length), None), initial, |reader, open, mut given| {
                for (value, rows) in scanned.iter().zip(&rows) {
                    given.push(value.with(rows.pick_nearest(0, open.turn())?));
                }
                Ok((None, reader.inner((node, outer), "body", &given)?))
            })?;
        for (position, value) in results[initial.len()..].iter_mut().enumerate() {
            *value = value.with(
                forwards(value.view.clone(), listed(&ways_out, position))?
                    .move_axis(0, listed(&axes_out, position))?,
            );
        }
        Ok(results)
    }
}
