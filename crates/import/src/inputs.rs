//! A model's inputs, with the shapes that the user gives them.

use std::collections::BTreeMap;
use std::fmt;

use tune_graph::{Graph, Port, Quantization, View, invalid};
use tune_ir::DType;

use crate::error::{Refusal, ShapeFault};
use crate::options::ImportOptions;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    Fixed(i64),
    /// Open, with its name if it has one, and the extent to use if the user gives none.
    Open {
        name: String,
        default: Option<i64>,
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
    fn refusal(&self, fault: ShapeFault) -> Refusal {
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

/// Adds the inputs to a graph. A named dimension given for one input holds for the others.
pub(crate) fn declare(
    graph: &mut Graph,
    inputs: &[Declaration],
    options: &ImportOptions,
) -> Result<Vec<View>, Refusal> {
    let names: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
    if let Some(name) = options.input_shapes.keys().find(|name| !names.contains(&name.as_str())) {
        let names = names.join("`, `");
        return Err(invalid!("there is no input `{name}`; the model has `{names}`").into());
    }
    let mut named = BTreeMap::new();
    for input in inputs {
        let (Some(given), Some(declared)) = (options.input_shapes.get(&input.name), &input.shape)
        else {
            continue;
        };
        let mut fits = given.len() == declared.len();
        for (extent, dimension) in given.iter().zip(declared) {
            match dimension {
                Dimension::Fixed(fixed) => fits &= fixed == extent,
                Dimension::Open { name, .. } if name.is_empty() => {}
                Dimension::Open { name, .. } => drop(named.insert(name, *extent)),
            }
        }
        if !fits {
            return Err(input.refusal(ShapeFault::Unfit { given: given.clone() }));
        }
    }

    let add = |input: &Declaration| {
        let extent = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => Some(*extent),
            Dimension::Open { name, default } => named.get(name).copied().or(*default),
        };
        let declared = || input.shape.as_ref()?.iter().map(extent).collect();
        let Some(shape) = options.input_shapes.get(&input.name).cloned().or_else(declared) else {
            let example = input
                .shape
                .iter()
                .flatten()
                .map(|each| extent(each).map_or("N".into(), |n| n.to_string()));
            let example = format!("{}:[{}]", input.name, example.collect::<Vec<_>>().join(","));
            return Err(input.refusal(ShapeFault::Missing { example }));
        };
        let port = Port {
            quantization: input.quantization,
            ..Port::new(&input.name, input.dtype, &shape)
        };
        graph.input(port).map_err(|error| error.at(format!("input `{}`", input.name)).into())
    };
    inputs.iter().map(add).collect()
}
