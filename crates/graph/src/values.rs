//! The values that operators need at build time, such as shapes and indices.

use tune_ir::{Array, Expr};

use crate::{Graph, Result, View, ensure, invalid};

/// The most items of a list that an operator takes, such as a shape or the sizes of a split.
pub(crate) const MAX_LIST: i64 = 1 << 20;

impl Graph {
    /// Counts work that an operator is about to do on import, and refuses it past the limit.
    pub fn reserve_steps(&mut self, steps: f64) -> Result<()> {
        self.folder.reserve_steps(steps)
    }

    /// The elements of a view that depends on no input.
    pub fn value(&mut self, view: &View) -> Result<Array> {
        if let Some(input) = self.input_behind(view) {
            return Err(invalid!(
                "it must be known at build time, but depends on the input `{input}`"
            ));
        }
        ensure!(
            self.is_constant(view),
            "it must be known at build time, but depends on sizes that vary or on state"
        );
        let shape = view.bounds();
        if view.elements() == 0 {
            return Ok(Array::from_i64(view.dtype, &shape, []));
        }
        let node = self.stored(view)?;
        Ok(Array { shape, ..self.folder.fold_needed(&mut self.dag, node)? })
    }

    pub fn integer_list(&mut self, view: &View) -> Result<Vec<i64>> {
        self.list(view, Array::i64_at)
    }

    pub fn float_list(&mut self, view: &View) -> Result<Vec<f64>> {
        self.list(view, Array::f64_at)
    }

    fn list<T>(&mut self, view: &View, item: fn(&Array, usize) -> T) -> Result<Vec<T>> {
        let count = view.elements().bound();
        ensure!(count <= MAX_LIST, "it lists {count} numbers; the limit is {MAX_LIST}");
        let array = self.value(view)?;
        Ok((0..array.len()).map(|index| item(&array, index)).collect())
    }

    /// The name of an input that the view depends on.
    pub(crate) fn input_behind(&self, view: &View) -> Option<&str> {
        let Expr::Load(node, _) = view.element else { return None };
        if self.dag.note(node).is_constant {
            return None;
        }
        let ancestors = self.dag.ancestors(node);
        let (port, _) = self.inputs.iter().find(|(_, input)| ancestors.contains(input))?;
        Some(&port.name)
    }
}
