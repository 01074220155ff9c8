//! `nodeSelector` and node affinity.

use std::collections::BTreeSet;

use coracle_api::selector::Operator;
use coracle_objects::Pod;
use coracle_placement::{matches_node, term_matches};

use super::{Prepared, Refusal, check, scaled};
use crate::cluster::{Cluster, Host, Tenant};

pub(crate) const MISMATCH: &str = "node(s) didn't match Pod's node affinity/selector";

pub(super) fn filter<'a>(tenant: &'a Tenant, _: &'a Cluster) -> Prepared<'a> {
    check(|site| (!matches_node(&tenant.pod.spec, &site.host.node)).then(|| Refusal::firm(MISMATCH)))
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
        assert_eq!(scene.allowed(pod("p").spec("nodeSelector", json!({"ssd": "y"}))), "b c");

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
