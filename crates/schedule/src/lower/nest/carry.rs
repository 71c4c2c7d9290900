//! The statements by which an online softmax carries its peak and its sums from pass to pass.

use tune_ir::{BinaryOp, MathFn, ReduceOp};

use super::{Builder, Element, wrap};
use crate::StageKey;
use crate::loops::{Access, BufferId, Stmt, Value};
use crate::lower::loop_plan::{LoopPlan, PlannedLoop};
use crate::lower::online::Online;
use crate::state::LOWEST_PEAK;

impl Builder<'_> {
    /// The buffers that outlive the passes of `host`.
    pub(super) fn carried_buffers(&self, host: StageKey) -> Vec<BufferId> {
        let stages = self.bounds.of(host).online.iter().flat_map(|online| &online.stages);
        stages
            .flat_map(|key| [Some(self.layout(*key).buffer), self.layout(*key).decay])
            .flatten()
            .collect()
    }

    /// What an online stage does before the first pass.
    pub(super) fn start(&mut self, key: StageKey, plan: &LoopPlan, element: &Element) -> Stmt {
        let first = if self.is_peak(key) { LOWEST_PEAK } else { 0.0 };
        let store = self.store(key, plan, element, Value::float(first, element.destination.dtype));
        self.ranges
            .simplify_statement(&wrap(plan.loops.iter().filter(|each| !each.is_reduction), store))
    }

    /// The stores that join a pass's `total` to what an online stage holds.
    pub(super) fn carry(
        &mut self,
        key: StageKey,
        plan: &LoopPlan,
        element: &Element,
        total: Value,
    ) -> Vec<Stmt> {
        let so_far = Value::Load(element.destination.clone());
        let Some(buffer) = self.layout(key).decay else {
            let (host, _) = self.state.host(key).expect("it is attached");
            let online = self.bounds.of(host).online.as_ref().expect("its host runs it");
            let sum = self.ranges.binary(BinaryOp::Add, self.decayed(online, key, element), total);
            return vec![self.store(key, plan, element, sum)];
        };
        let peak = self.ranges.binary(BinaryOp::Max, so_far.clone(), total);
        let fall = self.ranges.binary(BinaryOp::Sub, so_far, peak.clone());
        let destination = Access { buffer, ..element.destination.clone() };
        let decay = self.ranges.call(MathFn::Exp, vec![fall]);
        vec![
            self.store(key, plan, &Element { destination, ..element.clone() }, decay),
            self.store(key, plan, element, peak),
        ]
    }

    /// Scales the host's sums before a pass adds to them. `inner` are its loops within a pass.
    pub(super) fn rescale(
        &mut self,
        host: StageKey,
        plan: &LoopPlan,
        inner: &[PlannedLoop],
        element: &Element,
    ) -> Stmt {
        let Some(online) = &self.bounds.of(host).online else { return Stmt::nothing() };
        let store = self.store(host, plan, element, self.decayed(online, host, element));
        wrap(inner.iter().filter(|each| !each.is_reduction), store)
    }

    fn decayed(&self, online: &Online, sum: StageKey, element: &Element) -> Value {
        let peak = online.stages[0];
        let buffer = self.layout(peak).decay.expect("a running peak has one");
        let decay = Access { buffer, ..self.access(peak, &online.row(sum, &element.point.axes)) };
        self.ranges.binary(
            BinaryOp::Mul,
            Value::Load(element.destination.clone()),
            Value::Load(decay),
        )
    }

    pub(super) fn is_peak(&self, key: StageKey) -> bool {
        let stage = self.state.stage(key);
        stage.is_online && stage.formula().is_some_and(|it| it.reduction == Some(ReduceOp::Max))
    }
}
