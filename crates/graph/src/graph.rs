//! A network under construction: every operator adds tensor expressions to one graph.

use std::sync::Arc;

use tune_ir::{Array, BinaryOp, DType, Expr, ReduceOp, Size, Source, Tensor, TensorId};

use crate::bookkeeping::Flow;
use crate::dag::{Action, Dag, Layer, Note, Role, Step, stage};
use crate::fold::Folder;
use crate::layout::{Order, lay_out};
use crate::lower::Model;
use crate::rewrite::{exprs, is_aligned, loads};
use crate::{Extent, Index, Mix, Narrowable, Network, Port, Result, View, check_shape, ensure};

/// Bounds the time that an unrolled or crafted model takes to import.
const MAX_EXPRESSIONS: usize = 500_000;

/// The loops of a node to be added.
pub(crate) struct Loops {
    pub shape: Vec<Size>,
    pub reduction: Option<(ReduceOp, Vec<Size>)>,
    pub role: Role,
    pub order: Order,
}

impl Loops {
    pub fn map(shape: &[impl Extent], order: Order) -> Loops {
        Loops { shape: Size::list(shape), reduction: None, role: Role::Map, order }
    }

    pub fn anchor(
        shape: &[impl Extent],
        op: ReduceOp,
        reduced: &[impl Extent],
        order: Order,
    ) -> Loops {
        Loops {
            shape: Size::list(shape),
            reduction: Some((op, Size::list(reduced))),
            role: Role::Anchor,
            order,
        }
    }
}

type Body<'a> = Box<dyn FnOnce(&[Index]) -> Expr + 'a>;

/// Inputs, constants and what operators compute from them. [`Graph::finish`] makes the network.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) dag: Dag,
    pub(crate) inputs: Vec<(Port, TensorId)>,
    pub(crate) outputs: Vec<(Port, TensorId)>,
    pub(crate) folder: Folder,
    pub(crate) flow: Flow,
    pub(crate) layer: Arc<Layer>,
    is_layer_revised: bool,
}

impl Graph {
    /// Names the nodes that follow, for profiles and errors.
    pub fn begin_layer(&mut self, name: &str, operator: &str) {
        let operator = operator.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
        self.layer = Arc::new(Layer {
            name: name.into(),
            operator: operator.to_lowercase(),
            is_half: false,
        });
        self.is_layer_revised = false;
    }

    /// What [`Graph::begin_layer`] was last given.
    pub fn layer_names(&self) -> [String; 2] {
        [self.layer.name.clone(), self.layer.operator.clone()]
    }

    /// Says that the model has this layer in float16, so that its products may be too.
    pub fn mark_half(&mut self) {
        Arc::make_mut(&mut self.layer).is_half = true;
    }

    /// Says that a release computed the rest of this layer in another way, which was wrong or slow.
    /// That release's logs then lack the tasks around it: see [`Network::revised`](crate::Network).
    pub fn mark_revised(&mut self) {
        self.is_layer_revised = true;
    }

    /// The network in the model's own types.
    pub fn finish(self) -> Result<Network> {
        self.close().network(&Mix::default())
    }

    /// Ends the construction. What is left can make networks in any types.
    pub fn close(self) -> Narrowable {
        Narrowable::new(Model {
            dag: self.dag,
            inputs: self.inputs,
            outputs: self.outputs,
            symbols: self.flow.symbols,
        })
    }

    pub fn input(&mut self, port: Port) -> Result<View> {
        let is_empty = check_shape(&port.sizes())? == 0;
        let mut view = self.dense(port.dtype, &port.sizes(), None);
        if is_empty {
            view.element = Expr::constant(0.0, port.dtype);
        }
        self.inputs.push((port, TensorId(self.dag.tensors.len() - 1)));
        Ok(view)
    }

    /// Makes `view` the next output, stored densely as its shape says.
    pub fn output(&mut self, name: &str, view: &View) -> Result<&mut Port> {
        let is_free = |id: &TensorId| {
            (self.dag.tensors[id.0].compute().is_some() || self.dag.routine(*id).is_some())
                && !self.dag.note(*id).is_constant
                && !self.dag.note(*id).is_output
        };
        let node = match self.dense_node(view).filter(is_free) {
            Some(node) => node,
            // Nothing computes an output with no elements.
            None if view.elements() == 0 => {
                self.dense(view.dtype, &view.shape, None);
                TensorId(self.dag.tensors.len() - 1)
            }
            None => {
                self.begin_layer(name, "output");
                self.dense_copy(view)?
            }
        };
        self.dag.notes[node.0].is_output = true;
        self.outputs.push((Port::new(name, view.dtype, &view.shape), node));
        let last = self.outputs.len() - 1;
        Ok(&mut self.outputs[last].0)
    }

    /// A constant. One of a single element becomes a literal in the tasks that read it.
    pub fn constant(&mut self, mut array: Array) -> Result<View> {
        let (expected, found) = (check_shape(&array.shape)? as usize, array.data.len());
        let (shape, dtype) = (&array.shape, array.dtype);
        let needed = dtype.bytes_of(expected);
        ensure!(found == needed, "{dtype} {shape:?} needs {needed} bytes but has {found}");
        if dtype == DType::Bool {
            array.data = array.data.iter().map(|byte| u8::from(*byte != 0)).collect();
        }
        Ok(if expected == 0 || expected == 1 && !dtype.is_packed() {
            View::uniform(&array)
        } else {
            self.table(array)
        })
    }

    pub fn floats(&mut self, dtype: DType, shape: &[i64], values: &[f64]) -> Result<View> {
        self.constant(Array::from_f64(dtype, shape, values.iter().copied()))
    }

    pub fn integers(&mut self, dtype: DType, shape: &[i64], values: &[i64]) -> Result<View> {
        self.constant(Array::from_i64(dtype, shape, values.iter().copied()))
    }

    /// A constant that is always an argument, so tasks that differ only in it are one task.
    pub(crate) fn table(&mut self, array: Array) -> View {
        self.dense(array.dtype, &Size::list(&array.shape), Some(array))
    }

    /// A tensor whose elements are `element(position)`.
    pub fn map(
        &mut self,
        shape: &[impl Extent],
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<View> {
        self.add(Loops::map(shape, Order::Follow), element)
    }

    /// A tensor whose elements are reductions of `term(position, step)` over steps in `reduced`.
    pub fn reduce(
        &mut self,
        op: ReduceOp,
        shape: &[impl Extent],
        reduced: &[impl Extent],
        term: impl FnOnce(&[Index], &[Index]) -> Expr,
    ) -> Result<View> {
        let loops = Loops { role: Role::Rows, ..Loops::anchor(shape, op, reduced, Order::Follow) };
        self.add(loops, |at| term(&at[..shape.len()], &at[shape.len()..]))
    }

    /// Copies a view whose index arithmetic has grown large. Importers pass every result through
    /// this, so that no chain of reshapes can make it grow without bound.
    pub fn untangle(&mut self, view: View) -> Result<View> {
        // A revised layer may be a mere view, and then it is the readers of its node that differ.
        if let Expr::Load(node, _) = view.element {
            self.dag.notes[node.0].is_revised |= self.is_layer_revised;
        }
        if !view.is_tangled() {
            return Ok(view);
        }
        if view.varies() {
            return self.add(Loops::map(&view.shape, Order::Verbatim), |at| view.at(at));
        }
        let flat = view.reshape(&[-1])?;
        self.add(Loops::map(&flat.shape, Order::Verbatim), |at| flat.at(at))?.reshape(&view.shape)
    }

    /// Whether the view depends on no input.
    pub fn is_constant(&self, view: &View) -> bool {
        !view.varies() && self.dag.is_constant(&view.element)
    }

    /// Adds a node whose `body` takes the spatial indices, then the reduction's.
    pub(crate) fn add(
        &mut self,
        loops: Loops,
        body: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<View> {
        // Boxed, so that the rest is not compiled again for each operator.
        self.add_boxed(loops, Box::new(body))
    }

    fn add_boxed(&mut self, loops: Loops, body: Body<'_>) -> Result<View> {
        let may_fold = loops.order != Order::Verbatim;
        let view = self.add_unfolded(loops, body)?;
        match may_fold {
            true => {
                self.folder.fold_if_small(&mut self.dag, view).and_then(|it| self.fold_sizes(it))
            }
            false => Ok(view),
        }
    }

    fn add_unfolded(&mut self, loops: Loops, body: Body<'_>) -> Result<View> {
        ensure!(
            self.dag.tensors.len() < MAX_EXPRESSIONS,
            "the model needs over {MAX_EXPRESSIONS} tensor expressions"
        );
        let (op, reduced) = loops.reduction.unzip();
        let reduced = reduced.unwrap_or_default();
        let (elements, steps) = (check_shape(&loops.shape)?, check_shape(&reduced)?);
        let at_least_one = |size: &Size| if size.bound() == 0 { Size::ONE } else { *size };
        let sizes: Vec<Size> = loops.shape.iter().chain(&reduced).map(at_least_one).collect();
        let body = self.newest_first(body(&Index::axes(&Size::bounds(&sizes))));
        check_types(&body, &self.dag.tensors)?;
        let (dtype, shape) = (body.dtype(&self.dag.tensors), loops.shape.to_vec());
        match op {
            _ if elements == 0 => return Ok(View { shape, ..View::scalar(0.0, dtype) }),
            Some(op) if steps == 0 => {
                return Ok(View { dtype, shape, element: op.identity(dtype) });
            }
            _ => {}
        }
        let nest = lay_out(&self.dag, &body, &sizes, shape.len(), &loops.order);
        let op = op.filter(|_| steps > 1);
        let tensor = stage(dtype, nest.shape, op, &nest.reduced, nest.body);
        let is_constant = !tensor.varies()
            && loads(&tensor).iter().all(|(read, _)| self.dag.note(*read).is_constant);
        let role = if op.is_some() { loops.role } else { Role::Map };
        let node = self.push(tensor, role, is_constant, None);
        Ok(View { dtype, shape, element: Expr::Load(node, nest.position) })
    }

    /// Orders the operands of a sum or product, so that tasks which differ only in that are equal.
    fn newest_first(&self, body: Expr) -> Expr {
        let age = |operand: &Expr| match operand {
            Expr::Load(node, _) => Some((!self.dag.note(*node).is_constant, *node)),
            _ => None,
        };
        match body {
            Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Mul), left, right)
                if age(&left).is_some() && age(&left) < age(&right) =>
            {
                Expr::Binary(op, right, left)
            }
            other => other,
        }
    }

    /// The node of a step, as a dense tensor.
    pub(crate) fn step(
        &mut self,
        action: Action,
        operands: Vec<TensorId>,
        dtype: DType,
        shape: &[Size],
    ) -> View {
        let result = self.dense(dtype, shape, None);
        let note = self.dag.notes.last_mut().expect("the result has a note");
        (note.role, note.step, note.is_revised) =
            (Role::Step, Some(Step { action, operands }), true);
        result
    }

    /// A node that holds the view's elements in order when a step runs.
    pub(crate) fn operand(&mut self, view: &View) -> Result<TensorId> {
        let node = if view.elements() == 0 {
            self.stored(&View::scalar(0.0, view.dtype))?
        } else {
            self.stored(view)?
        };
        if self.dag.note(node).is_constant {
            self.folder.fold_needed(&mut self.dag, node)?;
        }
        Ok(node)
    }

    /// A node that holds the view's elements, of which there are some, in order.
    pub(crate) fn stored(&mut self, view: &View) -> Result<TensorId> {
        self.dense_node(view).map_or_else(|| self.dense_copy(view), Ok)
    }

    /// The node whose bytes are exactly the view's elements in order.
    pub(crate) fn dense_node(&self, view: &View) -> Option<TensorId> {
        let Expr::Load(node, indices) = &view.element else { return None };
        is_aligned(indices, &self.dag.tensors[node.0], &view.shape).then_some(*node)
    }

    /// Adds a node that holds the view's elements, of which there are some, in order.
    pub(crate) fn dense_copy(&mut self, view: &View) -> Result<TensorId> {
        self.add_unfolded(Loops::map(&view.shape, Order::Logical), Box::new(|at| view.at(at)))?;
        Ok(TensorId(self.dag.tensors.len() - 1))
    }

    /// Adds an input, or a constant if there is data.
    fn dense(&mut self, dtype: DType, shape: &[Size], data: Option<Array>) -> View {
        let stored: Vec<Size> = shape.iter().copied().filter(|size| size.bound() > 1).collect();
        let mut position = Index::axes(&Size::bounds(shape));
        position.retain(|index| index.as_axis().is_some());
        let source = if data.is_some() { Source::Constant } else { Source::Input };
        let tensor = Tensor::new("", dtype, &stored, source);
        let node = self.push(tensor, Role::Map, data.is_some(), data);
        View { dtype, shape: shape.to_vec(), element: Expr::Load(node, exprs(&position)) }
    }

    fn push(
        &mut self,
        tensor: Tensor,
        role: Role,
        is_constant: bool,
        data: Option<Array>,
    ) -> TensorId {
        let note = Note::new(role, is_constant, data, self.layer.clone());
        self.dag.tensors.push(tensor);
        self.dag.notes.push(Note {
            block: self.flow.block,
            is_revised: self.is_layer_revised,
            ..note
        });
        TensorId(self.dag.tensors.len() - 1)
    }
}

/// Finds a file's mismatched operands while the node at fault is still known.
fn check_types(expr: &Expr, tensors: &[Tensor]) -> Result<()> {
    expr.children().try_for_each(|child| check_types(child, tensors))?;
    match expr {
        Expr::Binary(_, left, right)
        | Expr::Compare(_, left, right)
        | Expr::Select(_, left, right) => {
            let (left, right) = (left.dtype(tensors), right.dtype(tensors));
            ensure!(left == right, "the operands are {left} and {right}, but must be of one type");
        }
        Expr::Call(function, _) => {
            let dtype = expr.dtype(tensors);
            ensure!(dtype.is_float(), "{} needs floats, not {dtype}", function.name());
        }
        _ => {}
    }
    Ok(())
}
