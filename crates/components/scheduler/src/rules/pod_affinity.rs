//! Inter-pod affinity and anti-affinity: the pod's own terms, and the terms of placed pods that select it.

use std::collections::BTreeMap;

use coracle_api::Labels;
use coracle_objects::Pod;
use coracle_objects::pod::{PodAffinityTerm, WeightedPodAffinityTerm};

use crate::cluster::{Cluster, DomainCounts, NodeId, NodeInfo, PodInfo, reads_replica_labels};
use crate::framework::{FilterFailure, NodeState, PreFilterResult, node_filter, normalize_scores};

fn required_affinity(pod: &Pod) -> &[PodAffinityTerm] {
    pod.spec.affinity.as_ref().map_or(&[], |affinity| &affinity.pod_affinity.required)
}

fn required_anti_affinity(pod: &Pod) -> &[PodAffinityTerm] {
    pod.spec.affinity.as_ref().map_or(&[], |affinity| &affinity.pod_anti_affinity.required)
}

/// Returns the pod's preferred terms with their weights, which are negative for anti-affinity.
fn preferred_terms(pod: &Pod) -> impl Iterator<Item = (&PodAffinityTerm, i64)> {
    fn signed(terms: &[WeightedPodAffinityTerm], sign: i64) -> impl Iterator<Item = (&PodAffinityTerm, i64)> {
        terms.iter().map(move |each| (&each.pod_affinity_term, sign * i64::from(each.weight)))
    }
    (pod.spec.affinity.iter())
        .flat_map(|each| signed(&each.pod_affinity.preferred, 1).chain(signed(&each.pod_anti_affinity.preferred, -1)))
}

/// Returns the namespace of the term's owner, if the term names no namespaces of its own.
fn default_namespace<'a>(term: &PodAffinityTerm, owner: &'a Pod) -> Option<&'a str> {
    (term.namespaces.is_empty() && term.namespace_selector.is_none()).then_some(&owner.metadata.namespace)
}

/// Returns whether a term of `owner` selects `other`.
fn selects(term: &PodAffinityTerm, owner: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    let namespace = &other.metadata.namespace;
    term.label_selector.as_ref().is_some_and(|selector| selector.matches(&other.metadata.labels))
        && (default_namespace(term, owner) == Some(namespace)
            || term.namespaces.contains(namespace)
            || (term.namespace_selector.as_ref())
                .is_some_and(|selector| selector.matches(cluster.namespaces.get(namespace).unwrap_or(&Labels::new()))))
}

/// Counts, by domain, the placed pods that a term of `owner` selects and that `also` accepts. `also` may match
/// only the owner's required affinity terms.
fn count_selected_pods(
    term: &PodAffinityTerm,
    owner: &Pod,
    cluster: &Cluster,
    also: impl Fn(&Pod) -> bool,
) -> DomainCounts {
    let mut counts_by_domain = cluster.empty_domain_counts(&term.topology_key);
    let Some(selector) = &term.label_selector else { return counts_by_domain };
    let mut selectors = required_affinity(owner).iter().flat_map(|each| &each.label_selector).chain([selector]);
    let is_exact = selectors.any(reads_replica_labels);
    for class in cluster.pod_classes.maybe_matching(selector, default_namespace(term, owner), is_exact) {
        if selects(term, owner, &class.example, cluster) && also(&class.example) {
            class.counts_by_node().for_each(|(node_id, count)| counts_by_domain.add(node_id, count));
        }
    }
    counts_by_domain
}

/// Sums, by domain, the weights of the placed pods' terms that select `pod`. There is one result for each topology key.
fn count_terms_selecting<'a, Terms: Iterator<Item = (&'a PodAffinityTerm, i64)>>(
    pod: &Pod,
    cluster: &'a Cluster,
    terms: impl Fn(&'a Pod) -> Terms,
) -> Vec<DomainCounts> {
    let mut all_counts = BTreeMap::new();
    for class in cluster.pod_classes.maybe_selecting(pod) {
        for (term, weight) in terms(&class.example).filter(|(term, _)| selects(term, &class.example, pod, cluster)) {
            let counts_by_domain =
                all_counts.entry(&term.topology_key).or_insert_with(|| cluster.empty_domain_counts(&term.topology_key));
            class.counts_by_node().for_each(|(node_id, count)| counts_by_domain.add(node_id, weight * count));
        }
    }
    all_counts.into_values().collect()
}

fn sum_at(all_counts: &[DomainCounts], node_id: NodeId) -> i64 {
    all_counts.iter().filter_map(|counts_by_domain| counts_by_domain.at(node_id)).sum()
}

pub(super) fn is_affected_by(pod: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    required_affinity(pod).iter().chain(required_anti_affinity(pod)).any(|term| selects(term, pod, other, cluster))
        || required_anti_affinity(other).iter().any(|term| selects(term, other, pod, cluster))
}

/// The counts by domain that the filter needs for one pod.
struct AffinityCounts<'a> {
    pod: &'a Pod,
    cluster: &'a Cluster,
    /// For each of the pod's affinity terms, the placed pods that match all those terms.
    affinity: Vec<DomainCounts>,
    /// For each of the pod's anti-affinity terms, the placed pods that match it.
    anti_affinity: Vec<DomainCounts>,
    /// The anti-affinity terms of placed pods that select this one.
    existing_anti_affinity: Vec<DomainCounts>,
}

impl AffinityCounts<'_> {
    fn matches_all_affinity_terms(&self, other: &Pod) -> bool {
        required_affinity(self.pod).iter().all(|term| selects(term, self.pod, other, self.cluster))
    }

    fn satisfies_affinity(&self, state: &NodeState) -> bool {
        let node_id = state.node_info.id;
        let count_change = state.count_change(|other| self.matches_all_affinity_terms(other));
        // If no pod matches yet and this one matches its own terms, it may go anywhere. Otherwise a group of pods with
        // affinity for each other could never start.
        let is_first = || {
            self.affinity.iter().all(|counts_by_domain| counts_by_domain.total() + count_change == 0)
                && self.matches_all_affinity_terms(self.pod)
        };
        self.affinity.iter().all(|counts_by_domain| {
            counts_by_domain.at(node_id).is_some_and(|count| count + count_change > 0 || is_first())
        })
    }

    fn violates_anti_affinity(&self, state: &NodeState) -> bool {
        required_anti_affinity(self.pod).iter().zip(&self.anti_affinity).any(|(term, counts_by_domain)| {
            let count_change = state.count_change(|other| selects(term, self.pod, other, self.cluster));
            counts_by_domain.at(state.node_info.id).is_some_and(|count| count + count_change > 0)
        })
    }

    fn violates_existing_anti_affinity(&self, state: &NodeState) -> bool {
        let matching_terms = |others: &[&PodInfo]| {
            let terms = others
                .iter()
                .flat_map(|other| required_anti_affinity(&other.pod).iter().map(|term| (term, &other.pod)));
            let here = terms.filter(|(term, _)| state.node_info.node.metadata.labels.contains_key(&term.topology_key));
            here.map(|(term, other)| i64::from(selects(term, other, self.pod, self.cluster))).sum::<i64>()
        };
        sum_at(&self.existing_anti_affinity, state.node_info.id) + matching_terms(&state.added_pods)
            > matching_terms(&state.removed_pods)
    }
}

pub(super) fn filter<'a>(PodInfo { pod, .. }: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let anti_affinity =
        required_anti_affinity(pod).iter().map(|term| count_selected_pods(term, pod, cluster, |_| true)).collect();
    let existing_anti_affinity =
        count_terms_selecting(pod, cluster, |other| required_anti_affinity(other).iter().map(|term| (term, 1)));
    let mut counts = AffinityCounts { pod, cluster, affinity: Vec::new(), anti_affinity, existing_anti_affinity };
    let affinity = required_affinity(pod)
        .iter()
        .map(|term| count_selected_pods(term, pod, cluster, |each| counts.matches_all_affinity_terms(each)));
    counts.affinity = affinity.collect();
    let AffinityCounts { affinity, anti_affinity, existing_anti_affinity, .. } = &counts;
    if affinity.is_empty()
        && anti_affinity.is_empty()
        && existing_anti_affinity.is_empty()
        && !cluster.has_nominated_pods()
    {
        return Ok(None);
    }
    node_filter(move |state| {
        if !counts.satisfies_affinity(state) {
            Some(FilterFailure::unresolvable("node(s) didn't match pod affinity rules"))
        } else if counts.violates_anti_affinity(state) {
            Some(FilterFailure::unschedulable("node(s) didn't match pod anti-affinity rules"))
        } else if counts.violates_existing_anti_affinity(state) {
            Some(FilterFailure::unschedulable("node(s) didn't satisfy existing pods anti-affinity rules"))
        } else {
            None
        }
    })
}

pub(super) fn score(PodInfo { pod, .. }: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let existing_weights = count_terms_selecting(pod, cluster, |other| {
        preferred_terms(other).chain(required_affinity(other).iter().map(|term| (term, 1)))
    });
    if existing_weights.is_empty() && preferred_terms(pod).next().is_none() {
        return None;
    }
    let mut raw: Vec<i64> = node_infos.iter().map(|node_info| sum_at(&existing_weights, node_info.id)).collect();
    for (term, weight) in preferred_terms(pod) {
        let counts_by_domain = count_selected_pods(term, pod, cluster, |_| true);
        raw.iter_mut()
            .zip(node_infos)
            .for_each(|(sum, node_info)| *sum += weight * counts_by_domain.at(node_info.id).unwrap_or_default());
    }
    let lowest = *raw.iter().min()?;
    normalize_scores(raw.into_iter().map(|each| each - lowest).collect())
}

#[cfg(test)]
mod tests {
    use coracle_objects::node::HOSTNAME_LABEL as HOST;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{ObjectBuilder, TestCluster, node, pod, term};

    fn zones(pods: impl IntoIterator<Item = ObjectBuilder<Pod>>) -> TestCluster {
        let nodes = [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(name, zone)| node(name).label("zone", zone));
        TestCluster::of(nodes.into_iter().chain([node("x")]), pods)
    }

    #[test]
    fn required_terms_hold_in_both_directions() {
        let db = pod("db").label("app", "db").avoiding("loud", HOST).on("a1");
        let cluster = zones([db, pod("cache").label("app", "cache").on("a1")]);
        let near = |terms| pod("p").requires("podAffinity", terms);
        for (pod, allowed) in [
            (near(json!([term("db", "zone")])), "a1 a2"),
            (near(json!([term("db", "zone")])).avoiding("db", HOST), "a2"),
            (near(json!([term("db", "zone"), term("cache", "zone")])), ""),
            (near(json!([term("new", "zone")])), ""),
            (near(json!([term("new", "zone")])).label("app", "new"), "a1 a2 b1"),
            (pod("p").avoiding("db", "zone"), "b1 x"),
            (pod("p").label("app", "loud"), "a2 b1 x"),
            (pod("p").label("app", "loud").within("elsewhere"), "a1 a2 b1 x"),
        ] {
            assert_eq!(cluster.allowed(pod), allowed);
        }
    }

    #[test]
    fn a_term_looks_in_the_namespaces_that_it_names() {
        let mut cluster = zones([pod("db").label("app", "db").within("data").on("b1")]);
        cluster.0.namespaces.insert("data".into(), [("team".into(), "x".into())].into());
        for (field, value, allowed) in [
            ("namespaces", json!([]), ""),
            ("namespaces", json!(["data"]), "b1"),
            ("namespaceSelector", json!({}), "b1"),
            ("namespaceSelector", json!({"matchLabels": {"team": "x"}}), "b1"),
            ("namespaceSelector", json!({"matchLabels": {"team": "y"}}), ""),
        ] {
            let mut term = term("db", "zone");
            term[field] = value;
            assert_eq!(cluster.allowed(pod("p").requires("podAffinity", json!([term]))), allowed);
        }
    }

    #[test]
    fn preferences_count_in_both_directions() {
        let preferred = |weight, app, key| json!([{"weight": weight, "podAffinityTerm": term(app, key)}]);
        let cluster =
            zones([pod("db").label("app", "db").prefers("podAntiAffinity", preferred(10, "web", HOST)).on("a1")]);
        for (pod, scores) in [
            (pod("p"), vec![]),
            (pod("p").prefers("podAffinity", preferred(40, "db", "zone")), vec![100, 100, 0, 0]),
            (pod("p").label("app", "web"), vec![0, 100, 100, 100]),
            (pod("p").label("app", "web").prefers("podAffinity", preferred(40, "db", "zone")), vec![75, 100, 0, 0]),
        ] {
            assert_eq!(cluster.scores(score, pod), scores);
        }
    }
}
