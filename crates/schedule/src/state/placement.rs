//! Steps that say where a stage is computed.

use anyhow::{Result, bail};

use super::{Place, StageKey, State};
use crate::{IterId, StageId};

impl State {
    /// `for i: a[i] = ..` then `for j: b[j] = a[j]` becomes `for j: { a[j] = ..; b[j] = a[j] }`.
    /// That every reader is inside the loop is checked with the bounds, after the last step.
    pub(super) fn compute_at(&mut self, id: StageId, target: StageId, iter: IterId) -> Result<()> {
        let (key, (host, iter)) = (self.intermediate(id)?, self.iter(target, iter)?);
        if target <= id {
            bail!("a stage can be computed only inside a later stage");
        } else if self.stage(host).place == Place::Inline {
            bail!("`{}` is inlined, so it has no loops", self.stage(host).name());
        }
        self.place(key, Place::At(host, iter));
        Ok(())
    }

    /// `a[i] = f(i)` and `b[j] = a[j + 1]` become `b[j] = f(j + 1)`.
    pub(super) fn inline(&mut self, id: StageId) -> Result<()> {
        let key = self.intermediate(id)?;
        let stage = self.stage(key);
        if stage.is_reduction() {
            bail!("`{}` is a reduction, which cannot be inlined", stage.name());
        } else if self.has_attachments(key) {
            bail!("`{}` cannot be inlined while a stage is attached to it", stage.name());
        }
        self.place(key, Place::Inline);
        Ok(())
    }

    pub(super) fn compute_root(&mut self, id: StageId) -> Result<()> {
        let key = self.computed(id)?;
        self.place(key, Place::Root);
        Ok(())
    }

    fn place(&mut self, key: StageKey, place: Place) {
        (self.stages[key.0].place, self.stages[key.0].is_online) = (place, false);
    }

    pub(super) fn intermediate(&self, id: StageId) -> Result<StageKey> {
        let key = self.computed(id)?;
        match self.stage(key).is_output() {
            true => {
                bail!("`{}` is an output, so it stays at the root", self.stage(key).name())
            }
            false => Ok(key),
        }
    }
}
