//! Preemption: makes room for a pod by choosing pods of lower priority to delete.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::{Condition, Pod, View};

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::diagnosis::{Diagnosis, none_available};
use crate::framework::{ClusterEvent, FailureCode, FilterFailure, NodeState};
use crate::rules::Filters;

/// The condition that a victim gets before it is deleted.
pub(crate) const CONDITION: &str = "DisruptionTarget";
pub(crate) const REASON: &str = "PreemptionByScheduler";

/// The search for candidates ends at a tenth of the nodes, but not before it has found this many.
const MIN_CANDIDATE_NODES: usize = 100;

/// What preemption can do for a pod that fits no node.
pub(crate) enum Preemption {
    /// Deleting pods would make no node fit. The pod loses any nomination that it has.
    NotHelpful,
    /// The pod may not preempt, or its earlier victims are still terminating. It keeps any nomination that it has.
    NotEligible,
    /// The pod is nominated for `node`, and `victims` are to be deleted.
    Planned { node: String, victims: Vec<Arc<Pod>> },
}

struct Candidate<'a> {
    node_info: &'a NodeInfo,
    /// The pods to delete, with the most important first.
    victims: Vec<&'a PodInfo>,
    /// How many of the victims a PodDisruptionBudget should have protected.
    violations: usize,
}

/// Orders pods by higher priority, and then by earlier start. A pod that has not started comes last.
fn importance(pod_info: &PodInfo) -> (Reverse<i32>, bool, Option<Time>) {
    (Reverse(pod_info.priority()), pod_info.pod.status.start_time.is_none(), pod_info.pod.status.start_time)
}

impl Candidate<'_> {
    /// Orders candidates as Kubernetes does. The lowest cost is chosen.
    fn cost(&self) -> impl Ord {
        // Priorities are shifted above zero, so that one more victim is always worse.
        let sum: i64 = self.victims.iter().map(|each| i64::from(each.priority()) - i64::from(i32::MIN)).sum();
        let most_important = self.victims.first();
        let priority = most_important.map(|each| each.priority());
        let start_order = Reverse(most_important.map(|each| importance(each)));
        (self.violations, priority, sum, self.victims.len(), start_order, self.node_info.name())
    }
}

/// Plans preemption for a pod that every node rejected. If there is no plan, it also returns the reason. It adds to
/// `events` those that could change the answer.
pub(crate) fn plan_preemption(
    filters: &Filters,
    cluster: &Cluster,
    rejected: &[(&NodeInfo, FilterFailure)],
    events: &mut BTreeSet<ClusterEvent>,
) -> (Preemption, Option<String>) {
    let pod_info = filters.pod_info;
    let not_eligible = |why| (Preemption::NotEligible, Some(format!("not eligible due to {why}.")));
    if pod_info.pod.spec.preemption_policy == "Never" {
        return not_eligible("preemptionPolicy=Never");
    }
    let resolvable: Vec<_> = rejected
        .iter()
        .filter(|(_, failure)| failure.code == FailureCode::Unschedulable)
        .map(|(node_info, _)| *node_info)
        .collect();
    let nominated = cluster
        .nomination(&pod_info.pod.key())
        .filter(|node_info| resolvable.iter().any(|each| each.id == node_info.id));
    if nominated.is_some_and(|node_info| {
        node_info.pods_below_priority(pod_info.priority()).iter().any(|each| is_being_preempted(&each.pod))
    }) {
        events.insert(ClusterEvent::RoomFreed);
        return not_eligible("a terminating pod on the nominated node");
    }

    let mut candidates = Vec::new();
    let mut diagnosis = Diagnosis::default();
    let limit = (resolvable.len() / 10).max(MIN_CANDIDATE_NODES);
    let mut found_without_violation = false;
    for node_info in &resolvable {
        match candidate(filters, cluster, node_info) {
            Ok(candidate) => {
                found_without_violation |= candidate.violations == 0;
                candidates.push(candidate);
            }
            Err(failure) => diagnosis.add(&failure),
        }
        if found_without_violation && candidates.len() >= limit {
            break;
        }
    }
    events.extend(&diagnosis.events);
    let Some(Candidate { node_info, victims, .. }) = candidates.iter().min_by_key(|each| each.cost()) else {
        diagnosis.count("Preemption is not helpful for scheduling", cluster.node_count() - resolvable.len());
        return (Preemption::NotHelpful, Some(none_available(cluster, diagnosis)));
    };
    events.insert(ClusterEvent::RoomFreed);
    let victims = victims.iter().map(|victim| victim.pod.clone()).collect();
    (Preemption::Planned { node: node_info.name().to_owned(), victims }, None)
}

fn is_being_preempted(pod: &Pod) -> bool {
    pod.metadata.is_deleting()
        && Condition::find(&pod.status.conditions, CONDITION).is_some_and(|condition| condition.reason == REASON)
}

/// Selects the victims on one node. It removes every pod of lower priority, and then restores each that still leaves
/// room, starting with those whose deletion would violate a disruption budget.
fn candidate<'a>(
    filters: &Filters,
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
) -> Result<Candidate<'a>, FilterFailure> {
    let mut lower: Vec<&PodInfo> =
        node_info.pods_below_priority(filters.pod_info.priority()).iter().map(|each| &**each).collect();
    if lower.is_empty() {
        return Err(FilterFailure::unresolvable("No preemption victims found for incoming pod"));
    }
    let mut state = NodeState::of(node_info);
    lower.iter().for_each(|pod_info| state.remove_pod(pod_info));
    if let Some(failure) = filters.failure(&state) {
        return Err(failure);
    }

    lower.sort_by_key(|pod_info| (importance(pod_info), &pod_info.pod.metadata.name));
    let mut allowances = HashMap::new();
    let (protected, rest): (Vec<_>, Vec<_>) = lower.into_iter().partition(|pod_info| {
        let violated = cluster.groups.budgets_of(&pod_info.pod).filter(|budget| {
            let left = allowances.entry(budget.key()).or_insert(i64::from(budget.status.disruptions_allowed));
            *left -= 1;
            *left < 0
        });
        violated.count() > 0
    });
    let mut is_victim = |pod_info: &&'a PodInfo| {
        state.restore_pod(pod_info);
        filters.failure(&state).inspect(|_| state.remove_pod(pod_info)).is_some()
    };
    let mut victims: Vec<_> = protected.into_iter().filter(&mut is_victim).collect();
    let violations = victims.len();
    victims.extend(rest.into_iter().filter(is_victim));
    victims.sort_by_key(|pod_info| importance(pod_info));
    Ok(Candidate { node_info, victims, violations })
}

#[cfg(test)]
mod tests {
    use coracle_objects::node::HOSTNAME_LABEL;
    use serde_json::json;

    use super::*;
    use crate::algorithm::select_node;
    use crate::fixtures::{ObjectBuilder, TestCluster, node, pod};

    fn running(name: &str, priority: i32, cpu: &str) -> ObjectBuilder<Pod> {
        pod(name).priority(priority).cpu(cpu).on(&name[..1])
    }

    fn urgent(cpu: &str) -> ObjectBuilder<Pod> {
        pod("urgent").priority(10).cpu(cpu)
    }

    fn victims(TestCluster(cluster): &TestCluster, pod: ObjectBuilder<Pod>) -> String {
        let Preemption::Planned { victims, .. } =
            select_node(&pod.pod_info(), cluster, &mut 0).err().unwrap().preemption
        else {
            return String::new();
        };
        victims.iter().map(|victim| victim.metadata.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_fewest_and_least_important_pods_go() {
        let started =
            |pod: ObjectBuilder<Pod>, year| pod.set(&["status", "startTime"], json!(format!("{year}-01-01T00:00:00Z")));
        let with_anti_affinity = running("a1", 1, "0").avoiding("loud", HOSTNAME_LABEL);
        for (placed, pod, expected) in [
            (vec![running("a1", 10, "4"), running("b1", 11, "4")], urgent("1"), ""),
            (vec![running("a1", 1, "4"), running("b1", 1, "4")], urgent("5"), ""),
            (
                vec![running("a1", 1, "4"), running("b1", 1, "4")],
                urgent("1").spec("preemptionPolicy", json!("Never")),
                "",
            ),
            (vec![running("a1", 5, "4"), running("b1", 1, "2"), running("b2", 2, "2")], urgent("4"), "b2 b1"),
            (vec![running("a1", 1, "1"), running("a2", 2, "3"), running("b1", 9, "4")], urgent("2"), "a2"),
            (vec![running("a1", -5, "2"), running("a2", -5, "2"), running("b1", -5, "4")], urgent("4"), "b1"),
            (vec![started(running("a1", 1, "4"), 2020), started(running("b1", 1, "4"), 2021)], urgent("1"), "b1"),
            (
                vec![with_anti_affinity, running("a2", 0, "1"), running("b1", 99, "4")],
                urgent("1").label("app", "loud"),
                "a1",
            ),
        ] {
            assert_eq!(victims(&TestCluster::of([node("a"), node("b")], placed), pod), expected);
        }
    }

    #[test]
    fn a_spent_budget_turns_preemption_elsewhere_if_it_can() {
        let guarded = |name| running(name, 1, "2").label("app", "guarded");
        for (allowed, placed, expected) in [
            (0, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 5, "4")], "b1"),
            (1, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 5, "4")], "a1"),
            (0, vec![guarded("a1"), running("a2", 5, "2"), running("b1", 99, "4")], "a2"),
            (0, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 99, "4")], "a1"),
        ] {
            let budget: Arc<coracle_objects::PodDisruptionBudget> = ObjectBuilder::new("budget")
                .within("default")
                .spec("selector", json!({"matchLabels": {"app": "guarded"}}))
                .set(&["status", "disruptionsAllowed"], json!(allowed))
                .build();
            let mut cluster = TestCluster::of([node("a"), node("b")], placed);
            cluster.0.groups.set_budget(budget, true);
            assert_eq!(victims(&cluster, urgent("2")), expected);
        }
    }
}
