//! Decides which of a StatefulSet's pods to create or delete next, and computes its status.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::workload::{StatefulSetStatus, UpdateStrategyType};
use coracle_objects::{Pod, StatefulSet};

use super::identity::{ordinal, ordinals};
use crate::availability::Availability;
use crate::counts::{count, to_length};
use crate::workload::{BURST_REPLICAS, revision_of};

#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Vec<i64>,
    pub(super) delete: Vec<Arc<Pod>>,
}

/// A StatefulSet's pods, by ordinal.
pub(super) struct PodsByOrdinal<'a> {
    set: &'a StatefulSet,
    pub(super) pods: BTreeMap<i64, Arc<Pod>>,
    pub(super) availability: Availability,
    /// Whether a rolling update follows `maxUnavailable`, and does not replace one pod at a time.
    pub(super) has_max_unavailable: bool,
}

fn is_running_and_ready(pod: &Pod) -> bool {
    pod.status.phase == Phase::Running && pod.is_ready()
}

impl<'a> PodsByOrdinal<'a> {
    pub(super) fn new(set: &'a StatefulSet, pods: &[Arc<Pod>], now: Time) -> Self {
        let pods = pods.iter().filter_map(|pod| Some((ordinal(set, pod)?, pod.clone()))).collect();
        Self {
            set,
            pods,
            availability: Availability { min_ready_seconds: set.spec.min_ready_seconds, now },
            has_max_unavailable: false,
        }
    }

    fn is_healthy(&self, pod: &Pod) -> bool {
        is_running_and_ready(pod) && self.availability.is_available(pod) && !pod.metadata.is_deleting()
    }

    fn is_rolling_update(&self) -> bool {
        self.set.spec.update_strategy.r#type == UpdateStrategyType::RollingUpdate
    }

    /// Returns whether the rollout has not reached this ordinal yet, so that a new pod there gets the old template.
    pub(super) fn uses_current_revision(&self, ordinal: i64) -> bool {
        let partition =
            self.set.spec.update_strategy.rolling_update.partition.unwrap_or(self.set.status.current_replicas);
        self.is_rolling_update() && ordinal < ordinals(self.set).start + i64::from(partition)
    }

    pub(super) fn plan(&self, update_revision: &str) -> Plan {
        let in_order = self.set.spec.pod_management_policy != "Parallel";
        let wanted = ordinals(self.set);
        let mut plan = Plan::default();
        for ordinal in wanted.clone() {
            match self.pods.get(&ordinal) {
                None => plan.create.push(ordinal),
                Some(pod) if pod.is_finished() && !pod.metadata.is_deleting() => plan.delete.push(pod.clone()),
                Some(pod) if self.is_healthy(pod) => continue,
                Some(_) => {}
            }
            if in_order || plan.create.len() >= BURST_REPLICAS {
                return plan;
            }
        }

        let condemned = self.pods.iter().filter(|(ordinal, _)| !wanted.contains(ordinal)).map(|(_, pod)| pod);
        let first_unhealthy = condemned.clone().find(|pod| !self.is_healthy(pod));
        for pod in condemned.rev() {
            // With `OrderedReady`, an unhealthy pod is deleted only once all those before it are healthy.
            let may_go =
                !in_order || self.is_healthy(pod) || first_unhealthy.is_some_and(|first| Arc::ptr_eq(first, pod));
            plan.delete.extend((may_go && !pod.metadata.is_deleting()).then(|| pod.clone()));
            if in_order {
                return plan;
            }
        }

        if self.is_rolling_update() {
            let partition = self.set.spec.update_strategy.rolling_update.partition.unwrap_or(0);
            let downwards =
                (wanted.start + i64::from(partition)..wanted.end).rev().map(|ordinal| self.pods.get(&ordinal));
            if self.has_max_unavailable {
                let outdated = downwards.flatten().filter(|pod| pod.is_active() && revision_of(pod) != update_revision);
                plan.delete.extend(outdated.take(self.allowed_disruptions()).cloned());
                return plan;
            }
            let mut not_done = downwards
                .filter(|pod| pod.is_none_or(|pod| revision_of(pod) != update_revision || !self.is_healthy(pod)));
            plan.delete.extend(
                not_done.next().flatten().filter(|pod| pod.is_active() && revision_of(pod) != update_revision).cloned(),
            );
        }
        plan
    }

    /// Returns how many more pods may become unavailable. Pods below the partition count too.
    fn allowed_disruptions(&self) -> usize {
        let spec = &self.set.spec;
        let most = spec.update_strategy.rolling_update.max_unavailable.scaled_rounding_down(spec.replicas).max(1);
        let healthy = count(self.pods.range(ordinals(self.set)).filter(|(_, pod)| self.is_healthy(pod)));
        to_length(most.saturating_sub(spec.replicas.saturating_sub(healthy)))
    }

    /// Fills in the counts of a status whose revisions are set, and ends a rollout that is complete.
    pub(super) fn update_status(&self, mut status: StatefulSetStatus) -> StatefulSetStatus {
        let pods = || self.pods.values();
        let made_from =
            |revision: &str| count(pods().filter(|pod| !pod.metadata.is_deleting() && revision_of(pod) == revision));
        status.observed_generation = self.set.metadata.generation;
        status.replicas = count(pods());
        status.ready_replicas = count(pods().filter(|pod| is_running_and_ready(pod)));
        status.available_replicas =
            count(pods().filter(|pod| is_running_and_ready(pod) && self.availability.is_available(pod)));
        status.updated_replicas = made_from(&status.update_revision);
        if self.is_rolling_update() && status.updated_replicas.min(status.ready_replicas) >= self.set.spec.replicas {
            status.current_revision.clone_from(&status.update_revision);
        }
        status.current_replicas = made_from(&status.current_revision);
        status
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, names, pod, view};
    use crate::workload::REVISION_LABEL;

    fn set(changes: Value) -> StatefulSet {
        view(json!({"metadata": {"name": "s"}, "spec": {"replicas": 3}}), json!({"spec": changes}))
    }

    /// A letter for each ordinal: new or old and ready (`N`, `O`) or not (`n`, `o`), failed, terminating, or missing.
    fn pods(states: &str) -> Vec<Arc<Pod>> {
        let make = |(ordinal, state): (usize, char)| {
            let pod =
                pod(&format!("s-{ordinal}")).label(REVISION_LABEL, if "Oo".contains(state) { "old" } else { "new" });
            Some(match state {
                'N' | 'O' => pod.ready(0).build(),
                'n' | 'o' => pod.build(),
                'f' => pod.phase("Failed").build(),
                't' => pod.ready(0).deleting().build(),
                _ => return None,
            })
        };
        states.chars().enumerate().filter_map(make).collect()
    }

    #[test]
    fn pods_come_in_order_and_go_in_reverse() {
        let parallel = json!({"podManagementPolicy": "Parallel"});
        let cases: &[(Value, &str, &[i64], &[&str])] = &[
            (json!({}), "", &[0], &[]),
            (json!({}), "n", &[], &[]),
            (json!({}), "N-N", &[1], &[]),
            (json!({"minReadySeconds": 60}), "N", &[], &[]),
            (json!({}), "Nf", &[], &["s-1"]),
            (json!({}), "NNNNN", &[], &["s-4"]),
            (json!({}), "NNNNt", &[], &[]),
            (json!({}), "NnNN", &[], &[]),
            (json!({}), "NNNNn", &[], &["s-4"]),
            (json!({}), "NNNnn", &[], &[]),
            (json!({"ordinals": {"start": 1}}), "NNN", &[3], &[]),
            (json!({"ordinals": {"start": 1}}), "NNNN", &[], &["s-0"]),
            (parallel.clone(), "n", &[1, 2], &[]),
            (parallel.clone(), "nnnnn", &[], &["s-4", "s-3"]),
            (parallel, "OOn", &[], &[]),
            (json!({}), "OOO", &[], &["s-2"]),
            (json!({}), "OON", &[], &["s-1"]),
            (json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}}), "OON", &[], &[]),
            (json!({"updateStrategy": {"type": "OnDelete"}}), "OOO", &[], &[]),
        ];
        for (changes, states, create, delete) in cases {
            let plan = PodsByOrdinal::new(&set(changes.clone()), &pods(states), at(1)).plan("new");
            assert_eq!(plan.create, *create, "{changes} {states}");
            assert_eq!(names(&plan.delete), *delete, "{changes} {states}");
        }
    }

    #[test]
    fn a_huge_set_is_filled_a_burst_at_a_time() {
        let set =
            set(json!({"podManagementPolicy": "Parallel", "replicas": i32::MAX, "ordinals": {"start": i32::MAX}}));
        assert_eq!(PodsByOrdinal::new(&set, &[], at(0)).plan("new").create.len(), BURST_REPLICAS);
    }

    #[test]
    fn the_update_becomes_current_once_every_pod_has_it_and_is_ready() {
        for (states, expected) in [("OON", ("old", 2, 1)), ("nNN", ("old", 0, 3)), ("NNN", ("new", 3, 3))] {
            let status = StatefulSetStatus {
                current_revision: "old".into(),
                update_revision: "new".into(),
                ..Default::default()
            };
            let status = PodsByOrdinal::new(&set(json!({})), &pods(states), at(1)).update_status(status);
            assert_eq!((&*status.current_revision, status.current_replicas, status.updated_replicas), expected);
        }
    }
}
