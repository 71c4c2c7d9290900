//! A model's inputs, with the shapes that the user gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tune_graph::{Graph, Port, Quantization, StateId, View, ensure, invalid};
use tune_ir::{Array, DType, Expr, Interval, Size};

use crate::error::{Refusal, Remedy};
use crate::options::ImportOptions;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    Fixed(i64),
    /// Open, with its name if it has one, and the range to use if the user gives none.
    Open {
        name: String,
        default: Option<Interval>,
    },
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dimension::Fixed(extent) => write!(f, "{extent}"),
            Dimension::Open { name, .. } => f.write_str(if name.is_empty() { "?" } else { name }),
        }
    }
}

/// An input as the file declares it.
pub(crate) struct Declaration {
    pub name: String,
    pub dtype: DType,
    /// `None` if even the rank is open.
    pub shape: Option<Vec<Dimension>>,
    pub quantization: Option<Quantization>,
}

impl Declaration {
    fn refusal(&self, fault: Remedy) -> Refusal {
        Refusal(invalid!("input `{}` has {}", self.name, self.describe()), Some(fault))
    }

    fn describe(&self) -> String {
        let dimensions = self.shape.iter().flatten().map(Dimension::to_string);
        match self.shape {
            Some(_) => format!("the shape [{}]", dimensions.collect::<Vec<_>>().join(", ")),
            None => "no shape".into(),
        }
    }
}

/// An extent as its user writes it.
fn spelled_range(Interval { low, high }: Interval) -> String {
    if low == high { low.to_string() } else { format!("{low}..{high}") }
}

/// A model's inputs in a graph, and what its outputs are for.
pub(crate) struct Boundary {
    /// One for each declaration.
    pub inputs: Vec<View>,
    /// By the name of the output that is its next value.
    states: Vec<(String, StateId)>,
}

/// Each dimension's range, with the name that it shares with others or else its own.
type Ranges = Vec<(String, Interval)>;

impl Boundary {
    /// Adds the inputs to a graph. A named dimension given for one input holds for the others.
    pub fn open(
        graph: &mut Graph,
        inputs: &[Declaration],
        outputs: &[String],
        options: &ImportOptions,
    ) -> Result<Boundary, Refusal> {
        graph.set_max_extent(options.max_extent);
        let names: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
        let mut given = options.input_shapes.keys().chain(options.input_values.keys());
        if let Some(name) = given.find(|name| !names.contains(&name.as_str())) {
            return Err(invalid!(
                "there is no input `{name}`; the model has `{}`",
                names.join("`, `")
            )
            .into());
        }
        let (sources, named) =
            (state_sources(&names, outputs, options)?, named_ranges(inputs, options)?);
        let ranges = inputs
            .iter()
            .map(|input| input.ranges(&named, options))
            .collect::<Result<Vec<_>, _>>()?;
        // Dimensions that only states have are their lengths, so the other inputs go first.
        let mut sizes = BTreeMap::new();
        for is_state in [false, true] {
            let own =
                ranges.iter().zip(&sources).filter(|(_, source)| source.is_some() == is_state);
            for (name, range) in own.flat_map(|(ranges, _)| ranges) {
                let key = (name, range.low, range.high);
                sizes.entry(key).or_insert_with(|| {
                    if is_state {
                        graph.state_length(name, *range)
                    } else {
                        graph.dimension(name, *range)
                    }
                });
            }
        }
        let mut boundary = Boundary { inputs: Vec::new(), states: Vec::new() };
        for ((input, ranges), source) in inputs.iter().zip(&ranges).zip(sources) {
            let shape: Vec<Size> =
                ranges.iter().map(|(name, range)| sizes[&(name, range.low, range.high)]).collect();
            let view = match (options.input_values.get(&input.name), source) {
                (Some(_), Some(_)) => Err(invalid!("it cannot be both a constant and state")),
                (Some(values), None) => constant(graph, input.dtype, &shape, values),
                (None, Some(output)) => {
                    graph.state(&input.name, (input.dtype, &shape), None).map(|(state, view)| {
                        boundary.states.push((output, state));
                        view
                    })
                }
                (None, None) => graph.input(Port {
                    quantization: input.quantization,
                    ..Port::new(&input.name, input.dtype, &shape)
                }),
            };
            boundary
                .inputs
                .push(view.map_err(|error| error.at(format!("input `{}`", input.name)))?);
        }
        Ok(boundary)
    }

    /// Makes a value an output, or the next value of a state.
    pub fn output(
        &self,
        graph: &mut Graph,
        name: &str,
        view: &View,
        quantization: Option<Quantization>,
    ) -> tune_graph::Result<()> {
        let mut states = self.states.iter().filter(|(output, _)| output == name).peekable();
        if states.peek().is_none() {
            graph
                .output(name, view)
                .map_err(|error| error.at(format!("output `{name}`")))?
                .quantization = quantization;
        }
        states.for_each(|(_, state)| graph.assign(*state, view));
        Ok(())
    }
}

/// For each input, the output that is its next value, if it is state.
fn state_sources(
    inputs: &[&str],
    outputs: &[String],
    options: &ImportOptions,
) -> tune_graph::Result<Vec<Option<String>>> {
    let mut sources = vec![None; inputs.len()];
    for [from, to] in &options.state {
        let filling = |name: &String| match from.split_once('*') {
            Some((start, end)) => Some(name.strip_prefix(start)?.strip_suffix(end)?.to_owned()),
            None => (name == from).then(String::new),
        };
        let matched: Vec<(&String, String)> =
            outputs.iter().filter_map(|name| Some((name, filling(name)?))).collect();
        ensure!(
            !matched.is_empty(),
            "no output is `{from}`; the model has `{}`",
            outputs.join("`, `")
        );
        for (output, filling) in matched {
            let wanted = to.replacen('*', &filling, 1);
            let position = inputs.iter().position(|name| *name == wanted);
            let position = position.ok_or_else(|| {
                let all = inputs.join("`, `");
                invalid!("`{output}` is state, but there is no input `{wanted}`; there are `{all}`")
            })?;
            let earlier = sources[position].replace(output.clone()).filter(|it| it != output);
            ensure!(earlier.is_none(), "the input `{wanted}` is the state of two outputs");
        }
    }
    Ok(sources)
}

/// The range of each named dimension that the user gave, by its name or in a shape.
fn named_ranges<'a>(
    inputs: &'a [Declaration],
    options: &'a ImportOptions,
) -> Result<BTreeMap<&'a str, Interval>, Refusal> {
    let open =
        inputs.iter().flat_map(|input| input.shape.iter().flatten()).filter_map(|dimension| {
            match dimension {
                Dimension::Open { name, .. } if !name.is_empty() => Some(name.as_str()),
                _ => None,
            }
        });
    let open: BTreeSet<&str> = open.collect();
    let mut named = BTreeMap::new();
    for (given, range) in &options.dims {
        let unspaced = |name: &str| name.split_whitespace().collect::<String>();
        let name = open
            .get(given.as_str())
            .or_else(|| open.iter().find(|it| unspaced(it) == unspaced(given)))
            .ok_or_else(|| match open.is_empty() {
                true => invalid!("there is no dimension `{given}`: the model's inputs name none"),
                false => invalid!(
                    "there is no dimension `{given}`; the model's inputs have `{}`",
                    Vec::from_iter(open.iter().copied()).join("`, `")
                ),
            })?;
        named.insert(*name, *range);
    }
    for input in inputs {
        let (Some(given), Some(declared)) = (options.input_shapes.get(&input.name), &input.shape)
        else {
            continue;
        };
        let mut fits = given.len() == declared.len();
        for (range, dimension) in given.iter().zip(declared) {
            match dimension {
                Dimension::Fixed(fixed) => fits &= Interval::point(*fixed) == *range,
                Dimension::Open { name, .. } if name.is_empty() => {}
                Dimension::Open { name, .. } => drop(named.insert(name, *range)),
            }
        }
        if !fits {
            let extents: Vec<String> = given.iter().copied().map(spelled_range).collect();
            return Err(input.refusal(Remedy::Unfit { given: format!("[{}]", extents.join(", ")) }));
        }
    }
    Ok(named)
}

impl Declaration {
    fn ranges(
        &self,
        named: &BTreeMap<&str, Interval>,
        options: &ImportOptions,
    ) -> Result<Ranges, Refusal> {
        let listed =
            options.input_values.get(&self.name).map(|values| Interval::point(values.len() as i64));
        let is_vector = self.shape.as_ref().is_some_and(|shape| shape.len() == 1);
        let range = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => Some(Interval::point(*extent)),
            Dimension::Open { name, default } => {
                named.get(name.as_str()).copied().or(listed.filter(|_| is_vector)).or(*default)
            }
        };
        let declared = || match &self.shape {
            Some(shape) => shape.iter().map(range).collect(),
            None => listed.map(|count| if count.low == 1 { Vec::new() } else { vec![count] }),
        };
        let Some(ranges) = options.input_shapes.get(&self.name).cloned().or_else(declared) else {
            let example: Vec<String> = self
                .shape
                .iter()
                .flatten()
                .map(|each| range(each).map_or("N".into(), spelled_range))
                .collect();
            return Err(self.refusal(Remedy::Missing {
                example: format!("{}:[{}]", self.name, example.join(",")),
            }));
        };
        let name = |axis: usize| match self.shape.as_ref().map(|shape| &shape[axis]) {
            Some(Dimension::Open { name, .. }) if !name.is_empty() => name.clone(),
            _ => format!("{}[{axis}]", self.name),
        };
        Ok(ranges.into_iter().enumerate().map(|(axis, range)| (name(axis), range)).collect())
    }
}

/// One value serves every element.
fn constant(
    graph: &mut Graph,
    dtype: DType,
    shape: &[Size],
    words: &[String],
) -> tune_graph::Result<View> {
    let literal = |word: &String| {
        let whole = match word.to_ascii_lowercase().as_str() {
            "true" => Some(1),
            "false" => Some(0),
            _ => word.parse::<i128>().ok(),
        };
        let (low, high) = if dtype.is_float() { (0, 0) } else { dtype.integer_range() };
        let literal = match dtype.is_float() {
            true => word.parse().ok().map(|value| Expr::Float(value, dtype)),
            false => {
                whole.filter(|it| (low..=high).contains(it)).map(|it| Expr::Int(it as i64, dtype))
            }
        };
        literal.ok_or_else(|| invalid!("`{word}` is no value of {dtype}"))
    };
    let literals = words.iter().map(literal).collect::<tune_graph::Result<Vec<_>>>()?;
    let count = literals.len() as i64;
    ensure!(
        count == 1 || shape.iter().product::<Size>() == count,
        "its shape is {shape:?}, but it was given {count} values"
    );
    let listed = graph.constant(Array::from_literals(dtype, &[count], &literals))?;
    if count == 1 { listed.only_element()?.broadcast(shape) } else { listed.reshape(shape) }
}
