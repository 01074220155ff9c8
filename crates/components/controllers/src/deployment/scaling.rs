//! Follows a change of `replicas` without advancing the rollout.

use std::sync::Arc;

use coracle_objects::ReplicaSet;

use super::rollout::Sizes;
use super::sets::{DESIRED_REPLICAS, MAX_REPLICAS, Sets, number, total};

impl Sets<'_> {
    /// The sizes to set, if the Deployment is paused or was scaled, and they are not set yet.
    pub(super) fn rescaling(&self) -> Option<Sizes> {
        let spec = &self.deployment.spec;
        let active: Vec<_> = self.all().filter(|set| set.spec.replicas > 0).cloned().collect();
        let is_outdated =
            |set: &ReplicaSet| number(set, DESIRED_REPLICAS).is_some_and(|size| size != i64::from(spec.replicas));
        if !spec.paused && !active.iter().any(|set| is_outdated(set)) {
            return None;
        }
        let is_full = |new: &Arc<ReplicaSet>| {
            !is_outdated(new) && [new.spec.replicas, new.status.available_replicas] == [spec.replicas; 2]
        };
        let mut sizes = match &active[..] {
            [] => Vec::from_iter(self.all().next_back().map(|latest| (latest.clone(), spec.replicas))),
            [only] => vec![(only.clone(), spec.replicas)],
            _ if self.new.as_ref().is_some_and(is_full) => {
                self.old.iter().filter(|set| set.spec.replicas > 0).map(|set| (set.clone(), 0)).collect()
            }
            _ if spec.rolls() => self.in_proportion(active),
            _ => Vec::new(),
        };
        sizes.retain(|(set, size)| set.spec.replicas != *size || is_outdated(set));
        Some(sizes).filter(|sizes| !sizes.is_empty())
    }

    /// Shares the change among ReplicaSets, given oldest first, by their sizes. The largest takes what is left over.
    fn in_proportion(&self, mut sets: Vec<Arc<ReplicaSet>>) -> Sizes {
        let spec = &self.deployment.spec;
        let allowed = if spec.replicas > 0 { i64::from(spec.ceiling()) } else { 0 };
        let mut left = allowed - i64::from(total(&sets, |set| set.spec.replicas));
        let grows = left > 0;
        // Among equals, newer ones grow first and older ones shrink first.
        if grows {
            sets.reverse();
        }
        sets.sort_by_key(|set| std::cmp::Reverse(set.spec.replicas));
        let mut sizes = Vec::new();
        for set in &sets {
            let size = i64::from(set.spec.replicas);
            let before =
                number(set, MAX_REPLICAS).filter(|size| *size > 0).unwrap_or(self.deployment.status.replicas.into());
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
        sets.into_iter().zip(sizes).map(|(set, size)| (set, size.max(0).try_into().unwrap_or(i32::MAX))).collect()
    }
}
