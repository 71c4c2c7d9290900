//! Branches and loops on run-time values. Their nodes lie in line between jumps, and what leaves them
//! is copied into variables.

use tune_ir::{DType, Interval, Size, Symbol, TensorId};

use crate::control::Control;
use crate::{Graph, Index, Limit, Result, View, check_shape, ensure, with};

/// The most turns of a loop for which neither the model nor its user gives a bound.
pub const MAX_TURNS: i64 = 1 << 20;

const FLAG: Limit = Limit::Clamped(Interval { low: 0, high: 1 });

/// An `if` under construction.
pub struct Branch {
    /// The second arm, the copies of the first arm's results, and what follows both.
    labels: [usize; 3],
    first_symbol: usize,
    results: Vec<(TensorId, View)>,
}

/// A loop under construction.
pub struct Loop {
    /// Its start and what follows it.
    labels: [usize; 2],
    first_node: usize,
    first_symbol: usize,
    done: Symbol,
    turn: Size,
    goes_on: Option<Symbol>,
    /// How many turns it takes, if only its count stops it.
    turns: Option<Size>,
    is_bounded: bool,
    carried: Vec<(TensorId, View)>,
    /// Each carried value and axis whose extent changes from turn to turn.
    growing: Vec<(usize, usize)>,
}

/// What one turn of a loop gives.
pub struct Turn {
    pub goes_on: Option<View>,
    pub carried: Vec<View>,
    /// Each is stacked with those of the other turns.
    pub collected: Vec<View>,
}

impl Graph {
    fn labels<const N: usize>(&mut self) -> [usize; N] {
        self.flow.labels += N;
        std::array::from_fn(|position| self.flow.labels - N + position)
    }

    fn jump_unless(&mut self, condition: Size, label: usize) {
        self.control(Control::JumpUnless { condition, label }, Vec::new());
    }

    fn jump(&mut self, label: usize) {
        self.jump_unless((-1).into(), label);
    }

    fn place_label(&mut self, label: usize) {
        self.control(Control::Label(label), Vec::new());
    }

    /// 1 if the only element is not zero, and else 0.
    pub fn condition(&mut self, x: &View) -> Result<Size> {
        let flag = self.cast(&x.only_element()?, DType::Bool)?;
        match self.is_constant(&flag) {
            true => Ok(self.integer_list(&flag)?[0].into()),
            false => self.size_of(&flag, "the condition", FLAG),
        }
    }

    /// The nodes that follow run only if a [`condition`](Graph::condition) holds.
    pub fn begin_branch(&mut self, condition: Size) -> Branch {
        let labels = self.labels();
        self.jump_unless(condition - 1, labels[0]);
        self.flow.depth += 1;
        Branch { labels, first_symbol: self.flow.symbols.len(), results: Vec::new() }
    }

    /// Ends the first arm. The nodes that follow run only if the condition does not hold.
    pub fn otherwise(&mut self, branch: &mut Branch, results: &[View]) -> Result<()> {
        branch.results = self.held(results, Graph::operand)?;
        self.jump(branch.labels[1]);
        self.place_label(branch.labels[0]);
        Ok(())
    }

    /// The results of whichever arm ran.
    pub fn end_branch(&mut self, branch: Branch, results: &[View]) -> Result<Vec<View>> {
        let (first, second) = (branch.results, self.held(results, Graph::operand)?);
        ensure!(
            first.len() == second.len(),
            "its branches give {} and {} results",
            first.len(),
            second.len()
        );
        let (mut merged, mut sizes) = (Vec::new(), Vec::new());
        for ((_, a), (_, b)) in first.iter().zip(&second) {
            ensure!(
                (a.dtype, a.rank()) == (b.dtype, b.rank()),
                "its branches give {} {:?} and {} {:?}, but must agree in type and rank",
                a.dtype,
                a.shape,
                b.dtype,
                b.shape
            );
            let mut merge = |(a, b): (&Size, &Size)| {
                let is_outer = a.symbols().iter().all(|it| it.number < branch.first_symbol);
                if a == b && is_outer {
                    return *a;
                }
                // Results that share an extent in both arms share it afterwards.
                let known =
                    sizes.iter().find(|(_, own)| *own == [*a, *b]).map(|(symbol, _)| *symbol);
                Size::from(known.unwrap_or_else(|| {
                    let (x, y) = (a.range(), b.range());
                    sizes.push((
                        self.found(Interval::new(x.low.min(y.low).max(0), x.high.max(y.high))),
                        [*a, *b],
                    ));
                    sizes[sizes.len() - 1].0
                }))
            };
            let shape: Vec<Size> = a.shape.iter().zip(&b.shape).map(&mut merge).collect();
            check_shape(&shape)?;
            merged.push(self.variable(a.dtype, &shape, false));
        }
        for (arm, results) in [(1, second), (0, first)] {
            for ((node, view), (variable, _)) in results.iter().zip(&merged) {
                self.copy((*node, view), *variable, Size::ZERO);
            }
            sizes.iter().for_each(|(symbol, values)| {
                self.set(*symbol, values[arm], "an extent of a result")
            });
            if arm == 1 {
                self.jump(branch.labels[2]);
            }
            self.place_label(branch.labels[2 - arm]);
        }
        self.flow.depth -= 1;
        Ok(merged.into_iter().map(|(_, view)| view).collect())
    }

    fn held(
        &mut self,
        views: &[View],
        hold: fn(&mut Graph, &View) -> Result<TensorId>,
    ) -> Result<Vec<(TensorId, View)>> {
        views.iter().map(|view| Ok((hold(self, view)?, view.clone()))).collect()
    }

    /// How many turns a count in a tensor allows.
    pub fn turn_count(&mut self, count: &View) -> Result<Size> {
        self.size_of(count, "the count", Limit::Clamped(Interval::new(0, i32::MAX.into())))
            .map(|it| it.max(0))
    }

    /// The nodes that follow run up to `count` times, while `goes_on` holds. `growing` lists the carried
    /// values and axes whose extents change, and starts empty: see [`Graph::restart_loop`].
    pub fn begin_loop(
        &mut self,
        count: Option<Size>,
        goes_on: Option<&View>,
        initial: &[View],
        growing: Vec<(usize, usize)>,
    ) -> Result<Loop> {
        let first_node = self.dag.tensors.len();
        let limit = self.given_max_extent().unwrap_or(MAX_TURNS);
        let own_limit = count.map(|it| it.range().high).filter(|it| *it <= limit.max(MAX_TURNS));
        let limit = own_limit.unwrap_or(limit);
        let mut carried = Vec::new();
        for (position, (node, value)) in self.held(initial, Graph::operand)?.into_iter().enumerate()
        {
            let mut shape = value.shape.clone();
            for &(_, axis) in growing.iter().filter(|(which, _)| *which == position) {
                let bound = self.max_extent("the extent of a value that its turns carry", None)?;
                let symbol = self.found(Interval::new(0, bound.max(shape[axis].bound())));
                self.set(
                    symbol,
                    std::mem::replace(&mut shape[axis], symbol.into()),
                    "the extent of a carried value",
                );
            }
            check_shape(&shape)?;
            let variable = self.variable(value.dtype, &shape, false);
            self.copy((node, &value), variable.0, Size::ZERO);
            carried.push(variable);
        }
        let goes_on = goes_on.map(|it| self.condition(it)).transpose()?.map(|first| {
            let symbol = self.found(Interval::new(0, 1));
            self.set(symbol, first, "the condition");
            (symbol, first)
        });
        let (labels, first_symbol) = (self.labels(), self.flow.symbols.len());
        let [done, turn] = [limit, limit - 1].map(|high| self.found(Interval::new(0, high)));
        self.set(done, Size::ZERO, "the number of turns");
        self.place_label(labels[0]);
        self.flow.depth += 1;
        let left = count.map(|count| count.min(limit + 1) - done - 1);
        for condition in left.into_iter().chain(goes_on.map(|(symbol, _)| Size::from(symbol) - 1)) {
            self.jump_unless(condition, labels[1]);
        }
        if own_limit.is_none() {
            self.require_at_most(Size::from(done) + 1, limit.into(), || {
                format!("the loop goes on past its limit of {limit} turns")
            })?;
        }
        self.set(turn, done.into(), "the number of turns");
        self.flow.turns.push(turn.into());
        let turns =
            count.filter(|_| own_limit.is_some() && goes_on.is_none_or(|(_, first)| first == 1));
        let (goes_on, is_bounded) = (
            goes_on.map(|(symbol, _)| symbol),
            own_limit.is_some() || self.given_max_extent().is_some(),
        );
        Ok(Loop {
            labels,
            first_node,
            first_symbol,
            done,
            turn: turn.into(),
            goes_on,
            turns,
            is_bounded,
            carried,
            growing,
        })
    }

    /// If a turn changes extents that were taken to stay, forgets the loop and gives `growing` for the
    /// next try.
    pub fn restart_loop(&mut self, open: &Loop, turn: &Turn) -> Option<Vec<(usize, usize)>> {
        let mut growing = open.growing.clone();
        for (position, ((_, old), new)) in open.carried.iter().zip(&turn.carried).enumerate() {
            let changed =
                (0..old.rank().min(new.rank())).filter(|axis| old.shape[*axis] != new.shape[*axis]);
            growing.extend(
                changed.map(|axis| (position, axis)).filter(|it| !open.growing.contains(it)),
            );
        }
        (growing.len() > open.growing.len()).then(|| {
            self.dag.tensors.truncate(open.first_node);
            self.dag.notes.truncate(open.first_node);
            self.flow.depth -= 1;
            self.flow.turns.pop();
            growing
        })
    }

    /// The last carried values, and then the collected ones.
    pub fn end_loop(&mut self, open: Loop, turn: &Turn) -> Result<Vec<View>> {
        let (old, new) = (&open.carried, &turn.carried);
        ensure!(
            old.len() == new.len(),
            "its turns take {} values and give {}",
            old.len(),
            new.len()
        );
        for ((_, old), new) in old.iter().zip(new) {
            ensure!(
                (old.dtype, old.rank()) == (new.dtype, new.rank()),
                "a turn makes {} {:?} of {} {:?}, but must keep its type and rank",
                new.dtype,
                new.shape,
                old.dtype,
                old.shape
            );
        }
        // All is computed before any variable is overwritten.
        let goes_on = turn
            .goes_on
            .as_ref()
            .filter(|_| open.goes_on.is_some())
            .map(|it| self.condition(it))
            .transpose()?;
        let (collected, carried) =
            (self.held(&turn.collected, Graph::operand)?, self.held(new, Graph::snapshot)?);
        let turns =
            open.turns.filter(|_| goes_on.is_none_or(|it| it == 1)).unwrap_or(open.done.into());
        let mut stacks = Vec::new();
        for (node, part) in collected {
            if !open.is_bounded {
                self.max_extent("the number of its turns", None)?;
            }
            let grows = |symbol: &Symbol| {
                open.growing
                    .iter()
                    .any(|(which, axis)| old[*which].1.shape[*axis] == Size::from(*symbol))
            };
            let changes = part
                .shape
                .iter()
                .flat_map(|it| it.symbols())
                .any(|it| it.number >= open.first_symbol || grows(&it));
            ensure!(
                !changes,
                "it collects values of the shape {:?}, which must be the same in every turn",
                part.shape
            );
            let shape = [&[turns], &part.shape[..]].concat();
            check_shape(&shape)?;
            let (variable, stack) = self.variable(part.dtype, &shape, false);
            self.copy((node, &part), variable, open.turn * part.elements());
            stacks.push(stack);
        }
        for ((node, view), (variable, _)) in carried.iter().zip(old) {
            self.copy((*node, view), *variable, Size::ZERO);
        }
        // Each new extent may be in terms of any old one.
        let mut assigned: Vec<(Symbol, Size)> = open.goes_on.zip(goes_on).into_iter().collect();
        for (which, axis) in &open.growing {
            let symbol = old[*which].1.shape[*axis].as_symbol().expect("it was given a symbol");
            let next = self.found(Interval::new(symbol.low, symbol.high));
            self.set(next, new[*which].shape[*axis], "the extent of a carried value");
            assigned.push((symbol, next.into()));
        }
        assigned.push((open.done, Size::from(open.done) + 1));
        assigned
            .into_iter()
            .for_each(|(symbol, value)| self.set(symbol, value, "the number of turns"));
        self.jump(open.labels[0]);
        self.place_label(open.labels[1]);
        self.flow.depth -= 1;
        self.flow.turns.pop();
        Ok(open.carried.into_iter().map(|(_, view)| view).chain(stacks).collect())
    }
}

impl Loop {
    /// Counted from 0.
    pub fn turn(&self) -> Size {
        self.turn
    }

    /// The values at the start of a turn.
    pub fn carried(&self) -> Vec<View> {
        self.carried.iter().map(|(_, view)| view.clone()).collect()
    }
}

impl View {
    /// One position along an axis, which is dropped. A position outside the axis is its nearer end.
    pub fn pick_nearest(&self, axis: usize, position: Size) -> Result<View> {
        let position = position.min(self.shape[axis] - 1).max(0);
        self.reindex(&with(&self.shape, axis, 1), |at| with(at, axis, Index::from(position)))?
            .squeeze(&[axis])
    }
}
