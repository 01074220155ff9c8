//! `nodeSelector` and node affinity.

use std::collections::BTreeSet;

use coracle_api::selector::Operator;
use coracle_objects::Pod;
use coracle_placement::{matches_affinity, term_matches};

use super::{Prepared, Refusal, check, scaled};
use crate::cluster::{Cluster, Host, Tenant};

pub(crate) const MISMATCH: &str = "node(s) didn't match Pod's node affinity/selector";

/// Tells whether a node is one that the pod asked for.
pub(super) fn asked_for<'a>(pod: &'a Pod, cluster: &Cluster) -> impl Fn(&Host) -> bool + use<'a> {
    let is_selected = cluster.labelled(&pod.spec.node_selector);
    move |host| is_selected(host) && matches_affinity(&pod.spec, &host.node)
}

pub(super) fn filter<'a>(tenant: &'a Tenant, cluster: &'a Cluster) -> Prepared<'a> {
    let is_asked_for = asked_for(&tenant.pod, cluster);
    check(move |site| (!is_asked_for(site.host)).then(|| Refusal::firm(MISMATCH)))
}

/// The only nodes worth looking at, if every required term names its nodes, as those of a DaemonSet's pods do.
pub(crate) fn named_nodes(pod: &Pod) -> Option<BTreeSet<&str>> {
    let mut names = BTreeSet::new();
    for term in &pod.spec.affinity.as_ref()?.node_affinity.required.as_ref()?.node_selector_terms {
        let naming = term.match_fields.iter().find(|each| each.operator == Operator::In)?;
        names.extend(naming.values.iter().map(String::as_str));
    }
    Some(names)
}

pub(super) fn score(tenant: &Tenant, _: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let wishes = &tenant.pod.spec.affinity.as_ref()?.node_affinity.preferred;
    let granted = |host: &&Host| {
        wishes.iter().filter(|wish| term_matches(&wish.preference, &host.node)).map(|wish| i64::from(wish.weight)).sum()
    };
    scaled(hosts.iter().map(granted).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn selectors_refuse_and_preferences_add_up() {
        let scene =
            Scene::of([node("a"), node("b").label("ssd", "y"), node("c").label("ssd", "y").label("gpu", "y")], []);
        let selectors = [json!({"ssd": "y"}), json!({"ssd": "y", "gpu": "y"}), json!({"ssd": "y", "gpu": "n"})];
        assert_eq!(selectors.map(|each| scene.allowed(pod("p").spec("nodeSelector", each))), ["b c", "c", ""]);

        let wish = |weight, key| json!({"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
        let wishes = json!([wish(10, "ssd"), wish(30, "gpu")]);
        assert_eq!(scene.scores(score, pod("p").prefers("nodeAffinity", wishes)), [0, 25, 100]);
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
