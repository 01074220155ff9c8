//! The next step of a rollout.

use std::sync::Arc;

use coracle_objects::ReplicaSet;
use serde_json::Value;

use super::sets::{REVISION, Sets, number, total};
use crate::objects::length;

pub(super) type Sizes = Vec<(Arc<ReplicaSet>, i32)>;

/// Each write wakes the Deployment again, so one step at a time is enough.
#[derive(Debug)]
pub(super) enum Step {
    /// Create the new ReplicaSet at this size.
    Create(i32),
    Revise(Arc<ReplicaSet>, Value),
    Resize(Sizes),
    /// Delete these, which may be none.
    Prune(Vec<Arc<ReplicaSet>>),
}

const WAIT: Step = Step::Prune(Vec::new());

/// A status can lag behind a scaling down, and must not vouch for pods that are about to go.
fn available(set: &ReplicaSet) -> i32 {
    set.status.available_replicas.min(set.spec.replicas)
}

/// It has no pods, and is not about to make any.
fn is_drained(set: &ReplicaSet) -> bool {
    set.spec.replicas == 0 && set.status.replicas == 0 && set.status.observed_generation >= set.metadata.generation
}

impl Sets<'_> {
    pub(super) fn is_rolling_out(&self) -> bool {
        !self.deployment.metadata.is_deleting() && !self.deployment.spec.paused && self.rescaling().is_none()
    }

    /// `old_pods_run` counts pods that are still stopping.
    pub(super) fn step(&self, old_pods_run: bool) -> Step {
        let spec = &self.deployment.spec;
        if self.deployment.metadata.is_deleting() {
            return WAIT;
        }
        if let Some((new, patch)) = self.new.as_ref().and_then(|new| Some((new, self.revision_patch(new)?))) {
            return Step::Revise(new.clone(), patch);
        }
        let step = match self.rescaling() {
            Some(sizes) => Some(Step::Resize(sizes)),
            None if spec.paused => return self.prune(),
            None if spec.rolls() => self.roll(),
            None => self.recreate(old_pods_run),
        };
        step.unwrap_or_else(|| if spec.is_met_by(&self.counts()) { self.prune() } else { WAIT })
    }

    /// Creates or resizes the new ReplicaSet, unless it already has this size.
    fn size_new(&self, replicas: i32) -> Option<Step> {
        let Some(new) = &self.new else { return Some(Step::Create(replicas)) };
        (new.spec.replicas != replicas).then(|| Step::Resize(vec![(new.clone(), replicas)]))
    }

    fn recreate(&self, old_pods_run: bool) -> Option<Step> {
        let active: Sizes = self.old.iter().filter(|set| set.spec.replicas > 0).map(|set| (set.clone(), 0)).collect();
        if !active.is_empty() {
            return Some(Step::Resize(active));
        }
        if old_pods_run || !self.old.iter().all(|set| is_drained(set)) {
            return Some(WAIT);
        }
        self.size_new(self.deployment.spec.replicas)
    }

    fn roll(&self) -> Option<Step> {
        let spec = &self.deployment.spec;
        let room = spec.ceiling().saturating_sub(total(&self.old, |set| set.spec.replicas));
        let size = total(&self.new, |set| set.spec.replicas).max(room).min(spec.replicas);
        self.size_new(size).or_else(|| self.shrink_old())
    }

    /// Takes from the old ReplicaSets first their unavailable pods, then as many others as can be spared.
    fn shrink_old(&self) -> Option<Step> {
        let floor = self.deployment.spec.floor();
        let hoped_for = total(&self.old, |set| set.spec.replicas).saturating_add(total(&self.new, available));
        let mut unavailable_budget = hoped_for.saturating_sub(floor).max(0);
        let mut available_budget = total(self.all(), available).saturating_sub(floor).max(0);
        let spend = |budget: &mut i32, wanted: i32| {
            let spent = wanted.clamp(0, *budget);
            *budget -= spent;
            spent
        };
        let mut sizes = Sizes::new();
        for set in &self.old {
            let cut = spend(&mut unavailable_budget, set.spec.replicas.saturating_sub(available(set)))
                + spend(&mut available_budget, available(set));
            sizes.extend((cut > 0).then(|| (set.clone(), set.spec.replicas - cut)));
        }
        (!sizes.is_empty()).then_some(Step::Resize(sizes))
    }

    fn prune(&self) -> Step {
        let mut old: Vec<_> = self.old.iter().filter(|set| !set.metadata.is_deleting()).cloned().collect();
        old.sort_by_key(|set| number(set, REVISION));
        old.truncate(old.len().saturating_sub(self.deployment.spec.revision_history_limit.map_or(usize::MAX, length)));
        old.retain(|set| is_drained(set));
        Step::Prune(old)
    }
}
