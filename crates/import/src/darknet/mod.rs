//! Darknet's `.cfg` and `.weights`.

mod config;
mod heads;
mod layers;
mod weights;

use std::path::Path;

use tune_graph::{Graph, Result, View, ensure, invalid};
use tune_ir::{DType, Interval};

use self::config::Section;
pub(crate) use self::layers::operators;
use self::weights::Weights;
use crate::error::{Refusal, Remedy};
use crate::file::read_file;
use crate::inputs::{Boundary, Declaration, Dimension};
use crate::options::ImportOptions;
use crate::unsupported::Unsupported;

const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// Keys that change what a layer computes, and that are not read. All others are for training.
const REFUSED_KEYS: &[&str] = &[
    "antialiasing",
    "binary",
    "coordconv",
    "dontload",
    "dontloadscales",
    "flipped",
    "maxpool_depth",
    "numload",
    "reverse",
    "share_index",
    "tree",
    "weights_type",
    "xnor",
];

/// A network as far as it has been read. Images are `[batch, channel, height, width]`.
struct Builder<'a> {
    graph: Graph,
    weights: Weights<'a>,
    input: View,
    /// The result of each layer so far.
    layers: Vec<View>,
    /// Each detection head's name and rows.
    heads: Vec<(String, View)>,
}

pub(crate) fn read(path: &Path, options: &ImportOptions) -> std::result::Result<Graph, Refusal> {
    let sections = config::parse(&String::from_utf8_lossy(&read_file(path, MAX_CONFIG_BYTES)?))?;
    let starts_well = |(net, layers): &(&Section, &[Section])| {
        matches!(&*net.kind, "net" | "network") && !layers.is_empty()
    };
    let (net, sections) = (sections.split_first().filter(starts_well))
        .ok_or_else(|| invalid!("it must hold a [net] section, and then layers"))?;
    let (mut steps, mut unsupported) = (Vec::new(), Unsupported::default());
    for section in sections {
        match layers::find(&section.kind) {
            Some(build) => steps.push((section, build)),
            None => {
                unsupported.add(format!("[{}]", section.kind), format!("line {}", section.line))
            }
        }
    }
    unsupported.check()?;

    let place = |section: &Section| format!("[{}] at line {}", section.kind, section.line);
    let mut graph = Graph::default();
    let declaration = input_declaration(net).map_err(|error| error.at(place(net)))?;
    let cuts = options.cuts() || !options.state.is_empty();
    if cuts {
        return Err(invalid!("a Darknet model cannot be cut, and has no state").into());
    }
    let input = Boundary::open(&mut graph, &[declaration], &[], options)?.inputs.remove(0);
    if input.elements() == 0 {
        let fault = Remedy::Unfit { given: format!("{:?}", input.shape()) };
        return Err(Refusal(invalid!("the image must not be empty"), Some(fault)));
    }
    let weights = Weights::open(options.weights.as_deref())?;
    let mut builder = Builder { graph, weights, input, layers: Vec::new(), heads: Vec::new() };
    for (section, build) in steps {
        builder.add(section, build).map_err(|error| error.at(place(section)))?;
    }
    Ok(builder.finish()?)
}

/// The input is one image whatever the training batch, and a given shape may resize it.
fn input_declaration(net: &Section) -> Result<Declaration> {
    let open = |name: &str, default| Dimension::Open {
        name: name.into(),
        default: Some(Interval::point(default)),
    };
    let shape = vec![
        open("batch", 1),
        Dimension::Fixed(net.positive("channels", 0)?),
        open("height", net.positive("height", 0)?),
        open("width", net.positive("width", 0)?),
    ];
    Ok(Declaration {
        name: "input".into(),
        dtype: DType::F32,
        shape: Some(shape),
        quantization: None,
    })
}

impl Builder<'_> {
    fn add(&mut self, section: &Section, build: layers::Build) -> Result<()> {
        for key in REFUSED_KEYS {
            ensure!(
                matches!(section.text(key)?, None | Some("0" | "none")),
                "`{key}` is not supported"
            );
        }
        self.graph.begin_layer(&self.layer_name(section), &section.kind);
        let x = self.layers.last().unwrap_or(&self.input).clone();
        let result = build(self, section, &x)?;
        ensure!(result.elements() != 0, "its result has the shape {:?}", result.shape());
        self.layers.push(self.graph.untangle(result)?);
        Ok(())
    }

    fn layer_name(&self, section: &Section) -> String {
        format!("{}_{}", section.kind, self.layers.len())
    }

    /// The results of the layers that a key lists, counted back from here if negative.
    fn earlier(&self, section: &Section, key: &str) -> Result<Vec<View>> {
        let numbers = section.integers(key)?;
        ensure!(!numbers.is_empty(), "`{key}` is missing");
        let result = |number: i64| {
            let position = if number < 0 { self.layers.len() as i64 + number } else { number };
            let found = self.layers.get(position as usize).cloned();
            found.ok_or_else(|| invalid!("`{key}` names layer {number}, which is not before it"))
        };
        numbers.into_iter().map(result).collect()
    }

    /// The outputs are the heads, or else the last layer, as a vector if it has one pixel.
    fn finish(mut self) -> Result<Graph> {
        self.weights.finish()?;
        if let (Some(last), true) = (self.layers.last(), self.heads.is_empty()) {
            self.heads.push(("output".into(), last.squeeze(&[2, 3]).unwrap_or(last.clone())));
        }
        for (name, rows) in &self.heads {
            self.graph.output(name, rows)?;
        }
        Ok(self.graph)
    }
}
