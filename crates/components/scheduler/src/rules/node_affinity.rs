//! Rejects a node that does not match the pod's `nodeSelector` and required node affinity, and scores the preferred
//! terms.

use std::collections::BTreeSet;

use coracle_api::selector::Operator;
use coracle_objects::Pod;
use coracle_placement::{matches_affinity, term_matches};

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter, normalize_scores};

pub(crate) const MISMATCH: &str = "node(s) didn't match Pod's node affinity/selector";

/// Returns a predicate that tells whether a node matches the pod's `nodeSelector` and required node affinity.
pub(super) fn selector_and_affinity_matcher<'a>(
    pod: &'a Pod,
    cluster: &Cluster,
) -> impl Fn(&NodeInfo) -> bool + use<'a> {
    let is_selected = cluster.labelled(&pod.spec.node_selector);
    move |node_info| {
        is_selected(node_info) && (pod.spec.affinity.is_none() || matches_affinity(&pod.spec, &node_info.node))
    }
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    if pod_info.pod.spec.node_selector.is_empty() && pod_info.pod.spec.affinity.is_none() {
        return Ok(None);
    }
    let matches_node = selector_and_affinity_matcher(&pod_info.pod, cluster);
    node_filter(move |state| (!matches_node(state.node_info)).then(|| FilterFailure::unresolvable(MISMATCH)))
}

/// Returns the only nodes that can match, if every required term lists node names, as those of a DaemonSet's pods do.
pub(crate) fn named_nodes(pod: &Pod) -> Option<BTreeSet<&str>> {
    let mut names = BTreeSet::new();
    for term in &pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?.node_selector_terms {
        let naming = term.match_fields.iter().find(|each| each.operator == Operator::In)?;
        names.extend(naming.values.iter().map(String::as_str));
    }
    Some(names)
}

pub(super) fn score(pod_info: &PodInfo, _: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let preferred_terms = &pod_info.pod.spec.affinity.as_ref()?.node_affinity.preferred;
    let matching_weight = |node_info: &&NodeInfo| {
        preferred_terms
            .iter()
            .filter(|term| term_matches(&term.preference, &node_info.node))
            .map(|term| i64::from(term.weight))
            .sum()
    };
    normalize_scores(node_infos.iter().map(matching_weight).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn selectors_refuse_and_preferences_add_up() {
        let cluster = TestCluster::of(
            [node("a"), node("b").label("ssd", "y"), node("c").label("ssd", "y").label("gpu", "y")],
            [],
        );
        let selectors = [json!({"ssd": "y"}), json!({"ssd": "y", "gpu": "y"}), json!({"ssd": "y", "gpu": "n"})];
        assert_eq!(selectors.map(|each| cluster.allowed(pod("p").spec("nodeSelector", each))), ["b c", "c", ""]);

        let term = |weight, key| json!({"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
        let preferred_terms = json!([term(10, "ssd"), term(30, "gpu")]);
        assert_eq!(cluster.scores(score, pod("p").prefers("nodeAffinity", preferred_terms)), [0, 25, 100]);
    }

    #[test]
    fn the_search_narrows_only_if_every_term_names_nodes() {
        let field =
            |operator, name| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]});
        for (terms, names) in [
            (json!([field("In", "a"), field("In", "b")]), Some(BTreeSet::from(["a", "b"]))),
            (json!([field("In", "a"), field("NotIn", "b")]), None),
        ] {
            assert_eq!(
                named_nodes(&pod("p").requires("nodeAffinity", json!({"nodeSelectorTerms": terms})).build()),
                names
            );
        }
    }
}
