//! State: tensors that a handle keeps from one run to the next.
//!
//! A run changes state only as its last steps, so one that fails leaves it as it was. A state whose
//! length varies is stored with that axis outermost, so appending to it moves nothing.

use tune_ir::{DType, Interval, Size, Symbol, TensorId};

use crate::bookkeeping::{Length, State, States};
use crate::control::Origin;
use crate::{Graph, Result, View, check_shape, ensure, with};

/// The count of runs starts again from 1 after this.
const MOST_RUNS: i64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateId(usize);

impl State {
    fn stored(&self, x: &View) -> Result<View> {
        self.axis.map_or(Ok(x.clone()), |axis| x.move_axis(axis as i64, 0))
    }
}

impl Graph {
    /// How many runs have succeeded since the start, or at least 1 after very many.
    pub(crate) fn runs(&mut self) -> Size {
        let known = self.flow.states.runs;
        let runs = known
            .unwrap_or_else(|| self.declare("runs", Interval::new(0, MOST_RUNS), Origin::State));
        (*self.flow.states.runs.insert(runs)).into()
    }

    fn kept(&mut self, name: &str) -> Symbol {
        self.declare(name, Interval::new(0, i32::MAX.into()), Origin::State)
    }

    /// An extent of states, which starts at the low end of its range.
    pub fn state_length(&mut self, name: &str, range: Interval) -> Size {
        if range.low == range.high {
            return range.low.into();
        }
        let (now, kept) = (self.declare(name, range, Origin::Step), self.kept(name));
        let is_first = Size::ONE - self.runs().min(1);
        self.begin_layer("", "");
        self.set(
            now,
            is_first * range.low + kept,
            &format!("the state is full, and needs a reset: its length `{name}`"),
        );
        self.flow.states.lengths.push(Length { now, kept });
        now.into()
    }

    /// A new state, and its value at the start of a run. Without `initial` it starts as zeros.
    pub fn state(
        &mut self,
        name: &str,
        (dtype, shape): (DType, &[Size]),
        initial: Option<&View>,
    ) -> Result<(StateId, View)> {
        check_shape(shape)?;
        self.begin_layer("", "state");
        let (runs, lengths) = (self.runs(), self.flow.states.lengths.clone());
        let is_length = |size: &Size| lengths.iter().any(|it| Size::from(it.now) == *size);
        for size in shape.iter().filter(|size| size.varies() && !is_length(size)) {
            if self.flow.states.shared.iter().all(|(known, _)| known != size) {
                let kept = self.kept(&size.to_string());
                self.flow.states.shared.push((*size, kept));
                self.require_equal(runs.min(1) * *size, kept.into(), || {
                    format!(
                        "`{size}` is an extent of the state, which must be reset before it changes"
                    )
                })?;
            }
        }
        let axis = shape.iter().position(is_length);
        let order = axis.map_or(shape.to_vec(), |axis| {
            [&shape[axis..=axis], &shape[..axis], &shape[axis + 1..]].concat()
        });
        let (node, stored) = self.variable(dtype, &order, true);
        let start = axis.map_or(Ok(stored.clone()), |axis| stored.move_axis(0, axis as i64))?;
        let state = State {
            name: name.to_owned(),
            node,
            start: start.clone(),
            axis,
            appended: None,
            next: None,
        };
        if axis.is_none_or(|axis| shape[axis].range().low > 0) {
            let mut first_run = self.begin_branch(Size::ONE - runs.min(1));
            // The count is 0 here. As a formula, it keeps a large block of zeros out of the library.
            let zeros = self.cast(&View::of_size(runs, DType::I32), dtype)?;
            let value = state.stored(&initial.unwrap_or(&zeros).broadcast(shape)?)?;
            let from = self.operand(&value)?;
            self.copy((from, &value), node, Size::ZERO);
            self.otherwise(&mut first_run, &[])?;
            self.end_branch(first_run, &[])?;
        }
        self.flow.states.tensors.push(state);
        Ok((StateId(self.flow.states.tensors.len() - 1), start))
    }

    /// Gives a state its value for the next run.
    pub fn assign(&mut self, StateId(state): StateId, value: &View) {
        self.flow.states.tensors[state].next = Some(value.clone());
    }

    /// The concatenation, if its first part is a state that can take the others in place.
    pub(crate) fn append(&mut self, parts: &[View], axis: usize) -> Result<Option<View>> {
        let suits =
            |it: &State| it.start == parts[0] && it.axis == Some(axis) && it.appended.is_none();
        let position =
            self.flow.states.tensors.iter().position(suits).filter(|_| self.flow.depth == 0);
        let Some(position) = position else { return Ok(None) };
        let node = self.flow.states.tensors[position].node;
        let shape = self.copy_in_turn(&parts[1..], axis, (node, parts[0].shape[axis]))?;
        let whole = self.alias(node, &shape).move_axis(0, axis as i64)?;
        self.flow.states.tensors[position].appended = Some(whole.clone());
        Ok(Some(whole))
    }

    /// Copies parts into a variable that has `axis` outermost, from a position on. Gives its shape then.
    pub(crate) fn copy_in_turn(
        &mut self,
        parts: &[View],
        axis: usize,
        (to, mut end): (TensorId, Size),
    ) -> Result<Vec<Size>> {
        let mut shape = Vec::new();
        for part in parts {
            let part = part.move_axis(axis as i64, 0)?;
            let (from, row) = (self.operand(&part)?, part.shape[1..].iter().product::<Size>());
            self.copy((from, &part), to, end * row);
            end = end + part.shape[0];
            shape = with(&part.shape, 0, end);
        }
        check_shape(&shape)?;
        Ok(shape)
    }

    /// Adds the steps that keep each state's next value. They come after every output.
    pub fn commit_state(&mut self) -> Result<()> {
        let States { tensors, lengths, shared, runs } = std::mem::take(&mut self.flow.states);
        let (mut copies, mut new_lengths) = (Vec::new(), vec![None; lengths.len()]);
        self.begin_layer("", "state");
        for state in &tensors {
            let (start, next) = (&state.start, state.next.as_ref().unwrap_or(&state.start));
            let fault = || {
                format!(
                    "the state `{}` is {} {:?}, but its next value is {} {:?}",
                    state.name, start.dtype, start.shape, next.dtype, next.shape
                )
            };
            ensure!((start.dtype, start.rank()) == (next.dtype, next.rank()), "{}", fault());
            for (old, new) in start.shape.iter().zip(&next.shape) {
                let wanted = match lengths.iter().position(|it| Size::from(it.now) == *old) {
                    Some(length) => *new_lengths[length].get_or_insert(*new),
                    None => *old,
                };
                self.require_equal(*new, wanted, fault)?;
            }
            if next != start && Some(next) != state.appended.as_ref() {
                let next = state.stored(next)?;
                copies.push((self.snapshot(&next)?, next, state.node));
            }
        }
        for (from, value, to) in copies {
            self.copy((from, &value), to, Size::ZERO);
        }
        let lengths = lengths.iter().zip(new_lengths).filter_map(|(it, new)| Some((new?, it.kept)));
        let runs = runs.map(|runs| (Size::from(runs) % MOST_RUNS + 1, runs));
        for (value, symbol) in lengths.chain(shared).chain(runs) {
            self.set(symbol, value, "an extent of the state");
        }
        Ok(())
    }
}
