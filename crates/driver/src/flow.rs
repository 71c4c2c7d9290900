//! A network's control steps and its calls, as the actions of a library's run.

use std::collections::BTreeMap;

use tune_graph::{Control, Network, Origin};
use tune_ir::Size;
use tune_loader::{Dimension, Port};
use tune_toolchain::{Action, Flow, Place};

#[derive(Default)]
pub(crate) struct FlowBuilder {
    actions: Vec<Action>,
    /// The position of each label among the actions, and the label of each jump.
    labels: BTreeMap<usize, usize>,
    jumps: Vec<(usize, usize)>,
}

impl FlowBuilder {
    /// `places` are those of its buffers.
    pub fn control(&mut self, control: &Control, places: &[Place]) {
        let action = match control.clone() {
            Control::Set { symbol, value, what } => Action::Set { symbol, value, what },
            Control::Read { symbol, what } => Action::Read { symbol, from: places[0], what },
            Control::Require { smaller, larger, fault, is_of_inputs } => {
                Action::Require { smaller, larger, fault, is_of_inputs }
            }
            Control::Copy { offset, bytes } => {
                Action::Copy { from: places[0], to: places[1], offset, bytes }
            }
            Control::JumpUnless { condition, label } => {
                self.jumps.push((self.actions.len(), label));
                Action::JumpUnless { condition, to: 0 }
            }
            Control::Label(label) => {
                self.labels.insert(label, self.actions.len());
                return;
            }
        };
        self.actions.push(action);
    }

    /// Launches the calls from `first` on, each with its work, unless one of `only_if` is negative.
    pub fn launch(&mut self, only_if: &[Size], first: usize, works: Vec<[Size; 3]>) {
        let to = self.actions.len() + only_if.len() + works.len();
        self.actions.extend(
            only_if.iter().map(|condition| Action::JumpUnless { condition: *condition, to }),
        );
        self.actions.extend((first..).zip(works).map(|(call, work)| Action::Launch { call, work }));
    }

    pub fn finish(mut self, network: &Network) -> Flow {
        for (position, label) in self.jumps {
            if let Action::JumpUnless { to, .. } = &mut self.actions[position] {
                *to = self.labels[&label];
            }
        }
        Flow {
            symbols: network
                .symbols
                .iter()
                .map(|it| (it.symbol, it.origin == Origin::State))
                .collect(),
            input_shapes: network.inputs.iter().map(tune_graph::Port::sizes).collect(),
            output_shapes: network.outputs.iter().map(tune_graph::Port::sizes).collect(),
            actions: self.actions,
        }
    }
}

/// A network's input or output, as its library describes it. `example` gives a size's usual value.
pub(crate) fn described(port: &tune_graph::Port, example: impl Fn(Size) -> i64) -> Port {
    let dimension = |size: &Size| {
        size.varies().then(|| Dimension {
            name: size.to_string(),
            low: size.range().low.max(0),
            example: example(*size),
        })
    };
    Port {
        varying: port.varying.iter().map(dimension).collect(),
        quantization: port.quantization.map(|it| (it.scale, it.zero_point)),
        ..Port::new(&port.name, port.dtype, &port.shape)
    }
}
