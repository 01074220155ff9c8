//! Follows a change of `replicas`, without advancing the rollout.

use std::sync::Arc;

use coracle_objects::ReplicaSet;

use super::replica_sets::{DESIRED_REPLICAS, MAX_REPLICAS, ReplicaSets, integer_annotation, total};

/// ReplicaSets, each with the size that it should be given.
pub(super) type Sizes = Vec<(Arc<ReplicaSet>, i32)>;

/// Returns the sizes to set, if the Deployment is paused or was scaled and its ReplicaSets do not have them yet.
pub(super) fn rescaling(sets: &ReplicaSets<'_>) -> Option<Sizes> {
    let spec = &sets.deployment.spec;
    let active: Vec<_> = sets.all().filter(|set| set.spec.replicas > 0).cloned().collect();
    let is_outdated = |set: &ReplicaSet| {
        integer_annotation(set, DESIRED_REPLICAS).is_some_and(|size| size != i64::from(spec.replicas))
    };
    if !spec.paused && !active.iter().any(|set| is_outdated(set)) {
        return None;
    }
    let is_full = |new: &Arc<ReplicaSet>| {
        !is_outdated(new) && [new.spec.replicas, new.status.available_replicas] == [spec.replicas; 2]
    };
    let mut sizes = match &active[..] {
        [] => Vec::from_iter(sets.all().next_back().map(|latest| (latest.clone(), spec.replicas))),
        [only] => vec![(only.clone(), spec.replicas)],
        _ if sets.new.as_ref().is_some_and(is_full) => {
            sets.old.iter().filter(|set| set.spec.replicas > 0).map(|set| (set.clone(), 0)).collect()
        }
        _ if spec.is_rolling_update() => scale_proportionally(sets, active),
        _ => Vec::new(),
    };
    sizes.retain(|(set, size)| set.spec.replicas != *size || is_outdated(set));
    Some(sizes).filter(|sizes| !sizes.is_empty())
}

/// Shares a change among the `active` ReplicaSets, which are given oldest first, in proportion to their sizes. The
/// largest gets what rounding leaves over.
fn scale_proportionally(sets: &ReplicaSets<'_>, mut active: Vec<Arc<ReplicaSet>>) -> Sizes {
    let spec = &sets.deployment.spec;
    let allowed = if spec.replicas > 0 { i64::from(spec.max_total()) } else { 0 };
    let mut left = allowed - i64::from(total(&active, |set| set.spec.replicas));
    let grows = left > 0;
    // Among equals, newer ones grow first and older ones shrink first.
    if grows {
        active.reverse();
    }
    active.sort_by_key(|set| std::cmp::Reverse(set.spec.replicas));
    let mut sizes = Vec::new();
    for set in &active {
        let size = i64::from(set.spec.replicas);
        let before = integer_annotation(set, MAX_REPLICAS)
            .filter(|size| *size > 0)
            .unwrap_or(sets.deployment.status.replicas.into());
        let share = (size * allowed + before / 2).checked_div(before).map_or(0, |scaled| scaled - size);
        let change = if left == 0 {
            0
        } else if grows {
            share.min(left)
        } else {
            share.max(left)
        };
        left = left.saturating_sub(change);
        sizes.push(size + change);
    }
    if let Some(largest) = sizes.first_mut() {
        *largest = largest.saturating_add(left);
    }
    active.into_iter().zip(sizes).map(|(set, size)| (set, size.max(0).try_into().unwrap_or(i32::MAX))).collect()
}
