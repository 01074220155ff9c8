//! Topology spread constraints, which keep the pods of a group evenly spread over zones, nodes or other domains.

use coracle_api::selector::{LabelSelector, Operator, Requirement};
use coracle_objects::Pod;
use coracle_objects::node::{HOSTNAME_LABEL, ZONE_LABEL};
use coracle_objects::pod::TopologySpreadConstraint;

use super::{node_affinity, taints};
use crate::cluster::{Cluster, DomainCounts, NodeInfo, PodInfo, reads_replica_labels};
use crate::framework::{FilterFailure, MAX_SCORE, NodeState, PreFilterResult, node_filter};

const SKEWED: &str = "node(s) didn't match pod topology spread constraints";
const UNLABELLED: &str = "node(s) didn't match pod topology spread constraints (missing required label)";
/// The topology keys and skews by which a pod without constraints is spread among the pods of its controller and
/// Services.
const DEFAULTS: [(&str, i32); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

/// One constraint of one pod, with the pods that it counts in each domain.
struct ConstraintCounts<'a> {
    pod: &'a Pod,
    constraint: &'a TopologySpreadConstraint,
    selector: Option<LabelSelector>,
    counts_by_domain: DomainCounts,
    matches_node: Box<dyn Fn(&NodeInfo) -> bool + 'a>,
}

impl<'a> ConstraintCounts<'a> {
    /// Counts the matching pods on the nodes that both `counts_on` and the constraint's inclusion policies accept.
    fn new(
        pod: &'a Pod,
        constraint: &'a TopologySpreadConstraint,
        cluster: &Cluster,
        counts_on: impl Fn(&NodeInfo) -> bool,
    ) -> Self {
        let same_value = |key: &String| {
            let values = vec![pod.metadata.labels.get(key)?.clone()];
            Some(Requirement { key: key.clone(), operator: Operator::In, values })
        };
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            selector.match_expressions.extend(constraint.match_label_keys.iter().filter_map(same_value));
        }
        let pod_classes = selector.as_ref().map(|each| {
            cluster.pod_classes.maybe_matching(each, Some(&pod.metadata.namespace), reads_replica_labels(each))
        });
        let counts_by_domain = cluster.empty_domain_counts(&constraint.topology_key);
        let matches_node = node_affinity::selector_and_affinity_matcher(pod, cluster);
        let mut spread = Self { pod, constraint, selector, counts_by_domain, matches_node: Box::new(matches_node) };
        for class in pod_classes.into_iter().flatten() {
            if spread.counts(&class.example) {
                for (node_id, count) in class.counts_by_node() {
                    if counts_on(cluster.node_info(node_id)) && spread.includes(cluster.node_info(node_id)) {
                        spread.counts_by_domain.add(node_id, count);
                    }
                }
            }
        }
        spread
    }

    fn counts(&self, other: &Pod) -> bool {
        other.metadata.namespace == self.pod.metadata.namespace
            && !other.metadata.is_deleting()
            && self.selector.as_ref().is_some_and(|each| !each.is_empty() && each.matches(&other.metadata.labels))
    }

    fn includes(&self, node_info: &NodeInfo) -> bool {
        let TopologySpreadConstraint { node_affinity_policy, node_taints_policy, .. } = self.constraint;
        (node_affinity_policy.as_deref() == Some("Ignore") || (self.matches_node)(node_info))
            && (node_taints_policy.as_deref() != Some("Honor") || !taints::has_untolerated_taint(self.pod, node_info))
    }
}

/// A `DoNotSchedule` constraint.
struct HardConstraint<'a> {
    spread: ConstraintCounts<'a>,
    /// The count and number of the two emptiest domains. Empty if there are fewer domains than `minDomains`.
    emptiest: Vec<(i64, usize)>,
    /// This is 1 if the pod matches its own selector, and otherwise 0.
    self_match: i64,
}

impl<'a> HardConstraint<'a> {
    fn new(spread: ConstraintCounts<'a>, node_infos: &[&NodeInfo]) -> Self {
        let included = node_infos.iter().filter(|node_info| spread.includes(node_info)).map(|node_info| node_info.id);
        let mut emptiest: Vec<_> =
            spread.counts_by_domain.over(included).map(|(domain, count)| (count, domain)).collect();
        if emptiest.len() < spread.constraint.min_domains.and_then(|least| least.try_into().ok()).unwrap_or(1) {
            emptiest.clear();
        } else if emptiest.len() > 2 {
            emptiest.select_nth_unstable(1);
            emptiest.truncate(2);
        }
        let self_match = spread.selector.as_ref().is_some_and(|selector| selector.matches(&spread.pod.metadata.labels));
        Self { spread, emptiest, self_match: self_match.into() }
    }

    fn failure(&self, state: &NodeState) -> Option<FilterFailure> {
        let ConstraintCounts { counts_by_domain, constraint, .. } = &self.spread;
        let Some(count) = counts_by_domain.at(state.node_info.id) else {
            return Some(FilterFailure::unresolvable(UNLABELLED));
        };
        let count = count + state.count_change(|other| self.spread.counts(other));
        let others =
            self.emptiest.iter().filter(|(_, domain)| Some(*domain) != counts_by_domain.domain(state.node_info.id));
        let least = if self.emptiest.is_empty() { 0 } else { others.fold(count, |least, other| least.min(other.0)) };
        (count + self.self_match - least > constraint.max_skew.into()).then(|| FilterFailure::unschedulable(SKEWED))
    }
}

fn is_hard(constraint: &&TopologySpreadConstraint) -> bool {
    constraint.when_unsatisfiable == "DoNotSchedule"
}

/// Returns a predicate that tells whether a node has the topology keys of all the constraints.
fn labelled(constraints: &[&TopologySpreadConstraint], cluster: &Cluster) -> impl Fn(&NodeInfo) -> bool + use<> {
    let all_counts: Vec<_> = constraints.iter().map(|each| cluster.empty_domain_counts(&each.topology_key)).collect();
    move |node_info| all_counts.iter().all(|counts_by_domain| counts_by_domain.domain(node_info.id).is_some())
}

pub(super) fn is_affected_by(pod: &Pod, other: &Pod) -> bool {
    let selectors = pod.spec.topology_spread_constraints.iter().filter(is_hard).flat_map(|each| &each.label_selector);
    pod.metadata.namespace == other.metadata.namespace
        && selectors.into_iter().any(|selector| selector.matches(&other.metadata.labels))
}

/// Returns whether a new node or a taint, and not only a label, can change how other nodes meet the constraints.
pub(super) fn counts_every_node(pod: &Pod) -> bool {
    let mut constraints = pod.spec.topology_spread_constraints.iter().filter(is_hard);
    constraints.any(|each| each.min_domains.is_some() || each.node_taints_policy.as_deref() == Some("Honor"))
}

pub(super) fn filter<'a>(PodInfo { pod, .. }: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let constraints: Vec<_> = pod.spec.topology_spread_constraints.iter().filter(is_hard).collect();
    if constraints.is_empty() {
        return Ok(None);
    }
    let is_labelled = labelled(&constraints, cluster);
    let node_infos: Vec<_> = cluster.nodes_from(0).filter(|node_info| is_labelled(node_info)).collect();
    let limit =
        |constraint| HardConstraint::new(ConstraintCounts::new(pod, constraint, cluster, &is_labelled), &node_infos);
    let limits: Vec<_> = constraints.into_iter().map(limit).collect();
    node_filter(move |state| limits.iter().find_map(|limit| limit.failure(state)))
}

fn defaults(pod: &Pod, cluster: &Cluster) -> Vec<TopologySpreadConstraint> {
    let siblings = cluster.groups.siblings(pod);
    let constraint = |(key, max_skew): (&str, i32)| TopologySpreadConstraint {
        topology_key: key.to_owned(),
        max_skew,
        label_selector: Some(siblings.clone()),
        ..TopologySpreadConstraint::default()
    };
    if siblings.is_empty() { Vec::new() } else { DEFAULTS.map(constraint).into() }
}

pub(super) fn score(PodInfo { pod, .. }: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let stated = &pod.spec.topology_spread_constraints;
    let implied = if stated.is_empty() { defaults(pod, cluster) } else { Vec::new() };
    let soft: Vec<_> = stated.iter().filter(|each| !is_hard(each)).collect();
    if soft.is_empty() && implied.is_empty() {
        return None;
    }
    // A node that lacks the label of a stated constraint scores zero. The defaults use what labels it has.
    let is_labelled = labelled(&soft, cluster);
    let mut raw_scores: Vec<_> = node_infos.iter().map(|node_info| is_labelled(node_info).then_some(0.0)).collect();
    for constraint in soft.into_iter().chain(&implied) {
        let ConstraintCounts { counts_by_domain, .. } = ConstraintCounts::new(pod, constraint, cluster, &is_labelled);
        let ranked = || node_infos.iter().filter(|node_info| is_labelled(node_info)).map(|node_info| node_info.id);
        let domains = counts_by_domain.over(ranked()).count()
            + usize::from(ranked().any(|node_info| counts_by_domain.domain(node_info).is_none()));
        // One pod more or less matters more among many small domains than among a few large ones.
        let weight = (domains as f64 + 2.0).ln();
        for (sum, node_info) in raw_scores.iter_mut().zip(node_infos) {
            if let (Some(sum), Some(count)) = (sum, counts_by_domain.at(node_info.id)) {
                *sum += count as f64 * weight + f64::from(constraint.max_skew) - 1.0;
            }
        }
    }
    let raw_scores: Vec<_> = raw_scores.into_iter().map(|sum| sum.map(|sum| sum.round() as i64)).collect();
    let least = *raw_scores.iter().flatten().min()?;
    let most = *raw_scores.iter().flatten().max()?;
    let score = |sum: i64| (MAX_SCORE * (most + least - sum)).checked_div(most).unwrap_or(MAX_SCORE);
    Some(raw_scores.into_iter().map(|sum| sum.map_or(0, score)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{ObjectBuilder, TestCluster, node, pod};

    fn web(name: &str) -> ObjectBuilder<Pod> {
        pod(name).label("app", "web")
    }

    /// Zones with two, one and no pods, the last of them tainted, and a node in no zone.
    fn zones() -> TestCluster {
        let zoned = |name| node(name).label(ZONE_LABEL, name);
        let nodes = [zoned("a").label("ssd", "y"), zoned("b").label("ssd", "y"), zoned("c").taint("x", "NoSchedule")];
        let uncounted = [web("4").deleting().on("c"), web("5").within("other").on("c")];
        let pods = [web("1").on("a"), web("2").on("a"), web("3").on("b")].into_iter().chain(uncounted);
        TestCluster::of(nodes.into_iter().chain([node("x")]), pods)
    }

    fn spread(pod: ObjectBuilder<Pod>, changes: &Value) -> ObjectBuilder<Pod> {
        let mut constraint = json!({
            "maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        constraint.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        pod.spec("topologySpreadConstraints", json!([constraint]))
    }

    #[test]
    fn a_domain_may_lead_the_emptiest_by_the_skew() {
        let on_ssd = || web("p").spec("nodeSelector", json!({"ssd": "y"}));
        for (pod, changes, allowed) in [
            (web("p").tolerating("x"), json!({}), "c"),
            (web("p"), json!({}), ""),
            (web("p"), json!({"maxSkew": 2}), "b"),
            (pod("outsider"), json!({}), "b"),
            (web("p"), json!({"nodeTaintsPolicy": "Honor"}), "b"),
            (on_ssd(), json!({}), "b"),
            (on_ssd(), json!({"nodeAffinityPolicy": "Ignore"}), ""),
            (on_ssd(), json!({"minDomains": 3}), ""),
            (web("p").label("hash", "new"), json!({"matchLabelKeys": ["hash"]}), "a b"),
            (web("p"), json!({"whenUnsatisfiable": "ScheduleAnyway"}), "a b x"),
        ] {
            assert_eq!(zones().allowed(spread(pod, &changes)), allowed, "{changes}");
        }
    }

    #[test]
    fn a_soft_constraint_ranks_domains_by_emptiness() {
        let pod = spread(web("p"), &json!({"whenUnsatisfiable": "ScheduleAnyway"}));
        assert_eq!(zones().scores(score, pod), [0, 33, 100, 0]);
    }

    #[test]
    fn pods_of_a_service_or_a_controller_spread_by_default() {
        let mut served = zones();
        let mut owned = zones();
        assert_eq!(served.scores(score, web("p")), [0; 0]);

        let selector = web("p").build().metadata.labels.clone();
        let service = crate::fixtures::ObjectBuilder::new("s").within("default").spec("selector", json!(selector));
        served.0.groups.set_service(&service.build(), true);
        owned.0.groups.controllers.insert("u".into(), selector.into());
        let child = web("p").set(&["metadata", "ownerReferences"], json!([{"uid": "u", "controller": true}]));
        assert_eq!(served.scores(score, web("p")), [15, 38, 69, 100]);
        assert_eq!(owned.scores(score, child), [15, 38, 69, 100]);
    }
}
