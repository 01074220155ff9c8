//! Decides the next step of a rollout.

use std::sync::Arc;

use coracle_objects::ReplicaSet;
use serde_json::Value;

use super::replica_sets::{REVISION, ReplicaSets, integer_annotation, total};
use super::scaling::{self, Sizes};
use super::status;
use crate::counts::to_length;

/// One step of a rollout. Each write queues the Deployment again, so a reconcile needs to take only one.
#[derive(Debug)]
pub(super) enum Step {
    /// Create the new ReplicaSet at this size.
    Create(i32),
    /// Patch the new ReplicaSet's revision and the fields that it copies from the Deployment.
    UpdateRevision(Arc<ReplicaSet>, Value),
    Resize(Sizes),
    /// Delete these old ReplicaSets. There may be none.
    Prune(Vec<Arc<ReplicaSet>>),
}

const WAIT: Step = Step::Prune(Vec::new());

/// Returns how many pods are available and will stay. The status can lag behind a scale-down, so the spec limits it.
fn available(set: &ReplicaSet) -> i32 {
    set.status.available_replicas.min(set.spec.replicas)
}

/// Returns whether the ReplicaSet has no pods, and is not about to create any.
fn is_empty_and_stable(set: &ReplicaSet) -> bool {
    set.spec.replicas == 0 && set.status.replicas == 0 && set.status.observed_generation >= set.metadata.generation
}

/// Returns whether the Deployment is free to make progress: it is not deleted, paused, or being scaled.
pub(super) fn is_rolling_out(sets: &ReplicaSets<'_>) -> bool {
    !sets.deployment.metadata.is_deleting() && !sets.deployment.spec.paused && scaling::rescaling(sets).is_none()
}

/// Returns the next step. `old_pods_run` says whether any old pod has yet to finish, even one that is terminating.
pub(super) fn step(sets: &ReplicaSets<'_>, old_pods_run: bool) -> Step {
    let spec = &sets.deployment.spec;
    if sets.deployment.metadata.is_deleting() {
        return WAIT;
    }
    if let Some((new, patch)) = sets.new.as_ref().and_then(|new| Some((new, sets.revision_patch(new)?))) {
        return Step::UpdateRevision(new.clone(), patch);
    }
    let step = match scaling::rescaling(sets) {
        Some(sizes) => Some(Step::Resize(sizes)),
        None if spec.paused => return prune(sets),
        None if spec.is_rolling_update() => roll(sets),
        None => recreate(sets, old_pods_run),
    };
    step.unwrap_or_else(|| if spec.is_complete(&status::counts(sets)) { prune(sets) } else { WAIT })
}

/// Creates or resizes the new ReplicaSet, unless it already has this size.
fn scale_new(sets: &ReplicaSets<'_>, replicas: i32) -> Option<Step> {
    let Some(new) = &sets.new else { return Some(Step::Create(replicas)) };
    (new.spec.replicas != replicas).then(|| Step::Resize(vec![(new.clone(), replicas)]))
}

fn recreate(sets: &ReplicaSets<'_>, old_pods_run: bool) -> Option<Step> {
    let active: Sizes = sets.old.iter().filter(|set| set.spec.replicas > 0).map(|set| (set.clone(), 0)).collect();
    if !active.is_empty() {
        return Some(Step::Resize(active));
    }
    if old_pods_run || !sets.old.iter().all(|set| is_empty_and_stable(set)) {
        return Some(WAIT);
    }
    scale_new(sets, sets.deployment.spec.replicas)
}

fn roll(sets: &ReplicaSets<'_>) -> Option<Step> {
    let spec = &sets.deployment.spec;
    let room = spec.max_total().saturating_sub(total(&sets.old, |set| set.spec.replicas));
    let size = total(&sets.new, |set| set.spec.replicas).max(room).min(spec.replicas);
    scale_new(sets, size).or_else(|| scale_down_old(sets))
}

/// Removes first the old ReplicaSets' unavailable pods, and then as many available ones as `maxUnavailable` allows.
fn scale_down_old(sets: &ReplicaSets<'_>) -> Option<Step> {
    let min_available = sets.deployment.spec.min_available();
    let possibly_available = total(&sets.old, |set| set.spec.replicas).saturating_add(total(&sets.new, available));
    let mut unavailable_budget = possibly_available.saturating_sub(min_available).max(0);
    let mut available_budget = total(sets.all(), available).saturating_sub(min_available).max(0);
    let spend = |budget: &mut i32, wanted: i32| {
        let spent = wanted.clamp(0, *budget);
        *budget -= spent;
        spent
    };
    let mut sizes = Sizes::new();
    for set in &sets.old {
        let cut = spend(&mut unavailable_budget, set.spec.replicas.saturating_sub(available(set)))
            + spend(&mut available_budget, available(set));
        sizes.extend((cut > 0).then(|| (set.clone(), set.spec.replicas - cut)));
    }
    (!sizes.is_empty()).then_some(Step::Resize(sizes))
}

fn prune(sets: &ReplicaSets<'_>) -> Step {
    let mut old: Vec<_> = sets.old.iter().filter(|set| !set.metadata.is_deleting()).cloned().collect();
    old.sort_by_key(|set| integer_annotation(set, REVISION));
    old.truncate(old.len().saturating_sub(sets.deployment.spec.revision_history_limit.map_or(usize::MAX, to_length)));
    old.retain(|set| is_empty_and_stable(set));
    Step::Prune(old)
}
