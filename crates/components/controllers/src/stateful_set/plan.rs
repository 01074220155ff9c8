//! Decides which of a StatefulSet's pods to create or delete next, and computes its status.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use coracle_objects::workload::{StatefulSetStatus, UpdateStrategyType};
use coracle_objects::{Pod, StatefulSet};

use super::by_ordinal::PodsByOrdinal;
use super::identity::ordinals;
use crate::counts::{to_count, to_length};
use crate::workload::BURST_REPLICAS;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub(super) create: Vec<i64>,
    pub(super) delete: Vec<Arc<Pod>>,
}

fn is_rolling_update(set: &StatefulSet) -> bool {
    set.spec.update_strategy.r#type == UpdateStrategyType::RollingUpdate
}

/// Returns whether the rollout has not reached this ordinal yet, so that a new pod there gets the old template.
pub(super) fn uses_current_revision(set: &StatefulSet, ordinal: i64) -> bool {
    let partition = set.spec.update_strategy.rolling_update.partition.unwrap_or(set.status.current_replicas);
    is_rolling_update(set) && ordinal < ordinals(set).start + i64::from(partition)
}

/// Visits the ordinals that the set does not want, upwards.
fn condemned<'a>(among: &'a BTreeSet<i64>, wanted: &Range<i64>) -> impl DoubleEndedIterator<Item = i64> + use<'a> {
    among.range(..wanted.start).chain(among.range(wanted.end..)).copied()
}

/// `has_max_unavailable` says whether a rolling update follows `maxUnavailable`, or replaces one pod at a time.
pub(super) fn plan(set: &StatefulSet, pods: &PodsByOrdinal, update_revision: &str, has_max_unavailable: bool) -> Plan {
    let wanted = ordinals(set);
    let outdated = || match has_max_unavailable {
        true => outdated(set, pods, update_revision, allowed_disruptions(set, pods)),
        false => Vec::from_iter(next_outdated(set, pods, update_revision)),
    };
    let mut create = Vec::new();
    let mut delete = Vec::new();
    let missing = pods.missing(wanted.clone());
    if set.spec.pod_management_policy == "Parallel" {
        create.extend(missing.take(BURST_REPLICAS));
        delete.extend(pods.finished.range(wanted.clone()).take(BURST_REPLICAS));
        if create.len() < BURST_REPLICAS {
            delete.extend(condemned(&pods.undeleted, &wanted).rev().take(BURST_REPLICAS).chain(outdated()));
        }
    } else if let Some(first) = missing.take(1).chain(pods.unhealthy.range(wanted.clone()).next().copied()).min() {
        create.extend((!pods.pods.contains_key(&first)).then_some(first));
        delete.extend(pods.finished.get(&first));
    } else if let Some((last, _)) = pods.pods.range(..wanted.start).chain(pods.pods.range(wanted.end..)).next_back() {
        // An unhealthy pod is deleted only once all those before it are healthy.
        let may_go = !pods.unhealthy.contains(last) || condemned(&pods.unhealthy, &wanted).next() == Some(*last);
        delete.extend(pods.undeleted.get(last).filter(|_| may_go));
    } else {
        delete = outdated();
    }
    Plan { create, delete: delete.iter().filter_map(|ordinal| pods.pods.get(ordinal).cloned()).collect() }
}

/// Returns the highest `limit` active pods that a rolling update must replace, downwards.
fn outdated(set: &StatefulSet, pods: &PodsByOrdinal, update_revision: &str, limit: usize) -> Vec<i64> {
    let wanted = ordinals(set);
    let partition = set.spec.update_strategy.rolling_update.partition.unwrap_or(0);
    let updated = (wanted.start + i64::from(partition)).min(wanted.end)..wanted.end;
    let mut outdated = Vec::new();
    for (_, ordinals) in pods.revisions().filter(|(name, _)| is_rolling_update(set) && *name != update_revision) {
        let active = ordinals.range(updated.clone()).rev().filter(|ordinal| !pods.finished.contains(ordinal));
        outdated.extend(active.take(limit));
    }
    outdated.sort_unstable_by(|one: &i64, other| other.cmp(one));
    outdated.truncate(limit);
    outdated
}

/// Returns the highest pod that a rolling update must replace, once all those above it are healthy.
fn next_outdated(set: &StatefulSet, pods: &PodsByOrdinal, update_revision: &str) -> Option<i64> {
    let next = outdated(set, pods, update_revision, 1).pop()?;
    unavailable(pods, next + 1..ordinals(set).end).next().is_none().then_some(next)
}

/// Visits the ordinals of `range` that have no healthy pod.
fn unavailable(pods: &PodsByOrdinal, range: Range<i64>) -> impl Iterator<Item = i64> {
    pods.unhealthy.range(range.clone()).copied().chain(pods.missing(range))
}

/// Returns how many more pods may become unavailable. Pods below the partition count too.
fn allowed_disruptions(set: &StatefulSet, pods: &PodsByOrdinal) -> usize {
    let most = set.spec.update_strategy.rolling_update.max_unavailable.scaled_rounding_down(set.spec.replicas);
    let most = to_length(most).max(1);
    most - unavailable(pods, ordinals(set)).take(most).count()
}

/// Fills in the counts of a status whose revisions are set, and ends a rollout that is complete.
pub(super) fn update_status(
    set: &StatefulSet,
    pods: &PodsByOrdinal,
    mut status: StatefulSetStatus,
) -> StatefulSetStatus {
    let made_from = |revision: &str| {
        pods.revisions().find(|(name, _)| *name == revision).map_or(0, |(_, ordinals)| to_count(ordinals.len()))
    };
    status.observed_generation = set.metadata.generation;
    status.replicas = to_count(pods.pods.len());
    status.ready_replicas = pods.ready;
    status.available_replicas = pods.available;
    status.updated_replicas = made_from(&status.update_revision);
    if is_rolling_update(set) && status.updated_replicas.min(status.ready_replicas) >= set.spec.replicas {
        status.current_revision.clone_from(&status.update_revision);
    }
    status.current_replicas = made_from(&status.current_revision);
    status
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, names, pod, view};
    use crate::workload::{REVISION_LABEL, revision_of};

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

    fn by_ordinal(set: &StatefulSet, states: &str) -> PodsByOrdinal {
        PodsByOrdinal::empty(set).with(&pods(states), at(1)).summary
    }

    /// Plans by visiting every ordinal. A pod is healthy here if it is ready and not being deleted.
    fn plan_by_scan(set: &StatefulSet, pods: &[Option<Arc<Pod>>], has_max_unavailable: bool) -> Plan {
        let in_order = set.spec.pod_management_policy != "Parallel";
        let wanted = ordinals(set);
        let pod = |ordinal: i64| pods[usize::try_from(ordinal).unwrap()].as_ref();
        let is_healthy = |ordinal: &i64| pod(*ordinal).is_some_and(|pod| pod.is_ready() && pod.is_active());
        let undeleted = |ordinal| pod(ordinal).filter(|pod| !pod.metadata.is_deleting()).cloned();
        let outdated = |ordinal| undeleted(ordinal).filter(|pod| pod.is_active() && revision_of(pod) != "new");
        let mut plan = Plan::default();
        for ordinal in wanted.clone().filter(|ordinal| !is_healthy(ordinal)) {
            plan.create.extend(pod(ordinal).is_none().then_some(ordinal));
            plan.delete.extend(undeleted(ordinal).filter(|pod| pod.is_finished()));
            if in_order {
                return plan;
            }
        }
        let condemned = (0..ORDINALS).filter(|ordinal| !wanted.contains(ordinal) && pod(*ordinal).is_some());
        for ordinal in condemned.clone().rev() {
            let may_go =
                !in_order || is_healthy(&ordinal) || condemned.clone().find(|it| !is_healthy(it)) == Some(ordinal);
            plan.delete.extend(undeleted(ordinal).filter(|_| may_go));
            if in_order {
                return plan;
            }
        }
        let update = &set.spec.update_strategy.rolling_update;
        let mut downwards = (wanted.start + i64::from(update.partition.unwrap())..wanted.end).rev();
        if has_max_unavailable {
            let most = to_length(update.max_unavailable.scaled_rounding_down(0));
            let allowed = most.saturating_sub(wanted.filter(|ordinal| !is_healthy(ordinal)).count());
            plan.delete.extend(downwards.filter_map(outdated).take(allowed));
        } else {
            let next = downwards.find(|ordinal| !is_healthy(ordinal) || outdated(*ordinal).is_some());
            plan.delete.extend(next.and_then(outdated));
        }
        plan
    }

    const ORDINALS: i64 = 6;

    #[test]
    fn after_any_changes_the_plan_is_that_of_a_scan() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tracked = PodsByOrdinal::empty(&set(json!({})));
        let mut all = vec![None; ORDINALS as usize];
        for _ in 0..5000 {
            let ordinal = random.usize(..all.len());
            let state = random.choice("NNNNOOOOnoft--".chars().collect::<Vec<_>>()).unwrap();
            all[ordinal] = pods(&format!("{}{state}", "-".repeat(ordinal))).pop();
            tracked.set(&format!("s-{ordinal}"), all[ordinal].clone(), at(1));
            let set = set(json!({
                "replicas": random.u8(..6),
                "ordinals": {"start": random.u8(..2)},
                "podManagementPolicy": if random.bool() { "Parallel" } else { "OrderedReady" },
                "updateStrategy": {"rollingUpdate": {"partition": random.u8(..3), "maxUnavailable": random.u8(1..4)}},
            }));
            let has_max_unavailable = random.bool();
            let expected = plan_by_scan(&set, &all, has_max_unavailable);
            assert_eq!(plan(&set, &tracked.summary, "new", has_max_unavailable), expected, "{:?}", set.spec);
            let status = update_status(&set, &tracked.summary, StatefulSetStatus::default());
            assert_eq!(to_length(status.available_replicas), all.iter().flatten().filter(|pod| pod.is_ready()).count());
        }
    }

    #[test]
    fn scaling_checks_the_claims_of_only_the_pods_that_it_concerns() {
        let mut pods = by_ordinal(&set(json!({"replicas": 5})), "NNNNN");
        pods.unsynced.clear();
        pods.rescale(1..4);
        assert_eq!(pods.unsynced, [0, 4].into());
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
            let set = set(changes.clone());
            let plan = plan(&set, &by_ordinal(&set, states), "new", false);
            assert_eq!(plan.create, *create, "{changes} {states}");
            assert_eq!(names(&plan.delete), *delete, "{changes} {states}");
        }
    }

    #[test]
    fn a_huge_set_is_filled_a_burst_at_a_time() {
        let set =
            set(json!({"podManagementPolicy": "Parallel", "replicas": i32::MAX, "ordinals": {"start": i32::MAX}}));
        assert_eq!(plan(&set, &by_ordinal(&set, ""), "new", false).create.len(), BURST_REPLICAS);
    }

    #[test]
    fn the_update_becomes_current_once_every_pod_has_it_and_is_ready() {
        for (states, expected) in [("OON", ("old", 2, 1)), ("nNN", ("old", 0, 3)), ("NNN", ("new", 3, 3))] {
            let status = StatefulSetStatus {
                current_revision: "old".into(),
                update_revision: "new".into(),
                ..Default::default()
            };
            let set = set(json!({}));
            let status = update_status(&set, &by_ordinal(&set, states), status);
            assert_eq!((&*status.current_revision, status.current_replicas, status.updated_replicas), expected);
        }
    }
}
