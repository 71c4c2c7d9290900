//! Calls of other subgraphs, and resource variables.

use tune_graph::{Result, StateId, Turn, View, ensure, invalid};

use super::flatbuffer::{Field, Table};
use super::schema::{
    CallOnceOptions, IfOptions, Operator, SubGraph, Tensor, VarHandleOptions, WhileOptions,
};
use super::tensor::Operand;
use super::{Frame, Reader};

pub(super) const OPERATORS: &[(&str, &str)] = &[
    ("ASSIGN_VARIABLE", "A variable keeps its shape"),
    ("CALL_ONCE", "It only gives variables their first values"),
    ("IF", "Both branches give tensors of one type and rank"),
    ("READ_VARIABLE", ""),
    ("VAR_HANDLE", ""),
    ("WHILE", ""),
];

const MAX_NESTING: usize = 32;
/// How many nodes the calls of subgraphs may add up to.
const MAX_NODES: usize = 1_000_000;

#[derive(Clone)]
pub(super) struct Variable {
    value: View,
    /// Absent for one that each run writes before it reads it.
    state: Option<StateId>,
}

/// What passes into and out of a subgraph.
#[derive(Clone)]
enum Passed {
    Tensor(View),
    Handle(String),
}

/// The tensors among them.
fn tensors(passed: &[Passed]) -> Vec<View> {
    passed
        .iter()
        .filter_map(|it| if let Passed::Tensor(view) = it { Some(view.clone()) } else { None })
        .collect()
}

impl Reader<'_> {
    pub(super) fn control(&mut self, operator: &str, source: Table) -> Result<()> {
        let (inputs, outputs) = (source.ints(Operator::INPUTS)?, source.ints(Operator::OUTPUTS)?);
        let options = source.table(Operator::BUILTIN_OPTIONS)?;
        let given = inputs.iter().map(|it| self.passed(*it)).collect::<Result<Vec<_>>>()?;
        let results = match (operator, &given[..], &outputs[..]) {
            ("VAR_HANDLE", [], _) => {
                let [container, name] =
                    [VarHandleOptions::CONTAINER, VarHandleOptions::SHARED_NAME]
                        .map(|it| options.text(it));
                vec![Passed::Handle(
                    [container?, name?].join("/").trim_start_matches('/').to_owned(),
                )]
            }
            ("READ_VARIABLE", [Passed::Handle(name)], [result]) => {
                vec![Passed::Tensor(self.read_variable(name, *result)?)]
            }
            ("ASSIGN_VARIABLE", [Passed::Handle(name), Passed::Tensor(value)], _) => {
                let state = self.variables.get(name).and_then(|it| it.state);
                self.variables.insert(name.clone(), Variable { value: value.clone(), state });
                Vec::new()
            }
            ("CALL_ONCE", [], _) => self.initialise(options).map(|()| Vec::new())?,
            ("IF", [Passed::Tensor(condition), given @ ..], _) => {
                self.branch(options, condition, given)?
            }
            ("WHILE", _, _) => self.repeat(options, &given)?,
            _ if OPERATORS.iter().any(|it| it.0 == operator) => {
                return Err(invalid!("its inputs and outputs do not suit it"));
            }
            _ => return Err(invalid!("the operator is not supported")),
        };
        self.receive(&outputs, results)
    }

    fn passed(&mut self, tensor: i64) -> Result<Passed> {
        match self.frame.handles.get(&tensor) {
            Some(name) => Ok(Passed::Handle(name.clone())),
            None => Ok(Passed::Tensor(self.operand(tensor)?.view)),
        }
    }

    fn receive(&mut self, tensors: &[i64], values: Vec<Passed>) -> Result<()> {
        ensure!(
            tensors.len() == values.len(),
            "{} values are given for {} tensors",
            values.len(),
            tensors.len()
        );
        for (tensor, value) in tensors.iter().zip(values) {
            match value {
                Passed::Handle(name) => drop(self.frame.handles.insert(*tensor, name)),
                Passed::Tensor(view) => {
                    let encoding = self.encoding(*tensor)?;
                    ensure!(
                        view.dtype() == encoding.dtype,
                        "{} is given for a tensor of {}",
                        view.dtype(),
                        encoding.dtype
                    );
                    self.frame.values[*tensor as usize] = Some(Operand { view, encoding });
                }
            }
        }
        Ok(())
    }

    /// Reads the subgraph that a field of the options names.
    fn call(&mut self, options: Table, field: Field, given: &[Passed]) -> Result<Vec<Passed>> {
        let number = options.int(field)?;
        let subgraph = *self
            .subgraphs
            .get(number as usize)
            .ok_or_else(|| invalid!("there is no subgraph {number}"))?;
        let sources = subgraph.tables(SubGraph::OPERATORS)?;
        self.nodes_read += sources.len() + 1;
        ensure!(self.frame.depth < MAX_NESTING, "subgraphs nest over {MAX_NESTING} deep");
        ensure!(self.nodes_read <= MAX_NODES, "the model has over {MAX_NODES} nodes");
        let (inner, layer) =
            (Frame::new(subgraph, self.frame.depth + 1)?, self.graph.layer_names());
        let outer = std::mem::replace(&mut self.frame, inner);
        let read = || -> Result<Vec<Passed>> {
            self.receive(&subgraph.ints(SubGraph::INPUTS)?, given.to_vec())?;
            sources.into_iter().try_for_each(|source| self.run_node(source))?;
            subgraph.ints(SubGraph::OUTPUTS)?.into_iter().map(|it| self.passed(it)).collect()
        };
        let results = read();
        self.frame = outer;
        self.graph.begin_layer(&layer[0], &layer[1]);
        results
    }

    /// A variable that nothing has written starts as zeros.
    fn read_variable(&mut self, name: &str, result: i64) -> Result<View> {
        if !self.variables.contains_key(name) {
            ensure!(self.frame.depth == 0, "the variable `{name}` has no first value");
            let zeros = self
                .encoding(result)?
                .zero()?
                .broadcast(&self.tensor(result)?.ints(Tensor::SHAPE)?)?;
            self.keep(name, &zeros)?;
        }
        Ok(self.variables[name].value.clone())
    }

    fn keep(&mut self, name: &str, first: &View) -> Result<()> {
        let (state, value) = self.graph.state(name, (first.dtype(), first.shape()), Some(first))?;
        self.variables.insert(name.to_owned(), Variable { value, state: Some(state) });
        Ok(())
    }

    fn initialise(&mut self, options: Table) -> Result<()> {
        ensure!(self.frame.depth == 0, "only the main subgraph can have one");
        let before = self.variables.clone();
        self.call(options, CallOnceOptions::INIT_SUBGRAPH_INDEX, &[])?;
        for (name, Variable { value, .. }) in std::mem::replace(&mut self.variables, before) {
            if !self.variables.contains_key(&name) {
                self.keep(&name, &value)?;
            }
        }
        Ok(())
    }

    /// The tensors among some values, and then those of the variables of these names.
    fn with_variables(&self, values: &[Passed], names: &[String]) -> Vec<View> {
        [tensors(values), names.iter().map(|name| self.variables[name].value.clone()).collect()]
            .concat()
    }

    /// The reverse, for values like these. Other variables are forgotten, as they were made in a subgraph.
    fn without_variables(
        &mut self,
        views: Vec<View>,
        like: &[Passed],
        names: &[String],
    ) -> Vec<Passed> {
        let mut views = views.into_iter();
        let mut next = || views.next().expect("as many come back as went");
        let values = like
            .iter()
            .map(|it| if let Passed::Tensor(_) = it { Passed::Tensor(next()) } else { it.clone() })
            .collect();
        self.variables.retain(|name, _| names.contains(name));
        self.variables.values_mut().for_each(|variable| variable.value = next());
        values
    }

    fn branch(
        &mut self,
        options: Table,
        condition: &View,
        given: &[Passed],
    ) -> Result<Vec<Passed>> {
        let (holds, arms) = (
            self.graph.condition(condition)?,
            [IfOptions::ELSE_SUBGRAPH_INDEX, IfOptions::THEN_SUBGRAPH_INDEX],
        );
        if let Some(holds) = holds.fixed() {
            return self.call(options, arms[usize::from(holds != 0)], given);
        }
        let (before, mut branch) = (self.variables.clone(), self.graph.begin_branch(holds));
        let names: Vec<String> = before.keys().cloned().collect();
        let first = self.call(options, arms[1], given)?;
        let results = self.with_variables(&first, &names);
        self.graph.otherwise(&mut branch, &results)?;
        self.variables = before;
        let second = self.call(options, arms[0], given)?;
        let results = self.with_variables(&second, &names);
        let merged = self.graph.end_branch(branch, &results)?;
        Ok(self.without_variables(merged, &first, &names))
    }

    fn repeat(&mut self, options: Table, given: &[Passed]) -> Result<Vec<Passed>> {
        let goes_on = |reader: &mut Self, values: &[Passed]| {
            let results =
                tensors(&reader.call(options, WhileOptions::COND_SUBGRAPH_INDEX, values)?);
            results.into_iter().next().ok_or_else(|| invalid!("its condition gives no tensor"))
        };
        let names: Vec<String> = self.variables.keys().cloned().collect();
        let (first, initial, mut growing) =
            (goes_on(self, given)?, self.with_variables(given, &names), Vec::new());
        loop {
            let open = self.graph.begin_loop(None, Some(&first), &initial, growing)?;
            let carried = self.without_variables(open.carried(), given, &names);
            let next = self.call(options, WhileOptions::BODY_SUBGRAPH_INDEX, &carried)?;
            let turn = Turn {
                goes_on: Some(goes_on(self, &next)?),
                carried: self.with_variables(&next, &names),
                collected: Vec::new(),
            };
            match self.graph.restart_loop(&open, &turn) {
                Some(wider) => growing = wider,
                None => {
                    let last = self.graph.end_loop(open, &turn)?;
                    return Ok(self.without_variables(last, given, &names));
                }
            }
        }
    }

    /// Keeps each variable's last value for the next run.
    pub(super) fn commit_state(&mut self) -> Result<()> {
        for Variable { value, state } in self.variables.values() {
            state.iter().for_each(|state| self.graph.assign(*state, value));
        }
        for (tensor, state) in self.variable_tensors.take().unwrap_or_default() {
            let last = self.operand(tensor)?.view;
            self.graph.assign(state, &last);
        }
        self.graph.commit_state()
    }
}
